"""A sign-in form, background tasks and a retry on another address, with default options on every stack."""

import uuid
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
