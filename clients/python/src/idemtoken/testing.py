"""Stand-ins for a shop's unit tests. They are the real clients, with the service in memory.

    idem = FakeIdemtoken()
    with mock.patch("shop.views.idem", idem):
        ...

They need no schema: with `connection=`, the work gets its transaction, and the completion stays in memory.
They have no tenants, no `max_live` and no retention.
"""

import contextlib
import json
import threading
import time
import uuid
from datetime import datetime
from typing import Any

from . import _async_transactions
from ._async_client import AsyncIdemtoken
from ._async_transactions import AsyncTransaction
from ._client import DjangoTransaction, Idemtoken, Json, Transaction, Unavailable, transaction_on

__all__ = ["AsyncFakeIdemtoken", "FakeIdemtoken"]

Answer = tuple[int, Json]
STATUS_OF_CODE = {"invalid_request": 400, "token_invalid": 410, "key_forgotten": 410, "fingerprint_mismatch": 422}


class FakeIdemtoken(Idemtoken):
    def __init__(self) -> None:
        super().__init__("http://idemtoken.invalid", tries=1)
        self.is_down = False
        """Set it to make every call fail."""
        self._lock = threading.Lock()
        self._memory = Memory(remembers_since=0)

    def lose_records(self) -> None:
        """As a Redis that restarts empty: tokens are void, and keys with an earlier `first_sent_at` are forgotten."""
        self._memory = Memory(remembers_since=time.time())

    def _send(self, path: str, body: Json, timeout: float, http: object) -> Answer:
        verb = path.rpartition("/")[2]
        deadline = time.monotonic() + body.get("wait_ms", 0) / 1000
        while not self.is_down:
            with self._lock:
                status, reply = self._memory.answer(verb, json.loads(json.dumps(body)))
            if reply.get("code") != "already_granted" or time.monotonic() >= deadline:
                return status, json.loads(json.dumps(reply))
            time.sleep(0.01)
        raise Unavailable(f"{path}: the stand-in is down")

    def _transaction_on(self, connection: Any) -> Transaction:
        transaction = DjangoTransaction(connection) if hasattr(connection, "vendor") else transaction_on(connection)
        transaction.is_real = False
        return transaction


class AsyncFakeIdemtoken(AsyncIdemtoken):
    def __init__(self) -> None:
        self._client = self.service = FakeIdemtoken()
        """Has `is_down` and `lose_records`."""

    async def _transaction_on(self, connection: Any) -> AsyncTransaction:
        transaction = await _async_transactions.transaction_on(connection)
        transaction.is_real = False
        return transaction


def refusal(code: str, **more: Any) -> Answer:
    return STATUS_OF_CODE.get(code, 409), {"code": code, "detail": code, **more}


class Memory:
    """The state table of docs/api.md."""

    def __init__(self, remembers_since: float) -> None:
        self.remembers_since = remembers_since
        self.history = uuid.uuid4().hex[:10]
        self.records: dict[tuple[str, ...], Json] = {}

    def answer(self, verb: str, body: Json) -> Answer:
        if verb == "tokens":
            body["token"] = uuid.uuid4().hex[:22] + self.history
        name = tuple(str(body.get(part)) for part in ("scope", "subject", "token", "key"))
        record = self.records.setdefault(name, {"state": "unknown", "fence": 0, "takeover": False})
        if record["state"] == "issued" and record["lapses_at"] < time.time():
            record["state"] = "unknown"
        if verb == "tokens":
            record |= {"state": "issued", "lapses_at": time.time() + (body.get("ttl_seconds") or 1800)}
            return 201, {"token": body["token"]}
        if verb in ("complete", "release"):
            return self.settle(record, body, f"{verb}d")
        return self.doubt(verb, record, body) or self.ask(verb, record, body)

    def doubt(self, verb: str, record: Json, body: Json) -> Answer | None:
        first_sent_at = None
        if "first_sent_at" in body:
            with contextlib.suppress(ValueError, AttributeError):
                first_sent_at = datetime.fromisoformat(body["first_sent_at"].replace("Z", "+00:00"))
            if first_sent_at is None or first_sent_at.tzinfo is None or "token" in body:
                return refusal("invalid_request")
        if record["state"] != "unknown":
            return None
        if "token" in body and verb != "status":
            is_void = self.remembers_since and not body["token"].endswith(self.history)
            return refusal("token_invalid", reason="void" if is_void else None)
        if first_sent_at is None or first_sent_at.timestamp() >= self.remembers_since:
            return None
        if "lease_seconds" not in body:
            return (200, {"state": "forgotten"}) if verb == "status" else refusal("key_forgotten")
        if time.time() < self.remembers_since + body["lease_seconds"]:
            return refusal("already_granted")
        record |= {"fence": 1, "takeover": True}
        return None

    def ask(self, verb: str, record: Json, body: Json) -> Answer:
        state, asked, kept = record["state"], body.get("fingerprint"), record.get("fingerprint")
        if verb == "status":
            shown = ("state", "attempt", "fence", "takeover", "result") if "attempt" in record else ("state",)
            return 200, {name: record[name] for name in shown if record.get(name) is not None}
        if state in ("granted", "completed") and None not in (asked, kept) and asked != kept:
            return refusal("fingerprint_mismatch")
        if state == "completed":
            return refusal("already_completed", result=record["result"])
        if verb == "cancel":
            if state == "granted" or record["takeover"]:
                return refusal("already_granted")
            record["state"] = "cancelled"
            return 200, {"state": "cancelled"}
        return refusal("cancelled") if state == "cancelled" else self.grant(record, body)

    def grant(self, record: Json, body: Json) -> Answer:
        if body["attempt"] in record.setdefault("retired", []):
            return refusal("not_holder")
        if record["state"] != "granted":
            record |= {"state": "granted", "fence": record["fence"] + 1, "fingerprint": body.get("fingerprint")}
        elif record["attempt"] != body["attempt"]:
            if time.time() < record["lapses_at"]:
                return refusal("already_granted")
            record["retired"].append(record["attempt"])
            record |= {"fence": record["fence"] + 1, "takeover": True}
        record |= {"attempt": body["attempt"], "lapses_at": time.time() + body.get("lease_seconds", float("inf"))}
        return 200, {name: record[name] for name in ("state", "attempt", "fence", "takeover")}

    def settle(self, record: Json, body: Json, state: str) -> Answer:
        if record.get("attempt") != body["attempt"] or record["state"] not in ("granted", state):
            return refusal("not_holder")
        if record["state"] == "granted":
            record |= {"state": state, "result": body.get("result")}
            record["retired"].append(body["attempt"])
        return 200, {"state": state}
