"""The remainder of a raw file: what reading it gave, with the erased rows blank. It takes the file's place.

One form serves every format. It is a zip file with a folder for each table, which has an Arrow file for each batch and
then a description. Rows keep their numbers, their lines and the text that was sent.
"""

import zipfile
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.common.model import Model
from gate_pipeline.contract.fingerprints import typing_fingerprints
from gate_pipeline.contract.model import Contract
from gate_pipeline.intake.amendments import Patch, amend_batches
from gate_pipeline.intake.arrays import to_ints
from gate_pipeline.intake.batches import WHOLE_MESSAGE, Findings, Flaw, Reading, TypedBatch
from gate_pipeline.intake.names import NameMatcher
from gate_pipeline.intake.table import TableReader
from gate_pipeline.intake.values.cells import Cells, Kind

_DESCRIPTION = "table.json"


class _Table(Model):
    #: What follows the file's name in the table's: a path in an archive, or nothing.
    member: str
    batches: int
    findings: Findings
    #: By column, the fingerprint of the settings that typed it.
    typing: dict[str, str]


def removed_whole() -> list[Reading]:
    """What is left of a file from which no single row could be taken."""
    flaw = Flaw("An erasure removed this file whole, since it could not be read. Ask for it to be sent again.")
    return [Reading("", Findings(broken=[flaw]), iter(()))]


def write_remainder(path: Path, name: str, contract: Contract, readings: Iterable[Reading]) -> None:
    """Write the readings of the file `name`. The same readings give the same bytes."""
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with zipfile.ZipFile(path, "w") as archive:
        for number, reading in enumerate(readings):
            count = 0
            for batch in reading.batches:
                flat, content = _flattened(batch), pa.BufferOutputStream()
                with pa.ipc.new_file(content, flat.schema, options=options) as writer:
                    writer.write_batch(flat)
                archive.writestr(zipfile.ZipInfo(f"{number}/{count}.arrow"), content.getvalue().to_pybytes())
                count += 1
            table = _Table(
                member=reading.name.removeprefix(name),
                batches=count,
                findings=replace(reading.findings, erased=0, erasures=0),
                typing=typing_fingerprints(contract),
            )
            archive.writestr(zipfile.ZipInfo(f"{number}/{_DESCRIPTION}"), table.model_dump_json())


def _flattened(batch: TypedBatch) -> pa.RecordBatch:
    erased = np.zeros(len(batch.lines), np.bool_) if batch.erased is None else batch.erased.to_numpy(False)
    # Taking a null copies nothing, where a validity mask would leave the value's bytes in the buffer.
    kept = pa.array(np.arange(len(erased)), mask=erased)
    groups = {
        "typed": _columns(batch.rows),
        "sent": _columns(batch.originals()),
        "mistyped": dict(batch.mistyped),
        "undeclared": _columns(batch.undeclared),
    }
    columns = {f"{group}:{name}": each.take(kept) for group, own in groups.items() for name, each in own.items()}
    columns |= {f"place:{name}": each for name, each in _columns(batch.offsets).items()}
    return pa.record_batch(columns | {"line": batch.lines, "erased": pa.array(erased)})


def _columns(batch: pa.RecordBatch | None) -> dict[str, pa.Array]:
    return {} if batch is None else dict(zip(batch.schema.names, batch.columns, strict=True))


def read_remainder(path: Path, name: str, contract: Contract, patches: Collection[Patch]) -> Iterator[Reading]:
    """As `read_file`. A column that the contract types as it was typed then has the very same values."""
    with zipfile.ZipFile(path) as archive:
        for number in range(sum(entry.endswith(_DESCRIPTION) for entry in archive.namelist())):
            table = _Table.model_validate_json(archive.read(f"{number}/{_DESCRIPTION}"))
            files = (pa.py_buffer(archive.read(f"{number}/{index}.arrow")) for index in range(table.batches))
            stored = (pa.ipc.open_file(file).get_batch(0) for file in files)
            batches = _batches(table, stored, contract)
            if own := [patch for patch in patches if patch.table == number]:
                batches = amend_batches(batches, own, TableReader(contract, table.findings))
            yield Reading(name + table.member, table.findings, batches)


def _batches(table: _Table, stored: Iterator[pa.RecordBatch], contract: Contract) -> Iterator[TypedBatch]:
    findings, names = table.findings, NameMatcher(contract.columns)
    unchanged = {name for name, now in typing_fingerprints(contract).items() if table.typing.get(name) == now}
    if findings.detected.get("format") not in ("csv", "tsv"):  # Their numbers have a point, whatever the contract says.
        contract = contract.model_copy(update={"source": contract.source.model_copy(update={"decimal": None})})
    reader = TableReader(contract, Findings())
    was_sent = [name for name in table.typing if name not in findings.absent]
    found = {names.declared(name) for name in was_sent}
    for flat in stored:
        sent = {name: text for name, text in _group(flat, "sent").items() if name in was_sent}
        sent |= _group(flat, "undeclared")
        found.update(map(names.declared, sent))
        yield _restored(flat, sent, unchanged, reader)
    reader.finish()
    findings.broken += reader.findings.broken
    findings.extra = [name for name in (*findings.extra, *was_sent) if not names.declared(name)]
    if table.batches:
        findings.absent = [column.name for column in contract.columns if column.name not in found]


def _restored(flat: pa.RecordBatch, sent: dict[str, pa.Array], unchanged: set[str], reader: TableReader) -> TypedBatch:
    schema, lines = reader.contract.arrow_schema, flat.column("line")
    declared = {name: text for each, text in sent.items() if (name := reader.names.declared(each))}
    undeclared = {each: text for each, text in sent.items() if not reader.names.declared(each)}
    originals = {name: declared.get(name, pa.nulls(len(lines), pa.string())) for name in schema.names}
    typed = _group(flat, "typed")
    mistyped = {name: each for name, each in _group(flat, "mistyped").items() if name in (*unchanged, WHOLE_MESSAGE)}
    for name in (name for name in schema.names if name not in unchanged):
        again = reader.typed_batch({name: Cells(originals[name], Kind.TEXT)}, {}, to_ints(lines))
        typed[name] = again.rows.column(name)
        mistyped |= again.mistyped
    places, erased = _group(flat, "place"), flat.column("erased")
    return TypedBatch(
        rows=pa.RecordBatch.from_arrays([typed[name] for name in schema.names], schema=schema),
        lines=lines,
        mistyped=mistyped,
        undeclared=pa.record_batch(undeclared) if undeclared else None,
        originals=lambda: pa.record_batch(originals),
        offsets=pa.record_batch(places) if places else None,
        erased=erased if pc.any(erased).as_py() else None,
    )


def _group(flat: pa.RecordBatch, group: str) -> dict[str, pa.Array]:
    prefix = f"{group}:"
    return {name.removeprefix(prefix): each for name, each in _columns(flat).items() if name.startswith(prefix)}
