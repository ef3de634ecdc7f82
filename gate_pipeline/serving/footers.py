"""What the footer of an audited file says of its columns. A bound may be wider than the values, but never narrower."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

_TEXT_CHARACTERS = 32


class ColumnStatistics(NamedTuple):
    field: pa.Field
    nulls: int
    #: Its least and greatest value: a date as days and a timestamp as microseconds. None if they are not known.
    bounds: tuple[Any, Any] | None


def column_statistics(footer: pq.FileMetaData, columns: Collection[str]) -> Iterator[ColumnStatistics]:
    """Each of these columns that is not nested and has statistics."""
    groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
    places = {leaf.name: place for place, leaf in enumerate(footer.schema) if leaf.path == leaf.name}
    for field in footer.schema.to_arrow_schema():
        if field.name in columns and not pa.types.is_nested(field.type):
            chunks = [group.column(places[field.name]).statistics for group in groups if group.num_rows]
            if all(chunk is not None and chunk.has_null_count for chunk in chunks):
                bounds = _bounds(field.type, [chunk for chunk in chunks if chunk.num_values])
                yield ColumnStatistics(field, sum(chunk.null_count for chunk in chunks), bounds)


def _bounds(kind: pa.DataType, chunks: Sequence[pq.Statistics]) -> tuple[Any, Any] | None:
    if not chunks or not all(chunk.has_min_max for chunk in chunks):
        return None
    if pa.types.is_decimal(kind):
        return min(chunk.min for chunk in chunks), max(chunk.max for chunk in chunks)
    low = min(chunk.min_raw for chunk in chunks)
    high = max(chunk.max_raw for chunk in chunks)
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return _text_bounds(low, high)
    is_time = pa.types.is_date32(kind) or (pa.types.is_timestamp(kind) and kind.unit == "us")
    # A footer's bounds pass over NaN, which readers sort last. But the gate stores NaN as null.
    return (low, high) if is_time or pa.types.is_integer(kind) or pa.types.is_float64(kind) else None


def _text_bounds(least: bytes, greatest: bytes) -> tuple[str, str] | None:
    """Short bounds that enclose these."""
    try:
        low, high = least.decode(), greatest.decode()
    except UnicodeDecodeError:  # It was cut inside a character.
        return None
    if len(high) > _TEXT_CHARACTERS:
        # A prefix sorts before the whole text, so its last character is raised. Below the surrogates, every
        # reader's order agrees.
        raisable = [place for place, letter in enumerate(high[:_TEXT_CHARACTERS]) if letter < "\ud7ff"]
        if not raisable:
            return None
        high = high[: raisable[-1]] + chr(ord(high[raisable[-1]]) + 1)
    return low[:_TEXT_CHARACTERS], high
