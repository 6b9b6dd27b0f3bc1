"""The checkout in the README, under PHP's own server and in Chromium, on a Redis that keeps nothing."""

import os
import re
import signal
from contextlib import contextmanager

import pytest
import requests
from launch import free_port, listens, running, wait_until
from packages import code_in
from shopping import BACK, CLICK

# It takes no key, so each call with a good card is a charge.
PROVIDER = """function charge(string $card, string $item): bool {
    if ($card === 'empty') return false;
    file_put_contents(__DIR__ . '/charges', "$item\n", FILE_APPEND);
    usleep(400000);
    while ($card === 'slow' && !file_exists(__DIR__ . '/answer')) usleep(20000);
    if ($card === 'times out') throw new Exception('no answer');
    if ($card === 'kills the worker') exit('Bad gateway');
    return true;
}"""
THANKS, CHECKING, AGAIN = "Thank you for ordering a mug.", "payment is being checked", "Please send this form again"


class Shop:
    def __init__(self, url, folder):
        self.url, self.folder = url, folder
        (folder / "charges").touch()

    def charges(self):
        return (self.folder / "charges").read_text().split()


@contextmanager
def shop_of(code, service_url, folder):
    code, count = re.subn(r"function charge\(.*?\n}", lambda _: PROVIDER, code, flags=re.DOTALL)
    assert count == 1
    (folder / "index.php").write_text(code.replace("http://127.0.0.1:8080", service_url))
    port, env = free_port(), {"PHP_CLI_SERVER_WORKERS": "8", "TMPDIR": str(folder)}
    command = ["php", "-d", f"session.save_path={folder}", "-S", f"127.0.0.1:{port}", "-t", folder]
    with running(command, env, lambda: listens(port), start_new_session=True) as php:
        try:
            yield Shop(f"http://127.0.0.1:{port}/", folder)
        finally:
            # PHP does not pass a signal on to its workers.
            os.killpg(php.pid, signal.SIGKILL)


def checkout():
    return code_in("README.md", "A whole checkout", "php")


@pytest.fixture
def shop(lossy, tmp_path, tab):
    with shop_of(checkout(), lossy.url, tmp_path) as shop:
        tab.open(shop.url)
        yield shop


def order_in_each_way(tab):
    assert tab.double_click() == THANKS
    assert tab.reload() == THANKS
    tab.back()
    assert tab.send() == THANKS


def test_a_double_click_a_reload_and_back_are_one_charge(shop, tab):
    order_in_each_way(tab)
    assert shop.charges() == ["mug"]


def test_where_consume_always_answers_200_each_of_them_charges(lossy, tmp_path, tab):
    always_granted = checkout().replace("$reply = idemtoken(", "$reply = ['state' => 'granted'] ?? idemtoken(")
    with shop_of(always_granted, lossy.url, tmp_path) as shop:
        tab.open(shop.url)
        order_in_each_way(tab)
        assert shop.charges() == ["mug"] * 4


def test_after_a_slip_or_a_declined_card_the_form_keeps_what_was_typed(shop, tab):
    assert "only a mug and a teapot" in tab.send(item='"<kettle>')
    assert tab.field("item") == '"<kettle>'
    assert "was declined" in tab.send(item="teapot", card="empty")
    assert (tab.field("item"), tab.field("card")) == ("teapot", "empty")
    assert tab.send(card="visa") == "Thank you for ordering a teapot."
    assert shop.charges() == ["teapot"]


@pytest.mark.parametrize("redis_is_killed", [False, True])
def test_back_with_a_changed_order_is_told_so_and_can_order_that_once(shop, tab, lossy, redis_is_killed):
    assert tab.send() == THANKS
    if redis_is_killed:
        lossy.lose_everything()
    tab.back()
    assert "has already ordered" in tab.send(item="teapot")
    assert "a teapot" in tab.send()
    tab.back()
    assert "a teapot" in tab.send()
    assert shop.charges() == ["mug", "teapot"]


@pytest.mark.parametrize("card", ["times out", "kills the worker"])
def test_after_a_payment_in_doubt_nothing_is_charged_again(shop, tab, lossy, card):
    assert (CHECKING if card == "times out" else "Bad gateway") in tab.send(card=card)
    tab.back()
    assert CHECKING in tab.send(card="visa")
    [grant] = requests.post(f"{lossy.url}/grants/list").json()["grants"]
    assert grant["token"] in tab.run("location.href")
    lossy.lose_everything()
    assert CHECKING in tab.reload()
    assert shop.charges() == ["mug"]


def test_when_redis_is_killed_during_the_charge_a_second_click_does_not_charge(shop, tab, lossy):
    tab.fill(card="slow")
    tab.run(f"document.forms[0].target = 'another tab'; {CLICK}; document.forms[0].target = ''")
    wait_until(shop.charges)
    lossy.lose_everything()
    assert CHECKING in tab.send()
    (shop.folder / "answer").touch()
    wait_until(lambda: tab.reload() == THANKS)
    assert shop.charges() == ["mug"]


def test_after_redis_is_killed_an_open_form_needs_one_more_click(shop, tab, lossy):
    lossy.lose_everything()
    assert AGAIN in tab.send(item="teapot")
    assert "a teapot" in tab.send()
    tab.back()
    # Chromium keeps no page whose cookie has since been set again.
    tab.leave(BACK)
    assert AGAIN in tab.send(item="teapot")
    assert "a teapot" in tab.send()
    assert shop.charges() == ["teapot"]
