"""The service against its peers, on each kind of Redis."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import median

from figures import Figure, ratio
from load import Plan, Run, wrk
from servers import ALWAYS, ATTEMPT, Server, Servers

ORDERS_A_SECOND = 100_000
CALLS_AN_ORDER = 3


def on_empty(
    plan: Plan, server: Server, redis: Sequence[Server], connections: int = 64, workload: Sequence[str] = ()
) -> Callable[[], Run]:
    def run() -> Run:
        for node in redis:
            node.cli("FLUSHALL")
        return wrk(server, plan.seconds, connections, workload, redis)

    return run


def rate(name: str, runs: list[Run]) -> Figure:
    return Figure(f"calls a second, {name}", [run.rps for run in runs], 0)


def costs(name: str, runs: list[Run]) -> Iterator[Figure]:
    yield Figure(f"CPU µs a call, {name}: the service", [run.server_cpu_us for run in runs], 1)
    yield Figure(f"CPU µs a call, {name}: Redis", [run.redis_cpu_us for run in runs], 1)


def peers(plan: Plan, servers: Servers) -> Iterator[Figure]:
    redis = servers.redis()

    def on_new_webdis() -> Run:
        # A webdis that outlives a run's connections now and then gives the next run a wrong reply.
        with Servers() as own:
            return on_empty(plan, own.peer("webdis", redis), [redis])()

    contenders = {
        "idemtoken": on_empty(plan, servers.idemtoken(redis.redis_url), [redis]),
        "nginx+Lua": on_empty(plan, servers.peer("nginx", redis), [redis]),
        "webdis": on_new_webdis,
    }
    runs = plan.interleave(contenders)
    yield ratio("throughput ÷ webdis", runs["idemtoken"], runs["webdis"])
    for name in contenders:
        yield Figure(f"p99 ms, {name}", [run.p99_ms for run in runs[name]])
    yield ratio("CPU a call, with Redis's ÷ nginx+Lua's", runs["idemtoken"], runs["nginx+Lua"], of="cpu_us")
    yield from costs("pairs", runs["idemtoken"])


def replica(plan: Plan, servers: Servers) -> Iterator[Figure]:
    redis = servers.redis()
    servers.replica(redis)
    ours, nginx = servers.idemtoken(redis.redis_url, STORE__MIN_REPLICAS="1"), servers.peer("nginx", redis, wait=True)
    runs = plan.interleave({"ours": on_empty(plan, ours, [redis]), "nginx": on_empty(plan, nginx, [redis])})
    name = "nginx+Lua, waiting for one replica"
    yield ratio(f"throughput ÷ {name}", runs["ours"], runs["nginx"])
    yield rate("waiting for one replica", runs["ours"])


def many_connections(plan: Plan, servers: Servers) -> Iterator[Figure]:
    redis = servers.redis()
    both = {"ours": servers.idemtoken(redis.redis_url), "nginx": servers.peer("nginx", redis)}
    many = plan.interleave({name: on_empty(plan, server, [redis], 640) for name, server in both.items()})
    name = "nginx+Lua, 640 connections"
    yield ratio(f"throughput ÷ {name}", many["ours"], many["nginx"])
    yield Figure("p99 ms, 640 connections", [run.p99_ms for run in many["ours"]])


def keys(plan: Plan, _: Servers) -> Iterator[Figure]:
    def run(workload: str) -> Run:
        # Only a durable Redis takes keys without a time, and emptying it would pause them.
        with Servers() as own:
            ours = own.idemtoken(own.redis(*ALWAYS).redis_url)
            if workload == "hot":
                call: dict[str, object] = {"scope": "pay", "subject": "42", "key": "hot", "attempt": ATTEMPT}
                ours.post("/keys/claim", call)
                ours.post("/keys/complete", call | {"result": 1001})
            return wrk(ours, plan.seconds, workload=[workload])

    runs = plan.interleave({name: partial(run, name) for name in ("keys", "timed", "hot")})
    yield rate("claim+complete, appendfsync always", runs["keys"])
    yield rate("claim+complete with first_sent_at, appendfsync always", runs["timed"])
    yield ratio("claim+complete, with first_sent_at ÷ without", runs["timed"], runs["keys"])
    yield rate("duplicates on one hot key", runs["hot"])


def cluster(plan: Plan, servers: Servers) -> Iterator[Figure]:
    nodes = servers.cluster()
    ours = servers.idemtoken(f"redis+cluster://127.0.0.1:{nodes[0].port}")
    single = servers.redis()
    on_single = servers.idemtoken(single.redis_url)
    both = plan.interleave(
        {"cluster": on_empty(plan, ours, nodes, 256), "single": on_empty(plan, on_single, [single], 256)}
    )
    runs = both["cluster"]
    yield ratio("Redis's CPU a call, Cluster ÷ one Redis", runs, both["single"], of="redis_cpu_us")
    yield rate("Cluster of three", runs)
    service, redis = costs("Cluster", runs)
    yield from (service, redis)
    for name, cost in (("one-thread instances", service), ("shards", redis)):
        busy_cores = ORDERS_A_SECOND * CALLS_AN_ORDER * median(cost.samples) / 1e6
        yield Figure(
            f"projection: {name}, each half busy, for {ORDERS_A_SECOND:,} orders a second", [2 * busy_cores], 1
        )
