"""An operation as JSON. Values that differ never get the same form by losing a part."""

import dataclasses
import datetime
import decimal
import enum
import functools
import ipaddress
import json
import math
import pathlib
import re
import uuid
from collections.abc import Mapping
from typing import Any

from ._libraries import is_a
from ._outcome import Json

LARGEST_EXACT_FLOAT = 2**53 - 1
# A long number as a float prints, or the mark for text that could not be decoded.
DAMAGED_TEXT = re.compile(r"^-?\d(\.\d+)?[eE]\+\d+$|\ufffd")
AS_TEXT = (uuid.UUID, datetime.timedelta, pathlib.PurePath, ipaddress.IPv4Address, ipaddress.IPv6Address)


def fields_of(operation: Json) -> Json:
    """None is the same as leaving a field out."""
    fields: Json = request_json(operation)
    for name in ("subject", "key"):
        given = operation.get(name)
        is_rounded = isinstance(fields.get(name), float) and abs(fields[name]) > LARGEST_EXACT_FLOAT
        if is_rounded or isinstance(given, str) and DAMAGED_TEXT.search(given):
            raise ValueError(f"the {name} may have lost digits or letters; keep an id as an int or as its whole text")
    if fields.get("token") is None and "key" in fields and fields["key"] is None:
        raise ValueError("the key is missing: it is None")
    return {name: value for name, value in fields.items() if value is not None}


def family_of(fields: Json) -> str:
    return "/keys" if "key" in fields else "/tokens"


def request_json(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return request_json(value.value)
    if isinstance(value, AS_TEXT) or is_a(value, "pydantic.networks", "AnyUrl"):
        return str(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        return str(exact_value(value))
    if isinstance(value, bytes):
        return value.hex()
    if is_a(value, "pydantic.types", "SecretStr", "SecretBytes"):
        return request_json(value.get_secret_value())
    if is_a(value, "pydantic.main", "BaseModel"):
        # Not model_dump(), which leaves out what is excluded or private, and masks what is secret.
        return request_json(dict(value) | (getattr(value, "__pydantic_private__", None) or {}))
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        refuse_hidden_attributes(value, names)
        return {name: request_json(getattr(value, name)) for name in names}
    if hasattr(value, "getlist"):
        # The form of Django, Flask or Starlette. As a mapping it shows only one value of a repeated field.
        lists = {name: value.getlist(name) for name in value}
        return request_json({name: values[0] if len(values) == 1 else values for name, values in lists.items()})
    if isinstance(value, Mapping):
        members = {request_json(name): request_json(member) for name, member in value.items()}
        if len(json.loads(json.dumps(dict.fromkeys(members)))) < len(value):
            raise TypeError("two keys of this mapping are one key in JSON")
        return members
    if isinstance(value, set | frozenset):
        return sorted(map(request_json, value), key=json.dumps)
    if isinstance(value, list | tuple):
        return [request_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"JSON has no {value}")
    if value is None or isinstance(value, str | int | float):
        refuse_hidden_attributes(value, [])
        return value
    raise TypeError(f"JSON has no {type(value).__name__}; turn it into a string or a dict first")


def refuse_hidden_attributes(value: Any, shown: list[str]) -> None:
    for name in getattr(value, "__dict__", ()):
        is_derived = isinstance(getattr(type(value), name, None), functools.cached_property)
        if name not in shown and not is_derived and not name.startswith("__"):
            raise TypeError(f"JSON would lose {type(value).__name__}.{name}; turn the value into a dict first")


def exact_value(number: decimal.Decimal) -> decimal.Decimal:
    """The one spelling of a number, with no rounding: 19.90 and 19.9 get the same."""
    return number.normalize(decimal.Context(prec=decimal.MAX_PREC, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX))
