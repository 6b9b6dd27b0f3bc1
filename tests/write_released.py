"""Has a release write a small store of each kind into tests/released, with what it answered about them.

    POSTGRES_BIN=FOLDER python3 tests/write_released.py BINARY COMMIT sqlite redis cluster postgres

Run it once for a release that changes the format, and check in the files. They never change after that.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import launch

DECADES = 1_500_000_000
SETTINGS = {
    "RECORDS__RETENTION": f"{DECADES}s",
    "FIELDS__TTL_SECONDS__MAX": str(DECADES),
    "FIELDS__TTL_SECONDS__DEFAULT": str(DECADES),
    "AUTH__ANONYMOUS_ADMIN": "true",
}
ATTEMPT = "the-first-attempt"


def post(port: int, path: str, body: dict[str, Any]) -> Any:
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request) as reply:
        return json.load(reply)


def new_token(port: int) -> dict[str, Any]:
    owner = {"scope": "pay", "subject": "42"}
    return {**owner, "token": post(port, "/tokens", owner)["token"]}


def fill(port: int) -> list[dict[str, Any]]:
    identities = [new_token(port)]
    for ending in ("complete", "release", "cancel", "stays open"):
        for family, grant in (("tokens", "consume"), ("keys", "claim")):
            identity = new_token(port) if family == "tokens" else {"scope": "pay", "subject": "42", "key": ending}
            identities.append(identity)
            holder = {**identity, "attempt": ATTEMPT}
            if ending == "cancel":
                post(port, f"/{family}/cancel", identity)
                continue
            post(port, f"/{family}/{grant}", {**holder, "fingerprint": {"sku": "é"}})
            if ending == "complete":
                post(port, f"/{family}/complete", {**holder, "result": {"order": 7}})
            if ending == "release":
                post(port, f"/{family}/release", holder)
    return identities


def answers(port: int, identities: list[dict[str, Any]]) -> dict[str, Any]:
    def status(identity: dict[str, Any]) -> Any:
        return post(port, "/tokens/status" if "token" in identity else "/keys/status", identity)

    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as reply:
        metrics = dict(line.rsplit(" ", 1) for line in reply.read().decode().splitlines() if line[0] != "#")
    return {
        "records": [{"identity": identity, "status": status(identity)} for identity in identities],
        "open_grants": post(port, "/grants/list", {})["grants"] if "idemtoken_open_grants" in metrics else [],
        "remembers_since_seconds": float(metrics.get("idemtoken_store_remembers_since_seconds", 0)) or None,
    }


def write(binary: str, kind: str, out: Path, servers: ExitStack) -> None:
    folder = Path(servers.enter_context(tempfile.TemporaryDirectory()))
    port, store_port = launch.free_port(), launch.free_port()
    redis_cli = ["redis-cli", "-p", str(store_port)]
    if kind == "sqlite":
        url = f"sqlite:{folder}/idemtoken.db"
    elif kind == "postgres":
        servers.enter_context(launch.postgres(folder, store_port))
        url = f"postgres://postgres@127.0.0.1:{store_port}/postgres"
    else:
        cluster = ["--cluster-enabled", "yes", "--cluster-port", str(launch.free_port())] * (kind == "cluster")
        # Only a durable Redis takes keys without a time.
        durable = ["--appendonly", "yes", "--appendfsync", "always"]
        servers.enter_context(launch.redis(folder, store_port, cluster + durable))
        if cluster:
            subprocess.run([*redis_cli, "CLUSTER", "ADDSLOTSRANGE", "0", "16383"], check=True)
        url = f"{'redis+cluster' if cluster else 'redis'}://127.0.0.1:{store_port}"

    with launch.service([binary], port, {**SETTINGS, "STORE__URL": url}):
        answered = answers(port, fill(port))
    (out / f"{kind}.json").write_text(json.dumps(answered, ensure_ascii=False) + "\n")

    if kind == "sqlite":
        shutil.copy(folder / "idemtoken.db", out / "sqlite.db")
    elif kind == "postgres":
        pg_dump = Path(os.environ["POSTGRES_BIN"]) / "pg_dump"
        dump = subprocess.run([pg_dump, "--no-owner", url], capture_output=True, text=True, check=True).stdout
        # Older versions of psql do not know these two commands.
        lines = [line for line in dump.splitlines() if not line.startswith(("\\restrict", "\\unrestrict"))]
        (out / "postgres.sql").write_text("\n".join(lines) + "\n")
    else:
        subprocess.run([*redis_cli, "SAVE"], check=True)
        shutil.copy(folder / "dump.rdb", out / f"{kind}.rdb")


if __name__ == "__main__":
    release = launch.ROOT / "tests/released" / sys.argv[2]
    release.mkdir(parents=True)
    for store in sys.argv[3:]:
        with ExitStack() as stack:
            write(sys.argv[1], store, release, stack)
