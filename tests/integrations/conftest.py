import os
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serving(command, env, url):
    process = subprocess.Popen(command, env=os.environ | env)
    try:
        for _ in range(3000):
            assert process.poll() is None
            try:
                if requests.get(url, timeout=30).ok:
                    break
            except requests.ConnectionError:
                time.sleep(0.1)
        yield
    finally:
        process.terminate()
        process.wait()


@contextmanager
def idemtoken(folder, **settings):
    address = f"127.0.0.1:{free_port()}"
    settings |= {"SERVER__LISTEN": address, "SERVER__SHUTDOWN_DELAY": "0s", "STORE__URL": f"sqlite:{folder}/test.db"}
    env = {f"IDEMTOKEN__{name}": value for name, value in settings.items()}
    with serving([TARGET / "debug/idemtoken"], env, f"http://{address}/readyz"):
        yield f"http://{address}"


@pytest.fixture
def service(tmp_path):
    with idemtoken(tmp_path) as url:
        yield url


@pytest.fixture(scope="session")
def shop():
    """Started with the command that its users run."""
    port = free_port()
    with serving([ROOT / "examples/shop/run"], {"SHOP_PORT": str(port)}, f"http://127.0.0.1:{port}"):
        yield f"http://127.0.0.1:{port}"
