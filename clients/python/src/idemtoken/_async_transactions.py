"""The async connections that `AsyncIdemtoken.once` can drive."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any

from ._libraries import is_a
from ._transactions import SqlAlchemyTransaction, Transaction, first_value


class AsyncTransaction(Transaction):
    """The completion runs on a thread, which sends its SQL back to the event loop. This base class stands for none."""

    @contextlib.asynccontextmanager
    async def open_async(self) -> AsyncIterator[None]:
        self.loop = asyncio.get_running_loop()
        async with self.async_scope():
            if self.is_real:
                self.number = await self.execute_async("SELECT txid_current()", ())
            yield
            return
        raise RuntimeError("the work rolled its transaction back; raise NoEffect to let it run again")

    def execute(self, statement: str, values: tuple[str, ...]) -> object:
        return asyncio.run_coroutine_threadsafe(self.execute_async(statement, values), self.loop).result()

    def async_scope(self) -> Any:
        return contextlib.nullcontext()

    async def execute_async(self, statement: str, values: tuple[str, ...]) -> object:
        return None


class Psycopg(AsyncTransaction):
    is_real = True

    def async_scope(self) -> Any:
        self.is_joined = self.connection.info.transaction_status.name != "IDLE"
        return self.connection.transaction()

    async def execute_async(self, statement: str, values: tuple[str, ...]) -> object:
        cursor = await self.connection.execute(statement, values or None)
        return first_value(await cursor.fetchone()) if cursor.description else None


class Asyncpg(AsyncTransaction):
    is_real = True
    placeholders = ("$1", "$2")

    def async_scope(self) -> Any:
        self.is_joined = self.connection.is_in_transaction()
        return self.connection.transaction()

    async def execute_async(self, statement: str, values: tuple[str, ...]) -> object:
        return await self.connection.fetchval(statement, *values)


class SqlAlchemy(AsyncTransaction):
    """An async Session or Connection wraps a plain one, and runs that one's calls in `run_sync`."""

    is_real = True
    placeholders = SqlAlchemyTransaction.placeholders
    plain: SqlAlchemyTransaction

    @contextlib.asynccontextmanager
    async def async_scope(self) -> AsyncIterator[None]:
        scope = self.plain.scope()
        await self.connection.run_sync(lambda _: scope.__enter__())
        try:
            yield
        except BaseException as error:
            await self.connection.run_sync(lambda _, raised: scope.__exit__(type(raised), raised, None), error)
            raise
        await self.connection.run_sync(lambda _: scope.__exit__(None, None, None))

    async def execute_async(self, statement: str, values: tuple[str, ...]) -> object:
        self.is_joined = self.plain.is_joined
        return await self.connection.run_sync(lambda _: self.plain.execute(statement, values))

    def call(self, function: Callable[[Any], object]) -> object:
        return asyncio.run_coroutine_threadsafe(self.connection.run_sync(function), self.loop).result()

    def when_rolled_back(self, call: Callable[[], None]) -> None:
        self.plain.when_rolled_back(call)


async def transaction_on(connection: Any) -> AsyncTransaction:
    if is_a(connection, "sqlalchemy.ext.asyncio", "async_scoped_session"):
        connection = connection()
    if connection is None:
        return AsyncTransaction()
    if is_a(connection, "sqlalchemy.ext.asyncio", "AsyncSession", "AsyncConnection"):
        transaction = SqlAlchemy(connection)
        transaction.plain = await connection.run_sync(SqlAlchemyTransaction)
        await connection.run_sync(lambda _: transaction.plain.check())
        return transaction
    if is_a(connection, "psycopg", "AsyncConnection"):
        return Psycopg(connection)
    if is_a(connection, "asyncpg", "Connection"):
        return Asyncpg(connection)
    raise TypeError(
        "connection must be one connection of psycopg or asyncpg, or an AsyncSession or AsyncConnection of "
        "SQLAlchemy; else use completes_in_transaction"
    )
