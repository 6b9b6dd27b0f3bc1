// A checkout that stays one order through a double click, a dead worker and a failover.
const { GrantLost, Refused, ResultNotKept, Unavailable } = require("idemtoken");

async function checkout(idem, cart, orders) {
  // A lease lets `place` run again after an error or a crash. So a charge in it needs the provider's idempotency key.
  const operation = { scope: "pay", subject: cart.user, key: cart.id, first_sent_at: cart.createdAt, lease_seconds: 5, wait_ms: 8000 };
  try {
    return (await idem.once(operation, () => orders.place(cart), { find: () => orders.idOf(cart) })).result;
  } catch (error) {
    const isTaken = error instanceof Refused && [409, 410].includes(error.status);
    if (isTaken || [Unavailable, GrantLost, ResultNotKept].some((kind) => error instanceof kind)) return undefined; // Say "please try again".
    throw error; // Such as a fault in this call, which another try would not help.
  }
}

module.exports = { checkout };
