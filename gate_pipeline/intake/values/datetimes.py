"""Text to date, timestamp, timestamp_local and time."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.contract import date_formats
from gate_pipeline.contract.model import Shape
from gate_pipeline.contract.types import arrow_type
from gate_pipeline.intake.arrays import (
    Flags,
    Ints,
    flags,
    from_numpy,
    ints,
    lengths,
    matches,
    only,
    present,
    take,
)
from gate_pipeline.intake.values import numbers
from gate_pipeline.intake.values.typed import Refusals, Style, Typed, all_refused, cast_or_none, merged
from gate_pipeline.intake.values.zones import (
    DAY,
    EARLIEST,
    LATEST,
    OUT_OF_RANGE,
    SECOND,
    to_instants,
    to_wall,
)

TOO_FINE = "is finer than a microsecond; set round: true to drop the finer digits"
# Go writes `+0100 CET` and Java `+01:00[Europe/Paris]`. The offset already fixes the instant.
_NAMED_AFTER_OFFSET = r"(:\d\d(?:\.\d+)? ?(?:[+-]\d\d:?\d\d|Z))(?: [A-Z]{3,5}|\[[\w/+-]+\])$"
_SERIAL_OF_1970 = 25_569
_WALL = pa.timestamp("us")


def quick(text: pa.Array, shape: Shape, style: Style) -> pa.Array | None:
    """Arrow's cast, which takes ISO 8601 only. None unless every value is good."""
    if shape.format:
        return None
    if shape.kind == "time":
        plain = pc.match_substring_regex(text, r"^(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d$")
        return text if pc.all(plain).as_py() else None
    values = cast_or_none(text, arrow_type(shape))
    if values is None and shape.kind == "timestamp" and (wall := cast_or_none(text, _WALL)) is not None:
        typed = from_micros(ints(wall), present(wall), False, shape, style, Refusals(len(text)))
        return None if typed.reasons is not None else typed.values
    return values if values is not None and in_range(values) else None


def in_range(values: pa.Array) -> bool:
    """Whether dates, or timestamps in microseconds, all fall in the years 1 to 9999."""
    dates = pa.types.is_date32(values.type)
    extremes = pc.min_max(values.view(pa.int32() if dates else pa.int64())).as_py().values()
    return all(EARLIEST <= (extreme or 0) * (DAY if dates else 1) <= LATEST for extreme in extremes)


def careful(text: pa.Array, shape: Shape, style: Style) -> Typed:
    type_ = arrow_type(shape)
    try:
        patterns = _patterns(shape)
    except ValueError as error:
        return all_refused(text, type_, f"cannot be read, as the column's format {error}; correct the contract")
    if not shape.format:
        text = pc.replace_substring_regex(text, _NAMED_AFTER_OFFSET, r"\1")
    parts = []
    pending = np.arange(len(text))
    if shape.format in date_formats.COUNTS and shape.kind != "time":
        counts = matches(text, r"-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?")
        convert = _from_epoch if shape.format in date_formats.EPOCHS else _from_serial
        parts.append((pending[counts], convert(only(text, counts), shape, style)))
        pending = pending[~counts]
    for pattern in patterns:
        if not len(pending):
            break
        found = pc.extract_regex(take(text, pending), f"(?i)^{pattern}$")
        if (fits := present(found)).any():
            parts.append(
                (
                    pending[fits],
                    _from_parts(
                        _Parts(only(found, fits)), pattern in date_formats.DATES + date_formats.TIMES, shape, style
                    ),
                )
            )
            pending = pending[~fits]
    parts.append((pending, _unknown(take(text, pending), shape)))
    return merged(len(text), type_, parts)


def _patterns(shape: Shape) -> Sequence[str]:
    usual = date_formats.TIMES if shape.kind == "time" else date_formats.DATES
    if not shape.format or shape.format in date_formats.COUNTS:
        return usual[:1] if shape.format else usual
    # ISO 8601 still has one reading, unless the format itself puts the day between year and month.
    contradicts = re.search(r"%Y.*%-?d.*%-?m", shape.format)
    return [date_formats.from_format(shape.format, shape.kind), *(() if contradicts else usual[:1])]


