"""Measures the release binary, with its default settings, and prints a Markdown table."""

import argparse
import os
import signal
from pathlib import Path

import client_cost
import connections
import instructions
import large_results
import open_grants
import postgres
import scale
import throughput
from chart import chart
from figures import Figure
from load import Plan
from servers import Servers

PARTS = {
    part.__name__: part
    for part in (
        connections.redis,
        connections.redis_fsync,
        connections.redis_relay,
        connections.postgres,
        connections.postgres_relay,
        connections.sqlite,
        instructions.instructions,
        throughput.peers,
        throughput.replica,
        throughput.many_connections,
        throughput.keys,
        throughput.cluster,
        open_grants.tracking,
        open_grants.listing,
        open_grants.cluster_listing,
        postgres.postgres_records,
        scale.records,
        scale.redis_bytes,
        scale.waiters,
        large_results.large_results,
        client_cost.clients,
        scale.soak,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of: {', '.join(PARTS)}; all by default")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=int, default=2, help="of one run")
    parser.add_argument("--soak-minutes", type=int, default=3)
    parser.add_argument("--connections", type=int, nargs="+", default=[1, 4, 16, 64], help="for the first six parts")
    parser.add_argument("--beside", type=Path, metavar="BINARY", help="another build to run in those parts")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="where to draw those parts, as SVG")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")

    # Ends the servers too, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    processor = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0].strip(" \t:")
    print(f"{os.cpu_count()} cores of {processor}\n\n| figure | median | spread |\n|---|--:|--:|")
    plan = Plan(options.rounds, options.seconds, options.soak_minutes, options.connections, options.beside)
    figures: list[Figure] = []
    for name in options.parts or PARTS:
        with Servers() as servers:
            for figure in PARTS[name](plan, servers):
                print(figure.row(), flush=True)
                figures.append(figure)
    if options.chart:
        options.chart.write_text(chart(figures))


if __name__ == "__main__":
    main()
