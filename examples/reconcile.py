"""Settles the grants of dead workers from the demo shop's order table: reconcile.py URL ORDERS.db SECONDS

SECONDS must be longer than any worker can live. An admin key goes in IDEMTOKEN_ADMIN_KEY.
It relies on the shop writing an order's row before it charges, and marking that row as paid after.
"""

import os
import sqlite3
import sys
from typing import Any

import requests

url, orders, seconds = sys.argv[1], sqlite3.connect(sys.argv[2]), int(sys.argv[3])
http = requests.Session()
http.headers["Authorization"] = f"Bearer {os.environ.get('IDEMTOKEN_ADMIN_KEY', '')}".strip()


def settle(grant: dict[str, Any]) -> str:
    kind = "token" if "token" in grant else "key"
    holder = {name: grant[name] for name in ("scope", "subject", kind, "attempt")}
    rows = orders.execute("SELECT operation, id, paid FROM orders WHERE customer IS ?", [grant["subject"]]).fetchall()
    order = next(((order_id, paid) for operation, order_id, paid in rows if operation == grant[kind]), None)

    if order and order[1]:
        reply = http.post(f"{url}/{kind}s/complete", json=holder | {"result": order[0]}, timeout=30)
    elif order:
        return f"left open: order {order[0]} is not marked as paid, so ask the payment provider"
    elif kind == "token" and rows:
        # An order is stored under its form's first token, and this may be a later one.
        return "left open: look through this customer's orders and charges"
    else:
        reply = http.post(f"{url}/{kind}s/release", json=holder, timeout=30)
    return str(reply.json()["state"] if reply.ok else f"not settled: {reply.text}")


query = {"scope": "checkout", "older_than_seconds": seconds}
while True:
    page = http.post(f"{url}/grants/list", json=query, timeout=30)
    page.raise_for_status()
    for grant in page.json()["grants"]:
        print(grant["subject"], grant.get("token") or grant["key"], settle(grant))
    if "next_cursor" not in page.json():
        break
    query["cursor"] = page.json()["next_cursor"]
