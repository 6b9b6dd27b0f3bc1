"""The middleware among GZip, CORS, redirects and mounted applications, in both orders, and with its options."""

import os
import subprocess
import sys
import uuid
from types import SimpleNamespace

import pytest
import requests
from apps import PYTHONPATH
from conftest import idemtoken
from launch import free_port, running

GUNICORN = "gunicorn --threads 4 --bind 127.0.0.1:{port} apps.stacks:"
STACKS = {
    "fastapi": ("uvicorn --no-access-log --port {port} --factory apps.stacks:with_fastapi", "/api/orders"),
    "flask": (GUNICORN + "with_flask()", "/api/orders/"),
    "django": (GUNICORN + "with_django()", "/api/orders/"),
    "wsgi around django": (GUNICORN + "around_django()", "/api/orders/"),
}
ORDERS = [(name, order) for name in STACKS for order in ("outermost", "innermost")][:-1]


@pytest.fixture(scope="module", params=ORDERS, ids=str)
def stack(request, tmp_path_factory):
    (command, path), folder, port = STACKS[request.param[0]], tmp_path_factory.mktemp("stack"), free_port()
    url, runs = f"http://127.0.0.1:{port}", folder / "runs"
    runs.touch()
    with idemtoken(folder) as service:
        env = {"PYTHONPATH": PYTHONPATH, "SERVICE": service, "RUNS": str(runs)}
        is_up = lambda: requests.get(url).status_code == 404  # noqa: E731
        with running(command.format(port=port).split(), env | {"ORDER": request.param[1]}, is_up):
            yield SimpleNamespace(url=url + path, runs=runs, service=service)


class Api:
    def __init__(self, stack):
        self.stack, self.key = stack, uuid.uuid4().hex

    def __call__(self, query="", url=None, follows=False, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()} | {"X-Request-Key": self.key}
        return requests.post((url or self.stack.url) + query, json={}, headers=headers, allow_redirects=follows)

    def runs(self):
        return self.stack.runs.read_text().count(self.key)


@pytest.fixture
def api(stack):
    return Api(stack)


def other_spelling(url):
    return url[:-1] if url.endswith("/") else url + "/"


@pytest.mark.parametrize("name", ["orders", "заказы"])
def test_a_routers_redirect_leaves_the_key_for_the_followed_request(api, stack, name):
    url = stack.url.replace("orders", name)
    assert api(url=other_spelling(url)).status_code in (301, 307, 308)
    assert (api(url=url).status_code, api.runs()) == (201, 1)


def test_a_request_that_reached_no_handler_leaves_the_key(api, stack):
    assert api(url=stack.url.replace("orders", "odrers")).status_code == 404
    assert requests.patch(stack.url, headers={"X-Request-Key": api.key}).status_code == 405
    assert (api().status_code, api.runs()) == (201, 1)


def test_a_handlers_own_redirect_or_404_is_kept(stack):
    for status, location in [(307, "/account/api/orders"), (308, other_spelling(stack.url)), (404, None)]:
        api = Api(stack)
        replies = [api(f"?status={status}", Redirect_To=location and f"{location}?status={status}") for _ in range(2)]
        assert ([reply.status_code for reply in replies], api.runs()) == ([status] * 2, 1)


def test_another_host_never_gets_the_first_ones_reply(api):
    replies = [api(Host=host) for host in ("a.example", "A.example:443", "b.example")]
    replies.append(api(Host="b.example", X_Forwarded_Host="a.example"))
    assert ([reply.status_code for reply in replies], api.runs()) == ([201, 201, 422, 422], 1)


def test_a_replay_invites_no_retry(api):
    assert ["Retry-After" in api("?status=503").headers for _ in range(2)] == [True, False]


def test_a_compressed_reply_is_replayed_in_a_coding_that_the_repeat_accepts(api):
    first = api(Accept_Encoding="br, zstd, gzip")
    assert first.headers["Content-Encoding"] == "gzip"
    for accepted in ("gzip", "identity", "gzip;q=0, identity", None):
        again = api(Accept_Encoding=accepted)
        assert (again.content, again.headers["Idempotent-Replayed"]) == (first.content, "true")
        assert accepted in ("gzip", "gzip;q=0, identity") or "Content-Encoding" not in again.headers


def test_each_origin_can_read_its_replay_and_our_errors(api):
    def allowed(reply):
        return reply.status_code, reply.headers.get("Access-Control-Allow-Origin")

    assert allowed(api(Origin="https://a.test")) == (201, "https://a.test")
    assert allowed(api(Origin="https://b.test")) == (201, "https://b.test")
    assert allowed(api(Origin="https://stranger.test")) == (201, None)
    reused = api("?other", Origin="https://b.test")
    assert (allowed(reused), reused.json()) == ((422, "https://b.test"), {"error": {"kind": "key_reused"}})
    assert api.runs() == 1


@pytest.mark.parametrize(("query", "status"), [("?no_effect", 500), ("?status=402", 402)])
def test_no_effect_and_a_status_that_is_not_kept_free_the_key(api, query, status):
    assert [api(query).status_code, api(query).status_code, api.runs()] == [status, status, 2]


def test_a_credential_in_a_reply_is_neither_stored_nor_replayed(api, stack):
    assert ["Authorization" in api().headers for _ in range(2)] == [True, False]
    stored = requests.post(f"{stack.service}/keys/status", json={"scope": "http", "subject": "ann", "key": api.key})
    assert "body_base64" in stored.text and "new-secret" not in stored.text


@pytest.mark.parametrize(
    ("middleware", "cure"),
    [
        (["idemtoken.django.IdempotencyMiddleware", "corsheaders.middleware.CorsMiddleware"], "CorsMiddleware above"),
        (["idemtoken.django.IdempotencyMiddleware"], "below AuthenticationMiddleware"),
    ],
)
def test_an_order_that_cannot_work_is_refused_at_the_start(middleware, cure):
    program = f"from apps.stacks import *; with_django(*{middleware}, url='http://127.0.0.1:1')"
    env = os.environ | {"PYTHONPATH": PYTHONPATH, "ORDER": ""}
    assert cure in subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True).stderr
