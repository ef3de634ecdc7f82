"""How large Arrow values are once they are written out in full, found without writing them out."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from gate_pipeline.intake.arrays import Ints, byte_lengths, not_null, to_ints
from gate_pipeline.intake.values.arrow_text import flatten_items, is_list


def decoded_bytes(array: pa.Array) -> int:
    return int(_value_bytes(array).sum()) if _shares_values(array.type) else int(array.nbytes)


def slices_within(limit: int, arrays: Sequence[pa.Array]) -> Iterator[slice]:
    """Consecutive slices of the rows. Each holds at most `limit` bytes, besides its first row."""
    sizes = np.zeros(len(arrays[0]), np.int64)
    for array in arrays:
        sizes += _value_bytes(array)
    starts = np.flatnonzero(np.diff(np.cumsum(sizes) // limit, prepend=-1))
    return (slice(start, end) for start, end in pairwise([*starts.tolist(), len(sizes)]))


def _is_view(type_: pa.DataType) -> bool:
    return bool(pa.types.is_string_view(type_) or pa.types.is_binary_view(type_))


def _shares_values(type_: pa.DataType) -> bool:
    """Whether many values can point at the same stored bytes."""
    if isinstance(type_, pa.BaseExtensionType):
        return _shares_values(type_.storage_type)
    if isinstance(type_, pa.DictionaryType | pa.RunEndEncodedType | pa.ListViewType | pa.LargeListViewType):
        return True
    return _is_view(type_) or any(_shares_values(type_.field(index).type) for index in range(type_.num_fields))


def _value_bytes(array: pa.Array) -> Ints:
    type_ = array.type
    if array.null_count == len(array):
        return np.zeros(len(array), np.int64)
    if isinstance(type_, pa.BaseExtensionType):
        return _value_bytes(array.storage)
    if pa.types.is_dictionary(type_):
        return np.where(not_null(array.indices), _value_bytes(array.dictionary)[to_ints(array.indices)], 0)
    if pa.types.is_run_end_encoded(type_):
        runs = np.searchsorted(to_ints(array.run_ends), array.offset + np.arange(len(array)), "right")
        return _value_bytes(array.values)[runs]
    if _is_view(type_):
        # Each view is 16 bytes, and starts with its value's length.
        views = np.frombuffer(array.buffers()[1], np.int32, 4 * len(array), 16 * array.offset)
        return np.where(not_null(array), views[::4], 0).astype(np.int64)
    if type_ in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return byte_lengths(array)
    if pa.types.is_struct(type_):
        return sum(map(_value_bytes, array.flatten()), np.zeros(len(array), np.int64))
    if isinstance(type_, pa.ListViewType | pa.LargeListViewType):
        counts = np.where(not_null(array), to_ints(array.sizes), 0)
        return _span_bytes(array.values, np.where(counts > 0, to_ints(array.offsets), 0), counts)
    if is_list(type_) or pa.types.is_map(type_):
        items, counts = flatten_items(array)
        return _span_bytes(items, np.cumsum(counts) - counts, counts)
    return np.full(len(array), array.nbytes // len(array), np.int64)


def _span_bytes(items: pa.Array, starts: Ints, counts: Ints) -> Ints:
    before = np.concatenate([[0], np.cumsum(_value_bytes(items))])
    spans: Ints = before[starts + counts] - before[starts]
    return spans
