"""A table in PostgreSQL, as a `Target`. A release is one transaction, which also records its number."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

from gate_pipeline.common.retry import retry
from gate_pipeline.common.text import plural
from gate_pipeline.engines.duckdb import DuckDB, EngineError
from gate_pipeline.errors import GateError, Interrupted, translate_os_errors
from gate_pipeline.files.fencing import require_locks
from gate_pipeline.serving.external import ANSWER_SECONDS, ExternalTarget, Mark
from gate_pipeline.serving.postgres.comparison import Mismatch, compare_rows
from gate_pipeline.serving.postgres.rows import ReleaseRows
from gate_pipeline.serving.postgres.session import Disconnected, Refused, Session, Unconvertible, open_session
from gate_pipeline.serving.postgres.table import LOCK_TIMEOUT, Moved, PostgresTable, State
from gate_pipeline.serving.postgres.writer import Move
from gate_pipeline.serving.registry import external_targets
from gate_pipeline.serving.target import Comparison
from gate_pipeline.store import groups

_SETTINGS = {
    "statement_timeout": "0",
    "lock_timeout": LOCK_TIMEOUT,
    # A writer that has stalled must not keep the others out for ever.
    "idle_in_transaction_session_timeout": "1h",
    # A policy that binds this user fails the statement. It would otherwise hide rows from the deletion, silently.
    "row_security": "off",
    # With these, rows come back in the order in which they lie, which is the quickest to compare.
    "synchronize_seqscans": "off",
    "max_parallel_workers_per_gather": "0",
    "jit": "off",
}
#: Another writer has just created the same schema or table, or a deadlock chose this transaction.
_RACES = ("42P06", "42P07", "42710", "40P01")
_UNIQUE_VIOLATION = "23505"
_MAX_NAMED = 10


class PostgresTarget(ExternalTarget):
    def read_mark(self) -> Mark | None:
        with open_session(self.settings.server) as session:
            session.begin("READ COMMITTED", {"statement_timeout": f"{ANSWER_SECONDS}s"})
            return self._table(session).inspect().mark

    def catch_up(self) -> None:
        _Switch([self]).run()

    def repair(self) -> None:
        """If it is behind, the tables of its group that are behind too are repaired with it: none may move alone."""
        members = groups.synced_with(self.store, self.dataset)
        targets = [self]
        if len(members) > 1 and self._is_behind():
            found = (each for name in members for each in external_targets(self.store, name))
            beside = (each for each in found if each.settings.connection == self.settings.connection)
            targets = [each for each in beside if isinstance(each, PostgresTarget) and each._is_behind()] or targets
        switch = _Switch(targets, repairing=True)
        try:
            switch.run()
        except GateError as error:
            raise switch.error_of(self, error) from None

    def _is_behind(self) -> bool:
        try:
            return not self.shows(self.store.ledger.release(self.dataset))
        except GateError:
            return True  # The switch meets the same error, and says whose it is.

    @classmethod
    def catch_up_together(cls, targets: Sequence[Self]) -> Iterator[tuple[Self, GateError]]:
        """The tables of several datasets switch in one transaction, so none moves unless all can."""
        if len({target.dataset for target in targets}) == 1:
            yield from super().catch_up_together(targets)
            return
        switch = _Switch(targets)
        try:
            switch.run()
        except GateError as error:
            yield from ((target, switch.error_of(target, error)) for target in targets)

    def compare(self) -> Comparison:
        release = self.store.ledger.release(self.dataset)
        with open_session(self.settings.server) as session:
            session.begin("REPEATABLE READ READ ONLY", _SETTINGS)
            table = self._table(session)
            state = table.inspect()
            self.require_follows(state.mark)
            if lag := self.describe_lag(state.mark, release):
                return Comparison(lag, 0)
            rows = self._rows(release)
            if differences := list(_column_differences(state, rows)):
                return Comparison(differences, 0)
            with _engine(self) as engine:
                audited = rows.batches(engine, rows.files)
                try:
                    found = compare_rows(table, rows.columns, audited, by_partition=rows.is_partitioned)
                except Unconvertible:
                    return Comparison(["it has a value that its column's type cannot hold, such as NaN"], 0)
        return Comparison(_row_differences(found, rows, release), 0)

    def plan(self, session: Session, repairing: bool) -> Move | None:
        """What brings the table to the ledger's last release. None if it is there."""
        table = self._table(session)
        state = table.inspect()
        if repairing:
            self.require_own(state.mark)
        else:
            self.require_follows(state.mark)
        # Read after the table's, so that even a writer that has lost its lock cannot move it backwards.
        mark = self.mark_of(self.store.ledger.release(self.dataset))
        if state.mark == mark and not repairing:
            return None
        rows = self._rows(mark.release)
        earlier = None
        if state.mark and not repairing and state.mark == self.mark_of(state.mark.release):
            earlier = self._rows(state.mark.release) if state.mark.audience == mark.audience else None
        own = {*state.made, *(column.name for column in rows.columns)}
        return Move(table, state, mark, rows, earlier, [name for name in state.types if repairing and name not in own])

    def _table(self, session: Session) -> PostgresTable:
        return PostgresTable(session, *self.name_parts)

    def _rows(self, release: int) -> ReleaseRows:
        return ReleaseRows(self.store, self.table_at(release), release)


