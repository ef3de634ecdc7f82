"""Arrow IPC, as a file (Feather 2) or as a stream."""

import io
from collections.abc import Iterator

import pyarrow as pa

from gate_pipeline.intake.batches import TypedBatch
from gate_pipeline.intake.flaws import parsing, too_large_unpacked
from gate_pipeline.intake.formats import record_batches
from gate_pipeline.intake.streams import ByteSource
from gate_pipeline.intake.table import TableReader

_LABEL = "Arrow file"
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def read(source: ByteSource, table: TableReader) -> Iterator[TypedBatch]:
    has_footer = source.head().startswith(b"ARROW1")
    options = pa.ipc.IpcReadOptions(use_threads=False)
    with source.open_seekable() as stream:
        with parsing(_LABEL):
            if has_footer:
                reader = pa.ipc.open_file(stream, options=options)
                sent = map(reader.get_batch, range(reader.num_record_batches))
            else:
                sent = reader = pa.ipc.open_stream(stream, options=options)
        yield from record_batches.batches(reader.schema, _within_size_limit(sent, table), _LABEL, table)
        if not has_footer:
            # Cut between two batches, a stream reads as if it were whole.
            stream.seek(-len(_END_OF_STREAM), io.SEEK_END)
            if stream.read(len(_END_OF_STREAM)) != _END_OF_STREAM:
                table.add_broken("The Arrow stream has no end marker, so it may be cut short. Close its writer.")


def _within_size_limit(sent: Iterator[pa.RecordBatch], table: TableReader) -> Iterator[pa.RecordBatch]:
    size = 0
    for batch in sent:
        size += batch.get_total_buffer_size()
        if size > table.limits.unpacked_bytes:
            raise too_large_unpacked(table.limits)
        yield batch
