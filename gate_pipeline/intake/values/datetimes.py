"""Text to date, timestamp, timestamp_local and time."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.contract import date_formats
from gate_pipeline.contract.columns import Shape
from gate_pipeline.contract.types import arrow_type
from gate_pipeline.intake import arrays
from gate_pipeline.intake.arrays import Ints, Mask
from gate_pipeline.intake.values import numbers
from gate_pipeline.intake.values.conversion import Converted, Refusals, Style, cast_or_none, merge_parts, refuse_all
from gate_pipeline.intake.values.zones import DAY, EARLIEST, LATEST, OUT_OF_RANGE, SECOND, to_instants, to_wall

TOO_FINE = "is finer than a microsecond; set round: true to drop the finer digits"
# Go writes `+0100 CET` and Java `+01:00[Europe/Paris]`. The offset already fixes the instant.
_NAMED_AFTER_OFFSET = r"(:\d\d(?:\.\d+)? ?(?:[+-]\d\d:?\d\d|Z))(?: [A-Z]{3,5}|\[[\w/+-]+\])$"
_SERIAL_OF_1970 = 25_569
_WALL_CLOCK = pa.timestamp("us")


def try_cast(text: pa.Array, shape: Shape, style: Style) -> pa.Array | None:
    """Convert with Arrow's cast, which takes ISO 8601 only. Returns None unless every value is good."""
    if shape.format:
        return None
    if shape.kind == "time":
        plain = pc.match_substring_regex(text, r"^(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d$")
        return text if pc.all(plain).as_py() else None
    values = cast_or_none(text, arrow_type(shape))
    if values is None and shape.kind == "timestamp" and (wall := cast_or_none(text, _WALL_CLOCK)) is not None:
        typed = from_micros(arrays.to_ints(wall), arrays.not_null(wall), False, shape, style, Refusals(len(text)))
        return None if typed.reasons is not None else typed.values
    return values if values is not None and in_range(values) else None


def in_range(values: pa.Array) -> bool:
    """Whether dates, or timestamps in microseconds, all fall in the years 1 to 9999."""
    dates = pa.types.is_date32(values.type)
    extremes = pc.min_max(values.view(pa.int32() if dates else pa.int64())).as_py().values()
    return all(EARLIEST <= (extreme or 0) * (DAY if dates else 1) <= LATEST for extreme in extremes)


def parse(text: pa.Array, shape: Shape, style: Style) -> Converted:
    type_ = arrow_type(shape)
    try:
        patterns = _patterns(shape)
    except ValueError as error:
        return refuse_all(text, type_, f"cannot be read, as the column's format {error}; correct the contract")
    if not shape.format:
        text = pc.replace_substring_regex(text, _NAMED_AFTER_OFFSET, r"\1")
    parts = []
    pending = np.arange(len(text))
    if shape.format in date_formats.NUMERIC_FORMATS and shape.kind != "time":
        numeric = arrays.matches(text, r"-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?")
        convert = _from_epoch if shape.format in date_formats.EPOCHS else _from_serial
        parts.append((pending[numeric], convert(arrays.filter_by(text, numeric), shape, style)))
        pending = pending[~numeric]
    for pattern in patterns:
        if not len(pending):
            break
        groups = pc.extract_regex(arrays.take(text, pending), f"(?i)^{pattern}$")
        if (fits := arrays.not_null(groups)).any():
            guessed = pattern in date_formats.DATES + date_formats.TIMES
            parts.append((pending[fits], _from_parts(_Parts(arrays.filter_by(groups, fits)), guessed, shape, style)))
            pending = pending[~fits]
    parts.append((pending, _refuse_unmatched(arrays.take(text, pending), shape)))
    return merge_parts(len(text), type_, parts)


def _patterns(shape: Shape) -> Sequence[str]:
    usual = date_formats.TIMES if shape.kind == "time" else date_formats.DATES
    if not shape.format:
        return usual
    if shape.format in date_formats.NUMERIC_FORMATS:
        return usual[:1]
    # ISO 8601 still has one reading, unless the format itself puts the day between year and month.
    contradicts = re.search(r"%Y.*%-?d.*%-?m", shape.format)
    declared = date_formats.pattern_for_format(shape.format, shape.kind)
    return [declared] if contradicts else [declared, usual[0]]


