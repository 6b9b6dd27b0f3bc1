"""What `once` returns, and what it raises."""

import dataclasses
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Json = dict[str, Any]


class NoEffect(Exception):
    """Raise this from work that failed and changed nothing: only then may another attempt run.

    It frees only the key of the innermost `once` that it passes through.
    """


@dataclasses.dataclass(frozen=True)
class Found:
    """Return this from `find` to say that a value is an earlier run's result, whatever it looks like."""

    result: Any


class Refused(Exception):
    """The work must not run. `code` says why."""

    def __init__(self, problem: Json) -> None:
        super().__init__(problem.get("detail"))
        self.status: int | None = problem.get("status")
        self.code: str = problem.get("code", "unknown")
        self.reason: str | None = problem.get("reason")
        self.result: Any = problem.get("result")
        self.granted_at: str | None = problem.get("granted_at")
        self.lease_expires_at: str | None = problem.get("lease_expires_at")

    def __reduce__(self) -> tuple[Any, ...]:
        """Task queues and process pools pickle an error."""
        return type(self), (vars(self) | {"detail": self.args[0]},)


class Unavailable(Exception):
    """The service could not decide, and this call did not run the work. Answer 503, and log the message."""


class GrantLost(Exception):
    """The work ran, but it no longer held the grant, so another attempt may have run it too."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class NotKept(Exception):
    """A duplicate would get the result back changed. The message never quotes the result."""


class ResultNotKept(Exception):
    """The work is done, but its result was not kept, and `find` has none."""


@dataclasses.dataclass
class Outcome(Generic[T]):
    result: T
    """A duplicate gets it as JSON, so a dataclass comes back as a dict. A TypedDict is the same both times."""
    replayed: bool
    recorded: bool = True
    """False while the service has not confirmed the completion."""
    result_kept: bool = True
    """False if duplicates get the result only from `find`."""


class OutcomeWithoutResult(Outcome[Any]):
    """A duplicate's, when there is no result to give it. A caller that does not need one can go on."""

    def __init__(self) -> None:
        self.replayed, self.recorded, self.result_kept = True, True, False

    @property
    def result(self) -> Any:
        raise ResultNotKept("the work is done, but its result was not kept; pass `find`, or look in your own table")

    def __repr__(self) -> str:
        return "Outcome(no result, replayed=True)"
