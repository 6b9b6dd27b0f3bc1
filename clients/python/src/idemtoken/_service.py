"""The HTTP calls, with their retries."""

import contextlib
import dataclasses
import functools
import ipaddress
import json
import os
import re
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter

from ._outcome import Json, Refused, T, Unavailable
from ._results import JsonText, exact_fraction

ANY = object()
JSON_TYPE = {"Content-Type": "application/json"}
LAST_TRY_SECONDS = 0.1


class Unreachable(Unavailable):
    """There was no connection, so nothing was sent."""


@dataclasses.dataclass
class Service:
    url: str
    api_key: str | None = dataclasses.field(default=None, repr=False)
    timeout_seconds: float = 5
    _: dataclasses.KW_ONLY
    deadline_seconds: float = 10
    session: requests.Session | None = None

    def __post_init__(self) -> None:
        self.url = self.url.strip().rstrip("/")
        if fault := fault_in(self.url):
            raise ValueError(f"the URL of idemtoken {fault}")
        self.api_key = (self.api_key or "").strip() or None
        if self.api_key and not re.fullmatch("[ -~]+", self.api_key):
            raise ValueError("the API key must be one line of printable ASCII")
        if not isinstance(self.session, requests.Session | None):
            raise TypeError("`session` must be a requests.Session")

    def _call(self, path: str, body: Json, expected: Json, deadline_seconds: float | None = None) -> Json:
        wait = wait_seconds_of(body)

        def post(seconds_left: float, is_first: bool) -> Json:
            # A later try must end with an answer, and not with the deadline.
            sent = body if is_first or not wait else body | {"wait_ms": round(min(wait, seconds_left / 2) * 1000)}
            return self._post(path, sent, expected, seconds_left)

        return repeat(post, (deadline_seconds or self.deadline_seconds) + wait)

    def _post(self, path: str, body: Json, expected: Json, most_seconds: float, http: Any = None) -> Json:
        """One try. A success must have the `expected` fields, since a proxy can answer 200 too."""
        status, reply = self._send(path, body, min(most_seconds, self.timeout_seconds + wait_seconds_of(body)), http)
        has_expected = all(name in reply and value in (ANY, reply[name]) for name, value in expected.items())
        if status in (200, 201) and has_expected:
            return reply
        if status == 413:
            raise Refused({"status": 413, "code": "too_large", "detail": "The body is over the limit."})
        if 400 <= status < 500 and status not in (408, 429) and isinstance(reply.get("code"), str):
            raise Refused(reply | {"status": status})
        if 300 <= status < 400:
            raise Unavailable(f"{path}: {status}, a redirect; give the client the URL that it leads to")
        if "code" not in reply:
            raise Unavailable(f"{path}: {status} with a reply that is not from idemtoken")
        detail = f": {reply['detail']}" if reply.get("detail") else ""
        raise Unavailable(f"{path}: {status} {reply['code']}{detail}")

    def _send(self, path: str, body: Json, timeout: float, http: requests.Session | None) -> tuple[int, Json]:
        http = self.session or http or shared_session(os.getpid(), self.url)
        options: Json = {"headers": JSON_TYPE, "timeout": urllib3.Timeout(total=timeout), "allow_redirects": False}
        # As `auth`, since a session's own or a .netrc would replace a header.
        options["auth"] = self.api_key and self._authorize
        try:
            try:
                response = http.post(self.url + path, encoded(body), **options)
            except requests.HTTPError as error:
                # The caller's session may have a hook that raises for a 409.
                response = error.response
            is_object = response.content.lstrip().startswith(b"{")
            return response.status_code, json.loads(response.content, parse_float=exact_fraction) if is_object else {}
        except (requests.RequestException, ValueError) as error:
            reason = getattr(error.__context__, "reason", None)
            kind = Unreachable if isinstance(reason, urllib3.exceptions.ConnectTimeoutError) else Unavailable
            raise kind(f"{path}: {error}") from error

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self.api_key}"
        return request


def repeat(call: Callable[[float, bool], T], seconds: float) -> T:
    """Repeats `call(seconds_left, is_first)` while it raises Unavailable, until the time is up."""
    deadline, pause = time.monotonic() + seconds, 0.1
    failures: list[Unavailable] = []
    while (left := deadline - time.monotonic()) > 0 or not failures:
        try:
            return call(max(left, 0.001), not failures)
        except Unavailable as error:
            failures.append(error)
        left = max(deadline - time.monotonic(), 0)
        time.sleep(min(pause, left - LAST_TRY_SECONDS) if left > LAST_TRY_SECONDS else left)
        pause = min(pause * 2, 1)
    # A failure with no cause is a reply. The deadline can cut the last try short, and that must not hide those.
    messages = dict.fromkeys(str(each) for each in failures if each.__cause__ is None or each is failures[-1])
    kind = Unreachable if all(isinstance(each, Unreachable) for each in failures) else Unavailable
    raise kind("; then ".join(messages)) from failures[-1].__cause__


def encoded(body: Json) -> bytes:
    """A result is JSON already, and may be large."""
    if not isinstance(result := body.get("result"), JsonText):
        return json.dumps(body).encode()
    others = json.dumps({name: value for name, value in body.items() if name != "result"})
    return f'{others[:-1]}, "result": {result}}}'.encode()


def fault_in(url: str) -> str | None:
    """It never quotes the URL, which may hold a password."""
    if not url.lower().startswith(("http://", "https://")):
        return "must start with http:// or https://"
    if "@" in url:
        return "cannot have a user or a password; pass the API key by itself"
    if re.search(r"[?#\s]", url):
        return "cannot have a query, a fragment or a space"
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if re.fullmatch(r"[\w.:%-]+", parts.hostname or "") and parts.port != 0:
            return None
    return "has a bad host or port"


def wait_seconds_of(body: Json) -> float:
    """The service refuses what is no number, and says so."""
    wait_ms = body.get("wait_ms")
    return max(wait_ms, 0) / 1000 if isinstance(wait_ms, int | float) else 0


@functools.cache
def shared_session(_process_id: int, url: str) -> requests.Session:
    """Each process has its own, or a forked worker could read the reply to another worker's call."""
    return new_session(url)


def new_session(url: str) -> requests.Session:
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=256))
    # Left to itself, requests sends a .netrc's password, and takes a loopback call to HTTP_PROXY.
    session.trust_env = False
    session.verify = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE") or True
    if not is_loopback(urlsplit(url).hostname or ""):
        session.proxies = requests.utils.get_environ_proxies(url)
    return session


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.rpartition(".")[2] == "localhost"
