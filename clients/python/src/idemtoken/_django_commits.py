"""Holds a completion back until the Django transactions around it have committed, as ATOMIC_REQUESTS does last."""

import dataclasses
import sys
import weakref
from collections.abc import Callable
from typing import Any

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
    return [each for each in connected if each.in_atomic_block and not is_in_a_test_case(each)]


def is_in_a_test_case(connection: Any) -> bool:
    """A TestCase never commits, so it would never complete."""
    return any(getattr(block, "_from_testcase", False) for block in getattr(connection, "atomic_blocks", ()))


def when_ended(connections: list[Any], committed: Callable[[], object], ended: Callable[[], object]) -> None:
    """Calls `committed` once all have committed, and `ended` once all have committed or rolled back.

    A hook that raises drops those after it. So `committed` goes first, and must not raise.
    """
    left = len(connections)

    def count_a_commit() -> None:
        nonlocal left
        left -= 1
        if left == 0:
            committed()

    for connection in connections:
        connection.on_commit(count_a_commit)
        connection.run_on_commit.insert(0, connection.run_on_commit.pop())
    # Django has no hook for a rollback. It only drops the callback.
    weakref.finalize(count_a_commit, ended)


@dataclasses.dataclass
class Note:
    """Work that is done but not committed. It is a hook that does nothing, so that Django drops it with a rollback."""

    name: tuple[str, ...]
    fingerprint: Any
    outcome: Outcome

    def __call__(self) -> None:
        pass


def note_until_commit(connections: list[Any], url: str, fields: Json, outcome: Outcome) -> None:
    for connection in connections:
        if connection.in_atomic_block and not is_in_a_test_case(connection):
            connection.on_commit(Note(name_of(url, fields), fields.get("fingerprint"), outcome))


def awaiting_commit(url: str, fields: Json) -> Outcome | None:
    """The service would take a repeat in the same transaction for a rival of the first call, and neither would end."""
    hooks = (hook[1] for connection in connections_in_use() for hook in connection.run_on_commit)
    note = next((hook for hook in hooks if isinstance(hook, Note) and hook.name == name_of(url, fields)), None)
    if note is None:
        return None
    if note.fingerprint is not None and fields.get("fingerprint", note.fingerprint) != note.fingerprint:
        raise Refused(REUSED)
    return dataclasses.replace(note.outcome, replayed=True)


def name_of(url: str, fields: Json) -> tuple[str, ...]:
    return url, *(str(fields.get(part)) for part in ("scope", "subject", "token", "key"))
