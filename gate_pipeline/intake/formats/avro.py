"""Avro object container files."""

import bz2
import io
import lzma
import zlib
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from gate_pipeline.contract.source import Limits
from gate_pipeline.intake.batches import TypedBatch
from gate_pipeline.intake.flaws import Unreadable, max_row_bytes, over_limit, parsing, too_large_unpacked
from gate_pipeline.intake.formats.avro_schema import SchemaError, parse_schema
from gate_pipeline.intake.formats.avro_values import AvroType, read_long
from gate_pipeline.intake.formats.record_batches import BATCH_BYTES
from gate_pipeline.intake.streams import ByteSource
from gate_pipeline.intake.table import BATCH_ROWS, MAX_CELLS, TableReader

_LABEL = "Avro file"
_MAGIC_BYTES, _SYNC_BYTES, _CHECKSUM_BYTES = 4, 16, 4
_CODECS = ("null", "deflate", "snappy", "zstandard", "bzip2", "xz")
#: A block is held whole. Some writers put a whole table into one.
_MAX_BLOCK_BYTES = 1 << 30


def read(source: ByteSource, table: TableReader) -> Iterator[TypedBatch]:
    with source.open() as stream:
        with parsing(_LABEL):
            metadata, sync = _read_header(stream, table.limits)
            schema = metadata[b"avro.schema"]
        try:
            record = parse_schema(schema, table.limits)
        except SchemaError as error:
            raise Unreadable(f"The schema of this Avro file {error}. Correct it at the source.") from None
        codec = metadata.get(b"avro.codec", b"null").decode(errors="replace")
        if codec not in _CODECS:
            raise Unreadable(f"This Avro file has a codec that is not read. Use one of {', '.join(_CODECS)}.")
        table.findings.detected["codec"] = codec
        no_rows = _decode(record, b"", [], 1)
        if not pa.types.is_struct(no_rows.type):
            raise Unreadable("This Avro file does not hold records. Send each row as a record.")
        layout = table.match_header(no_rows.type.names)
        # A null takes one byte, however many fields it stands for.
        batch_rows = max(1, min(BATCH_ROWS, 4 * MAX_CELLS // record.width))
        row = 1
        for data, starts in _runs(_blocks(stream, sync, codec, table), record, batch_rows, table.limits):
            rows = _decode(record, data, starts, row)
            columns = [rows.field(index) for index in range(rows.type.num_fields)]
            yield from table.batches_by_position(layout, columns, np.arange(row, row + len(rows)))
            row += len(rows)


def _decode(record: AvroType, data: bytes, starts: list[int], first_row: int) -> pa.Array:
    bounds = np.array([*starts, len(data)], np.int64)
    rows, good = record.decode(np.frombuffer(data, np.uint8), bounds[:-1], bounds[1:])
    if not good.all():
        raise Unreadable("This record is corrupt. Ask for the file to be sent again.", first_row + int(good.argmin()))
    return rows


def _read_header(stream: IO[bytes], limits: Limits) -> tuple[dict[bytes, bytes], bytes]:
    _read_exactly(stream, _MAGIC_BYTES)
    metadata = {}
    while count := _read_long(stream):
        if count < 0:  # Then the size of the entries follows.
            _read_long(stream)
        for _ in range(abs(count)):
            key, value = (_read_exactly(stream, _read_long(stream), max_row_bytes(limits)) for _ in range(2))
            if key in (b"avro.schema", b"avro.codec"):
                metadata[key] = value
    return metadata, _read_exactly(stream, _SYNC_BYTES)


def _blocks(stream: IO[bytes], sync: bytes, codec: str, table: TableReader) -> Iterator[tuple[int, bytes]]:
    """Each block's number of records, and its bytes once unpacked."""
    unpacked = 0
    with parsing(_LABEL):
        while first := stream.read(1):
            count = _read_long(stream, first)
            packed = _read_exactly(stream, _read_long(stream))
            if count < 0 or _read_exactly(stream, _SYNC_BYTES) != sync:
                raise ValueError("The block does not end where it says.")
            allowed = table.limits.unpacked_bytes - unpacked
            data = _unpack(packed, codec, min(allowed, _MAX_BLOCK_BYTES))
            if data is None and allowed <= _MAX_BLOCK_BYTES:
                raise too_large_unpacked(table.limits)
            if data is None:
                raise Unreadable("A block of this Avro file holds more than 1 GiB. Write smaller blocks.")
            unpacked += len(data)
            yield count, data


def _unpack(packed: bytes, codec: str, most: int) -> bytes | None:
    """A block's bytes, or None if they are more than `most`."""
    data = packed
    if codec == "snappy":
        size = _snappy_size(packed)
        if size > most:
            return None
        data = pa.decompress(packed[:-_CHECKSUM_BYTES], size, "snappy", asbytes=True)
        if zlib.crc32(data).to_bytes(_CHECKSUM_BYTES) != packed[-_CHECKSUM_BYTES:]:
            raise ValueError("The checksum is wrong.")
    elif codec == "zstandard":
        data = _read_up_to(pa.CompressedInputStream(pa.BufferReader(packed), "zstd"), most + 1)
    elif codec == "deflate":
        data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, most + 1)
    elif codec != "null":
        opener = bz2.BZ2File if codec == "bzip2" else lzma.LZMAFile
        data = _read_up_to(opener(io.BytesIO(packed)), most + 1)
    return data if len(data) <= most else None


def _snappy_size(packed: bytes) -> int:
    """The size that Snappy's first bytes state. It is written as Avro's numbers are, but has no sign."""
    signed, _ = read_long(packed, 0)
    return 2 * signed if signed >= 0 else -2 * signed - 1


def _runs(
    blocks: Iterator[tuple[int, bytes]], record: AvroType, batch_rows: int, limits: Limits
) -> Iterator[tuple[bytes, list[int]]]:
    """The bytes of a batch of records, and where each begins. Small blocks are joined and large ones cut."""
    pieces: list[bytes] = []
    starts: list[int] = []
    size = 0
    longest = max_row_bytes(limits)
    with parsing(_LABEL):
        for count, data in blocks:
            at = 0
            for _ in range(count):
                end = record.end_of_item(data, at)
                if end - at > longest:
                    raise over_limit("A record has more bytes", limits, "field_bytes")
                pieces.append(data[at:end])
                starts.append(size)
                size += end - at
                at = end
                if len(starts) == batch_rows or size >= BATCH_BYTES:
                    yield b"".join(pieces), starts
                    pieces, starts, size = [], [], 0
            if at != len(data):
                raise ValueError("The block has bytes left over.")
    if starts:
        yield b"".join(pieces), starts


def _read_long(stream: IO[bytes], first: bytes = b"") -> int:
    data = first or _read_exactly(stream, 1)
    while data[-1] > 0x7F and len(data) < 10:
        data += _read_exactly(stream, 1)
    return read_long(data, 0)[0]


def _read_exactly(stream: IO[bytes], size: int, most: int = _MAX_BLOCK_BYTES) -> bytes:
    if not 0 <= size <= most or len(data := _read_up_to(stream, size)) != size:
        raise ValueError("The length is wrong, or the file is cut off.")
    return data


def _read_up_to(stream: IO[bytes] | io.BufferedIOBase, size: int) -> bytes:
    """Read in steps, so that a corrupt length takes no more memory than there are bytes."""
    pieces = []
    while size and (piece := stream.read(min(size, 1 << 20))):
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)
