import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pytest
import requests
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
NOBODY = 65534


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(command, env, is_ready, stop_signal=signal.SIGTERM, **options):
    process = subprocess.Popen(command, env=os.environ | env, **options)
    try:
        for _ in range(3000):
            assert process.poll() is None
            with suppress(OSError):
                if is_ready():
                    break
            time.sleep(0.1)
        yield process
    finally:
        process.send_signal(stop_signal)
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
def shop(tmp_path_factory):
    """Started with the command that its users run."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    env = {"SHOP_PORT": str(port), "SHOP_DATA": str(tmp_path_factory.mktemp("shop"))}
    with running([ROOT / "examples/shop/run"], env, lambda: requests.get(url).ok):
        yield url


def wait_until(holds):
    deadline = time.monotonic() + 90
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def metric(url, name):
    return float(requests.get(f"{url}/metrics").text.partition(f"\nidemtoken_{name} ")[2].split()[0])


@contextmanager
def redis(folder):
    port = free_port()
    with running(["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--dir", folder], {}, lambda: True):
        yield f"redis://127.0.0.1:{port}"


@pytest.fixture(scope="session")
def postgres_server():
    programs, port = Path(os.environ["POSTGRES_BIN"]), str(free_port())
    with tempfile.TemporaryDirectory() as folder:
        # PostgreSQL refuses to run as root.
        user = NOBODY if os.getuid() == 0 else None
        os.chown(folder, user or -1, -1)
        subprocess.run([programs / "initdb", "--no-sync", "-Upostgres", "-EUTF8", folder], user=user, check=True)
        command = [programs / "postgres", "-D", folder, "-h", "127.0.0.1", "-p", port, "-k", ""]
        probe = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", port, "-Upostgres"]
        with running(command, {}, lambda: subprocess.call(probe) == 0, signal.SIGINT, user=user):
            yield f"postgres://postgres@127.0.0.1:{port}"


@pytest.fixture
def postgres(postgres_server):
    """The URL of a new, empty database."""
    name = f"shop_{uuid.uuid4().hex}"
    with psycopg.connect(postgres_server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{postgres_server}/{name}"


@pytest.fixture(params=["sqlite", "redis"])
def store_url(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:{tmp_path}/store.db"
    else:
        with redis(tmp_path) as url:
            yield url


expect.set_options(timeout=30_000)


# Playwright keeps an event loop running in this thread, so it must end before another file calls asyncio.run.
@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, request):
    with browser.new_context(viewport={"width": 1000, "height": 700}) as context:
        page = context.new_page()
        yield page
        page.screenshot(path=TARGET / f"screenshots/{request.node.name}.png")
