import subprocess
import time
from email.utils import parsedate_to_datetime

import requests
from conftest import idemtoken, redis


def test_an_instance_whose_clock_is_a_day_ahead_ends_no_lease_and_no_token(tmp_path):
    library = subprocess.check_output(["faketime", "now", "printenv", "LD_PRELOAD"], text=True).strip()
    ahead = {"LD_PRELOAD": library, "FAKETIME": "+1d", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    with (
        redis(tmp_path) as store,
        idemtoken(tmp_path, STORE__URL=store.url) as right,
        idemtoken(tmp_path, ahead, STORE__URL=store.url) as wrong,
    ):
        claim = {"scope": "pay", "subject": 1, "key": 1, "lease_seconds": 600}
        granted = requests.post(f"{right}/keys/claim", json=claim).json()
        refused = requests.post(f"{wrong}/keys/claim", json=claim)
        assert parsedate_to_datetime(refused.headers["Date"]).timestamp() > time.time() + 80_000
        assert (refused.status_code, refused.json()["lease_expires_at"]) == (409, granted["lease_expires_at"])

        token = requests.post(f"{right}/tokens").json()["token"]
        assert requests.post(f"{wrong}/tokens/consume", json={"token": token}).status_code == 200
