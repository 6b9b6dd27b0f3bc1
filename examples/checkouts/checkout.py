"""A checkout that stays one order through a double click, a dead worker and a failover."""

from typing import Any

from idemtoken import GrantLost, Idemtoken, Operation, Refused, ResultNotKept, Unavailable


def checkout(idem: Idemtoken, cart: Any, orders: Any) -> Any:
    operation: Operation = {"scope": "pay", "subject": cart.user, "key": cart.id, "first_sent_at": cart.created_at}
    # A lease lets `place` run again after an error or a crash. So a charge in it needs the provider's idempotency key.
    operation |= {"lease_seconds": 5, "wait_ms": 8000}
    try:
        return idem.once(operation, lambda grant: orders.place(cart), find=lambda: orders.id_of(cart)).result
    except (Refused, Unavailable, GrantLost, ResultNotKept) as error:
        if isinstance(error, Refused) and error.status not in (409, 410):
            raise  # A fault in this call, such as a time with no zone. Another try would not help.
        return None  # Say "please try again".
