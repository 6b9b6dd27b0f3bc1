"""Idempotency-Key for FastAPI, Starlette and any other ASGI application on asyncio.

app.add_middleware(IdempotencyMiddleware, client=AsyncIdemtoken("http://127.0.0.1:8080"), account=account_of)
"""

import asyncio
import contextlib
import contextvars
from collections.abc import Awaitable, Callable, MutableMapping
from typing import TYPE_CHECKING, Any

from ._admission import Admission
from ._async_client import AsyncIdemtoken, claiming, finished, on_a_thread
from ._libraries import is_a
from ._messages import Headers, Reply, Request, is_in_a_preflight
from ._options import Options, checked
from ._outcome import GrantLost, Refused, Unavailable
from ._policy import LEASE_IN_A_TRANSACTION, Account, Policy, Rejected
from ._recorder import Recorder, Undo, listen_to_frameworks
from ._routing import reached_handler_in_starlette
from ._starlette_tasks import Task, intercept_tasks, task_runner
from ._transactions import SqlAlchemyTransaction

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["IdempotencyMiddleware", "bind_of"]

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Scope, Receive, Send], Awaitable[None]]


def bind_of(scope: Scope, engine: Any) -> Any:
    """What a request's Session must be bound to: the middleware's connection if it has one, or else the engine."""
    return scope.get("idemtoken", {}).get("connection", engine)


class IdempotencyMiddleware:
    def __init__(
        self,
        app: Application,
        client: AsyncIdemtoken,
        account: Callable[[Scope], Account | Awaitable[Account]],
        *,
        engine: Any = None,
        **options: "Unpack[Options]",
    ) -> None:
        """`account` gets the ASGI scope. It returns the id of the authenticated account, or None.

        With a SQLAlchemy `engine` on idemtoken's PostgreSQL, a request's writes and its reply commit together.
        """
        if not isinstance(client, AsyncIdemtoken):
            raise TypeError("the ASGI middleware needs an AsyncIdemtoken")
        if not callable(account):
            raise TypeError("`account` must be a function")
        if engine is not None:
            if not hasattr(engine, "pool") or engine.dialect.name != "postgresql":
                raise TypeError("`engine` must be a SQLAlchemy engine on PostgreSQL")
            options.setdefault("lease_seconds", LEASE_IN_A_TRANSACTION)
        self._app, self._client, self._account, self._policy = app, client, account, Policy(**checked(options))
        self._engine = engine
        # The event loop keeps only weak references to its tasks.
        self._running: set[asyncio.Task[None]] = set()
        listen_to_frameworks()
        intercept_tasks()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A mounted application may have this middleware too, and would wait for its own request.
        if "idemtoken" in scope and self._engine is not None:
            raise RuntimeError("an outer IdempotencyMiddleware has this request; keep only the one with `engine`")
        if scope["type"] != "http" or "idemtoken" in scope:
            return await self._app(scope, receive, send)
        request = request_of(scope)
        try:
            key = self._policy.key(request)
            admitted = None if key is None else await self._admit(request, key, receive)
        except (Rejected, Refused, Unavailable) as error:
            admitted = self._policy.refusal(error)
        if admitted is None:
            return await self._app(scope, receive, send)
        if isinstance(admitted, Reply):
            return await self._answer(request, send, admitted)

        exchange = Exchange(admitted, self._app, receive, send)
        # Some servers cancel this call when the client hangs up. The handler must still run to its end.
        task = asyncio.create_task(exchange.run(self._engine))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        try:
            await asyncio.shield(task)
        except GrantLost:
            if not admitted.hold.is_lost:
                raise
            await self._answer(request, send, self._policy.problem("in_progress"))
        finally:
            # A task has its own copy of the context. The middleware around ours must see what the handler set there.
            for variable, value in exchange.variables.items():
                variable.set(value)

    async def _admit(self, request: Request, key: str, receive: Receive) -> Recorder | Reply | None:
        account = await finished(self._account(request.native))
        if not self._policy.covers(request, account):
            return None
        request.body = await self._read_body(receive)
        admission = Admission(self._client._client, self._policy, request, account, key)
        claimed = await claiming(lambda: admission.claim(in_a_transaction=self._engine is not None))
        return claimed if isinstance(claimed, Reply) else Recorder(admission, claimed)

    async def _answer(self, request: Request, send: Send, reply: Reply) -> None:
        if request.is_cross_origin():
            reply.allow_origin_as(await self._preflight(request.native))
        await send({"type": "http.response.start", "status": reply.status, "headers": encoded(reply.headers)})
        await send({"type": "http.response.body", "body": reply.body})

    async def _preflight(self, scope: Scope) -> Headers:
        messages: asyncio.Queue[Message] = asyncio.Queue()
        messages.put_nowait({"type": "http.request"})
        answered: Headers = []

        async def send(message: Message) -> None:
            answered.extend(decoded(message.get("headers", [])))
            messages.put_nowait({"type": "http.disconnect"})

        headers = [(name, value) for name, value in decoded(scope["headers"]) if is_in_a_preflight(name.lower())]
        headers.append(("access-control-request-method", scope["method"]))
        question = {name: value for name, value in scope.items() if name not in ("user", "auth", "session", "state")}
        with contextlib.suppress(Exception):
            await self._app(question | {"method": "OPTIONS", "headers": encoded(headers)}, messages.get, send)
        return answered

    async def _read_body(self, receive: Receive) -> bytes:
        body = bytearray()
        while True:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise Rejected("body_incomplete")
            body += message.get("body", b"")
            self._policy.check_size(len(body))
            if not message.get("more_body"):
                return bytes(body)


