"""examples/php, under PHP's own server and in Chromium, on a Redis that keeps nothing."""

import os
import re
import signal
from contextlib import contextmanager

import pytest
from conftest import open_grants
from launch import ROOT, free_port, listens, running, wait_until
from shopping import BACK, CLICK, Tab

CODE = (ROOT / "examples/php/index.php").read_text()
# It takes no key, so each call with a good card is a charge.
PROVIDER = """function charge(string $reference, string $card, string $item): bool {
    if ($card === 'empty') return false;
    file_put_contents(__DIR__ . '/charges', "$item\n", FILE_APPEND);
    usleep(400000);
    while ($card === 'slow' && !file_exists(__DIR__ . '/answer')) usleep(20000);
    if ($card === 'times out') throw new Exception('no answer');
    if ($card === 'kills the worker') exit('Bad gateway');
    return true;
}"""
THANKS, CHECKING, AGAIN = "Order 1 is for a mug.", "payment is being checked", "Please send this form again"
ANOTHER_SESSION = "already sent in another session"


class Shop:
    def __init__(self, url, folder):
        self.url, self.folder = url, folder
        (folder / "charges").touch()

    def charges(self):
        return (self.folder / "charges").read_text().split()


@contextmanager
def shop_of(service_url, folder, code=CODE):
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


@pytest.fixture
def shop(lossy, tmp_path, tab):
    with shop_of(lossy.url, tmp_path) as shop:
        tab.open(shop.url)
        yield shop


def test_a_double_click_a_reload_and_a_second_tab_are_one_charge(shop, tab):
    other = tab.copy()
    assert all(THANKS in text for text in (tab.double_click(), tab.reload(), other.send()))
    assert shop.charges() == ["mug"]


def test_a_used_form_shows_its_order_after_back_and_from_the_history(shop, tab):
    first_address = tab.address()
    assert "was declined" in tab.send(card="empty")
    assert THANKS in tab.send(card="visa")
    for go in (tab.back, tab.back, lambda: tab.open(first_address)):
        assert THANKS in go() and not tab.has_a_form()
    tab.leave("document.links[0].click()")
    assert "Order 2 is for a mug" in tab.send()
    assert shop.charges() == ["mug", "mug"]


def test_no_store_alone_would_leave_a_used_form_in_the_browsers_memory(lossy, tmp_path, page):
    with shop_of(lossy.url, tmp_path, CODE.replace("onsubmit=", "title=")) as shop:
        tab = Tab(page)
        tab.open(shop.url)
        assert THANKS in tab.send()
        assert THANKS not in tab.leave(BACK) and tab.has_a_form()


def test_after_a_slip_or_a_declined_card_the_form_keeps_what_was_typed(shop, tab):
    assert "only a mug and a teapot" in tab.send(item='"<kettle>')
    assert tab.field("item") == '"<kettle>'
    assert "was declined" in tab.send(item="teapot", card="empty")
    assert (tab.field("item"), tab.field("card")) == ("teapot", "empty")
    assert "is for a teapot" in tab.send(card="visa")
    assert shop.charges() == ["teapot"]


@pytest.mark.parametrize("redis_is_killed", [False, True])
def test_a_second_tab_with_other_choices_is_told_so_and_can_order_those_once(shop, tab, lossy, redis_is_killed):
    other = tab.copy()
    assert THANKS in tab.send()
    if redis_is_killed:
        lossy.lose_everything()
    assert "had already ordered" in other.send(item="teapot")
    assert "is for a teapot" in other.send() and "is for a teapot" in other.back()
    assert shop.charges() == ["mug", "teapot"]


@pytest.mark.parametrize("card", ["times out", "kills the worker"])
def test_after_a_payment_in_doubt_nothing_is_charged_again(shop, tab, lossy, card):
    other_tabs = [tab.copy(), tab.copy()]
    assert (CHECKING if card == "times out" else "Bad gateway") in tab.send(card=card)
    [grant] = open_grants(lossy.url)
    assert grant["token"] in tab.address()
    lossy.lose_everything()
    assert CHECKING in other_tabs[0].send() and CHECKING in tab.reload()
    tab.end_session()
    assert ANOTHER_SESSION in tab.reload() and ANOTHER_SESSION in other_tabs[1].send()
    assert shop.charges() == ["mug"]


def test_another_session_sees_nothing_of_the_order(shop, tab):
    assert THANKS in tab.send()
    tab.end_session()
    text = tab.reload()
    assert ANOTHER_SESSION in text and "mug" not in text


def test_when_redis_is_killed_during_the_charge_a_second_click_does_not_charge(shop, tab, lossy):
    tab.fill(card="slow")
    tab.run(f"document.forms[0].target = 'another tab'; {CLICK}; document.forms[0].target = ''")
    wait_until(shop.charges)
    lossy.lose_everything()
    assert CHECKING in tab.send()
    (shop.folder / "answer").touch()
    wait_until(lambda: THANKS in tab.reload())
    assert shop.charges() == ["mug"]


def test_after_an_outage_and_a_restart_an_open_form_needs_one_more_click(servers, page, tmp_path):
    with shop_of(servers.url, tmp_path) as shop:
        tab = Tab(page)
        tab.open(shop.url)
        servers.stop_store()
        assert AGAIN in tab.send(item="teapot")
        servers.start_store()
        assert AGAIN in tab.send()
        assert "is for a teapot" in tab.send()
        assert shop.charges() == ["teapot"]
