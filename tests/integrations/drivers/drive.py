import asyncio
import contextlib
import dataclasses
import datetime
import os
import signal
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import requests
from idemtoken import AsyncIdemtoken, Found, GrantLost, Idemtoken, NoEffect, Refused, ResultNotKept, Unavailable
from werkzeug.datastructures import MultiDict

job = dict(word.split("=", 1) for word in sys.argv[1:])
RICH = {"price": "19.90", "id": 2**63 + 1, "rate": 0.1, "lines": [{"name": "é😀\0"}]}
RESULTS = {
    "unserialisable": {"total": object()},
    "lossy": {1: "a key that is no string"},
    "large": {"note": "x" * 1_100_000},
    "huge": {"note": "x" * 20_000_000},
    "rich": RICH,
    "nothing": None,
    "error": OSError(),
}
FOUND = {"nothing": None, "false": False, "empty": [], "zero": 0, "blank": "", "order": 1001, "zero as text": "0"}
FOUND |= {"flag": {"exists": False}, "no id": {"id": None}, "no rows": {"rows": []}, "list": [None]}
FOUND |= {"row": {"id": 1, "order": 1001}, "wrapped": Found({"order": 1001}), "bare row": {"order": 1001}}
OUT_OF_STOCK = NoEffect("out of stock")


class Raises:
    def __getattribute__(self, name):
        raise LookupError(name)


@dataclasses.dataclass
class Receipt:
    order: int
    headers: dict
    status: int


def hostile(shape):
    core, *wrappers = shape.split(".")
    loop = []
    loop.append(loop)
    value = {"raises": Raises(), "loops": loop, "hides": Payment("EUR", 1), "huge": "x" * 3_000_000}[core]
    for wrapper in wrappers:
        value = [value] if wrapper == "list" else {"part": value}
    return value


@dataclasses.dataclass
class Payment:
    currency: str
    cents: dataclasses.InitVar[int]

    def __post_init__(self, cents):
        self._cents = cents


def fingerprint():
    kind, quantity = job["fingerprint"], int(job["quantity"])
    return {
        "plain": ["mug", quantity],
        "rich1": {"cart": uuid.UUID(int=quantity)},
        "rich2": {"day": datetime.date(2027, 1, quantity)},
        "rich3": {"total": Decimal("1" * 40 + f".{quantity}")},
        "rich4": MultiDict([("quantity", "1"), ("quantity", str(quantity))]),
        "opaque": {"cart": object()},
        "hidden": Payment("EUR", quantity),
        "ordinary": {"day": datetime.date(2027, 1, quantity), "coupon": None},
        "set": {quantity, 10 - quantity},
    }[kind]


def named(suffix):
    return {"scope": "pay", "subject": "42", "key": job["name"] + suffix}


def work(grant):
    if job["work"] == "fail":
        raise NoEffect
    print("worked")
    if job["work"] == "crash":
        raise RuntimeError
    if job["work"] == "wait":
        print(grant.get("handle", ""))
        input()
    if job["work"] == "grant":
        print(str(grant["takeover"]).lower(), grant.get("reason", "none"), grant["fence"])
    if job["work"] == "nested":
        job["work"] = "fail"
        Idemtoken(job["url"], job["api_key"]).once(named("-inner"), work)
    if job["work"] == "lookalike":
        return Receipt(1001, {}, 500)
    if job["work"] == "response":
        return requests.get(job["url"])
    return RESULTS.get(job["work"], {"order": 1001})


async def deferred_work(grant):
    await asyncio.sleep(0.05)
    return work(grant)


def find():
    if job["find"] == "raises":
        raise RuntimeError
    return FOUND[job["find"]]


def overlap(idem, wait_for):
    both_work, first_has_ended = threading.Barrier(2), threading.Event()

    def call(suffix):
        def fail(_grant):
            both_work.wait()
            if suffix:
                first_has_ended.wait()
            raise OUT_OF_STOCK

        try:
            wait_for(idem.once(named(suffix), fail))
        except NoEffect:
            first_has_ended.set()
            return "no effect"

    with ThreadPoolExecutor(2) as pool:
        return "\n".join(pool.map(call, ["", "-other"]))