class _Switch:
    """One transaction that moves some tables on one connection."""

    def __init__(self, targets: Sequence[PostgresTarget], repairing: bool = False) -> None:
        self._targets = sorted(targets, key=lambda target: target.label)  # Two writers lock rows in one order.
        self._repairing = repairing
        #: After a failure, the target that caused it, if any one did.
        self.working_on: PostgresTarget | None = None

    def run(self) -> None:
        """Starting again is safe, also when only the commit's reply was lost: the tables say where they are."""
        retry(self._attempt, _is_worth_retry)

    def error_of(self, target: PostgresTarget, error: GateError) -> GateError:
        """Why this table did not move, after `run` has raised the error."""
        culprit = None if isinstance(error, Interrupted) else self.working_on
        if culprit is None or (culprit.dataset, culprit.label) == (target.dataset, target.label):
            return error
        return GateError(f"It switches together with {culprit.label}, which cannot.")

    def _attempt(self) -> None:
        self.working_on = None
        with open_session(self._targets[0].settings.server) as session:
            session.begin("READ COMMITTED", _SETTINGS)
            moves = {}
            for target in self._targets:
                self.working_on = target
                if move := target.plan(session, self._repairing):
                    moves[target] = move
            if not moves:
                return
            for target, move in moves.items():
                self.working_on = target
                if move.prepare():
                    require_locks()
                    session.commit()
                    session.begin("READ COMMITTED", _SETTINGS)
            for target, move in moves.items():
                self.working_on = target
                with _engine(target) as engine:
                    move.apply(engine)
            for target, move in moves.items():
                self.working_on = target
                move.finish()
            self.working_on = None
            require_locks()
            session.commit()


def _is_worth_retry(error: Exception) -> bool:
    if not isinstance(error, Refused):
        return isinstance(error, Disconnected | Moved)
    return error.code in _RACES or (error.code == _UNIQUE_VIOLATION and '"pg_' in str(error))


@contextmanager
def _engine(target: PostgresTarget) -> Iterator[DuckDB]:
    try:
        with translate_os_errors(), DuckDB([target.store.generations(target.dataset)]) as engine:
            yield engine
    except EngineError as error:
        raise GateError(f"The audited rows could not be read: {error.redacted_message()}.") from None


def _column_differences(state: State, rows: ReleaseRows) -> Iterator[str]:
    wanted = {column.name: column.type for column in rows.columns}
    for name, kind in (wanted | dict(state.types)).items():
        if name not in state.types:
            yield f"the column {name} is missing"
        elif name not in wanted:
            yield f"it has a column {name}, which no release gave it"
        elif kind != wanted[name]:
            yield f"the column {name} is {kind}, not {wanted[name]}"


def _row_differences(found: Sequence[Mismatch], rows: ReleaseRows, release: int) -> list[str]:
    served = {copy.partition for copy in rows.files}
    texts = []
    for mismatch in found[:_MAX_NAMED]:
        where = "it"
        if rows.is_partitioned:  # Any other key is text that someone typed.
            where = mismatch.partition if mismatch.partition in served else "a partition that is not served"
        if mismatch.surplus:
            how = f"{plural(abs(mismatch.surplus), 'row')} {'more' if mismatch.surplus > 0 else 'fewer'} than"
        else:
            how = "rows that differ from those of"
        texts.append(f"{where} has {how} release {release}")
    if len(found) > _MAX_NAMED:
        texts.append(f"{plural(len(found) - _MAX_NAMED, 'more partition')} differ")
    return texts
