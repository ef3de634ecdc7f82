"""Arrow arrays rebuilt so that their bytes depend on their values alone.

An array's buffers can hold more than it shows: filtered rows behind a view or in a dictionary, the neighbours of
a slice, and whatever stood in a slot before it became null. Arrow's writer stores all of that.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.intake.arrays import Ints, Mask, byte_lengths, filter_by, from_numpy, not_null, to_ints, to_mask
from gate_pipeline.intake.values.arrow_text import canonical, flatten_items, is_list, union_slots
from gate_pipeline.sources.column_errors import Unlandable
from gate_pipeline.sources.python_values import dense_union

_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())


def compact(array: pa.Array, shown: Mask | None = None) -> pa.Array:
    """The same values in one layout for each type, null where not `shown`, in buffers that hold nothing else."""
    type_ = array.type
    if isinstance(type_, pa.BaseExtensionType):
        return compact(_without_extension(array), shown)
    if pa.types.is_dictionary(type_):
        return compact(_take(array.dictionary, to_ints(array.indices), not_null(array.indices)), shown)
    if pa.types.is_run_end_encoded(type_):
        rows = np.arange(array.offset, array.offset + len(array))
        runs = np.searchsorted(to_ints(array.run_ends), rows, "right")
        return compact(_take(array.values, runs, np.ones(len(array), np.bool_)), shown)
    if pa.types.is_null(type_):
        return pa.nulls(len(array))
    valid = not_null(array) if shown is None else not_null(array) & shown
    if pa.types.is_union(type_):
        return _compact_union(array, valid)
    if pa.types.is_struct(type_):
        children = [compact(array.field(index), valid) for index in range(type_.num_fields)]
        fields = [pa.field(field.name, child.type) for field, child in zip(type_, children, strict=True)]
        return _assemble(pa.struct(fields), valid, [], children)
    if is_list(type_) or pa.types.is_map(type_):
        return _compact_lists(array, valid)
    if type_ in _TEXT or type_ in _BYTES:
        return _compact_bytes(array.cast(pa.large_string() if type_ in _TEXT else pa.large_binary()), valid)
    if pa.types.is_boolean(type_):
        return _assemble(type_, valid, [np.packbits(to_mask(array) & valid, bitorder="little")])
    return _compact_fixed_width(array, valid)


def value_sizes(array: pa.Array) -> Ints:
    """About how many bytes each value of a compact array takes."""
    type_ = array.type
    sizes = np.full(len(array), 8, np.int64)
    if pa.types.is_union(type_):
        for member, where, slots in union_slots(array):
            sizes[where] += value_sizes(member)[slots]
    elif pa.types.is_struct(type_):
        for index in range(type_.num_fields):
            sizes += value_sizes(array.field(index))
    elif is_list(type_) or pa.types.is_map(type_):
        items, counts = flatten_items(array)
        sizes += np.diff(_offsets(value_sizes(items))[_offsets(counts)])
    elif type_ in _TEXT or type_ in _BYTES or pa.types.is_fixed_size_binary(type_):
        sizes += byte_lengths(array)
    return sizes


def _without_extension(array: pa.Array) -> pa.Array:
    name = array.type.extension_name
    if name in ("arrow.uuid", "arrow.bool8"):
        return canonical(array)
    if name == "pandas.period" or getattr(array.type, "vendor_name", None) == "DuckDB":
        raise Unlandable("holds another library's internal codes in place of its values. Convert it to text")
    return array.storage


def _take(values: pa.Array, positions: Ints, valid: Mask) -> pa.Array:
    """The values at the valid positions, and null at the others. Arrow cannot take from every layout."""
    used = positions[valid]
    first, end = (int(used.min()), int(used.max()) + 1) if len(used) else (0, 0)
    return compact(values[first:end]).take(from_numpy(positions - first, valid))


def _compact_union(array: pa.Array, valid: Mask) -> pa.Array:
    """A dense union. It has no nulls of its own, so each is a null of its first member."""
    codes = np.zeros(len(array), np.int8)
    sources = np.zeros(len(array), np.int64)
    for code, (_, where, slots) in enumerate(union_slots(array)):
        codes[where] = code
        sources[where] = slots
    codes[~valid] = 0
    members = []
    for code in range(array.type.num_fields):
        rows = np.flatnonzero(codes == code)
        members.append((rows, compact(_take(array.field(code), sources[rows], valid[rows]))))
    return dense_union(len(array), members)


def _compact_lists(array: pa.Array, valid: Mask) -> pa.Array:
    items, counts = flatten_items(array)
    items = compact(items)
    if counts[~valid].any():
        items = compact(filter_by(items, np.repeat(valid, counts)))
    offsets = _offsets(np.where(valid, counts, 0))
    if is_list(array.type):
        return _assemble(pa.large_list(items.type), valid, [offsets], [items])
    keys, values = items.field(0), items.field(1)
    type_ = pa.map_(keys.type, values.type)
    entries = pa.StructArray.from_arrays([keys, values], fields=[type_.key_field, type_.item_field])
    return _assemble(type_, valid, [offsets.astype(np.int32)], [entries])


def _compact_bytes(array: pa.Array, valid: Mask) -> pa.Array:
    offsets = _offsets(np.where(valid, to_ints(pc.binary_length(array)), 0))
    data = np.zeros(0, np.uint8)
    if offsets[-1]:
        kept = filter_by(array, valid)
        _, bounds, buffer = kept.buffers()
        start = np.frombuffer(bounds, np.int64, 1, kept.offset * 8)[0]
        data = np.frombuffer(buffer, np.uint8, offsets[-1], start)
    return _assemble(array.type, valid, [offsets, data])


def _compact_fixed_width(array: pa.Array, valid: Mask) -> pa.Array:
    width = array.type.bit_width // 8
    data = np.frombuffer(array.buffers()[1] or b"", np.uint8)[array.offset * width :][: len(array) * width]
    if not valid.all():
        data = data * np.repeat(valid, width)
    if pa.types.is_floating(array.type):
        numbers = data.view(f"f{width}")
        if (missing := np.isnan(numbers)).any():  # NaN has many bit patterns.
            data = np.where(missing, np.nan, numbers).view(np.uint8)
    return _assemble(array.type, valid, [data])


def _offsets(counts: Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(counts)])


def _assemble(
    type_: pa.DataType, valid: Mask, buffers: list[np.ndarray], children: list[pa.Array] | None = None
) -> pa.Array:
    validity = None if valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(type_, len(valid), [validity, *map(pa.py_buffer, buffers)], children=children)
