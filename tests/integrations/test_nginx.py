"""The nginx configuration of docs/deploying.md, with only its ports and its certificate's folder changed."""

import subprocess
import uuid
from contextlib import ExitStack, contextmanager

import launch
import pytest
import requests
from callers import meddler
from conftest import redis
from idemtoken import Idemtoken
from launch import TARGET, free_port, listens, running
from packages import code_in

KEYS = {"orders": "the-key-of-the-orders", "ops": "the-key-of-an-operator"}
AROUND_IT = """daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    RECIPE
}"""


@contextmanager
def nginx(folder, first_port, second_port):
    port, recipe = free_port(), code_in("docs/deploying.md", "TLS with nginx", "nginx")
    changes = {":8080 ": f":{first_port} ", ":8081 ": f":{second_port} ", "/etc/nginx": str(folder)}
    for printed, here in (changes | {"listen 443": f"listen 127.0.0.1:{port}"}).items():
        assert printed in recipe
        recipe = recipe.replace(printed, here)
    (folder / "nginx.conf").write_text(AROUND_IT.replace("RECIPE", recipe))
    certify = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=idemtoken -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(f"{certify} -out idemtoken.crt -keyout idemtoken.key", shell=True, cwd=folder, check=True)

    session = requests.Session()
    session.trust_env, session.verify = False, str(folder / "idemtoken.crt")
    session.headers["X-API-Key"], session.url = KEYS["orders"], f"https://127.0.0.1:{port}"
    with running(["/usr/sbin/nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"], {}, lambda: listens(port)):
        yield session


@pytest.fixture
def instance(tmp_path):
    """Starts one on a port, with the API keys of the same page."""
    settings = code_in("docs/deploying.md", "API keys", "toml").replace("/run/secrets", str(tmp_path))
    (tmp_path / "idemtoken.toml").write_text(settings)
    for name, key in KEYS.items():
        (tmp_path / name).write_text(f"{key}\n")
    with redis(tmp_path) as store:
        command = [TARGET / "debug/idemtoken", "--config", tmp_path / "idemtoken.toml"]
        yield lambda port: launch.service(command, port, {"STORE__URL": store.url})


def new_holder(http):
    return {"token": http.post(f"{http.url}/tokens").json()["token"], "attempt": str(uuid.uuid4())}


def test_no_call_fails_through_a_rolling_restart(instance, tmp_path):
    ports = [free_port(), free_port()]
    with ExitStack() as first, ExitStack() as second, nginx(tmp_path, *ports) as http:

        def order_twice():
            for _ in range(2):
                holder = new_holder(http)
                assert http.post(f"{http.url}/tokens/consume", json=holder).status_code == 200
                assert http.post(f"{http.url}/tokens/consume", json={"token": holder["token"]}).status_code == 409

        first.enter_context(instance(ports[0]))
        order_twice()
        second.enter_context(instance(ports[1]))
        first.close()
        order_twice()
        first.enter_context(instance(ports[0]))
        second.close()
        order_twice()


def test_results_api_keys_and_the_console_pass_through(instance, tmp_path):
    port = free_port()
    with instance(port), nginx(tmp_path, port, port) as http:
        idem = Idemtoken(http.url, session=http)
        for size, is_kept in [(1_000_000, True), (1_100_000, False), (3_000_000, False)]:
            operation = {"scope": "pay", "subject": 42, "token": idem.issue("pay", 42)}
            outcome = idem.once(operation, lambda _, size=size: "x" * size)
            idem.flush()
            assert (outcome.result_kept, idem.status(operation)["state"]) == (is_kept, "completed")
        assert http.get(f"{http.url}/console").ok
        for key, status in [("", 401), (KEYS["orders"], 403), (KEYS["ops"], 200)]:
            assert http.post(f"{http.url}/grants/list", headers={"X-API-Key": key}).status_code == status


def test_a_call_whose_reply_is_lost_is_not_sent_to_another_instance(service, tmp_path):
    with meddler(service) as lossy_link, nginx(tmp_path, lossy_link.server_port, lossy_link.server_port) as http:
        # The first two calls leave a connection to each instance open.
        holder = [http.post(f"{http.url}/tokens", json={}).json() for _ in range(2)][0]
        lossy_link.troubles = ["drop"]
        assert http.post(f"{http.url}/tokens/consume", json={"token": holder["token"]}).status_code == 502
        assert [path for path, _ in lossy_link.calls].count("/tokens/consume") == 1
