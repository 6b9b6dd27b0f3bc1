"""What the list of open grants costs."""

import time
from collections.abc import Iterator

from figures import Figure, ratio
from load import Plan, fill
from servers import Server, Servers
from throughput import on_empty

SETTLED, OPEN = 1_000_000, 10_000


def tracking(plan: Plan, servers: Servers) -> Iterator[Figure]:
    redis = servers.redis()
    both = {flag: servers.idemtoken(redis.redis_url, RECORDS__TRACK_OPEN=flag) for flag in ("true", "false")}
    runs = plan.interleave({flag: on_empty(plan, server, [redis], workload=["timed"]) for flag, server in both.items()})
    yield ratio("claim+complete, tracked ÷ untracked", runs["true"], runs["false"])


def list_millis(plan: Plan, service: Server, query: dict[str, object]) -> list[float]:
    millis = []
    for _ in range(plan.rounds):
        started = time.monotonic()
        service.post("/grants/list", query)
        millis.append((time.monotonic() - started) * 1e3)
    return millis


def listing(plan: Plan, servers: Servers) -> Iterator[Figure]:
    redis = servers.redis()
    service = servers.idemtoken(redis.redis_url, AUTH__ANONYMOUS_ADMIN="true")
    fill(service, "timed", SETTLED)
    fill(service, "claims", OPEN)
    queries: dict[str, dict[str, object]] = {"100 open grants": {}, "a subject that has none": {"subject": "nobody"}}
    for name, query in queries.items():
        millis = list_millis(plan, service, query)
        yield Figure(f"ms to list {name}, with {SETTLED:,} settled and {OPEN:,} open", millis, 1)
    size = int(redis.cli("MEMORY", "USAGE", "idem:open", "SAMPLES", "0")) / int(redis.cli("ZCARD", "idem:open"))
    yield Figure("Redis bytes that an open grant adds to its record", [size], 0)


def cluster_listing(plan: Plan, _: Servers) -> Iterator[Figure]:
    for count in (20_000, 200_000):
        with Servers() as own:
            url = f"redis+cluster://127.0.0.1:{own.cluster()[0].port}"
            service = own.idemtoken(url, AUTH__ANONYMOUS_ADMIN="true")
            fill(service, "claims", count)
            millis = list_millis(plan, service, {"subject": "nobody"})
        yield Figure(f"ms to list a subject that has none, on a Cluster with {count:,} open", millis, 0)
