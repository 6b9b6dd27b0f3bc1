"""Which requests run, and what the others are told. The WSGI, ASGI and Django middleware only carry them here."""

import json
import logging
import re
import uuid
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from ._messages import Reply, Request
from ._options import RenderError
from ._outcome import Json, Refused, Unavailable

log = logging.getLogger("idemtoken")

Account = str | int | uuid.UUID | None

NO_EFFECT = {"Idempotency-No-Effect": "true"}
"""Add this header to a reply to say that the request changed nothing. The key can then be used again."""

# These say that the request was turned away before any work. A 408 does not, since it can follow a charge.
RELEASING_STATUSES = {401, 403, 429}
# Where the work and its reply commit together, a takeover is safe, so there is a lease unless it is turned off.
LEASE_IN_A_TRANSACTION = 5

QUOTED_KEY = re.compile(r'"((?:[ !#-\[\]-~]|\\["\\]){1,255})"')
# A comma is what joins two copies of the header.
BARE_KEY = re.compile(r'(?:(?![",])[ -~]){1,255}')

PROBLEMS = {
    "key_missing": (400, "This request needs an Idempotency-Key header."),
    "key_malformed": (400, "Send one Idempotency-Key of 1 to 255 printable ASCII characters, bare or in quotes."),
    "key_not_unique": (400, "This Idempotency-Key is a missing value or a rounded number. Send a new random one."),
    "first_sent_malformed": (400, "Repeatability-First-Sent must be an HTTP date that is not in the future."),
    "body_incomplete": (400, "The body ended early. Send the request again."),
    "no_account": (401, "An Idempotency-Key belongs to an account. Authenticate the request."),
    "in_progress": (409, "A request with this Idempotency-Key is still running. Send this one again later."),
    "cancelled": (409, "This Idempotency-Key was cancelled. A new request needs a new key."),
    "reply_not_kept": (410, "The request with this Idempotency-Key has run, but its reply was not kept."),
    "key_forgotten": (410, "The request with this Idempotency-Key may have run. Check before you send a new one."),
    "length_required": (411, "A request with an Idempotency-Key needs a Content-Length on this server."),
    "body_too_large": (413, "The body is too large for a request with an Idempotency-Key."),
    "key_reused": (
        422,
        "This Idempotency-Key was first sent with another {}. If this is a retry, send it exactly as the first time "
        "and keep the key: with a new key, the request could run twice.",
    ),
    "handler_failed": (500, "The request with this Idempotency-Key failed, and may have had its effect."),
    "unavailable": (503, "The request did not run. Send it again later, with the same Idempotency-Key."),
}
PROBLEM_OF_REFUSAL = {"already_granted": "in_progress", "cancelled": "cancelled", "key_forgotten": "key_forgotten"}
PROBLEM_OF_REASON = {"forgotten": "key_forgotten", "key": "key_not_unique", "first_sent_at": "first_sent_malformed"}


class Rejected(Exception):
    """The handler must not run. `code` is a name in PROBLEMS, and `differs` names parts of the request."""

    def __init__(self, code: str, differs: Sequence[str] = ()) -> None:
        self.code, self.differs = code, differs


@dataclass(frozen=True)
class Policy:
    """The middleware's options, with their defaults."""

    required: bool | Callable[[Any], bool] = False
    """Whether a request must have a key. It can be a function of the request."""
    methods: Collection[str] = ("POST", "PATCH")
    """Other methods pass through."""
    scope: str = "http"
    """The idemtoken scope, which sets the retention. Replies are stored in clear text for that long."""
    wait_seconds: float = 5
    """How long a repeat waits for the first reply."""
    lease_seconds: int | None = None
    """Lets a repeat take over from a dead worker, so the handler can run twice. With a shared transaction it is 5, and
    applies only to the views that share it. Above READ COMMITTED it is not renewed."""
    max_request_bytes: int = 10 * 1024 * 1024
    """A body is held in memory, to be hashed."""
    docs_url: str = "https://datatracker.ietf.org/doc/draft-ietf-httpapi-idempotency-key-header/"
    """The link in errors."""
    header: str = "Idempotency-Key"
    keep_statuses: Callable[[int], bool] | None = None
    """The statuses to keep, or a function. After any other of 400 or more, a repeat runs again."""
    render_error: RenderError | None = None
    """Turns our error into your own JSON, or into `(status, headers, body)`."""

    def keeps(self, status: int) -> bool:
        if self.keep_statuses is None:
            return status not in RELEASING_STATUSES
        return status < 400 or self.keep_statuses(status)

    def key(self, request: Request) -> str | None:
        """None if the request passes through."""
        if request.method not in self.methods:
            return None
        header = request.header(self.header.lower())
        if header is None:
            if self.requires_key(request):
                raise Rejected("key_missing")
            return None
        header = header.strip(" \t")
        if quoted := QUOTED_KEY.fullmatch(header):
            return re.sub(r"\\(.)", r"\1", quoted[1])
        if BARE_KEY.fullmatch(header):
            return header
        raise Rejected("key_malformed")

    def requires_key(self, request: Request) -> bool:
        return self.required(request.native) if callable(self.required) else self.required

    def covers(self, request: Request, account: Account) -> bool:
        """False if the request passes through as one with no key, since a key belongs to an account."""
        if account is not None and account != "":
            return True
        # A browser may add a key to a sign-in form by itself. Any other caller chose its key, and relies on it.
        if request.header("sec-fetch-mode") == "navigate" and not self.requires_key(request):
            return False
        raise Rejected("no_account")

    def check_size(self, request_bytes: int) -> None:
        if request_bytes > self.max_request_bytes:
            raise Rejected("body_too_large")

    def refusal(self, error: Rejected | Refused | Unavailable) -> Reply:
        if isinstance(error, Rejected):
            return self.problem(error.code, error.differs)
        if isinstance(error, Refused) and error.reason in PROBLEM_OF_REASON:
            return self.problem(PROBLEM_OF_REASON[error.reason])
        if isinstance(error, Refused) and error.code in PROBLEM_OF_REFUSAL:
            return self.problem(PROBLEM_OF_REFUSAL[error.code])
        if isinstance(error, Refused) and error.code == "first_sent_at_required":
            log.error("idemtoken: the request gets 503. %s Callers send that field as Repeatability-First-Sent.", error)
        else:
            log.error("idemtoken gave no grant, so the request gets 503: %s", error)
        return self.problem("unavailable")

    def problem(self, code: str, differs: Sequence[str] = ()) -> Reply:
        status, detail = PROBLEMS[code]
        detail = detail.format(" and ".join(differs) or "host, method, path, query or body")
        title, detail = HTTPStatus(status).phrase, detail.replace("Idempotency-Key", self.header)
        problem: Json = {"type": self.docs_url, "title": title, "status": status, "code": code, "detail": detail}
        if differs:
            problem["differs"] = list(differs)
        headers = {"Link": f'<{self.docs_url}>; rel="describedby"'}
        if code in ("in_progress", "unavailable"):
            headers["Retry-After"] = "1"

        rendered = self.render_error(problem) if self.render_error else problem
        if isinstance(rendered, tuple):
            status, own_headers, body = rendered
        else:
            own_headers = {"Content-Type": "application/json" if self.render_error else "application/problem+json"}
            body = json.dumps(rendered).encode()
        return Reply(status, list({**headers, **own_headers, "Content-Length": str(len(body))}.items()), body)
