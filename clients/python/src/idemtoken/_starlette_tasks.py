"""Sees the background tasks of Starlette and FastAPI. They run inside the application's call, and have no hook."""

import contextvars
import functools
import sys
from collections.abc import Awaitable, Callable
from typing import Any

Task = Callable[[], Awaitable[None]]

task_runner: contextvars.ContextVar[Callable[[Task], Awaitable[None]] | None]
task_runner = contextvars.ContextVar("idemtoken tasks", default=None)


def intercept_tasks() -> None:
    """From now on, a task is handed to the `task_runner` of its request. With none, it runs as before."""
    if "starlette.background" in sys.modules:
        intercept(sys.modules["starlette.background"].BackgroundTask)


@functools.cache
def intercept(task_class: Any) -> None:
    call = task_class.__call__

    @functools.wraps(call)
    async def intercepted(task: object) -> None:
        run = task_runner.get()
        await (run(lambda: call(task)) if run else call(task))

    task_class.__call__ = intercepted
