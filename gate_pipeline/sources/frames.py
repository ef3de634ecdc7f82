"""A frame that a user hands over, as a file to land. The same rows always make the same file."""

from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import UsageError
from gate_pipeline.intake.delivery import Input
from gate_pipeline.intake.names import NameMatcher
from gate_pipeline.sources.column_errors import translate_column_errors
from gate_pipeline.sources.compaction import compact, value_sizes
from gate_pipeline.sources.frame_readers import FRAME, read_frame

# These decide where the file's batches end. With other values, every unchanged frame would land once more.
_BATCH_ROWS = 131_072
_BATCH_BYTES = 32 << 20


def is_frame(data: Any) -> bool:
    return hasattr(data, "__arrow_c_stream__")


def write_frame(contract: Contract, frame: Any, folder: Path) -> Input:
    path = folder / "frame.arrow"
    folder.mkdir(parents=True, exist_ok=True)
    sent, batches = read_frame(frame, NameMatcher(contract.columns))
    schema = pa.schema(map(_compact_field, sent))
    with pa.ipc.new_stream(str(path), schema) as writer:
        for _, numbered in groupby(_numbered_pieces(_compact_slices(batches)), itemgetter(0)):
            joined = pa.concat_batches([piece for _, piece in numbered])
            writer.write_batch(_compact_batch(joined))
    return Input(path.name, path)


def _compact_field(field: pa.Field) -> pa.Field:
    """The field as it is written. Its metadata is dropped: Polars lists an enum's unused labels there."""
    with translate_column_errors(field.name, FRAME):
        empty = compact(pa.nulls(0, field.type))
        pa.record_batch([empty], [field.name]).serialize()  # Fails on a type that is nested too deeply.
    return pa.field(field.name, empty.type)


def _compact_slices(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        if len(batch) and not batch.num_columns:
            raise UsageError("This frame has rows but no columns. Select the columns to deliver.")
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            with translate_column_errors(name, FRAME):
                column.validate(full=True)
        for start in range(0, len(batch), _BATCH_ROWS):
            yield _compact_batch(batch.slice(start, _BATCH_ROWS))


def _compact_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = []
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        with translate_column_errors(name, FRAME):
            columns.append(compact(column))
    return pa.RecordBatch.from_arrays(columns, batch.schema.names)


def _numbered_pieces(slices: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Runs of rows, each with the number of its batch in the file, which follows from the rows before it alone."""
    rows_before = 0
    bytes_before = 0
    for rows in slices:
        sizes = np.zeros(len(rows), np.int64)
        for column in rows.columns:
            sizes += value_sizes(column)
        ends = bytes_before + np.cumsum(sizes)
        numbers = (rows_before + np.arange(len(rows))) // _BATCH_ROWS + ends // _BATCH_BYTES
        cuts = np.flatnonzero(np.diff(numbers)) + 1
        for start, end in pairwise([0, *cuts.tolist(), len(rows)]):
            yield int(numbers[start]), rows.slice(start, end - start)
        rows_before += len(rows)
        bytes_before = int(ends[-1])
