"""What only the Python client has: work that is started but not finished, its hosts, and its stand-in."""

import asyncio
import builtins
import dataclasses
import enum
import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timezone
from decimal import Decimal
from types import SimpleNamespace
from unittest import mock
from uuid import UUID

import pydantic
import pytest
import requests
import sqlalchemy
import sqlmodel
import werkzeug
from callers import API_KEY, meddler, service_with_a_key
from idemtoken import AsyncIdemtoken, GrantLost, Idemtoken, NoEffect, Refused, Unavailable, wsgi
from idemtoken.testing import AsyncFakeIdemtoken, FakeIdemtoken
from launch import ROOT, free_port, wait_until
from sqlalchemy import orm
from werkzeug.datastructures import MultiDict

OPERATION = {"scope": "pay", "subject": 42, "key": "k"}


def test_started_work_is_awaited_and_a_generator_is_refused(service):
    async def place_order():
        await asyncio.sleep(0.05)
        return 1001

    def never_runs(_grant):
        yield

    idem = Idemtoken(service)
    with pytest.raises(TypeError, match="generator"):
        idem.once(OPERATION, never_runs)
    assert idem.once(OPERATION, lambda _: place_order()).result == 1001
    with ThreadPoolExecutor() as pool:
        assert idem.once(OPERATION | {"key": "pool"}, lambda _: pool.submit(int, "1002")).result == 1002


def test_a_task_cancelled_before_its_work_leaves_no_open_grant(service):
    async def cancel_a_waiting_duplicate():
        holder = OPERATION | {"attempt": "first"}
        requests.post(f"{service}/keys/claim", json=holder).raise_for_status()
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(AsyncIdemtoken(service).once(OPERATION | {"wait_ms": 9000}, pytest.fail), 0.5)
        requests.post(f"{service}/keys/release", json=holder).raise_for_status()

    def second_attempt_has_released():
        status = requests.post(f"{service}/keys/status", json=OPERATION).json()
        return (status["state"], status["fence"]) == ("released", 2)

    asyncio.run(cancel_a_waiting_duplicate())
    wait_until(second_attempt_has_released)


def program(text, service, **env):
    start = f"from idemtoken import *\nURL, OPERATION = {service!r}, {OPERATION}\n"
    first, _, rest = text.partition("# start\n") if "# start" in text else ("", "", text)
    return subprocess.Popen([sys.executable, "-c", first + start + rest], env=os.environ | env, stdout=subprocess.PIPE)


def test_under_gevent_a_blocking_query_does_not_starve_the_renewal(service, postgres):
    text = f"""import gevent.monkey; gevent.monkey.patch_all()
# start
import psycopg2
cursor = psycopg2.connect({postgres!r}).cursor()
Idemtoken(URL).once(OPERATION | dict(lease_seconds=3), lambda _: cursor.execute("SELECT pg_sleep(7)") or "first")"""
    with program(text, service) as worker:
        wait_until(lambda: Idemtoken(service).status(OPERATION)["state"] == "granted")
        assert Idemtoken(service).once(OPERATION | {"wait_ms": 30_000}, lambda _: "second").result == "first"
    assert worker.returncode == 0


def test_under_gevent_the_callers_own_session_renews(service):
    text = """import gevent.monkey; gevent.monkey.patch_all()
# start
import requests, time
idem = Idemtoken(URL, session=requests.Session())
idem.once(OPERATION | dict(lease_seconds=3), lambda _: time.sleep(5) or "first")"""
    with program(text, service) as worker:
        wait_until(lambda: Idemtoken(service).status(OPERATION)["state"] == "granted")
        assert Idemtoken(service).once(OPERATION | {"wait_ms": 30_000}, lambda _: "second").result == "first"
    assert worker.returncode == 0


