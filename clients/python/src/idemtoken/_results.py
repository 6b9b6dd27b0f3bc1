"""A result as it is stored. A duplicate gets an equal value, its usual text, or no result at all."""

import dataclasses
import datetime
import decimal
import enum
import json
import uuid
from typing import Any

from ._libraries import SCALARS, is_a, parts_of
from ._outcome import NotKept, Outcome, OutcomeWithoutResult
from ._sqlalchemy import RowLoader

# The service stores no result for null. So this tells "the work returned nothing" from "its result was not kept".
NOTHING = {"idemtoken": "nothing"}


class JsonText(str):
    """A value that is encoded already."""


def stored_form(result: Any, shared_session: Any = None) -> JsonText:
    """Raises NotKept, or whatever the encoder or the result's own code raises."""
    with RowLoader(shared_session) as rows:
        value = NOTHING if result is None else checked(result)
        text = json.dumps(value, default=lambda part: checked(simpler(part, rows)), allow_nan=False)
    if result is not None and text == json.dumps(NOTHING):
        raise NotKept("this value stands for no result")
    return JsonText(text)


def replay_of(stored: Any) -> Outcome[Any]:
    if stored is None:
        return OutcomeWithoutResult()
    return Outcome(None if stored == NOTHING else stored, replayed=True)


def simpler(value: Any, rows: RowLoader) -> Any:
    """For a value that `json` does not know."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, uuid.UUID | decimal.Decimal):
        return str(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if dataclasses.is_dataclass(value):
        return rows.fields_of(value)
    if is_a(value, "pydantic.main", "BaseModel"):
        rows.load_all_in(value)
        # As the model shows itself, so that a field which it excludes is not stored.
        return value.model_dump()
    raise NotKept(f"JSON has no {type(value).__name__}; turn it into a string or a dict first")


def checked(value: Any) -> Any:
    """Refuses what `json` changes in silence."""
    if isinstance(value, dict):
        if not all(map(str.__instancecheck__, value)):
            raise NotKept("JSON would turn the keys of this dict into strings")
        if type(value) is not dict and (hasattr(value, "getlist") or len(value) != dict.__len__(value)):
            raise NotKept(f"JSON would lose a part of this {type(value).__name__}; turn it into a dict first")
    if isinstance(value, enum.Enum) and isinstance(value, str | int) and value != value.value:
        raise NotKept(f"JSON would not have the value of this {type(value).__name__}; return its `value`")
    parts = parts_of(value)
    if not SCALARS.issuperset(map(type, parts)):
        for part in parts:
            checked(part)
    return value


def exact_fraction(text: str) -> float | decimal.Decimal:
    """Another language may have stored more digits than the 15 that every float has."""
    rounded = float(text)
    is_short = len(text) <= 15 and "e" not in text.lower()
    return rounded if is_short or decimal.Decimal(repr(rounded)) == decimal.Decimal(text) else decimal.Decimal(text)
