"""A served table in PostgreSQL: its row in `_gate_releases`, its columns, and the statements on its rows."""

import json
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
from pydantic import ValidationError

from gate_pipeline.contract.quoting import quoted
from gate_pipeline.contract.targets import RELEASES_TABLE
from gate_pipeline.errors import GateError
from gate_pipeline.serving.external import ANSWER_SECONDS, ExternalTarget, Mark
from gate_pipeline.serving.postgres.columns import PART, Column
from gate_pipeline.serving.postgres.session import Refused, Session, literal

#: How long a writer waits for another one.
LOCK_TIMEOUT = "30s"
#: New readers queue behind a wait for an exclusive lock, so that is short, and is tried again after a pause.
_EXCLUSIVE_TIMEOUT = "50ms"
_PAUSE_SECONDS = 0.2
_LOCK_NOT_AVAILABLE = "55P03"


class Moved(GateError):
    """Another writer has moved the table since it was inspected."""


@dataclass(frozen=True)
class State:
    #: None if there is no table.
    mark: Mark | None
    #: The type of each column that it has.
    types: Mapping[str, str]
    #: The columns that the gate made.
    made: Sequence[str]
    #: The mark as it is stored, which may outlast a table that was dropped.
    stored: str = ""


def _comment(mark: Mark) -> str:
    """The comment on `PART`. It shows that this very table is the gate's, and not another of the same name."""
    return f"Used by gate-pipeline, which serves {mark.dataset} here ({mark.origin[:16]}). Do not edit."


def _numbers(values: Iterable[int]) -> str:
    return f"CAST('{{{','.join(map(str, values))}}}' AS bigint[])"


