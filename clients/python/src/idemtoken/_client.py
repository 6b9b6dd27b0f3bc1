"""Runs work once, through idemtoken. This file also works alone, copied into your backend; it needs `requests`.

idem = Idemtoken("http://127.0.0.1:8080")
outcome = idem.once({"scope": "checkout", "subject": user_id, "token": token, "wait_ms": 5000}, place_order)
"""

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import datetime
import decimal
import enum
import functools
import inspect
import json
import logging
import math
import os
import re
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import requests
from requests.adapters import HTTPAdapter

Json = dict[str, Any]

log = logging.getLogger(__name__)

# How long the caller waits for a complete or a release to be recorded. After that it goes on in the background.
CALLER_WAITS_SECONDS = 2
KEEP_TRYING_SECONDS = 60
# The service's default limit. It may hang up on a larger body before its 413 can be read.
LARGE_RESULT_BYTES = 1 << 20


class NoEffect(Exception):
    """Raise this from work that failed and changed nothing: only then may another attempt run."""


class Refused(Exception):
    """The work must not run. `code` says why."""

    def __init__(self, problem: Json) -> None:
        super().__init__(problem.get("detail"))
        self.code: str = problem.get("code", "unknown")
        self.result: Any = problem.get("result")
        self.granted_at: str | None = problem.get("granted_at")
        self.lease_expires_at: str | None = problem.get("lease_expires_at")


class Unavailable(Exception):
    """The service gave no answer, and this call did not run the work. Answer 503."""