def test_the_callers_own_session_keeps_the_api_key_and_follows_no_redirect(tmp_path):
    session = requests.Session()
    session.auth = ("ann", "for another service")
    session.hooks["response"].append(lambda response, **_: response.raise_for_status())
    with service_with_a_key(tmp_path) as service, meddler(service) as proxy:
        idem = Idemtoken(proxy.url, API_KEY, deadline_seconds=1, session=session)
        assert [idem.once(OPERATION, lambda _: 7).replayed for _ in range(2)] == [False, True]
        proxy.lasting_trouble = "redirect"
        with pytest.raises(Unavailable, match="a redirect"):
            idem.status(OPERATION)


def test_a_claim_that_was_never_sent_is_not_repeated_afterwards():
    session = requests.Session()
    idem = Idemtoken(f"http://127.0.0.1:{free_port()}", deadline_seconds=0.5, session=session)
    with mock.patch.object(session, "post", wraps=session.post) as post, pytest.raises(Unavailable):
        try:
            idem.once(OPERATION, pytest.fail)
        finally:
            idem.flush()
    assert len({call.args for call in post.call_args_list}) == 1


def test_an_interrupt_during_the_completion_does_not_lose_it(service):
    def work(_grant):
        proxy.troubles = ["silence"]
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        return 7

    usual = signal.signal(signal.SIGALRM, signal.default_int_handler)
    with meddler(service) as proxy:
        idem = Idemtoken(proxy.url)
        with pytest.raises(KeyboardInterrupt):
            idem.once(OPERATION, work)
        idem.flush()
    signal.signal(signal.SIGALRM, usual)
    assert Idemtoken(service).status(OPERATION)["result"] == 7


def test_a_netrc_and_a_proxy_for_the_outside_are_left_alone(tmp_path):
    (tmp_path / "netrc").write_text("default login ann password secret")
    with service_with_a_key(tmp_path) as service:
        env = {"NETRC": f"{tmp_path}/netrc", "http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": ""}
        assert program(f"Idemtoken(URL, {API_KEY!r}).issue('pay', 42)", service, **env).wait() == 0


@pytest.mark.parametrize(
    "host",
    [
        "import atexit; atexit.register(run)",
        "import threading, time; threading.Thread(target=lambda: (time.sleep(0.5), run())).start()",
        "import os; idem.issue('pay', 1); os.wait() if os.fork() else (run(), idem.flush(), os._exit(0))",
    ],
    ids=["at exit", "a thread that outlives main", "a forked task"],
)
@pytest.mark.parametrize("call", ["idem.once(%s)", "asyncio.run(AsyncIdemtoken(URL).once(%s))"], ids=["sync", "async"])
def test_it_completes_in_every_kind_of_host(service, host, call):
    once = call % "OPERATION | dict(lease_seconds=9), lambda _: 7"
    assert program(f"import asyncio\nidem = Idemtoken(URL)\nrun = lambda: {once}\n{host}", service).wait() == 0
    assert Idemtoken(service).status(OPERATION)["result"] == 7


def test_errors_survive_a_task_queues_pickle():
    refused = pickle.loads(pickle.dumps(Refused({"code": "token_invalid", "detail": "Void.", "reason": "void"})))
    assert (str(refused), refused.code, refused.reason) == ("Void.", "token_invalid", "void")
    assert pickle.loads(pickle.dumps(GrantLost("lost", 7))).result == 7


class Awaited:
    def __init__(self, client):
        self.client = client

    def __getattr__(self, name):
        return lambda *arguments, **options: asyncio.run(getattr(self.client, name)(*arguments, **options))


@pytest.fixture(params=["real", "async real", "stand-in", "async stand-in"])
def world(request):
    if "real" in request.param:
        lossy = request.getfixturevalue("lossy")
        idem = Awaited(AsyncIdemtoken(lossy.url)) if "async" in request.param else Idemtoken(lossy.url)
        return SimpleNamespace(idem=idem, lose=lossy.lose_everything)
    if "async" in request.param:
        fake = AsyncFakeIdemtoken()
        return SimpleNamespace(idem=Awaited(fake), lose=fake.service.lose_records)
    fake = FakeIdemtoken()
    return SimpleNamespace(idem=fake, lose=fake.lose_records)


