// The cart recipe of docs/recipes.md: one order through a double click, two tabs and a restart of the store.
const { GrantLost, Refused, ResultNotKept, Unavailable } = require("idemtoken");

async function checkout(idem, cart, orders) {
  // 30 seconds is the longest that `place` can take. The lookup must find only an order that is paid.
  const operation = { scope: "pay", subject: cart.user, key: cart.id, first_sent_at: cart.createdAt, recover_after_seconds: 30, wait_ms: 5000 };
  try {
    return (await idem.once(operation, () => orders.place(cart), { find: () => orders.idOf(cart) })).result;
  } catch (error) {
    const isTaken = error instanceof Refused && [409, 410].includes(error.status);
    if (isTaken || [Unavailable, GrantLost, ResultNotKept].some((kind) => error instanceof kind)) return undefined; // Say "please try again".
    throw error; // Such as a fault in this call, which another try would not help.
  }
}

module.exports = { checkout };
