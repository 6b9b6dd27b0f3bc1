"""Runs work once, through idemtoken. Copy this file into your backend; it needs `requests`.

idem = Idemtoken("http://127.0.0.1:8080")
outcome = idem.once({"scope": "checkout", "subject": user_id, "token": token, "wait_ms": 5000}, place_order)
"""

import contextlib
import logging
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import requests

Json = dict[str, Any]


class NoEffect(Exception):
    """Raise this from work that failed and changed nothing: only then may another attempt run."""


class Refused(Exception):
    """The work must not run. `code` says why."""

    def __init__(self, problem: Json) -> None:
        super().__init__(problem.get("detail"))
        self.code: str = problem.get("code", "unknown")
        self.result: Any = problem.get("result")


class Unavailable(Exception):
    """The service gave no answer, and this call did not run the work. Answer 503."""


@dataclass
class Outcome:
    result: Any
    replayed: bool


@dataclass
class Idemtoken:
    url: str
    api_key: str | None = None
    timeout_seconds: float = 5
    tries: int = 5

    def issue(self, scope: str, subject: str) -> str:
        return str(self._call("/tokens", {"scope": scope, "subject": subject}, self.tries)["token"])

    def once(self, operation: Json, work: Callable[[Json], Any]) -> Outcome:
        """Runs `work(grant)` and keeps its JSON result, or returns the first run's result.

        `operation` has scope, subject, and token or key; it may have fingerprint, wait_ms and lease_seconds.
        """
        family, verb = ("/keys", "/claim") if "key" in operation else ("/tokens", "/consume")
        # Made outside the retry loop: after a lost reply, the same attempt gets its grant back.
        holder: Json = {name: operation[name] for name in ("scope", "subject", "token", "key") if name in operation}
        holder["attempt"] = str(uuid.uuid4())
        try:
            grant = self._call(family + verb, operation | holder, self.tries)
        except Refused as refused:
            if refused.code == "already_completed":
                return Outcome(refused.result, replayed=True)
            raise
        except Unavailable:
            # The grant may have been made, and nobody will use it.
            with contextlib.suppress(Refused, Unavailable):
                self._call(family + "/release", holder, tries=1)
            raise

        # Any other exception keeps the grant, since the work may have had its effect.
        try:
            result = work(grant)
        except NoEffect:
            self._report(family + "/release", holder)
            raise
        self._report(family + "/complete", holder | {"result": result})
        return Outcome(result, replayed=False)

    def _report(self, path: str, body: Json) -> None:
        """The work's own outcome stands, whether or not the service hears of it."""
        try:
            self._call(path, body, self.tries)
        except Exception as error:
            logging.getLogger(__name__).warning("idemtoken %s failed; reconcile this operation: %s", path, error)

    def _call(self, path: str, body: Json, tries: int) -> Json:
        headers = {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        timeout = self.timeout_seconds + (body.get("wait_ms") or 0) / 1000
        failure: object = None
        for number in range(tries):
            time.sleep(0.2 * (2**number - 1))
            try:
                response = requests.post(self.url + path, json=body, headers=headers, timeout=timeout)
                reply: Json = response.json()
            except requests.RequestException as error:
                failure = error
                continue
            if response.status_code in (200, 201):
                return reply
            if response.status_code < 500 and response.status_code != 408:
                raise Refused(reply)
            failure = reply.get("code")
        raise Unavailable(f"{path}: {failure}")
