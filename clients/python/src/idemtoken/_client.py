"""The client.

idem = Idemtoken("http://127.0.0.1:8080")
outcome = idem.once({"scope": "checkout", "subject": user_id, "token": token, "wait_ms": 5000}, place_order)
"""

import inspect
import uuid
from collections.abc import Callable
from typing import Any

from . import _django_commits
from ._background import reporters
from ._finding import found_in
from ._hold import Hold, claim, is_forgotten
from ._operations import family_of, fields_of
from ._outcome import Found, GrantLost, Json, Outcome, Refused
from ._service import ANY, Service
from ._transactions import DjangoTransaction, Transaction, transaction_on
from ._work import finished, refuse_failure, refuse_generator_function, step

ONLY_FOR_ONCE = (
    "fingerprint",
    "wait_ms",
    "lease_seconds",
    "recover_after_seconds",
    "renew",
    "completes_in_transaction",
)


class Idemtoken(Service):
    def issue(
        self, scope: str, subject: str | int | uuid.UUID, *, ttl_seconds: int | None = None, max_live: int | None = None
    ) -> str:
        fields = {"scope": scope, "subject": subject, "ttl_seconds": ttl_seconds, "max_live": max_live}
        return str(self._call("/tokens", fields_of(fields), {"token": ANY})["token"])

    def status(self, operation: Json) -> Json:
        """The service's reply. Its `state` is never a grant, and `unknown` is not final."""
        return self._ask("status", operation, ANY)

    def cancel(self, operation: Json) -> None:
        """Makes sure that the work does not start. Raises `Refused` if it is too late to be sure."""
        self._ask("cancel", operation, "cancelled")

    def flush(self) -> None:
        """Waits for the completions that are still being tried. Call it where the process may be frozen or ended."""
        for reporter in list(reporters):
            reporter.join()

    def once(
        self,
        operation: Json,
        work: Callable[[Json], Any],
        *,
        connection: Any = None,
        find: Callable[[], Any] | None = None,
    ) -> Outcome:
        """Runs `work(grant)` and keeps its JSON result, or returns the first run's result.

        `operation` has scope, subject, and token or key. It may have fingerprint, first_sent_at, wait_ms,
        lease_seconds, recover_after_seconds, renew and completes_in_transaction. `find()` returns an earlier run's
        result from your own table, or None: an id, a row with an id, or `Found(value)`.
        `recover_after_seconds` is the longest that the work can take. If the store may have lost a key's record, then
        that long after the loss the work runs, unless `find` has its result. It needs `find`, and sets no lease.
        With a PostgreSQL `connection` from Django, psycopg or SQLAlchemy, the work and its completion
        share one transaction.
        """
        refuse_generator_function(work)
        if inspect.iscoroutinefunction(work):
            raise TypeError("the work is async: use AsyncIdemtoken")
        with step():
            return self._once(fields_of(operation), work, self._transaction_on(connection), find)

    def _once(
        self, fields: Json, work: Callable[[Json], Any], transaction: Transaction, find: Callable[[], Any] | None
    ) -> Outcome:
        django_transactions = [] if transaction.is_real else _django_commits.open_transactions()
        if earlier := _django_commits.awaiting_commit(self.url, fields):
            return earlier

        def look(recorded: bool = False) -> Outcome | None:
            if find is None:
                return None
            # Outside a transaction of ours, its query could leave one open.
            with transaction.open():
                return as_found(found_in(finished(find())), recorded)

        try:
            hold = self._claim(fields, can_find=find is not None, needs_handle=transaction.is_real)
        except Refused as refused:
            if is_in_doubt(refused) and (seen := look()):
                return seen
            raise
        if isinstance(hold, Outcome):
            return hold if hold.result_kept else look(recorded=True) or hold

        try:
            with transaction.open():
                if transaction.is_real:
                    hold.join(transaction)
                if found := find and found_in(finished(find())):
                    result = found.result
                else:
                    hold.work_began = True
                    result = finished(work(hold.grant))
                    refuse_failure(result)
                if transaction.is_real:
                    outcome = hold.complete_in(transaction, result)
        except BaseException as error:
            hold.fail(error)
            if isinstance(error, GrantLost) and hold.was_undone and (seen := look()):
                return seen
            raise
        if django_transactions:
            outcome = hold.complete_after(django_transactions, result)
        elif not transaction.is_real:
            return hold.complete(result)
        elif isinstance(transaction, DjangoTransaction) and transaction.is_joined:
            django_transactions = [transaction.connection]
        _django_commits.note_until_commit(django_transactions, self.url, fields, outcome)
        return outcome

    def _transaction_on(self, connection: Any) -> Transaction:
        return transaction_on(connection)

    def _claim(self, fields: Json, *, can_find: bool, needs_handle: bool) -> Hold | Outcome:
        return claim(self, fields, can_find=can_find, needs_handle=needs_handle)

    def _ask(self, verb: str, operation: Json, state: object) -> Json:
        fields = fields_of({name: value for name, value in operation.items() if name not in ONLY_FOR_ONCE})
        return self._call(f"{family_of(fields)}/{verb}", fields, {"state": state})


def is_in_doubt(refused: Refused) -> bool:
    """Whether the work may have been done, so that only the caller's own table knows."""
    return refused.code == "token_invalid" or is_forgotten(refused)


def as_found(found: Found | None, recorded: bool) -> Outcome | None:
    if found is None:
        return None
    return Outcome(found.result, replayed=True, recorded=recorded, result_kept=False)