class GrantLost(Exception):
    """The work ran, but it no longer held the grant, so another attempt may have run it too."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


@dataclasses.dataclass
class Outcome:
    result: Any
    replayed: bool
    recorded: bool = True
    """False while the service has not confirmed the completion."""
    result_kept: bool = True
    """False if duplicates get no result: the work returned none, or one that cannot be stored exactly."""


@dataclasses.dataclass
class Idemtoken:
    url: str
    api_key: str | None = dataclasses.field(default=None, repr=False)
    timeout_seconds: float = 5
    tries: int = 5

    def __post_init__(self) -> None:
        self.url = self.url.strip().rstrip("/")
        if not self.url.lower().startswith(("http://", "https://")):
            raise ValueError("the URL of idemtoken must start with http:// or https://")
        self.api_key = (self.api_key or "").strip() or None
        if self.api_key and not re.fullmatch("[ -~]+", self.api_key):
            raise ValueError("the API key must be one line of printable ASCII")

    def issue(self, scope: str, subject: str | int | uuid.UUID) -> str:
        token = self._call("/tokens", {"scope": scope, "subject": request_json(subject)}, expected={}).get("token")
        if not isinstance(token, str):
            raise Unavailable("/tokens: the reply has no token, so it is not from idemtoken")
        return token

    def once(self, operation: Json, work: Callable[[Json], Any], *, connection: Any = None) -> Outcome:
        """Runs `work(grant)` and keeps its JSON result, or returns the first run's result.

        `operation` has scope, subject, and token or key. It may have fingerprint, wait_ms, lease_seconds, renew and
        completes_in_transaction. With a PostgreSQL `connection` from psycopg or Django, the work and its completion
        share one transaction.
        """
        refuse_generator(work)
        if inspect.iscoroutinefunction(work):
            raise TypeError("the work is async: use AsyncIdemtoken")
        transaction = contextlib.nullcontext() if connection is None else transaction_on(connection)
        hold = self._claim(operation, needs_handle=connection is not None)
        if isinstance(hold, Outcome):
            return hold
        try:
            with transaction:
                result = finished(work(hold.grant))
                if connection is not None:
                    return hold.complete_with_sql(result, functools.partial(execute_on, connection))
        except BaseException as error:
            hold.fail(error)
            raise
        return hold.complete(result)

    def _claim(self, operation: Json, needs_handle: bool = False) -> "Hold | Outcome":
        """Gets the grant, or the outcome of the attempt that has done the work."""
        fields = request_json(operation)
        renews = fields.pop("renew", True)
        completes_itself = fields.pop("completes_in_transaction", False)
        fields = {name: value for name, value in fields.items() if value is not None}
        # The attempt is made outside the retry loop: after a lost reply, the same attempt gets its grant back.
        hold = Hold(self, fields | {"attempt": str(uuid.uuid4())}, completes_itself)
        try:
            hold.grant = self._call(hold.claim_path, fields | hold.holder, hold.granted)
        except Refused as refused:
            if refused.code == "already_completed":
                return Outcome(refused.result, replayed=True, result_kept=refused.result is not None)
            raise
        except Unavailable:
            # The grant may have been made, and nobody will use it.
            with contextlib.suppress(Refused, Unavailable):
                self._post(f"{hold.family}/release", hold.holder, {}, CALLER_WAITS_SECONDS)
            raise
        if (needs_handle or completes_itself) and "handle" not in hold.grant:
            hold.release()
            raise ValueError("the grant has no handle: to complete in a transaction, idemtoken must use PostgreSQL")
        if renews and "lease_seconds" in fields:
            hold.start_renewing(fields["lease_seconds"])
        return hold

    def _call(self, path: str, body: Json, expected: Json) -> Json:
        timeout = self.timeout_seconds + body.get("wait_ms", 0) / 1000
        for number in range(1, self.tries):
            with contextlib.suppress(Unavailable):
                return self._post(path, body, expected, timeout)
            time.sleep(0.2 * (2**number - 1))
        return self._post(path, body, expected, timeout)

    def _post(self, path: str, body: Json, expected: Json, timeout: float) -> Json:
        """One try. A success must have the `expected` fields, since a proxy can answer 200 too."""
        headers = {"Authorization": f"Bearer {self.api_key.strip()}"} if self.api_key else {}
        try:
            response = connections(os.getpid()).post(self.url + path, json=body, headers=headers, timeout=timeout)
            status = response.status_code
            if status == 413:
                raise Refused({"code": "too_large", "detail": "The body is over the limit."})
            reply = response.json() if response.content.lstrip().startswith(b"{") else {}
        except requests.RequestException as error:
            raise Unavailable(f"{path}: {error}") from error
        if status in (200, 201) and reply and expected.items() <= reply.items():
            return reply
        if 400 <= status < 500 and status not in (408, 429) and isinstance(reply.get("code"), str):
            raise Refused(reply)
        raise Unavailable(f"{path}: {status} {reply.get('code', 'with a reply that is not from idemtoken')}")


@functools.cache
def connections(_process_id: int) -> requests.Session:
    """Each process has its own, or a forked worker could read the reply to another worker's call."""
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=256))
    return session


