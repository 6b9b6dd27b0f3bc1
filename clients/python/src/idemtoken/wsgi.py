"""Idempotency-Key for Django, Flask and any other WSGI application.

application = IdempotencyMiddleware(application, client=Idemtoken("http://127.0.0.1:8080"), account=account_of)
"""

import contextlib
import io
from collections.abc import Callable, Iterable, Iterator
from http.client import responses
from typing import TYPE_CHECKING, Any

from ._client import Idemtoken, Outcome, Refused, Unavailable
from ._payload import fingerprint
from ._policy import Account, Headers, Options, Policy, Recorder, Rejected, Reply

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["IdempotencyMiddleware"]

Environ = dict[str, Any]
StartResponse = Callable[..., Callable[[bytes], object]]
Application = Callable[[Environ, StartResponse], Iterable[bytes]]


class IdempotencyMiddleware:
    def __init__(
        self, app: Application, client: Idemtoken, account: Callable[[Environ], Account], **options: "Unpack[Options]"
    ) -> None:
        """`account` gets the WSGI environ. It returns the id of the authenticated account, or None."""
        if not isinstance(client, Idemtoken):
            raise TypeError("the WSGI middleware needs an Idemtoken")
        self._app, self._client, self._account, self._policy = app, client, account, Policy(**options)

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        method = environ["REQUEST_METHOD"]
        try:
            key = self._policy.key(method, environ.get("HTTP_IDEMPOTENCY_KEY"), environ)
        except Rejected as error:
            return answer(start_response, self._policy.refusal(error))
        if key is None:
            return self._app(environ, start_response)

        try:
            # The body comes first: most servers cannot answer a client that is still sending.
            body = self._read_body(environ)
            account = self._account(environ | {"wsgi.input": io.BytesIO(body)})
            self._policy.check_account(account)
            path = environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")
            payload = fingerprint(method, path, environ.get("QUERY_STRING", ""), environ.get("CONTENT_TYPE", ""), body)
            hold = self._client._claim(self._policy.operation(account, key, payload))
        except (Rejected, Refused, Unavailable) as error:
            return answer(start_response, self._policy.refusal(error))
        if isinstance(hold, Outcome):
            return answer(start_response, self._policy.replay(hold))

        recorder = Recorder(self._policy, hold)
        environ |= {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body)), "idemtoken": recorder.context()}
        return Exchange(recorder, self._app, environ, start_response)

    def _read_body(self, environ: Environ) -> bytes:
        stream = environ["wsgi.input"]
        if length := int(environ.get("CONTENT_LENGTH") or 0):
            self._policy.check_size(length)
            body: bytes = stream.read(length)
            if len(body) < length:
                raise Rejected("body_incomplete")
            return body
        # A chunked body has no length. It may be read only if the server marks its end.
        body = stream.read(self._policy.max_request_bytes + 1) if environ.get("wsgi.input_terminated") else b""
        self._policy.check_size(len(body))
        return body


class Exchange:
    """Stands between the handler and the server, for a request that has the grant."""

    def __init__(self, recorder: Recorder, app: Application, environ: Environ, start_response: StartResponse) -> None:
        self.recorder, self.start_servers_response = recorder, start_response
        with self.settling_on_error():
            self.reply = app(environ, self.start_response)
            self.chunks = iter(self.reply)

    def start_response(self, status: str, headers: Headers, *error: Any) -> Callable[[bytes], object]:
        write = self.start_servers_response(status, self.recorder.start(int(status[:3]), headers), *error)
        return lambda chunk: write(self.record(chunk))

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        with self.settling_on_error():
            chunk = next(self.chunks, None)
        if chunk is None:
            self.recorder.settle()
            raise StopIteration
        return self.record(chunk)

    def record(self, chunk: bytes) -> bytes:
        self.recorder.add(chunk)
        if self.recorder.has_whole_body():
            self.recorder.settle()
        return chunk

    def close(self) -> None:
        """The server calls this early if the client hangs up. The rest of the reply is still kept for a retry."""
        try:
            while not self.recorder.is_settled and self.recorder.can_replay:
                next(self, None)
            self.recorder.settle()
        finally:
            if hasattr(self.reply, "close"):
                self.reply.close()

    @contextlib.contextmanager
    def settling_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.recorder.settle(error)
            raise


def answer(start_response: StartResponse, reply: Reply) -> list[bytes]:
    start_response(f"{reply.status} {responses.get(reply.status, 'Unknown')}", reply.headers)
    return [reply.body]
