"""Holds a completion back until the Django transactions around it have committed, as ATOMIC_REQUESTS does last."""

import dataclasses
import sys
import weakref
from typing import Any

from ._hold import Hold
from ._outcome import Json, Outcome, Refused

REUSED = {"status": 422, "code": "fingerprint_mismatch", "detail": "This was just used for a different request."}


def connections_in_use() -> list[Any]:
    if "django.db" not in sys.modules or not sys.modules["django.conf"].settings.configured:
        return []
    return [each for each in sys.modules["django.db"].connections.all() if each.connection is not None]


def open_transactions() -> list[Any]:
    """The connections of this thread that are inside `atomic`."""
    connected = connections_in_use()
    for connection in connected:
        if not connection.autocommit and not (connection.in_atomic_block and connection.commit_on_exit):
            raise TypeError("Django's autocommit is off, so the commit cannot be seen; use atomic(), or `connection=`")
    return list(filter(will_commit, connected))


def will_commit(connection: Any) -> bool:
    """A TestCase never commits, so it would never complete."""
    is_in_a_test = any(getattr(block, "_from_testcase", False) for block in getattr(connection, "atomic_blocks", ()))
    return connection.in_atomic_block and not is_in_a_test


class CommitHook:
    """Stands for work that is done, until all its transactions have committed."""

    def __init__(self, connections: list[Any], hold: Hold, outcome: Outcome[Any], is_completed_in_them: bool) -> None:
        self.hold, self.outcome, self.is_completed_in_them = hold, outcome, is_completed_in_them
        self.commits_left = len(connections)
        # Django has no hook for a rollback. It only drops the hooks for the commit.
        self.on_drop = weakref.finalize(self, hold.rolled_back)
        for connection in connections:
            # A hook that raises drops those after it. So this one goes first, and only logs a lost grant.
            connection.on_commit(self)
            connection.run_on_commit.insert(0, connection.run_on_commit.pop())

    def __call__(self) -> None:
        self.commits_left -= 1
        if self.commits_left == 0 and self.on_drop.detach() and not self.is_completed_in_them:
            self.hold.record()


def awaiting_commit(url: str, fields: Json) -> Outcome[Any] | None:
    """The service would take a repeat in the same transaction for a rival of the first call, and neither would end."""
    for _savepoints, hook, *_ in (entry for connection in connections_in_use() for entry in connection.run_on_commit):
        if isinstance(hook, CommitHook) and name_of(hook.hold.client.url, hook.hold.fields) == name_of(url, fields):
            first = hook.hold.fields.get("fingerprint")
            if first is not None and fields.get("fingerprint", first) != first:
                raise Refused(REUSED)
            return dataclasses.replace(hook.outcome, replayed=True)
    return None


def name_of(url: str, fields: Json) -> tuple[str, ...]:
    return url, *(str(fields.get(part)) for part in ("scope", "subject", "token", "key"))
