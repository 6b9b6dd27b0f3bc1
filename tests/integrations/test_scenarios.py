"""One list of scenarios, for the four clients and for the stand-in."""

import random
import time
from datetime import datetime, timedelta, timezone

import pytest
import requests
from callers import API_KEY, fake_service, meddler, service_with_a_key
from driving import IN_PROGRESS, LANGUAGES, RAN, REPLAYED, Caller


def days_from_now(days):
    return (datetime.now(timezone.utc) + timedelta(days)).strftime("%Y-%m-%dT%H:%M:%SZ")


def finds(what, **more):
    return ANY | {"find": what} | more


# Go and Java then use a result type that can hold anything.
ANY = {"type": "any"}
FORGOTTEN = {"first_sent_at": days_from_now(-30), "lease": 1}
NEVER_ISSUED = {"kind": "token", "name": "0" * 32}
REJECTED, MISMATCH, INVALID = ["rejected"], ["refused fingerprint_mismatch"], ["refused invalid_request"]
FOUND_IN_DOUBT = ["replayed 1001 unrecorded unkept"]

# A scenario is a list of calls with one key. Each has what differs from the usual job, and what the driver prints.
SCENARIOS = {
    "no effect frees the key": [({"work": "fail"}, ["no effect"]), ({}, RAN), ({}, REPLAYED)],
    "an error keeps the grant": [({"work": "crash"}, ["worked", "crashed"]), ({}, IN_PROGRESS)],
    "a found order completes the record": [(finds("order"), REPLAYED), (ANY, REPLAYED)],
    **{f"find's {what} is no order": [(finds(what), RAN)] for what in ("nothing", "false", "empty")},
    "find's value must show an order": [
        *((finds(what), REJECTED) for what in ("zero", "blank", "zero as text", "flag", "no id", "no rows", "list")),
        ({}, RAN),
    ],
    **{f"find's {what} is an order": [(finds(what), ["replayed 1001"])] for what in ("row", "wrapped")},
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
    ],
    "what is out of range is refused": [
        ({"name": "k" * 256}, INVALID),
        ({"lease": 86_401}, INVALID),
        ({"first_sent_at": days_from_now(1)}, INVALID),
        ({"first_sent_at": "1970-01-21T10:50:17Z"}, INVALID),
    ],
}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with service_with_a_key(tmp_path_factory.mktemp("service")) as url:
        # On a new store, a forgotten key waits out its lease first.
        time.sleep(1.1)
        yield url


@pytest.fixture(params=[*LANGUAGES, "stand-in"])
def once(request, drivers, service):
    with fake_service() as fake, meddler(fake if request.param == "stand-in" else service) as proxy:
        yield Caller(drivers.get(request.param, drivers["python"]), proxy)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(once, scenario):
    for changes, expected in SCENARIOS[scenario]:
        assert once(**changes) == expected, changes


def test_a_long_number_from_another_language_is_never_rounded(once):
    holder = {"scope": "pay", "subject": "42", "key": once.key, "attempt": "another language"}
    for verb, more in [("claim", {}), ("complete", {"result": 1234567890123456789})]:
        headers = {"Authorization": f"Bearer {API_KEY}"}
        requests.post(f"{once.proxy.url}/keys/{verb}", json=holder | more, headers=headers).raise_for_status()
    # In Go, `any` holds a number as a float64.
    is_go = "go-program" in str(once.command)
    assert once(**ANY) == ["result not kept" if is_go else "replayed 1234567890123456789"]
    assert not is_go or once() == ["result not kept"], "it is no receipt either"


def test_whatever_the_work_returns_it_runs_once_and_is_recorded(once):
    """A shape is a core, and what is wrapped around it. The driver runs each twice, and asks for its status."""
    chance, cores = random.Random(1), ["raises", "loops", "hides", "huge", "doubles"]
    shapes = [".".join([core, *chance.choices(["list", "map"], k=depth)]) for depth in range(3) for core in cores]
    assert once("hostile", shapes=",".join(shapes)) == ["1 completed"] * len(shapes)
