"""What the FastAPI and the Django test application both do. The query says how to answer."""

import os
import time
import uuid

from idemtoken import NO_EFFECT


def handle(query, key):
    """Returns the status, the headers and the body's chunks."""
    with open(os.environ["RUNS"], "a") as runs:
        print(key, file=runs)
    time.sleep(float(query.get("sleep", 0)))
    if "raise" in query:
        raise RuntimeError("the handler failed")
    charge = uuid.uuid4().hex
    headers = {"Content-Type": "application/json", "Location": f"/charges/{charge}", "Set-Cookie": "session=secret"}
    headers |= NO_EFFECT if "no_effect" in query else {}
    chunks = [f'{{"id": "{charge}", "object": "charge"}}'.encode(), b" " * int(query.get("padding", 1))]
    return int(query.get("status", 201)), headers, chunks


def is_required(path):
    return path == "/strict"
