"""What a Parquet file's footer and first rows say of its text: how long it may be, and where it has few values."""

from dataclasses import dataclass
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from gate_pipeline.common.transient import transient_cause
from gate_pipeline.intake import decoded_size
from gate_pipeline.intake.arrays import byte_lengths

#: Batches end with each row group when dictionaries are kept, and small batches cost more than that saves.
MIN_GROUP_ROWS = 30_000
_SAMPLE_ROWS = 16
_WRITTEN_OUT = frozenset({"PLAIN", "DELTA_LENGTH_BYTE_ARRAY", "RLE", "BIT_PACKED"})
_INDEXED = frozenset({"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"})
_TEXT = (pa.string(), pa.large_string(), pa.string_view())


@dataclass(frozen=True)
class ColumnSurvey:
    #: The bytes of a long row, going by each row group's dictionaries and first rows.
    longest_row: float = 1
    #: The text columns that have few values in every row group, and are safe to read as dictionaries.
    dictionaries: frozenset[str] = frozenset()


def open_file(
    stream: IO[bytes], legacy_unit: str = "us", pre_buffer: bool = False, **options: object
) -> pq.ParquetFile:
    return pq.ParquetFile(
        stream,
        buffer_size=1 << 20,
        pre_buffer=pre_buffer,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit=legacy_unit,
        **options,
    )


def survey_columns(file: pq.ParquetFile, stream: IO[bytes]) -> ColumnSurvey:
    columns = list(file.schema)
    text = [index for index, column in enumerate(columns) if column.physical_type == "BYTE_ARRAY"]
    varying = {
        index: column
        for index, column in enumerate(columns)
        if column.physical_type == "BYTE_ARRAY" or column.max_repetition_level or column.length > 32
    }
    if not varying or not file.metadata.num_rows:
        return ColumnSurvey()
    _require_readable_footer(file, stream, list(varying))
    as_dictionaries = open_file(stream, metadata=file.metadata, read_dictionary=text)
    longest = 1.0
    few = _flat_text(file) if file.metadata.num_rows >= MIN_GROUP_ROWS * file.num_row_groups else set()
    for number in range(file.num_row_groups):
        chunks = {index: file.metadata.row_group(number).column(index) for index in varying}
        # The footer gives the true size of flat values that are each written out, and sampling them is slow.
        sampled = {
            column.path: chunks[index]
            for index, column in varying.items()
            if column.max_repetition_level or not _WRITTEN_OUT.issuperset(chunks[index].encodings)
        }
        few.intersection_update(sampled)
        sample = _sample(file, as_dictionaries, number, list(sampled))
        if sample is not None:
            entries = sum(map(decoded_size.longest_entries, sample.columns))
            longest = max(longest, entries + decoded_size.row_bytes(sample.columns).max(initial=0))
            few = {name for name in few if _is_small_dictionary(sample[name], sampled[name], stream)}
    return ColumnSurvey(longest, frozenset(few))


def _require_readable_footer(file: pq.ParquetFile, stream: IO[bytes], columns: list[int]) -> None:
    """`RowGroupMetaData.column` aborts the process on an encrypted or damaged column.

    To plan its reads, Arrow parses the same entries, and raises an error instead.
    """
    planned = open_file(stream, pre_buffer=True, metadata=file.metadata)
    next(planned.reader.iter_batches(1, range(file.num_row_groups), columns, use_threads=False), None)


def _flat_text(file: pq.ParquetFile) -> set[str]:
    names = [field.name for field in file.schema_arrow if field.type in _TEXT]
    paths = [column.path for column in file.schema]
    return set(names) if len(set(paths)) == len(paths) else set()


def _sample(
    file: pq.ParquetFile, as_dictionaries: pq.ParquetFile, group: int, columns: list[str]
) -> pa.RecordBatch | None:
    if not columns:
        return None
    try:
        return _first_rows(as_dictionaries, group, columns)
    except (OSError, pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
        if transient_cause(error):
            raise
        # Delta-encoded text cannot be read as a dictionary, nor can one that repeats an entry.
        return _first_rows(file, group, columns)


def _first_rows(file: pq.ParquetFile, group: int, columns: list[str]) -> pa.RecordBatch | None:
    rows = next(file.iter_batches(_SAMPLE_ROWS, [group], columns, use_threads=False), None)
    if rows is not None:
        rows.validate(full=True)
    return rows


def _is_small_dictionary(sample: pa.Array, chunk: pq.ColumnChunkMetaData, stream: IO[bytes]) -> bool:
    """Whether the chunk is little but indices, into a dictionary whose entries are shown to differ.

    Arrow drops a repeated entry and keeps the indices, which then give other values. So the entries that it
    found must fill the dictionary's page exactly.
    """
    if not isinstance(sample, pa.DictionaryArray) or chunk.total_uncompressed_size > 2 * chunk.num_values + 1024:
        return False
    if not _INDEXED.issuperset(chunk.encodings):
        return False
    page_bytes = 4 * len(sample.dictionary) + int(byte_lengths(sample.dictionary).sum())
    expected = _dictionary_page_start(page_bytes)
    stream.seek(chunk.dictionary_page_offset or chunk.data_page_offset)
    return stream.read(len(expected)) == expected


def _dictionary_page_start(size: int) -> bytes:
    """How a dictionary page of that size begins: its type and its size, in Thrift's compact protocol."""
    start = bytearray(b"\x15\x04\x15")
    rest = 2 * size
    while rest >= 0x80:
        start.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*start, rest])