class Hold:
    """One attempt's grant, from its claim until it is settled."""

    def __init__(self, client: Idemtoken, fields: Json, completes_itself: bool) -> None:
        self.client, self.completes_itself = client, completes_itself
        self.family = "/keys" if "key" in fields else "/tokens"
        self.claim_path = "/keys/claim" if "key" in fields else "/tokens/consume"
        names = ("scope", "subject", "token", "key", "attempt")
        self.holder: Json = {name: fields[name] for name in names if name in fields}
        self.granted = {"state": "granted", "attempt": fields["attempt"]}
        self.grant: Json = {}
        self.work_ended = threading.Event()
        self.kept_result: Any = None
        self.is_recorded = self.is_lost = False

    def __str__(self) -> str:
        return json.dumps(self.holder)

    def start_renewing(self, lease_seconds: int) -> None:
        def renew() -> None:
            # Two renewals in a row can fail before the lease lapses. A refusal is final, and complete will meet it too.
            interval = lease_seconds / 3
            with contextlib.suppress(Refused):
                while not self.work_ended.wait(interval):
                    with contextlib.suppress(Unavailable):
                        timeout = min(interval, self.client.timeout_seconds)
                        self.client._post(self.claim_path, self.holder, self.granted, timeout)

        threading.Thread(target=renew, daemon=True).start()

    def fail(self, error: BaseException) -> None:
        """Any error but NoEffect keeps the grant, since the work may have had its effect."""
        self.work_ended.set()
        if isinstance(error, NoEffect):
            self.release()

    def release(self) -> None:
        self.report("release", "released")

    def complete(self, result: Any) -> Outcome:
        self.keep(result)
        if self.completes_itself:
            self.ask_if_completed()
        else:
            self.report("complete", "completed")
        if self.is_lost:
            raise GrantLost(f"the grant was lost while the work ran: {self}", result)
        return Outcome(result, replayed=False, recorded=self.is_recorded, result_kept=self.kept_result is not None)

    def complete_with_sql(self, result: Any, execute: Callable[..., object]) -> Outcome:
        self.work_ended.set()
        self.keep(result)
        statement, handle = "SELECT idemtoken.complete(%s, %s)", self.grant["handle"]
        execute("SAVEPOINT idemtoken")
        try:
            execute(statement, [handle, json.dumps(self.kept_result)])
        except Exception as error:
            if sqlstate(error) == "ID409":
                raise GrantLost(f"the grant was lost, so the transaction rolls back: {self}") from error
            if sqlstate(error) != "54000" or self.kept_result is None:
                raise
            execute("ROLLBACK TO SAVEPOINT idemtoken")
            self.drop_result("it is over the limit")
            return dataclasses.replace(self.complete_with_sql(None, execute), result=result)
        return Outcome(result, replayed=False, result_kept=self.kept_result is not None)

    def keep(self, result: Any) -> None:
        try:
            self.kept_result = json.loads(json.dumps(result_json(result)))
        except (TypeError, ValueError, RecursionError) as error:
            self.drop_result(error)

    def drop_result(self, reason: object) -> None:
        self.kept_result = None
        log.warning("idemtoken: duplicates get no result (%s): %s", reason, self)

    def ask_if_completed(self) -> None:
        self.work_ended.set()
        identity = {name: value for name, value in self.holder.items() if name != "attempt"}
        with contextlib.suppress(Refused, Unavailable):
            status = self.client._post(f"{self.family}/status", identity, {}, CALLER_WAITS_SECONDS)
            self.is_lost = status.get("attempt") not in (None, self.holder["attempt"])
            self.is_recorded = status.get("state") == "completed"
            if self.is_recorded:
                self.kept_result = status.get("result")

    def report(self, verb: str, state: str) -> None:
        self.work_ended.set()
        # The thread is no daemon, so a process that ends normally waits for it.
        reporter = threading.Thread(target=self.keep_reporting, args=(verb, state), daemon=False)
        reporter.start()
        reporter.join(CALLER_WAITS_SECONDS)

    def keep_reporting(self, verb: str, state: str) -> None:
        deadline = time.monotonic() + KEEP_TRYING_SECONDS
        failures = 0
        while not self.is_recorded:
            has_result = self.kept_result is not None
            body = self.holder | {"result": self.kept_result} if has_result else self.holder
            try:
                self.client._post(f"{self.family}/{verb}", body, {"state": state}, self.client.timeout_seconds)
                self.is_recorded = True
            except Refused as refused:
                if not has_result or refused.code not in ("too_large", "invalid_request"):
                    self.is_lost = refused.code == "not_holder"
                    log.error("idemtoken: %s was refused (%s); reconcile this operation: %s", verb, refused.code, self)
                    return
                self.drop_result(refused)
            except Unavailable as error:
                if time.monotonic() > deadline:
                    log.error("idemtoken: %s failed (%s); reconcile this operation: %s", verb, error, self)
                    return
                if len(json.dumps(self.kept_result)) > LARGE_RESULT_BYTES:
                    self.drop_result("it is too large to send")
                if not failures:
                    log.warning("idemtoken: %s failed (%s); trying again: %s", verb, error, self)
                failures += 1
                time.sleep(min(0.2 * failures, 1))
        if failures:
            log.warning("idemtoken: %s is now recorded: %s", verb, self)