def test_the_stand_in_answers_as_the_service_does(world):
    def story(call, *arguments, **options):
        try:
            outcome = call(*arguments, **options)
            return outcome and (outcome.result, outcome.replayed)
        except Refused as refused:
            return refused.code, refused.reason
        except (NoEffect, GrantLost, ZeroDivisionError) as error:
            return type(error)

    def no_effect(_grant):
        raise NoEffect

    def stalls(_grant):
        time.sleep(1.1)
        with ThreadPoolExecutor() as pool:
            assert pool.submit(story, idem.once, slow, lambda grant: grant["takeover"]).result() == (True, False)

    idem = world.idem
    time.sleep(0.01)
    key = OPERATION | {"first_sent_at": datetime.now(timezone.utc)}
    token, unused = ({"scope": "pay", "subject": 42, "token": idem.issue("pay", 42)} for _ in range(2))
    for operation in (key, token):
        assert story(idem.once, operation, no_effect) == NoEffect
        assert story(idem.once, operation, pytest.fail, find=lambda: 1 / 0) is ZeroDivisionError
        assert story(idem.once, operation | {"fingerprint": {"a": 1, "b": 2}}, lambda _: (0,)) == ((0,), False)
        assert story(idem.once, operation | {"fingerprint": {"b": 2.0, "a": 1}}, pytest.fail) == ([0], True)
        assert story(idem.once, operation | {"fingerprint": 2}, pytest.fail) == ("fingerprint_mismatch", None)
        assert story(idem.cancel, operation) == ("already_completed", None)
        assert {"state": "completed", "fence": 3, "result": [0]}.items() <= idem.status(operation).items()

    crashed, cancelled, found, slow = (OPERATION | {"key": name} for name in ("crashed", "cancelled", "found", "slow"))
    assert story(idem.once, crashed, lambda _: 1 / 0) is ZeroDivisionError
    assert story(idem.once, crashed | {"wait_ms": 50}, pytest.fail) == ("already_granted", None)
    assert [story(idem.cancel, cancelled), story(idem.once, cancelled, pytest.fail)] == [None, ("cancelled", None)]
    assert [story(idem.once, found, pytest.fail, find=find) for find in (lambda: 7, None)] == [(7, True)] * 2
    assert story(idem.once, slow | {"lease_seconds": 1, "renew": False}, stalls) == GrantLost
    assert story(idem.once, token | {"token": ""}, pytest.fail) == ("token_invalid", None)
    assert story(idem.cancel, key | {"first_sent_at": datetime.now()}) == ("invalid_request", None)

    world.lose()
    assert story(idem.once, unused, pytest.fail) == ("token_invalid", "void")
    assert story(idem.once, key, pytest.fail, find=lambda: None)[0] == "key_forgotten"
    assert story(idem.once, key, pytest.fail, find=lambda: 7) == (7, True)
    assert idem.status(key) == {"state": "forgotten"}
    assert story(idem.once, key | {"lease_seconds": 600}, pytest.fail) == ("already_granted", "forgotten")
    leased = key | {"lease_seconds": 1, "wait_ms": 9000}
    assert story(idem.once, leased, pytest.fail) == ("key_forgotten", "forgotten")
    assert story(idem.once, leased, lambda grant: grant["reason"], find=lambda: None) == ("forgotten", False)


def test_a_recovery_says_when_to_try_again(world):
    key = OPERATION | {"first_sent_at": datetime.now(timezone.utc), "recover_after_seconds": 600}
    world.lose()
    with pytest.raises(Refused) as early:
        world.idem.once(key, pytest.fail, find=lambda: None)
    lost_at, ends_at = map(datetime.fromisoformat, (early.value.granted_at, early.value.lease_expires_at))
    assert (early.value.code, early.value.reason) == ("already_granted", "forgotten")
    assert (ends_at - lost_at).total_seconds() == pytest.approx(600)


