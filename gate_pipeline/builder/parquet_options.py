"""How a generation's columns are encoded in Parquet. Choosing well halves the time that writing takes."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_SAMPLE_ROWS = 2048


def parquet_options(first: pa.RecordBatch, lasting: bool) -> dict[str, Any]:
    """Chosen from a file's first rows alone, so that the same delivery always gives the same bytes."""
    sample = first.slice(0, _SAMPLE_ROWS)
    flat = not any(pa.types.is_nested(field.type) for field in sample.schema)
    return {
        # Left to itself, the writer builds a dictionary of every id, and then gives up on it.
        "use_dictionary": [name for name in sample.schema.names if _repeats(sample[name])] if flat else True,
        "store_decimal_as_integer": True,
        # What `check` writes is read once and deleted.
        **({} if lasting else {"compression": "none", "write_statistics": False}),
    }


def _repeats(values: pa.Array) -> bool:
    return 4 * len(pc.unique(values)) <= len(values)
