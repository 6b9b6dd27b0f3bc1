"""Runs work once, through idemtoken.

The Idempotency-Key middleware is in `idemtoken.asgi`, `idemtoken.wsgi` and `idemtoken.django`.
"""

from ._async_client import AsyncIdemtoken
from ._client import Idemtoken
from ._operations import Operation
from ._outcome import Found, GrantLost, Json, NoEffect, Outcome, Refused, ResultNotKept, Unavailable
from ._policy import NO_EFFECT

__all__ = [
    "NO_EFFECT",
    "AsyncIdemtoken",
    "Found",
    "GrantLost",
    "Idemtoken",
    "Json",
    "NoEffect",
    "Operation",
    "Outcome",
    "Refused",
    "ResultNotKept",
    "Unavailable",
]
