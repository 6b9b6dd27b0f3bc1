"""The connections that `Idemtoken.once` can drive."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ._libraries import is_a
from ._sqlalchemy import when_rolled_back


class Transaction:
    """Drives one kind of connection. This base class stands for none."""

    is_real = False
    placeholders = ("%s", "%s")

    def __init__(self, connection: Any = None) -> None:
        self.connection = connection
        self.is_joined = False
        """Whether the caller had a transaction open, which it must commit itself."""
        self.number: object = None
        self.has_ended_early = False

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
        self.has_ended_early = self.run("SELECT txid_current()") != self.number
        return self.has_ended_early

    def run(self, statement: str, *values: str) -> object:
        """Returns the first value of a SELECT."""
        return self.execute(statement.format(*self.placeholders), values) if self.is_real else None

    def call(self, function: Callable[[Any], object]) -> object:
        """Calls it with the connection, in a place where it can load rows."""
        return function(self.connection)

    def when_rolled_back(self, call: Callable[[], None]) -> None:
        """For the caller's own transaction. psycopg and asyncpg have no such hook."""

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
    is_real = True
    IDLE = 0

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        self.is_joined = self.connection.info.transaction_status != self.IDLE
        return self.savepoint() if self.is_joined else self.own_transaction()

    @contextlib.contextmanager
    def savepoint(self) -> Iterator[None]:
        self.run("SAVEPOINT idemtoken_work")
        try:
            yield
        except BaseException:
            try:
                self.run("ROLLBACK TO SAVEPOINT idemtoken_work")
            except self.connection.Error:
                # Work that commits by itself has ended the savepoint too.
                self.connection.rollback()
            raise
        if self.has_ended_early:
            self.connection.commit()
        else:
            self.run("RELEASE SAVEPOINT idemtoken_work")

    @contextlib.contextmanager
    def own_transaction(self) -> Iterator[None]:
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

    def when_rolled_back(self, call: Callable[[], None]) -> None:
        if self.is_joined:
            when_rolled_back(self.core(), call)

    def core(self) -> Any:
        return self.connection.connection() if hasattr(self.connection, "flush") else self.connection

    def check(self) -> None:
        was_open, core = self.connection.in_transaction(), self.core()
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
