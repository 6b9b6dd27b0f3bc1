"""What happens with many records, many waiters and much time."""

import json
import os
import shutil
import socket
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from figures import Figure, ratio
from load import Plan, Run, fill, wrk
from servers import ATTEMPT, Server, Servers

FEW, MANY = 100_000, 1_000_000
WAITERS = 1000


def open_store(servers: Servers, store: str, folder: Path) -> tuple[Server, Server | None]:
    redis = servers.redis(folder=folder) if store == "Redis" else None
    return servers.idemtoken(redis.redis_url if redis else f"sqlite:{folder}/bench.db"), redis


def records(plan: Plan, servers: Servers) -> Iterator[Figure]:
    def on_a_copy(store: str, original: Path) -> Run:
        with Servers() as own:
            copy = shutil.copytree(original, own.folder() / "copy")
            os.sync()
            return wrk(open_store(own, store, copy)[0], plan.seconds)

    for store in ("Redis", "SQLite"):
        folders = {count: servers.folder() for count in (FEW, MANY)}
        for count, folder in folders.items():
            with Servers() as own:
                service, redis = open_store(own, store, folder)
                fill(service, "records", count)
                if redis:
                    redis.cli("SAVE")
        runs = plan.interleave({str(count): partial(on_a_copy, store, folder) for count, folder in folders.items()})
        yield ratio(f"throughput with {MANY:,} records ÷ with {FEW:,}, {store}", runs[str(MANY)], runs[str(FEW)])
    yield Figure("SQLite bytes for a record", [(folders[MANY] / "bench.db").stat().st_size / MANY], 0)


def redis_bytes(_: Plan, servers: Servers) -> Iterator[Figure]:
    for workload, name in (("live", "a subject's one live token"), ("records", "a record without a result")):
        redis = servers.redis()
        service = servers.idemtoken(redis.redis_url)
        empty = int(redis.info("used_memory"))
        fill(service, workload, MANY)
        time.sleep(5)  # Redis frees its outgrown hash tables in the background.
        yield Figure(
            f"Redis bytes for {name}", [(int(redis.info("used_memory")) - empty) / int(redis.cli("DBSIZE"))], 0
        )


def waiters(plan: Plan, servers: Servers) -> Iterator[Figure]:
    redis = servers.redis()
    one, other = servers.idemtoken(redis.redis_url), servers.idemtoken(redis.redis_url)
    delays = []
    for key in range(plan.rounds):
        identity: dict[str, object] = {"scope": "pay", "subject": 1, "key": key}
        other.post("/keys/claim", identity | {"attempt": ATTEMPT, "first_sent_at": other.time_of_a_new_key()})
        body = json.dumps(identity | {"wait_ms": 30_000})
        head = f"POST /keys/claim HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        waiting = [socket.create_connection(("127.0.0.1", one.port), timeout=40) for _ in range(WAITERS)]
        for waiter in waiting:
            waiter.sendall((head + body).encode())
        time.sleep(0.5 + key * 0.007)
        started = time.monotonic()
        other.post("/keys/complete", identity | {"attempt": ATTEMPT})
        if not all(b"already_completed" in waiter.recv(4096) for waiter in waiting):
            raise SystemExit("a waiter got a wrong reply")
        delays.append((time.monotonic() - started) * 1e3)
        for waiter in waiting:
            waiter.close()
    yield Figure(f"ms until the last of {WAITERS:,} waiters has a result from another instance", delays, 0)


def soak(plan: Plan, servers: Servers) -> Iterator[Figure]:
    redis = servers.redis()
    service = servers.idemtoken(redis.redis_url)
    resident = []
    for _ in range(plan.soak_minutes):
        redis.cli("FLUSHALL")
        wrk(service, 60)
        resident.append(service.resident_mib())
    yield Figure(f"resident MiB, after each of {plan.soak_minutes} minutes", resident, 1)