def _unknown(text: pa.Array, shape: Shape) -> Typed:
    refusals = Refusals(len(text))
    if shape.format:
        refusals.add(present(text), f"does not match the format {shape.format}")
    elif shape.kind != "time":
        refusals.add(
            matches(text, r"(?:\d\d?[-/. ](?:\d\d?|\pL{3,9})[-/. ]|\pL{3,9} \d\d?,? )\d\d(?:[ T].*)?"),
            "has a two-digit year; set format, such as '%d/%m/%y'",
        )
        refusals.add(
            matches(text, r"-?\d+(?:\.\d+)?"),
            "is a bare number; set format, such as epoch_s, epoch_ms, excel or '%d%m%Y'",
        )
        refusals.add(matches(text, r".*\d:\d\d.* [A-Z]{3,5}"), "names a time zone; send an offset, such as +02:00")
    refusals.add(present(text), f"is not a {shape.kind.removesuffix('_local')} in a known layout; set format")
    return refusals.applied(pa.nulls(len(text), arrow_type(shape)))


def _from_epoch(text: pa.Array, shape: Shape, style: Style) -> Typed:
    places = date_formats.EPOCHS[shape.format or ""]
    exact = numbers.careful(text, Shape(type=f"decimal(18,{places})", round=shape.round), style.of_machine())
    micros = ints(exact.values.view(pa.decimal128(18, 0)))
    refusals = Refusals(len(text))
    refusals.add(exact.failed, "is out of range or finer than a microsecond; check format, or set round: true")
    return from_micros(micros, present(text), shape.kind == "timestamp", shape, style, refusals)