def _refuse_unmatched(text: pa.Array, shape: Shape) -> Converted:
    refusals = Refusals(len(text))
    if shape.format:
        refusals.add(arrays.not_null(text), f"does not match the format {shape.format}")
    elif shape.kind != "time":
        short_year = arrays.matches(text, r"(?:\d\d?[-/. ](?:\d\d?|\pL{3,9})[-/. ]|\pL{3,9} \d\d?,? )\d\d(?:[ T].*)?")
        refusals.add(short_year, "has a two-digit year; set format, such as '%d/%m/%y'")
        bare_number = arrays.matches(text, r"-?\d+(?:\.\d+)?")
        refusals.add(bare_number, "is a bare number; set format, such as epoch_s, epoch_ms, excel or '%d%m%Y'")
        zone_named = arrays.matches(text, r".*\d:\d\d.* [A-Z]{3,5}")
        refusals.add(zone_named, "names a time zone; send an offset, such as +02:00")
    refusals.add(arrays.not_null(text), f"is not a {shape.kind.removesuffix('_local')} in a known layout; set format")
    return refusals.apply(pa.nulls(len(text), arrow_type(shape)))


def _from_epoch(text: pa.Array, shape: Shape, style: Style) -> Converted:
    places = date_formats.EPOCHS[shape.format or ""]
    exact = numbers.parse(text, Shape(type=f"decimal(18,{places})", round=shape.round), style.for_machine_numbers())
    micros = arrays.to_ints(exact.values.view(pa.decimal128(18, 0)))
    refusals = Refusals(len(text))
    refusals.add(exact.failed, "is out of range or finer than a microsecond; check format, or set round: true")
    return from_micros(micros, arrays.not_null(text), shape.kind == "timestamp", shape, style, refusals)


