"""Prints the CPU microseconds of a first request and of its repeat, through the middleware or the bare calls.

python measure_middleware.py URL bare|client small|large wsgi|asgi|django

The application is called in this process, so no web server is measured.
"""

import asyncio
import hashlib
import io
import json
import sys
import time
import uuid
from collections.abc import Callable, Iterable
from typing import Any

import django.conf
import requests
from django.core.wsgi import get_wsgi_application
from django.http import HttpRequest, HttpResponse
from django.urls import path
from idemtoken import AsyncIdemtoken, Idemtoken, asgi, wsgi

URL, WAY, SIZE, STACK = sys.argv[1:]
REQUESTS = {"small": 500, "large": 60}[SIZE]
LINES = [
    {"id": number, "sku": f"SKU-{number:06}", "name": f"Blue mug number {number}", "quantity": 2, "price": 19.9}
    for number in range({"small": 1, "large": 5000}[SIZE])
]
CART = json.dumps({"cart": 77, "sku": "mug", "quantity": 2}).encode()

Post = Callable[[str], bytes]
http = requests.Session()
http.trust_env = False
orders_placed = 0


def order_as_json() -> bytes:
    return json.dumps({"id": 1001, "lines": LINES}).encode()


def place_order() -> bytes:
    global orders_placed
    orders_placed += 1
    return order_as_json()


def claim(key: str, body: bytes) -> tuple[dict[str, Any], Any]:
    """Returns the holder, and the first reply if this is a repeat."""
    holder = {"scope": "http", "subject": "ann", "key": key, "attempt": str(uuid.uuid4())}
    fields = {"fingerprint": hashlib.sha256(body).hexdigest(), "wait_ms": 5000}
    reply = http.post(f"{URL}/keys/claim", json=holder | fields, timeout=10).json()
    return holder, None if reply.get("state") == "granted" else reply["result"]


def complete(holder: dict[str, Any], status: object, headers: object, body: bytes) -> None:
    result = {"status": status, "headers": headers, "body": body.decode()}
    http.post(f"{URL}/keys/complete", json=holder | {"result": result}, timeout=10).raise_for_status()


def wsgi_handler(environ: wsgi.Environ, start_response: wsgi.StartResponse) -> Iterable[bytes]:
    json.load(environ["wsgi.input"])
    start_response("201 Created", [("Content-Type", "application/json")])
    return [place_order()]


def bare_wsgi(environ: wsgi.Environ, start_response: wsgi.StartResponse) -> Iterable[bytes]:
    body = environ["wsgi.input"].read()
    holder, first = claim(environ["HTTP_IDEMPOTENCY_KEY"], body)
    if first:
        start_response(first["status"], first["headers"])
        return [first["body"].encode()]
    started: list[Any] = []

    def start_recorded(*start: Any) -> Callable[[bytes], object]:
        started.extend(start)
        return start_response(*start)

    reply = b"".join(wsgi_handler(environ | {"wsgi.input": io.BytesIO(body)}, start_recorded))
    complete(holder, started[0], started[1], reply)
    return [reply]


