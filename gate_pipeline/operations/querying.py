"""Query the served tables as a consumer would: from serving/ alone, without the ledger."""

from collections.abc import Iterator
from datetime import date, datetime

import duckdb
import pyarrow as pa

from gate_pipeline.audit.engine import DuckDB, EngineError
from gate_pipeline.contract.quoting import quoted, sql_value
from gate_pipeline.contract.sql import first_words
from gate_pipeline.errors import UsageError
from gate_pipeline.gate import Gate
from gate_pipeline.ledger.store import faults
from gate_pipeline.operations.time_travel import instant, tables_as_of


def query(gate: Gate, sql: str, *, as_of: str | date | datetime | None = None) -> pa.Table:
    """The result of one SELECT, with each served table under its name. Times are in UTC.

    `as_of` reads the tables as they were released then, which needs the ledger and the restricted store.
    """
    return pa.Table.from_batches(list(streamed(gate, sql, as_of)))


def streamed(gate: Gate, sql: str, as_of: str | date | datetime | None = None) -> Iterator[pa.RecordBatch]:
    """`query` in batches. The first is empty."""
    _require_select(sql)
    serving = gate.store.serving
    with faults():
        past = dict(tables_as_of(gate.store, instant(as_of), sql)) if as_of is not None else {}
    views = {} if as_of else {path.stem: path for path in sorted(serving.glob("*.duckdb"))}
    with DuckDB([gate.store.restricted if as_of else serving]) as engine:
        try:
            for name, select in past.items():
                engine.define(name, select)
            for name, path in views.items():
                if name in sql.lower() or not any(known in sql.lower() for known in views):
                    engine.rows(f"ATTACH {sql_value(str(path))} AS {quoted(f'__gate_{name}')} (READ_ONLY)")
                    engine.define(name, f"SELECT * FROM {quoted(f'__gate_{name}')}.{quoted(name)}")
            yield from engine.stream(sql)
        except EngineError as error:
            message = str(error)
            if "Table with name" in message and as_of:
                message = f"{message.partition('!')[0]}, or had no release yet as of {as_of}."
            elif "Table with name" in message:
                message = f"{message.partition('!')[0]}. Served: {', '.join(views) or f'nothing yet in {serving}'}."
            raise UsageError(message) from None


def _require_select(sql: str) -> None:
    try:
        statements = duckdb.extract_statements(sql)
    except duckdb.Error as error:
        raise UsageError(f"This is not valid SQL: {first_words(error)}") from None
    if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
        raise UsageError("Give one SELECT statement. The served tables are read-only.")
