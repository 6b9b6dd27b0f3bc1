"""Runs work once, through idemtoken. This file also works alone, copied into your backend; it needs `requests`.

idem = Idemtoken("http://127.0.0.1:8080")
outcome = idem.once({"scope": "checkout", "subject": user_id, "token": token, "wait_ms": 5000}, place_order)
"""

import _thread
import asyncio
import concurrent.futures
import contextlib
import dataclasses
import datetime
import decimal
import enum
import functools
import inspect
import ipaddress
import json
import logging
import math
import os
import re
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter

Json = dict[str, Any]

log = logging.getLogger(__name__)

# How long the caller waits for a complete or a release to be recorded. After that it goes on in the background.
CALLER_WAITS_SECONDS = 2
KEEP_TRYING_SECONDS = 60
# The service's default limit. It may hang up on a larger body before its 413 can be read.
LARGE_RESULT_BYTES = 1 << 20
# After these, the work may have been done, and only the caller's own table knows.
DOUBTFUL_CODES = ("token_invalid", "key_forgotten")
ANY = object()


class NoEffect(Exception):
    """Raise this from work that failed and changed nothing: only then may another attempt run."""


class Refused(Exception):
    """The work must not run. `code` says why."""

    def __init__(self, problem: Json) -> None:
        super().__init__(problem.get("detail"))
        self.code: str = problem.get("code", "unknown")
        self.reason: str | None = problem.get("reason")
        self.result: Any = problem.get("result")
        self.granted_at: str | None = problem.get("granted_at")
        self.lease_expires_at: str | None = problem.get("lease_expires_at")

    def __reduce__(self) -> tuple[Any, ...]:
        """Task queues and process pools pickle an error."""
        return type(self), (vars(self) | {"detail": self.args[0]},)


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
    deadline_seconds: float = 10
    """For all the tries of one call together. `wait_ms` is added to it."""

    def __post_init__(self) -> None:
        self.url = self.url.strip().rstrip("/")
        if not self.url.lower().startswith(("http://", "https://")):
            raise ValueError("the URL of idemtoken must start with http:// or https://")
        self.api_key = (self.api_key or "").strip() or None
        if self.api_key and not re.fullmatch("[ -~]+", self.api_key):
            raise ValueError("the API key must be one line of printable ASCII")

    def issue(
        self, scope: str, subject: str | int | uuid.UUID, *, ttl_seconds: int | None = None, max_live: int | None = None
    ) -> str:
        fields = {"scope": scope, "subject": subject, "ttl_seconds": ttl_seconds, "max_live": max_live}
        return str(self._call("/tokens", request_json(fields), {"token": ANY})["token"])

    def status(self, operation: Json) -> Json:
        """The service's reply. Its `state` is never a grant, and `unknown` is not final."""
        return self._call(f"{family_of(operation)}/status", question(operation), {"state": ANY})

    def cancel(self, operation: Json) -> None:
        """Makes sure that the work does not start. Raises `Refused` if it is too late to be sure."""
        self._call(f"{family_of(operation)}/cancel", question(operation), {"state": "cancelled"})

    def flush(self) -> None:
        """Waits for the completions that are still being tried. Call it where the process may be frozen or ended."""
        for reporter in list(reporters):
            reporter.join()

    def once(
        self,
        operation: Json,
        work: Callable[[Json], Any],
        *,
        connection: Any = None,
        find: Callable[[], Any] | None = None,
    ) -> Outcome:
        """Runs `work(grant)` and keeps its JSON result, or returns the first run's result.

        `operation` has scope, subject, and token or key. It may have fingerprint, first_sent_at, wait_ms,
        lease_seconds, renew and completes_in_transaction. `find()` returns an earlier run's result from your own
        table, or None. With a PostgreSQL `connection` from Django, psycopg or SQLAlchemy, the work and its completion
        share one transaction.
        """
        refuse_generator(work)
        if inspect.iscoroutinefunction(work):
            raise TypeError("the work is async: use AsyncIdemtoken")
        transaction = self._transaction_on(connection)

        def look(recorded: bool = False) -> Outcome | None:
            if find is None:
                return None
            # Outside a transaction of ours, its query could leave one open.
            with transaction.open():
                return as_found(finished(find()), recorded)

        try:
            hold = self._claim(operation, transaction.is_real)
        except Refused as refused:
            if refused.code in DOUBTFUL_CODES and (found := look()):
                return found
            raise
        if isinstance(hold, Outcome):
            return hold if hold.result_kept else look(recorded=True) or hold
        try:
            return hold.run(work, find, transaction)
        except GrantLost:
            if hold.is_lost and (found := look()):
                return found
            raise

    def _transaction_on(self, connection: Any) -> "Transaction":
        return transaction_on(connection)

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
        except BaseException:
            # The grant may have been made, and nobody will use it. A task queue's time limit ends up here too.
            in_background(hold.try_to_release, self.deadline_seconds / 10)
            raise
        if (needs_handle or completes_itself) and "handle" not in hold.grant:
            hold.release()
            raise ValueError("the grant has no handle: to complete in a transaction, idemtoken must use PostgreSQL")
        if renews and "lease_seconds" in fields:
            hold.start_renewing(fields["lease_seconds"])
        return hold

    def _call(self, path: str, body: Json, expected: Json) -> Json:
        wait = body.get("wait_ms", 0) / 1000
        deadline = time.monotonic() + self.deadline_seconds + wait
        number = 0
        while True:
            number += 1
            left = max(deadline - time.monotonic(), 0.001)
            if wait and number > 1:
                # A later try must end with an answer, and not with the deadline.
                body = body | {"wait_ms": round(min(wait, left / 2) * 1000)}
            try:
                return self._post(path, body, expected, min(self.timeout_seconds + wait, left))
            except Unavailable:
                pause = 0.2 * (2**number - 1)
                if number >= self.tries or time.monotonic() + pause >= deadline:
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
            raise Refused({"code": "too_large", "detail": "The body is over the limit."})
        if 400 <= status < 500 and status not in (408, 429) and isinstance(reply.get("code"), str):
            raise Refused(reply)
        raise Unavailable(f"{path}: {status} {reply.get('code', 'with a reply that is not from idemtoken')}")

    def _send(self, path: str, body: Json, timeout: float, http: requests.Session | None) -> tuple[int, Json]:
        headers = {"Authorization": f"Bearer {self.api_key.strip()}"} if self.api_key else {}
        to_connect_and_read: Any = urllib3.Timeout(total=timeout)
        try:
            http = http or shared_session(os.getpid(), self.url)
            response = http.post(self.url + path, json=body, headers=headers, timeout=to_connect_and_read)
            return response.status_code, response.json() if response.content.lstrip().startswith(b"{") else {}
        except requests.RequestException as error:
            raise Unavailable(f"{path}: {error}") from error


