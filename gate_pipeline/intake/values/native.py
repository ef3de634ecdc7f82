"""Arrow values, as Parquet and Arrow files hold them, to the declared type."""

import errno
from collections import Counter
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.contract.columns import Shape
from gate_pipeline.contract.types import NUMERIC, TEMPORAL, arrow_type
from gate_pipeline.intake.arrays import Ints, byte_lengths, not_null, not_utf8, take, to_ints, to_mask
from gate_pipeline.intake.names import NameMatcher
from gate_pipeline.intake.values import binary, datetimes, nested
from gate_pipeline.intake.values.arrow_text import (
    as_text,
    canonical,
    flatten_items,
    is_list,
    lacks_text,
    struct_fields,
    union_members,
    uuid_text,
)
from gate_pipeline.intake.values.cells import Kind, from_kind
from gate_pipeline.intake.values.conversion import (
    Converted,
    Refusals,
    Style,
    cast_or_none,
    merge_parts,
    refuse_all,
    refuse_where,
)
from gate_pipeline.intake.values.zones import DAY, EARLIEST, LATEST, OUT_OF_RANGE, SECOND, to_wall

_MICROS = {"s": SECOND, "ms": 1000, "us": 1}


def from_arrow(array: pa.Array, shape: Shape, style: Style) -> Converted:
    array = canonical(array)
    sent = array.type
    wanted = arrow_type(shape)
    if pa.types.is_union(sent):
        parts = [(where, from_arrow(member, shape, style)) for where, member in union_members(array)]
        return merge_parts(len(array), wanted, parts)
    if array.null_count == len(array):
        return Converted(pa.nulls(len(array), wanted))
    if pa.types.is_string(sent):
        return from_kind(array, Kind.STRING, shape, style)
    if pa.types.is_integer(sent) or pa.types.is_floating(sent) or pa.types.is_decimal(sent):
        return _from_numbers(array, shape, style)
    if pa.types.is_boolean(sent):
        return Converted(array) if sent == wanted else from_kind(as_text(array), Kind.BOOLEAN, shape, style)
    dated = pa.types.is_timestamp(sent) or pa.types.is_date(sent)
    if dated and shape.kind in TEMPORAL:
        return _from_temporal(array, shape, style)
    if dated or pa.types.is_time(sent):
        return _through_text(array, Kind.TEMPORAL, shape, style)
    if pa.types.is_binary(sent):
        return _from_bytes(array, shape, style)
    if pa.types.is_struct(sent) or pa.types.is_map(sent) or is_list(sent):
        return _from_nested(array, shape, style)
    return refuse_all(array, wanted, f"is of Arrow type {sent}, not {shape.type}; convert it before sending")


def _through_text(array: pa.Array, kind: Kind, shape: Shape, style: Style) -> Converted:
    reason = "is or holds a duration, an interval or a date out of range; convert that to text before sending"
    text = refuse_where(as_text(array), lacks_text(array), reason)
    return text.map(lambda good: from_kind(good, kind, shape, style))


