"""The on-call drill of docs/runbook.md: workers are killed, and their grants are found and settled."""

import multiprocessing
import os
import signal
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing, nullcontext
from functools import partial

import requests
from conftest import idemtoken, metric, open_grants
from launch import ROOT, wait_until

ORDERS = "CREATE TABLE orders (id INTEGER PRIMARY KEY, customer TEXT, operation TEXT, paid INTEGER)"


def place_order(url, database, identity, dies=None):
    family, verb = ("tokens", "consume") if "token" in identity else ("keys", "claim")
    holder = identity | {"attempt": str(uuid.uuid4())}
    requests.post(f"{url}/{family}/{verb}", json=holder).raise_for_status()
    if dies == "before its commit":
        os.kill(os.getpid(), signal.SIGKILL)
    with closing(sqlite3.connect(database)) as db, db:
        insert = "INSERT INTO orders (customer, operation, paid) VALUES (?, ?, TRUE)"
        order = db.execute(insert, [identity["subject"], name(identity)]).lastrowid
    if dies == "after its commit":
        os.kill(os.getpid(), signal.SIGKILL)
    requests.post(f"{url}/{family}/complete", json=holder | {"result": order}).raise_for_status()


def name(identity):
    return identity.get("token") or identity["key"]


def test_of_1000_orders_the_50_that_died_are_listed_and_settled(store_url, tmp_path):
    database = tmp_path / "orders.db"
    db = sqlite3.connect(database)
    db.execute(ORDERS)
    start = partial(idemtoken, tmp_path, STORE__URL=store_url)
    # SQLite takes only one instance.
    with start() as url, nullcontext(url) if store_url.startswith("sqlite:") else start() as other:
        died = []
        for number in range(1000):
            identity = {"scope": "checkout", "subject": f"user {number % 300 if number % 40 else -number - 1}"}
            is_token = number % 3
            identity |= (
                {"token": requests.post(f"{url}/tokens", json=identity).json()["token"]}
                if is_token
                else {"key": f"k{number}"}
            )
            if number % 20:
                place_order(url, database, identity)
                continue
            dies = "after its commit" if number % 40 else "before its commit"
            worker = multiprocessing.get_context("fork").Process(
                target=place_order, args=(url, database, identity, dies)
            )
            worker.start()
            worker.join()
            assert worker.exitcode == -signal.SIGKILL
            died.append((identity, dies))

        def listed():
            return [name(grant) for grant in open_grants(other)]

        assert listed() == [name(identity) for identity, _ in died] and len(died) == 50
        wait_until(lambda: metric(other, "open_grants") == 50)
        subprocess.run([sys.executable, ROOT / "examples/reconcile.py", other, database, "0"], check=True)
        assert listed() == []
        wait_until(lambda: metric(other, "open_grants") == metric(url, "oldest_open_grant_age_seconds") == 0)

        for identity, dies in died:
            if dies == "before its commit":
                place_order(url, database, identity)
            status = requests.post(f"{url}/{'tokens' if 'token' in identity else 'keys'}/status", json=identity).json()
            assert db.execute("SELECT operation FROM orders WHERE id = ?", [status["result"]]).fetchone() == (
                name(identity),
            )
        assert db.execute("SELECT count(*), count(DISTINCT operation) FROM orders").fetchone() == (1000, 1000)


def test_what_the_table_cannot_settle_is_left_open(service, tmp_path):
    database, identity = tmp_path / "orders.db", {"scope": "checkout", "subject": "ann"}
    replacement = requests.post(f"{service}/tokens", json=identity).json()["token"]
    with closing(sqlite3.connect(database)) as db, db:
        db.execute(ORDERS)
        db.execute("INSERT INTO orders VALUES (1, 'ann', 'unpaid', FALSE), (2, 'ann', 'an earlier token', TRUE)")
    for path, named in [("keys/claim", {"key": "unpaid"}), ("tokens/consume", {"token": replacement})]:
        requests.post(f"{service}/{path}", json=identity | named | {"attempt": str(uuid.uuid4())}).raise_for_status()
    said = subprocess.check_output([sys.executable, ROOT / "examples/reconcile.py", service, database, "0"], text=True)
    assert said.count("left open") == len(open_grants(service)) == 2
