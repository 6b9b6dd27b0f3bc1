"""Runs wrk, and stops the benchmark on any wrong reply."""

import json
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from servers import HERE, Server


@dataclass
class Run:
    rps: float = 0
    p50_ms: float = 0
    p99_ms: float = 0
    finished: int = 0
    calls: int = 0
    server_cpu_us: float = 0
    redis_cpu_us: float = 0
    first_run_cpu_us: float = 0
    duplicate_cpu_us: float = 0

    @property
    def cpu_us(self) -> float:
        return self.server_cpu_us + self.redis_cpu_us


@dataclass
class Plan:
    rounds: int
    seconds: int
    soak_minutes: int
    connections: Sequence[int]
    beside: Path | None

    def interleave(self, contenders: dict[str, Callable[[], Run]]) -> dict[str, list[Run]]:
        """Each round starts with another contender, so that drift in the machine favours none."""
        names = list(contenders)
        runs: dict[str, list[Run]] = {name: [] for name in names}
        for number in range(self.rounds):
            for name in names[number % len(names) :] + names[: number % len(names)]:
                runs[name].append(contenders[name]())
        return runs


def wrk(
    server: Server, seconds: int, connections: int = 64, workload: Sequence[str] = (), redis: Sequence[Server] = ()
) -> Run:
    """Issue+consume pairs, or a workload of workloads.lua."""

    def cpu() -> tuple[float, float]:
        return server.cpu_seconds(), sum(node.cpu_seconds() for node in redis)

    if workload and workload[0] in ("timed", "claims"):
        workload = [workload[0], server.time_of_a_new_key(), *workload[1:]]
    script = HERE / ("workloads.lua" if workload else "pairs.lua")
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "10s", "-s", str(script)]
    command = ["wrk", *options, f"http://127.0.0.1:{server.port}", "--", *(workload or server.wrk_args)]
    before = cpu()
    output = subprocess.run(command, check=True, capture_output=True, text=True, timeout=seconds + 60).stdout
    after = cpu()
    result = json.loads(output.partition("RESULT ")[2])
    # When wrk stops, each connection may have one pair half done, and one more queued.
    if result["errors"] or not result["requests"] or result["issued"] - result["consumed"] > 2 * connections:
        raise SystemExit(f"wrong replies from {' '.join(command)}: {result}")
    server_cpu, redis_cpu = ((end - start) / result["requests"] * 1e6 for start, end in zip(before, after, strict=True))
    p50, p99 = result["p50_us"] / 1e3, result["p99_us"] / 1e3
    return Run(result["rps"], p50, p99, result["consumed"], result["requests"], server_cpu, redis_cpu)


def fill(server: Server, workload: str, count: int) -> None:
    for _ in range(300):
        count -= wrk(server, 2, workload=[workload, str(count)]).finished
        if count <= 0:
            return
    raise SystemExit("the store did not fill within ten minutes")
