"""The README's handler, and the recipes for a form, a single-page app and an app on a device, in Chromium."""

from contextlib import contextmanager
from uuid import uuid4

import pytest
import requests
from jinja2 import DictLoader
from launch import wait_until
from packages import code_in
from playwright.sync_api import expect
from recipes import PAGE, Orders, Provider, Recipe, current_user
from restartable import on_any_store
from shopping import CLICK, Tab

THANKS, AGAIN, CHECKING = "Thank you", "send this form again", "payment is being checked"
ANOTHER_SESSION = "already sent in another session"

# What the page leaves to the app. Its outbox lasts through a restart, and its `api` can lose a reply.
APP = """<p id=state></p><script>
const show = (answer) => { state.textContent = answer.state; };
async function api(method, path, body) {
  const headers = { "Content-Type": "application/json" };
  const reply = await fetch(path, { method, headers, body: JSON.stringify(body) });
  if (window.losesReplies) throw new Error("no network");
  return reply.json();
}
const outboxOfThisAccount = () => ({
  put: async (name, order) => localStorage.setItem(name, JSON.stringify(order)),
  delete: async (name) => localStorage.removeItem(name),
  entries: async () => Object.entries(localStorage).map(([name, order]) => [name, JSON.parse(order)]),
});
RECIPE
</script>"""


@contextmanager
def shop_of(service_url):
    provider = Provider()
    shop = Recipe(
        service_url, orders=Orders(), current_user=current_user, charge=lambda *what: provider.charge(what[-1])
    )
    shop.provider, shop.app.jinja_loader = provider, DictLoader({"checkout.html": code_in(PAGE, "A form", "html")})
    shop.run("A form")
    shop.run("A single-page app")
    for path, heading in [("/spa", "A single-page app"), ("/device", "An app on a device")]:
        shop.app.add_url_rule(path, path, lambda heading=heading: APP.replace("RECIPE", code_in(PAGE, heading, "js")))
    with shop.serving():
        yield shop


@pytest.fixture
def shop(lossy):
    with shop_of(lossy.url) as shop:
        yield shop


@pytest.fixture
def form(shop, tab):
    tab.open(f"{shop.url}/checkout")
    tab.fill(sku="mug")
    return tab


@contextmanager
def readme_shop(service_url):
    provider, orders = Provider(), Orders()

    def insert_order(reference):
        return orders.insert(reference, current_user(), "mug")

    def form_page(token, notice=""):
        return f"<p>{notice}<form method=post><input type=hidden name=token value={token}><button>Order</button></form>"

    def post_with_retries(url, body):
        replies = (requests.post(url, json=body) for _ in range(50))
        return next(reply for reply in replies if reply.status_code < 500)

    shop = Recipe(service_url, current_user=current_user, uuid4=uuid4, post_with_retries=post_with_retries)
    shop.names |= {"insert_order": insert_order, "charge": lambda _: provider.charge("mug"), "form_page": form_page}
    shop.names |= {"order_page": lambda reference: orders.find(reference) and THANKS}
    shop.provider = provider
    shop.run("Protect a form with two calls", page="README.md")
    with shop.serving():
        yield shop


@on_any_store
@pytest.mark.parametrize("make_shop", [readme_shop, shop_of], ids=["README", "recipe"])
def test_every_form_is_one_order_through_a_double_click_and_a_restart(make_shop, servers, page):
    with make_shop(servers.url) as shop:
        used, waiting = Tab(page), Tab(page.context.new_page())
        for tab in (used, waiting):
            tab.open(f"{shop.url}/checkout")
            tab.run("(document.forms[0].sku ?? {}).value = 'mug'")
        duplicate = used.copy()
        duplicate.run("(document.forms[0].sku ?? {}).value = 'mug'")
        assert THANKS in used.double_click() and THANKS in used.reload()
        servers.restart()
        assert THANKS in duplicate.send()
        if servers.kind != "SQLite":
            assert AGAIN in waiting.send()
        assert THANKS in waiting.double_click()
        assert shop.provider.charges == ["mug", "mug"]


def test_a_used_form_shows_its_order_after_back_and_from_the_history(shop, form):
    address = form.address()
    assert THANKS in form.send()
    form.open(f"{shop.url}/spa")
    assert THANKS in form.open(address)
    form.open(f"{shop.url}/checkout")
    assert "teapot" in form.send(sku="teapot")
    assert "teapot" in form.back() and not form.has_a_form()
    assert shop.provider.charges == ["mug", "teapot"]


