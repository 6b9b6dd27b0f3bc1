"""How Python starts each server, for the tests and for the benchmark. Leaving a `with` ends the server."""

import os
import signal
import socket
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
NOBODY = 65534

Process = subprocess.Popen[bytes]
Command = Sequence[str | Path]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(holds: Callable[[], object], seconds: float = 90) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


@contextmanager
def running(
    command: Command,
    env: Mapping[str, str],
    is_ready: Callable[[], object],
    stop_signal: int = signal.SIGTERM,
    **options: Any,
) -> Iterator[Process]:
    process = subprocess.Popen(command, env={**os.environ, **env}, **options)

    def has_come_up() -> object:
        assert process.poll() is None, f"{command[0]} has ended"
        with suppress(OSError):
            return is_ready()
        return False

    try:
        # The demo shop builds and installs before it listens.
        wait_until(has_come_up, 600)
        yield process
    finally:
        process.send_signal(stop_signal)
        process.wait()


def service(
    command: Command, port: int, settings: Mapping[str, str], env: Mapping[str, str] | None = None, **options: Any
) -> AbstractContextManager[Process]:
    defaults = {"SERVER__LISTEN": f"127.0.0.1:{port}", "SERVER__SHUTDOWN_DELAY": "0s"}
    named = {f"IDEMTOKEN__{name}": value for name, value in {**defaults, **settings}.items()}

    def is_ready() -> bool:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/readyz", timeout=60):
            return True

    return running(command, {**(env or {}), **named}, is_ready, **options)


def redis(
    folder: Path, port: int, settings: Command = (), runner: Command = (), **options: Any
) -> AbstractContextManager[Process]:
    """It keeps nothing through a restart, unless `settings` say so."""
    place: Command = ["--bind", "127.0.0.1", "--port", str(port), "--dir", folder, "--save", ""]
    return running([*runner, "redis-server", *place, *settings], {}, lambda: listens(port), signal.SIGKILL, **options)


def postgres(folder: Path, port: int, **options: Any) -> AbstractContextManager[Process]:
    programs = Path(os.environ["POSTGRES_BIN"])
    # PostgreSQL refuses to run as root.
    user = NOBODY if os.getuid() == 0 else None
    os.chown(folder, user or -1, -1)
    initdb: Command = [programs / "initdb", "--no-sync", "-Upostgres", "-EUTF8", "--locale=C", folder]
    if not (folder / "PG_VERSION").exists():
        subprocess.run(initdb, user=user, cwd=folder, check=True, capture_output=True)
    command: Command = [programs / "postgres", "-D", folder, "-h", "127.0.0.1", "-p", str(port), "-k", ""]
    probe: Command = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port), "-Upostgres"]
    return running(command, {}, lambda: subprocess.call(probe) == 0, signal.SIGINT, user=user, cwd=folder, **options)
