import os
import subprocess
import sys

from launch import ROOT


def test_a_large_result_is_kept_and_replayed_over_a_long_round_trip():
    command = ["unshare", "--map-root-user", "--net", sys.executable, ROOT / "tests/integrations/far_away.py"]
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests"), "PATH": os.environ["PATH"] + ":/usr/sbin"}
    run = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert run.stdout.splitlines() == ["200 0", "200 0", "409 1000000"], run.stderr
