"""The most memory that large results take."""

import json
import time
import urllib.error
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from figures import Figure
from load import Plan
from postgres import Postgres
from servers import ATTEMPT, Server, Servers

CALLERS, KEYS_OF_EACH = 64, 6
RESULT = "x" * 1_000_000


def call(service: Server, path: str, body: dict[str, object]) -> None:
    """Repeats a call that the budget of memory turns away, as a client does."""
    for _ in range(1000):
        try:
            return service.post(path, body)
        except urllib.error.HTTPError as refusal:
            if json.load(refusal)["code"] == "already_completed":
                return
            if refusal.code != 503:
                raise
        except (urllib.error.URLError, ConnectionError):
            pass  # It may hang up on a large body before its 503 can be read.
        time.sleep(0.05)
    raise SystemExit(f"{path} was never served")


def complete_and_repeat(service: Server, first_sent_at: str, caller: int) -> None:
    for number in range(KEYS_OF_EACH):
        key: dict[str, object] = {"scope": "pay", "subject": caller, "key": f"{first_sent_at}-{number}"}
        call(service, "/keys/claim", key | {"attempt": ATTEMPT, "first_sent_at": first_sent_at})
        call(service, "/keys/complete", key | {"attempt": ATTEMPT, "result": RESULT})
        call(service, "/keys/claim", key | {"first_sent_at": first_sent_at})


def large_results(plan: Plan, _: Servers) -> Iterator[Figure]:
    for store in ("Redis", "PostgreSQL", "SQLite"):
        peaks = []
        for _round in range(plan.rounds):
            with Servers() as own, ThreadPoolExecutor(CALLERS) as callers:
                service = own.idemtoken(url_of(store, own), SERVER__THREADS="8")
                list(callers.map(partial(complete_and_repeat, service, service.time_of_a_new_key()), range(CALLERS)))
                peaks.append(service.peak_mib())
        yield Figure(f"most resident MiB with 8 threads, for {CALLERS} callers with results of 1 MB, {store}", peaks, 0)


def url_of(store: str, servers: Servers) -> str:
    if store == "Redis":
        return servers.redis().redis_url
    return Postgres(servers).database("run") if store == "PostgreSQL" else f"sqlite:{servers.folder()}/bench.db"
