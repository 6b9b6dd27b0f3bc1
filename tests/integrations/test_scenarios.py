"""One list of scenarios, for the four clients and for the stand-in."""

import random
import re
import time
from datetime import datetime, timedelta, timezone
from types import SimpleNamespace

import pytest
import requests
from callers import API_KEY, fake_service, meddler
from conftest import idemtoken_with_only
from driving import IN_PROGRESS, LANGUAGES, RAN, REPLAYED, Caller
from idemtoken.testing import FakeIdemtoken
from launch import wait_until


def days_from_now(days, seconds=0):
    return (datetime.now(timezone.utc) + timedelta(days, seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def finds(what, **more):
    return ANY | {"find": what} | more


# Go and Java then use a result type that can hold anything.
ANY = {"type": "any"}
# The store is new, so it may have lost such a key. A claim waits until a second after its start.
FORGOTTEN = {"first_sent_at": days_from_now(-30), "lease": 1, "wait": 9000}
RECOVERS = FORGOTTEN | {"lease": 0, "recover": 1}
TOO_EARLY = RECOVERS | {"recover": 86_400, "wait": 50}
NEVER_ISSUED = {"kind": "token", "name": "0" * 32}
REJECTED, MISMATCH, INVALID = ["rejected"], ["refused fingerprint_mismatch"], ["refused invalid_request"]
FOUND_IN_DOUBT = ["replayed 1001 unrecorded unkept"]

# A scenario is a list of calls with one key. Each has what differs from the usual job, and what the driver prints.
SCENARIOS = {
    "no effect frees the key": [({"work": "fail"}, ["no effect"]), ({}, RAN), ({}, REPLAYED)],
    "an error keeps the grant": [({"work": "crash"}, ["worked", "crashed"]), ({}, IN_PROGRESS)],
    "a found order completes the record": [(finds("order"), REPLAYED), (ANY, REPLAYED)],
    **{f"find's {what} is no order": [(finds(what), RAN)] for what in ("nothing", "false", "empty")},
    "a find that fails frees the key": [(finds("raises"), ["crashed"]), ({}, RAN)],
    **{f"find's {what} is an order": [(finds(what), ["replayed 1001"])] for what in ("row", "wrapped")},
    "in a recovery, a row with no id is the order": [(finds("bare row", **RECOVERS), REPLAYED), (ANY, REPLAYED)],
    "after a dead worker, a row with no id is the order": [
        ({"work": "crash", "lease": 1}, ["worked", "crashed"]),
        (finds("raises", wait=9000), ["crashed"]),
        (finds("bare row"), REPLAYED),
        (ANY, REPLAYED),
    ],
    "after a refusal that leaves a doubt, a row with no id is the order": [
        (finds("bare row", **NEVER_ISSUED), FOUND_IN_DOUBT),
        (finds("bare row", **TOO_EARLY), FOUND_IN_DOUBT),
    ],
    **{f"in a recovery, find's {what} is no order": [(finds(what, **RECOVERS), RAN)] for what in ("false", "empty")},
    "one no effect that two overlapping calls raise frees both": [
        ({"work": "overlapping"}, ["no effect", "no effect"]),
        ({}, RAN),
        ({"suffix": "-other"}, RAN),
    ],
    "an inner step's no effect frees only its own key": [
        ({"work": "nested"}, ["worked", "no effect"]),
        ({}, IN_PROGRESS),
        ({"suffix": "-inner"}, RAN),
    ],
    "a value that only looks like a failed response is a success": [
        (ANY | {"work": "lookalike"}, ["worked", "ran 1001"]),
        (ANY, REPLAYED),
    ],
    "a form without its token needs a new one": [({"kind": "token", "name": "missing"}, ["refused token_invalid"])],
    "an optional field may be unset, and a time is taken": [
        ({"fingerprint": "ordinary"}, RAN),
        ({"fingerprint": "ordinary"}, REPLAYED),
        ({"fingerprint": "ordinary", "quantity": 9}, MISMATCH),
    ],
    **{
        f"a failed {what} is no success": [(ANY | {"work": what}, ["worked", "rejected"]), ({}, IN_PROGRESS)]
        for what in ("response", "error")
    },
    "a missing value, or an id that a float has rounded, is no key": [
        ({"name": name}, INVALID) for name in ("undefined", "None", "1.2345678901234568e+18", "1.87401234567890125E18")
    ],
    "a forgotten key needs find": [
        (FORGOTTEN, ["refused key_forgotten"]),
        (FORGOTTEN, ["refused key_forgotten"]),
        (finds("order", **FORGOTTEN), REPLAYED),
    ],
    "a forgotten key runs if find has nothing": [(finds("nothing", **FORGOTTEN), RAN)],
    "a recovery completes the order that it finds": [(finds("order", **RECOVERS), REPLAYED), (ANY, REPLAYED)],
    "a recovery runs the work if find has nothing": [
        (finds("nothing", **RECOVERS), RAN),
        (finds("nothing", **RECOVERS), REPLAYED),
    ],
    "a recovery that is too early runs nothing, but find may answer": [
        (finds("nothing", **TOO_EARLY), IN_PROGRESS),
        (finds("nothing", **TOO_EARLY | {"lease": 1}), IN_PROGRESS),
        (finds("nothing", **TOO_EARLY | {"lease": 86_400, "recover": 1}), IN_PROGRESS),
        (finds("order", **TOO_EARLY), FOUND_IN_DOUBT),
        (TOO_EARLY | {"work": "status"}, ["forgotten 0"]),
    ],
    "a recovery whose find fails leaves the key to the next": [
        (finds("raises", **RECOVERS), ["crashed"]),
        (RECOVERS, ["refused key_forgotten"]),
        (finds("nothing", **RECOVERS), RAN),
    ],
    "a new key needs no recovery": [
        (finds("nothing", work="grant", lease=0, recover=86_400), ["worked", "false none 1", "ran 1001"]),
        (ANY, REPLAYED),
    ],
    "status and cancel leave out recover_after_seconds": [({"work": "cancel", "recover": 1}, ["cancelled 0"])],
    "find answers for an unknown token": [
        (finds("false", **NEVER_ISSUED), ["refused token_invalid"]),
        (finds("order", **NEVER_ISSUED), FOUND_IN_DOUBT),
    ],
    **{
        f"an order for nine never replays the order for one ({kind})": [
            ({"fingerprint": kind}, RAN),
            ({"fingerprint": kind}, REPLAYED),
            ({"fingerprint": kind, "quantity": 9}, MISMATCH),
        ]
        for kind in ("rich1", "rich2", "rich3", "rich4")
    },
    "a fingerprint that is not whole is refused": [
        ({"fingerprint": "opaque"}, REJECTED),
        ({"fingerprint": "hidden"}, REJECTED),
        ({}, RAN),
    ],
    "equal sets are one fingerprint": [
        ({"fingerprint": "set"}, RAN),
        ({"fingerprint": "set", "quantity": 9}, REPLAYED),
        ({"fingerprint": "set", "quantity": 2}, MISMATCH),
    ],
    "a result comes back exactly": [({"work": "rich"}, ["worked", "ran exactly"]), ({}, ["replayed exactly"])],
    "work may return nothing": [(ANY | {"work": "nothing"}, ["worked", "ran nothing"]), (ANY, ["replayed nothing"])],
    "a result that would change is an error or comes from find": [
        ({"work": "lossy"}, ["worked", "ran other unkept"]),
        ({}, ["result not kept"]),
        (finds("empty"), ["result not kept"]),
        (finds("order"), ["replayed 1001 unkept"]),
        (finds("bare row"), ["replayed 1001 unkept"]),
    ],
    "what is out of range is refused": [
        ({"name": "k" * 256}, INVALID),
        ({"lease": 86_401}, INVALID),
        (finds("nothing", recover=86_401), INVALID),
        (finds("nothing", recover=-1), INVALID),
        ({"first_sent_at": days_from_now(1)}, INVALID),
        ({"first_sent_at": "1970-01-21T10:50:17Z"}, INVALID),
    ],
}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    store = f"sqlite:{tmp_path_factory.mktemp('service')}/test.db"
    with idemtoken_with_only(STORE__URL=store, AUTH__CLIENTS__A__KEY=API_KEY) as url:
        yield url


@pytest.fixture(scope="module")
def stand_in():
    fake = FakeIdemtoken()
    # Like a new store, it then remembers nothing from before now.
    fake.lose_records()
    fake.resume()
    with fake_service(fake) as url:
        yield url


@pytest.fixture(params=[*LANGUAGES, *["stand-in"] * ("python" in LANGUAGES)])
def once(request, drivers, service, stand_in):
    with meddler(stand_in if request.param == "stand-in" else service) as proxy:
        yield Caller(drivers.get(request.param, drivers["python"]), proxy)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(once, scenario):
    for changes, expected in SCENARIOS[scenario]:
        assert once(**changes) == expected, changes


def is_go(once):
    return "go-program" in str(once.command)


def test_on_a_first_grant_a_find_that_always_says_yes_is_caught(once):
    if is_go(once):
        # There, find says so with a bool of its own, which is believed.
        assert [once(**finds("nil but true")), once(**ANY)] == [["replayed nothing"]] * 2
        return
    for what in ("zero", "blank", "zero as text", "flag", "no id", "no rows", "list"):
        assert once(**finds(what)) == REJECTED, what
    assert once() == RAN


def sent_with(once, field):
    return [path for path, body in once.proxy.calls if field in body]


def test_without_find_there_is_no_recovery_and_the_error_says_so(once):
    for changes, expected in [
        (RECOVERS, ["refused key_forgotten"]),
        (TOO_EARLY | {"lease": 86_400}, IN_PROGRESS),
        (RECOVERS | {"lease": 1}, ["refused key_forgotten"]),
    ]:
        assert once(**changes) == expected, changes
        assert re.search("recover_?after_?seconds`? needs a `?find", once.log, re.IGNORECASE), changes
    assert sent_with(once, "recover_after_seconds") == []


def test_only_the_claim_of_a_key_has_recover_after_seconds(once):
    token = {"kind": "token", "name": once("issue")[0]}
    assert once(**finds("nothing", recover=1, **token)) == RAN
    assert once("fail", **finds("nothing", **RECOVERS)) == ["no effect"]
    assert once(**finds("nothing", **RECOVERS)) == RAN
    assert sent_with(once, "recover_after_seconds") == ["/keys/claim"] * 2


@pytest.mark.parametrize("first_sent_at", [days_from_now(-30), None], ids=["forgotten", "new"])
def test_recover_after_seconds_is_no_lease(once, first_sent_at):
    job = finds("nothing", **RECOVERS | {"first_sent_at": first_sent_at or days_from_now(0, seconds=1)})
    worker = once.working(**job)
    # This rival waits for longer than a lease of that length would last.
    assert [once(**job | {"wait": 1500}), once.finish(worker)] == [IN_PROGRESS, ["ran 1001"]]
    assert [path for path, _ in once.proxy.calls] == ["/keys/claim", "/keys/claim", "/keys/complete"]
    assert not any(body.get("lease_seconds") for _, body in once.proxy.calls)


def test_the_holder_of_a_forgotten_key_gets_the_time_as_its_fence(once):
    earliest = time.time_ns() // 1_000_000
    worked, grant, outcome = once("grant", **finds("nothing", **RECOVERS))
    takeover, reason, fence = grant.split()
    assert ([worked, outcome], takeover, reason) == (RAN, "true", "forgotten")
    assert earliest <= int(fence) <= time.time() * 1000
    assert once("status") == [f"completed {fence}"]


@pytest.fixture
def emptiable(request, once):
    """Points the caller at a store of this test's own."""
    if request.node.callspec.params["once"] != "stand-in":
        store = request.getfixturevalue("durable")
        once.proxy.service = store.url
        yield store
        return
    fake = FakeIdemtoken()
    with fake_service(fake) as once.proxy.service:
        yield SimpleNamespace(empty=fake.lose_records, resume=fake.resume)


def test_paused_keys_are_unavailable_and_the_error_names_the_command(once, emptiable):
    assert once() == RAN
    emptiable.empty()
    # The service's words are kept even if the later tries do not reach it.
    for once.proxy.lasting_trouble in ("bad gateway", None):
        assert once(troubles=[None], deadline=3) == ["unavailable"]
        assert "503 keys_paused" in once.log and "`idemtoken resume`" in once.log
    assert once(suffix="-with-a-time", first_sent_at=days_from_now(0, seconds=1)) == RAN

    emptiable.resume()
    identity = {"scope": "pay", "subject": "42", "key": once.key}
    wait_until(lambda: requests.post(f"{once.proxy.url}/keys/status", json=identity).ok)
    assert [once(suffix="-new"), once(suffix="-new")] == [RAN, REPLAYED]


@pytest.mark.parametrize("once", ["go"], indirect=True)
def test_a_context_that_ends_during_a_pause_does_not_hide_the_command(once, emptiable):
    assert once() == RAN
    emptiable.empty()
    assert once(context=2) == ["unavailable by the deadline"] and "`idemtoken resume`" in once.log


def test_a_long_number_from_another_language_is_never_rounded(once):
    holder = {"scope": "pay", "subject": "42", "key": once.key, "attempt": "another language"}
    for verb, more in [("claim", {}), ("complete", {"result": 1234567890123456789})]:
        headers = {"Authorization": f"Bearer {API_KEY}"}
        requests.post(f"{once.proxy.url}/keys/{verb}", json=holder | more, headers=headers).raise_for_status()
    # In Go, `any` holds a number as a float64.
    assert once(**ANY) == ["result not kept" if is_go(once) else "replayed 1234567890123456789"]
    assert not is_go(once) or once() == ["result not kept"], "it is no receipt either"


def test_whatever_the_work_returns_it_runs_once_and_is_recorded(once):
    """A shape is a core, and what is wrapped around it. The driver runs each twice, and asks for its status."""
    chance, cores = random.Random(1), ["raises", "loops", "hides", "huge"]
    shapes = [".".join([core, *chance.choices(["list", "map"], k=depth)]) for depth in range(3) for core in cores]
    assert once("hostile", shapes=",".join(shapes)) == ["1 completed"] * len(shapes)
