"""Stand-ins for a shop's unit tests. They are the real clients, with the service in memory.

    idem = FakeIdemtoken()
    with mock.patch("shop.views.idem", idem):
        ...

They refuse what the service refuses under its default settings, on a durable store. They need no schema: with
`connection=` or `completes_in_transaction`, the completion stays in memory. They have no tenants.
"""

import json
import threading
import time
from typing import Any

from . import _async_transactions
from ._async_client import AsyncIdemtoken
from ._async_transactions import AsyncTransaction
from ._client import Idemtoken
from ._fake_ledger import Answer, Ledger
from ._hold import Hold
from ._outcome import Json, Outcome
from ._service import Unreachable, encoded, wait_seconds_of
from ._transactions import DjangoTransaction, Transaction, transaction_on

__all__ = ["AsyncFakeIdemtoken", "FakeIdemtoken"]


class FakeIdemtoken(Idemtoken):
    def __init__(self) -> None:
        super().__init__("http://idemtoken.invalid")
        self.is_down = False
        """Set it to make every call fail."""
        self._lock = threading.Lock()
        self._ledger = Ledger(remembers_since=0)

    def lose_records(self) -> None:
        """As a store that is emptied.

        Tokens are void, keys with an earlier `first_sent_at` are forgotten, and keys without one are paused.
        """
        self._ledger = Ledger(remembers_since=time.time(), is_paused=True)

    def resume(self) -> None:
        """As `idemtoken resume`: keys without `first_sent_at` are taken again, and a lost one looks new."""
        self._ledger.is_paused = False

    def _call(self, path: str, body: Json, expected: Json, deadline_seconds: float | None = None) -> Json:
        """A unit test should not wait for the deadline."""
        return self._post(path, body, expected, self.timeout_seconds)

    def _send(self, path: str, body: Json, timeout: float, http: object) -> Answer:
        deadline = time.monotonic() + wait_seconds_of(body)
        while not self.is_down:
            with self._lock:
                status, reply = self._ledger.answer(path, encoded(body))
            if reply.get("code") != "already_granted" or time.monotonic() >= deadline:
                return status, json.loads(json.dumps(reply))
            time.sleep(0.01)
        raise Unreachable(f"{path}: the stand-in is down")

    def _claim(self, fields: Json, *, can_find: bool, needs_handle: bool) -> Hold | Outcome[Any]:
        claimed = super()._claim(fields, can_find=can_find, needs_handle=needs_handle)
        if isinstance(claimed, Hold):
            claimed.completes_itself = False
        return claimed

    def _transaction_on(self, connection: Any) -> Transaction:
        transaction = DjangoTransaction(connection) if hasattr(connection, "vendor") else transaction_on(connection)
        transaction.is_real = False
        return transaction


class AsyncFakeIdemtoken(AsyncIdemtoken):
    def __init__(self) -> None:
        self._client = self.service = FakeIdemtoken()
        """Has `is_down`, `lose_records` and `resume`."""

    async def _transaction_on(self, connection: Any) -> AsyncTransaction:
        transaction = await _async_transactions.transaction_on(connection)
        transaction.is_real = False
        return transaction
