"""Idempotency-Key for Django. With `database`, a view's writes and its reply commit together.

MIDDLEWARE = [..., "idemtoken.django.IdempotencyMiddleware"]
IDEMTOKEN = {"url": "http://127.0.0.1:8080"}
"""

import dataclasses
import io
from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.http import HttpResponse, HttpResponseBase
from django.urls import is_valid_path
from django.utils.module_loading import import_string

from ._admission import Admission
from ._client import Idemtoken
from ._hold import Hold
from ._messages import Reply, Request
from ._options import checked, is_plain_function
from ._outcome import GrantLost, Refused, Unavailable
from ._policy import LEASE_IN_A_TRANSACTION, Account, Policy, Rejected
from ._recorder import Recorder, Undo, listen_to_frameworks
from ._routing import reached_handler_in_django
from ._transactions import DjangoTransaction
from .wsgi import refuse_chunked

__all__ = ["IdempotencyMiddleware"]

FUNCTIONS = ("account", "required", "keep_statuses", "render_error")
CORS = "corsheaders.middleware.CorsMiddleware"
AUTHENTICATION = "django.contrib.auth.middleware.AuthenticationMiddleware"


class IdempotencyMiddleware:
    def __init__(self, get_response: Callable[[Any], HttpResponseBase]) -> None:
        options = {name.lower(): value for name, value in getattr(settings, "IDEMTOKEN", {}).items()}
        options |= {name: import_string(options[name]) for name in FUNCTIONS if isinstance(options.get(name), str)}
        if "url" not in options and "client" not in options:
            raise ImproperlyConfigured('set IDEMTOKEN = {"url": "http://127.0.0.1:8080"}')
        self._get_response = get_response
        url, api_key = options.pop("url", ""), options.pop("api_key", None)
        self._client = options.pop("client", None) or Idemtoken(url, api_key)
        self._account = options.pop("account", signed_in_user)
        self._database = options.pop("database", None)
        if not is_plain_function(self._account):
            raise ImproperlyConfigured('IDEMTOKEN["account"] must be a plain function, or its dotted path')
        self._plain = self._shared = Policy(**checked(options))
        if self._database is not None:
            check_database(self._database)
            # The lease is for the views that share the transaction. The others run at most once.
            self._shared = Policy(**checked({"lease_seconds": LEASE_IN_A_TRANSACTION, **options}))
            self._plain = dataclasses.replace(self._plain, lease_seconds=None)
        check_order(type(self), needs_user=self._account is signed_in_user)
        listen_to_frameworks()

    def __call__(self, native: Any) -> HttpResponseBase:
        if "idemtoken" in native.META or "idemtoken" in getattr(native, "scope", {}):
            raise ImproperlyConfigured("remove idemtoken's WSGI or ASGI middleware, since MIDDLEWARE has its own")
        query = native.META.get("QUERY_STRING", "")
        request = Request(native.method, native.scheme, native.path, query, native.headers.get, native)
        admitted = None
        try:
            if (key := self._plain.key(request)) is not None:
                request.body, account = self._read_body(native), self._account(native)
                if self._plain.covers(request, account):
                    in_a_transaction = self._shares_a_transaction(native)
                    policy = self._shared if in_a_transaction else self._plain
                    admission = Admission(self._client, policy, request, account, key)
                    admitted = admission.claim(in_a_transaction)
        except (Rejected, Refused, Unavailable) as error:
            admitted = self._plain.refusal(error)
        if admitted is None:
            return self._get_response(native)
        if not isinstance(admitted, Hold):
            return response_of(admitted)
        recorder = Recorder(admission, admitted)
        return self._run_in_a_transaction(recorder) if in_a_transaction else self._run(recorder)

    def process_view(self, native: Any, view: Any, *_arguments: Any) -> None:
        if getattr(native, "_idemtoken_is_shared", False) and is_non_atomic(view):
            raise ImproperlyConfigured("put IdempotencyMiddleware below the middleware that picks the view")

    def _run(self, recorder: Recorder) -> HttpResponseBase:
        try:
            response = self._call_view(recorder)
        except BaseException as error:
            recorder.settle(error)
            raise
        recorder.settle()
        return response

    def _run_in_a_transaction(self, recorder: Recorder) -> HttpResponseBase:
        transaction = DjangoTransaction(connections[self._database])
        try:
            with transaction.open():
                recorder.hold.join(transaction)
                recorder.request.native._idemtoken_is_shared = True
                response = self._call_view(recorder)
                recorder.complete_in(transaction)
        except BaseException as error:
            recorder.rolled_back()
            if isinstance(error, GrantLost) and recorder.hold.is_lost:
                return response_of(recorder.policy.problem("in_progress"))
            if not isinstance(error, Undo):
                raise
        return response

    def _call_view(self, recorder: Recorder) -> HttpResponseBase:
        request = recorder.request
        request.native.META |= {"HTTP_ACCEPT_ENCODING": request.encoding_to_ask_for(), "idemtoken": recorder.context()}
        with recorder.listening():
            response = self._get_response(request.native)
        recorder.reached_handler = reached_handler_in_django(request.native)
        recorder.start(response.status_code, list(response.items()))
        del response["Idempotency-No-Effect"]
        if isinstance(response, HttpResponse):
            recorder.add(response.content)
        else:
            recorder.can_replay = False
        return response

    def _read_body(self, native: Any) -> bytes:
        """Not by `request.body`, whose limit does not apply to the uploads of a request without a key."""
        length = int(native.META.get("CONTENT_LENGTH") or 0)
        self._plain.check_size(length)
        if native._read_started and not hasattr(native, "_body"):
            raise ImproperlyConfigured("put IdempotencyMiddleware above the middleware that reads request.POST")
        body: bytes = native.body if native._read_started else native.read(self._plain.max_request_bytes + 1)
        self._plain.check_size(len(body))
        if len(body) < length:
            raise Rejected("body_incomplete")
        if not body and not hasattr(native, "scope"):
            refuse_chunked(native.META)
        native._stream, native._read_started = io.BytesIO(body), False
        return body

    def _shares_a_transaction(self, native: Any) -> bool:
        if self._database is None:
            return False
        match = is_valid_path(native.path_info, getattr(native, "urlconf", None))
        return not (match and is_non_atomic(match.func))


