"""Text to integer, number and decimal."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.common.text import plural
from gate_pipeline.contract.columns import Shape
from gate_pipeline.contract.types import arrow_type
from gate_pipeline.intake import arrays
from gate_pipeline.intake.arrays import Ints, Mask
from gate_pipeline.intake.values.conversion import Converted, Refusals, Style, cast_or_none

#: Past this, a double cannot hold every whole number.
EXACT_DOUBLE = 2**53
_EXPONENT = r"(?:[eE][+-]?\d{1,6})?"
_GROUP_SPACES = " '’\u00a0\u202f\u2009"
_CURRENCY = r"\s*\p{Sc}\s*"
_AMBIGUOUS = r"[+-]?[1-9]\d{0,2}%s\d{3}"


def _number_pattern(mark: str, grouper: str) -> str:
    spaced = [rf"[1-9]\d{{0,2}}(?:{between}\d{{3}})+" for between in (grouper, f"[{_GROUP_SPACES}]")]
    lakhs = [r"[1-9]\d?(?:,\d\d)+,\d{3}"] if grouper == "," else []
    grouped = "|".join(spaced + lakhs)
    return rf"[+-]?(?:(?:\d+(?:{mark}\d*)?|{mark}\d+){_EXPONENT}|(?:{grouped})(?:{mark}\d+)?)"


_WITH_POINT = _number_pattern(r"\.", ",")
_WITH_COMMA = _number_pattern(",", r"\.")


def try_cast(text: pa.Array, shape: Shape, style: Style) -> pa.Array | None:
    """Convert with Arrow's cast where it cannot be wrong. Returns None unless every value is plain."""
    data, bounds = arrays.text_buffers(text)
    if not len(data):
        return None
    # Only digits, signs and points: Arrow would also take 0x10, nan and 1e0x1.
    if (data.min() < ord("+") or data.max() > ord("9")) and not (shape.kind == "number" and _small_exponents(text)):
        return None
    if shape.kind == "integer":
        return cast_or_none(text, pa.int64())
    if style.decimal == "," and (data == ord(".")).any():
        return None
    if style.decimal is None and "." not in style.marks and _may_group(text, bounds):
        return None  # The full parse refuses it, or notes it in case decimal commas follow.
    longest = int(np.diff(bounds).max())
    if shape.kind == "number":
        values = cast_or_none(text, pa.float64()) if longest < 100 else None
        largest = None if values is None else pc.max(pc.abs(values)).as_py()
        return values if largest is not None and largest < EXACT_DOUBLE else None
    # Arrow wraps around silently when the digits overflow its storage.
    precision, scale = shape.sizes
    if longest + scale <= 38:
        return cast_or_none(text, arrow_type(shape))
    wide = cast_or_none(text, pa.decimal256(precision, scale)) if longest + scale <= 76 else None
    return None if wide is None else wide.cast(arrow_type(shape))


def _small_exponents(text: pa.Array) -> bool:
    return bool(pc.all(pc.match_substring_regex(text, r"^-?[\d.]+(?:[eE][+-]?\d\d?)?$")).as_py())


def _may_group(text: pa.Array, bounds: Ints) -> bool:
    ends = bounds[1:][np.diff(bounds) > 4]
    three_places = arrays.text_buffers(text)[0][ends - 4] == ord(".")
    return bool(three_places.any() and arrays.matches(text, _AMBIGUOUS % r"\.").any())


def parse(text: pa.Array, shape: Shape, style: Style) -> Converted:
    refusals = Refusals(len(text))
    plain = _normalize(text, shape, style, refusals)
    if shape.kind == "number":
        return refusals.apply(_doubles(plain, shape, refusals))
    if shape.kind == "decimal":
        return refusals.apply(_unscaled(plain, shape, *shape.sizes, refusals=refusals).view(arrow_type(shape)))
    if not shape.round and not style.machine:
        shortened = arrays.matches(text, r"-?\d[.,]\d{2,5}E\+1[1-8]")
        refusals.add(
            shortened, "was shortened by a spreadsheet and has lost digits; export it in full, or set round: true"
        )
    whole = _unscaled(plain, shape, 19, 0, refusals=refusals)
    low, high = (pa.scalar(Decimal(bound), whole.type) for bound in (-(2**63), 2**63 - 1))
    fits = pc.and_(pc.greater_equal(whole, low), pc.less_equal(whole, high))
    refusals.add(~arrays.to_mask(fits), _too_large_reason(shape))
    return refusals.apply(pc.if_else(fits, whole, None).cast(pa.int64()))


def _normalize(text: pa.Array, shape: Shape, style: Style, refusals: Refusals) -> pa.Array:
    """Each number with a decimal point and no grouping; 0 in place of what is refused."""
    text = pc.replace_substring(text, "−", "-")
    if shape.coerce:
        text = _strip_currency(text)
    point, comma = arrays.matches(text, _WITH_POINT), arrays.matches(text, _WITH_COMMA)
    _refuse_non_numbers(text, ~point & ~comma, refusals)
    if style.decimal:
        refusals.add(
            ~(point if style.decimal == "." else comma),
            f"is not written with '{style.decimal}' as its decimal mark, which source.decimal asks for",
        )
        comma = np.full(len(text), style.decimal == ",")
    else:
        comma &= ~point
        by_point = arrays.matches(text, _AMBIGUOUS % r"\.")
        # Nobody writes a count of one as 1.000, but many write a thousand so.
        ambiguous = by_point & (style.point_may_group or shape.kind == "integer")
        refusals.add(
            ambiguous | arrays.matches(text, _AMBIGUOUS % ","),
            "may have a decimal mark or a thousands separator; set source.decimal to '.' or ','",
        )
        if comma.any():
            style.marks.add(",")
        if (by_point & ~ambiguous).any():
            style.marks.add(".")
    plain = pc.replace_substring(text, ",", "")
    if comma.any():
        swapped = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
        plain = pc.if_else(arrays.from_numpy(comma), swapped, plain)
    plain = pc.replace_substring_regex(plain, f"[{_GROUP_SPACES}+]", "")
    return pc.if_else(arrays.from_numpy(refusals.failed), "0", plain)


