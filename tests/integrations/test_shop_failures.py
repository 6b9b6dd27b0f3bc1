"""The shop's process is killed, its database is busy, and its idemtoken forgets."""

import re
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
import requests
from conftest import open_grants
from launch import ROOT, free_port, running, wait_until


class Shop:
    def __init__(self, folder):
        self.folder, self.port, self.http = folder, free_port(), requests.Session()
        self.url, self.form = f"http://127.0.0.1:{self.port}", None
        (folder / "secret").write_text("for a test")

    @contextmanager
    def running(self, service):
        command = ["flask", "--app", ROOT / "examples/shop/app.py", "run", "--port", str(self.port)]
        env = {"SHOP_DATA": str(self.folder), "SHOP_IDEMTOKEN": service}
        with running(command, env, lambda: requests.get(self.url).ok, signal.SIGKILL):
            self.form = self.form or self.http.get(self.url)
            yield

    def order(self, way):
        item = {"sku": "mug", "quantity": 1}
        if way == "api":
            return requests.post(f"{self.url}/api/orders", json=item, headers={"Idempotency-Key": "k"})
        return self.http.post(self.form.url, hidden_fields(self.form) | item)

    def database(self):
        return closing(sqlite3.connect(self.folder / "shop.db"))

    def paid_flags(self):
        with self.database() as db:
            return [paid for (paid,) in db.execute("SELECT paid FROM orders")]

    def die_while_paying(self, service, way):
        with ThreadPoolExecutor() as pool, self.running(service):
            pool.submit(self.order, way)
            wait_until(self.paid_flags)


def hidden_fields(page):
    return dict(re.findall(r'type="hidden" name="(\w+)" value="(\w+)"', page.text))


@pytest.mark.parametrize("way", ["form", "api"])
def test_a_repeat_finishes_the_order_of_a_worker_that_died(service, tmp_path, way):
    shop = Shop(tmp_path)
    shop.die_while_paying(service, way)
    with shop.running(service):
        assert shop.order(way).ok
    assert shop.paid_flags() == [True]


@pytest.mark.parametrize("way", ["form", "api"])
def test_a_busy_database_does_not_block_the_key(service, tmp_path, way):
    shop = Shop(tmp_path)
    with shop.running(service):
        with shop.database() as db:
            db.execute("BEGIN IMMEDIATE")
            assert shop.order(way).status_code == 503
        assert len(open_grants(service)) == 0
        assert shop.order(way).ok
    assert shop.paid_flags() == [True]


@pytest.mark.parametrize("way", ["form", "api"])
def test_a_resubmit_is_no_second_order_even_if_redis_has_lost_everything(lossy, tmp_path, way):
    shop = Shop(tmp_path)
    shop.die_while_paying(lossy.url, way)
    lossy.lose_everything()
    with shop.running(lossy.url):
        reply = shop.order(way)
        if "send this form again" in reply.text:
            shop.form = reply
            reply = shop.order(way)
        assert reply.ok and shop.order(way).ok
    assert shop.paid_flags() == [True]


def test_a_changed_form_is_told_so_even_if_redis_has_lost_everything(lossy, tmp_path):
    shop = Shop(tmp_path)
    with shop.running(lossy.url):
        assert shop.order("form").ok
        lossy.lose_everything()
        teapot = {"sku": "teapot", "quantity": 1}
        changed = shop.http.post(shop.form.url, hidden_fields(shop.form) | teapot)
        assert "your changes were not ordered" in changed.text
        assert "confirmed: 1 × Iron teapot" in shop.http.post(changed.url, hidden_fields(changed) | teapot).text


@pytest.mark.parametrize("is_paid", [False, True])
def test_a_form_that_was_sent_is_no_second_order_after_its_session_has_ended(service, tmp_path, is_paid):
    shop = Shop(tmp_path)
    shop.die_while_paying(service, "form")
    with shop.running(service):
        if is_paid:
            assert shop.order("form").ok
        shop.http.cookies.clear()
        for reply in (shop.order("form"), shop.http.get(shop.form.url)):
            assert "already sent in another session" in reply.text and not hidden_fields(reply)
    assert shop.paid_flags() == [is_paid]


def test_an_order_that_may_be_charged_stays_listed_until_it_is_finished(service, tmp_path):
    shop = Shop(tmp_path)
    with shop.running(service), ThreadPoolExecutor() as pool:
        with shop.database() as db:
            paying = pool.submit(shop.order, "form")
            wait_until(shop.paid_flags)
            db.execute("BEGIN IMMEDIATE")
            assert "not confirmed yet" in paying.result().text and len(open_grants(service)) == 1
        changed = shop.http.post(shop.form.url, hidden_fields(shop.form) | {"sku": "mug", "quantity": 2})
        assert "already sent as 1 × mug" in changed.text and len(open_grants(service)) == 1
        assert shop.order("form").ok and len(open_grants(service)) == 0
    assert shop.paid_flags() == [True]


def test_a_form_that_was_completed_with_no_order_needs_one_more_click(service, tmp_path):
    shop = Shop(tmp_path)
    with shop.running(service):
        assert shop.order("form").ok
        with shop.database() as db, db:
            db.execute("DELETE FROM orders")
        shop.form = shop.order("form")
        assert "send this form again" in shop.form.text and shop.order("form").ok
    assert shop.paid_flags() == [True]


def test_the_form_of_an_unfinished_order_has_its_choices(service, tmp_path):
    shop = Shop(tmp_path)
    shop.die_while_paying(service, "form")
    with shop.database() as db, db:
        db.execute("UPDATE orders SET sku = 'notebook', quantity = 7")
    with shop.running(service):
        text = shop.http.get(shop.form.url).text
    assert 'value="notebook" checked' in text and 'value="7"' in text