def family_of(operation: Json) -> str:
    return "/tokens" if operation.get("key") is None else "/keys"


def question(operation: Json) -> Json:
    names = ("scope", "subject", "token", "key", "first_sent_at")
    return {name: request_json(operation[name]) for name in names if operation.get(name) is not None}


def as_found(result: Any, recorded: bool) -> Outcome | None:
    return None if result is None else Outcome(result, replayed=True, recorded=recorded, result_kept=False)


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


reporters: set[threading.Thread] = set()


def in_background(task: Callable[[], None], wait_seconds: float) -> None:
    """The thread is no daemon, so a process that ends normally waits for it."""

    def run() -> None:
        try:
            task()
        finally:
            reporters.discard(reporter)

    if not threading.main_thread().is_alive():
        # The interpreter is ending, and would not start a new thread or wait for it.
        return task()
    reporter = threading.Thread(target=run, daemon=False)
    reporter.start()
    reporters.add(reporter)
    reporter.join(wait_seconds)
    if not reporter.is_alive():
        reporters.discard(reporter)


def unpatched(name: str) -> Any:
    """A part of `_thread` as Python has it. One of gevent's threads would starve while a query blocks."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey.get_original("_thread", name) if monkey else getattr(_thread, name)


class Hold:
    """One attempt's grant, from its claim until it is settled."""

    def __init__(self, client: Idemtoken, fields: Json, completes_itself: bool) -> None:
        self.client, self.completes_itself = client, completes_itself
        self.family = family_of(fields)
        self.claim_path = "/keys/claim" if "key" in fields else "/tokens/consume"
        names = ("scope", "subject", "token", "key", "attempt")
        self.holder: Json = {name: fields[name] for name in names if name in fields}
        self.granted = {"state": "granted", "attempt": fields["attempt"]}
        self.grant: Json = {}
        self.stop_renewing: Callable[[], None] = lambda: None
        self.kept_result: Any = None
        self.work_began = self.is_recorded = self.is_lost = False

    def __str__(self) -> str:
        return json.dumps(self.holder)

    def run(self, work: Callable[[Json], Any], find: Callable[[], Any] | None, transaction: "Transaction") -> Outcome:
        outcome = None
        try:
            with transaction.open():
                result = finished(find()) if find else None
                if result is None:
                    self.work_began = True
                    result = finished(work(self.grant))
                if transaction.is_real:
                    outcome = self.complete_in(transaction, result)
        except BaseException as error:
            self.fail(error)
            raise
        return outcome or self.complete(result)

    def start_renewing(self, lease_seconds: int) -> None:
        is_working = unpatched("allocate_lock")()
        is_working.acquire()

        def renew() -> None:
            # Two renewals in a row can fail before the lease lapses. A refusal is final, and complete will meet it too.
            interval, body = lease_seconds / 3, self.holder | {"lease_seconds": lease_seconds}
            with contextlib.suppress(Refused):
                while not is_working.acquire(timeout=interval):
                    # gevent's sockets belong to one thread, so this has its own.
                    with contextlib.suppress(Unavailable), new_session(self.client.url) as http:
                        timeout = min(interval, self.client.timeout_seconds)
                        self.client._post(self.claim_path, body, self.granted, timeout, http)

        try:
            unpatched("start_new_thread")(renew, ())
        except RuntimeError as error:
            log.warning("idemtoken: the lease will not be renewed (%s): %s", error, self)
        self.stop_renewing = functools.cache(is_working.release)

    def fail(self, error: BaseException) -> None:
        """Once the work has begun, any error but NoEffect keeps the grant, since it may have had its effect."""
        self.stop_renewing()
        if isinstance(error, NoEffect) or not (self.work_began or self.is_lost):
            self.release()

    def release(self) -> None:
        self.kept_result = None
        self.report("release", "released")

    def try_to_release(self) -> None:
        with contextlib.suppress(Refused, Unavailable):
            self.client._post(f"{self.family}/release", self.holder, {}, CALLER_WAITS_SECONDS)

    def complete(self, result: Any) -> Outcome:
        self.keep(result)
        if self.completes_itself and self.work_began:
            self.ask_if_completed()
        else:
            self.report("complete", "completed")
        if self.is_lost:
            raise GrantLost(f"the grant was lost while the work ran: {self}", result)
        return Outcome(result, not self.work_began, self.is_recorded, self.kept_result is not None)

    def complete_in(self, transaction: "Transaction", result: Any) -> Outcome:
        self.stop_renewing()
        self.keep(result)
        if transaction.was_ended_early():
            log.warning("idemtoken: the work ended its own transaction, so it can run again after a crash: %s", self)
        transaction.run("SAVEPOINT idemtoken")
        try:
            transaction.run("SELECT idemtoken.complete({}, {})", self.grant["handle"], json.dumps(self.kept_result))
        except Exception as error:
            if sqlstate(error) == "ID409":
                self.is_lost = True
                raise GrantLost(f"the grant was lost, so the transaction rolls back: {self}") from error
            if sqlstate(error) != "54000" or self.kept_result is None:
                raise
            transaction.run("ROLLBACK TO SAVEPOINT idemtoken")
            self.drop_result("it is over the limit")
            return dataclasses.replace(self.complete_in(transaction, None), result=result)
        return Outcome(result, not self.work_began, not transaction.is_joined, self.kept_result is not None)

    def keep(self, result: Any) -> None:
        try:
            self.kept_result = json.loads(json.dumps(result_json(result)))
        except (TypeError, ValueError, RecursionError) as error:
            self.drop_result(error)

    def drop_result(self, reason: object) -> None:
        self.kept_result = None
        log.warning("idemtoken: duplicates get no result (%s): %s", reason, self)

    def ask_if_completed(self) -> None:
        self.stop_renewing()
        identity = {name: value for name, value in self.holder.items() if name != "attempt"}
        with contextlib.suppress(Refused, Unavailable):
            status = self.client._post(f"{self.family}/status", identity, {"state": ANY}, CALLER_WAITS_SECONDS)
            self.is_lost = status.get("attempt") not in (None, self.holder["attempt"])
            self.is_recorded = status.get("state") == "completed"
            if self.is_recorded:
                self.kept_result = status.get("result")
            elif not self.is_lost:
                log.error("idemtoken: the work has not committed a call of idemtoken.complete: %s", self)

    def report(self, verb: str, state: str) -> None:
        self.stop_renewing()
        in_background(lambda: self.keep_reporting(verb, state), CALLER_WAITS_SECONDS)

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


