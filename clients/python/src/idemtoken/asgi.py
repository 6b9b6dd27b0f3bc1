"""Idempotency-Key for FastAPI, Starlette and any other ASGI application on asyncio.

app.add_middleware(IdempotencyMiddleware, client=AsyncIdemtoken("http://127.0.0.1:8080"), account=account_of)
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, MutableMapping
from typing import TYPE_CHECKING, Any

from ._async_client import AsyncIdemtoken, claiming, finished, on_a_thread
from ._client import Outcome, Refused, Unavailable
from ._payload import fingerprint
from ._policy import Account, Headers, Options, Policy, Recorder, Rejected, Reply

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["IdempotencyMiddleware"]

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Scope, Receive, Send], Awaitable[None]]


class IdempotencyMiddleware:
    def __init__(
        self,
        app: Application,
        client: AsyncIdemtoken,
        account: Callable[[Scope], Account | Awaitable[Account]],
        **options: "Unpack[Options]",
    ) -> None:
        """`account` gets the ASGI scope. It returns the id of the authenticated account, or None."""
        if not isinstance(client, AsyncIdemtoken):
            raise TypeError("the ASGI middleware needs an AsyncIdemtoken")
        self._app, self._client, self._account, self._policy = app, client, account, Policy(**options)
        # The event loop keeps only weak references to its tasks.
        self._running: set[asyncio.Task[None]] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        try:
            key = self._policy.key(scope["method"], header(scope, b"idempotency-key"), scope)
        except Rejected as error:
            return await answer(send, self._policy.refusal(error))
        if key is None:
            return await self._app(scope, receive, send)

        try:
            account = await finished(self._account(scope))
            self._policy.check_account(account)
            body = await self._read_body(receive)
            query, content_type = scope["query_string"].decode("latin-1"), header(scope, b"content-type") or ""
            payload = await on_a_thread(fingerprint, scope["method"], scope["path"], query, content_type, body)
            hold = await claiming(lambda: self._client._client._claim(self._policy.operation(account, key, payload)))
        except (Rejected, Refused, Unavailable) as error:
            return await answer(send, self._policy.refusal(error))
        if isinstance(hold, Outcome):
            return await answer(send, self._policy.replay(hold))

        # Some servers cancel this call when the client hangs up. The handler must still run to its end.
        task = asyncio.create_task(Exchange(Recorder(self._policy, hold), body, receive, send).run(self._app, scope))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        await asyncio.shield(task)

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

    def __init__(self, recorder: Recorder, body: bytes, receive: Receive, send: Send) -> None:
        self.recorder, self.from_client, self.to_client = recorder, receive, send
        self.unread_body: bytes | None = body
        # Frameworks stop a handler when they hear of a hang-up. So it is hidden while there is a reply to keep.
        self.may_hear_hang_up = asyncio.Event()

    async def run(self, app: Application, scope: Scope) -> None:
        scope["idemtoken"] = self.recorder.context()
        # These extensions would let a reply go past the recorder.
        extensions = scope.get("extensions") or {}
        scope["extensions"] = {name: value for name, value in extensions.items() if "http.response." not in name}
        try:
            await app(scope, self.receive, self.send)
        except BaseException as error:
            await on_a_thread(self.recorder.settle, error)
            raise
        if not self.recorder.is_settled:
            await on_a_thread(self.recorder.settle, RuntimeError("the reply did not end"))

    async def receive(self) -> Message:
        if self.unread_body is not None:
            body, self.unread_body = self.unread_body, None
            return {"type": "http.request", "body": body, "more_body": False}
        await self.may_hear_hang_up.wait()
        return await self.from_client()

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in message.get("headers", [])]
            message = {**message, "headers": encoded(self.recorder.start(message["status"], headers))}
        elif message["type"] == "http.response.body":
            self.recorder.add(bytes(message.get("body", b"")))
            is_last = not message.get("more_body") or self.recorder.has_whole_body()
            if is_last and not self.recorder.is_settled:
                await on_a_thread(self.recorder.settle)
            if is_last or not self.recorder.can_replay:
                self.may_hear_hang_up.set()
        with contextlib.nullcontext() if self.may_hear_hang_up.is_set() else contextlib.suppress(OSError):
            await self.to_client(message)


def header(scope: Scope, name: bytes) -> str | None:
    values = [value.decode("latin-1") for found, value in scope["headers"] if found.lower() == name]
    return ",".join(values) if values else None


def encoded(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name.lower().encode("latin-1"), value.encode("latin-1")) for name, value in headers]


async def answer(send: Send, reply: Reply) -> None:
    await send({"type": "http.response.start", "status": reply.status, "headers": encoded(reply.headers)})
    await send({"type": "http.response.body", "body": reply.body})
