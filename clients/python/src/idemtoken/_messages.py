"""A request and a reply, in one form for WSGI, ASGI and Django."""

import base64
import gzip
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ._outcome import Json

Headers = list[tuple[str, str]]

# These are about one connection or one caller, or would invite retries that can only get the same reply.
NOT_FOR_A_REPEAT = re.compile(
    "retry-after(-ms)?|.*should-retry|date|connection|keep-alive|transfer-encoding|trailer|access-control-allow-(origin|credentials)"
    "|set-cookie2?|.*(authorization|authentication-info|api-?key|jwt)|.*(auth|access|refresh|csrf|xsrf|session)-?token",
    re.IGNORECASE,
)
CROSS_ORIGIN_HEADERS = ("access-control-allow-origin", "access-control-allow-credentials")


@dataclass
class Request:
    method: str
    scheme: str
    path: str
    query: str
    header: Callable[[str], str | None]
    native: Any
    """What the application's own functions get: the scope, the environ or Django's request."""
    path_encoding: str = "utf-8"
    """How the server has made `path` from its bytes."""
    body: bytes = b""
    """It is read only if the request has a key."""

    def accepts_gzip(self) -> bool:
        codings = [part.partition(";") for part in (self.header("accept-encoding") or "").lower().split(",")]
        accepted = {name.strip(): not re.fullmatch(r"\s*q=0(\.0*)?\s*", weight) for name, _, weight in codings}
        return accepted.get("gzip", accepted.get("*", False))

    def encoding_to_ask_for(self) -> str:
        """The handler may use only a coding that a replay can undo, for a repeat that does not accept it."""
        return "gzip" if self.accepts_gzip() else "identity"

    def is_cross_origin(self) -> bool:
        origin = self.header("origin")
        return origin is not None and origin != f"{self.scheme}://{self.header('host')}"

    def hosts(self) -> tuple[str, ...]:
        """A proxy may put its own name in Host, and a caller may forge the other header. So both count."""
        named = [self.header("host"), *(self.header("x-forwarded-host") or "").split(",")]
        return tuple(dict.fromkeys(host_name(host) for host in named if host))


def host_name(host: str) -> str:
    return re.sub(r"\.?(:\d*)?$", "", host.strip().lower())


@dataclass
class Reply:
    status: int
    headers: Headers
    body: bytes

    def as_result(self) -> Json:
        """Stored records have this form, so every later release must read it."""
        body = base64.b64encode(self.body).decode()
        return {"status": self.status, "headers": for_a_repeat(self.headers), "body_base64": body}

    @classmethod
    def replayed(cls, stored: Json, request: Request) -> "Reply":
        reply = cls(stored["status"], for_a_repeat(stored["headers"]), base64.b64decode(stored["body_base64"]))
        if value_of(reply.headers, "content-encoding") == "gzip" and not request.accepts_gzip():
            reply.body = gzip.decompress(reply.body)
            reply.headers = without(reply.headers, "content-encoding", "content-length")
            reply.headers.append(("Content-Length", str(len(reply.body))))
        reply.headers.append(("Idempotent-Replayed", "true"))
        return reply

    def allow_origin_as(self, preflight: Headers) -> None:
        """Our own replies do not pass the CORS rules inside the application, so they take its answer to a preflight."""
        if allowed := [(name, value) for name, value in preflight if name.lower() in CROSS_ORIGIN_HEADERS]:
            exposed = ("Access-Control-Expose-Headers", "Idempotent-Replayed, Retry-After")
            self.headers += [*allowed, exposed, ("Vary", "Origin")]


def is_in_a_preflight(header: str) -> bool:
    """A browser's preflight has no credentials, and neither has ours."""
    return header in ("host", "origin", "forwarded") or header.startswith("x-forwarded-")


def for_a_repeat(headers: Headers) -> Headers:
    return [(name, value) for name, value in headers if not NOT_FOR_A_REPEAT.fullmatch(name)]


def value_of(headers: Headers, name: str) -> str | None:
    return next((value for found, value in headers if found.lower() == name), None)


def without(headers: Headers, *names: str) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in names]
