"""The state table of docs/api.md, in memory."""

import json
import math
import time
import uuid
from datetime import datetime, timezone
from typing import Any

from ._fake_fields import fault_in, integer_of, seconds_of, unsafe_name_in
from ._outcome import Json
from ._payload import body_meaning

Answer = tuple[int, Json]

STATUS_OF_CODE = {
    "invalid_request": 400,
    "token_invalid": 410,
    "key_forgotten": 410,
    "too_large": 413,
    "fingerprint_mismatch": 422,
    "keys_paused": 503,
}
LARGEST_BODY_BYTES = 1 << 20
RETENTION_SECONDS = 7 * 86_400
MOST_AHEAD_SECONDS = 5
PAUSED = (
    "The stand-in has lost its records, so keys without `first_sent_at` are paused. "
    "Its `resume()` ends the pause, as `idemtoken resume` does for the service."
)


def refusal(code: str, **more: Any) -> Answer:
    return STATUS_OF_CODE.get(code, 409), {"code": code, "detail": code, **more}


class Ledger:
    def __init__(self, remembers_since: float, is_paused: bool = False) -> None:
        self.remembers_since, self.is_paused = remembers_since, is_paused
        self.history = uuid.uuid4().hex[:10]
        self.records: dict[tuple[str | None, ...], Json] = {}

    def answer(self, path: str, text: bytes) -> Answer:
        if len(text) > LARGEST_BODY_BYTES:
            return refusal("too_large")
        body, verb = json.loads(text), path.rpartition("/")[2]
        if fault := fault_in(path, body):
            return refusal("invalid_request", detail=fault)
        if field := unsafe_name_in(path, body):
            return refusal("invalid_request", reason=field, detail=f"`{field}` is a missing value or a rounded number.")
        if verb == "tokens":
            return self.issue(body)
        if "token" in body:
            body["token"] = body["token"].lower().replace("-", "")
        record = self.record_of(body)
        if verb in ("complete", "release"):
            return self.settle(record, body, f"{verb}d")
        doubt = self.doubt_token if "token" in body else self.doubt_key
        return doubt(verb, record, body) or self.ask(verb, record, body)

    def record_of(self, body: Json) -> Json:
        def text(value: object) -> str | None:
            return None if value is None else str(value if integer_of(value) is None else integer_of(value))

        name = (body.get("scope", "default"), *(text(body.get(part)) for part in ("subject", "token", "key")))
        record = self.records.setdefault(name, {"state": "unknown", "fence": 0, "takeover": False, "retired": []})
        if record["state"] == "issued" and record["token_expires_at"] <= time.time():
            record["state"] = "unknown"
        return record

    def issue(self, body: Json) -> Answer:
        token = uuid.uuid4().hex[:22] + self.history
        expires_at = time.time() + body.get("ttl_seconds", 1800)
        new = self.record_of(body | {"token": token})
        new |= {"state": "issued", "token_expires_at": expires_at}
        owner = next(name[:2] for name, record in reversed(self.records.items()) if record is new)
        live = [record for name, record in self.records.items() if name[:2] == owner and record["state"] == "issued"]
        for pushed_out in live[: -body.get("max_live", 32)] if "subject" in body else []:
            pushed_out["state"] = "unknown"
        return 201, {"token": token}

    def doubt_token(self, verb: str, record: Json, body: Json) -> Answer | None:
        has_lapsed = verb == "consume" and record["state"] == "released" and record["token_expires_at"] <= time.time()
        if verb == "status" or record["state"] != "unknown" and not has_lapsed:
            return None
        is_void = self.remembers_since and len(body["token"]) == 32 and not body["token"].endswith(self.history)
        return refusal("token_invalid", reason="void" if is_void else None)

    def doubt_key(self, verb: str, record: Json, body: Json) -> Answer | None:
        first_sent_at, now = seconds_of(body.get("first_sent_at")), time.time()
        if first_sent_at is None and self.is_paused and record["state"] in ("unknown", "released"):
            return refusal("keys_paused", detail=PAUSED)
        is_free = record["state"] == "unknown" or record["state"] == "released" and not record["takeover"]
        if first_sent_at is None or not is_free:
            return None
        if first_sent_at > now + MOST_AHEAD_SECONDS:
            return refusal("invalid_request", reason="first_sent_at", detail="`first_sent_at` is over 5 seconds ahead.")
        if first_sent_at >= max(self.remembers_since, now - RETENTION_SECONDS):
            return None
        longest_work = max(body.get("lease_seconds", 0), body.get("recover_after_seconds", 0))
        if not longest_work:
            return (200, {"state": "forgotten"}) if verb == "status" else refusal("key_forgotten")
        work_ends_at = self.remembers_since + longest_work
        if first_sent_at < self.remembers_since and now < work_ends_at:
            times = {"granted_at": time_text(self.remembers_since), "lease_expires_at": time_text(work_ends_at)}
            return refusal("already_granted", reason="forgotten", **times)
        # The time in milliseconds is higher than any fence that a lost holder had.
        record |= {"fence": max(record["fence"], math.floor(now * 1000)), "takeover": True, "reason": "forgotten"}
        return None

    def ask(self, verb: str, record: Json, body: Json) -> Answer:
        state, asked, kept = record["state"], fingerprint_of(body), record.get("fingerprint")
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
        if body["attempt"] in record["retired"]:
            return refusal("not_holder")
        if record["state"] != "granted":
            record |= {"state": "granted", "fence": record["fence"] + 1, "fingerprint": fingerprint_of(body)}
        elif record["attempt"] != body["attempt"]:
            if time.time() < record["lease_expires_at"]:
                return refusal("already_granted", granted_at=record["granted_at"])
            record["retired"].append(record["attempt"])
            record |= {"fence": record["fence"] + 1, "takeover": True}
        if record.get("attempt") != body["attempt"]:
            record["granted_at"] = time_text(time.time())
        record |= {"attempt": body["attempt"], "lease_expires_at": time.time() + body.get("lease_seconds", math.inf)}
        shown = {name: record[name] for name in ("state", "attempt", "fence", "takeover", "reason") if name in record}
        return 200, shown | {"handle": "a handle from the stand-in"}

    def settle(self, record: Json, body: Json, state: str) -> Answer:
        if record.get("attempt") != body["attempt"] or record["state"] not in ("granted", state):
            return refusal("not_holder")
        if record["state"] == "granted":
            record |= {"state": state, "result": body.get("result")}
            record["retired"].append(body["attempt"])
        return 200, {"state": state}


def time_text(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat()


def fingerprint_of(body: Json) -> str | None:
    """As text, since to Python `True` equals 1."""
    if "fingerprint" not in body:
        return None
    return repr(body_meaning("application/json", json.dumps(body["fingerprint"]).encode()))
