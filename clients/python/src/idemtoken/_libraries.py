"""Knows the classes of libraries that this package does not depend on."""

import sys
from typing import Any


def is_a(value: Any, module: str, *classes: str) -> bool:
    """Needs no import: whoever has such a value has imported its module."""
    return module in sys.modules and isinstance(value, tuple(getattr(sys.modules[module], name) for name in classes))