def test_the_stand_in_takes_completes_in_transaction():
    idem, operation = FakeIdemtoken(), OPERATION | {"completes_in_transaction": True}
    first = idem.once(operation, lambda grant: bool(grant["handle"]))
    assert (first.recorded, idem.once(operation, pytest.fail).result) == (True, True)


def test_a_duplicate_gets_the_usual_text_of_a_value_that_json_lacks(service):
    result = [UUID(int=1), Decimal("19.90"), date(2027, 1, 2)]
    first, again = (Idemtoken(service).once(OPERATION, lambda _: result).result for _ in range(2))
    assert (first, again) == (result, ["00000000-0000-0000-0000-000000000001", "19.90", "2027-01-02"])


def test_all_of_a_pydantic_model_is_in_its_fingerprint(service):
    class Payment(pydantic.BaseModel):
        cents: int = pydantic.Field(exclude=True)
        card: pydantic.SecretStr

    def pay(cents, card):
        return Idemtoken(service).once(OPERATION | {"fingerprint": Payment(cents=cents, card=card)}, lambda _: 7)

    assert [pay(100, "a").replayed, pay(100, "a").replayed] == [False, True]
    for other in [(99900, "a"), (100, "b")]:
        with pytest.raises(Refused) as refused:
            pay(*other)
        assert refused.value.code == "fingerprint_mismatch"


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"key": None}, "key is missing"), ({"key": 2.0**60}, "`key`"), ({"subject": 1e18}, "`subject`")]
    + [({"key": b"evt-1"}, "decode it"), ({"subject": b"ann"}, "decode it"), ({"key": "caf\ufffd"}, "lost letters")],
)
def test_a_damaged_id_is_named(world, change, cause):
    with pytest.raises((ValueError, TypeError, Refused), match=cause):
        world.idem.once(OPERATION | change, pytest.fail)


def test_a_dataclass_and_a_model_come_back_as_dicts_without_what_the_model_excludes(service):
    class Line(pydantic.BaseModel):
        price: Decimal
        cost: int = pydantic.Field(exclude=True)

    receipt = dataclasses.make_dataclass("Receipt", ["id", "lines"])(7, [Line(price=Decimal("19.90"), cost=1)])
    first, again = (Idemtoken(service).once(OPERATION, lambda _: receipt).result for _ in range(2))
    assert (first, again) == (receipt, {"id": 7, "lines": [{"price": "19.90"}]})


def test_a_row_whose_session_has_closed_is_recorded(service):
    class Base(orm.DeclarativeBase):
        pass

    class Order(Base):
        __tablename__ = "orders"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
        status: orm.Mapped[str]

    def place(_grant):
        with orm.Session(engine) as session, session.begin():
            session.add(order := Order(status="paid"))
        return order

    engine = sqlalchemy.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    assert [Idemtoken(service).once(OPERATION, place).replayed for _ in range(3)] == [False, True, True]


class Base(orm.MappedAsDataclass, orm.DeclarativeBase):
    pass


class DataclassOrder(Base):
    __tablename__ = "orders"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True, init=False)
    sku: orm.Mapped[str]


class ModelOrder(sqlmodel.SQLModel, table=True):
    __tablename__ = "orders"
    id: int | None = sqlmodel.Field(default=None, primary_key=True)
    sku: str


class Receipt(pydantic.BaseModel):
    orders: list[ModelOrder]


@pytest.fixture
def session():
    engine = sqlalchemy.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        yield session


@pytest.mark.parametrize("row", [DataclassOrder, ModelOrder])
def test_a_row_is_replayed_whole_or_not_at_all(service, session, row):
    def duplicate_after(*steps):
        def place(_grant):
            session.add(order := row(sku="mug"))
            for step in steps:
                step()
            return order

        operation = OPERATION | {"key": len(steps)}
        Idemtoken(service).once(operation, place)
        return Idemtoken(service).once(operation, pytest.fail)

    assert duplicate_after(session.commit).result == {"id": 1, "sku": "mug"}
    assert not session.in_transaction()
    assert not duplicate_after(session.commit, session.close).result_kept
    assert not duplicate_after().result_kept


