import idemtoken.Idemtoken;

/** A checkout that stays one order through a double click, a dead worker and a failover. */
class Checkout {
    static Long checkout(Idemtoken idem, Cart cart, Orders orders) {
        var operation = Idemtoken.Operation.key("pay", cart.user(), cart.id())
                .firstSentAt(cart.createdAt()).leaseSeconds(5).waitMs(8000);
        try {
            return idem.once(operation, Long.class, grant -> orders.place(cart), () -> orders.idOf(cart)).result();
        } catch (Idemtoken.Refused | Idemtoken.Unavailable | Idemtoken.GrantLost doubt) {
            return null; // Say "please try again". A repeat is always safe.
        }
    }
}
