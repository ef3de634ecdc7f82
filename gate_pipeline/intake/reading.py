"""Reading a landed file, whatever is in it."""

from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path

from gate_pipeline.common.progress import Advance
from gate_pipeline.contract.model import Contract
from gate_pipeline.intake.batches import Findings, Flaw, Reading, TypedBatch
from gate_pipeline.intake.detection import detect_format
from gate_pipeline.intake.flaws import Unreadable
from gate_pipeline.intake.streams import Source
from gate_pipeline.intake.table import Table
from gate_pipeline.intake.totals import Totals
from gate_pipeline.intake.unpacking import Unpacked, Unpacker

# Imported when needed, so that no file pays for the libraries of another format.
_MODULES = {
    "csv": "delimited",
    "tsv": "delimited",
    "json": "json_document",
    "jsonl": "json_lines",
    "parquet": "parquet",
    "arrow": "arrow",
    "xlsx": "xlsx",
}
_MADE_FOR_PEOPLE = ("csv", "tsv", "xlsx")


def read_file(
    path: Path,
    name: str,
    contract: Contract,
    advance: Advance | None = None,
    table: Callable[[Contract, Findings], Table] = Table,
) -> Iterator[Reading]:
    """One reading for each table in the file, and always at least one.

    `name` is what the file was delivered as. Exhaust a reading's batches before asking for the next.
    `advance` is told of the stored bytes as they are read, and in the end has been told of all of them.
    """
    untold = path.stat().st_size

    def meter(count: int) -> None:
        nonlocal untold
        count = min(count, untold)
        untold -= count
        if advance and count:
            advance(count)

    for unpacked in Unpacker(contract.source.limits).tables(Source(name, lambda: path.open("rb"), meter)):
        findings = Findings(detected=dict(unpacked.detected))
        yield Reading(unpacked.source.name, findings, _batches(unpacked, table(contract, findings)))
    meter(untold)


def _batches(unpacked: Unpacked, table: Table) -> Iterator[TypedBatch]:
    try:
        if unpacked.problem:
            raise unpacked.problem
        format_ = table.findings.detected["format"] = detect_format(unpacked.source, table.contract)
        module = import_module(f"gate_pipeline.intake.formats.{_MODULES[format_]}")
        totals = Totals(table.contract)
        for batch in module.read(unpacked.source, table):
            if format_ in _MADE_FOR_PEOPLE:
                totals.add(batch)
            yield batch
        totals.report(table.findings)
    except Unreadable as error:
        table.findings.broken.append(Flaw(error.message, error.line))
    table.finish()
