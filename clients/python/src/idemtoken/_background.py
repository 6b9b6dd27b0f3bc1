"""Threads that outlive a call."""

import _thread
import sys
import threading
from collections.abc import Callable
from typing import Any

reporters: set[threading.Thread] = set()


def in_background(task: Callable[[], None], wait_seconds: float) -> None:
    """The thread is no daemon, so a process that ends normally waits for it."""

    def run() -> None:
        try:
            task()
        finally:
            reporters.discard(reporter)

    if not threading.main_thread().is_alive():
        # The interpreter is ending, and would not start a new thread or wait for it.
        return task()
    reporter = threading.Thread(target=run, daemon=False)
    try:
        reporter.start()
    except RuntimeError:
        # The process can have no more threads.
        return task()
    reporters.add(reporter)
    reporter.join(wait_seconds)
    if not reporter.is_alive():
        reporters.discard(reporter)


def thread_functions(even_under_gevent: bool) -> Any:
    """For a lock and a thread. One of gevent's threads would starve while a query blocks."""
    if even_under_gevent and (monkey := sys.modules.get("gevent.monkey")):
        return monkey.get_original("_thread", ["allocate_lock", "start_new_thread"])
    return _thread.allocate_lock, _thread.start_new_thread
