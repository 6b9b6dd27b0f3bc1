"""Runs drivers/node_client.test.cjs with the installed package, on today's Node and on the oldest."""

import os
import subprocess

import pytest
from conftest import idemtoken_with_only
from packages import CLIENTS


@pytest.mark.parametrize("age", ["current", "oldest"] if "node" in CLIENTS else [])
def test_what_only_node_has(drivers, tmp_path, age):
    node = os.environ["OLDEST_NODE"] if age == "oldest" else "node"
    tests = drivers["node"][-1].with_name("node_client.test.cjs")
    with idemtoken_with_only(STORE__URL=f"sqlite:{tmp_path}/test.db") as url:
        subprocess.run([node, tests], env=os.environ | {"SERVICE": url}, check=True, timeout=120)