def _from_serial(text: pa.Array, shape: Shape, style: Style) -> Typed:
    days = text.cast(pa.float64()).to_numpy()
    refusals = Refusals(len(text))
    # Below 61, spreadsheets disagree: Excel believes in a 29 February 1900.
    refusals.add((days < 61) | (days > 3e6), "is not a spreadsheet's day number from March 1900 on")
    millis = np.rint((np.where(refusals.failed, 0, days) - _SERIAL_OF_1970) * (DAY // 1000)).astype(np.int64)
    return from_micros(millis * 1000, present(text), False, shape, style, refusals)


class _Parts:
    """The groups that a layout matched. One that it lacks reads as empty."""

    def __init__(self, found: pa.Array) -> None:
        self.size = len(found)
        self._groups = dict(zip(found.type.names, found.flatten(), strict=True))

    def __contains__(self, name: str) -> bool:
        return name in self._groups

    def text(self, name: str) -> pa.Array:
        return pc.ascii_lower(self._groups[name]) if name in self else pa.repeat("", self.size)

    def given(self, name: str) -> Flags:
        return lengths(self._groups[name]) > 0 if name in self else np.zeros(self.size, np.bool_)

    def number(self, name: str, default: int = 0) -> Ints:
        return ints(pc.ascii_lpad(self._groups[name], 1, "0")) if name in self else np.full(self.size, default)


def _from_parts(parts: _Parts, guessed: bool, shape: Shape, style: Style) -> Typed:
    refusals = Refusals(parts.size)
    if guessed:
        lone = parts.given("hour") & ~parts.given("minute") & ~parts.given("half")
        # Arrow's cast takes 2026-10-01T10, so this must too; a lone 10 is no time of day.
        refusals.add(lone & (shape.kind == "time"), "is not a time in a known layout; set format")
    days = 0 if shape.kind == "time" else _days(parts, refusals)
    wall = days * DAY + _clock(parts, shape, refusals)
    zoned = parts.given("offset")
    offset = _offset(parts, refusals) if zoned.any() else 0
    # A date is the one that was written, whatever the offset beside it.
    moments = wall if shape.kind == "date" else wall - offset
    return from_micros(moments, np.ones(parts.size, np.bool_), zoned, shape, style, refusals)


def _days(parts: _Parts, refusals: Refusals) -> Ints:
    year, month, day = parts.number("year"), parts.number("month", 1), parts.number("day", 1)
    if "short_year" in parts:
        year = (parts.number("short_year") - 69) % 100 + 1969
    if "name" in parts:
        month = ints(pc.index_in(pc.utf8_slice_codeunits(parts.text("name"), 0, 3), pa.array(date_formats.MONTHS))) + 1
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
        months, day, span = (year - 1970) * 12, parts.number("ordinal"), 12
    first, following = ((months + step).astype("M8[M]").astype("M8[D]").astype(np.int64) for step in (0, span))
    refusals.add((month < 1) | (month > 12) | (day < 1) | (day > following - first), "is not a day of the calendar")
    days: Ints = first + day - 1
    return days


def _clock(parts: _Parts, shape: Shape, refusals: Refusals) -> Ints:
    hour, minute, second = (parts.number(name) for name in ("hour", "minute", "second"))
    halved = parts.given("half")
    wrong = (hour > 23) | (minute > 59) | (second > 59) | (halved & ((hour < 1) | (hour > 12)))
    refusals.add(wrong, "is not a time of day")
    if halved.any():
        hour = np.where(halved, hour % 12 + 12 * flags(pc.equal(parts.text("half"), "p")), hour)
    micros = (hour * 3600 + minute * 60 + second) * SECOND
    if parts.given("fraction").any():
        fraction = pc.ascii_rtrim(parts.text("fraction"), "0")
        refusals.add((lengths(fraction) > 6) & (not shape.round), TOO_FINE)
        micros += ints(pc.ascii_rpad(pc.utf8_slice_codeunits(fraction, 0, 6), 6, "0"))
    return micros


def _offset(parts: _Parts, refusals: Refusals) -> Ints:
    distinct = parts.text("offset").dictionary_encode()
    found = _Parts(pc.extract_regex(distinct.dictionary, r"^[a-z]*(?P<sign>[+-]?)(?P<h>\d{0,2}):?(?P<m>\d*)$"))
    hours, minutes, which = found.number("h"), found.number("m"), ints(distinct.indices)
    refusals.add(((hours > 23) | (minutes > 59))[which], "has an offset that does not exist")
    sign = np.where(flags(pc.equal(found.text("sign"), "-")), -1, 1)
    offsets: Ints = (sign * (hours * 60 + minutes) * 60 * SECOND)[which]
    return offsets


def from_micros(
    moments: Ints, valid: Flags, zoned: Flags | bool, shape: Shape, style: Style, refusals: Refusals
) -> Typed:
    """Microseconds since 1970 as the declared type: instants where `zoned`, else wall-clock times."""
    zoned = valid & zoned
    if shape.kind == "timestamp":
        if (local := valid & ~zoned).any():
            moments = to_instants(moments, style.contract.zone, refusals, local)
    elif shape.kind == "date":
        refusals.add(valid & (moments % DAY != 0), "has a time of day; declare a timestamp")
    elif shape.kind == "time":
        refusals.add(zoned, "has an offset, which a time cannot keep; declare a string")
        return refusals.applied(clock_text(from_numpy(moments % DAY, valid)))
    elif not shape.coerce:
        refusals.add(zoned, "has an offset; declare a timestamp, or set coerce: true for the contract's local time")
    elif zoned.any():
        moments = np.where(zoned, to_wall(moments, style.contract.zone), moments)
    refusals.add(valid & ((moments < EARLIEST) | (moments > LATEST)), OUT_OF_RANGE)
    stored = (moments // DAY).astype(np.int32) if shape.kind == "date" else moments
    return refusals.applied(from_numpy(stored, valid).view(arrow_type(shape)))


def clock_text(micros: pa.Array) -> pa.Array:
    """Times of day as `time.isoformat` writes them."""
    return pc.replace_substring(micros.view(pa.time64("us")).cast(pa.string()), ".000000", "")
