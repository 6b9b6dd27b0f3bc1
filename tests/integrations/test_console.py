"""/console in headless Chromium."""

import sqlite3
from base64 import b64encode
from contextlib import closing
from http.server import BaseHTTPRequestHandler

import pytest
import requests
from callers import serving
from conftest import idemtoken, metric
from launch import TARGET, wait_until
from playwright.sync_api import expect

HOSTILE = "<img src=x onerror=\"document.title='hacked'\">"
ADMIN_KEY, FULL_KEY = "an-admin-key-0123456789", "a-full-key-0123456789"


def claim(url, key, subject="42", api_key="", **more):
    body = {"scope": "checkout", "subject": subject, "key": key, "attempt": "a", **more}
    requests.post(
        f"{url}/keys/claim", json=body, headers={"Authorization": f"Bearer {api_key}".strip()}
    ).raise_for_status()


def status(url, key, subject="42"):
    return requests.post(f"{url}/keys/status", json={"scope": "checkout", "subject": subject, "key": key})


def rows(page):
    return page.locator("#grants tbody tr")


@pytest.fixture
def watched(page, service):
    """Fails the test if the page breaks its policy or asks anyone else for anything."""
    faults = []
    page.on("request", lambda request: request.url.startswith(service) or faults.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    yield page
    assert not faults


def test_it_lists_filters_and_pages(watched, service):
    for number in range(4):
        identity = {"scope": "checkout", "subject": f"user-{4211 + 37 * number}"}
        token = requests.post(f"{service}/tokens", json=identity).json()["token"]
        requests.post(f"{service}/tokens/consume", json=identity | {"token": token, "attempt": "a"})
    claim(service, "payout-2027-0142", lease_seconds=600)
    watched.goto(f"{service}/console")
    expect(rows(watched)).to_have_count(5)
    watched.screenshot(path=TARGET / "screenshots/console.png")

    for number in range(100):
        claim(service, f"k{number}", subject="7")
    watched.reload()
    watched.get_by_role("button", name="Show more").click()
    expect(rows(watched)).to_have_count(105)
    watched.get_by_label("Subject", exact=True).fill("42")
    watched.get_by_role("button", name="Show", exact=True).click()
    expect(rows(watched)).to_have_count(1)
    expect(rows(watched)).to_contain_text("ends in")


def test_callers_text_stays_text_and_a_result_keeps_its_bytes(watched, service):
    claim(service, HOSTILE + "\u202e" + "x" * 150, subject=HOSTILE)
    watched.goto(f"{service}/console")
    expect(rows(watched).locator("td").nth(2)).to_have_text(HOSTILE)
    watched.get_by_role("button", name="Complete…").click()
    dialog = watched.get_by_role("dialog")
    expect(dialog).to_contain_text("Check first that the work was done")
    watched.screenshot(path=TARGET / "screenshots/console-confirmation.png")
    dialog.get_by_label("Result").fill("A-17")
    dialog.get_by_role("button", name="I have checked").click()
    expect(dialog.get_by_role("alert")).to_contain_text("not JSON")
    dialog.get_by_label("Result").fill('{"id": 9007199254740993}')
    dialog.get_by_role("button", name="I have checked").click()
    expect(watched.get_by_text("No open grants.")).to_be_visible()
    assert '"result":{"id": 9007199254740993}' in status(service, HOSTILE + "\u202e" + "x" * 150, HOSTILE).text
    assert watched.title() == "idemtoken console" and watched.locator("img").count() == 0


def test_a_key_is_looked_up_and_released_only_after_a_confirmation(watched, service):
    claim(service, "stuck")
    watched.goto(f"{service}/console")
    look_up(watched, "stuck")
    release = watched.locator("#found").get_by_role("button", name="Release…")
    release.click()
    expect(watched.get_by_role("dialog")).to_contain_text("can still commit")
    watched.get_by_role("button", name="Go back").click()
    assert status(service, "stuck").json()["state"] == "granted"
    release.click()
    watched.get_by_role("button", name="I have checked").click()
    expect(watched.get_by_role("status")).to_have_text("stuck is released.")
    assert status(service, "stuck").json()["state"] == "released"


def test_it_asks_for_an_admin_key(page, tmp_path):
    keys = {"AUTH__CLIENTS__A__KEY": ADMIN_KEY, "AUTH__CLIENTS__A__ROLE": "admin", "AUTH__CLIENTS__B__KEY": FULL_KEY}
    with idemtoken(tmp_path, **keys) as url:
        claim(url, "k", api_key=FULL_KEY)
        page.goto(f"{url}/console")
        for key, complaint in (("wrong", "not known"), (FULL_KEY, "role `admin`"), (ADMIN_KEY, None)):
            page.get_by_label("Admin API key").fill(key)
            page.get_by_role("button", name="Use this key").click()
            if complaint:
                expect(page.get_by_role("alert")).to_contain_text(complaint)
        expect(rows(page)).to_have_count(1)


def look_up(page, key):
    page.get_by_label("Kind").select_option("key")
    for label, text in (("Token or key", key), ("Its subject", "42"), ("Its scope", "checkout")):
        page.get_by_role("textbox", name=label).fill(text)
    page.get_by_role("button", name="Look up").click()


def test_a_blank_result_is_warned_of_and_a_completed_record_is_corrected(watched, service):
    claim(service, "k")
    watched.goto(f"{service}/console")
    expect(watched.locator("#count")).to_have_text("(1)")
    dialog, go = watched.get_by_role("dialog"), watched.get_by_role("button", name="I have checked")
    watched.get_by_role("button", name="Complete…").click()
    go.click()
    expect(dialog.get_by_role("alert")).to_contain_text("blank")
    assert status(service, "k").json()["state"] == "granted"
    go.click()
    expect(watched.locator("#count")).to_have_text("(0)")

    look_up(watched, "k")
    watched.get_by_role("button", name="Correct the result…").click()
    dialog.get_by_label("Result").fill("1001")
    go.click()
    expect(watched.get_by_role("status")).to_have_text("k is corrected.")
    assert status(service, "k").json()["result"] == 1001
    look_up(watched, "k")
    watched.get_by_role("button", name="Let it run again…").click()
    go.click()
    expect(watched.get_by_role("status")).to_have_text("k is released.")


def test_on_a_phone_it_shows_a_loss_but_not_a_new_store_and_nothing_sticks_out(watched, service, tmp_path):
    watched.goto(f"{service}/console")
    expect(watched.locator("#none")).to_be_visible()
    watched.wait_for_load_state("networkidle")
    expect(watched.get_by_role("note")).to_be_hidden()
    with closing(sqlite3.connect(tmp_path / "test.db")) as db, db:
        db.execute("UPDATE history SET mark = randomblob(5)")
    wait_until(lambda: metric(service, "store_losses_total"))
    claim(service, "payout-2027-0142-" + "x" * 60, lease_seconds=600)
    watched.set_viewport_size({"width": 360, "height": 740})
    watched.goto(f"{service}/console")
    expect(watched.get_by_role("note")).to_contain_text("The store may have lost records")
    release = watched.get_by_role("button", name="Release…").bounding_box()
    assert watched.evaluate("document.documentElement.scrollWidth") == 360 > release["x"] + release["width"]


def test_while_the_admin_routes_are_closed_it_says_how_to_open_them(page, tmp_path):
    with idemtoken(tmp_path, AUTH__ANONYMOUS_ADMIN="false") as service:
        page.goto(f"{service}/console")
        expect(page.locator("#problem")).to_contain_text("IDEMTOKEN__AUTH__ANONYMOUS_ADMIN=true")


class Gate(BaseHTTPRequestHandler):
    """A proxy with a path prefix and a login of its own."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers["Authorization"] != "Basic " + b64encode(b"ann:secret").decode():
            return self.answer(401, {"WWW-Authenticate": 'Basic realm="staff"', "Content-Length": "0"})
        if not self.path.startswith("/staff/idem/"):
            return self.answer(404, {"Content-Length": "0"})
        url = self.server.service + self.path.removeprefix("/staff/idem")
        reply = requests.request(self.command, url, data=body, headers=dict(self.headers), allow_redirects=False)
        self.answer(reply.status_code, reply.headers, reply.content)

    do_POST = do_GET

    def answer(self, status, headers, content=b""):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)


def test_it_and_the_docs_work_behind_a_prefix_and_a_login(browser, tmp_path):
    with (
        idemtoken(tmp_path, AUTH__CLIENTS__A__KEY=ADMIN_KEY, AUTH__CLIENTS__A__ROLE="admin") as url,
        serving(Gate) as gate,
        browser.new_context(http_credentials={"username": "ann", "password": "secret"}) as context,
    ):
        gate.service, page = url, context.new_page()
        claim(url, "k", api_key=ADMIN_KEY)
        page.goto(f"{gate.url}/staff/idem/console")
        page.get_by_label("Admin API key").fill(ADMIN_KEY)
        page.get_by_role("button", name="Use this key").click()
        expect(rows(page)).to_have_count(1)

        page.goto(f"{gate.url}/staff/idem/docs")
        page.get_by_role("button", name="Authorize", exact=True).click()
        own_header = page.locator(".auth-container", has_text="X-API-Key")
        own_header.get_by_role("textbox").fill(ADMIN_KEY)
        own_header.locator("button.authorize").click()
        own_header.get_by_role("button", name="Close").click()
        page.get_by_text("Issue a token").click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text("expires_at")
