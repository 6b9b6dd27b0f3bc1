"""Holds a completion back until the Django transactions around it have committed, as ATOMIC_REQUESTS does last."""

import sys
import weakref
from collections.abc import Callable
from typing import Any


def open_transactions() -> list[Any]:
    """The connections of this thread that are inside `atomic`."""
    if "django.db" not in sys.modules or not sys.modules["django.conf"].settings.configured:
        return []
    connected = [each for each in sys.modules["django.db"].connections.all() if each.connection is not None]
    for connection in connected:
        if not connection.autocommit and not (connection.in_atomic_block and connection.commit_on_exit):
            raise TypeError("Django's autocommit is off, so the commit cannot be seen; use atomic(), or `connection=`")
    return [each for each in connected if each.in_atomic_block and not is_in_a_test_case(each)]


def is_in_a_test_case(connection: Any) -> bool:
    """A TestCase never commits, so it would never complete."""
    return any(getattr(block, "_from_testcase", False) for block in getattr(connection, "atomic_blocks", ()))


def when_ended(connections: list[Any], committed: Callable[[], object], ended: Callable[[], object]) -> None:
    """Calls `committed` once all have committed, and `ended` once all have committed or rolled back."""
    left = len(connections)

    def count_a_commit() -> None:
        nonlocal left
        left -= 1
        if left == 0:
            committed()

    for connection in connections:
        connection.on_commit(count_a_commit)
    # Django has no hook for a rollback. It only drops the callback.
    weakref.finalize(count_a_commit, ended)
