"""One scenario for the four clients, through a proxy that loses replies and answers 503."""

import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests
from conftest import ROOT, idemtoken

CLIENTS, DRIVERS = ROOT / "examples/clients", ROOT / "tests/integrations/drivers"
JACKSON = ":".join(f"/usr/share/java/jackson-{part}.jar" for part in ("core", "databind", "annotations"))
API_KEY = "a-key-for-the-drivers"


@pytest.fixture(scope="module", params=["python", "node", "go", "java"])
def driver(request, tmp_path_factory):
    """A command that takes URL API_KEY issue, or URL API_KEY token|key NAME BEHAVIOUR."""
    folder = tmp_path_factory.mktemp(request.param)
    shutil.copytree(DRIVERS, folder, dirs_exist_ok=True)
    shutil.copytree(CLIENTS, folder, dirs_exist_ok=True)

    def build(*command):
        subprocess.run(command, cwd=folder, check=True)

    if request.param == "go":
        (folder / "idemtoken").mkdir()
        (folder / "once.go").rename(folder / "idemtoken/once.go")
        build("go", "mod", "init", "driver")
        build("go", "vet", "./...")
        build("go", "build", "-o", "drive", ".")
    if request.param == "java":
        build("javac", "-Xlint:all,-serial,-path", "-Werror", "-cp", JACKSON, "Idemtoken.java", "Drive.java")
    return {
        "python": [sys.executable, folder / "drive.py"],
        "node": ["node", folder / "drive.mjs"],
        "go": [folder / "drive"],
        "java": ["java", "-cp", f"{JACKSON}:{folder}", "Drive"],
    }[request.param]


class Meddler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        trouble = self.server.troubles.pop(0) if self.server.troubles else None
        headers = {name: self.headers[name] for name in ("Content-Type", "Authorization")}
        reply = requests.post(self.server.service + self.path, data=body, headers=headers)
        if trouble == "drop":
            return
        # As from the service: the call may have taken effect all the same.
        status, content = (
            (503, b'{"code":"store_unavailable"}') if trouble == 503 else (reply.status_code, reply.content)
        )
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(content)


@pytest.fixture
def proxy(tmp_path):
    with (
        idemtoken(tmp_path, AUTH__CLIENTS__A__KEY=API_KEY) as url,
        ThreadingHTTPServer(("127.0.0.1", 0), Meddler) as server,
    ):
        server.service, server.troubles = url, []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("kind", ["token", "key"])
def test_the_work_runs_exactly_once(driver, proxy, kind):
    def run(*arguments):
        command = [*driver, f"http://127.0.0.1:{proxy.server_port}", API_KEY, *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=120).stdout.splitlines()

    def new(key):
        return run("issue")[0] if kind == "token" else key

    def once(name, behaviour="succeed", troubles=()):
        proxy.troubles = list(troubles)
        lines = run(kind, name, behaviour)
        assert not proxy.troubles
        return lines

    ran, replayed = ["worked", "ran 1001"], ["replayed 1001"]

    name = new("plain")
    assert [once(name), once(name)] == [ran, replayed]

    name = new("fails")
    assert [once(name, "fail"), once(name), once(name)] == [["no effect"], ran, replayed]

    name = new("crashes")
    assert [once(name, "crash"), once(name)] == [["worked", "crashed"], ["refused already_granted"]]

    for trouble in ("drop", 503):
        name = new(f"meets {trouble}")
        assert [once(name, troubles=[trouble, None, trouble]), once(name)] == [ran, replayed]

    name = new("outage")
    assert [once(name, troubles=[503] * 5), once(name)] == [["unavailable"], ran]