def cancel(idem, operation, seconds):
    """Ends the process at once, so only `flush` can have waited for the release."""

    async def cancel_a_task():
        with contextlib.suppress(asyncio.TimeoutError):
            return await asyncio.wait_for(idem.once(operation, work), seconds)
        await idem.flush()

    def interrupt():
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, seconds)
        with contextlib.suppress(KeyboardInterrupt):
            return idem.once(operation, work)
        idem.flush()

    outcome = asyncio.run(cancel_a_task()) if "async" in job else interrupt()
    print(outcome or "cancelled", flush=True)
    os._exit(0)


def own_session():
    session = requests.Session()
    session.headers["X-Own-Client"] = "yes"
    return session


def describe(result):
    result = vars(result) if isinstance(result, Receipt) else result
    if not isinstance(result, dict):
        return "nothing" if result is None else str(result)
    return "exactly" if result == RICH else str(result.get("order", "other"))


def run_twice(idem, wait_for, shape):
    runs = []
    for _ in range(2):
        wait_for(idem.once(named(shape), lambda _: runs.append(1) or hostile(shape)))
    return f"{len(runs)} {wait_for(idem.status(named(shape)))['state']}"


def drive():
    is_async = "async" in job
    options = {"deadline_seconds": float(job["deadline"]), "session": own_session() if "http" in job else None}
    idem = (AsyncIdemtoken if is_async else Idemtoken)(job["url"], job["api_key"], **options)
    wait_for = asyncio.run if is_async else lambda value: value
    if job["work"] == "show":
        return f"{idem!r} {idem}"
    if job["work"] == "issue":
        return "\n".join(wait_for(idem.issue("pay", "42")) for _ in range(int(job["quantity"])))
    if job["work"] == "hostile":
        return "\n".join(run_twice(idem, wait_for, shape) for shape in job["shapes"].split(","))
    if job["work"] == "overlapping":
        return overlap(idem, wait_for)
    operation = {
        "scope": "pay",
        "subject": "42",
        job["kind"]: None if job["name"] == "missing" else job["name"],
        "fingerprint": fingerprint(),
        "wait_ms": int(job["wait"]),
        "lease_seconds": int(job["lease"]) or None,
        "recover_after_seconds": int(job["recover"]) or None,
        "renew": job["renew"] == "yes",
        "completes_in_transaction": job["transaction"] == "yes",
    }
    if "first_sent_at" in job:
        operation["first_sent_at"] = job["first_sent_at"]
    if job["work"] == "cancel":
        wait_for(idem.cancel(operation))
    if job["work"] in ("cancel", "status"):
        status = wait_for(idem.status(operation))
        return f"{status['state']} {status.get('fence', 0)}"
    if "cancel_after_ms" in job:
        cancel(idem, operation, int(job["cancel_after_ms"]) / 1000)
    chosen_work = deferred_work if job["work"] == "deferred" else work
    outcome = wait_for(idem.once(operation, chosen_work, find=find if "find" in job else None))
    words = ["replayed" if outcome.replayed else "ran", describe(outcome.result)]
    return " ".join(words + ["unrecorded"] * (not outcome.recorded) + ["unkept"] * (not outcome.result_kept))


try:
    print(drive())
except NoEffect:
    print("no effect")
except Refused as refused:
    print("refused", refused.code, *["with its time"] * bool(refused.granted_at))
    print(refused, file=sys.stderr)
except Unavailable as error:
    print("unavailable")
    print(error, file=sys.stderr)
except GrantLost as lost:
    print("lost", lost.result["order"])
except ResultNotKept:
    print("result not kept")
except RuntimeError:
    print("crashed")
except (TypeError, ValueError) as error:
    print("rejected")
    print(repr(error), file=sys.stderr)
