import idemtoken.Idemtoken;

/** A checkout that stays one order through a double click, a dead worker and a failover. */
class Checkout {
    static Long checkout(Idemtoken idem, Cart cart, Orders orders) {
        // A lease lets place run again after an error or a crash. So a charge in it needs the provider's idempotency key.
        var operation = Idemtoken.Operation.key("pay", cart.user(), cart.id())
                .firstSentAt(cart.createdAt()).leaseSeconds(5).waitMs(8000);
        try {
            return idem.once(operation, Long.class, grant -> orders.place(cart), () -> orders.idOf(cart)).result();
        } catch (Idemtoken.Refused | Idemtoken.Unavailable | Idemtoken.GrantLost | Idemtoken.ResultNotKept doubt) {
            // Any other refusal is a fault in this call, which another try would not help.
            if (doubt instanceof Idemtoken.Refused refused && refused.status != 409 && refused.status != 410) throw refused;
            return null; // Say "please try again".
        }
    }
}
