"""Builds the programs that call each client, and puts a troublesome proxy between them and the service."""

import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests
from conftest import idemtoken
from launch import ROOT

JACKSON = ":".join(f"/usr/share/java/jackson-{part}.jar" for part in ("core", "databind", "annotations"))
API_KEY = "a-key-for-the-drivers"


def build(folder, *sources):
    """Copies the sources into the folder, and returns the command for each language."""

    def run(*command):
        subprocess.run(command, cwd=folder, check=True)

    for source in sources:
        shutil.copytree(ROOT / source, folder, dirs_exist_ok=True)
    (folder / "go/idemtoken").mkdir(parents=True)
    (folder / "drive.go").rename(folder / "go/drive.go")
    (folder / "once.go").rename(folder / "go/idemtoken/once.go")
    (folder / "go.mod").unlink(missing_ok=True)
    (folder / "go/go.mod").write_text("module driver\ngo 1.19\n")
    subprocess.run("go vet ./... && go build -o drive .", shell=True, cwd=folder / "go", check=True)
    run("javac", "-Xlint:all,-serial,-path", "-Werror", "-cp", JACKSON, "Idemtoken.java", "Drive.java")
    return {
        "python": [sys.executable, folder / "drive.py"],
        "node": ["node", folder / "drive.mjs"],
        "go": [folder / "go/drive"],
        "java": ["java", "-XX:TieredStopAtLevel=1", "-cp", f"{JACKSON}:{folder}", "Drive"],
    }


def install_node_package(folder):
    """Unpacked as npm installs it, so only the files that the package names are there."""
    subprocess.run(["npm", "pack", "--silent", ROOT / "clients/node"], cwd=folder, check=True)
    package = folder / "node_modules/idemtoken"
    package.mkdir(parents=True)
    subprocess.run(["tar", "-xf", *folder.glob("*.tgz"), "--strip-components=1"], cwd=package, check=True)


# What something other than the service might answer. The call does not reach the service.
IMPOSTORS = {
    "ok": (200, b'{"status":"ok"}'),
    "login page": (200, b"<html>Sign in</html>"),
    "another's grant": (200, b'{"state":"granted","attempt":"someone else","fence":1,"takeover":false}'),
    "rate limit": (429, b'{"code":"rate_limited"}'),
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
        trouble = self.server.troubles.pop(0) if self.server.troubles else self.server.lasting_trouble
        if trouble == "silence":
            return self.rfile.read()
        if trouble in IMPOSTORS:
            return self.answer(*IMPOSTORS[trouble])
        headers = {name: self.headers[name] for name in ("Content-Type", "Authorization") if name in self.headers}
        reply = requests.post(self.server.service + self.path, data=body, headers=headers)
        if trouble == "drop":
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
        yield server


def service_with_a_key(folder, **settings):
    return idemtoken(folder, AUTH__CLIENTS__A__KEY=API_KEY, **settings)


def status(service, key):
    identity = {"scope": "pay", "subject": "42", "key": key}
    return requests.post(f"{service}/keys/status", json=identity, headers={"Authorization": f"Bearer {API_KEY}"}).json()
