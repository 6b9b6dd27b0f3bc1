"""A sign-in form, background tasks and a retry on another address, with default options on every stack."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import requests
from apps import PYTHONPATH
from conftest import idemtoken_with_only
from launch import free_port, running, wait_until

UVICORN = "uvicorn --no-access-log --port {port} --factory apps.everyday:"
GUNICORN = "gunicorn --threads 4 --bind 127.0.0.1:{port} apps.everyday:"
STACKS = {
    "fastapi": UVICORN + "with_fastapi",
    "flask": GUNICORN + "with_flask()",
    "django": GUNICORN + "with_django('wsgi')",
    "async django": UVICORN + "with_django",
    "wsgi around django": GUNICORN + "with_django('wrapped')",
}


@pytest.fixture(scope="module", params=STACKS)
def stack(request, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("everyday"), free_port()
    url = f"http://127.0.0.1:{port}"
    with idemtoken_with_only(STORE__URL=f"sqlite:{folder}/test.db") as service:
        env = {"PYTHONPATH": PYTHONPATH, "SERVICE": service, "FOLDER": str(folder)}
        with running(STACKS[request.param].format(port=port).split(), env, lambda: requests.get(url).ok):
            yield url, folder


class Api:
    def __init__(self, url, folder):
        self.url, self.folder, self.key = url, folder, uuid.uuid4().hex

    def __call__(self, path="/orders", method="POST", data=None, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers = {"Cookie": "user=ann", "Idempotency-Key": self.key} | headers
        return requests.request(method, self.url + path, data=data, headers=headers)

    def file(self, suffix=""):
        return self.folder / f"{self.key}{suffix}"

    def runs(self):
        return self.file().read_text().count("run")

    @contextmanager
    def while_the_task_runs(self):
        wait_until(self.file(".began").exists)
        try:
            yield
        finally:
            self.file(".go").touch()


@pytest.fixture
def api(stack):
    return Api(*stack)


def only_on(*stacks):
    return pytest.mark.parametrize("stack", stacks, indirect=True)


def test_signed_out_forms_pass_through_and_share_no_reply(api):
    for name in ("ann", "bob", "bob"):
        reply = api("/sign-in", data={"name": name}, Cookie=None, Sec_Fetch_Mode="navigate")
        assert (reply.text, reply.cookies.get("user")) == (f"Welcome, {name}", name)


@pytest.mark.parametrize("mode", [None, "cors", "same-origin"])
def test_any_other_signed_out_request_gets_401(api, mode):
    reply = api("/sign-in", data={"name": "ann"}, Cookie=None, Sec_Fetch_Mode=mode)
    assert (reply.status_code, reply.json()["code"]) == (401, "no_account")


def test_a_browser_that_adds_a_key_signs_in_and_then_orders_once(api, page):
    page.set_extra_http_headers({"Idempotency-Key": api.key})
    page.goto(api.url)
    assert page.evaluate("fetch('/orders', {method: 'POST'}).then(reply => reply.status)") == 401
    page.fill("input", "ann")
    page.click("button")
    page.get_by_text("Welcome, ann").wait_for()

    orders = []
    for _ in range(2):
        page.goto(api.url)
        page.evaluate("document.forms[0].action = '/orders'")
        with page.expect_navigation() as navigation:
            page.click("button")
        orders.append((navigation.value.status, navigation.value.text()))
    assert (orders[0][0], orders[1], api.runs()) == (201, orders[0], 1)


def differs(reply):
    assert (reply.status_code, reply.json()["code"]) == (422, "key_reused")
    assert "keep the key" in reply.json()["detail"] and "secret" not in reply.text
    return reply.json().get("differs")


@pytest.mark.parametrize("kind", [{}, {"Large": "yes"}], ids=["kept", "not kept"])
def test_a_422_names_the_parts_that_differ_and_not_their_content(api, kind):
    first = {"path": "/orders?secret", "data": "secret", "Host": "secret.example"}
    assert api(**first, **kind).status_code == 201
    changes = {
        "host": {"Host": "10.0.0.2:8000"},
        "method": {"method": "PATCH"},
        "path": {"path": "/refunds?secret"},
        "query": {"path": "/orders"},
        "body": {"data": "other"},
    }
    for part, change in changes.items():
        reply = api(**first | change)
        assert differs(reply) == [part]
        assert f"another {part}." in reply.json()["detail"]
    assert (differs(api()), api.runs()) == (["host", "query", "body"], 1)


@only_on("fastapi", "flask")
def test_a_422_says_what_differs_from_a_slow_request_as_soon_as_that_is_known(api):
    with ThreadPoolExecutor() as pool:
        first = pool.submit(api, Slow="yes")
        wait_until(api.file().exists)
        early = api(Host="b.example")
        waiting = pool.submit(api, Host="b.example")
        api.file(".go").touch()
    assert (differs(early), differs(waiting.result()), first.result().status_code) == (None, ["host"], 201)
    assert "another host, method, path, query or body." in early.json()["detail"]


def test_a_repeat_gets_the_reply_while_a_task_runs(api):
    first = api(Task="works")
    with api.while_the_task_runs():
        again = api()
    assert (again.status_code, again.text, api().text, api.runs()) == (201, first.text, first.text, 1)


@only_on("fastapi", "flask")
def test_a_repeat_gets_a_stream_or_its_410_while_a_task_runs(stack):
    for kind, status in [({}, 201), ({"Large": "yes"}, 410)]:
        api = Api(*stack)
        first = api(Task="works", Stream="yes", **kind)
        with api.while_the_task_runs():
            again = api()
        assert (again.status_code, again.text == first.text, api.runs()) == (status, status == 201, 1)


@only_on("fastapi")
@pytest.mark.parametrize(
    ("path", "mishap", "status"),
    [
        ("/orders", {"Task": "fails"}, 500),
        ("/orders-in-a-session", {"Task": "works"}, 201),
        ("/orders-in-a-session", {"Task": "works", "Commit_Fails": "yes"}, 500),
        ("/orders-in-a-session", {"Task": "fails"}, 500),
    ],
)
def test_an_error_after_the_reply_retracts_it_since_it_may_undo_a_commit(api, path, mishap, status):
    first = api(path, **mishap)
    with api.while_the_task_runs():
        assert api(path).text == first.text
    wait_until(api.file(".ended").exists)
    again = api(path)
    assert (again.status_code, api.runs()) == (status, 1)
    assert (first.text if status == 201 else "handler_failed") in again.text


@only_on("flask")
def test_an_error_in_closing_retracts_the_reply(api):
    api(Task="fails")
    with api.while_the_task_runs():
        assert api().status_code == 201
    wait_until(lambda: api().status_code == 500)
    assert (api().json()["code"], api.runs()) == ("handler_failed", 1)