class Exchange:
    """Stands between the handler and the server, for a request that has the grant."""

    def __init__(self, recorder: Recorder, app: Application, receive: Receive, send: Send) -> None:
        self.recorder, self.app, self.from_client, self.to_client = recorder, app, receive, send
        self.context = recorder.context()
        self.unread_body: bytes | None = recorder.request.body
        # Frameworks stop a handler when they hear of a hang-up. So it is hidden while there is a reply to keep.
        self.may_hear_hang_up = asyncio.Event()
        self.has_ended = False
        self.variables = contextvars.Context()
        # In a transaction, the reply and the background tasks wait here for the commit.
        self.held: list[Message] | None = None
        self.held_tasks: list[tuple[contextvars.Context, Task]] = []

    async def run(self, engine: Any) -> None:
        try:
            if engine is None:
                return await self.run_at_most_once()
            async with contextlib.AsyncExitStack() as after_the_tasks:
                await self.run_on(engine, after_the_tasks)
                for context, task in self.held_tasks:
                    await context.run(asyncio.ensure_future, task())
        finally:
            self.variables = contextvars.copy_context()

    async def run_at_most_once(self) -> None:
        try:
            await self.call_app()
        except BaseException as error:
            await on_a_thread(self.recorder.settle, error)
            raise
        # A stream whose reader has gone has run, and only its reply is not kept.
        self.recorder.can_replay &= self.has_ended
        await on_a_thread(self.recorder.settle)

    async def run_on(self, engine: Any, after_the_tasks: contextlib.AsyncExitStack) -> None:
        held: list[Message] = []
        self.held = held
        try:
            await self.call_app_in_a_transaction(engine, after_the_tasks)
        except BaseException as error:
            self.held_tasks.clear()
            await on_a_thread(self.recorder.rolled_back)
            if not isinstance(error, Undo):
                # A success must not go out. An error page of the application's own can.
                if self.recorder.is_success():
                    held.clear()
                raise
        finally:
            self.held = None
            with contextlib.suppress(OSError):
                for message in held:
                    await self.to_client(message)

    async def call_app_in_a_transaction(self, engine: Any, after_the_tasks: contextlib.AsyncExitStack) -> None:
        is_async = is_a(engine, "sqlalchemy.ext.asyncio", "AsyncEngine")
        connection = await (engine.connect() if is_async else on_a_thread(engine.connect))
        plain = connection.sync_connection if is_async else connection
        transaction = SqlAlchemyTransaction(plain)

        async def run(*steps: Callable[[], object]) -> None:
            for step in steps:
                await (connection.run_sync(lambda _, call: call(), step) if is_async else on_a_thread(step))

        try:
            await run(transaction.check, transaction.note_start, lambda: self.recorder.hold.join(transaction))
            self.context["connection"] = connection
            await self.call_app()
            if not self.has_ended:
                raise RuntimeError("the reply did not end")
            await run(lambda: self.recorder.complete_in(transaction), plain.commit)
        finally:
            if self.held_tasks:
                # A task may use the request's session, which is bound to this connection.
                after_the_tasks.push_async_callback(run, plain.close)
            await run(plain.rollback if self.held_tasks else plain.close)

    async def call_app(self) -> None:
        request = self.recorder.request
        scope, encoding = request.native, (b"accept-encoding", request.encoding_to_ask_for().encode())
        scope["idemtoken"] = self.context
        scope["headers"] = [*(pair for pair in scope["headers"] if pair[0].lower() != encoding[0]), encoding]
        # These extensions would let a reply go past the recorder.
        extensions = scope.get("extensions") or {}
        scope["extensions"] = {name: value for name, value in extensions.items() if "http.response." not in name}
        reset = task_runner.set(self.run_task)
        try:
            with self.recorder.listening():
                await self.app(scope, self.receive, self.send)
        finally:
            task_runner.reset(reset)

    async def run_task(self, task: Task) -> None:
        if self.recorder.status is None:
            # The handler itself is calling it.
            return await task()
        if self.held is not None:
            return self.held_tasks.append((contextvars.copy_context(), task))
        self.recorder.has_tasks = True
        await self.settle_if_only_tasks_are_left()
        await task()

    async def settle_if_only_tasks_are_left(self) -> None:
        """A middleware inside ours can still be passing the reply on when the first task begins."""
        if self.has_ended and self.recorder.has_tasks and not self.recorder.is_settled:
            await on_a_thread(self.recorder.settle_before_tasks)

    async def receive(self) -> Message:
        if self.unread_body is not None:
            body, self.unread_body = self.unread_body, None
            return {"type": "http.request", "body": body, "more_body": False}
        await self.may_hear_hang_up.wait()
        return await self.from_client()

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            if self.recorder.reached_handler is None:
                self.recorder.reached_handler = reached_handler_in_starlette(self.recorder.request.native)
            headers = self.recorder.start(message["status"], decoded(message.get("headers", [])))
            message = {**message, "headers": encoded(headers)}
            if self.recorder.had_no_effect and self.held is None:
                await on_a_thread(self.recorder.settle)
        elif message["type"] == "http.response.body":
            self.recorder.add(bytes(message.get("body", b"")))
            self.has_ended = not message.get("more_body")
            if self.held is None and (self.has_ended or not self.recorder.can_replay):
                self.may_hear_hang_up.set()
        if self.held is not None:
            return self.held.append(message)
        is_endless = not self.recorder.can_replay and not self.has_ended
        with contextlib.nullcontext() if is_endless else contextlib.suppress(OSError):
            await self.to_client(message)
        await self.settle_if_only_tasks_are_left()


def request_of(scope: Scope) -> Request:
    headers: dict[str, str] = {}
    for found, value in decoded(scope["headers"]):
        name = found.lower().replace("_", "-")
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    query = scope["query_string"].decode("latin-1")
    return Request(scope["method"], scope.get("scheme", "http"), scope["path"], query, headers.get, scope)


def decoded(headers: list[tuple[bytes, bytes]]) -> Headers:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]


def encoded(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name.lower().encode("latin-1"), value.encode("latin-1")) for name, value in headers]
