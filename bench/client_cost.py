"""The CPU that a client or the middleware takes, against the same calls made by hand in its language."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from figures import Figure, ratio
from load import Plan, Run
from packages import build, install
from servers import Servers

SIZES = {"small": "a small result", "large": "500 KB"}


def clients(plan: Plan, servers: Servers) -> Iterator[Figure]:
    project, folder = servers.folder(), servers.folder()
    install(servers.folder(), project)
    classes = build(project, folder, "bench/clients")
    middleware = [sys.executable, "measure_middleware.py"]
    # Each has its command, and what follows the arguments that they share.
    programs = {
        "Python": ([sys.executable, "measure.py"], []),
        "async Python": ([sys.executable, "measure.py"], ["async"]),
        "Node": (["node", "measure.mjs"], []),
        "Go": (["./go-program"], []),
        "Java": (["java", "-cp", classes, "Measure"], []),
        "WSGI middleware": (middleware, ["wsgi"]),
        "ASGI middleware": (middleware, ["asgi"]),
        "Django middleware": (middleware, ["django"]),
    }
    for name, (command, rest) in programs.items():
        for size, result in SIZES.items():
            ways = {way: partial(measure, folder, command, [way, size, *rest]) for way in ("client", "bare")}
            runs = plan.interleave(dict(ways))
            for call, field in (("first run", "first_run_cpu_us"), ("duplicate", "duplicate_cpu_us")):
                yield ratio(f"{name}: CPU of a {call} with {result} ÷ bare calls", runs["client"], runs["bare"], field)


def measure(folder: Path, command: list[str], arguments: list[str]) -> Run:
    """Each run has a new store, so that large results do not pile up."""
    with Servers() as own:
        service = own.idemtoken(f"sqlite:{own.folder()}/bench.db")
        line = subprocess.check_output(
            [*command, f"http://127.0.0.1:{service.port}", *arguments],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(folder / "python")},
            timeout=120,
        )
    first_run, duplicate = map(float, line.split())
    return Run(first_run_cpu_us=first_run, duplicate_cpu_us=duplicate)
