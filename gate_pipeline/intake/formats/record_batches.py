"""Arrow record batches to rows, for Parquet and Arrow files alike."""

import re
from collections.abc import Generator, Iterator

import numpy as np
import pyarrow as pa

from gate_pipeline.intake.batches import TypedBatch
from gate_pipeline.intake.flaws import over_limit, parsing
from gate_pipeline.intake.table import BATCH_ROWS, TableReader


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
    for batch in _validate_batches(sent, label):
        for start in range(0, len(batch), BATCH_ROWS):
            part = batch.slice(start, BATCH_ROWS)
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
