"""What the caller's `work` and `find` mean by the values that they return."""

import asyncio
import concurrent.futures
import inspect
import numbers
from collections.abc import Iterator, Sequence, Sized
from typing import Any

from ._libraries import is_a


def refuse_generator(work: object) -> None:
    checks = (inspect.isgeneratorfunction, inspect.isasyncgenfunction, inspect.isgenerator, inspect.isasyncgen)
    if any(check(work) for check in checks):
        raise TypeError("the work is a generator, which does nothing until it is read")


def finished(result: Any) -> Any:
    """Waits for work that has only been started, such as `lambda grant: pool.submit(place_order)`."""
    if isinstance(result, concurrent.futures.Future):
        return finished(result.result())
    if inspect.isawaitable(result):
        # Inside a running event loop this raises, and nothing is completed. AsyncIdemtoken is for there.
        return finished(asyncio.run(asyncio.wait_for(result, None)))
    refuse_generator(result)
    return result


def refuse_failure(result: Any) -> None:
    """Whatever the work returns is its success, for good."""
    status = getattr(result, "status_code", None) or getattr(result, "status", None)
    if hasattr(result, "headers") and isinstance(status, int) and status >= 400:
        raise TypeError(f"the work returned a response with status {status}; raise on failure")
    if isinstance(result, BaseException):
        raise TypeError("the work returned an error; raise it") from result


def found_in(value: Any) -> Any:
    """The result that `find` has found, or None."""
    value = rows_of(value)
    if value is None or value is False:
        return None
    if is_unclear(value):
        raise ValueError(
            f"find returned a {type(value).__name__} that may mean an order or none; return the result, or None"
        )
    return None if isinstance(value, Sized) and len(value) == 0 else value


def rows_of(value: Any) -> Any:
    """A query that has not been read is true even if it has no rows."""
    if is_a(value, "django.db.models", "Manager") or is_a(value, "sqlalchemy.orm", "Query"):
        return list(value.all())
    if hasattr(value, "fetchall"):
        return list(value.fetchall())
    return list(value) if isinstance(value, Iterator) else value


def is_unclear(value: Any) -> bool:
    if isinstance(value, numbers.Number | str | bytes):
        return not value
    if isinstance(value, Sequence) and len(value) == 1:
        # The one row of a count, or of EXISTS.
        return value[0] is None or is_unclear(value[0])
    return inspect.isroutine(value) or is_a(value, "sqlalchemy.sql.expression", "Executable")
