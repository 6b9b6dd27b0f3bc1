"""What Idempotency-Key means. The ASGI and WSGI middleware only carry requests and replies to and from here."""

import base64
import contextlib
import json
import logging
import re
import uuid
from collections.abc import Callable, Collection
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, TypedDict

from ._client import GrantLost, Hold, Json, NoEffect, Outcome, Refused, Unavailable

log = logging.getLogger(__name__)

Headers = list[tuple[str, str]]
Account = str | int | uuid.UUID | None

NO_EFFECT = {"Idempotency-No-Effect": "true"}
"""Add this header to a reply to say that the request changed nothing. The key can then be used again."""

# These say that the request was turned away before any work.
RELEASING_STATUSES = {401, 403, 408, 429}
NEVER_REPLAYED = {"set-cookie", "set-cookie2", "date", "connection", "keep-alive", "transfer-encoding", "trailer"}
# As base64, this fits the service's default limit of 1 MiB.
MAX_REPLY_BYTES = 512 * 1024

QUOTED_KEY = re.compile(r'"((?:[ !#-\[\]-~]|\\["\\]){1,255})"')
# A comma is what joins two copies of the header.
BARE_KEY = re.compile(r'(?:(?![",])[ -~]){1,255}')

PROBLEMS = {
    "key_missing": (400, "This request needs an Idempotency-Key header."),
    "key_malformed": (400, "Send one Idempotency-Key of 1 to 255 printable ASCII characters, bare or in quotes."),
    "body_incomplete": (400, "The body ended early. Send the request again."),
    "no_account": (401, "An Idempotency-Key belongs to an account. Authenticate the request."),
    "in_progress": (409, "A request with this Idempotency-Key is still running. Send this one again later."),
    "cancelled": (409, "This Idempotency-Key was cancelled. A new request needs a new key."),
    "reply_not_kept": (410, "The request with this Idempotency-Key has run, but its reply was not kept."),
    "body_too_large": (413, "The body is too large for a request with an Idempotency-Key."),
    "key_reused": (422, "This Idempotency-Key was used for a different request. A new request needs a new key."),
    "handler_failed": (500, "The request with this Idempotency-Key failed, and may have had its effect."),
    "unavailable": (503, "The request did not run. Send it again later, with the same Idempotency-Key."),
}
PROBLEM_OF_REFUSAL = {"already_granted": "in_progress", "cancelled": "cancelled", "fingerprint_mismatch": "key_reused"}


class Rejected(Exception):
    """The handler must not run. The argument is a name in PROBLEMS."""


@dataclass
class Reply:
    status: int
    headers: Headers
    body: bytes

    def as_result(self) -> Json:
        """Stored records have this form, so every later release must read it."""
        headers = [(name, value) for name, value in self.headers if name.lower() not in NEVER_REPLAYED]
        return {"status": self.status, "headers": headers, "body_base64": base64.b64encode(self.body).decode()}


class Options(TypedDict, total=False):
    """The middleware's keyword arguments. `Policy` has their defaults."""

    required: bool | Callable[[Any], bool]
    methods: Collection[str]
    scope: str
    wait_seconds: float
    lease_seconds: int | None
    max_request_bytes: int
    docs_url: str


