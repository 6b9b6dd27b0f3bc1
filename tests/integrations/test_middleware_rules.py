"""The middleware around bare applications, whose routing it cannot see."""

import asyncio
import base64
import contextlib
import contextvars
import gzip
import io
import zlib

import pytest
from callers import meddler
from conftest import idemtoken, redis
from idemtoken import AsyncIdemtoken, Idemtoken, NoEffect, asgi, wsgi
from idemtoken.testing import AsyncFakeIdemtoken, FakeIdemtoken
from launch import wait_until


class Wsgi:
    def __init__(self, status="201 Created", headers=(), client=None, **options):
        def app(_environ, start_response):
            self.runs += 1
            start_response(status, list(headers))
            return [b"order"]

        self.runs = 0
        self.app = wsgi.IdempotencyMiddleware(app, client or FakeIdemtoken(), lambda _: "ann", **options)

    def __call__(self, path="/orders", body=b"", **more):
        environ = {"REQUEST_METHOD": "POST", "PATH_INFO": path.encode().decode("latin-1"), "HTTP_HOST": "a.example"}
        environ |= {"HTTP_IDEMPOTENCY_KEY": "k", "wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": len(body)}
        statuses = []
        reply = self.app(environ | more, lambda status, _: statuses.append(int(status[:3])))
        self.body = b"".join(reply)
        wsgi.close(reply)
        return statuses[0]


@pytest.mark.parametrize(
    ("path", "location", "runs"),
    [
        ("/orders", "/orders/", 2),
        ("/orders", "https://a.example/orders", 2),
        ("/orders", "//www.a.example/orders", 2),
        ("/café", "/caf%C3%A9/", 2),
        ("/café", "/café/".encode().decode("latin-1"), 2),
        ("/orders", "/account/orders", 1),
        ("/orders", "/orders", 1),
        ("/orders", "/orders/?done", 1),
        ("/orders", "https://b.example/orders", 1),
        ("/", "/thanks/", 1),
    ],
)
def test_only_a_redirect_that_respells_the_address_frees_the_key(path, location, runs):
    api = Wsgi("307 Temporary Redirect", [("Location", location)])
    assert [api(path), api(path), api.runs] == [307, 307, runs]


@pytest.mark.parametrize(
    "options",
    [
        {"header": "HTTP_IDEMPOTENCY_KEY"},
        {"header": b"idempotency-key"},
        {"header": " Idempotency-Key: "},
        {"methods": "post"},
        {"methods": ["put, post"]},
        {"methods": iter([b"POST"])},
        {"keep_statuses": range(200, 300)},
    ],
    ids=lambda options: next(iter(options)),
)
def test_an_option_is_taken_in_its_usual_spellings(options):
    api = Wsgi("303 See Other", **options)
    assert [api(), api(), api.runs] == [303, 303, 1]


