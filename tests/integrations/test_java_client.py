"""What only the Java client has. apps/JavaScenes.java plays each scene against a service with default settings."""

import subprocess
import threading

import pytest
import requests
from callers import Meddler, meddler
from conftest import idemtoken_with_only
from launch import ROOT
from packages import java_classes


@pytest.fixture(scope="module")
def java(tmp_path_factory, installed):
    folder = tmp_path_factory.mktemp("scenes")
    path = f"{java_classes(installed)}:{folder}"
    subprocess.run(["javac", "-cp", path, "-d", folder, ROOT / "tests/integrations/apps/JavaScenes.java"], check=True)
    # With fewer processors, CompletableFuture does not use the common pool.
    return ["java", "-XX:TieredStopAtLevel=1", "-XX:ActiveProcessorCount=4", "-cp", path, "JavaScenes"]


@pytest.fixture
def proxy(tmp_path):
    with idemtoken_with_only(STORE__URL=f"sqlite:{tmp_path}/test.db") as service, meddler(service) as proxy:
        yield proxy


@pytest.fixture
def play(java, proxy):
    def play(scene):
        output = subprocess.check_output([*java, proxy.url, scene], text=True, timeout=120)
        return dict(line.split(": ", 1) for line in output.splitlines())

    return play


def test_a_blocked_common_pool_stops_no_call_and_no_timeout(play, proxy):
    proxy.troubles = ["stall", None, "bad gateway"]
    assert play("blockedPool") == {
        "blocked": "3",
        "first": "Outcome[result=1001, replayed=false, recorded=true, resultKept=true]",
        "second": "Outcome[result=1001, replayed=true, recorded=true, resultKept=true]",
    }


def test_the_connection_of_a_stalled_body_is_closed(java, proxy):
    closed = threading.Event()

    class Watching(Meddler):
        def finish(self):
            closed.set()

    proxy.RequestHandlerClass, proxy.troubles = Watching, ["stall"]
    with subprocess.Popen([*java, proxy.url, "stalled"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"state: unknown\n"
        assert closed.wait(10)


def test_checked_exceptions_pass_through(play):
    assert play("checkedExceptions") == {"from the work": "granted", "from find": "released"}


def test_no_effect_keeps_its_parts_and_frees_only_the_innermost_key(play):
    assert play("noEffect") == {
        "subclass": "out of stock, mug, java.sql.SQLException",
        "cause": "java.io.IOException",
        "no cause": "null",
        "same constant again": "released",
        "around another thread": "granted",
        "inner": "released",
        "raised anew": "released",
    }


def test_a_duplicate_gets_the_first_result_or_is_told_that_it_was_not_kept(play):
    kept = ["rich", "generic", "bean", "field with another name", "polymorphic", "tree"]
    kept += ["own mapper", "own mapper's decimal"]
    not_kept = ["ignored field", "read-only id", "getter-only id", "subclass", "no constructor", "short format"]
    not_kept += ["masked", "timestamp", "undeclared record", "undeclared key", "undeclared NaN", "iterator"]
    not_kept += ["record as a key", "setter that adds", "equal by its id"]
    assert play("results") == dict.fromkeys(kept, "kept") | dict.fromkeys(not_kept, "not kept")


def test_another_programs_result_is_replayed_only_if_the_type_holds_it(play, proxy):
    results = {
        "same": {"count": 7},
        "null extra": {"count": 7, "note": None},
        "other field": {"quantity": 7},
        "fraction": {"count": 7.5},
    }
    for key, result in results.items():
        holder = {"scope": "pay", "subject": "42", "key": key, "attempt": "another language"}
        for verb, more in [("claim", {}), ("complete", {"result": result})]:
            requests.post(f"{proxy.url}/keys/{verb}", json=holder | more).raise_for_status()
    assert play("replays") == {"same": "7", "null extra": "7", "other field": "not kept", "fraction": "not kept"}


def test_a_set_keeps_the_order_that_stored_fingerprints_have(play, proxy):
    play("fingerprints")
    assert [body["fingerprint"] for path, body in proxy.calls if path == "/keys/claim"] == [
        sorted(range(1, 4001), key=str),
        [0.0001, 12345678.9, 11, 5e-5],
        [["x", "y"], {"sku": "a", "unitPrice": 10}, {"sku": "b", "unitPrice": 1}],
    ]


def test_an_empty_optional_is_no_order_where_the_work_may_have_run(play):
    assert play("emptyOptionals") == {"Optional.empty": "token_invalid", "OptionalLong.empty": "token_invalid"}


def test_a_caller_that_was_interrupted_before_its_claim_sends_nothing(play, proxy):
    assert (play("interrupted"), proxy.calls) == ({"unavailable": "interrupted", "flag": "true"}, [])


def test_a_claim_that_is_never_answered_ends_with_one_release_and_keeps_every_failure(play, proxy):
    proxy.troubles, proxy.lasting_trouble = ["rate limit"], "bad gateway"
    assert "429 rate_limited; then /keys/claim: " in play("unavailable")["unavailable"]
    paths = [path for path, _ in proxy.calls]
    assert paths == ["/keys/claim"] * (len(paths) - 1) + ["/keys/release"]


def test_an_http_client_that_follows_redirects_is_refused(play):
    assert "Redirect.NEVER" in play("redirects")["refused"]
