"""Arrow values as text: for showing what was sent, and for converting through it."""

import base64
import json
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.intake.arrays import (
    Ints,
    Mask,
    from_strings,
    list_offsets,
    not_null,
    null_where,
    scatter,
    take,
    to_ints,
    to_mask,
)
from gate_pipeline.intake.values.conversion import cast_or_none

#: In seconds since 1970.
_YEAR_1, _YEAR_10000 = -62_135_596_800, 253_402_300_800


def canonical(array: pa.Array) -> pa.Array:
    """The same values without Arrow's alternative layouts, and with NaN as null, as pandas means it."""
    type_ = array.type
    if isinstance(type_, pa.BaseExtensionType):
        if type_.extension_name == "arrow.uuid":
            return uuid_text(array.storage)
        return array.storage.cast(pa.bool_()) if type_.extension_name == "arrow.bool8" else canonical(array.storage)
    if pa.types.is_dictionary(type_):
        return canonical(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(type_):
        return canonical(pc.run_end_decode(array))
    if pa.types.is_large_string(type_) or pa.types.is_string_view(type_):
        return array.cast(pa.string())
    if pa.types.is_large_binary(type_) or pa.types.is_binary_view(type_) or pa.types.is_fixed_size_binary(type_):
        return array.cast(pa.binary())
    if pa.types.is_floating(type_):
        array = array.cast(pa.float32()) if pa.types.is_float16(type_) else array
        return null_where(array, to_mask(pc.is_nan(array)))
    return array


def is_list(type_: pa.DataType) -> bool:
    return isinstance(
        type_, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    )


def flatten_items(array: pa.Array) -> tuple[pa.Array, Ints]:
    """The items of lists, or the entries of maps as structs, and how many each value has."""
    if pa.types.is_map(array.type):
        array = array.cast(pa.list_(pa.struct([array.type.key_field, array.type.item_field])))
    return array.flatten(), to_ints(pc.list_value_length(array))


def struct_fields(array: pa.Array) -> list[pa.Array]:
    """The values of each field, null where the struct is."""
    # Arrow's own `flatten` gives a union a validity bitmap, which it must not have, and then aborts.
    # A struct can have a bitmap though it has no null, as after a filter.
    if any(pa.types.is_union(field.type) for field in array.type):
        return [null_where(canonical(array.field(index)), ~not_null(array)) for index in range(array.type.num_fields)]
    return list(array.flatten())


def union_slots(array: pa.Array) -> list[tuple[pa.Array, Ints, Ints]]:
    """Each member of a union, the positions that have a value of it, and where in the member those values are."""
    # The array's `type_codes` and `offsets` take no account of slicing.
    buffers = array.buffers()
    rows = slice(array.offset, array.offset + len(array))
    codes = np.frombuffer(buffers[1] or b"", np.int8)[rows]
    if array.type.mode == "dense":
        slots = np.frombuffer(buffers[2] or b"", np.int32, rows.stop if len(array) else 0)[rows].astype(np.int64)
    else:
        slots = np.arange(len(array))
    positions = [np.flatnonzero(codes == code) for code in array.type.type_codes]
    return [(array.field(index), where, slots[where]) for index, where in enumerate(positions)]


def union_members(array: pa.Array) -> list[tuple[Ints, pa.Array]]:
    """A union's values by type: their positions, and the values there."""
    return [(where, take(canonical(member), slots)) for member, where, slots in union_slots(array) if len(where)]


def lacks_text(array: pa.Array) -> Mask:
    """A mask of the values that are, or hold, something that `as_text` cannot write faithfully."""
    array = canonical(array)
    type_ = array.type
    lacking = np.zeros(len(array), np.bool_)
    if pa.types.is_union(type_):
        for where, member in union_members(array):
            lacking[where] = lacks_text(member)
    elif pa.types.is_struct(type_):
        for field in struct_fields(array):
            lacking |= lacks_text(field)
    elif pa.types.is_map(type_) or is_list(type_):
        items, counts = flatten_items(array)
        lacking[np.repeat(np.arange(len(array)), counts)[lacks_text(items)]] = True
    elif pa.types.is_duration(type_) or pa.types.is_interval(type_):
        lacking = not_null(array)
    elif pa.types.is_temporal(type_):
        # Arrow writes "<value out of range: ...>" for a date such as infinity.
        lacking = not_null(array) & ~to_mask(pc.match_substring_regex(as_text(array), r"^-?\d"))
    return lacking


def uuid_text(array: pa.Array) -> pa.Array:
    return pa.array([value and str(UUID(bytes=value)) for value in array.to_pylist()], pa.string())


def as_text(array: pa.Array) -> pa.Array:
    array = canonical(array)
    if pa.types.is_union(array.type):
        return scatter(len(array), pa.string(), [(where, as_text(member)) for where, member in union_members(array)])
    if pa.types.is_nested(array.type):
        return null_where(as_json(array), ~not_null(array))
    if pa.types.is_binary(array.type):
        encoded = [None if value is None else base64.b64encode(value) for value in array.to_pylist()]
        return pa.array(encoded, pa.string())
    if pa.types.is_timestamp(array.type) and array.type.tz:
        if _has_usual_years(array):  # Arrow writes a time without a zone 15 times as fast.
            text = array.view(pa.timestamp(array.type.unit)).cast(pa.string())
            return pc.binary_join_element_wise(text, *from_strings(["Z", ""]))
        array = array.view(pa.timestamp(array.type.unit, "UTC"))
    try:
        text = cast_or_none(array, pa.string())
    except pa.ArrowNotImplementedError:
        text = None
    return null_where(pa.repeat(f"({array.type})", len(array)), ~not_null(array)) if text is None else text


def _has_usual_years(times: pa.Array) -> bool:
    """Whether all lie in the years 1 to 9999. Arrow spells others in one way with a zone, and in another without."""
    seconds = to_ints(times) // 1000 ** ("s", "ms", "us", "ns").index(times.type.unit)
    return bool(seconds.min(initial=0) >= _YEAR_1 and seconds.max(initial=0) < _YEAR_10000)


def as_json(array: pa.Array) -> pa.Array:
    """JSON text for every value, null included."""
    array = canonical(array)
    type_ = array.type
    if pa.types.is_union(type_):
        return scatter(len(array), pa.string(), [(where, as_json(member)) for where, member in union_members(array)])
    if pa.types.is_struct(type_) and type_.num_fields:
        keys = _quote(pa.array(type_.names, pa.string()))
        members = [_concat(key, ":", as_json(child)) for key, child in zip(keys, struct_fields(array), strict=True)]
        text = _concat("{", pc.binary_join_element_wise(*members, ","), "}")
    elif pa.types.is_map(type_):
        entries, counts = flatten_items(array)
        keys, values = struct_fields(entries)
        text = _concat("{", _join_items(_concat(_quote(as_text(keys)), ":", as_json(values)), counts), "}")
    elif is_list(type_):
        items, counts = flatten_items(array)
        text = _concat("[", _join_items(as_json(items), counts), "]")
    elif pa.types.is_struct(type_):
        text = pa.repeat("{}", len(array))
    elif pa.types.is_floating(type_):
        text = pc.replace_substring(as_text(array), "inf", "Infinity")
    elif pa.types.is_integer(type_) or pa.types.is_decimal(type_) or pa.types.is_boolean(type_):
        text = as_text(array)
    else:
        text = _quote(as_text(array))
    return pc.if_else(array.is_valid(), text, "null")


def _concat(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def _join_items(items: pa.Array, counts: Ints) -> pa.Array:
    return pc.binary_join(pa.ListArray.from_arrays(list_offsets(counts), items), ",")


def _quote(text: pa.Array) -> pa.Array:
    text = pc.replace_substring(pc.replace_substring(text, "\\", "\\\\"), '"', '\\"')
    if pc.any(pc.match_substring_regex(text, r"[\x00-\x1f]")).as_py():
        for code in range(0x20):
            text = pc.replace_substring(text, chr(code), json.dumps(chr(code))[1:-1])
    return _concat('"', text, '"')
