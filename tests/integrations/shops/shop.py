"""Arguments: url, the order file, the cart's time, the scene. The file has a line for each order, and no UNIQUE."""

import os
import sys
import time
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

from checkout import checkout
from idemtoken import Idemtoken, NoEffect, Refused, Unavailable

url, table, created_at, scene = sys.argv[1:]
idem, table = Idemtoken(url), Path(table)
cart = SimpleNamespace(user="42", id=table.name, created_at=datetime.fromisoformat(created_at))
key = {"scope": "pay", "subject": "42", "key": cart.id, "first_sent_at": cart.created_at}


def place(_cart):
    time.sleep(0.3)
    if scene == "rolls back":
        raise NoEffect
    if scene != "dies before":
        with table.open("a") as orders:
            print("order", file=orders)
    if scene.startswith("dies"):
        os._exit(9)
    return 1001


def id_of(_cart):
    if scene == "find fails":
        raise OSError
    return 1001 if table.exists() else None


def play():
    if scene == "status":
        return idem.status(key)["state"]
    if scene == "cancel":
        return idem.cancel(key) or "cancelled"
    if scene == "issue":
        return idem.issue("pay", "42", ttl_seconds=7200, max_live=1)
    if scene == "hurried":
        return Idemtoken(url, deadline_seconds=1).status(key)
    if scene == "flush":
        idem.once(key, place)
        idem.flush()
        os._exit(0)
    if scene.startswith("bare"):
        operation = {"scope": "pay", "subject": "42", "token": scene[5:]} if scene[5:] else key
        outcome = idem.once(operation, place, find=lambda: id_of(cart))
        return f"{'replayed' if outcome.replayed else 'ran'} {outcome.result}"
    return checkout(idem, cart, SimpleNamespace(place=place, id_of=id_of)) or "again"


try:
    print(play())
except Refused as refused:
    print(refused.code, refused.reason or "")
except (NoEffect, OSError, Unavailable):
    print("again")
