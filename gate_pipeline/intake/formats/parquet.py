"""Parquet."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from gate_pipeline.intake.batches import TypedBatch
from gate_pipeline.intake.flaws import Unreadable, over_limit, parsing
from gate_pipeline.intake.formats import record_batches
from gate_pipeline.intake.sources import Source
from gate_pipeline.intake.table import BATCH_ROWS, Table

_WHAT = "Parquet file"
_BATCH_BYTES = 32 << 20


def read(source: Source, table: Table) -> Iterator[TypedBatch]:
    with source.open_seekable() as stream:
        with parsing(_WHAT):
            file = pq.ParquetFile(
                stream,
                buffer_size=1 << 20,
                pre_buffer=False,
                page_checksum_verification=True,
                # In nanoseconds, Spark's timestamps wrap around outside 1677 to 2262, as 9999-12-31 is.
                coerce_int96_timestamp_unit="us",
            )
            schema, promised = file.schema_arrow, file.metadata.num_rows
            groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        if sum(group.total_byte_size for group in groups) > table.limits.unpacked_bytes:
            raise over_limit("The file unpacks to more bytes", table.limits, "unpacked_bytes")
        widest = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)
        size = max(1, min(BATCH_ROWS, _BATCH_BYTES // max(widest, 8 * len(schema), 1)))
        rows = 0
        for batch in record_batches.batches(schema, _batches(file, size), _WHAT, table):
            rows += len(batch.rows)
            yield batch
        if rows != promised:
            raise Unreadable(f"The {_WHAT} promises {promised:,} rows and holds {rows:,}. Ask for it to be sent again.")


def _batches(file: pq.ParquetFile, size: int) -> Iterator[pa.RecordBatch]:
    """A generator, so that a failure to start is caught where the batches are read."""
    yield from file.iter_batches(size, use_threads=False)