def _from_serial(text: pa.Array, shape: Shape, style: Style) -> Converted:
    days = text.cast(pa.float64()).to_numpy()
    refusals = Refusals(len(text))
    # Below 61, spreadsheets disagree: Excel believes in a 29 February 1900.
    refusals.add((days < 61) | (days > 3e6), "is not a spreadsheet's day number from March 1900 on")
    millis = np.rint((np.where(refusals.failed, 0, days) - _SERIAL_OF_1970) * (DAY // 1000)).astype(np.int64)
    return from_micros(millis * 1000, arrays.not_null(text), False, shape, style, refusals)


class _Parts:
    """The regex groups that a layout matched. A group that the layout lacks reads as empty."""

    def __init__(self, groups: pa.Array) -> None:
        self.size = len(groups)
        self._groups = dict(zip(groups.type.names, groups.flatten(), strict=True))

    def __contains__(self, name: str) -> bool:
        return name in self._groups

    def text(self, name: str) -> pa.Array:
        return pc.ascii_lower(self._groups[name]) if name in self else pa.repeat("", self.size)

    def has(self, name: str) -> Mask:
        return arrays.byte_lengths(self._groups[name]) > 0 if name in self else np.zeros(self.size, np.bool_)

    def number(self, name: str, default: int = 0) -> Ints:
        if name not in self:
            return np.full(self.size, default)
        return arrays.to_ints(pc.ascii_lpad(self._groups[name], 1, "0"))


def _from_parts(parts: _Parts, guessed: bool, shape: Shape, style: Style) -> Converted:
    refusals = Refusals(parts.size)
    if guessed:
        hour_only = parts.has("hour") & ~parts.has("minute") & ~parts.has("half")
        # Arrow's cast takes 2026-10-01T10, so this must too; a lone 10 is no time of day.
        refusals.add(hour_only & (shape.kind == "time"), "is not a time in a known layout; set format")
    days = 0 if shape.kind == "time" else _days(parts, refusals)
    wall = days * DAY + _time_of_day(parts, shape, refusals)
    zoned = parts.has("offset")
    offset = _offset(parts, refusals) if zoned.any() else 0
    # A date is the one that was written, whatever the offset beside it.
    moments = wall if shape.kind == "date" else wall - offset
    return from_micros(moments, np.ones(parts.size, np.bool_), zoned, shape, style, refusals)


def _days(parts: _Parts, refusals: Refusals) -> Ints:
    year, month, day = parts.number("year"), parts.number("month", 1), parts.number("day", 1)
    if "short_year" in parts:
        year = (parts.number("short_year") - 69) % 100 + 1969
    if "name" in parts:
        abbreviation = pc.utf8_slice_codeunits(parts.text("name"), 0, 3)
        month = arrays.to_ints(pc.index_in(abbreviation, pa.array(date_formats.MONTHS))) + 1
    if "either" in parts:
        either, other = parts.number("either"), parts.number("other")
        month, day = np.minimum(either, other), np.maximum(either, other)
        refusals.add(
            (month >= 1) & (day <= 12) & (month != day),
            "may be day first or month first; set format, such as '%d/%m/%Y' or '%m/%d/%Y'",
        )
    months = (year - 1970) * 12 + month - 1
    span = 1
    if "ordinal" in parts:
        months = (year - 1970) * 12
        day = parts.number("ordinal")
        span = 12
    first, following = ((months + step).astype("M8[M]").astype("M8[D]").astype(np.int64) for step in (0, span))
    refusals.add((month < 1) | (month > 12) | (day < 1) | (day > following - first), "is not a day of the calendar")
    days: Ints = first + day - 1
    return days


def _time_of_day(parts: _Parts, shape: Shape, refusals: Refusals) -> Ints:
    hour, minute, second = (parts.number(name) for name in ("hour", "minute", "second"))
    twelve_hour = parts.has("half")
    wrong = (hour > 23) | (minute > 59) | (second > 59) | (twelve_hour & ((hour < 1) | (hour > 12)))
    refusals.add(wrong, "is not a time of day")
    if twelve_hour.any():
        hour = np.where(twelve_hour, hour % 12 + 12 * arrays.to_mask(pc.equal(parts.text("half"), "p")), hour)
    micros = (hour * 3600 + minute * 60 + second) * SECOND
    if parts.has("fraction").any():
        fraction = pc.ascii_rtrim(parts.text("fraction"), "0")
        refusals.add((arrays.byte_lengths(fraction) > 6) & (not shape.round), TOO_FINE)
        micros += arrays.to_ints(pc.ascii_rpad(pc.utf8_slice_codeunits(fraction, 0, 6), 6, "0"))
    return micros


def _offset(parts: _Parts, refusals: Refusals) -> Ints:
    distinct = parts.text("offset").dictionary_encode()
    fields = _Parts(pc.extract_regex(distinct.dictionary, r"^[a-z]*(?P<sign>[+-]?)(?P<h>\d{0,2}):?(?P<m>\d*)$"))
    hours, minutes = fields.number("h"), fields.number("m")
    indices = arrays.to_ints(distinct.indices)
    refusals.add(((hours > 23) | (minutes > 59))[indices], "has an offset that does not exist")
    sign = np.where(arrays.to_mask(pc.equal(fields.text("sign"), "-")), -1, 1)
    offsets: Ints = (sign * (hours * 60 + minutes) * 60 * SECOND)[indices]
    return offsets


def from_micros(
    moments: Ints, valid: Mask, zoned: Mask | bool, shape: Shape, style: Style, refusals: Refusals
) -> Converted:
    """Microseconds since 1970 as the declared type: instants where `zoned`, else wall-clock times."""
    zoned = valid & zoned
    if shape.kind == "timestamp":
        if (local := valid & ~zoned).any():
            moments = to_instants(moments, style.contract.zone, refusals, local)
    elif shape.kind == "date":
        refusals.add(valid & (moments % DAY != 0), "has a time of day; declare a timestamp")
    elif shape.kind == "time":
        refusals.add(zoned, "has an offset, which a time cannot keep; declare a string")
        return refusals.apply(clock_text(arrays.from_numpy(moments % DAY, valid)))
    elif not shape.coerce:
        refusals.add(zoned, "has an offset; declare a timestamp, or set coerce: true for the contract's local time")
    elif zoned.any():
        moments = np.where(zoned, to_wall(moments, style.contract.zone), moments)
    refusals.add(valid & ((moments < EARLIEST) | (moments > LATEST)), OUT_OF_RANGE)
    stored = (moments // DAY).astype(np.int32) if shape.kind == "date" else moments
    return refusals.apply(arrays.from_numpy(stored, valid).view(arrow_type(shape)))


def clock_text(micros: pa.Array) -> pa.Array:
    """Times of day as `time.isoformat` writes them."""
    return pc.replace_substring(micros.view(pa.time64("us")).cast(pa.string()), ".000000", "")