@pytest.mark.parametrize("is_lost", [False, True])
def test_a_second_tab_with_other_choices_is_told_so(shop, form, lossy, is_lost):
    other = form.copy()
    assert THANKS in form.send()
    if is_lost:
        lossy.lose_everything()
    assert "your changes were not ordered" in other.send(sku="teapot")
    assert shop.provider.charges == ["mug"]


def test_after_a_declined_card_the_same_form_is_ordered(shop, form):
    shop.provider.mishap = "declines"
    assert "was declined" in form.send() and form.field("sku") == "mug"
    shop.provider.mishap = None
    assert THANKS in form.send()
    assert shop.provider.charges == ["mug"]


def test_a_payment_in_doubt_is_not_made_again_even_after_the_session_has_ended(shop, form):
    other = form.copy()
    shop.provider.mishap = "times out"
    assert CHECKING in form.send()
    shop.provider.mishap = None
    assert CHECKING in form.reload()
    form.end_session()
    for text in (form.reload(), other.send(sku="mug")):
        assert ANOTHER_SESSION in text and "mug" not in text
    assert shop.provider.charges == ["mug"]


def test_a_form_that_outlives_its_session_needs_one_more_click(shop, form):
    form.end_session()
    assert AGAIN in form.send() and THANKS in form.send()
    assert shop.provider.charges == ["mug"]


@pytest.mark.parametrize("verbs", [["cancel"], ["consume"], ["consume", "complete"]])
def test_a_form_whose_token_was_spent_without_an_order_needs_one_more_click(shop, form, lossy, verbs):
    [cookie] = form.page.context.cookies()
    user = shop.app.session_interface.get_signing_serializer(shop.app).loads(cookie["value"])["user"]
    token = {"scope": "checkout", "subject": user, "token": form.field("token")}
    for verb in verbs:
        attempt = {} if verb == "cancel" else {"attempt": "a"}
        requests.post(f"{lossy.url}/tokens/{verb}", json=token | attempt).raise_for_status()
    assert AGAIN in form.send() and THANKS in form.send()
    assert shop.provider.charges == ["mug"]


def test_when_the_store_is_lost_during_the_charge_a_second_click_does_not_charge(shop, form, lossy):
    shop.provider.may_answer.clear()
    form.run(f"document.forms[0].target = 'another tab'; {CLICK}; document.forms[0].target = ''")
    wait_until(lambda: shop.provider.charges)
    lossy.lose_everything()
    assert CHECKING in form.send()
    shop.provider.may_answer.set()
    wait_until(lambda: THANKS in form.reload())
    assert shop.provider.charges == ["mug"]


def shows(page, state):
    expect(page.locator("#state")).to_have_text(state)


@on_any_store
def test_a_single_page_app_orders_once_through_a_reload_and_a_restart(servers, page):
    with shop_of(servers.url) as shop:
        page.goto(f"{shop.url}/spa")
        page.evaluate("openCheckout()")
        shows(page, "new")
        shop.provider.may_answer.clear()
        page.evaluate("void (sendOrder('mug'), sendOrder('mug'))")
        wait_until(lambda: shop.provider.charges)
        page.reload()
        page.evaluate("openCheckout()")
        shows(page, "being_checked")
        shop.provider.may_answer.set()
        page.evaluate("sendOrder('mug')")
        shows(page, "ordered")

        page.goto(f"{shop.url}/spa")
        page.evaluate("openCheckout()")
        servers.restart()
        for _click in range(2):
            page.evaluate("sendOrder('teapot')")
        shows(page, "ordered")
        assert shop.provider.charges == ["mug", "teapot"]


@on_any_store
def test_an_app_on_a_device_finishes_its_orders_after_it_and_the_store_were_restarted(servers, page):
    with shop_of(servers.url) as shop:
        page.goto(f"{shop.url}/device")
        references = [page.evaluate("openCheckout()") for _ in range(2)]
        page.evaluate("window.losesReplies = true")
        page.evaluate("reference => placeOrder(reference, 'mug').catch(() => {})", references[0])
        page.context.set_offline(True)
        page.evaluate("reference => placeOrder(reference, 'teapot').catch(() => {})", references[1])
        page.context.set_offline(False)
        assert shop.provider.charges == ["mug"] and page.evaluate("localStorage.length") == 2

        servers.restart()
        for _start in range(2):
            page.reload()
            page.evaluate("Promise.all([sendOutbox(), sendOutbox()])")
        assert shop.provider.charges == ["mug", "teapot"] and page.evaluate("localStorage.length") == 0
