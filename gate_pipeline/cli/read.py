"""Commands that only read."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gate_pipeline.cli.app import (
    ContractsOption,
    Dataset,
    Format,
    FormatOption,
    LedgerOption,
    PartitionOption,
    StoreOption,
    app,
    local_path,
    open_gate,
)
from gate_pipeline.cli.output import emit, note, say
from gate_pipeline.errors import UsageError


class RowsFormat(StrEnum):
    text = "text"
    json = "json"
    csv = "csv"


@app.command()
def status(
    dataset: Annotated[str | None, typer.Argument(metavar="[DATASET]", help="Default: every dataset.")] = None,
    format: FormatOption = Format.text,
    contracts: ContractsOption = None,
    store: StoreOption = None,
    ledger: LedgerOption = None,
) -> None:
    """What is served, blocked, late and waived.

    \b
    gate status
    gate status payments --format json
    """
    from gate_pipeline import operations
    from gate_pipeline.reports.status import status_text

    gate = open_gate(contracts, store, ledger)
    found = operations.status(gate, dataset)
    for each in found:
        emit(each, format, status_text(each, gate.store.now(), everything=dataset is not None))
    if not found:
        note(f"There are no contracts in {gate.settings.contracts}.")


@app.command()
def show(
    dataset: Dataset,
    partition: PartitionOption = None,
    attempt: Annotated[str | None, typer.Option("--attempt", metavar="ID", help="Default: the last one.")] = None,
    served: Annotated[bool, typer.Option("--served", help="The attempt behind what readers get.")] = False,
    rows: Annotated[
        Path | None,
        typer.Option(
            "--rows",
            metavar="OUT",
            parser=local_path,
            help="Write every failing row, unmasked, to a .csv, .xlsx, .jsonl or .parquet file.",
        ),
    ] = None,
    format: FormatOption = Format.text,
    contracts: ContractsOption = None,
    store: StoreOption = None,
    ledger: LedgerOption = None,
) -> None:
    """The evidence of an attempt: every rule, with counts and samples.

    \b
    gate show payments --partition 2026-10-03
    gate show payments --partition 2026-10-03 --served
    gate show payments --partition 2026-10-03 --rows failing.xlsx
    """
    from gate_pipeline import operations
    from gate_pipeline.common.text import plural
    from gate_pipeline.reports.rows import export
    from gate_pipeline.reports.text import report_text

    gate = open_gate(contracts, store, ledger)
    report = operations.show(gate, dataset, partition, attempt=attempt, served=served)
    written = export(operations.failing_rows(gate, dataset, attempt=report.attempt), rows) if rows else None
    emit(report, format, report_text(report, everything=True))
    if written is not None:
        note(f"Wrote {plural(written, 'failing row')} to {rows}. Nothing in it is masked.")


@app.command()
def history(
    dataset: Dataset,
    partition: PartitionOption = None,
    format: FormatOption = Format.text,
    contracts: ContractsOption = None,
    store: StoreOption = None,
    ledger: LedgerOption = None,
) -> None:
    """The dataset's ledger, oldest first, in UTC.

    \b
    gate history payments --partition 2026-10-03
    """
    from gate_pipeline.operations.inspection import history_of
    from gate_pipeline.reports.status import history_line, history_object

    for entry in history_of(open_gate(contracts, store, ledger), dataset, partition):
        say(json.dumps(history_object(dataset, entry)) if format == "json" else history_line(entry))


@app.command()
def query(
    sql: Annotated[str, typer.Argument(metavar="SQL", help="One SELECT, in DuckDB's dialect.")],
    as_of: Annotated[str | None, typer.Option("--as-of", metavar="TIME", help="As released then; in UTC.")] = None,
    format: Annotated[RowsFormat, typer.Option("--format", help="With json, one array of objects.")] = RowsFormat.text,
    contracts: ContractsOption = None,
    store: StoreOption = None,
    ledger: LedgerOption = None,
) -> None:
    """Query the served tables.

    \b
    gate query "SELECT partition_key, sum(amount) FROM payments GROUP BY 1 ORDER BY 1"
    gate query "SELECT count(*) FROM payments" --as-of 2026-10-05T09:00
    """
    from gate_pipeline.operations.queries import streamed
    from gate_pipeline.reports import rows

    batches = streamed(open_gate(contracts, store, ledger), sql, as_of)
    names = next(batches).schema.names
    if format == "json" and len(set(names)) < len(names):
        raise UsageError("Two columns of the result have the same name, and JSON would lose one. Rename it with AS.")
    if format == "csv":
        rows.write_csv(names, rows.rows_of(batches), sys.stdout)
    else:
        (rows.write_json if format == "json" else rows.write_table)(names, rows.rows_of(batches), sys.stdout)