def _from_numbers(array: pa.Array, shape: Shape, style: Style) -> Converted:
    sent = array.type
    wanted = arrow_type(shape)
    if pa.types.is_floating(sent):
        if shape.kind in NUMERIC and (infinite := to_mask(pc.is_inf(array))).any():
            finite = refuse_where(array, infinite, "is not a finite number")
            return finite.map(lambda good: from_arrow(good, shape, style))
        if shape.kind == "number":
            return Converted(array.cast(wanted))
        if shape.kind in NUMERIC and not shape.round:
            # A frame turns integers into floats when one is missing, and large ones lose digits then.
            limit = 2**53 if pa.types.is_float64(sent) else 2**24
            if pc.max(pc.abs(array)).as_py() >= limit:
                inexact = pc.greater_equal(pc.abs(array), float(limit))
                reason = "is a float too large to be exact; send an integer or a decimal, or set round: true"
                return refuse_where(array, to_mask(inexact), reason).map(lambda good: from_arrow(good, shape, style))
            if shape.kind == "integer" and (whole := cast_or_none(array, wanted)) is not None:
                return Converted(whole)
    elif sent == wanted:
        return Converted(array)
    widens = pa.types.is_integer(sent) and shape.kind in ("integer", "number")
    if widens and (values := cast_or_none(array, wanted)) is not None:
        return Converted(values)
    if pa.types.is_decimal128(sent) and shape.kind == "decimal":
        precision, scale = shape.sizes
        if sent.scale <= scale and sent.precision - sent.scale <= precision - scale:
            return Converted(array.cast(wanted))
    # Through text, a float is the shortest decimal that names it: 0.1, not 0.1000000000000000055.
    return from_kind(as_text(array), Kind.NUMBER, shape, style)


