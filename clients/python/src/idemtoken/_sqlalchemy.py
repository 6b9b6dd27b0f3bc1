"""What SQLAlchemy does behind a caller's back: it fills and empties rows, and rolls back a session that closes."""

import contextlib
import dataclasses
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from ._libraries import SCALARS, is_a, parts_of
from ._outcome import Json, NotKept


class RowLoader(contextlib.ExitStack):
    """A row gets its id at the flush. A commit empties it until it is read again."""

    def __init__(self, shared_session: Any) -> None:
        super().__init__()
        self.shared_session = shared_session
        # The values are kept, so that none of their ids is used again.
        self.seen: dict[int, Any] = {}

    def fields_of(self, value: Any) -> Json:
        is_dataclass = dataclasses.is_dataclass(value)
        names = [field.name for field in dataclasses.fields(value)] if is_dataclass else type(value).model_fields
        state = getattr(value, "_sa_instance_state", None)
        if state and state.pending:
            raise NotKept("it has a row that is not saved yet; commit in the work, or pass `connection=`")
        if state and state.session and needs_a_query(state, names):
            if state.async_session and state.session is not self.shared_session:
                raise NotKept("it has a row of an async session that is not loaded; refresh it in the work")
            if not state.session.in_transaction():
                # Reading the row begins a transaction, which the caller does not expect.
                self.callback(commit_without_expiring, state.session)
        return {name: getattr(value, name) for name in names}

    def load_all_in(self, value: Any) -> None:
        """Pydantic's `model_dump` loads nothing, and would show an empty row as {}."""
        if "sqlalchemy.orm" not in sys.modules or id(value) in self.seen:
            return
        self.seen[id(value)] = value
        if is_a(value, "pydantic.main", "BaseModel"):
            value = self.fields_of(value) | (getattr(value, "__pydantic_extra__", None) or {})
        elif dataclasses.is_dataclass(value):
            value = self.fields_of(value)
        for part in parts_of(value):
            if type(part) not in SCALARS:
                self.load_all_in(part)


def needs_a_query(state: Any, names: Iterable[str]) -> bool:
    """A column that was never set is unloaded too, but reads as None."""
    columns = state.mapper.column_attrs
    return any(
        name in state.expired_attributes or name not in columns or columns[name].deferred
        for name in state.unloaded.intersection(names)
    )


def commit_without_expiring(session: Any) -> None:
    """The caller still has the row, and may read it after the session has closed."""
    usual, session.expire_on_commit = session.expire_on_commit, False
    try:
        session.commit()
    finally:
        session.expire_on_commit = usual


# For each Connection, what to call if its transaction is rolled back, and then the same for each savepoint in it.
uncommitted: weakref.WeakKeyDictionary[Any, list[list[Callable[[], None]]]] = weakref.WeakKeyDictionary()


def when_rolled_back(connection: Any, call: Callable[[], None]) -> None:
    from sqlalchemy.event import listen

    def end(level: int, is_rollback: bool) -> None:
        calls = [call for calls in levels[level:] for call in calls]
        levels[:] = levels[:level] or [[]]
        for call in calls if is_rollback else ():
            call()

    def release(*_: Any) -> None:
        levels[-2:] = [[call for calls in levels[-2:] for call in calls]]

    if connection not in uncommitted:
        levels = uncommitted[connection] = [[]]
        listen(connection, "savepoint", lambda *_: levels.append([]))
        listen(connection, "release_savepoint", release)
        listen(connection, "rollback_savepoint", lambda *_: end(-1, is_rollback=True))
        listen(connection, "rollback", lambda _: end(0, is_rollback=True))
        listen(connection, "commit", lambda _: end(0, is_rollback=False))
        listen(connection, "commit_twophase", lambda *_: end(0, is_rollback=False))
        # A session that is dropped is rolled back with no event.
        weakref.finalize(connection, end, 0, is_rollback=True)
    uncommitted[connection][-1].append(call)
