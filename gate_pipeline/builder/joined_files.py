"""Join Parquet files into one, and prove that it holds their rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gate_pipeline.builder.parquet_options import data_options
from gate_pipeline.errors import GateError
from gate_pipeline.intake.arrays import side_by_side
from gate_pipeline.records.manifest import WriterSettings

#: Gives a file's bytes. It is called several times, so that only one file is in memory.
Reader = Callable[[], bytes]


def join_files(sources: Sequence[Reader], target: Path, settings: WriterSettings) -> int:
    """Write the sources' rows in order, read them back, and return their number. Raises unless they are the same."""
    # A column may be required in some files only.
    schema = pa.unify_schemas([_open(source).schema_arrow for source in sources], promote_options="permissive")
    target.parent.mkdir(parents=True, exist_ok=True)
    _write(_row_groups(_batches(sources), schema, settings), schema, target, settings)
    with pq.ParquetFile(target) as written:
        if not _same_rows(_batches(sources), written.iter_batches()):
            raise GateError("A joined file did not read back as the files that it was made of, so it was not served.")
        return int(written.metadata.num_rows)


def _open(source: Reader) -> pq.ParquetFile:
    return pq.ParquetFile(pa.BufferReader(source()))


def _batches(sources: Sequence[Reader]) -> Iterator[pa.RecordBatch]:
    for source in sources:
        yield from _open(source).iter_batches()


def _row_groups(batches: Iterable[pa.RecordBatch], schema: pa.Schema, settings: WriterSettings) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        held.append(batch.cast(schema))
        rows += len(batch)
        size += batch.nbytes
        if rows >= settings.group_rows or size >= settings.group_bytes:
            yield pa.Table.from_batches(held).combine_chunks()
            held = []
            rows = size = 0
    if rows:
        yield pa.Table.from_batches(held).combine_chunks()


def _write(groups: Iterator[pa.Table], schema: pa.Schema, target: Path, settings: WriterSettings) -> None:
    first = next(groups, None)
    if first is None:  # An audience may get none of the rows.
        pq.ParquetWriter(target, schema).close()
        return
    with pq.ParquetWriter(target, schema, **data_options(first.to_batches()[0], settings, lasting=True)) as writer:
        writer.write_table(first)
        for group in groups:
            writer.write_table(group)


def _same_rows(originals: Iterable[pa.RecordBatch], written: Iterator[pa.RecordBatch]) -> bool:
    """Whether both have the same values in the same order, wherever their batches end."""
    # Back to the original's types, so that a value which the cast had changed would show.
    return all(old and new and new.cast(old.schema).equals(old) for old, new in side_by_side(originals, written))
