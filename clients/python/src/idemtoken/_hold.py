"""One attempt's grant, from its claim until it is settled."""

import contextlib
import functools
import json
import logging
import time
import uuid
from collections.abc import Callable
from typing import Any

from ._background import in_background, thread_functions
from ._operations import family_of
from ._outcome import GrantLost, Json, NotKept, Outcome, Refused, Unavailable
from ._results import replay_of, stored_form
from ._service import ANY, Service, Unreachable, new_session, repeat
from ._transactions import Transaction, sqlstate
from ._work import is_own_no_effect

log = logging.getLogger("idemtoken")

# How long the caller waits for a complete or a release to be recorded. After that it goes on in the background.
CALLER_WAITS_SECONDS = 2
KEEP_TRYING_SECONDS = 60
WITHDRAW_SECONDS = 2
# The service's default limit. It may hang up on a larger body before its 413 can be read.
LARGE_RESULT_BYTES = 1 << 20
# In place of a result: there is one, but duplicates cannot be given it.
NOT_KEPT = object()
# No such grant, no such schema, and no such function.
GRANT_IS_NOT_THERE = ("ID409", "3F000", "42883")
OTHER_DATABASE = (
    "this transaction cannot see the grant, so the work did not run. idemtoken's store.url must name this database, "
    "and above READ COMMITTED the transaction must start after the claim"
)
LOST = "idemtoken: the grant was lost (not_holder), so the work may have run twice; reconcile this operation: %s"
NEEDS_FIND = "Pass `find` to look for the order. `recover_after_seconds` needs a `find`, and is not sent without one."
FORGOTTEN = {
    "status": 410,
    "code": "key_forgotten",
    "reason": "forgotten",
    "detail": f"The store may have forgotten this key, so the work may have been done. {NEEDS_FIND}",
}


def claim(client: Service, fields: Json, *, can_find: bool, needs_handle: bool) -> "Hold | Outcome[Any]":
    """Gets the grant, or the outcome of the attempt that has done the work."""
    fields = dict(fields)
    renews = fields.pop("renew", True)
    if not can_find or "key" not in fields:
        # Only a key can be recovered, and only `find` can tell whether its work was done.
        fields.pop("recover_after_seconds", None)
    hold = Hold(client, fields, completes_itself=fields.pop("completes_in_transaction", False))
    try:
        hold.grant = client._call(hold.claim_path, fields | hold.holder, hold.granted)
    except Refused as refused:
        if refused.code == "already_completed":
            return replay_of(refused.result)
        if is_forgotten(refused) and not can_find:
            refused.args = (f"{refused} {NEEDS_FIND}",)
        raise
    except BaseException as error:
        # A task queue's time limit ends up here too.
        if not isinstance(error, Unreachable):
            in_background(hold.withdraw, client.deadline_seconds / 10)
        raise
    if hold.grant.get("reason") == "forgotten" and not can_find:
        hold.release()
        raise Refused(FORGOTTEN)
    if (needs_handle or hold.completes_itself) and "handle" not in hold.grant:
        hold.release()
        raise ValueError("the grant has no handle: to complete in a transaction, idemtoken must use PostgreSQL")
    if renews and "lease_seconds" in fields:
        hold.start_renewing(fields["lease_seconds"])
    return hold


def is_forgotten(refused: Refused) -> bool:
    return refused.code == "key_forgotten" or refused.reason == "forgotten"


