"""Arrow record batches to rows, for Parquet and Arrow files alike."""

import re
from collections.abc import Generator, Iterator

import numpy as np
import pyarrow as pa

from gate_pipeline.intake.batches import TypedBatch
from gate_pipeline.intake.flaws import over_limit, parsing
from gate_pipeline.intake.table import BATCH_ROWS, Table


def batches(
    schema: pa.Schema, sent: Iterator[pa.RecordBatch], what: str, table: Table
) -> Generator[TypedBatch, None, int]:
    """Returns how many rows there were."""
    with parsing(what):
        names = schema.names
    if any(_depth(field.type) >= table.limits.nesting for field in schema):
        raise over_limit("A column is nested deeper", table.limits, "nesting")
    kept = [
        position
        for position, name in enumerate(names)
        if table.names.declared(name) or not re.fullmatch(r"__index_level_\d+__", name)
    ]
    counters = {name: steps for name, steps in _range_indexes(schema).items() if name not in names}
    layout = table.layout([*(names[position] for position in kept), *counters])
    row = 1
    for batch in _checked(sent, what):
        for start in range(0, len(batch), BATCH_ROWS):
            part = batch.slice(start, BATCH_ROWS)
            lines = np.arange(row, row + len(part))
            counted = [pa.array(each.start + each.step * (lines - 1)) for each in counters.values()]
            yield from table.positional(layout, [*(part.column(at) for at in kept), *counted], lines)
            row += len(part)
    for name, steps in counters.items():
        # Tools that filter or join such files copy the description unchanged.
        if len(steps) != row - 1 and table.names.declared(name):
            table.broken(f"'{name}' is a pandas index that no longer fits the rows. Write it as a column.")
    return row - 1


def _range_indexes(schema: pa.Schema) -> dict[str, range]:
    """pandas stores no column for an index of evenly spaced numbers, such as ids: only its start and step."""
    try:
        indexes = (schema.pandas_metadata or {}).get("index_columns", ())
        named = [each for each in indexes if isinstance(each, dict) and isinstance(each.get("name"), str)]
        return {each["name"]: range(each["start"], each["stop"], each["step"]) for each in named}
    except (ValueError, KeyError, TypeError, AttributeError):
        return {}


def _checked(sent: Iterator[pa.RecordBatch], what: str) -> Iterator[pa.RecordBatch]:
    with parsing(what):
        for batch in sent:
            # Neither reader checks offsets or UTF-8, and a kernel would crash on them.
            batch.validate(full=True)
            yield batch


def _depth(type_: pa.DataType) -> int:
    return max((1 + _depth(type_.field(index).type) for index in range(type_.num_fields)), default=0)
