"""Each package's README, run from its own text."""

import subprocess
import sys

import pytest
from conftest import idemtoken_with_only
from packages import CLIENTS, code_in, java_classes

# The block's language, the file that it is saved as, and what runs that.
PROGRAMS = {
    "python": ("python", "first.py", f"PYTHONPATH=python {sys.executable} first.py"),
    "node": ("js", "first.mjs", "node first.mjs"),
    "go": ("go", "first.go", "go run first.go"),
    "java": ("java", "First.java", "java -cp {classes} First.java"),
}


@pytest.mark.parametrize("client", CLIENTS)
def test_the_first_call(client, installed, tmp_path):
    language, name, command = PROGRAMS[client]
    for part in installed.iterdir():
        (tmp_path / part.name).symlink_to(part)
    program = code_in(f"clients/{client}/README.md", "A first call", language)
    command = command.format(classes=java_classes(installed) if client == "java" else "")
    with idemtoken_with_only(STORE__URL=f"sqlite:{tmp_path}/test.db") as url:
        assert "http://127.0.0.1:8080" in program
        (tmp_path / name).write_text(program.replace("http://127.0.0.1:8080", url))
        printed = subprocess.check_output(command, shell=True, cwd=tmp_path, text=True)
    assert printed.lower().splitlines() == ["1001 false", "1001 true"]
