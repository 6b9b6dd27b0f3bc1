"""No reply is replayed whose work did not commit, under gunicorn and uvicorn, with workers killed."""

import os
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psycopg
import pytest
import requests
from apps import PYTHONPATH
from conftest import idemtoken
from launch import free_port, running, wait_until

UVICORN = "uvicorn --no-access-log --workers 2 --port {port} --factory apps.committing:"
GUNICORN = "gunicorn --bind 127.0.0.1:{port} apps.committing:with_django() "
SERVERS = {
    "plain": UVICORN + "with_fastapi",
    "async": UVICORN + "with_fastapi",
    "sync": UVICORN + "with_fastapi",
    "asgi": UVICORN + "with_django",
    "token": GUNICORN + "--workers 2 --threads 4",
    "user": GUNICORN + "--workers 2",
    "unshared": GUNICORN + "--workers 2",
    "wrapped": GUNICORN + "--workers 1",
}
TABLES = """CREATE TABLE amounts (cents integer PRIMARY KEY); INSERT INTO amounts VALUES (5);
            CREATE TABLE orders (id serial, cents integer REFERENCES amounts DEFERRABLE INITIALLY DEFERRED)"""


class Api:
    def __init__(self, url, database, runs):
        self.url, self.database, self.key, self.path = url, database, None, "/orders"
        self.runs = lambda: runs.read_text().count(self.key)
        runs.touch()

    def new_key(self):
        self.key = uuid.uuid4().hex
        self.database.execute("DELETE FROM orders")

    def __call__(self, mishap=None, files=None, **headers):
        headers = {"Idempotency-Key": self.key, "Authorization": "Token secret", "Mishap": mishap} | headers
        with suppress(requests.ConnectionError):
            return requests.post(self.url + self.path, headers=headers, files=files)

    def retried(self):
        replies = []
        wait_until(lambda: replies.append(self()) or replies[-1] is not None and replies[-1].status_code != 409)
        return replies[-1]

    def orders(self):
        return [order for (order,) in self.database.execute("SELECT id FROM orders")]


@contextmanager
def serving(kind, postgres, folder, store=None, isolation="read committed"):
    port = free_port()
    with (
        idemtoken(folder, STORE__URL=store or postgres) as service,
        psycopg.connect(postgres, autocommit=True) as database,
    ):
        database.execute(TABLES)
        database.execute(f"ALTER DATABASE {database.info.dbname} SET default_transaction_isolation = '{isolation}'")
        env = {"PYTHONPATH": PYTHONPATH, "SERVICE": service, "DATABASE": postgres}
        env |= {"KIND": kind, "RUNS": f"{folder}/runs"}
        if "django" in SERVERS[kind]:
            subprocess.run([sys.executable, "-m", "apps.committing"], env=os.environ | env, check=True)
        api = Api(f"http://127.0.0.1:{port}", database, folder / "runs")
        with running(SERVERS[kind].format(port=port).split(), env, lambda: requests.get(api.url).status_code == 404):
            api.new_key()
            yield api


@pytest.mark.parametrize("kind", ["async", "sync", "token", "user", "asgi"])
def test_whatever_goes_wrong_the_retry_gets_the_one_order(kind, postgres, tmp_path):
    with serving(kind, postgres, tmp_path) as api:
        for mishap in ("fails to commit", "raises after its write", "dies after its write", "dies after its commit"):
            api.new_key()
            first = api(mishap)
            assert first is None or first.status_code == 500, mishap
            assert len(api.orders()) == (mishap == "dies after its commit")
            again = api.retried()
            assert (again.status_code, [again.json()]) == (201, api.orders()), mishap

        api.new_key()
        with ThreadPoolExecutor(6) as pool:
            upload = {"scan": b"x" * 3_000_000}
            assert [reply.json() for reply in pool.map(lambda _: api(files=upload), range(6))] == api.orders() * 6
        assert kind != "token" or api(Authorization=None).status_code == 401


def test_without_a_shared_transaction_no_success_is_replayed_that_did_not_commit(postgres, tmp_path):
    with serving("plain", postgres, tmp_path) as api:
        api("fails to commit")
        assert (api.retried().json()["code"], api.orders()) == ("handler_failed", [])
        api.new_key()
        api("dies after its write")
        wait_until(lambda: api() is not None)
        assert (api().status_code, api.orders()) == (409, [])


@pytest.mark.parametrize("kind", ["async", "sync"])
def test_a_background_task_runs_after_the_shared_commit_and_the_reply(kind, postgres, tmp_path):
    with serving(kind, postgres, tmp_path) as api:

        def is_task_running():
            return bool(api.database.execute("SELECT FROM amounts WHERE cents = 6").rowcount)

        assert (api("fails to commit", Task="yes").status_code, api.orders(), is_task_running()) == (500, [], False)
        api.new_key()
        assert [api("is busy", Task="yes").status_code for _ in range(2)] == [429, 429]
        assert not is_task_running()
        for mishap in (None, "raises in its task", "dies in its task"):
            api.new_key()
            first = api(mishap, Task="yes")
            wait_until(is_task_running)
            assert [first.json(), api().json()] == api.orders() * 2
            api.database.execute("INSERT INTO amounts VALUES (7)")
            wait_until(lambda: not is_task_running())
            assert ([api.retried().json()], api.runs()) == (api.orders(), 1)


def test_an_account_function_that_uses_the_orm_gets_over_a_dead_connection(postgres, tmp_path):
    with serving("wrapped", postgres, tmp_path) as api:
        assert [api().status_code, api().status_code] == [201, 201]
        others = "datname = current_database() AND pid <> pg_backend_pid() AND application_name <> 'idemtoken'"
        api.database.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")
        assert api().status_code == 201


@pytest.mark.parametrize(("kind", "path"), [("unshared", "/orders"), ("token", "/charges")])
def test_a_django_view_that_is_not_shared_runs_at_most_once_and_as_without_a_key(kind, path, postgres, tmp_path):
    with serving(kind, postgres, tmp_path) as api:
        api.path = path
        assert [api().status_code, api().status_code, api.runs()] == [201, 201, 1]
        api.new_key()
        assert [api("raises after its write").status_code, api().status_code, api.runs()] == [500, 500, 1]
        api.new_key()
        api("dies after its write")
        wait_until(lambda: api() is not None)
        assert (api().status_code, api.runs()) == (409, 1)


@pytest.mark.parametrize("kind", ["token", "async", "sync"])
def test_with_the_store_in_another_database_no_handler_runs(kind, postgres, postgres_server, tmp_path):
    # As after `idemtoken migrate`: the schema stays behind.
    with idemtoken(tmp_path, STORE__URL=postgres):
        pass
    with serving(kind, postgres, tmp_path, store=f"{postgres_server}/postgres") as api:
        assert [api().status_code, api().status_code, api.runs()] == [500, 500, 0]


@pytest.mark.parametrize("kind", ["token", "async"])
def test_a_slow_handler_works_at_repeatable_read(kind, postgres, tmp_path):
    with serving(kind, postgres, tmp_path, isolation="repeatable read") as api:
        first, again = api("is slow after its write"), api()
        assert (first.status_code, [again.json()], api.runs()) == (201, api.orders(), 1)
