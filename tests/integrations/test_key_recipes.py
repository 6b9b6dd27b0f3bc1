"""The recipes for a cart, a serial number, a queue consumer and a webhook."""

import multiprocessing
import os
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import requests
from callers import meddler
from conftest import open_grants
from idemtoken import NoEffect
from launch import wait_until
from recipes import Orders, Provider, Recipe
from restartable import DURABLE, on_any_store


class Table:
    """It has no UNIQUE column, so only the grant keeps work from running twice."""

    def __init__(self):
        self.provider = Provider()
        self.rows = self.provider.charges

    def add(self, *name):
        if not self.provider.charge(name):
            raise NoEffect("declined")
        return self.id_of(*name)

    def id_of(self, *name):
        return self.rows.index(name) + 1 if name in self.rows else None


def twice_at_once(call, *arguments):
    with ThreadPoolExecutor() as pool:
        return [run.result() for run in [pool.submit(call, *arguments) for _ in range(2)]]


def made_now(**fields):
    return SimpleNamespace(created_at=time.time(), **fields)


def checkout_of(service_url, provider):
    recipe = Recipe(service_url, orders=Orders(), charge=lambda cart: provider.charge(cart.id))
    recipe.run("A cart")
    return recipe.names["checkout"]


@on_any_store
def test_a_cart(servers):
    provider = Provider()
    checkout = checkout_of(servers.url, provider)
    paid, declined, untouched = (made_now(user=42, id=number, items="mug") for number in (1, 2, 3))
    assert twice_at_once(checkout, paid) == [1, 1]
    provider.mishap = "declines"
    with pytest.raises(NoEffect):
        checkout(declined)
    provider.mishap = None

    servers.restart()
    assert [twice_at_once(checkout, cart) for cart in (paid, declined, untouched)] == [[1, 1], [2, 2], [3, 3]]
    assert provider.charges == [1, 2, 3]


def test_a_cart_whose_charge_is_in_doubt_is_neither_charged_again_nor_shown_as_paid_after_a_loss(lossy):
    provider, cart = Provider(), made_now(user=42, id=1, items="mug")
    checkout = checkout_of(lossy.url, provider)
    provider.mishap = "times out"
    with pytest.raises(TimeoutError):
        checkout(cart)
    provider.mishap = None
    lossy.lose_everything()
    with pytest.raises(RuntimeError, match="in doubt"):
        checkout(cart)
    assert provider.charges == [1] and len(open_grants(lossy.url)) == 1


@pytest.fixture
def transfers(servers):
    table = Table()
    recipe = Recipe(servers.url, calling_service=lambda: "billing", move_money=lambda body: table.add(body["cents"]))
    recipe.run("A serial number between services")
    with recipe.serving():
        recipe.names["TRANSFERS"] = recipe.url
        recipe.run("A serial number between services", number=2)

        def send(serial, cents, timeout=30):
            return requests.put(f"{recipe.url}/transfers/{serial}", json={"cents": cents}, timeout=timeout)

        yield SimpleNamespace(send=send, give_up=recipe.names["give_up"], table=table)


@pytest.mark.parametrize("servers", DURABLE, indirect=True)
def test_a_serial_number(servers, transfers):
    provider = transfers.table.provider
    assert [reply.json()["result"] for reply in twice_at_once(transfers.send, "sent", 100)] == [1, 1]
    assert transfers.give_up("on-its-way") == {"state": "cancelled"}
    provider.may_answer.clear()
    with pytest.raises(requests.Timeout):
        transfers.send("slow", 200, timeout=0.2)
    wait_until(lambda: len(provider.charges) == 2)
    assert transfers.give_up("slow")["state"] == "granted"

    servers.restart()
    provider.may_answer.set()
    wait_until(lambda: transfers.give_up("slow").get("result") == 2)
    assert transfers.send("sent", 100).json() == {"state": "completed", "result": 1}
    assert transfers.send("sent", 101).status_code == 422
    assert transfers.send("on-its-way", 300).json() == {"code": "cancelled"}
    assert transfers.give_up("never-arrived") == {"state": "cancelled"}
    assert transfers.send("new", 400).json()["result"] == 3
    assert provider.charges == [(100,), (200,), (400,)]


@pytest.mark.parametrize("servers", ["ordinary Redis"], indirect=True)
def test_a_serial_number_is_refused_on_a_store_that_can_lose_writes(transfers):
    assert transfers.send("T-1", 100).json() == {"code": "first_sent_at_required"}
    assert transfers.table.rows == []


def consumer_of(service_url, table):
    recipe = Recipe(service_url, shipments=table, ship=lambda event: table.add(event.producer, event.id))
    recipe.run("A queue consumer")

    def is_acknowledged(event):
        acknowledged = []
        message = SimpleNamespace(event=event, acknowledge=lambda: acknowledged.append(1), retry_later=lambda: None)
        recipe.names["on_message"](message)
        return bool(acknowledged)

    return recipe, is_acknowledged


@on_any_store
def test_a_queue_consumer(servers):
    table = Table()
    _, is_acknowledged = consumer_of(servers.url, table)
    shipped, failed, backlog = (made_now(producer="orders", id=number) for number in (1, 2, 3))
    wait_until(lambda: any(twice_at_once(is_acknowledged, shipped)))
    table.provider.mishap = "declines"
    assert not is_acknowledged(failed)
    table.provider.mishap = None

    servers.restart()
    for event in (shipped, failed, backlog):
        wait_until(lambda event=event: all(twice_at_once(is_acknowledged, event)))
    assert table.rows == [("orders", 1), ("orders", 2), ("orders", 3)]


@pytest.mark.parametrize(("flushes", "state"), [(True, "completed"), (False, "granted")])
def test_a_worker_that_is_ended_after_its_task_records_it_only_with_flush(servers, flushes, state):
    event = made_now(producer="orders", id=1)

    def task(url):
        recipe, is_acknowledged = consumer_of(url, Table())
        if not flushes:
            recipe.names["idem"].flush = lambda: None
        os._exit(0 if is_acknowledged(event) else 1)

    with meddler(servers.url) as proxy:
        proxy.troubles, proxy.lasting_trouble = [None], "bad gateway"
        worker = multiprocessing.get_context("fork").Process(target=task, args=[proxy.url])
        worker.start()
        # The outage lasts for longer than `once` waits for its completion.
        worker.join(5 if flushes else 60)
        proxy.lasting_trouble = None
        worker.join()
    status = requests.post(f"{servers.url}/keys/status", json={"scope": "ship", "subject": "orders", "key": 1})
    assert (worker.exitcode, status.json()["state"]) == (0, state)


@on_any_store
def test_a_webhook(servers):
    table = Table()
    recipe = Recipe(servers.url, handled=table, handle=lambda account, event: table.add(account, event.id))
    recipe.names["verified_event"] = lambda _account, request: SimpleNamespace(**request.json)
    recipe.run("A webhook")
    event, later = vars(made_now(id=7001)), vars(made_now(id=7002))

    def is_taken(account, event):
        return recipe.app.test_client().post(f"/webhooks/{account}", json=event).status_code == 204

    for account in ("ann", "bob"):
        wait_until(lambda account=account: any(twice_at_once(is_taken, account, event)))

    servers.restart()
    for delivery in [("ann", event), ("bob", event), ("ann", later)]:
        wait_until(lambda delivery=delivery: all(twice_at_once(is_taken, *delivery)))
    assert table.rows == [("ann", 7001), ("bob", 7001), ("ann", 7002)]
