"""The checkout in the README, under PHP's own server, on a Redis that keeps nothing."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from launch import free_port, listens, running
from packages import code_in

# In place of the comment that says where the card is charged.
CHARGE = """
    usleep(300000);
    if (isset($_GET['dies'])) exit;
    file_put_contents(__DIR__ . '/charges', "$item\\n", FILE_APPEND);
"""
THANKS = "Thank you for ordering a mug."


class Shopper:
    def __init__(self, url, folder):
        self.url, self.folder = url, folder
        page = requests.get(url)
        self.cookies, self.form = page.cookies, hidden_fields(page.text)

    def send(self, item="mug", query=""):
        page = requests.post(f"{self.url}?{query}", self.form | {"item": item}, cookies=self.cookies).text
        self.form = hidden_fields(page) or self.form
        return page

    def charges(self):
        return (self.folder / "charges").read_text().split()


def hidden_fields(page):
    return dict(re.findall(r'type=hidden name=(\w+) value="(\w+)"', page))


@pytest.fixture
def shopper(lossy, tmp_path):
    code = code_in("README.md", "A whole checkout", "php").replace("http://127.0.0.1:8080", lossy.url)
    (tmp_path / "index.php").write_text(re.sub("// Charge the card here.*", lambda _: CHARGE, code))
    port, env = free_port(), {"PHP_CLI_SERVER_WORKERS": "4", "TMPDIR": str(tmp_path)}
    command = ["php", "-d", f"session.save_path={tmp_path}", "-S", f"127.0.0.1:{port}", "-t", tmp_path]
    with running(command, env, lambda: listens(port), start_new_session=True) as php:
        try:
            yield Shopper(f"http://127.0.0.1:{port}/", tmp_path)
        finally:
            # PHP does not pass a signal on to its workers.
            os.killpg(php.pid, signal.SIGKILL)


def test_a_double_click_is_one_order_and_two_thank_yous(shopper):
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(shopper.send, ["mug"] * 4)) == [THANKS] * 4
    assert shopper.charges() == ["mug"]


def test_a_form_that_fails_validation_can_be_sent_again(shopper):
    assert "We have a mug and a teapot" in shopper.send("kettle")
    assert (shopper.send(), shopper.charges()) == (THANKS, ["mug"])


@pytest.mark.parametrize("redis_is_killed", [False, True])
def test_back_with_a_changed_order_is_told_so_and_gets_a_new_form(shopper, lossy, redis_is_killed):
    assert shopper.send() == THANKS
    if redis_is_killed:
        lossy.lose_everything()
    assert shopper.send() == THANKS
    assert "has already ordered a mug" in shopper.send("teapot")
    assert "Thank you for ordering a teapot" in shopper.send("teapot")
    assert shopper.charges() == ["mug", "teapot"]


def test_a_dead_workers_order_is_placed_by_the_next_click(shopper):
    assert shopper.send(query="dies") == ""
    assert (shopper.send(), shopper.charges()) == (THANKS, ["mug"])


def test_after_redis_is_killed_an_open_form_needs_one_more_click(shopper, lossy):
    first_form = shopper.form
    lossy.lose_everything()
    assert "Please send this form again" in shopper.send()
    assert shopper.send() == THANKS
    shopper.form = first_form
    assert (shopper.send(), shopper.charges()) == (THANKS, ["mug"])