class PostgresTable:
    def __init__(self, session: Session, schema: str, name: str) -> None:
        self.session = session
        self._schema = schema
        self._name = name
        self._table = f"{quoted(schema)}.{quoted(name)}"
        self._releases = f"{quoted(schema)}.{RELEASES_TABLE}"

    def inspect(self) -> State:
        """What is there. It takes no lock on the table, and raises for one that the gate did not create."""
        [(exists, has_releases, encoding)] = self.session.rows(
            f"SELECT to_regclass({literal(self._table)}) IS NOT NULL,"
            f" to_regclass({literal(self._releases)}) IS NOT NULL, current_setting('server_encoding')"
        )
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise GateError(f"Its database is in {encoding}, which cannot hold every text. Use one in UTF8.")
        recorded = f"SELECT mark, columns FROM {self._releases} WHERE table_name = {literal(self._name)}"
        stored, made = next(iter(self.session.rows(recorded) if has_releases else ()), ("", "[]"))
        if not exists:
            return State(None, {}, [], stored)
        columns = self.session.rows(
            "SELECT CAST(attname AS text), format_type(atttypid, atttypmod), col_description(attrelid, attnum)"
            f" FROM pg_attribute WHERE attrelid = to_regclass({literal(self._table)})"
            " AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        )
        try:
            mark = Mark.model_validate_json(stored)
        except ValidationError:
            raise ExternalTarget.not_ours() from None
        if (PART, "bigint", _comment(mark)) not in columns:
            raise ExternalTarget.not_ours()
        return State(mark, {name: kind for name, kind, _ in columns}, json.loads(made), stored)

    def create_releases(self) -> None:
        """Create the schema and `_gate_releases` if need be. IF NOT EXISTS would need the right to do so anyway."""
        [(has_schema, has_releases)] = self.session.rows(
            f"SELECT to_regnamespace({literal(quoted(self._schema))}) IS NOT NULL,"
            f" to_regclass({literal(self._releases)}) IS NOT NULL"
        )
        if not has_schema:
            self.session.execute(f"CREATE SCHEMA {quoted(self._schema)}")
        if not has_releases:
            self.session.execute(
                f"CREATE TABLE {self._releases} (table_name text PRIMARY KEY, dataset text NOT NULL,"
                " release bigint NOT NULL, synced_at timestamptz NOT NULL, mark text NOT NULL, columns text NOT NULL)"
            )

    def claim(self, state: State, mark: Mark, columns: Sequence[Column]) -> None:
        """Record the new release if the old one is still there. Other writers then wait for this transaction."""
        texts = (mark.model_dump_json(), json.dumps([column.name for column in columns]))
        values = f"{literal(mark.dataset)}, {mark.release}, now(), {', '.join(map(literal, texts))}"
        changed = self.session.execute(
            f"INSERT INTO {self._releases} AS recorded VALUES ({literal(self._name)}, {values})"
            f" ON CONFLICT (table_name) DO UPDATE SET (dataset, release, synced_at, mark, columns) = ({values})"
            f" WHERE recorded.mark = {literal(state.stored)}"
        )
        if changed != 1:
            raise Moved("Another writer keeps moving the table. Run again.")

    def create(self, mark: Mark, columns: Sequence[Column]) -> None:
        listed = ", ".join(f"{quoted(column.name)} {column.type}" for column in columns)
        self.session.execute(f"CREATE TABLE {self._table} ({listed})")
        self.session.execute(f"COMMENT ON COLUMN {self._table}.{PART} IS {literal(_comment(mark))}")

    def create_index(self) -> None:
        self.session.execute(f"CREATE INDEX ON {self._table} ({PART})")

    def add_columns(self, columns: Sequence[Column]) -> None:
        self._alter([f"ADD COLUMN IF NOT EXISTS {quoted(column.name)} {column.type}" for column in columns])

    def drop_columns(self, names: Sequence[str]) -> None:
        """Nothing that depends on a column is ever dropped with it."""
        self._alter([f"DROP COLUMN {quoted(name)}" for name in names])

    def require_droppable(self, names: Sequence[str]) -> None:
        """Raise as `drop_columns` would. Undoing the trial also gives its lock back."""
        self.session.execute("SAVEPOINT trial")
        self.drop_columns(names)
        self.session.execute("ROLLBACK TO trial")
        self.session.execute("RELEASE trial")  # Or new rows would not carry the transaction's id: see `read`.

    def retype(self, columns: Sequence[Column]) -> None:
        """Empty the table and change these columns' types. Readers wait from now until the commit."""
        self._lock_out_readers()
        # Unlike DELETE it takes no time, which counts when a view refuses the change at every tick.
        self.session.execute(f"TRUNCATE {self._table}")
        self._alter([f"ALTER COLUMN {quoted(column.name)} TYPE {column.type} USING NULL" for column in columns])

    def _alter(self, changes: Sequence[str]) -> None:
        self._lock_out_readers()
        self.session.execute(f"ALTER TABLE {self._table} {', '.join(changes)}")

    def _lock_out_readers(self) -> None:
        # The server does the trying, since the driver allows no statement after an error, even ROLLBACK TO.
        trying = f"""BEGIN LOOP
            BEGIN
                LOCK TABLE {self._table} IN ACCESS EXCLUSIVE MODE;
                RETURN;
            EXCEPTION WHEN lock_not_available THEN
                IF clock_timestamp() > statement_timestamp() + interval '{ANSWER_SECONDS} s' THEN RAISE; END IF;
                PERFORM pg_sleep({_PAUSE_SECONDS});
            END;
        END LOOP; END"""
        self.session.configure({"lock_timeout": _EXCLUSIVE_TIMEOUT})
        try:
            self.session.execute(f"DO {literal(trying)}")
        except Refused as error:
            if error.code != _LOCK_NOT_AVAILABLE:
                raise
            raise GateError("Its columns must change, but a long transaction is using it. Run again.") from None
        self.session.configure({"lock_timeout": LOCK_TIMEOUT})

    def delete_all(self) -> None:
        # TRUNCATE would make readers wait, and show an empty table to those with an older snapshot.
        self.session.execute(f"DELETE FROM {self._table}")

    def delete_parts(self, parts: Iterable[int]) -> bool:
        """Delete every row of these parts. False if a trigger or a rule has kept one."""
        rows = f"FROM {self._table} WHERE {PART} = ANY({_numbers(parts)})"
        self.session.execute(f"DELETE {rows}")
        return not self.session.rows(f"SELECT 1 {rows} LIMIT 1")

    def delete_some(self, parts: Sequence[int], counts: Sequence[int]) -> bool:
        """Delete so many rows of each part. False if they were not all there."""
        chosen = (
            f"SELECT found.ctid FROM unnest({_numbers(parts)}, {_numbers(counts)}) AS gone(part, times), LATERAL"
            f" (SELECT ctid FROM {self._table} AS served WHERE served.{PART} = gone.part LIMIT gone.times) AS found"
        )
        return self.session.execute(f"DELETE FROM {self._table} WHERE ctid = ANY(ARRAY({chosen}))") == sum(counts)

    def append(self, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
        self.session.append(self._schema, self._name, schema, batches)

    def read(self, columns: Sequence[Column], new_parts: Iterable[int] | None = None) -> Generator[pa.RecordBatch]:
        """Every row, or those of some parts that this transaction has added."""
        select = f"SELECT {', '.join(column.read for column in columns)} FROM {self._table}"
        if new_parts is not None:
            select += f" WHERE {PART} = ANY({_numbers(new_parts)}) AND xmin = CAST(pg_current_xact_id() AS xid)"
        return self.session.stream(select)
