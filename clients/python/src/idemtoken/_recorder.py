"""What becomes of a request that has the grant: whether its reply is kept, and when."""

import contextlib
import contextvars
import sys
import time
from collections.abc import Iterator
from typing import Any

from ._admission import Admission
from ._hold import Hold
from ._messages import Headers, Reply, value_of, without
from ._outcome import GrantLost, Json, Refused, Unavailable
from ._policy import log
from ._routing import is_from_a_router
from ._transactions import Transaction
from ._work import is_own_no_effect

# As base64, this fits the service's default limit of 1 MiB.
MAX_REPLY_BYTES = 512 * 1024
# A reply that goes on for longer is a stream, which may never end.
MAX_REPLY_SECONDS = 10

running: contextvars.ContextVar["Recorder | None"] = contextvars.ContextVar("idemtoken", default=None)


class Undo(Exception):
    """The reply is not to be kept, so the request's transaction must not commit."""


class Recorder:
    """Watches the handler's reply go by, and settles the grant by it."""

    def __init__(self, admission: Admission, hold: Hold) -> None:
        self.admission, self.policy, self.request, self.hold = admission, admission.policy, admission.request, hold
        hold.work_began = True
        self.status: int | None = None
        self.headers: Headers = []
        self.chunks: list[bytes] = []
        self.size = 0
        self.started_at = 0.0
        self.says_no_effect = self.raised_no_effect = self.has_raised = self.is_settled = False
        self.can_replay = True
        self.reached_handler: bool | None = None
        self.has_tasks = self.may_retract = False

    def context(self) -> Json:
        """What the handler finds under "idemtoken" in its scope, environ or META."""
        return self.hold.grant | {"account": self.hold.holder["subject"], "key": self.hold.holder["key"]}

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Django and Flask turn a view's error into a 500 themselves, and only send a signal."""
        reset = running.set(self)
        try:
            yield
        finally:
            running.reset(reset)

    def saw_error(self, error: BaseException | None) -> None:
        self.has_raised = True
        self.raised_no_effect |= self.is_handlers_no_effect(error)

    def is_handlers_no_effect(self, error: BaseException | None) -> bool:
        """Once the handler has answered, an error comes from another step, such as a background task."""
        has_answered = self.status is not None and self.status < 500
        return not has_answered and is_no_effect(error)

    def start(self, status: int, headers: Headers) -> Headers:
        """Returns the headers to send."""
        self.says_no_effect = value_of(headers, "idempotency-no-effect") == "true"
        self.status, self.started_at = status, time.monotonic()
        self.headers = without(headers, "idempotency-no-effect")
        return list(self.headers)

    @property
    def had_no_effect(self) -> bool:
        if self.says_no_effect or self.raised_no_effect and not self.is_success():
            return True
        return self.status is not None and (
            not self.policy.keeps(self.status)
            or is_from_a_router(self.request, self.status, self.headers, self.reached_handler)
        )

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        is_stream = bool(chunk and self.chunks) and time.monotonic() - self.started_at > MAX_REPLY_SECONDS
        if is_stream or self.size > MAX_REPLY_BYTES:
            self.can_replay = False
        if self.can_replay and chunk:
            self.chunks.append(chunk)

    def is_success(self) -> bool:
        return self.status is not None and self.status < 400

    def settle_before_tasks(self) -> None:
        """Call it when the whole reply has been sent and background tasks begin. A repeat need not wait for them."""
        if not self.is_settled:
            self.may_retract = self.is_success() and not self.had_no_effect
            self.settle()

    def settle(self, error: BaseException | None = None) -> None:
        """Call it when the application has returned or raised: it may commit after its reply.

        With no effect, call it before the reply is sent, since the caller may use the key again at once.
        After the first call, an error can only retract a reply that was kept before the tasks.
        """
        if error is not None and self.may_retract:
            self.retract()
        if self.is_settled:
            return
        self.is_settled = True
        has_failed = error is not None or self.status is None
        is_dropped_failure = has_failed and not self.is_success() and not self.policy.keeps(500)
        if self.had_no_effect or self.is_handlers_no_effect(error) or is_dropped_failure:
            self.hold.release()
        elif error is not None and not isinstance(error, Exception):
            # The process is being stopped in the middle of the work. The grant stays open, like a dead worker's.
            self.hold.stop_renewing()
        else:
            # The client has logged a lost grant, and the handler's reply is still the truth about this run.
            with contextlib.suppress(GrantLost):
                self.hold.complete(self.result(has_failed))

    def retract(self) -> None:
        """What failed may be the commit, so a repeat must no longer be told that all went well."""
        self.may_retract = False
        try:
            self.admission.retract(self.hold.attempt)
        except (Refused, Unavailable) as error:
            log.error("idemtoken: a request failed, but repeats get its success (%s); reconcile: %s", error, self.hold)

    def complete_in(self, transaction: Transaction) -> None:
        """Call it inside the request's transaction, when the application has returned."""
        self.is_settled = True
        if self.had_no_effect or self.has_raised or self.status is None:
            raise Undo
        try:
            self.hold.complete_in(transaction, self.result())
        except Exception as error:
            # The handler may have caught an error of the database, and answered for it.
            if self.is_success():
                raise
            raise Undo from error

    def rolled_back(self) -> None:
        """Nothing of the request is left. If its commit got through after all, the service refuses this release."""
        self.is_settled = True
        if not self.hold.is_lost:
            self.hold.release()

    def result(self, has_failed: bool = False) -> Json:
        result: Json = {"request": self.admission.digests}
        if self.may_retract:
            result["retraction_key"] = self.hold.attempt
        if has_failed:
            result |= self.policy.problem("handler_failed").as_result()
        elif self.status is not None and self.can_replay:
            result |= Reply(self.status, self.headers, b"".join(self.chunks)).as_result()
        return result


def is_no_effect(error: BaseException | None) -> bool:
    """A task group wraps the errors of its tasks."""
    inner = getattr(error, "exceptions", None)
    if isinstance(inner, tuple):
        return all(is_no_effect(each) for each in inner)
    return is_own_no_effect(error)


def listen_to_frameworks() -> None:
    for module in ("django.core.signals", "flask"):
        if module in sys.modules:
            sys.modules[module].got_request_exception.connect(on_error_in_a_view)
    if "flask" in sys.modules:
        sys.modules["flask"].request_started.connect(on_request_in_flask)
        sys.modules["flask"].request_finished.connect(on_reply_in_flask)


def on_request_in_flask(sender: Any, **_: Any) -> None:
    if recorder := running.get():
        recorder.reached_handler = recorder.reached_handler or sys.modules["flask"].request.routing_exception is None


def on_reply_in_flask(sender: Any, response: Any, **_: Any) -> None:
    if recorder := running.get():
        # These are the functions of `call_on_close`.
        recorder.has_tasks = bool(getattr(response, "_on_close", None))


def on_error_in_a_view(sender: Any, exception: BaseException | None = None, **_: Any) -> None:
    if recorder := running.get():
        recorder.saw_error(exception or sys.exc_info()[1])