def refuse_generator(work: object) -> None:
    checks = (inspect.isgeneratorfunction, inspect.isasyncgenfunction, inspect.isgenerator, inspect.isasyncgen)
    if any(check(work) for check in checks):
        raise TypeError("the work is a generator, which does nothing until it is read")


def finished(result: Any) -> Any:
    """Waits for work that has only been started, such as `lambda grant: pool.submit(place_order)`."""
    if isinstance(result, concurrent.futures.Future):
        return finished(result.result())
    if inspect.isawaitable(result):
        # Inside a running event loop this raises, and nothing is completed. AsyncIdemtoken is for there.
        return finished(asyncio.run(asyncio.wait_for(result, None)))
    refuse_generator(result)
    return result


def request_json(value: Any) -> Any:
    """The JSON form of a field or a fingerprint. Values that differ never get the same form by losing a part."""
    if isinstance(value, enum.Enum):
        return request_json(value.value)
    if isinstance(value, uuid.UUID):
        return str(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        return str(exact_value(value))
    if isinstance(value, bytes):
        return value.hex()
    if dataclasses.is_dataclass(value):
        return {field.name: request_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if hasattr(value, "getlist"):
        # The form of Django, Flask or Starlette. As a mapping it shows only one value of a repeated field.
        lists = {name: value.getlist(name) for name in value}
        return request_json({name: values[0] if len(values) == 1 else values for name, values in lists.items()})
    if isinstance(value, Mapping):
        return {request_json(name): request_json(member) for name, member in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(request_json, value), key=json.dumps)
    if isinstance(value, list | tuple):
        return [request_json(item) for item in value]
    return result_json(value)


def exact_value(number: decimal.Decimal) -> decimal.Decimal:
    """The one spelling of a number, with no rounding: 19.90 and 19.9 get the same."""
    return number.normalize(decimal.Context(prec=decimal.MAX_PREC, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX))


def result_json(value: Any) -> Any:
    """Refuses what a duplicate would get back changed. Only a tuple may change, into a list."""
    if isinstance(value, list | tuple):
        return [result_json(item) for item in value]
    if isinstance(value, dict) and not hasattr(value, "getlist"):
        if not all(isinstance(name, str) for name in value):
            raise TypeError("JSON would turn the keys of this dict into strings")
        return {name: result_json(member) for name, member in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"JSON has no {value}")
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"JSON has no {type(value).__name__}; turn it into a string or a dict first")


def transaction_on(connection: Any) -> contextlib.AbstractContextManager[Any]:
    """With Django and psycopg 3, an open transaction is joined. psycopg2 cannot do that, and commits it."""
    transaction: contextlib.AbstractContextManager[Any] | None = None
    if getattr(connection, "vendor", None) == "postgresql":
        from django.db.transaction import atomic

        transaction = atomic(using=connection.alias)
    elif hasattr(connection, "pgconn"):
        transaction = connection.transaction()
    elif hasattr(connection, "get_dsn_parameters"):
        transaction = connection
    if not isinstance(transaction, contextlib.AbstractContextManager):
        raise TypeError("connection must be to PostgreSQL, from psycopg or Django; else use completes_in_transaction")
    return transaction


def execute_on(connection: Any, statement: str, parameters: list[Any] | None = None) -> None:
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters)


def sqlstate(error: BaseException) -> str | None:
    """Django wraps the driver's error, and psycopg2 has its own name for the code."""
    for candidate in (error, error.__cause__):
        if code := getattr(candidate, "sqlstate", None) or getattr(candidate, "pgcode", None):
            return str(code)
    return None
