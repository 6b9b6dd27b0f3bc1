"""The checks that the service makes on a request, with its default limits."""

import contextlib
import re
from datetime import datetime
from email.utils import parsedate_to_datetime

from ._outcome import Json

LONGEST_TEXT = {"scope": 128, "subject": 255, "key": 255}
RANGES = {
    "ttl_seconds": (1, 604_800),
    "max_live": (1, 256),
    "lease_seconds": (1, 86_400),
    "recover_after_seconds": (1, 86_400),
    "wait_ms": (0, 30_000),
}
# As src/http/names.rs.
MISSING_VALUES = {"undefined", "null", "(null)", "none", "nil", "<nil>", "nan", "[object object]", "optional.empty"}
AS_A_FLOAT_PRINTS = re.compile(r"-?(\d(\.\d+)?[eE]\+\d+|\d\.\d+[eE]\d+|\d{16,}\.0+)")
LARGEST_EXACT_FLOAT = 2**53
CLAIM = {"attempt", "fingerprint", "lease_seconds", "wait_ms"}
OWN_FIELDS = {
    "/tokens": {"ttl_seconds", "max_live"},
    "/tokens/consume": {"token", *CLAIM},
    "/tokens/complete": {"token", "attempt", "result"},
    "/tokens/release": {"token", "attempt"},
    "/tokens/cancel": {"token"},
    "/tokens/status": {"token"},
    "/keys/claim": {"key", "first_sent_at", "recover_after_seconds", *CLAIM},
    "/keys/complete": {"key", "attempt", "result"},
    "/keys/release": {"key", "attempt"},
    "/keys/cancel": {"key", "first_sent_at"},
    "/keys/status": {"key", "first_sent_at"},
}


def fault_in(path: str, body: Json) -> str | None:
    known = {"scope", "subject", *OWN_FIELDS[path]}
    required = {"scope", "subject", "key"} if "key" in known else known & {"token"}
    if unknown := body.keys() - known:
        return f"`{min(unknown)}` is an unknown field."
    if missing := required - body.keys():
        return f"`{min(missing)}` is required."
    return next((f"`{name}` has a wrong value." for name, value in body.items() if not is_valid(name, value)), None)


def unsafe_name_in(path: str, body: Json) -> str | None:
    """The field whose value could stand for many operations, in a call that can begin a record."""
    if path not in ("/tokens", "/keys/claim", "/keys/cancel"):
        return None
    if str(body.get("key", "")).strip().lower() in MISSING_VALUES:
        return "key"
    texts = {name: value for name in ("subject", "key") if isinstance(value := body.get(name), str)}
    return next((name for name, text in texts.items() if AS_A_FLOAT_PRINTS.fullmatch(text)), None)


def is_valid(name: str, value: object) -> bool:
    integer = integer_of(value)
    if name in RANGES:
        return integer is not None and RANGES[name][0] <= integer <= RANGES[name][1]
    if name in ("subject", "key") and integer is not None:
        return abs(integer) < LARGEST_EXACT_FLOAT if isinstance(value, float) else -(2**63) <= integer < 2**64
    if name in LONGEST_TEXT:
        return isinstance(value, str) and 1 <= len(value) <= LONGEST_TEXT[name]
    if name == "first_sent_at":
        return seconds_of(value) is not None
    return name != "token" or isinstance(value, str)


def integer_of(value: object) -> int | None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return int(value) if value == int(value) else None


def seconds_of(value: object) -> float | None:
    """As src/http/time.rs."""
    text = str(value).strip().upper()
    try:
        number = float(text)
        seconds = number if number < 1e11 else number / 1000
    except ValueError:
        seconds = seconds_in_words(text)
    return seconds if 365 * 86_400 <= seconds < 1e11 else None


def seconds_in_words(text: str) -> float:
    with_offset = re.sub(r" ?(Z|UTC?|GMT)$", " +0000", text)
    iso = re.sub(r" ?([+-]\d\d):?(\d\d)( [A-Z]+)?$", r"\1:\2", with_offset)
    for parse, form in [(datetime.fromisoformat, iso), (parsedate_to_datetime, with_offset)]:
        with contextlib.suppress(ValueError):
            if (time := parse(form)).tzinfo:
                return time.timestamp()
    return 0