def is_non_atomic(view: Any) -> bool:
    return bool(getattr(view, "_non_atomic_requests", None))


def check_database(alias: object) -> None:
    if not isinstance(alias, str) or alias not in settings.DATABASES or connections[alias].vendor != "postgresql":
        raise ImproperlyConfigured('IDEMTOKEN["database"] must name a PostgreSQL in DATABASES, such as "default"')


def signed_in_user(request: Any) -> Account:
    return str(request.user.pk) if request.user.is_authenticated else None


def check_order(own: type, needs_user: bool) -> None:
    classes = [import_string(path) for path in settings.MIDDLEWARE]
    names = [{f"{base.__module__}.{base.__name__}" for base in getattr(kind, "__mro__", ())} for kind in classes]
    place = classes.index(own) if own in classes else len(classes)
    if any(CORS in bases for bases in names[place:]):
        raise ImproperlyConfigured("in MIDDLEWARE, put CorsMiddleware above IdempotencyMiddleware")
    if needs_user and not any(AUTHENTICATION in bases for bases in names[:place]):
        raise ImproperlyConfigured(
            'in MIDDLEWARE, put IdempotencyMiddleware below AuthenticationMiddleware, or set IDEMTOKEN["account"]'
        )


def response_of(reply: Reply) -> HttpResponse:
    response = HttpResponse(reply.body, status=reply.status)
    del response["Content-Type"]
    for name, value in reply.headers:
        response[name] = f"{response[name]}, {value}" if response.has_header(name) else value
    return response