@dataclass(frozen=True)
class Policy:
    required: bool | Callable[[Any], bool] = False
    methods: Collection[str] = ("POST", "PATCH")
    scope: str = "http"
    wait_seconds: float = 5
    lease_seconds: int | None = None
    max_request_bytes: int = 10 * 1024 * 1024
    docs_url: str = "https://datatracker.ietf.org/doc/draft-ietf-httpapi-idempotency-key-header/"

    def key(self, method: str, header: str | None, request: Any) -> str | None:
        """None if the request passes through."""
        if method not in self.methods:
            return None
        if header is None:
            is_required = self.required(request) if callable(self.required) else self.required
            if is_required:
                raise Rejected("key_missing")
            return None
        header = header.strip(" \t")
        if quoted := QUOTED_KEY.fullmatch(header):
            return re.sub(r"\\(.)", r"\1", quoted[1])
        if BARE_KEY.fullmatch(header):
            return header
        raise Rejected("key_malformed")

    def check_account(self, account: Account) -> None:
        if account is None or account == "":
            raise Rejected("no_account")

    def check_size(self, request_bytes: int) -> None:
        if request_bytes > self.max_request_bytes:
            raise Rejected("body_too_large")

    def operation(self, account: Account, key: str, fingerprint: str) -> Json:
        return {
            "scope": self.scope,
            "subject": account,
            "key": key,
            "fingerprint": fingerprint,
            "wait_ms": round(self.wait_seconds * 1000),
            "lease_seconds": self.lease_seconds,
        }

    def replay(self, outcome: Outcome) -> Reply:
        stored = outcome.result
        # An operator can complete a record with any result.
        if not isinstance(stored, dict) or "body_base64" not in stored:
            return self.problem("reply_not_kept")
        headers = [(name, value) for name, value in stored["headers"]] + [("Idempotent-Replayed", "true")]
        return Reply(stored["status"], headers, base64.b64decode(stored["body_base64"]))

    def refusal(self, error: Rejected | Refused | Unavailable) -> Reply:
        if isinstance(error, Rejected):
            return self.problem(str(error))
        if isinstance(error, Refused) and error.code in PROBLEM_OF_REFUSAL:
            return self.problem(PROBLEM_OF_REFUSAL[error.code])
        log.error("idemtoken gave no grant, so the request gets 503: %s", error)
        return self.problem("unavailable")

    def problem(self, code: str) -> Reply:
        status, detail = PROBLEMS[code]
        title = HTTPStatus(status).phrase
        body = json.dumps({"type": self.docs_url, "title": title, "status": status, "code": code, "detail": detail})
        headers = [
            ("Content-Type", "application/problem+json"),
            ("Content-Length", str(len(body))),
            ("Link", f'<{self.docs_url}>; rel="describedby"'),
        ]
        if code in ("in_progress", "unavailable"):
            headers.append(("Retry-After", "1"))
        return Reply(status, headers, body.encode())


class Recorder:
    """Watches the handler's reply go by, and settles the grant by it."""

    def __init__(self, policy: Policy, hold: Hold) -> None:
        self.policy, self.hold = policy, hold
        hold.work_began = True
        self.status: int | None = None
        self.headers: Headers = []
        self.length: int | None = None
        self.chunks: list[bytes] = []
        self.size = 0
        self.had_no_effect = self.is_settled = False
        self.can_replay = True

    def context(self) -> Json:
        """What the handler finds under "idemtoken" in its scope or environ."""
        return self.hold.grant | {"account": self.hold.holder["subject"], "key": self.hold.holder["key"]}

    def start(self, status: int, headers: Headers) -> Headers:
        """Returns the headers to send."""
        values = {name.lower(): value for name, value in headers}
        self.status = status
        self.had_no_effect = status in RELEASING_STATUSES or values.get("idempotency-no-effect") == "true"
        self.length = int(values["content-length"]) if "content-length" in values else None
        self.headers = [(name, value) for name, value in headers if name.lower() != "idempotency-no-effect"]
        return list(self.headers)

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        is_streamed = self.length is None and bool(self.chunks) and bool(chunk)
        if is_streamed or self.size > MAX_REPLY_BYTES:
            self.can_replay = False
        if self.can_replay and chunk:
            self.chunks.append(chunk)

    def has_whole_body(self) -> bool:
        return self.length is not None and self.size >= self.length

    def settle(self, error: BaseException | None = None) -> None:
        """Call it when the reply has ended, or with the error that ended it. Only the first call counts."""
        if self.is_settled:
            return
        self.is_settled = True
        if self.had_no_effect or isinstance(error, NoEffect):
            self.hold.release()
        elif error is not None and not isinstance(error, Exception):
            # The process is being stopped in the middle of the work. The grant stays open, like a dead worker's.
            self.hold.fail(error)
        else:
            reply = self.reply_to_keep(has_failed=error is not None)
            # The client has logged a lost grant, and the handler's reply is still the truth about this run.
            with contextlib.suppress(GrantLost):
                self.hold.complete(reply.as_result() if reply else None)

    def reply_to_keep(self, has_failed: bool) -> Reply | None:
        if self.status is None:
            return self.policy.problem("handler_failed")
        if has_failed or not self.can_replay:
            return None
        return Reply(self.status, self.headers, b"".join(self.chunks))
