"""The HTTP calls, with their retries."""

import contextlib
import dataclasses
import functools
import ipaddress
import json
import os
import re
import time
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter

from ._outcome import Json, Refused, Unavailable
from ._results import exact_fraction

ANY = object()


@dataclasses.dataclass
class Service:
    url: str
    api_key: str | None = dataclasses.field(default=None, repr=False)
    timeout_seconds: float = 5
    tries: int = 5
    deadline_seconds: float = 10
    """For all the tries of one call together. `wait_ms` is added to it."""

    def __post_init__(self) -> None:
        self.url = self.url.strip().rstrip("/")
        if fault := fault_in(self.url):
            raise ValueError(f"the URL of idemtoken {fault}")
        self.api_key = (self.api_key or "").strip() or None
        if self.api_key and not re.fullmatch("[ -~]+", self.api_key):
            raise ValueError("the API key must be one line of printable ASCII")

    def _call(self, path: str, body: Json, expected: Json) -> Json:
        wait = wait_seconds_of(body)
        deadline = time.monotonic() + self.deadline_seconds + wait
        number, first_failure = 0, ""
        while True:
            number += 1
            left = max(deadline - time.monotonic(), 0.001)
            if wait and number > 1:
                # A later try must end with an answer, and not with the deadline.
                body = body | {"wait_ms": round(min(wait, left / 2) * 1000)}
            try:
                return self._post(path, body, expected, min(self.timeout_seconds + wait, left))
            except Unavailable as error:
                first_failure = first_failure or str(error)
                pause = 0.2 * (2**number - 1)
                if number >= self.tries or time.monotonic() + pause >= deadline:
                    if str(error) != first_failure:
                        # The deadline can cut the last try short, and that must not hide what the service said.
                        error.args = (f"{error} (first try: {first_failure})",)
                    raise
            time.sleep(pause)

    def _post(
        self, path: str, body: Json, expected: Json, timeout: float, http: requests.Session | None = None
    ) -> Json:
        """One try. A success must have the `expected` fields, since a proxy can answer 200 too."""
        status, reply = self._send(path, body, timeout, http)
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
        headers = {"Authorization": f"Bearer {self.api_key.strip()}"} if self.api_key else {}
        to_connect_and_read: Any = urllib3.Timeout(total=timeout)
        try:
            http = http or shared_session(os.getpid(), self.url)
            response = http.post(
                self.url + path, json=body, headers=headers, timeout=to_connect_and_read, allow_redirects=False
            )
            is_object = response.content.lstrip().startswith(b"{")
            return response.status_code, json.loads(response.content, parse_float=exact_fraction) if is_object else {}
        except (requests.RequestException, ValueError) as error:
            raise Unavailable(f"{path}: {error}") from error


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
    # Left to itself, requests lets a .netrc replace the API key, and sends a loopback call to HTTP_PROXY.
    session.trust_env = False
    session.verify = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE") or True
    if not is_loopback(urlsplit(url).hostname or ""):
        session.proxies = requests.utils.get_environ_proxies(url)
    return session


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.rpartition(".")[2] == "localhost"
