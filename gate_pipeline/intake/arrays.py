"""Arrow arrays to and from numpy, through their buffers.

`pa.array`, `pa.scalar` and `to_numpy` all import pandas when it is installed, which takes longer than
checking a small file. The paths that clean files take use these instead.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Mask = NDArray[np.bool_]
Ints = NDArray[np.int64]


def to_mask(array: pa.Array) -> Mask:
    """An Arrow boolean array as numpy, with null as false."""
    if not len(array):
        return np.zeros(0, np.bool_)
    if array.null_count:
        array = pc.and_kleene(array, array.is_valid())
    bits = np.unpackbits(np.frombuffer(array.buffers()[1], np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(np.bool_)


def not_null(array: pa.Array) -> Mask:
    return to_mask(array.is_valid())


def matches(text: pa.Array, pattern: str) -> Mask:
    """A mask of the values that the pattern matches in full."""
    return to_mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def to_ints(array: pa.Array) -> Ints:
    """An Arrow array cast to int64 as numpy, with null as zero."""
    if not len(array):
        return np.zeros(0, np.int64)
    array = array.cast(pa.int64())
    values = np.frombuffer(array.buffers()[1], np.int64, len(array), array.offset * 8)
    return np.where(not_null(array), values, 0) if array.null_count else values


def byte_lengths(text: pa.Array) -> Ints:
    return to_ints(pc.binary_length(text))


def not_utf8(values: pa.Array) -> Mask:
    """A mask of the binary values that are not UTF-8 text."""
    try:
        values.cast(pa.string())
    except pa.ArrowInvalid:
        return np.array([bool(each) and each.decode(errors="ignore").encode() != each for each in values.to_pylist()])
    return np.zeros(len(values), np.bool_)


def entry_counts(array: pa.DictionaryArray) -> Ints:
    """How many values point at each entry of the dictionary."""
    indices = array.indices.drop_null() if array.null_count else array.indices
    return np.bincount(to_ints(indices), minlength=len(array.dictionary))


def from_numpy(values: NDArray[Any], valid: Mask | None = None) -> pa.Array:
    data = _bitmap(values) if values.dtype == np.bool_ else pa.py_buffer(np.ascontiguousarray(values))
    validity = None if valid is None else _bitmap(valid)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def _bitmap(values: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(values, bitorder="little"))


def from_strings(values: Sequence[str]) -> pa.Array:
    encoded = [value.encode() for value in values]
    return split_at(b"".join(encoded), np.cumsum([0, *map(len, encoded)]))


def split_at(data: bytes | Bytes, bounds: Ints) -> pa.Array:
    """The text between each bound and the next, without copying it."""
    buffers = [None, pa.py_buffer(bounds.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(bounds) - 1, buffers)


def substrings(data: bytes | Bytes, starts: Ints, ends: Ints, valid: Mask | None = None) -> pa.Array:
    """The text from each start to its end, or null. The spans must be in order and must not overlap."""
    if not len(starts):
        return from_strings([])
    bounds = np.column_stack([starts, ends]).ravel()
    return split_at(data, bounds).take(from_numpy(np.arange(0, len(bounds), 2), valid))


def text_buffers(text: pa.Array) -> tuple[Bytes, Ints]:
    """The bytes of a string array, and the bounds of its values within them."""
    _, offsets, data = text.buffers()
    if not len(text) or not data:
        return np.zeros(0, np.uint8), np.zeros(len(text) + 1, np.int64)
    bounds = np.frombuffer(offsets, np.int32, len(text) + 1, text.offset * 4)
    return np.frombuffer(data, np.uint8)[bounds[0] : bounds[-1]], (bounds - bounds[0]).astype(np.int64)


def text_lengths(text: pa.Array) -> tuple[Bytes, NDArray[np.int32]]:
    """The bytes of a string array, and how many each value takes."""
    _, offsets, data = text.buffers()
    if not len(text) or not data:
        return np.zeros(0, np.uint8), np.zeros(len(text), np.int32)
    bounds = np.frombuffer(offsets, np.int32, len(text) + 1, text.offset * 4)
    return np.frombuffer(data, np.uint8)[bounds[0] : bounds[-1]], np.diff(bounds)


def list_offsets(counts: Ints) -> pa.Array:
    """The offsets of a list or map array whose values have these numbers of items."""
    return from_numpy(np.concatenate([[0], np.cumsum(counts)]).astype(np.int32))


def take(array: pa.Array, positions: Ints) -> pa.Array:
    return array.take(from_numpy(positions))


def filter_by(array: pa.Array, wanted: Mask) -> pa.Array:
    return array if wanted.all() else array.filter(from_numpy(wanted))


def null_where(array: pa.Array, unwanted: Mask) -> pa.Array:
    """The array with nulls in place of the unwanted values."""
    return array.take(from_numpy(np.arange(len(array)), ~unwanted)) if unwanted.any() else array


def scatter(size: int, type_: pa.DataType, parts: Sequence[tuple[Ints, pa.Array]]) -> pa.Array:
    """Each part's values at its ascending positions, and null elsewhere."""
    parts = [part for part in parts if len(part[0])]
    if not parts:
        return pa.nulls(size, type_)
    if len(parts) == 1 and len(parts[0][0]) == size:
        return parts[0][1]
    positions = np.concatenate([where for where, _ in parts])
    sources = np.full(size, -1)
    sources[positions] = np.arange(len(positions))
    return pa.concat_arrays([values for _, values in parts]).take(from_numpy(sources, sources >= 0))


def side_by_side(*streams: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch | None, ...]]:
    """As many rows of each stream at a time, and None for one that has ended."""
    sides = [filter(len, stream) for stream in streams]
    heads = [next(side, None) for side in sides]
    while any(heads):
        rows = min(len(head) for head in heads if head)
        yield tuple(head and head.slice(0, rows) for head in heads)
        heads = [head and (head.slice(rows) or next(side, None)) for head, side in zip(heads, sides, strict=True)]