def test_a_committed_row_inside_a_model_is_replayed_whole(service, session):
    def place(_grant):
        session.add(order := ModelOrder(sku="mug"))
        session.commit()
        return Receipt(orders=[order])

    _, again = (Idemtoken(service).once(OPERATION, place) for _ in range(2))
    assert again.result == {"orders": [{"id": 1, "sku": "mug"}]}


class OpenReceipt(pydantic.BaseModel, extra="allow"):
    pass


def test_the_first_caller_can_read_its_row_after_the_session_and_an_extra_field_is_loaded(service, session):
    def place(_grant):
        session.add(order := ModelOrder(sku="mug"))
        session.commit()
        return OpenReceipt(order=order)

    first, again = (Idemtoken(service).once(OPERATION, place) for _ in range(2))
    session.close()
    assert first.result.model_dump() == again.result == {"order": {"id": 1, "sku": "mug"}}


class Product(pydantic.BaseModel):
    related: list = pydantic.Field(exclude=True)


def test_models_that_refer_to_each_other_are_each_read_once(service):
    products = [Product(related=[]) for _ in range(50)]
    for product in products:
        product.related.extend(products)
    assert Idemtoken(service).once(OPERATION, lambda _: products[0]).result_kept


def test_two_committed_rows_are_two_fingerprints(service, session):
    session.add_all(carts := [ModelOrder(sku="mug"), ModelOrder(sku="cup")])
    session.commit()
    Idemtoken(service).once(OPERATION | {"fingerprint": carts[0]}, lambda _: 7)
    assert Idemtoken(service).once(OPERATION | {"fingerprint": {"id": 1, "sku": "mug"}}, pytest.fail).replayed
    with pytest.raises(Refused) as refused:
        Idemtoken(service).once(OPERATION | {"fingerprint": carts[1]}, pytest.fail)
    assert refused.value.code == "fingerprint_mismatch"


class Labelled(str, enum.Enum):
    def __new__(cls, value):
        member = str.__new__(cls)
        member._value_ = value
        return member

    PAID = "paid"


class LazyDict(dict):
    def __len__(self):
        return 1

    def items(self):
        return [("id", 1001)]


@pytest.mark.parametrize(
    "result",
    [
        [{"lines": ({1: "mug"},)}],
        dataclasses.make_dataclass("Cart", ["lines"])({None: "mug"}),
        enum.Enum("Kind", {"GIFT": {1: "mug"}}).GIFT,
        {"form": MultiDict([("sku", "mug"), ("sku", "cup")])},
        LazyDict(),
        {"state": Labelled.PAID},
        {"total": float("nan")},
        {"idemtoken": "nothing"},
        {"lines": iter([1])},
    ],
)
def test_a_result_that_json_would_change_is_not_kept(service, result):
    first, again = (Idemtoken(service).once(OPERATION, lambda _: result) for _ in range(2))
    assert (first.result is result, first.result_kept, again.replayed, again.result_kept) == (True, False, True, False)


def test_a_fraction_from_another_language_is_never_rounded(service):
    holder = '{"scope": "pay", "subject": 42, "key": "k", "attempt": "a"'
    for verb, rest in [("claim", "}"), ("complete", ', "result": [19.9, 0.10000000000000000001, 1e-400]}')]:
        headers = {"Content-Type": "application/json"}
        requests.post(f"{service}/keys/{verb}", holder + rest, headers=headers).raise_for_status()
    result = Idemtoken(service).once(OPERATION, pytest.fail).result
    assert result == [19.9, Decimal("0.10000000000000000001"), Decimal("1e-400")]


