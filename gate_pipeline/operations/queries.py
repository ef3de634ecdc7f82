"""Query the served tables as a consumer would: from serving/ alone, or as of a past release."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time

import duckdb
import pyarrow as pa

from gate_pipeline.contract.sql import short_error
from gate_pipeline.engines.duckdb import DuckDB, EngineError
from gate_pipeline.engines.relations import served_table
from gate_pipeline.errors import Unavailable, UsageError, translate_os_errors
from gate_pipeline.gate import Gate
from gate_pipeline.operations.arguments import parse_time
from gate_pipeline.records.events import Released
from gate_pipeline.serving.delta.readers import attach_served, table_names
from gate_pipeline.serving.tables import slices_of, tables_of
from gate_pipeline.store import merged_tables
from gate_pipeline.store.erasures import serves_barred
from gate_pipeline.store.store import Store


def query(gate: Gate, sql: str, *, as_of: str | date | datetime | None = None) -> pa.Table:
    """The result of one SELECT, with each served table under its name. Times are in UTC.

    `as_of` reads the tables as they were released then, which needs the ledger and the restricted store.
    """
    return pa.Table.from_batches(list(stream_query(gate, sql, as_of)))


def stream_query(gate: Gate, sql: str, as_of: str | date | datetime | None = None) -> Iterator[pa.RecordBatch]:
    """Yield the result of `query` in batches, of which the first is empty."""
    _require_select(sql)
    store, serving = gate.store, gate.store.serving
    with DuckDB([store.restricted if as_of else serving], alone=True) as engine:
        try:
            with translate_os_errors():
                if as_of is not None:
                    for name, select in _tables_as_of(store, as_of, sql):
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
        raise UsageError(f"This is not valid SQL: {short_error(error)}") from None
    if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
        raise UsageError("Give one SELECT statement. The served tables are read-only.")


def _tables_as_of(store: Store, as_of: str | date | datetime, sql: str) -> Iterator[tuple[str, str]]:
    """The name and query of each table that was served then and that the SQL may name."""
    ledger = store.ledger
    moment = parse_time(as_of, UTC, lambda day: datetime.combine(day, time.max, UTC))
    named = {word.rsplit("__", 1)[0] for word in re.findall(r"\w+", sql.lower())}  # An audience's table too.
    for dataset in named.intersection(ledger.datasets()):
        released = next((event for event in ledger.find(dataset, Released) if event.at <= moment), None)
        if released is None:
            continue
        contract, served = ledger.contract(dataset, released.contract), ledger.served(dataset, released.release)
        merged_tables.restore_released(store, dataset, released.release)
        folder = store.generations(dataset)
        if gone := [pointer for pointer in served if not (folder / str(pointer.generation)).is_dir()]:
            if serves_barred(store, dataset, released.release):
                raise UsageError(f"{dataset} cannot be read as of then: release {released.release} had erased rows.")
            raise UsageError(
                f"{dataset} cannot be read as of then: retention has removed generation {gone[0].generation} of "
                f"release {released.release}. To keep a release, use gate pin."
            )
        originals = {pointer.generation: store.released(dataset, pointer) for pointer in served}
        for each in tables_of(store, contract):
            copies = [copy for pointer in reversed(served) for copy in each.copies(pointer)]
            slices = slices_of(copies, lambda copy: originals[copy.generation] / copy.name)  # noqa: B023
            yield each.folder.name, served_table(each.contract, slices)
