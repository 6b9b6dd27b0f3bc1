"""Prints this process's CPU microseconds for one first run, and for one duplicate.

Usage: measure.py URL bare|client small|large [async]
"""

import asyncio
import sys
import time
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

import httpx
import requests
from idemtoken import AsyncIdemtoken, Idemtoken

Json = dict[str, Any]
Run = Callable[[str], Awaitable[Json]]

FINGERPRINT = {"sku": "mug", "quantity": 2}
LINES = {"small": 1, "large": 5600}
RUNS = {"small": 500, "large": 50}


def order_of(lines: int) -> Json:
    def line(number: int) -> Json:
        name = f"Stoneware mug {number}"
        return {"id": number, "sku": f"MUG-{number:06}", "name": name, "quantity": 1 + number % 9, "price": 19.9}

    return {"id": 1001, "lines": [line(number) for number in range(lines)]}


def bare(url: str, order: Json, is_async: bool) -> Run:
    # Like the client, these do not look for a proxy on each call.
    session, async_session = requests.Session(), httpx.AsyncClient(trust_env=False)
    session.trust_env = False

    async def post(path: str, body: Json) -> Json:
        if is_async:
            return dict((await async_session.post(url + path, json=body, timeout=5)).json())
        return dict(session.post(url + path, json=body, timeout=5).json())

    async def run(key: str) -> Json:
        holder = {"scope": "pay", "subject": "42", "key": key, "attempt": str(uuid.uuid4())}
        reply = await post("/keys/claim", holder | {"fingerprint": FINGERPRINT})
        if reply.get("code") == "already_completed":
            return dict(reply["result"])
        assert reply["state"] == "granted"
        completed = await post("/keys/complete", holder | {"result": order})
        assert completed["state"] == "completed"
        return order

    return run


def client(url: str, order: Json, is_async: bool) -> Run:
    idem = AsyncIdemtoken(url) if is_async else Idemtoken(url)

    async def run(key: str) -> Json:
        ran = idem.once({"scope": "pay", "subject": "42", "key": key, "fingerprint": FINGERPRINT}, lambda _: order)
        outcome = await ran if isinstance(ran, Awaitable) else ran
        assert outcome.recorded and outcome.result_kept
        return outcome.result

    return run


async def microseconds_each(run: Run, keys: list[str]) -> int:
    start = time.process_time()
    for key in keys:
        result = await run(key)
        assert result["id"] == 1001
    return round((time.process_time() - start) / len(keys) * 1e6)


async def main(url: str, caller: str, size: str, mode: str = "sync") -> None:
    run = {"bare": bare, "client": client}[caller](url, order_of(LINES[size]), mode == "async")
    warm_up, keys = ([uuid.uuid4().hex for _ in range(count)] for count in (RUNS[size] // 10, RUNS[size]))
    await microseconds_each(run, warm_up * 2)
    print(await microseconds_each(run, keys), await microseconds_each(run, keys))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
