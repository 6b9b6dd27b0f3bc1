"""Measures the release binary, with its default settings, and prints a Markdown table."""

import argparse
import os
import signal
from pathlib import Path

import client_cost
import instructions
import large_results
import open_grants
import postgres
import scale
import throughput
from figures import Figure, chart
from load import Plan
from servers import HERE, Servers

PARTS = {
    part.__name__: part
    for part in (
        instructions.instructions,
        throughput.peers,
        throughput.replica,
        throughput.fsync,
        throughput.connections,
        throughput.keys,
        throughput.cluster,
        open_grants.tracking,
        open_grants.listing,
        open_grants.cluster_listing,
        postgres.postgres,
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
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")

    # Ends the servers too, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    processor = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0].strip(" \t:")
    print(f"{os.cpu_count()} cores of {processor}\n\n| figure | median | spread |\n|---|--:|--:|")
    figures: list[Figure] = []
    for name in options.parts or PARTS:
        with Servers() as servers:
            for figure in PARTS[name](Plan(options.rounds, options.seconds, options.soak_minutes), servers):
                print(figure.row(), flush=True)
                figures.append(figure)
    if not options.parts:
        (HERE.parent / "docs/benchmark.svg").write_text(chart(figures))


if __name__ == "__main__":
    main()
