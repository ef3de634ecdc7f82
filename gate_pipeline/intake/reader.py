"""Reading a landed file, whatever is in it."""

import re
from collections.abc import Callable, Collection, Iterator
from importlib import import_module
from pathlib import Path

from gate_pipeline.common.progress import Advance
from gate_pipeline.common.redaction import mask_personal
from gate_pipeline.common.transient import transient_cause
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.source import Limits
from gate_pipeline.errors import GateError
from gate_pipeline.intake.amendments import Patch, amend_batches
from gate_pipeline.intake.archives import Unpacked, Unpacker
from gate_pipeline.intake.batches import Findings, Flaw, Reading, TypedBatch
from gate_pipeline.intake.flaws import Unreadable
from gate_pipeline.intake.format_detection import detect_format
from gate_pipeline.intake.streams import ByteSource
from gate_pipeline.intake.table import TableReader
from gate_pipeline.intake.totals import Totals

# Imported when needed, so that no file pays for the libraries of another format.
_MODULES = {
    "csv": "delimited",
    "tsv": "delimited",
    "json": "json_document",
    "jsonl": "json_lines",
    "parquet": "parquet",
    "arrow": "arrow",
    "avro": "avro",
    "xlsx": "xlsx",
    "messages": "messages",
}
_REPORT_LIKE = ("csv", "tsv", "xlsx")


def read_file(
    path: Path,
    name: str,
    contract: Contract,
    advance: Advance | None = None,
    make_table: Callable[[Contract, Findings], TableReader] = TableReader,
    patches: Collection[Patch] = (),
) -> Iterator[Reading]:
    """Yield one reading for each table in the file, and always at least one.

    `name` is what the file was delivered as. Exhaust a reading's batches before asking for the next.
    `advance` is called with counts of stored bytes as they are read. The counts add up to the file's size.
    """
    unreported = path.stat().st_size

    def report_progress(count: int) -> None:
        nonlocal unreported
        count = min(count, unreported)
        unreported -= count
        if advance and count:
            advance(count)

    source = ByteSource(name, lambda: path.open("rb"), report_progress)
    for index, unpacked in enumerate(Unpacker(contract.source.limits).tables(source)):
        findings = Findings(detected=dict(unpacked.detected))
        table = make_table(contract, findings)
        batches = _batches(unpacked, table)
        if own := [patch for patch in patches if patch.table == index]:
            batches = amend_batches(batches, own, table)
        yield Reading(unpacked.source.name, findings, batches)
    report_progress(unreported)


def _batches(unpacked: Unpacked, table: TableReader) -> Iterator[TypedBatch]:
    try:
        if unpacked.problem:
            raise unpacked.problem
        table.read_folders(unpacked.source.name)
        format_ = table.findings.detected["format"] = detect_format(unpacked.source, table.contract)
        module = import_module(f"gate_pipeline.intake.formats.{_MODULES[format_]}")
        totals = Totals(table.contract, report_like=format_ in _REPORT_LIKE)
        for batch in module.read(unpacked.source, table):
            if format_ != "messages":  # A batch of them is no table, and has no sum row.
                totals.add(batch)
            yield batch
        totals.report(table.findings)
    except MemoryError as error:
        raise _interrupted(unpacked.source.name, error) from error
    except Unreadable as error:
        cause = transient_cause(error.__cause__)
        if cause and not _asks_too_much(cause, table.limits):
            raise _interrupted(unpacked.source.name, cause) from cause
        table.findings.broken.append(Flaw(error.message, error.line))
    table.finish()


def _asks_too_much(error: BaseException, limits: Limits) -> bool:
    """Whether Arrow was asked for more memory than any file may unpack to, as a corrupt length does."""
    size = re.search(r"alloc of size (\d+) failed", str(error))
    return int(size[1]) > limits.unpacked_bytes if size else "size overflows" in str(error)


def _interrupted(name: str, cause: BaseException) -> GateError:
    """A generation is built once, so what may pass is an error and never a finding."""
    trouble = "Memory ran out" if isinstance(cause, MemoryError) else f"The machine failed ({type(cause).__name__})"
    return GateError(
        f"{trouble} while reading {mask_personal(name)}, so the file was not judged. "
        "Free some memory or lower GATE_THREADS, then run again."
    )
