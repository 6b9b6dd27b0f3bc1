"""examples/django_shop under gunicorn, on the PostgreSQL that idemtoken uses."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import requests
from conftest import idemtoken
from launch import ROOT, free_port, running


class Shopper:
    def __init__(self, url, database, env):
        self.url, self.database, self.env, self.http = url, database, env, requests.Session()
        self.cart = self.http.get(url).url

    def post(self, url, form, **headers):
        form = form | {"csrfmiddlewaretoken": self.http.cookies["csrftoken"]}
        return requests.post(url, form, headers=headers, cookies=self.http.cookies)

    def pay(self, card="good", **headers):
        return self.post(f"{self.cart}/pay", {"card": card}, **headers)

    def sql(self, statement):
        with psycopg.connect(self.database) as connection:
            connection.execute(statement)

    def orders_and_charges(self):
        with psycopg.connect(self.database) as connection:
            counts = "SELECT (SELECT count(*) FROM store_order), count(*) FROM store_payment WHERE status = 'paid'"
            return connection.execute(counts).fetchone()


@pytest.fixture
def shopper(postgres, tmp_path):
    address, database = f"127.0.0.1:{free_port()}", psycopg.conninfo.conninfo_to_dict(postgres)
    with idemtoken(tmp_path, STORE__URL=postgres) as service:
        env = {
            "PYTHONPATH": f"{ROOT}/clients/python/src:{ROOT}/examples/django_shop:{ROOT}/tests/integrations",
            "DJANGO_SETTINGS_MODULE": "apps.dying_django",
            "SHOP_SECRET": "for a test",
            "SHOP_IDEMTOKEN": service,
            "PGHOST": database["host"],
            "PGPORT": database["port"],
            "PGUSER": database["user"],
            "PGDATABASE": database["dbname"],
        }
        subprocess.run(["django-admin", "migrate", "--run-syncdb"], env=os.environ | env, check=True)
        command = [
            "gunicorn",
            "--bind",
            address,
            "--workers=2",
            "--threads=4",
            "django.core.wsgi:get_wsgi_application()",
        ]
        with running(command, env, lambda: requests.get(f"http://{address}/carts/0").status_code == 404):
            yield Shopper(f"http://{address}", postgres, env)


def is_confirmed(reply):
    return reply.status_code == 200 and "Order #" in reply.text


def test_many_tabs_are_one_order_and_one_charge(shopper):
    with ThreadPoolExecutor(6) as pool:
        assert all(map(is_confirmed, pool.map(shopper.pay, ["good"] * 6)))
    assert shopper.orders_and_charges() == (1, 1)


def test_a_paid_cart_shows_its_order_after_back(shopper, tab):
    tab.open(shopper.url)
    assert "was declined" in tab.send(card="empty")
    assert "is confirmed" in tab.send(card="good")
    for _ in range(2):
        assert "is confirmed" in tab.back() and not tab.has_a_form()
    assert shopper.orders_and_charges() == (1, 1)


def test_a_shopper_who_leaves_the_banks_page_can_pay_with_another_card(shopper, tab):
    tab.open(shopper.url)
    assert "Your bank asks" in tab.send(card="secure")
    bank = tab.copy()
    tab.back()
    tab.fill(card="good")
    assert "is confirmed" in tab.double_click()
    assert "is confirmed" in bank.leave("document.forms[0].approve.click()"), "the first payment was cancelled"
    assert shopper.orders_and_charges() == (1, 1)


@pytest.mark.parametrize("card", ["good", "secure"])
def test_a_payment_that_the_bank_has_approved_counts_even_if_the_shopper_did_not_return(shopper, card):
    shopper.pay("secure")
    shopper.sql("UPDATE store_payment SET status = 'paid'")
    assert is_confirmed(shopper.pay(card))
    assert shopper.orders_and_charges() == (1, 1)


def test_a_worker_that_dies_after_it_has_charged_the_second_card_leaves_one_charge(shopper):
    shopper.pay("secure")
    with pytest.raises(requests.ConnectionError):
        shopper.pay(Die="before the commit")
    assert is_confirmed(shopper.pay("secure"))
    assert shopper.orders_and_charges() == (1, 1)


def test_a_session_that_ends_at_the_bank_loses_no_order_and_asks_for_no_second_one(shopper):
    bank = shopper.pay("secure").url
    del shopper.http.cookies["sessionid"]
    for reply in (shopper.post(bank, {"approve": ""}), shopper.pay()):
        assert "please do not order again" in reply.text and "Order #" not in reply.text
    assert shopper.orders_and_charges() == (1, 1)


def test_a_declined_card_is_not_stored_as_the_result(shopper):
    declined = shopper.pay("empty")
    assert "was declined" in declined.text and "was declined" in shopper.pay("empty").text
    assert is_confirmed(shopper.pay())
    assert shopper.orders_and_charges() == (1, 1)


@pytest.mark.parametrize(("moment", "orders_left"), [("before the commit", 0), ("after the commit", 1)])
def test_a_dead_worker_leaves_one_order_and_one_charge(shopper, moment, orders_left):
    with pytest.raises(requests.ConnectionError):
        shopper.pay(Die=moment)
    assert shopper.orders_and_charges() == (orders_left, 1)
    shopper.sql("UPDATE store_cart SET cents = 2500")
    assert "for 1800 cents is confirmed" in shopper.pay("secure").text, "the first charge counts"
    assert shopper.orders_and_charges() == (1, 1)


def test_3d_secure_spans_two_requests(shopper):
    bank = shopper.pay("secure").url
    assert "/bank/" in bank and shopper.pay("secure").url == bank
    assert not is_confirmed(shopper.post(bank, {"refuse": ""}))

    second_try = shopper.pay("secure").url
    assert second_try != bank
    assert all(is_confirmed(shopper.post(second_try, {"approve": ""})) for _ in range(2))
    assert shopper.orders_and_charges() == (1, 1)


def test_a_repeat_after_the_store_has_lost_everything_is_one_order(shopper):
    assert is_confirmed(shopper.pay())
    shopper.sql("TRUNCATE idemtoken.ledger")
    assert is_confirmed(shopper.pay())
    assert shopper.orders_and_charges() == (1, 1)


def test_its_own_unit_tests_pass_on_the_stand_in(shopper):
    env = (
        os.environ | shopper.env | {"DJANGO_SETTINGS_MODULE": "store.settings", "SHOP_IDEMTOKEN": "http://127.0.0.1:1"}
    )
    run = subprocess.run(["django-admin", "test", "store", "--noinput"], env=env, capture_output=True, text=True)
    assert run.returncode == 0 and "Ran 3 tests" in run.stderr, run.stderr
