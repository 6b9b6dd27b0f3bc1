"""The client for asyncio. The work runs on the event loop, and the calls of `Idemtoken` run on threads.

So there is one logic. A lease is also renewed while work blocks the loop, and a completion outlives a cancelled task.
"""

import asyncio
import contextlib
import functools
import inspect
import os
import uuid
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from ._client import Hold, Idemtoken, Json, Outcome, refuse_generator

T = TypeVar("T")


class AsyncIdemtoken:
    def __init__(self, url: str, api_key: str | None = None, timeout_seconds: float = 5, tries: int = 5) -> None:
        self._client = Idemtoken(url, api_key, timeout_seconds, tries)

    def __repr__(self) -> str:
        return f"Async{self._client!r}"

    async def issue(self, scope: str, subject: str | int | uuid.UUID) -> str:
        return await on_a_thread(self._client.issue, scope, subject)

    async def once(self, operation: Json, work: Callable[[Json], Any], *, connection: Any = None) -> Outcome:
        """As `Idemtoken.once`, but it awaits the work. `connection` is an `AsyncConnection` of psycopg 3."""
        refuse_generator(work)
        transaction = contextlib.nullcontext() if connection is None else transaction_on(connection)
        hold = await self._claim(operation, needs_handle=connection is not None)
        if isinstance(hold, Outcome):
            return hold
        try:
            async with transaction:
                result = await finished(work(hold.grant))
                if connection is not None:
                    return await on_a_thread(hold.complete_with_sql, result, executor_on(connection))
        except BaseException as error:
            await on_a_thread(hold.fail, error)
            raise
        return await on_a_thread(hold.complete, result)

    async def _claim(self, operation: Json, needs_handle: bool = False) -> Hold | Outcome:
        # Claims have threads of their own, so that waiting duplicates cannot hold up the completion that they wait for.
        claim = threads(os.getpid(), "idemtoken-claim").submit(self._client._claim, operation, needs_handle)
        try:
            return await asyncio.wrap_future(claim)
        except asyncio.CancelledError:
            threads(os.getpid(), "idemtoken").submit(release_unused, claim)
            raise


@functools.cache
def threads(_process_id: int, name: str) -> ThreadPoolExecutor:
    """Each process has its own, since threads do not survive a fork. They start as they are needed."""
    return ThreadPoolExecutor(max_workers=256, thread_name_prefix=name)


async def on_a_thread(call: Callable[..., T], *arguments: Any) -> T:
    """The call runs to its end even if this task is cancelled."""
    return await asyncio.shield(asyncio.wrap_future(threads(os.getpid(), "idemtoken").submit(call, *arguments)))


def release_unused(claim: Future[Hold | Outcome]) -> None:
    if not claim.cancelled() and not claim.exception() and isinstance(hold := claim.result(), Hold):
        hold.release()


async def finished(result: Any) -> Any:
    if isinstance(result, Future):
        return await finished(await asyncio.wrap_future(result))
    if inspect.isawaitable(result):
        return await finished(await result)
    refuse_generator(result)
    return result


def transaction_on(connection: Any) -> contextlib.AbstractAsyncContextManager[Any]:
    transaction = connection.transaction() if hasattr(connection, "pgconn") else None
    if not isinstance(transaction, contextlib.AbstractAsyncContextManager):
        raise TypeError("connection must be an AsyncConnection of psycopg 3; else use completes_in_transaction")
    return transaction


def executor_on(connection: Any) -> Callable[..., object]:
    """Lets a thread run SQL on a connection that belongs to this event loop."""
    loop = asyncio.get_running_loop()
    return lambda *statement: asyncio.run_coroutine_threadsafe(connection.execute(*statement), loop).result()
