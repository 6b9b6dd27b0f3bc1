"""The client.

idem = Idemtoken("http://127.0.0.1:8080")
outcome = idem.once({"scope": "checkout", "subject": user_id, "token": token, "wait_ms": 5000}, place_order)
"""

import inspect
import uuid
from typing import Any

from . import _django_commits
from ._background import reporters
from ._finding import Find, found_in
from ._hold import Hold, claim, is_forgotten
from ._operations import Operation, family_of, fields_of
from ._outcome import GrantLost, Json, Outcome, Refused, T
from ._service import ANY, Service
from ._transactions import DjangoTransaction, Transaction, transaction_on
from ._work import Work, finished, refuse_failure, refuse_generator_function, step

ONCE_ONLY = {"fingerprint", "wait_ms", "lease_seconds", "recover_after_seconds", "renew", "completes_in_transaction"}


class Idemtoken(Service):
    def issue(
        self, scope: str, subject: str | int | uuid.UUID, *, ttl_seconds: int | None = None, max_live: int | None = None
    ) -> str:
        fields = {"scope": scope, "subject": subject, "ttl_seconds": ttl_seconds, "max_live": max_live}
        return str(self._call("/tokens", fields_of(fields), {"token": ANY})["token"])

    def status(self, operation: Operation) -> Json:
        """The service's reply. Its `state` is never a grant, and `unknown` is not final."""
        return self._ask("status", operation, ANY)

    def cancel(self, operation: Operation) -> None:
        """Makes sure that the work does not start. Raises `Refused` if it is too late to be sure."""
        self._ask("cancel", operation, "cancelled")

    def flush(self) -> None:
        """Waits for the completions that are still being tried. Call it where the process may be frozen or ended."""
        for reporter in list(reporters):
            reporter.join()

    def once(
        self, operation: Operation, work: Work[T], *, connection: Any = None, find: Find | None = None
    ) -> Outcome[T]:
        """Runs `work(grant)` and keeps its JSON result, or returns the first run's result.

        `find()` returns an earlier run's result from your own table, or None. With a PostgreSQL `connection` from
        Django, psycopg or SQLAlchemy, the work and its completion share one transaction.
        """
        refuse_generator_function(work)
        if inspect.iscoroutinefunction(work):
            raise TypeError("the work is async: use AsyncIdemtoken")
        with step():
            return self._once(fields_of(operation), work, self._transaction_on(connection), find)

    def _once(self, fields: Json, work: Work[T], transaction: Transaction, find: Find | None) -> Outcome[T]:
        django_transactions = [] if transaction.is_real else _django_commits.open_transactions()
        if earlier := _django_commits.awaiting_commit(self.url, fields):
            return earlier

        def look(recorded: bool = False) -> Outcome[Any] | None:
            if find is None:
                return None
            # Outside a transaction of ours, its query could leave one open.
            with transaction.open():
                return as_found(finished(find()), recorded)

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
                if found := find and found_in(finished(find()), may_have_run=hold.grant["takeover"]):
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
        if transaction.is_real:
            transaction.when_rolled_back(hold.rolled_back)
            if isinstance(transaction, DjangoTransaction) and _django_commits.will_commit(transaction.connection):
                _django_commits.CommitHook([transaction.connection], hold, outcome, is_completed_in_them=True)
        elif django_transactions:
            hold.keep(result)
            outcome = hold.outcome(result)
            _django_commits.CommitHook(django_transactions, hold, outcome, is_completed_in_them=False)
        else:
            outcome = hold.complete(result)
        return outcome

    def _transaction_on(self, connection: Any) -> Transaction:
        return transaction_on(connection)

    def _claim(self, fields: Json, *, can_find: bool, needs_handle: bool) -> Hold | Outcome[Any]:
        return claim(self, fields, can_find=can_find, needs_handle=needs_handle)

    def _ask(self, verb: str, operation: Operation, state: object) -> Json:
        fields = fields_of({name: value for name, value in operation.items() if name not in ONCE_ONLY})
        return self._call(f"{family_of(fields)}/{verb}", fields, {"state": state})


def is_in_doubt(refused: Refused) -> bool:
    """Whether the work may have been done, so that only the caller's own table knows."""
    return refused.code == "token_invalid" or is_forgotten(refused)


def as_found(value: Any, recorded: bool) -> Outcome[Any] | None:
    """For a value of `find` where the work may have run."""
    found = found_in(value, may_have_run=True)
    return Outcome(found.result, replayed=True, recorded=recorded, result_kept=False) if found else None
