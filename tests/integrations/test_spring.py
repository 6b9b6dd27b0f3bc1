"""examples/spring, on Debian's Spring, Jetty and MariaDB."""

import getpass
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from glob import glob

import pytest
import requests
from callers import meddler
from launch import ROOT, free_port, listens, running
from packages import java_classes
from test_shop_failures import hidden_fields

JARS = ["spring3-*[a-w].jar", "jetty9-*[a-z].jar", "servlet-api.jar", "commons-logging.jar", "mariadb-java-client.jar"]


@pytest.fixture(scope="module")
def classes(tmp_path_factory, installed):
    folder = tmp_path_factory.mktemp("spring")
    jars = [jar for pattern in JARS for jar in glob(f"/usr/share/java/{pattern}")]
    path = ":".join([*jars, java_classes(installed), str(folder)])
    sources = [*ROOT.glob("examples/spring/*.java"), ROOT / "tests/integrations/apps/SpringShop.java"]
    subprocess.run(["javac", "-cp", path, "-d", folder, *sources], check=True)
    return path


@pytest.fixture(scope="module")
def mariadb(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("mariadb"), free_port()
    place = ["--no-defaults", f"--datadir={folder}", f"--user={getpass.getuser()}"]
    subprocess.run(["mariadb-install-db", *place], check=True, capture_output=True)
    options = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket", "--skip-grant-tables"]
    with running(["/usr/sbin/mariadbd", *place, *options], {}, lambda: listens(port)):
        yield port


class Shop:
    def __init__(self, classes, mariadb, service, stack):
        self.classes, self.mariadb, self.service, self.stack = classes, mariadb, service, stack
        schema = (ROOT / "examples/spring/schema.sql").read_text()
        self.sql(f"DROP DATABASE test; CREATE DATABASE test; USE test; {schema}")
        self.start()
        first_page = requests.get(f"{self.url}/checkout")
        self.path, self.form = first_page.request.path_url, hidden_fields(first_page)

    def start(self):
        port = free_port()
        self.url, database = f"http://127.0.0.1:{port}", f"jdbc:mariadb://127.0.0.1:{self.mariadb}/test"
        command = [
            "java",
            "-XX:TieredStopAtLevel=1",
            "-cp",
            self.classes,
            "SpringShop",
            str(port),
            self.service,
            database,
        ]
        self.stack.enter_context(running(command, {}, lambda: listens(port)))

    def sql(self, statements):
        command = ["mariadb", "--no-defaults", "-Nh127.0.0.1", f"-P{self.mariadb}", "test"]
        return subprocess.check_output(command, input=statements, text=True).strip()

    def submit(self, sku="mug", **headers):
        reply = requests.post(self.url + self.path, self.form | {"sku": sku}, headers=headers, allow_redirects=False)
        self.form, self.page = hidden_fields(reply) or self.form, reply.text
        return reply.status_code

    def has_one_order(self):
        return self.sql("SELECT count(*), (SELECT sum(units) FROM stock) FROM orders").split() == ["1", "499"]


@pytest.fixture
def shop(classes, mariadb, lossy):
    with meddler(lossy.url) as proxy, ExitStack() as stack:
        shop = Shop(classes, mariadb, proxy.url, stack)
        shop.proxy = proxy
        yield shop


def test_rollbacks_an_outage_a_double_click_and_a_loss_leave_one_order(shop, lossy):
    first_form = shop.form
    assert [shop.submit("teapot"), shop.submit("too long" * 20)] == [409, 409]
    shop.proxy.lasting_trouble = "bad gateway"
    assert (shop.submit(), shop.form) == (503, first_form)
    shop.proxy.lasting_trouble = None
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(shop.submit, ["mug"] * 4)) == [303] * 4
    lossy.lose_everything()
    assert shop.submit() == 303 and shop.has_one_order()


@pytest.mark.parametrize("is_lost", [False, True])
def test_a_dead_worker_leaves_one_order(shop, lossy, is_lost):
    with pytest.raises(requests.ConnectionError):
        shop.submit(Mishap="dies before")
    shop.start()
    if is_lost:
        lossy.lose_everything()
        assert shop.submit() == 409
    with pytest.raises(requests.ConnectionError):
        shop.submit(Mishap="dies after")
    shop.start()
    assert shop.submit() == 303 and shop.has_one_order()


def test_a_blank_result_and_a_lost_grant_get_no_500(shop, lossy):
    holder = {"scope": "checkout", "subject": "ann", "token": shop.form["token"], "attempt": "a"}
    for verb in ("consume", "complete"):
        requests.post(f"{lossy.url}/tokens/{verb}", json=holder).raise_for_status()
    assert shop.submit() == 409
    shop.proxy.troubles = [None, "not the holder"]
    assert [shop.submit(), shop.submit()] == [303, 303] and shop.has_one_order()


@pytest.mark.parametrize("is_lost", [False, True])
def test_a_used_form_shows_its_order_and_a_second_tab_with_other_choices_is_told_so(shop, tab, lossy, is_lost):
    shop.sql("UPDATE stock SET units = 5 WHERE sku = 'teapot'")
    tab.open(f"{shop.url}/checkout")
    address, other = tab.address(), tab.copy()
    assert "is for a mug" in tab.send()
    if is_lost:
        lossy.lose_everything()
    for go in (tab.back, lambda: tab.open(address)):
        assert "is for a mug" in go() and not tab.has_a_form()
    assert "your changes were not ordered" in other.send(sku="teapot")
    assert "is for a teapot" in other.send() and "is for a teapot" in other.back()
    assert shop.sql("SELECT sku FROM orders ORDER BY id").split() == ["mug", "teapot"]


def test_a_form_that_was_sent_is_no_second_order_for_another_user(shop):
    assert [shop.submit(), shop.submit(User="bob")] == [303, 303] and shop.has_one_order()
    text = requests.get(shop.url + shop.path, headers={"User": "bob"}).text
    assert "already sent in another session" in text and "mug" not in text


def test_once_inside_a_spring_transaction_is_refused_before_the_claim(shop):
    assert shop.submit(Mishap="outer transaction") == 500 and "inside a Spring transaction" in shop.page
    assert shop.submit() == 303 and shop.has_one_order()
