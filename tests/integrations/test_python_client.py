"""What only the Python client has: database connections, and work that is started but not finished."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import psycopg2
import pytest
import requests
from conftest import idemtoken, wait_until
from idemtoken import AsyncIdemtoken, GrantLost, Idemtoken, NoEffect

OPERATION = {"scope": "pay", "subject": 42, "key": "k"}
INSERT = "INSERT INTO orders DEFAULT VALUES"


def with_a_connection(connect):
    def once(service, database, operation, finish):
        connection = connect(database)

        def work(_grant):
            connection.cursor().execute(INSERT)
            return finish()

        try:
            return Idemtoken(service).once(operation, work, connection=connection)
        finally:
            connection.close()

    return once


def with_an_async_connection(service, database, operation, finish):
    async def run():
        async def work(_grant):
            await connection.execute(INSERT)
            return finish()

        async with await psycopg.AsyncConnection.connect(database) as connection:
            return await AsyncIdemtoken(service).once(operation, work, connection=connection)

    return asyncio.run(run())


@pytest.mark.parametrize(
    "once",
    [with_a_connection(psycopg.connect), with_a_connection(psycopg2.connect), with_an_async_connection],
    ids=["psycopg", "psycopg2", "async psycopg"],
)
def test_the_order_and_its_completion_commit_together(postgres, tmp_path, once):
    def out_of_stock():
        raise NoEffect

    def stall_until_taken_over():
        time.sleep(1.2)
        return Idemtoken(service).once(OPERATION | {"key": "slow"}, lambda _: "the rival's").result

    def orders():
        return database.execute("SELECT count(*) FROM orders").fetchone()[0]

    with idemtoken(tmp_path, STORE__URL=postgres) as service, psycopg.connect(postgres, autocommit=True) as database:
        database.execute("CREATE TABLE orders (id serial)")
        with pytest.raises(NoEffect):
            once(service, postgres, OPERATION, out_of_stock)
        with pytest.raises(GrantLost):
            once(
                service,
                postgres,
                OPERATION | {"key": "slow", "lease_seconds": 1, "renew": False},
                stall_until_taken_over,
            )
        assert orders() == 0

        first, again = (once(service, postgres, OPERATION, lambda: {"name": "é'%s"}) for _ in range(2))
        assert (first.replayed, again.replayed, again.result, orders()) == (False, True, {"name": "é'%s"}, 1)

        first, again = (once(service, postgres, OPERATION | {"key": "big"}, lambda: "x" * 1_100_000) for _ in range(2))
        assert (len(first.result), first.result_kept, again.result_kept, orders()) == (1_100_000, False, False, 2)


def test_started_work_is_awaited_and_a_generator_is_refused(service):
    async def place_order():
        await asyncio.sleep(0.05)
        return 1001

    def never_runs(_grant):
        yield

    idem = Idemtoken(service)
    with pytest.raises(TypeError, match="generator"):
        idem.once(OPERATION, never_runs)
    assert idem.once(OPERATION, lambda _: place_order()).result == 1001
    with ThreadPoolExecutor() as pool:
        assert idem.once(OPERATION | {"key": "pool"}, lambda _: pool.submit(int, "1002")).result == 1002


def test_a_task_cancelled_before_its_work_leaves_no_open_grant(service):
    async def cancel_a_waiting_duplicate():
        holder = OPERATION | {"attempt": "first"}
        requests.post(f"{service}/keys/claim", json=holder).raise_for_status()
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(AsyncIdemtoken(service).once(OPERATION | {"wait_ms": 9000}, pytest.fail), 0.5)
        requests.post(f"{service}/keys/release", json=holder).raise_for_status()

    def second_attempt_has_released():
        status = requests.post(f"{service}/keys/status", json=OPERATION).json()
        return (status["state"], status["fence"]) == ("released", 2)

    asyncio.run(cancel_a_waiting_duplicate())
    wait_until(second_attempt_has_released)
