"""Text to any scalar type: a fast cast where values are plain, and a full parse elsewhere."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.contract.columns import Shape
from gate_pipeline.contract.types import NUMERIC, TEMPORAL, arrow_type
from gate_pipeline.intake.arrays import from_strings, matches, not_null, null_where, take, text_buffers, to_mask
from gate_pipeline.intake.values import binary, datetimes, numbers
from gate_pipeline.intake.values.conversion import Converted, Style, cast_or_none, merge_parts, refuse_where

Caster = Callable[[pa.Array, Shape, Style], pa.Array | None]
Parser = Callable[[pa.Array, Shape, Style], Converted]

# One bad value sends only this many of its neighbours through the full parse.
_CHUNK_ROWS = 4096
_TRUE, _FALSE = ("true", "t", "yes", "y", "1", "1.0"), ("false", "f", "no", "n", "0", "0.0")
_UUID = "-".join(f"[0-9a-f]{{{digits}}}" for digits in (8, 4, 4, 4, 12))


def from_text(text: pa.Array, shape: Shape, style: Style) -> Converted:
    """Convert text from which the contract's `null_values` have been taken out."""
    if shape.kind == "string":
        return Converted(text)
    type_ = arrow_type(shape)
    if text.null_count == len(text):
        return Converted(pa.nulls(len(text), type_))
    cast, _ = _converters(shape)
    if (values := cast(text, shape, style)) is not None:
        return Converted(values)
    if len(text) <= _CHUNK_ROWS:
        return parse_text(text, shape, style)
    parts = []
    uncast = []
    for start in range(0, len(text), _CHUNK_ROWS):
        chunk = text.slice(start, _CHUNK_ROWS)
        where = np.arange(start, start + len(chunk))
        if (values := cast(chunk, shape, style)) is None:
            uncast.append(where)
        else:
            parts.append((where, Converted(values)))
    if uncast:
        where = np.concatenate(uncast)
        parts.append((where, parse_text(take(text, where), shape, style)))
    return merge_parts(len(text), type_, parts)


def parse_text(text: pa.Array, shape: Shape, style: Style) -> Converted:
    """Convert text by the full parse, which defines what is accepted. The fast casts must agree with it."""
    nulls = ("", *style.contract.source.null_values)
    text = apply_null_values(pc.utf8_trim_whitespace(text), nulls)
    if (text_buffers(text)[0] == 0xEF).any():
        # Only full-width forms: normalising anything else would turn 10² into 102.
        wide = pc.match_substring_regex(text, r"^[ -~\x{ff01}-\x{ff5e}]*$")
        text = pc.if_else(wide, pc.utf8_normalize(text, "NFKC"), text)
    distinct = text.dictionary_encode()
    if not len(distinct.dictionary):
        return Converted(pa.nulls(len(text), arrow_type(shape)))
    _, parse = _converters(shape)
    return parse(distinct.dictionary, shape, style).take(distinct.indices)


def apply_null_values(text: pa.Array, null_values: tuple[str, ...]) -> pa.Array:
    return null_where(text, to_mask(pc.is_in(text, from_strings(null_values)))) if null_values else text


def _converters(shape: Shape) -> tuple[Caster, Parser]:
    if shape.kind in NUMERIC:
        return numbers.try_cast, numbers.parse
    if shape.kind in TEMPORAL or shape.kind == "time":
        return datetimes.try_cast, datetimes.parse
    if shape.kind == "boolean":
        return _cast_boolean, _parse_boolean
    if shape.kind == "uuid":
        return _cast_uuid, _parse_uuid
    return binary.try_cast, binary.parse


def _cast_boolean(text: pa.Array, shape: Shape, style: Style) -> pa.Array | None:
    return cast_or_none(text, pa.bool_())


def _parse_boolean(text: pa.Array, shape: Shape, style: Style) -> Converted:
    lower = pc.ascii_lower(text)
    known = pc.is_in(lower, from_strings(_TRUE + _FALSE))
    return refuse_where(pc.is_in(lower, from_strings(_TRUE)), ~to_mask(known), "is not true, false, yes, no, 1 or 0")


def _cast_uuid(text: pa.Array, shape: Shape, style: Style) -> pa.Array | None:
    return text if (matches(text, _UUID) == not_null(text)).all() else None


def _parse_uuid(text: pa.Array, shape: Shape, style: Style) -> Converted:
    bare = pc.replace_substring_regex(pc.ascii_lower(text), r"^urn:uuid:(.*)$|^\{(.*)\}$", r"\1\2")
    good = matches(bare, f"{_UUID}|[0-9a-f]{{32}}")
    digits = pc.replace_substring(bare, "-", "")
    groups = [pc.utf8_slice_codeunits(digits, *ends) for ends in ((0, 8), (8, 12), (12, 16), (16, 20), (20, 32))]
    return refuse_where(pc.binary_join_element_wise(*groups, "-"), ~good, "is not a UUID")
