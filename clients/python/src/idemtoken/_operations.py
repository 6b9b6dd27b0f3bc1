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
import uuid
from collections.abc import Mapping
from typing import Any, TypedDict

from ._libraries import is_a
from ._outcome import Json

AS_TEXT = (uuid.UUID, datetime.timedelta, pathlib.PurePath, ipaddress.IPv4Address, ipaddress.IPv6Address)


class Operation(TypedDict, total=False):
    """It has a scope, a subject, and a token or a key. None is the same as leaving a field out."""

    scope: str
    subject: str | int | uuid.UUID | None
    token: str | None
    key: str | int | uuid.UUID | None
    first_sent_at: datetime.datetime | float | str | None
    fingerprint: object
    wait_ms: int | None
    lease_seconds: int | None
    recover_after_seconds: int | None
    renew: bool
    completes_in_transaction: bool


def fields_of(operation: Mapping[str, object]) -> Json:
    for name in ("scope", "subject", "token", "key"):
        given = operation.get(name)
        if isinstance(given, bytes):
            raise TypeError(f"the {name} is bytes, which would name another record than its text; decode it")
        if name in ("subject", "key") and isinstance(given, str) and "\ufffd" in given:
            raise ValueError(f"the {name} may have lost letters: it has the mark for text that could not be decoded")
    fields: Json = request_json(operation)
    if fields.get("token") is None and "key" in fields and fields["key"] is None:
        raise ValueError("the key is missing: it is None")
    if "token" in fields and fields["token"] is None and "key" not in fields:
        # A form can come back without its token, and then needs a new one.
        fields["token"] = ""
    return {name: value for name, value in fields.items() if value is not None}


def family_of(fields: Json) -> str:
    return "/keys" if "key" in fields else "/tokens"


def request_json(value: Any) -> Any:
    if value is None or type(value) in (str, int, bool):
        return value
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
        for name in getattr(type(value), "model_fields", ()):
            # A commit empties a SQLModel row until it is read.
            getattr(value, name, None)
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
        if len({name if isinstance(name, str) else json.dumps(name) for name in members}) < len(value):
            raise TypeError("two keys of this mapping are one key in JSON")
        return members
    if isinstance(value, set | frozenset):
        return sorted(map(request_json, value), key=json.dumps)
    if isinstance(value, list | tuple):
        return [request_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"JSON has no {value}")
    if isinstance(value, str | int | float):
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
