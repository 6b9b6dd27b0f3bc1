"""The form in docs/guide.md, as it is printed there, under Flask and in Chromium."""

from threading import Thread

import flask
import idemtoken
import pytest
from packages import code_in
from werkzeug.serving import make_server

FORM = """<p>{{ notice }}<form method=post action=/orders><input name=sku value="{{ sku }}"><button>Order</button>
<input type=hidden name=token value="{{ token }}"><input type=hidden name=reference value="{{ reference }}"></form>"""


class Shop:
    def __init__(self, service_url):
        self.rows, self.mishap = {}, None
        recipe = vars(idemtoken) | vars(flask) | {"idem": idemtoken.Idemtoken(service_url), "orders": self}
        recipe |= {"render": render, "thank_you": lambda order: f"thank you for the {order['sku']}"}
        for heading in ("A form", "An app on a device"):
            exec(code_in("docs/guide.md", heading, "python"), recipe)
        self.recipe, self.app, request = recipe, flask.Flask("shop"), flask.request
        self.app.add_url_rule("/", "start", lambda: recipe["go_to_new_form"](42))
        self.app.add_url_rule("/form", "form", lambda: recipe["form"](**request.args))
        self.app.add_url_rule("/orders", "orders", lambda: recipe["submit"](42, **request.form), methods=["POST"])

    def place(self, _user_id, reference, sku):
        if self.mishap:
            raise self.mishap
        return self.rows.setdefault(reference, {"id": len(self.rows) + 1, "sku": sku})

    def find(self, _user_id, reference):
        return self.rows.get(reference)


def render(notice, sku, **hidden):
    return flask.render_template_string(FORM, notice=notice, sku=sku, **hidden)


@pytest.fixture
def shop(lossy):
    shop = Shop(lossy.url)
    server = make_server("127.0.0.1", 0, shop.app, threaded=True)
    Thread(target=server.serve_forever).start()
    shop.url = f"http://127.0.0.1:{server.port}/"
    yield shop
    server.shutdown()


@pytest.mark.parametrize("is_lost", [False, True])
def test_back_makes_no_second_order_and_a_changed_form_is_told_so(shop, tab, lossy, is_lost):
    tab.open(shop.url)
    assert tab.send(sku="mug") == "thank you for the mug"
    if is_lost:
        lossy.lose_everything()
    tab.back()
    assert tab.send(sku="mug") == "thank you for the mug"
    tab.back()
    assert "changes_not_ordered" in tab.send(sku="teapot")
    assert tab.send() == "thank you for the teapot"
    tab.back()
    assert tab.send() == "thank you for the teapot"
    assert len(shop.rows) == 2


def test_neither_a_failed_check_nor_a_failed_worker_blocks_the_form(shop, page):
    page.goto(shop.url)
    page.locator("[name=sku]").fill("mug")
    shop.mishap = idemtoken.NoEffect("Out of stock.")
    with page.expect_navigation():
        page.get_by_role("button").click()
    shop.mishap = RuntimeError("It leaves its grant open.")
    with page.expect_navigation() as failed:
        page.get_by_role("button").click()
    assert failed.value.status == 500
    shop.mishap = None
    assert page.reload().text() == "thank you for the mug"


def test_an_app_repeats_its_order_with_a_token_and_no_clock(shop, lossy):
    token = shop.recipe["open_checkout"](42)["token"]
    order = {"token": token, "reference": token, "sku": "mug"}
    for _before_and_after_a_loss in range(2):
        assert shop.app.test_client().post("/orders", data=order).text == "thank you for the mug"
        lossy.lose_everything()
    assert len(shop.rows) == 1
