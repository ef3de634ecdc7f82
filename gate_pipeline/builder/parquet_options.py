"""How a generation's columns are encoded in Parquet. Choosing well halves the time that writing takes."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.records.manifest import WriterSettings

#: What new generations are written with. Each manifest records it, so older generations can still be rebuilt.
CURRENT_WRITER = WriterSettings()


def data_options(first: pa.RecordBatch, writer: WriterSettings, lasting: bool) -> dict[str, Any]:
    """The Parquet options of a data file, chosen from its first rows so that a delivery always gives the same bytes."""
    sample = first.slice(0, writer.dictionary_sample_rows)
    flat = not any(pa.types.is_nested(field.type) for field in sample.schema)
    return {
        # Left to itself, the writer builds a dictionary of every id, and then gives up on it.
        "use_dictionary": [name for name in sample.schema.names if _repeats(sample[name])] if flat else True,
        "store_decimal_as_integer": writer.decimals_as_integers,
        # What `check` writes is read once and deleted.
        "compression": writer.compression if lasting else "none",
        "write_statistics": lasting,
    }


def _repeats(values: pa.Array) -> bool:
    return 4 * len(pc.unique(values)) <= len(values)
