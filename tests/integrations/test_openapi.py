"""openapi.yaml, as outside tools see it."""

import subprocess
from importlib import import_module
from pathlib import Path

from conftest import idemtoken
from launch import ROOT

SPEC = ROOT / "openapi.yaml"


def test_it_is_valid():
    subprocess.run(["openapi-spec-validator", SPEC], check=True)


def test_a_generated_client_issues_consumes_and_reads_a_result(service, tmp_path, monkeypatch):
    options = ["--meta", "none", "--fail-on-warning", "--output-path", tmp_path / "generated"]
    subprocess.run(["openapi-python-client", "generate", "--path", SPEC, *options], check=True)
    monkeypatch.syspath_prepend(tmp_path)
    client, models = import_module("generated").Client(service), import_module("generated.models")

    def call(operation, body):
        return import_module(f"generated.api.tokens.{operation}").sync_detailed(client=client, body=body)

    identity = {"subject": 42, "token": call("issue_token", models.IssueToken(subject="42")).parsed.token}
    grant = call("consume_token", models.ConsumeToken(**identity)).parsed
    assert (grant.state, grant.fence) == ("granted", 1)
    call("complete_token", models.CompleteToken(**identity, attempt=grant.attempt, result={"order": 7}))
    duplicate = call("consume_token", models.ConsumeToken(**identity))
    assert (duplicate.status_code, duplicate.parsed.code, duplicate.parsed.result) == (
        409,
        "already_completed",
        {"order": 7},
    )


def test_schemathesis_finds_nothing(tmp_path):
    command = ["schemathesis", "--config-file", Path(__file__).with_name("schemathesis.toml"), "run", SPEC]
    # The file has the default limits, and a blank variable counts as unset.
    with idemtoken(tmp_path, FIELDS__ATTEMPT__MIN="") as service:
        subprocess.run([*command, "--url", service], cwd=tmp_path, check=True)
