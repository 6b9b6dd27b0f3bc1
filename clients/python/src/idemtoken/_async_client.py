"""The client for asyncio. The work runs on the event loop, and the calls of `Idemtoken` run on threads.

So there is one logic. A lease is also renewed while work blocks the loop, and a completion outlives a cancelled task.
"""

import asyncio
import functools
import os
import uuid
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import requests

from ._async_transactions import AsyncTransaction, transaction_on
from ._client import Idemtoken, as_found, is_in_doubt
from ._finding import Find, found_in
from ._hold import Hold
from ._operations import Operation, fields_of
from ._outcome import GrantLost, Json, Outcome, Refused, T
from ._work import Work, is_awaitable, is_future, refuse_failure, refuse_generator, refuse_generator_function, step

# The calls of cancelled tasks, for `flush`.
unfinished: set[Future[Any]] = set()


class AsyncIdemtoken:
    def __init__(
        self,
        url: str,
        api_key: str | None = None,
        timeout_seconds: float = 5,
        *,
        deadline_seconds: float = 10,
        session: requests.Session | None = None,
    ) -> None:
        self._client = Idemtoken(url, api_key, timeout_seconds, deadline_seconds=deadline_seconds, session=session)

    def __repr__(self) -> str:
        return f"Async{self._client!r}"

    async def issue(
        self, scope: str, subject: str | int | uuid.UUID, *, ttl_seconds: int | None = None, max_live: int | None = None
    ) -> str:
        return await on_a_thread(lambda: self._client.issue(scope, subject, ttl_seconds=ttl_seconds, max_live=max_live))

    async def status(self, operation: Operation) -> Json:
        return await on_a_thread(self._client.status, operation)

    async def cancel(self, operation: Operation) -> None:
        await on_a_thread(self._client.cancel, operation)

    async def flush(self) -> None:
        await on_a_thread(wait, list(unfinished))
        await on_a_thread(self._client.flush)

    async def once(
        self, operation: Operation, work: Work[T], *, connection: Any = None, find: Find | None = None
    ) -> Outcome[T]:
        """As `Idemtoken.once`, but it awaits `work` and `find`. `connection` is from psycopg, asyncpg or SQLAlchemy."""
        refuse_generator_function(work)
        with step():
            return await self._once(fields_of(operation), work, await self._transaction_on(connection), find)

    async def _once(self, fields: Json, work: Work[T], transaction: AsyncTransaction, find: Find | None) -> Outcome[T]:
        async def look(recorded: bool = False) -> Outcome[Any] | None:
            if find is None:
                return None
            async with transaction.open_async():
                return as_found(await finished(find()), recorded)

        try:
            hold = await claiming(
                lambda: self._client._claim(fields, can_find=find is not None, needs_handle=transaction.is_real)
            )
        except Refused as refused:
            if is_in_doubt(refused) and (found := await look()):
                return found
            raise
        if isinstance(hold, Outcome):
            return hold if hold.result_kept else await look(recorded=True) or hold

        try:
            async with transaction.open_async():
                if transaction.is_real:
                    await on_a_thread(hold.join, transaction)
                if earlier := find and found_in(await finished(find()), may_have_run=hold.grant["takeover"]):
                    result = earlier.result
                else:
                    hold.work_began = True
                    result = await finished(work(hold.grant))
                    refuse_failure(result)
                if transaction.is_real:
                    outcome = await on_a_thread(hold.complete_in, transaction, result)
        except BaseException as error:
            await on_a_thread(hold.fail, error)
            if isinstance(error, GrantLost) and hold.was_undone and (found := await look()):
                return found
            raise
        if not transaction.is_real:
            return await on_a_thread(hold.complete, result)
        transaction.when_rolled_back(hold.rolled_back)
        return outcome

    async def _transaction_on(self, connection: Any) -> AsyncTransaction:
        return await transaction_on(connection)


async def claiming(claim: Callable[[], T]) -> T:
    """Claims have threads of their own, so that waiting duplicates cannot hold up the completion that they wait for."""
    claimed = start("idemtoken-claim", claim)
    try:
        return await asyncio.wrap_future(claimed)
    except asyncio.CancelledError:
        # The thread cannot be stopped, so its claim ends as usual.
        leave_running(start("idemtoken", release_unused, claimed))
        raise


def start(pool: str, call: Callable[..., T], *arguments: Any) -> Future[T]:
    try:
        return threads(os.getpid(), pool).submit(call, *arguments)
    except RuntimeError:
        # The interpreter is ending, and its pools take no more work.
        done: Future[T] = Future()
    try:
        done.set_result(call(*arguments))
    except Exception as error:
        done.set_exception(error)
    return done


@functools.cache
def threads(_process_id: int, name: str) -> ThreadPoolExecutor:
    """Each process has its own, since threads do not survive a fork. They start as they are needed."""
    return ThreadPoolExecutor(max_workers=256, thread_name_prefix=name)


async def on_a_thread(call: Callable[..., T], *arguments: Any) -> T:
    """The call runs to its end even if this task is cancelled."""
    running = start("idemtoken", call, *arguments)
    try:
        return await asyncio.shield(asyncio.wrap_future(running))
    except asyncio.CancelledError:
        leave_running(running)
        raise


def leave_running(call: Future[Any]) -> None:
    unfinished.add(call)
    call.add_done_callback(unfinished.discard)


def release_unused(claim: Future[Any]) -> None:
    if not claim.cancelled() and not claim.exception() and isinstance(hold := claim.result(), Hold):
        hold.release()


async def finished(result: Any) -> Any:
    if is_future(result):
        return await finished(await asyncio.wrap_future(result))
    if is_awaitable(result):
        return await finished(await result)
    refuse_generator(result)
    return result
