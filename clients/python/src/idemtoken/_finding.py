"""What the caller's `find` means by the value that it returns."""

import dataclasses
import decimal
import numbers
import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sized
from typing import Any

from ._libraries import is_a
from ._outcome import Found

Find = Callable[[], object]

# A driver can give a count or a flag as text.
NO_ID = re.compile(r"\s*(-[\d.]+|[0.]*|f|false|null|none)\s*", re.IGNORECASE)


def found_in(value: Any, may_have_run: bool) -> Found | None:
    """Where the work cannot have run, a value must show an id. That catches a `find` that always says yes."""
    if isinstance(value, Found):
        return value
    value = rows_of(value)
    is_empty = isinstance(value, Sized) and not isinstance(value, str | bytes) and len(value) == 0
    if value is None or value is False or is_empty:
        return None
    if may_have_run or value is True or is_id(value) or is_id(id_of(value)):
        return Found(value)
    raise ValueError(
        f"find returned a {type(value).__name__} that shows no order. Return the order's id or its row, or None if "
        "there is none. To say that any other value is an order, return idemtoken.Found(value)"
    )


def rows_of(value: Any) -> Any:
    """A query must be read to see that it has no rows."""
    if is_a(value, "django.db.models", "Manager") or is_a(value, "sqlalchemy.orm", "Query"):
        return list(value.all())
    if hasattr(value, "fetchall"):
        return list(value.fetchall())
    return list(value) if isinstance(value, Iterator) else value


def is_id(value: Any) -> bool:
    if isinstance(value, str):
        return not NO_ID.fullmatch(value)
    if isinstance(value, numbers.Integral | decimal.Decimal):
        return not isinstance(value, bool) and int(value) > 0
    return isinstance(value, uuid.UUID) and value.int != 0


def id_of(row: Any) -> Any:
    """A property does not count: a reference to a missing document has one too."""
    if is_a(row, "django.db.models", "Model"):
        return row.pk
    if isinstance(row, Mapping) or is_a(row, "sqlite3", "Row") or is_a(row, "asyncpg", "Record"):
        fields = dict(row)
    elif hasattr(row, "_asdict"):
        fields = row._asdict()
    elif dataclasses.is_dataclass(row):
        return getattr(row, "id", None)
    else:
        fields = getattr(row, "__dict__", {})
    return fields.get("id")
