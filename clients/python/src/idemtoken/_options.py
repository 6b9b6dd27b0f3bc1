"""Takes each option of the middleware in its usual spellings, or refuses it. No slip may turn the protection off."""

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypedDict

from ._outcome import Json

RenderError = Callable[[Json], Json | tuple[int, Mapping[str, str], bytes]]
KeepStatuses = Collection[int] | Callable[[int], bool] | None

METHODS = {"POST", "PUT", "PATCH", "DELETE", "GET", "HEAD", "OPTIONS", "QUERY"}


class Options(TypedDict, total=False):
    """The middleware's keyword arguments. `Policy` has their defaults."""

    required: bool | Callable[[Any], bool]
    methods: Collection[str]
    scope: str
    wait_seconds: float
    lease_seconds: int | None
    max_request_bytes: int
    docs_url: str
    header: str
    keep_statuses: KeepStatuses
    render_error: RenderError | None


def checked(options: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise ValueError(f"the middleware has no option `{min(unknown)}`")
    for name, (is_valid, expected) in PLAIN_OPTIONS.items():
        if name in options and not is_valid(options[name]):
            raise ValueError(f"`{name}` must be {expected}")
    readers: dict[str, Callable[[Any], object]] = {"header": header_of, "methods": methods_of, "keep_statuses": kept_of}
    return {name: readers[name](value) if name in readers else value for name, value in options.items()}


def is_plain_function(value: object) -> bool:
    return callable(value) and not inspect.iscoroutinefunction(value)


def is_count(value: object) -> bool:
    return type(value) is int and value > 0


PLAIN_OPTIONS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "required": (lambda value: isinstance(value, bool) or is_plain_function(value), "a bool or a plain function"),
    "scope": (lambda value: isinstance(value, str) and value != "", "text"),
    "docs_url": (lambda value: isinstance(value, str), "text"),
    "wait_seconds": (lambda value: type(value) in (int, float) and value >= 0, "a number, 0 or more"),
    "lease_seconds": (lambda value: value is None or is_count(value), "a whole number above 0, or None"),
    "max_request_bytes": (is_count, "a whole number above 0"),
    "render_error": (lambda value: value is None or is_plain_function(value), "a plain function"),
}


def text_of(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def header_of(value: object) -> str:
    """WSGI and Django spell Idempotency-Key as HTTP_IDEMPOTENCY_KEY."""
    name = text_of(value).strip().removesuffix(":")
    if "_" in name:
        name = name.upper().removeprefix("HTTP_").replace("_", "-").title()
    if not isinstance(value, str | bytes) or not re.fullmatch("[A-Za-z0-9-]+", name):
        raise ValueError("`header` must be the name of one header, such as Idempotency-Key")
    return name


def methods_of(value: object) -> set[str]:
    items = value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]
    methods = {name for item in items for name in text_of(item).upper().replace(",", " ").split()}
    if not methods or methods - METHODS:
        raise ValueError(f"`methods` must be one or more of {', '.join(sorted(METHODS))}")
    return methods


def kept_of(value: Any) -> Callable[[int], bool] | None:
    if value is None:
        return None
    is_list = isinstance(value, Collection) and all(isinstance(status, int) for status in value)
    if not is_list and not is_plain_function(value):
        raise ValueError("`keep_statuses` must be a collection of numbers, or a plain function")
    keeps: Callable[[int], bool] = value.__contains__ if is_list else value
    if not all(map(keeps, (200, 201, 202, 204))):
        raise ValueError("`keep_statuses` must keep every success, or each repeat would run again")
    return keeps
