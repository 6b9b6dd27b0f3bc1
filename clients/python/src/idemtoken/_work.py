"""What the caller's `work` means by the value that it returns, or by the error that it raises.

The work may have had its effect by then. So a value is known only by its type: even `isinstance` can run its code.
"""

import asyncio
import concurrent.futures
import contextlib
import inspect
import types
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from ._libraries import classes_in
from ._outcome import Json, NoEffect, T

Work = Callable[[Json], Awaitable[T] | concurrent.futures.Future[T] | T]

# Each has its module, its class, and the attribute with its status.
RESPONSES = [
    ("aiohttp.client_reqrep", "ClientResponse", "status"),
    ("aiohttp.web_response", "StreamResponse", "status"),
    ("django.http.response", "HttpResponseBase", "status_code"),
    ("http.client", "HTTPResponse", "status"),
    ("httpx", "Response", "status_code"),
    ("requests.models", "Response", "status_code"),
    ("starlette.responses", "Response", "status_code"),
    ("urllib3.response", "HTTPResponse", "status"),
    ("werkzeug.sansio.response", "Response", "status_code"),
]
GENERATOR = "the work is a generator, which does nothing until it is read"


def refuse_generator_function(work: object) -> None:
    if inspect.isgeneratorfunction(work) or inspect.isasyncgenfunction(work):
        raise TypeError(GENERATOR)


def refuse_generator(result: object) -> None:
    if type(result) in (types.GeneratorType, types.AsyncGeneratorType):
        raise TypeError(GENERATOR)


def is_future(result: object) -> bool:
    return issubclass(type(result), concurrent.futures.Future)


def is_awaitable(result: object) -> bool:
    return issubclass(type(result), Awaitable)


def finished(result: Any) -> Any:
    """Waits for work that has only been started, such as `lambda grant: pool.submit(place_order)`."""
    if is_future(result):
        return finished(result.result())
    if is_awaitable(result):
        # Inside a running event loop this raises, and nothing is completed. AsyncIdemtoken is for there.
        return finished(asyncio.run(asyncio.wait_for(result, None)))
    refuse_generator(result)
    return result


def refuse_failure(result: Any) -> None:
    """Whatever the work returns is its success, for good."""
    if issubclass(type(result), BaseException):
        raise TypeError("the work returned an error; raise it") from result
    for module, name, attribute in RESPONSES:
        if issubclass(type(result), classes_in(module, name)):
            status = getattr(result, attribute, None)
            if isinstance(status, int) and status >= 400:
                raise TypeError(f"the work returned a response with status {status}; raise on failure")


@contextlib.contextmanager
def step() -> Iterator[None]:
    """A NoEffect that leaves this block speaks for it, and says nothing of the work around it."""
    try:
        yield
    except Exception as error:
        if not holds_no_effect(error):
            raise
        # The error may be a constant that other calls raise too, so a copy gets the mark.
        raise marked_copy(error) from error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def holds_no_effect(error: Any) -> bool:
    """A task group wraps the errors of its tasks."""
    return isinstance(error, NoEffect) or hasattr(type(error), "subgroup") and error.subgroup(NoEffect) is not None


def marked_copy(error: Any) -> Any:
    """Not by `copy.copy`, which calls a subclass's `__init__` with arguments that it may not take."""
    if not isinstance(error, NoEffect):
        return error.derive(list(map(marked_copy, error.exceptions))) if holds_no_effect(error) else error
    kind = type(error)
    copy = kind.__new__(kind, *error.args)
    vars(copy).update(vars(error), _has_left_once=True)
    for name in ("args", "__traceback__", *dict(inspect.getmembers(kind, inspect.ismemberdescriptor))):
        with contextlib.suppress(AttributeError):
            object.__setattr__(copy, name, getattr(error, name))
    return copy


def is_own_no_effect(error: BaseException | None) -> bool:
    """Whether the work has itself said so, and not a `once` inside it."""
    return isinstance(error, NoEffect) and not hasattr(error, "_has_left_once")
