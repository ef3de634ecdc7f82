"""JSON objects to rows, for JSON and JSON Lines alike."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.intake import jsontext
from gate_pipeline.intake.arrays import Flags, Ints, flags, only
from gate_pipeline.intake.batches import TypedBatch
from gate_pipeline.intake.flaws import MOST_FLAWS, over_limit
from gate_pipeline.intake.members import Members
from gate_pipeline.intake.table import Table
from gate_pipeline.intake.values.cells import Cells

# Records that each bring keys of their own would otherwise make a very large, nearly empty batch.
_MOST_CELLS = 1 << 23


def valid(texts: pa.Array, lines: Ints, table: Table, what: str = "record") -> Flags:
    """Which of the trimmed texts are JSON. The others are reported."""
    good = np.ones(len(texts), np.bool_)
    for index, fault in jsontext.faults(texts, table.limits, records=True).items():
        table.broken(f"This {what} {fault.reason}. Correct it at the source.", lines[index] + fault.lines_in)
        good[index] = False
    return good


def batches(texts: pa.Array, lines: Ints, table: Table) -> Iterator[TypedBatch]:
    """Trimmed texts that should each be an object, and the lines that they start on."""
    good = valid(texts, lines, table)
    objects = flags(pc.starts_with(texts, "{"))
    for line in lines[good & ~objects][: MOST_FLAWS + 1]:
        table.broken("This record is not a JSON object. Send each row as an object with a key for each column.", line)
    good &= objects
    if good.any():
        yield from _rows(only(texts, good), lines[good], table)


def _rows(texts: pa.Array, lines: Ints, table: Table) -> Iterator[TypedBatch]:
    found = jsontext.children(texts, objects=True)
    assert found.keys is not None
    width = len(found.keys.dictionary)
    if width > table.limits.columns:
        raise over_limit("The records have more keys", table.limits, "columns", int(lines[0]))
    if width * len(texts) > _MOST_CELLS and len(texts) > 1:
        half = len(texts) // 2
        yield from _rows(texts[:half], lines[:half], table)
        yield from _rows(texts[half:], lines[half:], table)
        return
    members = Members(found.keys, found.values, found.counts, table.names)
    if members.repeated.any():
        for line in lines[members.repeated][: MOST_FLAWS + 1]:
            table.broken("This record has the same key twice, or two keys for one column. Remove one.", line)
        if not members.repeated.all():
            yield from _rows(only(texts, ~members.repeated), lines[~members.repeated], table)
        return
    declared, undeclared = (
        {name: Cells.of_json(members.column(slot)) for name, slot in slots.items()}
        for slots in (members.declared, members.undeclared)
    )
    yield from table.named(declared, undeclared, lines)
