"""/console in headless Chromium."""

import pytest
import requests
from conftest import TARGET, idemtoken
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
    watched.get_by_label("Kind").select_option("key")
    for label, text in (("Token or key", "stuck"), ("Its subject", "42"), ("Its scope", "checkout")):
        watched.get_by_role("textbox", name=label).fill(text)
    watched.get_by_role("button", name="Look up").click()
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