class Transaction:
    """Drives one kind of connection. This base class stands for none."""

    is_real = False
    placeholders = ("%s", "%s")

    def __init__(self, connection: Any = None) -> None:
        self.connection = connection
        self.is_joined = False
        """Whether the caller had a transaction open, which it must commit itself."""
        self.number: object = None

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        with self.scope():
            self.note_start()
            yield
            return
        raise RuntimeError("the work rolled its transaction back; raise NoEffect to let it run again")

    def note_start(self) -> None:
        self.number = self.run("SELECT txid_current()")

    def was_ended_early(self) -> bool:
        return self.run("SELECT txid_current()") != self.number

    def run(self, statement: str, *values: str) -> object:
        """Returns the first value of a SELECT."""
        return self.execute(statement.format(*self.placeholders), values) if self.is_real else None

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def execute(self, statement: str, values: tuple[str, ...]) -> object:
        with self.connection.cursor() as cursor:
            cursor.execute(statement, values or None)
            return first_value(cursor.fetchone()) if cursor.description else None


class DjangoTransaction(Transaction):
    is_real = True

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        from django.db.transaction import atomic

        self.is_joined = not self.connection.get_autocommit()
        block: contextlib.AbstractContextManager[Any] = atomic(using=self.connection.alias)
        return block


