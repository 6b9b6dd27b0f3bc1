"""Instructions for a call, counted by callgrind. Unlike a rate, they show a change of a few percent."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from figures import Figure
from load import Plan, wrk
from servers import Server, Servers

SECONDS = 8


def counted_since_last_asked(server: Server, folder: Path) -> int:
    subprocess.run(["vgdb", f"--pid={server.pid}", "dump"], check=True, capture_output=True, timeout=60)
    [dump] = folder.glob(f"{server.pid}.*")
    count = int(re.findall(r"^summary: (\d+)", dump.read_text(), re.MULTILINE)[0])
    dump.unlink()
    return count


def instructions(_: Plan, servers: Servers) -> Iterator[Figure]:
    with Servers() as own:
        folder = servers.folder()
        own.runner = ["valgrind", "--quiet", "--tool=callgrind", f"--callgrind-out-file={folder}/%p"]
        redis = own.redis()
        both = {"the service": own.idemtoken(redis.redis_url, STORE__TIMEOUT="10s"), "Redis": redis}
        wrk(both["the service"], 2)
        loads = [
            ("a lone call", 1, []),
            ("a call under load", 64, []),
            ("a lone claim with first_sent_at", 1, ["claims"]),
        ]
        for load, connections, workload in loads:
            for server in both.values():
                counted_since_last_asked(server, folder)
            calls = wrk(both["the service"], SECONDS, connections, workload).calls
            for name, server in both.items():
                count = counted_since_last_asked(server, folder)
                yield Figure(f"instructions for {load}: {name}", [count / calls], 0)
