"""Starts the service, Redis and the peers on loopback. Leaving the `with` ends them."""

import json
import os
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import launch
from launch import TARGET, free_port, wait_until

HERE = Path(__file__).resolve().parent
BINARY = TARGET / "release/idemtoken"
ATTEMPT = "the-only-attempt"
ALWAYS = ("--appendonly", "yes", "--appendfsync", "always")


@dataclass
class Server:
    port: int
    pid: int
    wrk_args: list[str] = field(default_factory=list)

    def cpu_seconds(self) -> float:
        """Counts its child processes too: nginx does its work in them."""
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()
        stats = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in [self.pid, *children]]
        return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")

    def resident_mib(self) -> float:
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20

    def peak_mib(self) -> float:
        return int(Path(f"/proc/{self.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024

    def post(self, path: str, body: dict[str, object]) -> None:
        url, headers = f"http://127.0.0.1:{self.port}{path}", {"Content-Type": "application/json"}
        urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers), timeout=10).close()

    def time_of_a_new_key(self) -> str:
        """After a flush, a key is forgotten if it is older than the service's first look at the store."""
        self.post("/keys/status", {"scope": "pay", "subject": "42", "key": "any", "first_sent_at": time.time()})
        time.sleep(0.01)
        return str(int(time.time() * 1000))

    def cli(self, *words: str) -> str:
        return subprocess.run(["redis-cli", "-p", str(self.port), *words], capture_output=True, text=True).stdout

    def info(self, name: str) -> str:
        return self.cli("INFO").partition(f"\n{name}:")[2].partition("\n")[0].strip()

    @property
    def redis_url(self) -> str:
        return f"redis://127.0.0.1:{self.port}"


class Servers(ExitStack):
    # A command that runs the service and Redis, such as a profiler.
    runner: Sequence[str] = ()

    def folder(self) -> Path:
        # Not the system's temporary folder, which may be in memory, where fsync is free.
        return Path(self.enter_context(tempfile.TemporaryDirectory(dir=TARGET)))

    def redis(self, *options: str, folder: Path | None = None) -> Server:
        port, settings = free_port(), ["--repl-diskless-sync-delay", "0", *options]
        started = launch.redis(folder or self.folder(), port, settings, self.runner, stdout=subprocess.DEVNULL)
        redis = Server(port, self.enter_context(started).pid)
        wait_until(lambda: redis.info("loading") == "0")
        return redis

    def replica(self, primary: Server) -> None:
        self.redis("--replicaof", "127.0.0.1", str(primary.port))
        wait_until(lambda: "state=online" in primary.cli("INFO"))
        time.sleep(1.5)  # A new replica is sent writes only after its first acknowledgement.

    def cluster(self) -> list[Server]:
        nodes = [self.redis("--cluster-enabled", "yes", "--cluster-port", str(free_port())) for _ in range(3)]
        nodes[0].cli("--cluster", "create", *(f"127.0.0.1:{node.port}" for node in nodes), "--cluster-yes")
        wait_until(lambda: all("cluster_state:ok" in node.cli("CLUSTER", "INFO") for node in nodes))
        return nodes

    def idemtoken(self, store_url: str, binary: Path = BINARY, /, **more: str) -> Server:
        port = free_port()
        started = launch.service(
            [*self.runner, binary], port, {"STORE__URL": store_url, **more}, stderr=subprocess.DEVNULL
        )
        return Server(port, self.enter_context(started).pid)

    def relay(self, server_port: int) -> Server:
        port = free_port()
        started = launch.running([TARGET / "relay", str(port), str(server_port)], {}, lambda: launch.listens(port))
        return Server(port, self.enter_context(started).pid)

    def peer(self, name: str, redis: Server, wait: bool = False) -> Server:
        port, folder = free_port(), self.folder()
        command = [str(HERE / "peers/peer.sh"), name, str(port), str(redis.port), str(folder)]
        env, quiet = {"WORKERS": "2", "WAIT": str(int(wait))}, subprocess.DEVNULL
        started = launch.running(command, env, lambda: launch.listens(port), stdout=quiet, stderr=quiet)
        peer = Server(port, self.enter_context(started).pid)
        if name == "webdis":
            peer.wrk_args = ["webdis", *(folder / "shas").read_text().split()]
        return peer
