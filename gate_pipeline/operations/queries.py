"""Query the served tables as a consumer would: from serving/ alone, without the ledger."""

from collections.abc import Iterator
from datetime import date, datetime

import duckdb
import pyarrow as pa

from gate_pipeline.contract.sql import first_words
from gate_pipeline.engines.duckdb import DuckDB, EngineError
from gate_pipeline.errors import Unavailable, UsageError, translate_os_errors
from gate_pipeline.gate import Gate
from gate_pipeline.operations.time_travel import instant, tables_as_of
from gate_pipeline.serving.delta.readers import attach_served, table_names


def query(gate: Gate, sql: str, *, as_of: str | date | datetime | None = None) -> pa.Table:
    """The result of one SELECT, with each served table under its name. Times are in UTC.

    `as_of` reads the tables as they were released then, which needs the ledger and the restricted store.
    """
    return pa.Table.from_batches(list(streamed(gate, sql, as_of)))


def streamed(gate: Gate, sql: str, as_of: str | date | datetime | None = None) -> Iterator[pa.RecordBatch]:
    """`query` in batches. The first is empty."""
    _require_select(sql)
    store, serving = gate.store, gate.store.serving
    with DuckDB([store.restricted if as_of else serving]) as engine:
        try:
            with translate_os_errors():
                if as_of is not None:
                    for name, select in tables_as_of(store, instant(as_of), sql):
                        engine.define(name, select)
                else:
                    attach_served(engine, serving, sql)
            yield from engine.stream(sql)
        except EngineError as error:
            message = str(error)
            if message.startswith("reading the stream registered as") or "AWS Error" in message:
                cause = message.partition(" failed: ")[2] or message
                raise Unavailable(f"A served file cannot be read: {cause}. Try again, or see: gate verify") from None
            if "Table with name" in message and as_of:
                message = f"{message.partition('!')[0]}, or had no release yet as of {as_of}."
            elif "Table with name" in message:
                served = ", ".join(table_names(serving)) or f"nothing yet in {serving}"
                message = f"{message.partition('!')[0]}. Served: {served}."
            raise UsageError(message) from None


def _require_select(sql: str) -> None:
    try:
        statements = duckdb.extract_statements(sql)
    except duckdb.Error as error:
        raise UsageError(f"This is not valid SQL: {first_words(error)}") from None
    if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
        raise UsageError("Give one SELECT statement. The served tables are read-only.")
