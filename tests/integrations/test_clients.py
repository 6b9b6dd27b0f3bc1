"""Every client against a service that is slow, down or impersonated. test_scenarios.py has the rules of `once`."""

import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from callers import API_KEY, meddler, service_with_a_key, status
from driving import IN_PROGRESS, LANGUAGES, RAN, REPLAYED, Caller
from launch import wait_until


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with service_with_a_key(tmp_path_factory.mktemp("service")) as url:
        yield url


@pytest.fixture(params=LANGUAGES)
def once(request, drivers, service):
    with meddler(service) as proxy:
        yield Caller(drivers[request.param], proxy)


@pytest.fixture
def in_every_language_at_once(drivers, service):
    """For the scenes that spend their time waiting."""

    def play(scene, service=service):
        def play_in(language):
            with meddler(service) as proxy:
                try:
                    scene(Caller(drivers[language], proxy))
                except AssertionError as failure:
                    raise AssertionError(language) from failure

        with ThreadPoolExecutor(len(LANGUAGES)) as pool:
            list(pool.map(play_in, LANGUAGES))

    return play


@pytest.mark.parametrize("kind", ["token", "key"])
def test_the_work_runs_exactly_once(once, kind):
    def new():
        return {"kind": kind, "name": once("issue")[0] if kind == "token" else uuid.uuid4().hex}

    operation = new()
    assert [once("fail", **operation), once(**operation), once(**operation)] == [["no effect"], RAN, REPLAYED]
    operation = new()
    assert [once("crash", **operation), once(**operation)] == [["worked", "crashed"], IN_PROGRESS]
    for trouble in ("drop", 503):
        operation = new()
        assert [once(troubles=[trouble, None, trouble], **operation), once(**operation)] == [RAN, REPLAYED]


def test_only_our_own_grant_starts_the_work(in_every_language_at_once):
    def scene(once):
        assert once(troubles=["ok", "login page", "another's grant", "rate limit"]) == RAN
        assert [path for path, _ in once.proxy.calls] == ["/keys/claim"] * 5 + ["/keys/complete"]
        once.key += "-next"
        # A proxy's 200 is no completion either, and a body that stops half way is no reply.
        assert once(troubles=["rate limit", "stall", None, "ok"]) == RAN
        assert once() == REPLAYED

    in_every_language_at_once(scene)


def test_a_call_is_repeated_until_its_deadline_and_no_longer(in_every_language_at_once):
    def scene(once):
        assert once(troubles=["bad gateway"] * 12, deadline=60) == RAN
        once.proxy.lasting_trouble = "bad gateway"
        assert once(suffix="-next", deadline=1) == ["unavailable"]

    in_every_language_at_once(scene)


def leaves_no_grant(once, expected, **changes):
    """The first claim reaches the service only after the caller has ended."""
    assert once(troubles=["late"], **changes) == expected
    once.proxy.late_call_may_go.set()
    wait_until(lambda: once.proxy.late_replies)
    assert once.proxy.late_replies[0]["code"] == "not_holder"
    assert once() == RAN


def test_a_claim_that_outlasts_its_deadline_leaves_no_grant(once):
    leaves_no_grant(once, ["unavailable"], deadline=2)


@pytest.mark.parametrize("once", [language for language in LANGUAGES if language != "node"], indirect=True)
def test_a_call_that_is_cancelled_during_its_claim_leaves_no_grant(once):
    leaves_no_grant(once, ["cancelled"], cancel_after_ms=2000)


def test_the_callers_own_http_client_makes_every_call(in_every_language_at_once):
    def scene(once):
        worker = once.working(lease=1, http="own")
        wait_until(lambda: len(once.proxy.calls) > 1)
        assert once.finish(worker) == ["ran 1001"]
        assert once.proxy.marked_calls == len(once.proxy.calls)

    in_every_language_at_once(scene)


def test_deferred_work_is_awaited_or_rejected_before_the_claim(once, service):
    outcome = (once("deferred"), status(service, once.key)["state"])
    assert outcome in [(RAN, "completed"), (["rejected"], "unknown")]


@pytest.mark.parametrize("result", ["unserialisable", "lossy", "large", "huge"])
def test_a_result_that_cannot_be_kept_still_completes(once, service, result):
    assert once(result, url=service) == ["worked", "ran other unkept"]
    assert status(service, once.key)["attempt"] in once.log and once.key not in once.log
    assert once() == ["result not kept"]


def test_a_lease_is_renewed_while_the_work_runs(in_every_language_at_once):
    def scene(once):
        worker = once.working(lease=4)
        time.sleep(6)
        assert [once(), once.finish(worker), once()] == [IN_PROGRESS, ["ran 1001"], REPLAYED]

    in_every_language_at_once(scene)


