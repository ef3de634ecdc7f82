"""Parquet."""

import re
from collections.abc import Iterator
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from gate_pipeline.common import resources
from gate_pipeline.intake.arrays import to_ints
from gate_pipeline.intake.batches import TypedBatch
from gate_pipeline.intake.flaws import Unreadable, parsing, too_large_unpacked
from gate_pipeline.intake.format_detection import ENCRYPTED_PARQUET
from gate_pipeline.intake.formats import record_batches
from gate_pipeline.intake.formats.parquet_columns import open_file, survey_columns
from gate_pipeline.intake.streams import ByteSource
from gate_pipeline.intake.table import BATCH_ROWS, TableReader

_LABEL = "Parquet file"


def read(source: ByteSource, table: TableReader) -> Iterator[TypedBatch]:
    try:
        yield from _read(source, table)
    except Unreadable as error:
        # With a plain footer, encryption shows only once a column is read.
        if re.search(r"(?i)decrypt|encrypted", str(error.__cause__)):
            raise Unreadable(ENCRYPTED_PARQUET) from None
        raise


def _read(source: ByteSource, table: TableReader) -> Iterator[TypedBatch]:
    with source.open_seekable() as stream:
        with parsing(_LABEL):
            # In nanoseconds, Spark's timestamps wrap around outside 1677 to 2262, as 9999-12-31 is.
            file = open_file(stream)
            schema = file.schema_arrow
            declared = file.metadata.num_rows
            groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
            legacy = [column.path for column in file.schema if column.physical_type == "INT96"]
        if sum(group.total_byte_size for group in groups) > table.limits.unpacked_bytes:
            raise too_large_unpacked(table.limits)
        _check_legacy_timestamps(legacy, file, stream, table)
        max_row_bytes = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)
        batch_rows = max(1, min(BATCH_ROWS, record_batches.BATCH_BYTES // max(max_row_bytes, 8 * len(schema), 1)))
        rows = yield from record_batches.batches(
            schema, _bounded_batches(file, stream, batch_rows, table), _LABEL, table
        )
    if rows != declared:
        raise Unreadable(f"The {_LABEL} promises {declared:,} rows and holds {rows:,}. Ask for it to be sent again.")


def _batches(file: pq.ParquetFile, size: int, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    """Read lazily, so that a failure to start is caught where the batches are read."""
    yield from file.iter_batches(size, columns=columns, use_threads=resources.arrow_may_use_threads())


def _bounded_batches(
    file: pq.ParquetFile, stream: IO[bytes], size: int, table: TableReader
) -> Iterator[pa.RecordBatch]:
    """Batches of `size` rows, or fewer where they would be too large.

    The sizes in the footer count a repeated value once, and Arrow writes it out for every row. Where rows may
    be long, a few are read at a time and joined again.
    """
    survey = survey_columns(file, stream)
    step = max(1, int(record_batches.MAX_BATCH_BYTES // survey.longest_row))
    if step >= min(size, file.metadata.num_rows):
        if kept := table.keep_as_dictionaries(survey.dictionaries):
            file = open_file(stream, metadata=file.metadata, read_dictionary=kept)
            # Each row group has its own dictionaries, so a batch that spanned two would come in two pieces.
            for group in range(file.num_row_groups):
                yield from file.iter_batches(size, [group], use_threads=resources.arrow_may_use_threads())
        else:
            yield from _batches(file, size)
        return
    pieces: list[pa.RecordBatch] = []
    rows = held = 0
    for batch in _batches(file, max(1, step // 4)):
        while len(batch):
            piece, batch = batch[: size - rows], batch[size - rows :]
            pieces.append(piece)
            rows += len(piece)
            held += piece.nbytes
            if rows == size or held > record_batches.MAX_BATCH_BYTES:
                yield from _join(pieces) if rows == size else pieces
                pieces, rows, held = [], 0, 0
    yield from _join(pieces)


def _join(pieces: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    try:
        return [pa.concat_batches(pieces)] if len(pieces) > 1 else pieces
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # Not all dictionaries can be merged.
        return pieces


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
            fine = _batches(open_file(stream, "ns"), BATCH_ROWS, [path])
            pairs = ((to_ints(micros[0]), to_ints(nanos[0])) for micros, nanos in zip(coarse, fine, strict=True))
            # Both sides wrap around alike.
            if any((micros * 1000 != nanos).any() for micros, nanos in pairs):
                table.add_broken(
                    f"'{column.name}' is finer than a microsecond. "
                    "Send whole microseconds (or, in the contract, set round: true to drop the finer digits)."
                )
