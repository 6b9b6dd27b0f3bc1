"""examples/checkouts and the rest of each client's API, with the real packages, from outside the checkout."""

import os
import re
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone

import pytest
import requests
from callers import meddler
from conftest import open_grants
from launch import ROOT, wait_until
from packages import CLIENTS, build


@pytest.fixture(scope="module")
def commands(tmp_path_factory, installed):
    folder = tmp_path_factory.mktemp("shops")
    for example in (ROOT / "examples/checkouts").glob("?heckout.*"):
        # The tests' work is much shorter than the examples allow for.
        code, count = re.subn(r"(?i)(after_?seconds\W+)30", r"\g<1>2", example.read_text())
        assert count == 1
        (folder / example.name).write_text(code)
    classes = build(installed, folder, "tests/integrations/shops")
    return {
        "python": ["env", f"PYTHONPATH={installed}/python", sys.executable, folder / "shop.py"],
        "node": [os.environ["OLDEST_NODE"], "--no-warnings", folder / "shop.cjs"],
        "go": [folder / "go-program"],
        "java": ["java", "-XX:TieredStopAtLevel=1", "-cp", classes, "Shop"],
    }


class Cart:
    def __init__(self, command, url, folder):
        self.command, self.url, self.table = command, url, folder / uuid.uuid4().hex
        self.identity = {"scope": "pay", "subject": "42", "key": self.table.name}
        self.created_at = datetime.now(timezone.utc).isoformat()

    def __repr__(self):
        return str(self.command[-1])

    def __call__(self, scene="pays", url=None):
        command = [*self.command, url or self.url, self.table, self.created_at, scene]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=120).stdout.strip()

    def orders(self):
        return self.table.read_text().count("order") if self.table.exists() else 0

    def post(self, verb, **fields):
        return requests.post(f"{self.url}/keys/{verb}", json=self.identity | fields).json()


@pytest.fixture
def carts(commands, lossy, tmp_path):
    time.sleep(0.01)
    return [Cart(command, lossy.url, tmp_path) for command in map(commands.get, CLIENTS)]


def each(carts, scene):
    with ThreadPoolExecutor(len(carts)) as pool:
        return dict(zip(carts, pool.map(scene, carts), strict=True))


def all_say(carts, scene, expected):
    assert each(carts, scene if callable(scene) else lambda cart: cart(scene)) == dict.fromkeys(carts, expected)


def test_a_rollback_a_failing_find_a_double_click_and_a_loss_leave_one_order(carts, lossy):
    for scene in ("rolls back", "find fails"):
        all_say(carts, scene, "again")
        all_say(carts, "status", "released")
    all_say(carts * 2, "pays", "1001")
    lossy.lose_everything()
    all_say(carts, "status", "forgotten")
    all_say(carts, "bare", "replayed 1001")
    all_say(carts, "pays", "1001")
    all_say(carts, lambda cart: (cart.post("status")["result"], cart.orders()), (1001, 1))


@pytest.mark.parametrize("death", ["dies before", "dies after"])
def test_a_dead_workers_cart_waits_and_after_a_loss_is_one_order(carts, lossy, death):
    all_say(carts, death, "")
    all_say(carts, "pays", "again")
    assert len(open_grants(lossy.url)) == len(carts)
    lossy.lose_everything()
    all_say(carts, "pays", "1001")
    all_say(carts, Cart.orders, 1)


def test_issue_cancel_and_a_refusals_reason(carts, lossy):
    tokens = [cart("issue") for cart in carts * 2]
    statuses = [
        requests.post(f"{lossy.url}/tokens/status", json={"scope": "pay", "subject": 42, "token": token}).json()
        for token in tokens
    ]
    assert [status["state"] for status in statuses] == ["unknown"] * (len(tokens) - 1) + ["issued"], "max_live is 1"
    assert datetime.fromisoformat(statuses[-1]["expires_at"]).timestamp() > time.time() + 7000
    all_say(carts, f"bare {tokens[0]}", "token_invalid")
    all_say(carts, "cancel", "cancelled")
    all_say(carts, "bare", "cancelled")
    lossy.lose_everything()
    all_say(carts, f"bare {tokens[-1]}", "token_invalid void")
    all_say(carts, "cancel", "key_forgotten")
    all_say(carts, Cart.orders, 0)


def test_the_deadline_ends_the_tries_on_a_silent_service(carts):
    def tries(scene):
        def count(cart):
            with meddler(cart.url) as proxy:
                proxy.troubles = ["silence"] * 9
                return cart(scene, proxy.url), 9 - len(proxy.troubles) <= {"status": 2, "hurried": 1}[scene]

        return count

    for scene in ("status", "hurried"):
        all_say(carts, tries(scene), ("again", True))


def test_flush_waits_for_a_completion_before_the_process_is_ended(carts):
    def outage(cart):
        with meddler(cart.url) as proxy, ThreadPoolExecutor() as pool:
            proxy.troubles = [None] + ["bad gateway"] * 6
            pool.submit(cart, "flush", proxy.url)
            wait_until(lambda: not proxy.troubles)
        return cart.post("status")["state"]

    all_say(carts, outage, "completed")


def test_in_java_a_card_that_json_hides_is_a_part_of_the_fingerprint(carts):
    assert carts[-1]("cards").split() == ["ran", "replayed", "fingerprint_mismatch"] * 4
