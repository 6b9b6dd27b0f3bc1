"""Idempotency-Key for Flask and any other WSGI application.

application = IdempotencyMiddleware(application, client=Idemtoken("http://127.0.0.1:8080"), account=account_of)
"""

import contextlib
import io
import sys
from collections.abc import Callable, Iterable, Iterator
from http.client import responses
from typing import TYPE_CHECKING, Any

from ._admission import Admission
from ._client import Idemtoken
from ._messages import Headers, Reply, Request, is_in_a_preflight
from ._options import Options, checked, is_plain_function
from ._outcome import Refused, Unavailable
from ._policy import Account, Policy, Rejected
from ._recorder import Recorder, listen_to_frameworks
from ._routing import django_request_of, reached_handler_in_django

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
        if not is_plain_function(account):
            raise TypeError("`account` must be a plain function")
        self._app, self._client, self._account, self._policy = app, client, account, Policy(**checked(options))
        listen_to_frameworks()

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        request = request_of(environ)
        try:
            # A mounted application may have this middleware too, and would wait for its own request.
            key = None if "idemtoken" in environ else self._policy.key(request)
            admitted = None if key is None else self._admit(request, key)
        except (Rejected, Refused, Unavailable) as error:
            admitted = self._policy.refusal(error)
        if admitted is None:
            return self._app(environ, start_response)
        if isinstance(admitted, Reply):
            if request.is_cross_origin():
                admitted.allow_origin_as(self._preflight(environ))
            start_response(f"{admitted.status} {responses.get(admitted.status, 'Unknown')}", admitted.headers)
            return [admitted.body]

        environ |= {"HTTP_ACCEPT_ENCODING": request.encoding_to_ask_for(), "idemtoken": admitted.context()}
        return Exchange(admitted, self._app, environ, start_response)

    def _admit(self, request: Request, key: str) -> Recorder | Reply | None:
        # The body comes first: most servers cannot answer a client that is still sending.
        environ, request.body = request.native, self._read_body(request.native)
        environ |= {"wsgi.input": io.BytesIO(request.body), "CONTENT_LENGTH": str(len(request.body))}
        close_old_django_connections()
        try:
            account = self._account(environ | {"wsgi.input": io.BytesIO(request.body)})
        finally:
            close_old_django_connections()
        if not self._policy.covers(request, account):
            return None
        admission = Admission(self._client, self._policy, request, account, key)
        claimed = admission.claim(in_a_transaction=False)
        return claimed if isinstance(claimed, Reply) else Recorder(admission, claimed)

    def _preflight(self, environ: Environ) -> Headers:
        def is_kept(name: str) -> bool:
            if name.startswith("HTTP_"):
                return is_in_a_preflight(name[5:].lower().replace("_", "-"))
            return name not in ("REMOTE_USER", "CONTENT_TYPE", "werkzeug.request")

        def start_response(_status: str, headers: Headers, *_error: Any) -> Callable[[bytes], object]:
            answered.extend(headers)
            return len

        answered: Headers = []
        question = {name: value for name, value in environ.items() if is_kept(name)}
        question |= {"REQUEST_METHOD": "OPTIONS", "HTTP_ACCESS_CONTROL_REQUEST_METHOD": environ["REQUEST_METHOD"]}
        with contextlib.suppress(Exception):
            reply = self._app(question | {"wsgi.input": io.BytesIO(), "CONTENT_LENGTH": "0"}, start_response)
            next(iter(reply), None)
            close(reply)
        return answered

    def _read_body(self, environ: Environ) -> bytes:
        stream = environ["wsgi.input"]
        if length := int(environ.get("CONTENT_LENGTH") or 0):
            self._policy.check_size(length)
            body: bytes = stream.read(length)
            if len(body) < length:
                raise Rejected("body_incomplete")
            return body
        # A chunked body has no length. It can be read only if the server marks its end.
        if not environ.get("wsgi.input_terminated"):
            refuse_chunked(environ)
            return b""
        chunked: bytes = stream.read(self._policy.max_request_bytes + 1)
        self._policy.check_size(len(chunked))
        return chunked


class Exchange:
    """Stands between the handler and the server, for a request that has the grant."""

    def __init__(self, recorder: Recorder, app: Application, environ: Environ, start_response: StartResponse) -> None:
        self.recorder, self.start_servers_response = recorder, start_response
        self.has_ended = False
        with self.settling_on_error():
            self.reply = app(environ, self.start_response)
            self.chunks = iter(self.reply)
        if (django_request := django_request_of(self.reply)) is not None:
            recorder.reached_handler = reached_handler_in_django(django_request)
        self.is_django = django_request is not None

    def start_response(self, status: str, headers: Headers, *error: Any) -> Callable[[bytes], object]:
        headers = self.recorder.start(int(status[:3]), headers)
        write = self.start_servers_response(status, headers, *error)

        def write_recorded(chunk: bytes) -> object:
            self.release_before_the_reply()
            return write(self.record(chunk))

        return write_recorded

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        with self.settling_on_error():
            chunk = next(self.chunks, None)
        self.release_before_the_reply()
        if chunk is None:
            self.has_ended = True
            raise StopIteration
        return self.record(chunk)

    def release_before_the_reply(self) -> None:
        if self.recorder.had_no_effect:
            self.recorder.settle()

    def record(self, chunk: bytes) -> bytes:
        self.recorder.add(chunk)
        return chunk

    def close(self) -> None:
        """The server calls this early if the client hangs up. The rest of the reply is still kept for a retry."""
        try:
            while not (self.has_ended or self.recorder.is_settled) and self.recorder.can_replay:
                next(self, None)
            # Closing runs the tasks that follow a reply. Django has committed by then, but another application may not.
            if self.has_ended and self.is_django:
                self.recorder.settle()
            elif self.has_ended and self.recorder.has_tasks:
                self.recorder.settle_before_tasks()
        finally:
            with self.settling_on_error():
                close(self.reply)
            self.recorder.settle()

    @contextlib.contextmanager
    def settling_on_error(self) -> Iterator[None]:
        try:
            with self.recorder.listening():
                yield
        except BaseException as error:
            self.recorder.settle(error)
            raise


def request_of(environ: Environ) -> Request:
    def header(name: str) -> str | None:
        name = name.upper().replace("-", "_")
        return environ.get(name if name == "CONTENT_TYPE" else f"HTTP_{name}")

    path = environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")
    scheme, query = environ.get("wsgi.url_scheme", "http"), environ.get("QUERY_STRING", "")
    return Request(environ["REQUEST_METHOD"], scheme, path, query, header, environ, path_encoding="latin-1")


def refuse_chunked(environ: Environ) -> None:
    if "chunked" in environ.get("HTTP_TRANSFER_ENCODING", "").lower():
        raise Rejected("length_required")


def close(reply: Iterable[bytes]) -> None:
    if hasattr(reply, "close"):
        reply.close()


def close_old_django_connections() -> None:
    """Django drops dead connections around each of its requests, and the account function runs outside those."""
    if "django.db" in sys.modules and sys.modules["django.conf"].settings.configured:
        sys.modules["django.db"].close_old_connections()
