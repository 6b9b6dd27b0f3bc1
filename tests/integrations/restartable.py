"""The service with its default settings, on a store that can be stopped cleanly and started again."""

import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import launch
import pytest
import requests
from launch import TARGET, free_port, listens, wait_until

DURABLE = ["durable Redis", "PostgreSQL", "SQLite"]
# The last saves when it is stopped, but would lose writes in a crash.
ANY = [*DURABLE, "ordinary Redis"]
on_any_store = pytest.mark.parametrize("servers", ANY, indirect=True)
REDIS_SETTINGS = {
    "durable Redis": ["--appendonly", "yes", "--appendfsync", "always"],
    "ordinary Redis": ["--save", "3600 1"],
}


class Restartable:
    def __init__(self, kind, folder):
        self.kind, self.folder, self.port, self.store_port = kind, folder, free_port(), free_port()
        self.url, self.store = f"http://127.0.0.1:{self.port}", ExitStack()

    def service(self, store_url):
        return launch.service([TARGET / "debug/idemtoken"], self.port, {"STORE__URL": store_url})

    def store_url(self):
        if self.kind == "PostgreSQL":
            return f"postgres://postgres@127.0.0.1:{self.store_port}/postgres"
        return f"redis://127.0.0.1:{self.store_port}"

    def start_store(self):
        if self.kind == "SQLite":
            server = self.service(f"sqlite:{self.folder}/idemtoken.db")
        elif self.kind == "PostgreSQL":
            server = launch.postgres(self.folder, self.store_port)
        else:
            server = launch.redis(self.folder, self.store_port, REDIS_SETTINGS[self.kind])
        self.store.enter_context(server)

    def stop_store(self):
        if self.kind in REDIS_SETTINGS:
            subprocess.run(["redis-cli", "-h", "127.0.0.1", "-p", str(self.store_port), "SHUTDOWN"], check=True)
            wait_until(lambda: not listens(self.store_port))
        self.store.close()

    def restart(self):
        self.stop_store()
        self.start_store()
        wait_until(lambda: requests.get(f"{self.url}/readyz").ok)


@contextmanager
def restartable(kind):
    # PostgreSQL's user cannot reach pytest's own folders.
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        servers = Restartable(kind, Path(folder))
        stack.enter_context(servers.store)
        servers.start_store()
        if kind != "SQLite":
            stack.enter_context(servers.service(servers.store_url()))
        yield servers
