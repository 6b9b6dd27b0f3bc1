"""What a client can be pointed at: a troublesome proxy, the stand-in, or a service that asks for a key."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests
from conftest import idemtoken

API_KEY = "a-key-for-the-drivers"


# What something other than the service might answer. The call does not reach the service.
IMPOSTORS = {
    "ok": (200, b'{"status":"ok"}'),
    "login page": (200, b"<html>Sign in</html>"),
    "another's grant": (200, b'{"state":"granted","attempt":"someone else","fence":1,"takeover":false}'),
    "rate limit": (429, b'{"code":"rate_limited"}'),
    "redirect": (301, b""),
    "bad gateway": (502, b""),
    "not the holder": (409, b'{"code":"not_holder"}'),
}


class Meddler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.connections += 1

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.calls.append((self.path, json.loads(body)))
        self.server.marked_calls += "X-Own-Client" in self.headers
        trouble = self.server.troubles.pop(0) if self.server.troubles else self.server.lasting_trouble
        if trouble == "silence":
            return self.rfile.read()
        if trouble in IMPOSTORS:
            return self.answer(*IMPOSTORS[trouble])
        if trouble == "late":
            # As through a slow instance: the call takes effect after those that were sent later.
            self.server.late_call_may_go.wait(30)
        headers = {name: self.headers[name] for name in ("Content-Type", "Authorization") if name in self.headers}
        reply = requests.post(self.server.service + self.path, data=body, headers=headers)
        if trouble == "late":
            self.server.late_replies.append(reply.json())
        if trouble in ("drop", "late"):
            self.close_connection = True
        elif trouble == "stall":
            self.answer(reply.status_code, reply.content, sent_bytes=5)
        elif trouble == 503:
            # As from the service: the call may have taken effect all the same.
            self.answer(503, b'{"code":"store_unavailable"}')
        else:
            self.answer(reply.status_code, reply.content)

    def answer(self, status, content, sent_bytes=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(content[:sent_bytes])

    def log_message(self, *_):
        pass


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def serving(handler):
    with Proxy(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def meddler(service):
    with serving(Meddler) as server:
        server.service, server.troubles, server.lasting_trouble, server.connections = service, [], None, 0
        server.calls, server.late_call_may_go, server.late_replies = [], threading.Event(), []
        server.marked_calls = 0
        yield server


class FakeService(Meddler):
    """The stand-in behind HTTP, so that a driver can be run against it."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, reply = self.server.fake._send(self.path, body, 0, None)
        self.answer(status, json.dumps(reply).encode())


@contextmanager
def fake_service(fake):
    with serving(FakeService) as server:
        server.fake, server.connections = fake, 0
        yield server.url


def service_with_a_key(folder, **settings):
    return idemtoken(folder, AUTH__CLIENTS__A__KEY=API_KEY, **settings)


def status(service, key):
    identity = {"scope": "pay", "subject": "42", "key": key}
    return requests.post(f"{service}/keys/status", json=identity, headers={"Authorization": f"Bearer {API_KEY}"}).json()