@pytest.mark.parametrize(
    "options",
    [
        {"header": ["Idempotency-Key"]},
        {"header": "Idempotency Key"},
        {"methods": []},
        {"methods": ["PSOT"]},
        {"required": "false"},
        {"keep_statuses": ["200", "201", "202", "204"]},
        {"keep_statuses": [400]},
        {"lease_seconds": 0},
        {"wait_seconds": "5"},
        {"heder": "X-Key"},
    ],
    ids=str,
)
def test_a_slip_in_an_option_is_refused_at_the_start(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Wsgi(**options)


def test_a_body_that_means_the_same_is_a_repeat_however_it_was_encoded():
    api, text = Wsgi(), '{"name": "é"}'

    def send(body, coding="", charset="utf-8"):
        return api(body=body, HTTP_CONTENT_ENCODING=coding, CONTENT_TYPE=f"application/json; charset={charset}")

    assert [send(gzip.compress(text.encode(), mtime=time), "gzip") for time in (1, 2)] == [201, 201]
    assert [send(zlib.compress(text.encode()), "deflate"), send(text.encode("latin-1"), charset="latin-1")] == [201] * 2
    assert [send(gzip.compress(text.encode()) + gzip.compress(b"more"), "gzip"), api.runs] == [422, 1]


@pytest.mark.parametrize(
    ("content_type", "body", "fingerprint"),
    [
        ("", b"", "16e61b33611a1edc19b506b93db23e70d27247864766e20221c4bd5a87760080"),
        (
            "application/json",
            b'{"b":[1.50,100],"a":"\\u00e9"}',
            "c38d60be1bb7de74249d6db3b2ac03524c950d855017e189f89c9fc2c26c5daf",
        ),
        (
            "application/x-www-form-urlencoded",
            b"b=2&a=1",
            "532a66ee315305adb7f5aec502a9b9b795fb25edc0a9b961a3faf2ee7e5a495b",
        ),
        (
            "multipart/form-data; boundary=x",
            b"--x\r\nA: b\r\n\r\nc\r\n--x--",
            "ad59333aaa7791c400e97b6e3744cd8b1e6481970543b0e95022b3c22efbc89a",
        ),
        ("text/plain; charset=latin-1", b"\xe9", "51c07d11c984d1787149940e30c304e2cf0795ba6b9d25795ece939ba291f06f"),
    ],
)
def test_a_record_of_0_4_0_is_replayed_or_refused_with_safe_advice(service, content_type, body, fingerprint):
    stored = {"status": 201, "headers": [], "body_base64": base64.b64encode(b"the first").decode()}
    client = Idemtoken(service)
    client.once({"scope": "http", "subject": "ann", "key": "k", "fingerprint": fingerprint}, lambda _: stored)
    api, request = Wsgi(client=client), {"body": body, "CONTENT_TYPE": content_type, "QUERY_STRING": "b=2&a=1"}
    assert [api(**request), api.body, api(**request, HTTP_HOST="b.example"), api.runs] == [201, b"the first", 422, 0]
    assert b"another host, method, path, query or body" in api.body and b"keep the key" in api.body


def test_a_reply_that_was_stored_with_no_host_is_still_replayed():
    # What db5e8e2 made of POST /orders with no body.
    fingerprint = "268ec5d7741966e6309dd0d57299dc6410051cf42af66fff1fd329924add4c39"
    stored = {"status": 201, "headers": [], "body_base64": base64.b64encode(b"the first").decode()}
    client = FakeIdemtoken()
    client.once({"scope": "http", "subject": "ann", "key": "k", "fingerprint": fingerprint}, lambda _: stored)
    api = Wsgi(client=client)
    assert [api(), api.body, api("/other"), api.runs] == [201, b"the first", 422, 0]


def test_a_chunked_body_that_the_server_does_not_end_gets_411():
    assert Wsgi()(body=b"1\r\na\r\n0\r\n\r\n", CONTENT_LENGTH="", HTTP_TRANSFER_ENCODING="chunked") == 411


def test_on_a_store_that_can_lose_keys_the_log_names_the_cures(tmp_path, caplog):
    with redis(tmp_path) as store, idemtoken(tmp_path, STORE__URL=store.url, STORE__ALLOW_KEY_LOSS="false") as url:
        api = Wsgi(client=Idemtoken(url))
        assert [api(), api.runs] == [503, 0]
    assert all(cure in caplog.text for cure in ("Repeatability-First-Sent", "durable", "store.allow_key_loss"))


def test_paused_keys_get_the_usual_503_and_only_the_log_names_the_command(durable, caplog):
    down = FakeIdemtoken()
    down.is_down = True
    api, in_an_outage = Wsgi(client=Idemtoken(durable.url, deadline_seconds=0.5)), Wsgi(client=down)
    assert api() == 201
    durable.empty()
    assert [api(), in_an_outage(), api.runs] == [503, 503, 1]
    assert api.body == in_an_outage.body
    assert "`idemtoken resume`" in caplog.text

    durable.resume()
    wait_until(lambda: api(HTTP_IDEMPOTENCY_KEY="new") == 201)
    assert api.runs == 2


@pytest.mark.parametrize("fails", [False, True])
def test_what_a_handler_sets_in_its_context_reaches_the_middleware_around(fails):
    user = contextvars.ContextVar("user", default=None)

    async def app(_scope, _receive, send):
        user.set("ann")
        if fails:
            raise OSError
        await send({"type": "http.response.start", "status": 201})
        await send({"type": "http.response.body"})

    async def access_log():
        messages = asyncio.Queue()
        messages.put_nowait({"type": "http.request"})
        scope = {"type": "http", "method": "POST", "path": "/", "query_string": b""}
        scope["headers"] = [(b"idempotency-key", b"k")]
        try:
            await asgi.IdempotencyMiddleware(app, AsyncFakeIdemtoken(), lambda _: "ann")(
                scope, messages.get, messages.put
            )
        except OSError:
            assert fails
        return user.get()

    assert asyncio.run(access_log()) == "ann"


async def post_to_asgi(middleware, key=b"k"):
    scope = {"type": "http", "method": "POST", "path": "/", "query_string": b"", "headers": [(b"idempotency-key", key)]}
    await middleware(scope, lambda: asyncio.sleep(0, {"type": "http.request"}), lambda _: asyncio.sleep(0))


def test_a_request_that_is_cancelled_during_its_claim_leaves_the_key_free(service):
    async def cancel(proxy):
        middleware = asgi.IdempotencyMiddleware(None, AsyncIdemtoken(proxy.url), lambda _: "ann")
        request = asyncio.create_task(post_to_asgi(middleware))
        await asyncio.to_thread(wait_until, lambda: proxy.calls)
        request.cancel()
        await asyncio.wait([request])

    with meddler(service) as proxy:
        proxy.troubles.append("late")
        asyncio.run(cancel(proxy))
        proxy.late_call_may_go.set()
        identity = {"scope": "http", "subject": "ann", "key": "k"}
        wait_until(lambda: Idemtoken(service).status(identity)["state"] == "released")
    assert Wsgi(client=Idemtoken(service))() == 201


def test_one_no_effect_that_overlapping_requests_raise_frees_both_keys(service):
    out_of_stock, client, running = NoEffect(), AsyncIdemtoken(service), []

    async def app(*_):
        running.append(1)
        await asyncio.to_thread(wait_until, lambda: len(running) == 2)
        raise out_of_stock

    async def both():
        middleware = asgi.IdempotencyMiddleware(app, client, lambda _: "ann")
        await asyncio.gather(post_to_asgi(middleware, b"a"), post_to_asgi(middleware, b"b"), return_exceptions=True)
        return [(await client.status({"scope": "http", "subject": "ann", "key": key}))["state"] for key in "ab"]

    assert asyncio.run(both()) == ["released"] * 2


def test_a_408_is_kept_since_it_can_follow_a_charge():
    api = Wsgi("408 Request Timeout")
    assert [api(), api(), api.runs] == [408, 408, 1]


@pytest.mark.parametrize("is_real", [False, True])
def test_a_missing_value_as_a_key_or_a_time_ahead_gets_400(service, is_real):
    api = Wsgi(client=Idemtoken(service) if is_real else None)
    assert [api(HTTP_IDEMPOTENCY_KEY=key) for key in ("undefined", '"null"', "1.87401234567890125E18")] == [400] * 3
    assert [api(HTTP_REPEATABILITY_FIRST_SENT="Fri, 01 Jan 2100 00:00:00 GMT"), api.runs] == [400, 0]


@pytest.mark.parametrize("raised_by", ["an inner once", "a background task"])
@pytest.mark.parametrize("options", [{}, {"keep_statuses": lambda status: status != 500}], ids=["usual", "no 500s"])
def test_a_no_effect_from_another_step_frees_no_key(raised_by, options):
    client, charges = AsyncFakeIdemtoken(), []

    def fail(_grant=None):
        raise NoEffect

    async def app(_scope, _receive, send):
        charges.append(1)
        if raised_by == "an inner once":
            await client.once({"scope": "mail", "subject": "ann", "key": "receipt"}, fail)
        await send({"type": "http.response.start", "status": 201, "headers": []})
        await send({"type": "http.response.body"})
        fail()

    async def request():
        with contextlib.suppress(NoEffect):
            await post_to_asgi(middleware)

    middleware = asgi.IdempotencyMiddleware(app, client, lambda _: "ann", **options)
    for _ in range(2):
        asyncio.run(request())
    # Whoever does not keep a 500 has asked for a failed request to run again, but not for one that has succeeded.
    assert len(charges) == (2 if options and raised_by == "an inner once" else 1)


def test_a_signed_out_form_gets_no_way_around_a_required_key():
    app = wsgi.IdempotencyMiddleware(None, FakeIdemtoken(), lambda _: None, required=True)
    environ = {"REQUEST_METHOD": "POST", "HTTP_IDEMPOTENCY_KEY": "k", "HTTP_SEC_FETCH_MODE": "navigate"}
    [body] = app(environ | {"wsgi.input": io.BytesIO()}, lambda *_: None)
    assert b"no_account" in body