def test_a_no_effect_keeps_its_class_fields_and_cause_and_is_not_changed():
    class OutOfStock(NoEffect):
        __slots__ = ("sku",)

        def __init__(self, *, sku, left):
            super().__init__(f"{left} left")
            self.sku, self.left = sku, left

    idem, error, cause = FakeIdemtoken(), OutOfStock(sku="mug", left=2), OSError()

    def work(_grant):
        raise error from cause

    for _ in range(3):
        with pytest.raises(OutOfStock, match="^2 left$") as raised:
            idem.once(OPERATION, work)
        assert (raised.value.sku, raised.value.left, raised.value.__cause__) == ("mug", 2, cause)
        assert raised.traceback[-1].name == "work"
    assert vars(error) == {"left": 2}


def test_an_inner_no_effect_on_another_thread_frees_only_its_own_key():
    idem, inner = FakeIdemtoken(), OPERATION | {"key": "inner"}
    with ThreadPoolExecutor() as pool, pytest.raises(NoEffect):
        idem.once(OPERATION, lambda _: pool.submit(idem.once, inner, mock.Mock(side_effect=NoEffect)))
    assert [idem.status(operation)["state"] for operation in (OPERATION, inner)] == ["granted", "released"]


def test_a_task_groups_no_effect_inside_once_does_not_free_the_requests_key():
    fake, charges = FakeIdemtoken(), []

    def app(_environ, _start_response):
        charges.append(1)
        fake.once(OPERATION, mock.Mock(side_effect=builtins.ExceptionGroup("tasks", [NoEffect()])))

    api = werkzeug.Client(wsgi.IdempotencyMiddleware(app, fake, lambda _: "ann"))
    with pytest.raises(builtins.ExceptionGroup):
        api.post(headers={"Idempotency-Key": "k"})
    assert (api.post(headers={"Idempotency-Key": "k"}).status_code, charges) == (500, [1])


TYPED_PROGRAM = """
from typing import TypedDict
from idemtoken import AsyncIdemtoken, Idemtoken, Json, Operation

class Order(TypedDict):
    id: int

def place(grant: Json) -> Order:
    return {"id": 1001}

async def place_later(grant: Json) -> Order:
    return {"id": 1001}

async def checkout(idem: Idemtoken, async_idem: AsyncIdemtoken) -> int:
    operation: Operation = {"scope": "pay", "subject": 42, "key": "k"}
    operation |= {"lease_seconds": 5}
    operation |= {"lease_secs": 5}  # wrong
    idem.once({"scope": "pay", "subject": 42, "kye": "k"}, place)  # wrong
    idem.status({"scope": "pay", "subject": 42, "key": b"k"})  # wrong
    idem.once(operation, place).result["di"]  # wrong
    (await async_idem.once(operation, place_later)).result["di"]  # wrong
    (await async_idem.once(operation, lambda grant: place_later(grant))).result["di"]  # wrong
    (await async_idem.once(operation, place)).result["id"]
    return idem.once(operation | {"wait_ms": 1}, lambda grant: place(grant), find=lambda: None).result["id"]
"""


def test_mypy_catches_a_misspelled_field(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED_PROGRAM)
    env = os.environ | {"MYPYPATH": f"{ROOT}/clients/python/src"}
    run = subprocess.run(["mypy", "--strict", "typed.py"], cwd=tmp_path, env=env, capture_output=True, text=True)
    faulty = {int(line.split(":")[1]) for line in run.stdout.splitlines() if ": error:" in line}
    wrong = {number for number, line in enumerate(TYPED_PROGRAM.splitlines(), 1) if "# wrong" in line}
    assert faulty == wrong, run.stdout


def test_inside_a_django_transaction_it_completes_on_the_commit(service):
    command = [sys.executable, ROOT / "tests/integrations/apps/django_orders.py"]
    run = subprocess.run(command, env=os.environ | {"SERVICE": service}, capture_output=True, text=True)
    assert run.returncode == 0 and "Ran 6 tests" in run.stderr, run.stderr
