"""Knows the classes of libraries that this package does not depend on."""

import sys
from collections.abc import Collection
from typing import Any

SCALARS = frozenset({str, int, float, bool, type(None)})


def classes_in(module: str, *names: str) -> tuple[type, ...]:
    """Needs no import: whoever has such a value has imported its module."""
    return tuple(getattr(sys.modules[module], name) for name in names if hasattr(sys.modules.get(module), name))


def is_a(value: Any, module: str, *classes: str) -> bool:
    return isinstance(value, classes_in(module, *classes))


def parts_of(value: Any) -> Collection[Any]:
    """What `json` and Pydantic look into."""
    return value.values() if isinstance(value, dict) else value if isinstance(value, (list, tuple)) else ()
