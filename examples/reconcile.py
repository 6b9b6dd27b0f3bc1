"""Settles the grants of dead workers from the order table: reconcile.py URL ORDERS.db SECONDS

SECONDS must be longer than any worker can live. An admin key goes in IDEMTOKEN_ADMIN_KEY.
"""

import os
import sqlite3
import sys

import requests

url, orders, seconds = sys.argv[1], sqlite3.connect(sys.argv[2]), int(sys.argv[3])
http = requests.Session()
http.headers["Authorization"] = f"Bearer {os.environ.get('IDEMTOKEN_ADMIN_KEY', '')}".strip()
query = {"scope": "checkout", "older_than_seconds": seconds}
while True:
    page = http.post(f"{url}/grants/list", json=query, timeout=30)
    page.raise_for_status()
    for grant in page.json()["grants"]:
        kind = "token" if "token" in grant else "key"
        holder = {name: grant[name] for name in ("scope", "subject", kind, "attempt")}
        # Put your own lookup here. It must also find a charge that has no order.
        lookup = "SELECT id FROM orders WHERE customer IS ? AND operation = ?"
        order = orders.execute(lookup, [grant["subject"], grant[kind]]).fetchone()
        verb, body = ("complete", holder | {"result": order[0]}) if order else ("release", holder)
        print(verb, grant[kind], http.post(f"{url}/{kind}s/{verb}", json=body, timeout=30).status_code)
    if "next_cursor" not in page.json():
        break
    query["cursor"] = page.json()["next_cursor"]
