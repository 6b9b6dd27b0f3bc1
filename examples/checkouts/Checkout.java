import idemtoken.Idemtoken;

/** The cart recipe of docs/recipes.md: one order through a double click, two tabs and a restart of the store. */
class Checkout {
    static Long checkout(Idemtoken idem, Cart cart, Orders orders) {
        // 30 seconds is the longest that place can take. The lookup must find only an order that is paid.
        var operation = Idemtoken.Operation.key("pay", cart.user(), cart.id())
                .firstSentAt(cart.createdAt()).recoverAfterSeconds(30).waitMs(5000);
        try {
            return idem.once(operation, Long.class, grant -> orders.place(cart), () -> orders.idOf(cart)).result();
        } catch (Idemtoken.Refused | Idemtoken.Unavailable | Idemtoken.GrantLost | Idemtoken.ResultNotKept doubt) {
            // Any other refusal is a fault in this call, which another try would not help.
            if (doubt instanceof Idemtoken.Refused refused && refused.status != 409 && refused.status != 410) throw refused;
            return null; // Say "please try again".
        }
    }
}
