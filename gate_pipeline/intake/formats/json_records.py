"""JSON objects to rows, for JSON and JSON Lines alike."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.intake import jsontext
from gate_pipeline.intake.arrays import Ints, Mask, filter_by, to_mask
from gate_pipeline.intake.batches import TypedBatch
from gate_pipeline.intake.flaws import over_limit
from gate_pipeline.intake.members import members_of
from gate_pipeline.intake.table import MAX_CELLS, TableReader
from gate_pipeline.intake.values.cells import Cells


def validate(texts: pa.Array, lines: Ints, table: TableReader, what: str = "record") -> Mask:
    """Report the trimmed texts that are not JSON, and return a mask of those that are."""
    good = np.ones(len(texts), np.bool_)
    for index, fault in jsontext.find_faults(texts, table.limits, records=True).items():
        table.add_broken(f"This {what} {fault.reason}. Correct it at the source.", lines[index] + fault.lines_in)
        good[index] = False
    return good


def batches(texts: pa.Array, lines: Ints, table: TableReader) -> Iterator[TypedBatch]:
    """Convert trimmed texts that should each be an object. `lines` gives the line on which each starts."""
    good = validate(texts, lines, table)
    objects = to_mask(pc.starts_with(texts, "{"))
    message = "This record is not a JSON object. Send each row as an object with a key for each column."
    table.add_broken_rows(message, lines[good & ~objects])
    good &= objects
    if good.any():
        yield from _rows(filter_by(texts, good), lines[good], table)


def _rows(texts: pa.Array, lines: Ints, table: TableReader) -> Iterator[TypedBatch]:
    members = members_of(texts, table.names)
    width = len(members.slots)
    if width > table.limits.columns:
        raise over_limit("The records have more keys", table.limits, "columns", int(lines[0]))
    if width * len(texts) > MAX_CELLS and len(texts) > 1:
        half = len(texts) // 2
        yield from _rows(texts[:half], lines[:half], table)
        yield from _rows(texts[half:], lines[half:], table)
        return
    if members.repeated.any():
        message = "This record has the same key twice, or two keys for one column. Remove one."
        table.add_broken_rows(message, lines[members.repeated])
        if not members.repeated.all():
            yield from _rows(filter_by(texts, ~members.repeated), lines[~members.repeated], table)
        return
    declared = {name: Cells.from_spans(members.column(slot)) for name, slot in members.declared.items()}
    undeclared = {name: Cells.from_spans(members.column(slot)) for name, slot in members.undeclared.items()}
    yield from table.batches_by_name(declared, undeclared, lines)
