import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import launch
import psycopg
import pytest
import requests
from launch import ROOT, TARGET, free_port, running, wait_until
from packages import build, install
from playwright.sync_api import expect, sync_playwright
from restartable import REDIS_SETTINGS, restartable
from shopping import Tab


@contextmanager
def idemtoken_with_only(env=None, **settings):
    """Every other setting has its default."""
    port = free_port()
    with launch.service([TARGET / "debug/idemtoken"], port, settings, env):
        yield f"http://127.0.0.1:{port}"


def idemtoken(folder, env=None, **settings):
    # The last three keep tests short: attempts like "a", keys with no time, and no admin's key.
    usual = {
        "STORE__URL": f"sqlite:{folder}/test.db",
        "FIELDS__ATTEMPT__MIN": "1",
        "STORE__ALLOW_KEY_LOSS": "true",
        "AUTH__ANONYMOUS_ADMIN": "true",
    }
    return idemtoken_with_only(env, **usual | settings)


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
    # The command installs into one folder, so pytest's workers take turns.
    with (TARGET / "shop.lock").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        with running([ROOT / "examples/shop/run"], env, lambda: requests.get(url).ok):
            fcntl.flock(turn, fcntl.LOCK_UN)
            yield url


def metric(url, name):
    return float(requests.get(f"{url}/metrics").text.partition(f"\nidemtoken_{name} ")[2].split()[0])


def open_grants(url):
    return requests.post(f"{url}/grants/list").json()["grants"]


class Redis:
    """It keeps nothing through a restart."""

    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), ExitStack()
        self.url = f"redis://127.0.0.1:{self.port}"

    def restart(self):
        self.process.close()
        self.process.enter_context(launch.redis(self.folder, self.port))


@contextmanager
def redis(folder):
    server = Redis(folder)
    with server.process:
        server.restart()
        yield server


@pytest.fixture
def lossy(tmp_path):
    """The service on such a Redis."""
    with redis(tmp_path) as store, idemtoken(tmp_path, STORE__URL=store.url) as url:

        def lose_everything():
            store.restart()
            wait_until(lambda: requests.get(f"{url}/readyz").ok)

        yield SimpleNamespace(url=url, lose_everything=lose_everything)


@pytest.fixture
def durable(tmp_path):
    """The service with its default settings, on a Redis that keeps what it has confirmed until it is emptied."""
    port = free_port()
    store = f"redis://127.0.0.1:{port}"

    def empty():
        subprocess.run(["redis-cli", "-h", "127.0.0.1", "-p", str(port), "FLUSHALL"], check=True)

    def resume():
        env = os.environ | {"IDEMTOKEN__STORE__URL": store}
        subprocess.run([TARGET / "debug/idemtoken", "resume"], env=env, check=True)

    with (
        launch.redis(tmp_path, port, REDIS_SETTINGS["durable Redis"]),
        idemtoken_with_only(STORE__URL=store) as url,
    ):
        yield SimpleNamespace(url=url, empty=empty, resume=resume)


@pytest.fixture
def servers(request):
    """The service on a store that can be restarted. A test can choose the kind of store."""
    with restartable(getattr(request, "param", "durable Redis")) as servers:
        yield servers


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """A project that has all four packages."""
    project = tmp_path_factory.mktemp("project")
    install(tmp_path_factory.mktemp("origin"), project)
    return project


@pytest.fixture(scope="session")
def drivers(tmp_path_factory, installed):
    """The command of each client's driver."""
    folder = tmp_path_factory.mktemp("drivers")
    classes = build(installed, folder, "tests/integrations/drivers")
    python = ["env", f"PYTHONPATH={installed}/python", sys.executable, folder / "drive.py"]
    return {
        "python": python,
        "async python": [*python, "async=yes"],
        "node": ["node", folder / "drive.mjs"],
        "go": [folder / "go-program"],
        "java": ["java", "-XX:TieredStopAtLevel=1", "-XX:ActiveProcessorCount=4", "-cp", classes, "Drive"],
    }


@pytest.fixture(scope="session")
def postgres_server():
    port = free_port()
    with tempfile.TemporaryDirectory() as folder, launch.postgres(Path(folder), port):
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
        with redis(tmp_path) as server:
            yield server.url


expect.set_options(timeout=30_000)


# Playwright keeps an event loop running in this thread, so it must end before another file calls asyncio.run.
@pytest.fixture(scope="module")
def launch_chromium():
    with sync_playwright() as playwright:
        yield partial(playwright.chromium.launch, executable_path=shutil.which("chromium"))


@pytest.fixture(scope="module")
def browser(launch_chromium):
    return launch_chromium(ignore_default_args=["--disable-back-forward-cache"])


@pytest.fixture(scope="module")
def browser_without_back_forward_cache(launch_chromium):
    return launch_chromium()


@pytest.fixture(params=["Back keeps the page", "Back fetches the page"])
def tab(request):
    keeps_pages = request.param == "Back keeps the page"
    browser = request.getfixturevalue("browser" if keeps_pages else "browser_without_back_forward_cache")
    with browser.new_context() as context:
        yield Tab(context.new_page())


@pytest.fixture
def page(browser, request):
    with browser.new_context(viewport={"width": 1000, "height": 700}) as context:
        page = context.new_page()
        yield page
        page.screenshot(path=TARGET / f"screenshots/{request.node.name}.png")
