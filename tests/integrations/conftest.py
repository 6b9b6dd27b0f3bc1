import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import requests

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(command, env, is_ready):
    process = subprocess.Popen(command, env=os.environ | env)
    try:
        for _ in range(3000):
            assert process.poll() is None
            with suppress(OSError):
                if is_ready():
                    break
            time.sleep(0.1)
        yield
    finally:
        process.terminate()
        process.wait()


@contextmanager
def idemtoken(folder, env=None, **settings):
    address = f"127.0.0.1:{free_port()}"
    defaults = {"SERVER__LISTEN": address, "SERVER__SHUTDOWN_DELAY": "0s", "STORE__URL": f"sqlite:{folder}/test.db"}
    env = (env or {}) | {f"IDEMTOKEN__{name}": value for name, value in (defaults | settings).items()}
    with running([TARGET / "debug/idemtoken"], env, lambda: requests.get(f"http://{address}/readyz").ok):
        yield f"http://{address}"


@pytest.fixture
def service(tmp_path):
    with idemtoken(tmp_path) as url:
        yield url


@pytest.fixture(scope="session")
def shop():
    """Started with the command that its users run."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with running([ROOT / "examples/shop/run"], {"SHOP_PORT": str(port)}, lambda: requests.get(url).ok):
        yield url
