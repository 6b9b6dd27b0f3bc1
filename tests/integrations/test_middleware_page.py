"""docs/middleware.md agrees with the code."""

import asyncio
import re

import httpx
import pytest
from conftest import idemtoken_with_only
from fastapi import FastAPI
from flask import Flask
from idemtoken._options import Options
from idemtoken._policy import PROBLEMS
from launch import ROOT
from packages import code_in

PAGE = "docs/middleware.md"


def test_it_lists_every_option_and_every_error():
    text = (ROOT / PAGE).read_text()
    options = text.partition("| option |")[2].partition("\n\n")[0]
    assert set(re.findall(r"^\| `(\w+)` \|", options, re.MULTILINE)) == set(Options.__annotations__)
    errors = {code: int(status) for status, code in re.findall(r"^\| (\d+) \| `(\w+)` \|", text, re.MULTILINE)}
    assert errors == {code: status for code, (status, _) in PROBLEMS.items()}


def post_to_fastapi(app, **request):
    return asyncio.run(httpx.AsyncClient(transport=httpx.ASGITransport(app)).post("http://api/orders", **request))


def post_to_flask(app, **request):
    return app.test_client().post("/orders", buffered=True, **request)


@pytest.mark.parametrize(
    ("number", "make_app", "post"), [(2, FastAPI, post_to_fastapi), (3, lambda: Flask("api"), post_to_flask)]
)
def test_its_setup_runs_a_handler_once(tmp_path, number, make_app, post):
    app, runs = make_app(), []

    @app.post("/orders")
    def order():
        runs.append(1)
        return {"id": len(runs)}

    with idemtoken_with_only(STORE__URL=f"sqlite:{tmp_path}/test.db") as url:
        setup = code_in(PAGE, "Set it up", "python", number).replace("http://127.0.0.1:8080", url)
        exec(setup, {"app": app, "account_of": lambda _: 42})
        replies = [post(app, headers={"Idempotency-Key": "k"}).text for _ in range(2)]
    assert len(runs) == 1 and replies[0] == replies[1]
