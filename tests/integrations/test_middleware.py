"""One scenario for the Idempotency-Key middleware: FastAPI under uvicorn, and Django under gunicorn."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from types import SimpleNamespace

import pytest
import requests
import stripe
from apps import PYTHONPATH
from callers import meddler
from conftest import idemtoken
from launch import free_port, running, wait_until

SERVERS = {
    "asgi": "uvicorn apps.with_fastapi:app --workers 2 --no-access-log --port {port}",
    "wsgi": "gunicorn apps.with_django:app --workers 2 --threads 30 --bind 127.0.0.1:{port}",
}


@pytest.fixture(scope="module", params=SERVERS)
def server(request, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp(request.param), free_port()
    url, runs = f"http://127.0.0.1:{port}", folder / "runs"
    with idemtoken(folder) as service, meddler(service) as proxy:
        env = {"PYTHONPATH": PYTHONPATH, "SERVICE": proxy.url, "RUNS": str(runs)}
        with running(SERVERS[request.param].format(port=port).split(), env, lambda: requests.get(url).ok):
            yield SimpleNamespace(url=url, runs=runs, proxy=proxy)


class Api:
    def __init__(self, server):
        self.server, self.key = server, uuid.uuid4().hex

    def __call__(self, path="/", method="POST", headers=None, **options):
        headers = {"Authorization": "ann", "Idempotency-Key": self.key} | (headers or {})
        return requests.request(method, self.server.url + path, headers=headers, **options)

    def runs(self):
        return self.server.runs.read_text().count(self.key)


@pytest.fixture
def api(server):
    return Api(server)


def problem(reply):
    assert reply.headers["Content-Type"] == "application/problem+json"
    assert reply.json()["type"].startswith("https://") and reply.json()["type"] in reply.headers["Link"]
    return reply.status_code, reply.json()["code"]


def is_replay(reply):
    return reply.headers.get("Idempotent-Replayed") == "true"


def test_50_copies_run_once_and_all_get_the_reply(api):
    with ThreadPoolExecutor(50) as pool:
        replies = list(pool.map(lambda _: api("/?sleep=0.5", json={"cents": 5}), range(50)))
    [first] = [reply for reply in replies if not is_replay(reply)]
    assert (api.runs(), first.status_code, first.headers["Body-Bytes"]) == (1, 201, "12")
    for reply in replies:
        assert (reply.status_code, reply.content) == (201, first.content)
        assert reply.headers["Location"] == first.headers["Location"]
        assert ("Set-Cookie" in reply.headers) == (reply is first)


def test_the_key_is_quoted_or_bare_and_belongs_to_its_account(api):
    assert not is_replay(api())
    assert is_replay(api(headers={"Idempotency-Key": f'"{api.key}"'}))
    assert not is_replay(api(headers={"Authorization": "bob"}))
    assert problem(api(headers={"Authorization": None})) == (401, "no_account")
    assert api.runs() == 2


def test_a_missing_key_passes_through_unless_it_is_required(api):
    without = {"Idempotency-Key": None}
    assert api(headers=without).content != api(headers=without).content
    assert problem(api("/strict", headers=without)) == (400, "key_missing")
    assert api(method="GET").content != api(method="GET").content


@pytest.mark.parametrize("key", ["", '""', '"open', "a, b", "é", "k" * 256])
def test_a_malformed_key_is_400(api, key):
    assert problem(api(headers={"Idempotency-Key": key})) == (400, "key_malformed")


def as_json(text):
    return {"data": text, "headers": {"Content-Type": "application/json"}}


@pytest.mark.parametrize(
    ("first", "same", "different"),
    [
        ({}, {}, {"method": "PATCH"}),
        ({"path": "/a"}, {"path": "/%61"}, {"path": "/b"}),
        ({"path": "/?a=1&b=2"}, {"path": "/?b=2&a=1"}, {"path": "/?a=1&b=3"}),
        (as_json('{"a":1.50,"b":"\\u0041"}'), as_json('{ "b": "A", "a": 1.5 }'), as_json('{"a":"1.5","b":"A"}')),
        (as_json("9007199254740993"), as_json("9007199254740993.0"), as_json("9007199254740992")),
        (as_json("{broken"), as_json("{broken"), as_json("{broken ")),
        ({"data": {"a": 1, "b": [2, 3]}}, {"data": {"b": [2, 3], "a": 1}}, {"data": {"a": 1, "b": [3, 2]}}),
        ({"files": {"a": b"1", "b": b"2"}}, {"files": {"b": b"2", "a": b"1"}}, {"files": {"a": b"1", "b": b"3"}}),
    ],
)
def test_the_payload_is_compared_by_meaning(api, first, same, different):
    assert api(**first).status_code == 201
    assert is_replay(api(**same))
    assert problem(api(**different)) == (422, "key_reused")
    assert api.runs() == 1


def test_a_chunked_body_reaches_the_handler_and_the_fingerprint(api):
    assert api(data=iter([b"ab", b"c"])).headers["Body-Bytes"] == "3"
    assert is_replay(api(data=b"abc"))
    assert problem(api(data=iter([b"abd"]))) == (422, "key_reused")


def test_a_duplicate_of_slow_work_waits_and_then_gets_409(api):
    with ThreadPoolExecutor() as pool:
        first = pool.submit(api, "/?sleep=5")
        wait_until(api.runs)
        duplicate = api("/?sleep=5")
    assert (problem(duplicate), duplicate.headers["Retry-After"]) == ((409, "in_progress"), "1")
    assert (first.result().status_code, api.runs()) == (201, 1)


@pytest.mark.parametrize("query", ["status=401", "status=403", "status=429", "status=503&no_effect"])
def test_a_reply_with_no_effect_releases_the_key(api, query):
    assert "Idempotency-No-Effect" not in api(f"/?{query}").headers
    assert (api().status_code, api.runs()) == (201, 2)


@pytest.mark.parametrize(("query", "status"), [("status=400", 400), ("status=503", 503), ("raise", 500)])
def test_any_other_failure_is_kept(api, query, status):
    first, again = api(f"/?{query}"), api(f"/?{query}")
    assert (first.status_code, again.status_code, is_replay(again), api.runs()) == (status, status, True, 1)


def test_a_short_reply_in_pieces_is_replayed(api):
    first, again = api("/?stream"), api("/?stream")
    assert (again.content, is_replay(again), api.runs()) == (first.content, True, 1)


@pytest.mark.parametrize("query", ["stream", ""])
def test_a_large_reply_is_delivered_once(api, query):
    path = f"/?padding=2000000&{query}"
    assert api(path).text.endswith("}" + " " * 2_000_000)
    wait_until(lambda: api(path).status_code != 409)
    assert (problem(api(path)), api.runs()) == ((410, "reply_not_kept"), 1)


def test_a_client_that_hangs_up_finds_its_reply(api):
    with pytest.raises(requests.Timeout):
        api("/?sleep=1.5", timeout=(30, 0.5))
    again = api("/?sleep=1.5")
    assert (again.status_code, is_replay(again), api.runs()) == (201, True, 1)


def test_without_the_service_the_handler_does_not_run(api, server):
    server.proxy.lasting_trouble = "bad gateway"
    reply = api()
    server.proxy.lasting_trouble = None
    assert (problem(reply), reply.headers["Retry-After"], api.runs()) == ((503, "unavailable"), "1", 0)
    assert api().status_code == 201


def test_a_key_from_before_the_stores_memory_gets_an_error_of_its_own(api):
    def first_sent(text):
        return api(headers={"Repeatability-First-Sent": text})

    assert problem(first_sent("Mon, 01 Jan 2001 00:00:00 GMT")) == (410, "key_forgotten")
    for wrong in ("yesterday", formatdate(time.time() + 3600, usegmt=True)):
        assert problem(first_sent(wrong)) == (400, "first_sent_malformed")
    assert (first_sent(formatdate(time.time() + 1, usegmt=True)).status_code, api.runs()) == (201, 1)


def test_a_silent_service_gets_503_from_the_clients_deadline(api, server):
    server.proxy.lasting_trouble = "silence"
    assert (problem(api(timeout=29)), api.runs()) == ((503, "unavailable"), 0)
    server.proxy.lasting_trouble = None


def test_stripes_client_times_out_retries_and_gets_the_one_charge(api, server):
    client = stripe.StripeClient(
        "sk_test_ann",
        base_addresses={"api": server.url},
        max_network_retries=2,
        http_client=stripe.RequestsClient(timeout=2),
    )
    reply = client.raw_request("post", "/v1/charges?sleep=3.5&status=200", amount=500, idempotency_key=api.key)
    assert (reply.data["object"], reply.headers["Idempotent-Replayed"], api.runs()) == ("charge", "true", 1)