class PsycopgTransaction(Transaction):
    is_real = True

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        self.is_joined = self.connection.info.transaction_status.name != "IDLE"
        transaction: contextlib.AbstractContextManager[Any] = self.connection.transaction()
        return transaction


class Psycopg2Transaction(Transaction):
    """psycopg2 cannot join a transaction, and commits it."""

    is_real = True

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        # Not `with connection`, which the work may use too.
        had_autocommit = self.connection.autocommit
        if had_autocommit:
            self.connection.autocommit = False
        try:
            with ending(self.connection):
                yield
        finally:
            if had_autocommit and not self.connection.closed:
                self.connection.autocommit = True


class SqlAlchemyTransaction(Transaction):
    """For a Session or a Connection."""

    is_real = True
    placeholders = (":0", ":1")

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        self.is_joined = self.connection.in_transaction()
        if not self.is_joined:
            with ending(self.connection):
                yield
            return
        savepoint = self.connection.begin_nested()
        try:
            yield
        except BaseException:
            # Work that commits by itself has ended the savepoint too.
            (savepoint if self.connection.in_nested_transaction() else self.connection).rollback()
            raise
        self.is_joined = self.connection.in_nested_transaction()
        (savepoint if self.is_joined else self.connection).commit()

    def execute(self, statement: str, values: tuple[str, ...]) -> object:
        from sqlalchemy import text

        if hasattr(self.connection, "flush"):
            self.connection.flush()
        rows = self.connection.execute(text(statement), {str(place): value for place, value in enumerate(values)})
        return rows.scalar() if statement.startswith("SELECT") else None

    def check(self) -> None:
        was_open = self.connection.in_transaction()
        core = self.connection.connection() if hasattr(self.connection, "flush") else self.connection
        is_usable = core.dialect.name == "postgresql" and not core.connection.dbapi_connection.autocommit
        if not was_open:
            self.connection.rollback()
        if not is_usable:
            raise TypeError("connection must be to PostgreSQL, and not in AUTOCOMMIT")


@contextlib.contextmanager
def ending(connection: Any) -> Iterator[None]:
    try:
        yield
    except BaseException:
        connection.rollback()
        raise
    connection.commit()


def first_value(row: Any) -> object:
    """A connection's rows may be tuples, mappings or bare values."""
    values = list(row.values()) if isinstance(row, Mapping) else row
    return values[0] if isinstance(values, list | tuple) else values


def is_a(value: Any, module: str, *classes: str) -> bool:
    """Needs no import: whoever has such a value has imported its module."""
    return module in sys.modules and isinstance(value, tuple(getattr(sys.modules[module], name) for name in classes))


def transaction_on(connection: Any) -> Transaction:
    """Goes by class. A pool's wrapper looks like its connection, but commits nothing or skips a Session's flush."""
    if is_a(connection, "sqlalchemy.orm", "scoped_session"):
        connection = connection()
    if connection is None:
        return Transaction()
    if is_a(connection, "sqlalchemy.orm", "Session") or is_a(connection, "sqlalchemy.engine", "Connection"):
        transaction = SqlAlchemyTransaction(connection)
        transaction.check()
        return transaction
    if is_a(connection, "psycopg", "Connection"):
        return PsycopgTransaction(connection)
    if is_a(connection, "psycopg2.extensions", "connection"):
        return Psycopg2Transaction(connection)
    if getattr(connection, "vendor", None) == "postgresql":
        return DjangoTransaction(connection)
    raise TypeError(
        "connection must be to PostgreSQL: Django's, psycopg's, or a Session or Connection of SQLAlchemy "
        "(and not the raw one under it). For an async one use AsyncIdemtoken; else use completes_in_transaction"
    )


def sqlstate(error: BaseException) -> str | None:
    """Django and SQLAlchemy wrap the driver's error, and psycopg2 has its own name for the code."""
    for candidate in (error, error.__cause__):
        if code := getattr(candidate, "sqlstate", None) or getattr(candidate, "pgcode", None):
            return str(code)
    return None
