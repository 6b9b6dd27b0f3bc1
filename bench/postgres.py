"""PostgreSQL as the store, with its default settings, and a migration to it."""

import os
import re
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import launch
from figures import Figure, ratio
from load import Plan, Run, fill, wrk
from scale import FEW, MANY
from servers import BINARY, HERE, Servers


class Postgres:
    def __init__(self, servers: Servers) -> None:
        self.port, self.programs = launch.free_port(), Path(os.environ["POSTGRES_BIN"])
        servers.enter_context(launch.postgres(servers.folder(), self.port, stderr=subprocess.DEVNULL))

    def run(self, program: str, *arguments: str) -> str:
        command = [str(self.programs / program), "-h", "127.0.0.1", "-p", str(self.port), "-U", "postgres", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def database(self, name: str, template: str = "template1", port: int | None = None) -> str:
        """Makes it anew, and returns its URL, with a relay's port if one is given."""
        drop, create = f"DROP DATABASE IF EXISTS {name} WITH (FORCE)", f"CREATE DATABASE {name} TEMPLATE {template}"
        self.run("psql", "-c", drop, "-c", create, "-c", "CHECKPOINT")
        return f"postgres://postgres@127.0.0.1:{port or self.port}/{name}"


def claim_and_complete(plan: Plan, url: str, binary: Path = BINARY, connections: int = 64) -> Run:
    with Servers() as own:
        return wrk(own.idemtoken(url, binary), plan.seconds, connections, ["keys"])


def claim_and_complete_by_hand(plan: Plan, server: Postgres, port: int, connections: int) -> Run:
    server.database("run")
    table = "CREATE TABLE operations (key text PRIMARY KEY, state text, result json, expires_at timestamptz)"
    server.run("psql", "-d", "run", "-c", table)
    load = ["-c", str(connections), "-T", str(plan.seconds), "-f", str(HERE / "peers/claim_complete.sql")]
    report = server.run("pgbench", "-p", str(port), "-n", "-M", "prepared", *load, "run")
    return Run(rps=2 * float(re.findall(r"tps = ([\d.]+)", report)[0]))


def postgres_records(plan: Plan, servers: Servers) -> Iterator[Figure]:
    server = Postgres(servers)
    for count in (FEW, MANY):
        redis = servers.redis()
        with Servers() as until_filled:
            fill(until_filled.idemtoken(redis.redis_url), "timed", count)
        # Or the migration would wait this long itself, to be sure that the instance has stopped.
        time.sleep(10)
        command = [str(BINARY), "migrate", "--to", server.database(f"with_{count}")]
        started = time.monotonic()
        subprocess.run(command, env={"IDEMTOKEN__STORE__URL": redis.redis_url}, check=True, capture_output=True)
        migrated = int(redis.cli("DBSIZE")) / (time.monotonic() - started)
        redis.cli("FLUSHALL")
        server.run("psql", "-d", f"with_{count}", "-c", "VACUUM ANALYZE")
    yield Figure(f"records a second, migrating and verifying {MANY:,} from Redis to PostgreSQL", [migrated], 0)
    size = server.run("psql", "-d", f"with_{MANY}", "-Atc", "SELECT pg_total_relation_size('idemtoken.ledger')")
    yield Figure("PostgreSQL bytes for a record", [int(size) / MANY], 0)

    def on_a_copy(count: int) -> Run:
        return claim_and_complete(plan, server.database("run", f"with_{count}"))

    runs = plan.interleave({str(count): partial(on_a_copy, count) for count in (FEW, MANY)})
    yield ratio(f"throughput with {MANY:,} records ÷ with {FEW:,}, PostgreSQL", runs[str(MANY)], runs[str(FEW)])
