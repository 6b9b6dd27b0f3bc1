"""One attempt's grant, from its claim until it is settled."""

import contextlib
import dataclasses
import functools
import json
import logging
import time
import uuid
from collections.abc import Callable
from typing import Any

from . import _django_commits
from ._background import in_background, unpatched
from ._operations import family_of
from ._outcome import GrantLost, Json, Outcome, Refused, Unavailable
from ._results import NotKept, replay_of, stored_form
from ._service import ANY, Service, new_session
from ._transactions import Transaction, sqlstate
from ._work import is_own_no_effect, ticks

log = logging.getLogger("idemtoken")

# How long the caller waits for a complete or a release to be recorded. After that it goes on in the background.
CALLER_WAITS_SECONDS = 2
KEEP_TRYING_SECONDS = 60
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
NEEDS_FIND = "Pass `find` to look for the order. `recover_after_seconds` needs a `find`, and is not sent without one."
FORGOTTEN = {
    "status": 410,
    "code": "key_forgotten",
    "reason": "forgotten",
    "detail": f"The store may have forgotten this key, so the work may have been done. {NEEDS_FIND}",
}


def claim(client: Service, fields: Json, *, can_find: bool, needs_handle: bool) -> "Hold | Outcome":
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
    except BaseException:
        # The grant may have been made, and nobody will use it. A task queue's time limit ends up here too.
        in_background(hold.try_to_release, client.deadline_seconds / 10)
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
        self.client, self.completes_itself = client, completes_itself
        self.family = family_of(fields)
        self.claim_path = "/keys/claim" if "key" in fields else "/tokens/consume"
        self.identity: Json = {name: fields[name] for name in ("scope", "subject", "token", "key") if name in fields}
        # The attempt is made outside the retry loop: after a lost reply, the same attempt gets its grant back.
        self.attempt = str(uuid.uuid4())
        self.holder = self.identity | {"attempt": self.attempt}
        self.granted = {"state": "granted", "attempt": self.attempt}
        self.began_at = next(ticks)
        self.grant: Json = {}
        self.stop_renewing: Callable[[], None] = lambda: None
        self.kept_result: Any = None
        self.work_began = self.is_recorded = self.is_lost = self.was_undone = False

    def __str__(self) -> str:
        """It goes into logs, so it has no subject, token or key."""
        return json.dumps({"scope": self.identity.get("scope"), "attempt": self.attempt})

    def start_renewing(self, lease_seconds: int) -> None:
        is_working = unpatched("allocate_lock")()
        is_working.acquire()

        def renew() -> None:
            # Two renewals in a row can fail before the lease lapses. A refusal is final, and complete will meet it too.
            interval, body = lease_seconds / 3, self.holder | {"lease_seconds": lease_seconds}
            with contextlib.suppress(Refused):
                while not is_working.acquire(timeout=interval):
                    # gevent's sockets belong to one thread, so this has its own.
                    with contextlib.suppress(Unavailable), new_session(self.client.url) as http:
                        timeout = min(interval, self.client.timeout_seconds)
                        self.client._post(self.claim_path, body, self.granted, timeout, http)

        try:
            unpatched("start_new_thread")(renew, ())
        except RuntimeError as error:
            log.warning("idemtoken: the lease will not be renewed (%s): %s", error, self)
        self.stop_renewing = functools.cache(is_working.release)

    def fail(self, error: BaseException) -> None:
        """Once the work has begun, any error but its own NoEffect keeps the grant, since it may have had its effect."""
        self.stop_renewing()
        if is_own_no_effect(error, self.began_at) or not (self.work_began or self.is_lost):
            self.release()

    def release(self) -> None:
        self.kept_result = None
        self.report("release", "released")

    def try_to_release(self) -> None:
        with contextlib.suppress(Refused, Unavailable):
            self.client._post(f"{self.family}/release", self.holder, {}, CALLER_WAITS_SECONDS)

    def complete_after(self, django_transactions: list[Any], result: Any) -> Outcome:
        """After a rollback the grant stays open, since the work may have had other effects."""
        self.keep(result)
        _django_commits.when_ended(django_transactions, self.record, self.stop_renewing)
        for connection in django_transactions:
            connection.on_commit(lambda: self.raise_if_lost(result))
        return self.outcome(result)

    def complete(self, result: Any) -> Outcome:
        self.keep(result)
        self.record()
        self.raise_if_lost(result)
        return self.outcome(result)

    def record(self) -> None:
        if self.completes_itself and self.work_began:
            self.ask_if_completed()
        else:
            self.report("complete", "completed")

    def raise_if_lost(self, result: Any) -> None:
        if self.is_lost and self.work_began:
            raise GrantLost(f"the grant was lost while the work ran: {self}", result)

    def outcome(self, result: Any) -> Outcome:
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

    def complete_in(self, transaction: Transaction, result: Any) -> Outcome:
        self.stop_renewing()
        self.keep(result)
        if transaction.was_ended_early():
            log.warning("idemtoken: the work ended its own transaction, so it can run again after a crash: %s", self)
        transaction.run("SAVEPOINT idemtoken")
        try:
            transaction.run("SELECT idemtoken.complete({}, {})", self.grant["handle"], json.dumps(self.kept_result))
        except Exception as error:
            if sqlstate(error) == "ID409":
                self.is_lost, self.was_undone = True, not transaction.has_ended_early
                raise GrantLost(f"the grant was lost, so the transaction rolls back: {self}") from error
            if sqlstate(error) != "54000" or self.kept_result is None:
                raise
            transaction.run("ROLLBACK TO SAVEPOINT idemtoken")
            self.drop_result("it is over the limit")
            return dataclasses.replace(self.complete_in(transaction, NOT_KEPT), result=result)
        return Outcome(result, not self.work_began, not transaction.is_joined, self.kept_result is not None)

    def keep(self, result: Any) -> None:
        try:
            self.kept_result = None if result is NOT_KEPT else stored_form(result)
        except NotKept as reason:
            self.drop_result(reason)
        except Exception as error:
            # Its message is the caller's, and could quote the result.
            self.drop_result(f"reading it raised {type(error).__name__}")

    def drop_result(self, reason: object) -> None:
        self.kept_result = None
        log.warning("idemtoken: duplicates get no result (%s): %s", reason, self)

    def ask_if_completed(self) -> None:
        self.stop_renewing()
        with contextlib.suppress(Refused, Unavailable):
            status = self.client._post(f"{self.family}/status", self.identity, {"state": ANY}, CALLER_WAITS_SECONDS)
            self.is_lost = status.get("attempt") not in (None, self.attempt)
            self.is_recorded = status.get("state") == "completed"
            if self.is_recorded:
                self.kept_result = status.get("result")
            elif not self.is_lost:
                log.error("idemtoken: the work has not committed a call of idemtoken.complete: %s", self)

    def report(self, verb: str, state: str) -> None:
        self.stop_renewing()
        in_background(lambda: self.keep_reporting(verb, state), CALLER_WAITS_SECONDS)

    def keep_reporting(self, verb: str, state: str) -> None:
        deadline = time.monotonic() + KEEP_TRYING_SECONDS
        failures = 0
        while not self.is_recorded:
            has_result = self.kept_result is not None
            body = self.holder | {"result": self.kept_result} if has_result else self.holder
            try:
                self.client._post(f"{self.family}/{verb}", body, {"state": state}, self.client.timeout_seconds)
                self.is_recorded = True
            except Refused as refused:
                if not has_result or refused.code not in ("too_large", "invalid_request"):
                    self.is_lost = refused.code == "not_holder"
                    log.error("idemtoken: %s was refused (%s); reconcile this operation: %s", verb, refused.code, self)
                    return
                self.drop_result(refused)
            except Unavailable as error:
                if time.monotonic() > deadline:
                    log.error("idemtoken: %s failed (%s); reconcile this operation: %s", verb, error, self)
                    return
                if len(json.dumps(self.kept_result)) > LARGE_RESULT_BYTES:
                    self.drop_result("it is too large to send")
                if not failures:
                    log.warning("idemtoken: %s failed (%s); trying again: %s", verb, error, self)
                failures += 1
                time.sleep(min(0.2 * failures, 1))
        if failures:
            log.warning("idemtoken: %s is now recorded: %s", verb, self)