class Hold:
    def __init__(self, client: Service, fields: Json, completes_itself: bool) -> None:
        self.client, self.fields, self.completes_itself = client, fields, completes_itself
        self.family = family_of(fields)
        self.claim_path = "/keys/claim" if "key" in fields else "/tokens/consume"
        self.identity: Json = {name: fields[name] for name in ("scope", "subject", "token", "key") if name in fields}
        # The attempt is made outside the retry loop: after a lost reply, the same attempt gets its grant back.
        self.attempt = str(uuid.uuid4())
        self.holder = self.identity | {"attempt": self.attempt}
        self.granted = {"state": "granted", "attempt": self.attempt}
        self.grant: Json = {}
        self.stop_renewing: Callable[[], None] = lambda: None
        self.kept_result: Any = None
        self.work_began = self.is_recorded = self.is_lost = self.was_undone = False

    def __str__(self) -> str:
        """It goes into logs, so it has no subject, token or key."""
        return json.dumps({"scope": self.identity.get("scope"), "attempt": self.attempt})

    def withdraw(self) -> None:
        """A claim that was given up may still be on its way, and a bare release could overtake it.

        So this gets the grant first. The late claim then meets an attempt that has released, and is refused.
        """
        without_wait = self.fields | self.holder | {"wait_ms": 0}
        with contextlib.suppress(Refused, Unavailable):
            try:
                self.client._call(self.claim_path, without_wait, self.granted, WITHDRAW_SECONDS)
            except Unavailable:
                self.client._post(f"{self.family}/release", self.holder, {}, WITHDRAW_SECONDS)
            else:
                self.keep_reporting("release")

    def start_renewing(self, lease_seconds: int) -> None:
        # gevent's sockets belong to one thread. So a real thread needs its own session, and cannot use the caller's.
        allocate_lock, start_new_thread = thread_functions(even_under_gevent=self.client.session is None)
        is_working = allocate_lock()
        is_working.acquire()

        def renew() -> None:
            # Two renewals in a row can fail before the lease lapses. A refusal is final, and complete will meet it too.
            interval, body = lease_seconds / 3, self.holder | {"lease_seconds": lease_seconds}
            with contextlib.suppress(Refused):
                while not is_working.acquire(timeout=interval):
                    with contextlib.suppress(Unavailable), new_session(self.client.url) as http:
                        self.client._post(self.claim_path, body, self.granted, interval, http)

        try:
            start_new_thread(renew, ())
        except RuntimeError as error:
            log.warning("idemtoken: the lease will not be renewed (%s): %s", error, self)
        self.stop_renewing = functools.cache(is_working.release)

    def fail(self, error: BaseException) -> None:
        """Once the work has begun, any error but its own NoEffect keeps the grant, since it may have had its effect."""
        self.stop_renewing()
        if is_own_no_effect(error) or not (self.work_began or self.is_lost):
            self.release()

    def release(self) -> None:
        self.kept_result = None
        self.report("release")

    def complete(self, result: Any) -> Outcome[Any]:
        self.keep(result)
        self.record()
        if self.is_lost and self.work_began:
            raise GrantLost(f"the grant was lost while the work ran: {self}", result)
        return self.outcome(result)

    def record(self) -> None:
        if self.completes_itself and self.work_began:
            self.ask_if_completed()
        else:
            self.report("complete")

    def rolled_back(self) -> None:
        """The grant stays open, since the work may have had other effects."""
        self.stop_renewing()
        log.error("idemtoken: the order was rolled back after `once` returned, and its grant is still open: %s", self)

    def outcome(self, result: Any) -> Outcome[Any]:
        return Outcome(result, not self.work_began, self.is_recorded, self.kept_result is not None)

    def join(self, transaction: Transaction) -> None:
        """Call it in the shared transaction before the work. It tries the completion, and undoes that."""
        if transaction.run("SELECT current_setting('transaction_isolation')") != "read committed":
            # A transaction with one snapshot cannot complete a record that a renewal has changed since.
            self.stop_renewing()
        transaction.run("SAVEPOINT idemtoken")
        try:
            transaction.run("SELECT idemtoken.complete({}, NULL)", self.grant["handle"])
        except Exception as error:
            if sqlstate(error) in GRANT_IS_NOT_THERE:
                raise RuntimeError(OTHER_DATABASE) from error
            raise
        transaction.run("ROLLBACK TO SAVEPOINT idemtoken")

    def complete_in(self, transaction: Transaction, result: Any) -> Outcome[Any]:
        self.stop_renewing()
        if transaction.was_ended_early():
            log.warning("idemtoken: the work ended its own transaction, so it can run again after a crash: %s", self)
        # That query has flushed a session, so a new row has its id by now.
        transaction.call(lambda session: self.keep(result, session))
        transaction.run("SAVEPOINT idemtoken")
        try:
            transaction.run("SELECT idemtoken.complete({}, {})", self.grant["handle"], str(self.kept_result or "null"))
        except Exception as error:
            if sqlstate(error) == "ID409":
                self.is_lost, self.was_undone = True, not transaction.has_ended_early
                raise GrantLost(f"the grant was lost, so the transaction rolls back: {self}") from error
            if sqlstate(error) != "54000" or self.kept_result is None:
                raise
            transaction.run("ROLLBACK TO SAVEPOINT idemtoken")
            self.drop_result("it is over the limit")
            self.complete_in(transaction, NOT_KEPT)
        return Outcome(result, not self.work_began, not transaction.is_joined, self.kept_result is not None)

    def keep(self, result: Any, shared_session: Any = None) -> None:
        try:
            self.kept_result = None if result is NOT_KEPT else stored_form(result, shared_session)
        except Exception as error:
            # Any other message could quote the result.
            self.drop_result(error if isinstance(error, NotKept) else f"encoding it raised {type(error).__name__}")

    def drop_result(self, reason: object) -> None:
        self.kept_result = None
        log.warning("idemtoken: duplicates get no result (%s): %s", reason, self)

    def ask_if_completed(self) -> None:
        self.stop_renewing()
        with contextlib.suppress(Refused, Unavailable):
            status = self.client._post(f"{self.family}/status", self.identity, {"state": ANY}, CALLER_WAITS_SECONDS)
            self.is_lost = status.get("attempt") not in (None, self.attempt)
            self.is_recorded = status.get("state") == "completed"
            if self.is_lost:
                log.error(LOST, self)
            elif not self.is_recorded:
                log.error("idemtoken: the work has not committed a call of idemtoken.complete: %s", self)
            else:
                self.kept_result = status.get("result")

    def report(self, verb: str) -> None:
        """The first try is made here, since a thread would cost more than the call."""
        self.stop_renewing()
        waits_until = time.monotonic() + CALLER_WAITS_SECONDS
        try:
            self.try_to_report(verb, CALLER_WAITS_SECONDS)
        except Unavailable as error:
            log.warning("idemtoken: %s failed (%s); trying again for a minute: %s", verb, error, self)
            in_background(lambda: self.keep_reporting(verb), waits_until - time.monotonic())
        except BaseException:
            in_background(lambda: self.keep_reporting(verb), 0)
            raise

    def keep_reporting(self, verb: str) -> None:
        try:
            repeat(lambda seconds_left, _: self.try_to_report(verb, seconds_left), KEEP_TRYING_SECONDS)
        except Unavailable as error:
            log.error("idemtoken: %s failed (%s); reconcile this operation: %s", verb, error, self)
        if self.is_recorded:
            log.warning("idemtoken: %s is now recorded: %s", verb, self)

    def try_to_report(self, verb: str, most_seconds: float) -> None:
        body = self.holder | {"result": self.kept_result} if self.kept_result else self.holder
        try:
            self.client._post(f"{self.family}/{verb}", body, {"state": f"{verb}d"}, most_seconds)
            self.is_recorded = True
        except Refused as refused:
            self.is_lost = refused.code == "not_holder"
            if self.kept_result and refused.code in ("too_large", "invalid_request"):
                self.drop_result(refused)
                self.try_to_report(verb, most_seconds)
            elif self.is_lost and verb == "complete":
                log.error(LOST, self)
            else:
                log.error("idemtoken: %s was refused (%s); reconcile this operation: %s", verb, refused.code, self)
        except Unavailable:
            if len(self.kept_result or "") > LARGE_RESULT_BYTES:
                self.drop_result("it is too large to send")
            raise
