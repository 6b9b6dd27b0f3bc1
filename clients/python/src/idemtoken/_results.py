"""A result as it is stored. A duplicate gets an equal value, its usual text, or no result at all."""

import datetime
import decimal
import json
import math
import uuid
from typing import Any

from ._outcome import Outcome, OutcomeWithoutResult

# The service stores no result for null. So this tells "the work returned nothing" from "its result was not kept".
NOTHING = {"idemtoken": "nothing"}


def stored_form(result: Any) -> Any:
    """Raises if a duplicate would get the result back changed."""
    if result is None:
        return NOTHING
    stored = json.loads(json.dumps(result_json(result)))
    if stored == NOTHING:
        raise ValueError("this value stands for no result")
    return stored


def replay_of(stored: Any) -> Outcome:
    if stored is None:
        return OutcomeWithoutResult()
    return Outcome(None if stored == NOTHING else stored, replayed=True)


def result_json(value: Any) -> Any:
    if isinstance(value, uuid.UUID | decimal.Decimal):
        return str(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, list | tuple):
        return [result_json(item) for item in value]
    if isinstance(value, dict) and not hasattr(value, "getlist"):
        if not all(isinstance(name, str) for name in value):
            raise TypeError("JSON would turn the keys of this dict into strings")
        return {name: result_json(member) for name, member in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"JSON has no {value}")
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"JSON has no {type(value).__name__}; turn it into a string or a dict first")


def exact_fraction(text: str) -> float | decimal.Decimal:
    """Another language may have stored more digits than a float has."""
    exact, rounded = decimal.Decimal(text), float(text)
    return rounded if decimal.Decimal(repr(rounded)) == exact else exact
