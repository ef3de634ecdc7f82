"""Parquet."""

from collections.abc import Iterator
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from gate_pipeline.common import resources
from gate_pipeline.intake.arrays import to_ints
from gate_pipeline.intake.batches import TypedBatch
from gate_pipeline.intake.flaws import Unreadable, parsing, too_large_unpacked
from gate_pipeline.intake.formats import record_batches
from gate_pipeline.intake.streams import ByteSource
from gate_pipeline.intake.table import BATCH_ROWS, TableReader

_LABEL = "Parquet file"
_BATCH_BYTES = 32 << 20


def read(source: ByteSource, table: TableReader) -> Iterator[TypedBatch]:
    with source.open_seekable() as stream:
        with parsing(_LABEL):
            # In nanoseconds, Spark's timestamps wrap around outside 1677 to 2262, as 9999-12-31 is.
            file = _open_file(stream, "us")
            schema = file.schema_arrow
            declared = file.metadata.num_rows
            groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
            legacy = [column.path for column in file.schema if column.physical_type == "INT96"]
        if sum(group.total_byte_size for group in groups) > table.limits.unpacked_bytes:
            raise too_large_unpacked(table.limits)
        _check_legacy_timestamps(legacy, file, stream, table)
        max_row_bytes = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)
        batch_rows = max(1, min(BATCH_ROWS, _BATCH_BYTES // max(max_row_bytes, 8 * len(schema), 1)))
        rows = yield from record_batches.batches(schema, _batches(file, batch_rows), _LABEL, table)
    if rows != declared:
        raise Unreadable(f"The {_LABEL} promises {declared:,} rows and holds {rows:,}. Ask for it to be sent again.")


def _open_file(stream: IO[bytes], legacy_unit: str) -> pq.ParquetFile:
    return pq.ParquetFile(
        stream,
        buffer_size=1 << 20,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit=legacy_unit,
    )


def _batches(file: pq.ParquetFile, size: int, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    """Read lazily, so that a failure to start is caught where the batches are read."""
    yield from file.iter_batches(size, columns=columns, use_threads=resources.arrow_may_use_threads())


def _check_legacy_timestamps(paths: list[str], file: pq.ParquetFile, stream: IO[bytes], table: TableReader) -> None:
    """INT96 values are instants, though Arrow gives them no zone, and may be finer than they were read."""
    for path in paths:
        name = table.names.declared(path) or table.names.declared(path.partition(".")[0])
        column = table.contract.column(name or "")
        if column is None:
            continue
        table.utc_columns.add(column.name)
        if column.round or path not in file.schema_arrow.names:
            continue
        with parsing(_LABEL):
            coarse = _batches(file, BATCH_ROWS, [path])
            fine = _batches(_open_file(stream, "ns"), BATCH_ROWS, [path])
            pairs = ((to_ints(micros[0]), to_ints(nanos[0])) for micros, nanos in zip(coarse, fine, strict=True))
            # Both sides wrap around alike.
            if any((micros * 1000 != nanos).any() for micros, nanos in pairs):
                table.add_broken(
                    f"'{column.name}' is finer than a microsecond. Set round: true to drop the finer digits."
                )
