package shop;

import idemtoken.Idemtoken;
import java.util.List;
import org.springframework.dao.DataAccessException;
import org.springframework.dao.DuplicateKeyException;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.stereotype.Repository;
import org.springframework.transaction.CannotCreateTransactionException;
import org.springframework.transaction.support.TransactionTemplate;

@Repository
public class Orders {
    public record Order(long id, String customer, String sku) {}

    private final JdbcTemplate db;
    private final TransactionTemplate transaction;

    public Orders(JdbcTemplate db, TransactionTemplate transaction) {
        this.db = db;
        this.transaction = transaction;
    }

    /** By the reference alone, so that the order is found even if the shopper has since signed in as someone else. */
    public Order find(String reference) {
        List<Order> found = db.query("SELECT id, customer, sku FROM orders WHERE reference = ?",
                (row, number) -> new Order(row.getLong("id"), row.getString("customer"), row.getString("sku")), reference);
        return found.isEmpty() ? null : found.get(0);
    }

    /** The order is committed when this returns. Call it outside any other transaction. */
    public Order place(String customer, String reference, String sku) {
        try {
            return transaction.execute(status -> {
                db.update("INSERT INTO orders (customer, reference, sku) VALUES (?, ?, ?)", customer, reference, sku);
                if (db.update("UPDATE stock SET units = units - 1 WHERE sku = ? AND units > 0", sku) == 0) {
                    throw new Idemtoken.NoEffect("That is out of stock.");
                }
                return find(reference);
            });
        } catch (DuplicateKeyException sameForm) {
            return find(reference);
        } catch (DataAccessException | CannotCreateTransactionException rolledBack) {
            // All of the work is in this transaction, and the UNIQUE column guards a commit that did get through.
            throw new Idemtoken.NoEffect("We could not place your order. Please try again.", rolledBack);
        }
    }
}