def test_without_renewal_the_slow_worker_hears_that_it_lost_the_grant(in_every_language_at_once):
    def scene(once):
        worker = once.working(lease=1, renew="no", type="any", find="nothing")
        time.sleep(1.5)
        assert [once(), once.finish(worker)] == [RAN, ["lost 1001"]]

    in_every_language_at_once(scene)


def test_a_completion_outlasts_an_outage_and_a_hopeless_one_is_logged(in_every_language_at_once, service):
    def start_outage(once):
        worker = once.working()
        once.proxy.lasting_trouble = "bad gateway"
        print(file=worker.stdin, flush=True)
        # This comes while the outage lasts, so the caller is not held up.
        assert worker.stdout.readline() == "ran 1001 unrecorded\n"
        return worker

    def half_a_minute(once):
        worker = start_outage(once)
        time.sleep(31)
        once.proxy.lasting_trouble = None
        once.finish(worker)
        assert once() == REPLAYED

    def for_ever(once):
        once.finish(start_outage(once))
        last_line = once.log.splitlines()[-1]
        assert all(part in last_line for part in ("reconcile", '"pay"', status(service, once.key)["attempt"]))
        assert '"42"' not in once.log and once.key not in once.log

    with ThreadPoolExecutor() as pool:
        list(pool.map(in_every_language_at_once, [half_a_minute, for_ever]))


def test_options_are_taken_as_people_paste_them(once):
    assert once(url=once.proxy.url + "/", api_key=API_KEY + "\r\n") == RAN
    assert once(url="idemtoken:8080") == ["rejected"]


def test_a_url_that_cannot_work_is_refused_without_its_password_and_a_redirect_is_named(in_every_language_at_once):
    def scene(once):
        for url in (
            "http://ann:hunter2@127.0.0.1:1",
            "http://127.0.0.1:99999",
            "http://:8080",
            "http://a/?key=hunter2",
        ):
            assert once(url=url) == ["rejected"] and "the URL of idemtoken" in once.log and "hunter2" not in once.log
        once.proxy.lasting_trouble = "redirect"
        assert once(deadline=3) == ["unavailable"] and "a redirect" in once.log

    in_every_language_at_once(scene)


def test_the_api_key_is_never_shown(once):
    assert API_KEY not in "".join(once("show"))
    assert once(api_key=f"{API_KEY}\nsecond line") == ["rejected"]
    assert API_KEY not in once.log


def test_calls_share_their_connections(once):
    assert len(set(once("issue", quantity=20))) == 20
    # Node's fetch alternates between two.
    assert once.proxy.connections <= 2


@pytest.mark.parametrize("once", ["go", "java"], indirect=True)
def test_an_interrupted_caller_still_completes(once):
    assert [once("interrupted"), once()] == [RAN, REPLAYED]


@pytest.mark.parametrize("once", ["java"], indirect=True)
def test_java_keeps_a_result_with_times(once):
    assert once("time") == ["true"]


@pytest.mark.parametrize("once", ["go"], indirect=True)
def test_the_error_shows_a_deadline(once):
    assert [once(context=1, troubles=["stall"]), once()] == [["unavailable by the deadline"], RAN]


def test_work_that_completes_in_its_own_transaction(in_every_language_at_once, postgres, tmp_path):
    def scene(once):
        worker = once.working(transaction="yes")
        assert once.finish(worker) == ["ran 1001 unrecorded"], "the work did not commit"
        assert "has not committed a call of idemtoken.complete" in once.log

        once.key += "-committed"
        worker = once.working(transaction="yes")
        with psycopg.connect(postgres) as connection:
            connection.execute("SELECT idemtoken.complete(%s, NULL)", [once.handle])
        assert [once.finish(worker), once()] == [["ran 1001 unkept"], ["result not kept"]]

    with service_with_a_key(tmp_path, STORE__URL=postgres) as service:
        in_every_language_at_once(scene, service)


def test_completing_in_a_transaction_needs_postgresql(once):
    assert [once(transaction="yes"), once()] == [["rejected"], RAN]


@pytest.mark.parametrize("once", ["node"], indirect=True)
def test_in_node_a_misspelled_field_is_refused_and_a_failed_server_response_is_no_success(once):
    assert once(first_sent_at="misspelled") == ["rejected"]
    assert [once("served"), once()] == [["worked", "rejected"], IN_PROGRESS]


def test_the_node_package_has_types(drivers):
    options = ["--strict", "--noEmit", "--module", "node16", "--target", "es2022"]
    subprocess.run(["tsc", *options, "typed.mts"], cwd=drivers["node"][-1].parent, check=True)