def _from_temporal(array: pa.Array, shape: Shape, style: Style) -> Converted:
    sent = array.type
    if sent == arrow_type(shape) and datetimes.in_range(array):
        return Converted(array)
    refusals = Refusals(len(array))
    in_days = pa.types.is_date32(sent)
    counts = to_ints(array.view(pa.int32() if in_days else pa.int64()))
    unit = getattr(sent, "unit", "ms")
    if unit == "ns":
        refusals.add((counts % 1000 != 0) & (not shape.round), datetimes.TOO_FINE)
        micros = counts // 1000
    else:
        factor = DAY if in_days else _MICROS[unit]
        outside = (counts < (EARLIEST - DAY) // factor) | (counts > (LATEST + DAY) // factor)
        refusals.add(outside, OUT_OF_RANGE)
        micros = np.where(outside, 0, counts) * factor
    zone = getattr(sent, "tz", None)
    if style.utc and shape.kind == "timestamp" and pa.types.is_timestamp(sent):
        zone = "UTC"
    if zone and shape.kind == "date":
        micros = _to_wall_in_zone(micros, zone, refusals, array)
    return datetimes.from_micros(micros, not_null(array), bool(zone), shape, style, refusals)


def _to_wall_in_zone(micros: Ints, zone: str, refusals: Refusals, array: pa.Array) -> Ints:
    try:
        if zone[0] in "+-":
            sign = -1 if zone[0] == "-" else 1
            minutes = int(zone[1:3]) * 60 + int(zone[3:].lstrip(":") or 0)
            return micros + sign * minutes * 60 * SECOND
        return to_wall(micros, ZoneInfo(zone))
    except (ValueError, KeyError, OSError, RecursionError) as error:  # The name is looked up as a path.
        if getattr(error, "errno", None) not in (None, errno.EISDIR, errno.ENAMETOOLONG):
            raise
        refusals.add(not_null(array), "is in a time zone that is not known; declare a timestamp")
        return micros


def _from_bytes(array: pa.Array, shape: Shape, style: Style) -> Converted:
    if shape.kind in ("binary", "fixed"):
        return binary.check_size(array, shape)
    if shape.kind == "uuid":
        wrong = not_null(array) & (byte_lengths(array) != 16)
        return refuse_where(array, wrong, "is not the 16 bytes of a UUID").map(lambda good: Converted(uuid_text(good)))
    if shape.kind != "string":
        return refuse_all(array, arrow_type(shape), f"is binary, not of type {shape.type}")
    # Older Parquet writers do not mark their strings as text.
    utf8 = refuse_where(array, not_utf8(array), "is not UTF-8 text; declare it binary")
    return utf8.map(lambda good: from_kind(good.cast(pa.string()), Kind.STRING, shape, style))


def _from_nested(array: pa.Array, shape: Shape, style: Style) -> Converted:
    sent = array.type
    valid = not_null(array)
    if shape.fields and pa.types.is_struct(sent):
        return _from_struct(array, shape, style)
    if shape.fields and pa.types.is_map(sent):
        return _struct_from_map(array, shape, style)
    if shape.items and is_list(sent):
        items, counts = flatten_items(array)
        return nested.as_list(from_arrow(items, shape.items, style.child("items")), counts, valid, shape)
    # Polars has no map type, and writes a list of keys and values instead.
    pairs = is_list(sent) and pa.types.is_struct(sent.value_type) and sent.value_type.names == ["key", "value"]
    if shape.keys and shape.values and (pa.types.is_map(sent) or pairs):
        entries, counts = flatten_items(array)
        sent_keys, sent_values = struct_fields(entries)
        keys = _from_keys(sent_keys, shape.keys, style.child("keys"))
        values = from_arrow(sent_values, shape.values, style.child("values"))
        return nested.as_map(keys, values, counts, valid, shape)
    if shape.kind == "string" or is_list(sent) or shape.items:
        return _through_text(array, Kind.ARRAY if is_list(sent) else Kind.OBJECT, shape, style)
    # As written JSON, so that a map that repeats a key is caught like any other.
    checked = shape.kind in ("object", "struct", "map")
    return _through_text(array, Kind.TEXT if checked else Kind.OBJECT, shape, style)


def _from_keys(keys: pa.Array, shape: Shape, style: Style) -> Converted:
    """Convert a map's keys. One that is text may stand for any type, as the key of a JSON object does."""
    keys = canonical(keys)
    if pa.types.is_union(keys.type):
        parts = [(where, _from_keys(member, shape, style)) for where, member in union_members(keys)]
        return merge_parts(len(keys), arrow_type(shape), parts)
    return from_kind(keys, Kind.TEXT, shape, style) if pa.types.is_string(keys.type) else from_arrow(keys, shape, style)


def _struct_from_map(array: pa.Array, shape: Shape, style: Style) -> Converted:
    entries, counts = flatten_items(array)
    keys = pc.fill_null(as_text(entries.field(0)), "").dictionary_encode()
    values = canonical(entries.field(1))
    parents = np.repeat(np.arange(len(array)), counts)
    names = NameMatcher(shape.fields or ())
    numbers = {field.name: number for number, field in enumerate(shape.fields or ())}
    declared = {sent: names.declared(sent) for sent in keys.dictionary.to_pylist()}
    style.extra.update((f"{style.path}.{sent}", None) for sent, name in declared.items() if name is None)
    field_numbers = np.array([numbers.get(name or "", -1) for name in declared.values()])[to_ints(keys.indices)]
    repeated = np.zeros(len(array), np.bool_)
    fields = []
    for number, field in enumerate(shape.fields or ()):
        found = np.flatnonzero(field_numbers == number)
        rows, first, times = np.unique(parents[found], return_index=True, return_counts=True)
        repeated[rows[times > 1]] = True
        typed = from_arrow(take(values, found[first]), field, style.child(field.name))
        fields.append(merge_parts(len(array), arrow_type(field), [(rows, typed)]))
    struct = nested.as_struct(fields, not_null(array), shape)
    return struct.map(lambda good: refuse_where(good, repeated, "has two keys for one field"))


def _from_struct(array: pa.Array, shape: Shape, style: Style) -> Converted:
    names = NameMatcher(shape.fields or ())
    declared = [names.declared(name) for name in array.type.names]
    if any(count > 1 for name, count in Counter(declared).items() if name):
        return refuse_all(array, arrow_type(shape), "has two keys for one field")
    for sent, name in zip(array.type.names, declared, strict=True):
        if name is None:
            style.extra[f"{style.path}.{sent}"] = None
    children = dict(zip(declared, struct_fields(array), strict=True))
    fields = [
        from_arrow(children.get(field.name, pa.nulls(len(array))), field, style.child(field.name))
        for field in shape.fields or ()
    ]
    return nested.as_struct(fields, not_null(array), shape)
