"""The cart recipe of docs/recipes.md: one order through a double click, two tabs and a restart of the store."""

from typing import Any

from idemtoken import GrantLost, Idemtoken, Operation, Refused, ResultNotKept, Unavailable


def checkout(idem: Idemtoken, cart: Any, orders: Any) -> Any:
    operation: Operation = {"scope": "pay", "subject": cart.user, "key": cart.id, "first_sent_at": cart.created_at}
    # 30 seconds is the longest that `place` can take. The lookup must find only an order that is paid.
    operation |= {"recover_after_seconds": 30, "wait_ms": 5000}
    try:
        return idem.once(operation, lambda grant: orders.place(cart), find=lambda: orders.id_of(cart)).result
    except (Refused, Unavailable, GrantLost, ResultNotKept) as error:
        if isinstance(error, Refused) and error.status not in (409, 410):
            raise  # A fault in this call, such as a time with no zone. Another try would not help.
        return None  # Say "please try again".
