"""Query the served tables as a consumer would: from serving/ alone, without the ledger."""

import re
from collections.abc import Iterator
from datetime import date, datetime
from pathlib import Path

import duckdb
import pyarrow as pa

from gate_pipeline.contract.quoting import quoted, sql_value
from gate_pipeline.contract.sql import SqlError, first_words, tables_read
from gate_pipeline.engines.duckdb import DuckDB, EngineError
from gate_pipeline.errors import Unavailable, UsageError
from gate_pipeline.files.listing import entries
from gate_pipeline.files.s3.objects import S3Path
from gate_pipeline.gate import Gate
from gate_pipeline.operations.time_travel import instant, tables_as_of
from gate_pipeline.serving.delta import LOG, ServedTable
from gate_pipeline.store.store import Store, translate_os_errors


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
                elif isinstance(serving, Path):
                    _attach_views(engine, serving, sql)
                else:
                    _attach_tables(engine, serving, sql)
            yield from engine.stream(sql)
        except EngineError as error:
            message = str(error)
            if message.startswith("reading the stream registered as") or "AWS Error" in message:
                cause = message.partition(" failed: ")[2] or message
                raise Unavailable(f"A served file cannot be read: {cause}. Try again, or see: gate verify") from None
            if "Table with name" in message and as_of:
                message = f"{message.partition('!')[0]}, or had no release yet as of {as_of}."
            elif "Table with name" in message:
                served = ", ".join(served_names(store)) or f"nothing yet in {serving}"
                message = f"{message.partition('!')[0]}. Served: {served}."
            raise UsageError(message) from None


def served_names(store: Store) -> list[str]:
    if isinstance(store.serving, Path):
        return sorted(path.stem for path in store.serving.glob("*.duckdb"))
    return sorted(table.name for table in entries(store.serving) if (table / LOG).is_dir())


def _attach_views(engine: DuckDB, serving: Path, sql: str) -> None:
    views = {path.stem: path for path in sorted(serving.glob("*.duckdb"))}
    for name, path in views.items():
        if name in sql.lower() or not any(known in sql.lower() for known in views):
            engine.rows(f"ATTACH {sql_value(str(path))} AS {quoted(f'__gate_{name}')} (READ_ONLY)")
            engine.define(name, f"SELECT * FROM {quoted(f'__gate_{name}')}.{quoted(name)}")


def _attach_tables(engine: DuckDB, serving: S3Path, sql: str) -> None:
    """Only those that the query reads, and with no listing of the rest: its author may be granted just one."""
    try:
        names = tables_read(sql)
    except SqlError:
        names = set(re.findall(r"\w+", sql.lower()))
    if re.search(r"^\s*show\b|\binformation_schema\b|\bduckdb_(tables|views|columns)\b", sql, re.IGNORECASE):
        names = {table.name for table in entries(serving)}
    for name in sorted(names):
        if re.fullmatch(r"\w+", name) and (rows := ServedTable(serving / name).dataset()) is not None:
            engine.attach(name, rows)


def _require_select(sql: str) -> None:
    try:
        statements = duckdb.extract_statements(sql)
    except duckdb.Error as error:
        raise UsageError(f"This is not valid SQL: {first_words(error)}") from None
    if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
        raise UsageError("Give one SELECT statement. The served tables are read-only.")
