"""What only the Go client has: its install steps, and the tests beside its source."""

import os
import shutil
import subprocess

import launch
import pytest
from conftest import idemtoken_with_only
from launch import ROOT, free_port
from packages import code_in

README = "clients/go/README.md"


@pytest.fixture
def module(installed, tmp_path):
    """A user's module after the install steps, with the README's program in it."""
    folder = shutil.copytree(installed, tmp_path / "shop", symlinks=True)
    (folder / "main.go").write_text(code_in(README, "A first call", "go"))
    return folder


def test_go_tools_work_in_the_users_module(module):
    for command in ("go vet ./...", "go mod tidy", "go vet ./...", "go mod vendor", "go vet ./..."):
        subprocess.run(command.split(), cwd=module, check=True)
    assert subprocess.check_output(["go", "list", "./..."], cwd=module, text=True).split() == ["shop"]


def test_the_go_install_steps_replace_an_older_copy(module, tmp_path):
    (module / "third_party/idemtoken/removed_since.go").write_text("package idemtoken\n\nfunc Flush() {}\n")
    origin = tmp_path / "origin"
    shutil.copytree(ROOT / "clients/go", origin / "clients/go")
    commit = "git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm Client"
    subprocess.run(commit, shell=True, cwd=origin, check=True)
    env = os.environ | {"REPOSITORY": f"file://{origin}"}
    subprocess.run(["bash", "-euc", code_in(README, "Install", "sh")], cwd=module, env=env, check=True)
    subprocess.run(["go", "vet", "./..."], cwd=module, check=True)


def test_the_go_tests_pass_with_two_instances_on_one_redis(tmp_path):
    port = free_port()
    store = f"redis://127.0.0.1:{port}"
    with (
        launch.redis(tmp_path, port, ["--appendonly", "yes", "--appendfsync", "always"]),
        idemtoken_with_only(STORE__URL=store) as first,
        idemtoken_with_only(STORE__URL=store) as second,
    ):
        env = os.environ | {"INSTANCES": f"{first} {second}"}
        subprocess.run(["go", "test", "-count=1", "."], cwd=ROOT / "clients/go", env=env, check=True)