async def asgi_handler(_scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
    json.loads((await receive())["body"])
    await send({"type": "http.response.start", "status": 201, "headers": [(b"content-type", b"application/json")]})
    await send({"type": "http.response.body", "body": place_order()})


async def bare_asgi(scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
    request = await receive()
    key = dict(scope["headers"])[b"idempotency-key"].decode()
    holder, first = await asyncio.to_thread(claim, key, request["body"])
    if first:
        await send(
            {"type": "http.response.start", "status": first["status"], "headers": asgi.encoded(first["headers"])}
        )
        return await send({"type": "http.response.body", "body": first["body"].encode()})
    reply: dict[str, Any] = {}

    async def receive_again() -> asgi.Message:
        return request

    async def send_recorded(message: asgi.Message) -> None:
        reply.update(message)
        await send(message)

    await asgi_handler(scope, receive_again, send_recorded)
    await asyncio.to_thread(complete, holder, reply["status"], asgi.decoded(reply["headers"]), reply["body"])


def django_view(request: HttpRequest) -> HttpResponse:
    json.loads(request.body)
    return HttpResponse(place_order(), status=201, content_type="application/json")


def bare_django(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    def middleware(request: HttpRequest) -> HttpResponse:
        holder, first = claim(request.META["HTTP_IDEMPOTENCY_KEY"], request.body)
        if first:
            return HttpResponse(first["body"], status=first["status"], headers=first["headers"])
        response = get_response(request)
        complete(holder, response.status_code, dict(response.items()), response.content)
        return response

    return middleware


urlpatterns = [path("orders", django_view)]


def django_application() -> Any:
    django.conf.settings.configure(
        ROOT_URLCONF=__name__,
        ALLOWED_HOSTS=["shop.example"],
        MIDDLEWARE=[f"{__name__}.bare_django" if WAY == "bare" else "idemtoken.django.IdempotencyMiddleware"],
        IDEMTOKEN={"url": URL, "account": account_of},
    )
    return get_wsgi_application()


def account_of(_request: object) -> str:
    return "ann"


def headers_with(key: str) -> dict[str, str]:
    usual = {"host": "shop.example", "user-agent": "shop-app/1.0", "accept": "*/*", "accept-encoding": "gzip, deflate"}
    return usual | {"content-type": "application/json", "content-length": str(len(CART)), "idempotency-key": key}


def post_to_wsgi(app: wsgi.Application) -> Post:
    def post(key: str) -> bytes:
        environ: wsgi.Environ = {"REQUEST_METHOD": "POST", "PATH_INFO": "/orders", "wsgi.input": io.BytesIO(CART)}
        for name, value in headers_with(key).items():
            environ[("" if name.startswith("content") else "HTTP_") + name.upper().replace("-", "_")] = value
        reply = app(environ, lambda *_: len)
        body = b"".join(reply)
        wsgi.close(reply)
        return body

    return post


def post_to_asgi(app: asgi.Application) -> Post:
    async def post(key: str) -> bytes:
        scope: asgi.Scope = {"type": "http", "method": "POST", "path": "/orders", "query_string": b""}
        scope["headers"] = asgi.encoded(list(headers_with(key).items()))
        chunks = []

        async def receive() -> asgi.Message:
            return {"type": "http.request", "body": CART}

        async def send(message: asgi.Message) -> None:
            chunks.append(message.get("body", b""))

        await app(scope, receive, send)
        return b"".join(chunks)

    loop = asyncio.new_event_loop()
    return lambda key: loop.run_until_complete(post(key))


def chosen_post() -> Post:
    is_bare = {"bare": True, "client": False}[WAY]
    if STACK == "wsgi":
        return post_to_wsgi(
            bare_wsgi if is_bare else wsgi.IdempotencyMiddleware(wsgi_handler, Idemtoken(URL), account_of)
        )
    if STACK == "asgi":
        client = AsyncIdemtoken(URL)
        return post_to_asgi(bare_asgi if is_bare else asgi.IdempotencyMiddleware(asgi_handler, client, account_of))
    if STACK == "django":
        return post_to_wsgi(django_application())
    sys.exit(__doc__)


def microseconds_each(post: Post, keys: list[str]) -> int:
    expected = order_as_json()
    began = time.process_time()
    if not all(post(key) == expected for key in keys):
        sys.exit("a request did not get its order")
    return round((time.process_time() - began) / len(keys) * 1e6)


def measure(post: Post, count: int) -> tuple[int, int]:
    keys, placed_before = [str(uuid.uuid4()) for _ in range(count)], orders_placed
    first, repeat = microseconds_each(post, keys), microseconds_each(post, keys)
    if orders_placed - placed_before != count:
        sys.exit("a repeat ran the handler")
    return first, repeat


if __name__ == "__main__":
    post = chosen_post()
    measure(post, REQUESTS // 10)
    print(*measure(post, REQUESTS))
