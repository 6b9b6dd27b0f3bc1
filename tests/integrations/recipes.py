"""Runs the code of docs/recipes.md as it is printed there, with the parts that the page leaves to its reader."""

import logging
import secrets
import time
from contextlib import contextmanager
from threading import Event, Thread
from types import SimpleNamespace

import flask
import requests
from packages import code_in
from werkzeug.serving import make_server

PAGE = "docs/recipes.md"


class Provider:
    """It takes no idempotency key, so each call that it accepts is a charge."""

    def __init__(self):
        self.charges, self.mishap, self.may_answer = [], None, Event()
        self.may_answer.set()

    def charge(self, what):
        if self.mishap == "declines":
            return False
        self.charges.append(what)
        time.sleep(0.4)
        assert self.may_answer.wait(60)
        if self.mishap == "times out":
            raise TimeoutError
        return True


class Orders:
    """A table whose `reference` is UNIQUE."""

    def __init__(self):
        self.rows = {}
        self.find, self.delete = self.rows.get, self.rows.pop

    def insert(self, reference, user, sku):
        row = SimpleNamespace(id=len(self.rows) + 1, user=user, sku=sku, is_paid=False)
        return self.rows.setdefault(reference, row) is row

    def mark_paid(self, reference):
        self.rows[reference].is_paid = True

    def id_if_paid(self, reference):
        row = self.rows.get(reference)
        return row.id if row and row.is_paid else None


def current_user():
    return flask.session.setdefault("user", secrets.token_hex(8))


class Recipe:
    def __init__(self, service_url, **own_parts):
        self.service_url, self.app = service_url, flask.Flask("recipe")
        self.app.secret_key = "for a test"
        self.names = vars(flask) | {"app": self.app, "requests": requests, "log": logging.getLogger("recipe")}
        self.names |= own_parts
        self.run("How to read the code")

    def run(self, heading, number=1, page=PAGE):
        code = code_in(page, heading, "python", number).replace("http://127.0.0.1:8080", self.service_url)
        # The tests' work is much shorter than the page allows for.
        exec(code.replace('"recover_after_seconds": 30', '"recover_after_seconds": 2'), self.names)

    @contextmanager
    def serving(self):
        server = make_server("127.0.0.1", 0, self.app, threaded=True)
        Thread(target=server.serve_forever, args=[0.02]).start()
        self.url = f"http://127.0.0.1:{server.port}"
        try:
            yield self
        finally:
            server.shutdown()
