"""What the caller's `work` means by the value that it returns, or by the error that it raises.

The work may have had its effect by then. So a value is known only by its type: even `isinstance` can run its code.
"""

import asyncio
import concurrent.futures
import contextlib
import inspect
import itertools
import types
from collections.abc import Awaitable, Iterator
from typing import Any

from ._libraries import classes_in
from ._outcome import NoEffect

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

# Puts the starts of steps, and the errors that end them, in order.
ticks = itertools.count(1)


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
    except NoEffect as error:
        error._left_a_step_at = next(ticks)
        raise


def is_own_no_effect(error: BaseException | None, began_at: int) -> bool:
    """Whether the work that began then has itself said so. A program may raise one error many times."""
    return isinstance(error, NoEffect) and error._left_a_step_at < began_at
