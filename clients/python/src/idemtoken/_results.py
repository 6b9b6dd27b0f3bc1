"""A result as it is stored. A duplicate gets an equal value, its usual text, or no result at all."""

import dataclasses
import datetime
import decimal
import enum
import json
import math
import uuid
from typing import Any

from ._libraries import is_a
from ._outcome import Outcome, OutcomeWithoutResult

# The service stores no result for null. So this tells "the work returned nothing" from "its result was not kept".
NOTHING = {"idemtoken": "nothing"}
# A result may have no end, or hold one part so many times that reading it would outlast the lease.
MOST_CHARACTERS = 32_000_000
CHARACTERS_A_VALUE = 64


class NotKept(Exception):
    """A duplicate would get the result back changed. The message never quotes the result."""


def stored_form(result: Any) -> Any:
    """Raises NotKept, or whatever the result's own code raises."""
    if result is None:
        return NOTHING
    stored = json.loads(json.dumps(Reader().json_of(result)))
    if stored == NOTHING:
        raise NotKept("this value stands for no result")
    return stored


def replay_of(stored: Any) -> Outcome:
    if stored is None:
        return OutcomeWithoutResult()
    return Outcome(None if stored == NOTHING else stored, replayed=True)


class Reader:
    def __init__(self) -> None:
        self.room = MOST_CHARACTERS

    def json_of(self, value: Any) -> Any:
        self.room -= CHARACTERS_A_VALUE + (len(value) if isinstance(value, str) else 0)
        if self.room < 0:
            raise NotKept("it is too large")
        if isinstance(value, enum.Enum):
            return self.json_of(value.value)
        if isinstance(value, uuid.UUID | decimal.Decimal):
            return str(value)
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        if is_a(value, "pydantic.main", "BaseModel"):
            # As the model shows itself, so that a field which it excludes is not stored.
            return self.json_of(value.model_dump())
        if dataclasses.is_dataclass(value):
            return self.json_of({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
        if isinstance(value, list | tuple):
            return [self.json_of(item) for item in value]
        if isinstance(value, dict) and not hasattr(value, "getlist"):
            if not all(isinstance(name, str) for name in value):
                raise NotKept("JSON would turn the keys of this dict into strings")
            return {self.json_of(name): self.json_of(member) for name, member in value.items()}
        if isinstance(value, float) and not math.isfinite(value):
            raise NotKept(f"JSON has no {value}")
        if value is None or isinstance(value, str | int | float):
            return value
        raise NotKept(f"JSON has no {type(value).__name__}; turn it into a string or a dict first")


def exact_fraction(text: str) -> float | decimal.Decimal:
    """Another language may have stored more digits than a float has."""
    exact, rounded = decimal.Decimal(text), float(text)
    return rounded if decimal.Decimal(repr(rounded)) == exact else exact