def _strip_currency(text: pa.Array) -> pa.Array:
    """Remove a currency sign, and move an accountant's minus to the front."""
    text = pc.replace_substring_regex(text, rf"^([(+-]?){_CURRENCY}|{_CURRENCY}(\)?)$", r"\1\2")
    return pc.replace_substring_regex(text, r"^\((.+)\)$|^(.+)-$", r"-\1\2")


def _refuse_non_numbers(text: pa.Array, others: Mask, refusals: Refusals) -> None:
    if not others.any():
        return
    not_finite = others & arrays.matches(text, r"(?i)[+-]?(nan|inf|infinity)")
    refusals.add(not_finite, "is not a finite number; if it means no value, list it in source.null_values")
    money = others & arrays.matches(_strip_currency(text), f"{_WITH_POINT}|{_WITH_COMMA}")
    refusals.add(money, "has a currency sign or an accountant's minus; set coerce: true to read the number in it")
    refusals.add(others & arrays.matches(text, r".*\d\s*%"), "is a percentage; send it as a plain number")
    no_digits = others & arrays.matches(text, r"\D*")
    refusals.add(no_digits, "is not a number; if it means no value, list it in source.null_values")
    refusals.add(others, "is not a number")


def _doubles(plain: pa.Array, shape: Shape, refusals: Refusals) -> pa.Array:
    values = plain.cast(pa.float64())
    refusals.add(arrays.to_mask(pc.is_inf(values)), "is too large for a number")
    if shape.round:
        return values
    underflowed = arrays.to_mask(pc.equal(values, 0.0)) & ~arrays.matches(plain, r"-?[0.]*(?:[eE].*)?")
    refusals.add(underflowed, "is too small for a number; set round: true to read it as 0")
    whole = arrays.matches(plain, r"-?\d+(?:\.0*)?")
    large = whole & arrays.to_mask(pc.greater_equal(pc.abs(values), float(EXACT_DOUBLE)))
    changed = np.zeros(len(plain), np.bool_)
    for index in np.flatnonzero(large & ~refusals.failed):
        value = values[index].as_py()
        changed[index] = Decimal(plain[index].as_py()) not in (Decimal(value), Decimal(repr(value)))
    refusals.add(changed, "has more digits than a number holds; declare a decimal, or set round: true")
    return values


def _unscaled(plain: pa.Array, shape: Shape, precision: int, scale: int, *, refusals: Refusals) -> pa.Array:
    """Each value times ten to the `scale`, worked out on its digits so that nothing can overflow."""
    mantissa = plain
    exponent = np.zeros(len(plain), np.int64)
    if (arrays.text_buffers(plain)[0] > ord("9")).any():
        parts = pc.extract_regex(plain, r"^(?P<mantissa>[^eE]*)[eE]?(?P<exponent>.*)$")
        mantissa = parts.field("mantissa")
        exponent = arrays.to_ints(pc.utf8_lpad(parts.field("exponent"), 1, "0"))
    point = arrays.to_ints(pc.find_substring(mantissa, "."))
    places = np.where(point < 0, 0, arrays.byte_lengths(mantissa) - point - 1)
    padded = pc.ascii_ltrim(pc.replace_substring(mantissa, ".", ""), "-0")
    digits = pc.ascii_rtrim(padded, "0")
    count = arrays.byte_lengths(digits)
    power = np.where(count == 0, 0, exponent - places + arrays.byte_lengths(padded) - count + scale)
    if not shape.round:
        excess = f"has more than {plural(scale, 'decimal place')}" if scale else "is not a whole number"
        refusals.add(power < 0, f"{excess}; set round: true to round it")
    refusals.add(count + power > precision, _too_large_reason(shape))

    good = ~refusals.failed
    data, bounds = arrays.text_buffers(digits)
    kept = np.where(good, np.clip(count + power, 0, count), 0)
    zeros = pc.binary_repeat("0", arrays.from_numpy(np.where(good, np.maximum(power, 0), 0)))
    whole = pc.binary_join_element_wise("0", arrays.substrings(data, bounds[:-1], bounds[:-1] + kept), zeros, "")
    values = whole.cast(pa.decimal256(40, 0))
    round_up = good & (power < 0) & (count + power >= 0)
    round_up[round_up] = data[(bounds[:-1] + kept)[round_up]] >= ord("5")
    if round_up.any():
        values = pc.add(values, arrays.from_numpy(round_up.astype(np.int8)).cast(pa.decimal256(3, 0)))
        carried = pc.greater_equal(values, pa.scalar(Decimal(10**precision), values.type))
        refusals.add(arrays.to_mask(carried), _too_large_reason(shape))
        values = pc.if_else(carried, None, values)
    return pc.if_else(pc.starts_with(plain, "-"), pc.negate(values), values).cast(pa.decimal128(precision, 0))


def _too_large_reason(shape: Shape) -> str:
    if shape.kind == "integer":
        return "is too large for a 64-bit integer; declare a decimal or a string"
    return f"is too large for {shape.type}; declare more digits"
