"""Arrow record batches to rows, for Parquet and Arrow files alike."""

import re
from collections.abc import Generator, Iterator

import numpy as np
import pyarrow as pa

from gate_pipeline.contract.source import Limits
from gate_pipeline.intake import decoded_size
from gate_pipeline.intake.batches import TypedBatch
from gate_pipeline.intake.flaws import max_row_bytes, over_limit, parsing, too_large_unpacked
from gate_pipeline.intake.table import BATCH_ROWS, TableReader

#: The size that batches aim at.
BATCH_BYTES = 32 << 20
#: Only a larger batch is cut. Batches shape a generation's row groups, which `gate repair` must write again.
MAX_BATCH_BYTES = 128 << 20


def batches(
    schema: pa.Schema, sent: Iterator[pa.RecordBatch], label: str, table: TableReader
) -> Generator[TypedBatch, None, int]:
    """Yield the typed batches, and return the number of rows."""
    with parsing(label):
        names = schema.names
    if any(_depth(field.type) >= table.limits.nesting for field in schema):
        raise over_limit("A column is nested deeper", table.limits, "nesting")
    kept = [
        position
        for position, name in enumerate(names)
        if table.names.declared(name) or not re.fullmatch(r"__index_level_\d+__", name)
    ]
    indexes = {name: index for name, index in _range_indexes(schema).items() if name not in names}
    layout = table.match_header([*(names[position] for position in kept), *indexes])
    row = 1
    for part in _bounded(_validate_batches(sent, label), table.limits):
        lines = np.arange(row, row + len(part))
        columns = [part.column(position) for position in kept]
        columns += [pa.array(index.start + index.step * (lines - 1)) for index in indexes.values()]
        yield from table.batches_by_position(layout, columns, lines)
        row += len(part)
    for name, index in indexes.items():
        # Tools that filter or join such files copy the description unchanged.
        if len(index) != row - 1 and table.names.declared(name):
            table.add_broken(f"'{name}' is a pandas index that no longer fits the rows. Write it as a column.")
    return row - 1


def _bounded(sent: Iterator[pa.RecordBatch], limits: Limits) -> Iterator[pa.RecordBatch]:
    """Cut the batches to a bounded number of rows, and of bytes once every repeated value is written out."""
    unpacked = 0.0
    first_row = 1
    for batch in sent:
        for start in range(0, len(batch), BATCH_ROWS):
            part = batch.slice(start, BATCH_ROWS)
            size = decoded_size.total_bytes(part.columns)
            unpacked += size
            if unpacked > limits.unpacked_bytes:
                raise too_large_unpacked(limits)
            if size > MAX_BATCH_BYTES:
                yield from _cut_by_bytes(part, first_row, limits)
            else:
                yield part
            first_row += len(part)


def _cut_by_bytes(batch: pa.RecordBatch, first_row: int, limits: Limits) -> Iterator[pa.RecordBatch]:
    sizes = decoded_size.row_bytes(batch.columns)
    too_long = sizes > max(MAX_BATCH_BYTES, max_row_bytes(limits))
    if too_long.any():
        raise over_limit("A row has more bytes", limits, "field_bytes", first_row + int(too_long.argmax()))
    for rows in decoded_size.slices_within(BATCH_BYTES, sizes):
        yield batch[rows]


def _range_indexes(schema: pa.Schema) -> dict[str, range]:
    """pandas stores no column for an index of evenly spaced numbers, such as ids: only its start and step."""
    try:
        indexes = (schema.pandas_metadata or {}).get("index_columns", ())
        named = [index for index in indexes if isinstance(index, dict) and isinstance(index.get("name"), str)]
        return {index["name"]: range(index["start"], index["stop"], index["step"]) for index in named}
    except (ValueError, KeyError, TypeError, AttributeError):
        return {}


def _validate_batches(sent: Iterator[pa.RecordBatch], label: str) -> Iterator[pa.RecordBatch]:
    with parsing(label):
        for batch in sent:
            # Neither reader checks offsets or UTF-8, and a kernel would crash on them.
            batch.validate(full=True)
            yield batch


def _depth(type_: pa.DataType) -> int:
    return max((1 + _depth(type_.field(index).type) for index in range(type_.num_fields)), default=0)
