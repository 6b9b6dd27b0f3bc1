"""Each store on few and on many connections, beside what one would write by hand."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from figures import Figure, Point, ratio
from load import Plan, Run, wrk
from postgres import Postgres, claim_and_complete, claim_and_complete_by_hand
from servers import ALWAYS, BINARY, Server, Servers

OURS, BESIDE = "idemtoken", "the other build"


@dataclass
class Setup:
    name: str
    peer_name: str
    # Each makes one run, on that many connections. Ours also takes the binary.
    ours: Callable[[Path, int], Run]
    peer: Callable[[int], Run]


def compare(plan: Plan, setup: Setup) -> Iterator[Figure]:
    builds = {OURS: BINARY} | ({BESIDE: plan.beside} if plan.beside else {})
    for count in plan.connections:
        contenders = {name: partial(setup.ours, binary, count) for name, binary in builds.items()}
        runs = plan.interleave({**contenders, setup.peer_name: partial(setup.peer, count)})
        where, peer = f"{setup.name}, {count} at a time", runs[setup.peer_name]
        for name in builds:
            yield ratio(f"{where}: {name} ÷ {setup.peer_name}", runs[name], peer)
            if count == 1 and peer[0].p50_ms:
                yield ratio(f"{where}: median latency, {name} ÷ {setup.peer_name}", runs[name], peer, of="p50_ms")
        for name, its_runs in runs.items():
            point = None if name == BESIDE else Point(setup.name, name, count)
            yield Figure(f"{where}: calls a second, {name}", [run.rps for run in its_runs], 0, point)


def pairs(plan: Plan, start: Callable[[Servers, Server], Server], count: int, *options: str, relayed: bool) -> Run:
    """On servers of its own, so that no run meets what another has left."""
    with Servers() as own:
        redis = own.redis(*options)
        return wrk(start(own, own.relay(redis.port) if relayed else redis), plan.seconds, count)


def on_redis(plan: Plan, name: str, *options: str, relayed: bool = False) -> Setup:
    def ours(binary: Path, count: int) -> Run:
        return pairs(plan, lambda own, redis: own.idemtoken(redis.redis_url, binary), count, *options, relayed=relayed)

    def nginx(count: int) -> Run:
        return pairs(plan, lambda own, redis: own.peer("nginx", redis), count, *options, relayed=relayed)

    return Setup(name, "nginx+Lua", ours, nginx)


def on_postgres(plan: Plan, name: str, server: Postgres, port: int) -> Setup:
    def ours(binary: Path, count: int) -> Run:
        return claim_and_complete(plan, server.database("run", port=port), binary, count)

    return Setup(name, "a table by hand", ours, partial(claim_and_complete_by_hand, plan, server, port))


def redis(plan: Plan, _: Servers) -> Iterator[Figure]:
    return compare(plan, on_redis(plan, "Redis"))


def redis_fsync(plan: Plan, _: Servers) -> Iterator[Figure]:
    return compare(plan, on_redis(plan, "Redis with fsync", *ALWAYS))


def redis_relay(plan: Plan, _: Servers) -> Iterator[Figure]:
    return compare(plan, on_redis(plan, "Redis 1 ms away", relayed=True))


def postgres(plan: Plan, servers: Servers) -> Iterator[Figure]:
    server = Postgres(servers)
    return compare(plan, on_postgres(plan, "PostgreSQL", server, server.port))


def postgres_relay(plan: Plan, servers: Servers) -> Iterator[Figure]:
    server = Postgres(servers)
    return compare(plan, on_postgres(plan, "PostgreSQL 1 ms away", server, servers.relay(server.port).port))


def sqlite(plan: Plan, _: Servers) -> Iterator[Figure]:
    def ours(binary: Path, count: int) -> Run:
        with Servers() as own:
            return wrk(own.idemtoken(f"sqlite:{own.folder()}/bench.db", binary), plan.seconds, count)

    return compare(plan, Setup("SQLite", "nginx+Lua on Redis with fsync", ours, on_redis(plan, "", *ALWAYS).peer))
