"""Text to any scalar type: a quick cast where values are plain, and a careful reading elsewhere."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.contract.model import Shape
from gate_pipeline.contract.types import NUMERIC, TEMPORAL, arrow_type
from gate_pipeline.intake.arrays import contents, flags, matches, present, strings, take, without
from gate_pipeline.intake.values import binary, datetimes, numbers
from gate_pipeline.intake.values.typed import Style, Typed, cast_or_none, merged, refused

Quick = Callable[[pa.Array, Shape, Style], pa.Array | None]
Careful = Callable[[pa.Array, Shape, Style], Typed]

# One bad value sends only this many of its neighbours down the careful path.
_STRETCH = 4096
_TRUE, _FALSE = ("true", "t", "yes", "y", "1", "1.0"), ("false", "f", "no", "n", "0", "0.0")
_UUID = "-".join(f"[0-9a-f]{{{digits}}}" for digits in (8, 4, 4, 4, 12))


def from_text(text: pa.Array, shape: Shape, style: Style) -> Typed:
    """Convert text from which the contract's `null_values` have been taken out."""
    if shape.kind == "string":
        return Typed(text)
    type_ = arrow_type(shape)
    if text.null_count == len(text):
        return Typed(pa.nulls(len(text), type_))
    quick = _readers(shape)[0]
    if (values := quick(text, shape, style)) is not None:
        return Typed(values)
    if len(text) <= _STRETCH:
        return carefully(text, shape, style)
    parts, rest = [], []
    for start in range(0, len(text), _STRETCH):
        stretch = text.slice(start, _STRETCH)
        where = np.arange(start, start + len(stretch))
        if (values := quick(stretch, shape, style)) is None:
            rest.append(where)
        else:
            parts.append((where, Typed(values)))
    if rest:
        where = np.concatenate(rest)
        parts.append((where, carefully(take(text, where), shape, style)))
    return merged(len(text), type_, parts)


def carefully(text: pa.Array, shape: Shape, style: Style) -> Typed:
    """The reading that defines what is accepted. The quick casts only ever agree with it."""
    nulls = ("", *style.contract.source.null_values)
    text = without_nulls(pc.utf8_trim_whitespace(text), nulls)
    if (contents(text)[0] == 0xEF).any():
        # Only full-width forms: normalising anything else would turn 10² into 102.
        wide = pc.match_substring_regex(text, r"^[ -~\x{ff01}-\x{ff5e}]*$")
        text = pc.if_else(wide, pc.utf8_normalize(text, "NFKC"), text)
    distinct = text.dictionary_encode()
    if not len(distinct.dictionary):
        return Typed(pa.nulls(len(text), arrow_type(shape)))
    return _readers(shape)[1](distinct.dictionary, shape, style).take(distinct.indices)


def without_nulls(text: pa.Array, null_values: tuple[str, ...]) -> pa.Array:
    return without(text, flags(pc.is_in(text, strings(null_values)))) if null_values else text


def _readers(shape: Shape) -> tuple[Quick, Careful]:
    if shape.kind in NUMERIC:
        return numbers.quick, numbers.careful
    if shape.kind in TEMPORAL or shape.kind == "time":
        return datetimes.quick, datetimes.careful
    if shape.kind == "boolean":
        return _quick_boolean, _boolean
    if shape.kind == "uuid":
        return _quick_uuid, _uuid
    return binary.quick, binary.careful


def _quick_boolean(text: pa.Array, shape: Shape, style: Style) -> pa.Array | None:
    return cast_or_none(text, pa.bool_())


def _boolean(text: pa.Array, shape: Shape, style: Style) -> Typed:
    lower = pc.ascii_lower(text)
    known = pc.is_in(lower, strings(_TRUE + _FALSE))
    return refused(pc.is_in(lower, strings(_TRUE)), ~flags(known), "is not true, false, yes, no, 1 or 0")


def _quick_uuid(text: pa.Array, shape: Shape, style: Style) -> pa.Array | None:
    return text if (matches(text, _UUID) == present(text)).all() else None


def _uuid(text: pa.Array, shape: Shape, style: Style) -> Typed:
    bare = pc.replace_substring_regex(pc.ascii_lower(text), r"^urn:uuid:(.*)$|^\{(.*)\}$", r"\1\2")
    good = matches(bare, f"{_UUID}|[0-9a-f]{{32}}")
    digits = pc.replace_substring(bare, "-", "")
    groups = [pc.utf8_slice_codeunits(digits, *ends) for ends in ((0, 8), (8, 12), (12, 16), (16, 20), (20, 32))]
    return refused(pc.binary_join_element_wise(*groups, "-"), ~good, "is not a UUID")
