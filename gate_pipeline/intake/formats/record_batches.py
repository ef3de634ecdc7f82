"""Arrow record batches to rows, for Parquet and Arrow files alike."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from gate_pipeline.intake.batches import TypedBatch
from gate_pipeline.intake.flaws import over_limit, parsing
from gate_pipeline.intake.table import BATCH_ROWS, Table


def batches(schema: pa.Schema, sent: Iterator[pa.RecordBatch], what: str, table: Table) -> Iterator[TypedBatch]:
    with parsing(what):
        names = schema.names
    if any(_depth(field.type) >= table.limits.nesting for field in schema):
        raise over_limit("A column is nested deeper", table.limits, "nesting")
    kept = [
        position
        for position, name in enumerate(names)
        if table.names.declared(name) or not re.fullmatch(r"__index_level_\d+__", name)
    ]
    layout = table.layout([names[position] for position in kept])
    row = 1
    for batch in _checked(sent, what):
        for start in range(0, len(batch), BATCH_ROWS):
            part = batch.slice(start, BATCH_ROWS)
            yield from table.positional(layout, [part.column(at) for at in kept], np.arange(row, row + len(part)))
            row += len(part)


def _checked(sent: Iterator[pa.RecordBatch], what: str) -> Iterator[pa.RecordBatch]:
    with parsing(what):
        for batch in sent:
            # Neither reader checks offsets or UTF-8, and a kernel would crash on them.
            batch.validate(full=True)
            yield batch


def _depth(type_: pa.DataType) -> int:
    return max((1 + _depth(type_.field(index).type) for index in range(type_.num_fields)), default=0)
