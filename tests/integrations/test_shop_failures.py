"""The shop's process is killed, its database is busy, and its idemtoken forgets."""

import re
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
import requests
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
            self.form = self.form or hidden_fields(self.http.get(self.url))
            yield

    def order(self, way):
        item = {"sku": "mug", "quantity": 1}
        if way == "api":
            return requests.post(f"{self.url}/api/orders", json=item, headers={"Idempotency-Key": "k"})
        return self.http.post(f"{self.url}/orders", self.form | item)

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
        assert requests.post(f"{service}/grants/list", json={}).json()["grants"] == []
        assert shop.order(way).ok
    assert shop.paid_flags() == [True]


@pytest.mark.parametrize("way", ["form", "api"])
def test_a_resubmit_is_no_second_order_even_if_redis_has_lost_everything(lossy, tmp_path, way):
    shop = Shop(tmp_path)
    shop.die_while_paying(lossy.url, way)
    lossy.lose_everything()
    with shop.running(lossy.url):
        reply = shop.order(way)
        if "This form has expired" in reply.text:
            shop.form = hidden_fields(reply)
            reply = shop.order(way)
        assert reply.ok and shop.order(way).ok
    assert shop.paid_flags() == [True]


def test_a_changed_form_is_told_so_even_if_redis_has_lost_everything(lossy, tmp_path):
    shop = Shop(tmp_path)
    with shop.running(lossy.url):
        assert shop.order("form").ok
        lossy.lose_everything()
        teapot = {"sku": "teapot", "quantity": 1}
        changed = shop.http.post(f"{shop.url}/orders", shop.form | teapot)
        assert "your changes were not ordered" in changed.text
        assert (
            "confirmed: 1 × Iron teapot" in shop.http.post(f"{shop.url}/orders", hidden_fields(changed) | teapot).text
        )
