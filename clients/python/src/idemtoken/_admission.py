"""Claims a request's key. The request then runs, gets the first reply, or is told how it differs from the first."""

import contextlib
import time
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime
from typing import Any

from ._client import Idemtoken
from ._hold import Hold
from ._messages import Reply, Request
from ._operations import Operation, fields_of
from ._outcome import Json, Outcome, Refused
from ._payload import digests_of, fingerprint_of, fingerprint_without_host, parts_of
from ._policy import Account, Policy, Rejected


class Admission:
    def __init__(self, client: Idemtoken, policy: Policy, request: Request, account: Account, key: str) -> None:
        self.client, self.policy, self.request = client, policy, request
        assert account is not None, "the policy covers no request without one"
        self.identity: Operation = {"scope": policy.scope, "subject": account, "key": key}
        self.identity["first_sent_at"] = first_sent_at(request)
        self.digests: dict[str, str] = {}

    def claim(self, in_a_transaction: bool) -> Hold | Reply:
        """The grant, or the first request's reply."""
        parts = parts_of(self.request, self.policy.max_request_bytes)
        self.digests = digests_of(parts)
        claimed = self.claim_with(fingerprint_of(parts), in_a_transaction)
        if claimed is None:
            claimed = self.claim_with(fingerprint_without_host(self.request), in_a_transaction)
            if isinstance(claimed, Hold) and not claimed.grant["takeover"]:
                # The key was released between the two claims. No new record may be without its host.
                claimed.release()
                raise Rejected("in_progress")
        if claimed is None:
            raise Rejected("key_reused", self.differences())
        if not isinstance(claimed, Outcome):
            return claimed
        stored = as_object(claimed.result if claimed.result_kept else None)
        if "retraction_key" in stored and self.is_retracted(stored["retraction_key"]):
            raise Rejected("handler_failed")
        if "body_base64" not in stored:
            raise Rejected("reply_not_kept")
        return Reply.replayed(stored, self.request)

    def claim_with(self, fingerprint: str, in_a_transaction: bool) -> Hold | Outcome[Any] | None:
        """None if the key was first sent with another fingerprint."""
        operation = self.identity | {"fingerprint": fingerprint, "lease_seconds": self.policy.lease_seconds}
        operation["wait_ms"] = round(self.policy.wait_seconds * 1000)
        try:
            return self.client._claim(fields_of(operation), can_find=False, needs_handle=in_a_transaction)
        except Refused as refused:
            if refused.code != "fingerprint_mismatch":
                raise
            return None

    def differences(self) -> list[str]:
        """The first request's digests are stored with its reply, so this waits for it as a repeat does."""
        deadline = time.monotonic() + self.policy.wait_seconds
        while (record := self.client.status(self.identity))["state"] == "granted" and time.monotonic() < deadline:
            time.sleep(0.2)
        first = as_object(as_object(record.get("result")).get("request"))
        return [name for name, digest in self.digests.items() if first.get(name, digest) != digest]

    def retract(self, retraction_key: str) -> None:
        """Only an admin can change a completed record. So a reply names a second key, and cancelling that ends it."""
        self.client.cancel(self.identity | {"key": retraction_key})

    def is_retracted(self, retraction_key: str) -> bool:
        return bool(self.client.status(self.identity | {"key": retraction_key})["state"] == "cancelled")


def as_object(stored: object) -> Json:
    """An operator can complete a record with any result."""
    return stored if isinstance(stored, dict) else {}


def first_sent_at(request: Request) -> datetime | None:
    text = request.header("repeatability-first-sent")
    if text is None:
        return None
    with contextlib.suppress(ValueError, OverflowError):
        sent_at = parsedate_to_datetime(text)
        # The oldest form of an HTTP date names no zone, and means GMT.
        return sent_at if sent_at.tzinfo else sent_at.replace(tzinfo=timezone.utc)
    raise Rejected("first_sent_malformed")
