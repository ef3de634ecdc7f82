"""The ways in which a column might be read. Intake itself says whether a value fits each."""

import re
from dataclasses import dataclass

from gate_pipeline.producer.infer.hints import Hints

# Narrower than what intake accepts. A declared integer may be written 007, +7 or 12E4, but a column
# that holds those is more likely a code, which reading as a number would change.
_NUMBER = r"[-−]?(?:(?:0|[1-9]\d*)(?:[.,'’\x{a0}\x{202f}]\d+)*|[.,]\d+)"
# With a decimal mark, a plus is a sign and not the start of a telephone number.
_SIGNED = r"\+(?:0|[1-9]\d*)(?:[.,]\d{3})*[.,]\d{1,6}"
_EXPONENT = r"-?\d(?:\.\d+[eE][+-]?|[eE][+-])\d+"
_SPACED = r"[-+]?[1-9]\d{0,2}(?: \d{3})*(?:[.,]\d+)?"
_DATE_LIKE = r".*\d.*[-/., ].*\d.*"
_TIME_LIKE = r".*\d:\d\d.*"
_NUMERIC_TYPES = ("integer", "decimal(38,9)", "number")
_DAY_OR_MONTH = re.compile(r"\d\d?([-/.])\d\d?\1(\d{4}|\d\d)(?:([ T])\d\d?:\d\d(:\d\d)?(\.\d+)?( ?[AaPp][Mm])?)?")


@dataclass(frozen=True)
class Reading:
    type: str
    #: A regular expression that every value must also match.
    regex: str = ".*"
    format: str | None = None
    #: The value of `source.decimal` under which it is tried.
    decimal: str | None = None


def readings(hints: Hints) -> list[Reading]:
    """The readings that need no example value, the narrowest first."""
    number = f"{_NUMBER}|{_SIGNED}|{_EXPONENT}" + (rf"|{_SPACED}|\+[1-9]\d{{0,6}}" if hints.money else "")
    day = _DATE_LIKE + r"|(?:19|20)\d{6}" if hints.dated else _DATE_LIKE
    return [
        Reading("boolean", r"\pL+"),
        Reading("date", day),
        Reading("timestamp_local", _DATE_LIKE),
        Reading("timestamp", _DATE_LIKE),
        Reading("time", _TIME_LIKE),
        # In any other spelling, a uuid would be served differently from how it was sent.
        Reading("uuid", r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"),
        *(Reading(type_, number, decimal=mark) for type_ in _NUMERIC_TYPES for mark in (None, ".", ",")),
    ]


def day_and_month_readings(example: str) -> list[Reading]:
    """For a value like 01/02/2026, a reading with the day first and one with the month first."""
    match = _DAY_OR_MONTH.fullmatch(example)
    if not match:
        return []
    mark, year, separator, seconds, fraction, am_pm = match.groups()
    if mark == "." and len(year) == 2 and not separator:
        return []  # As likely a version.
    clock = ""
    if separator:
        clock = f"{separator}{'%I' if am_pm else '%H'}:%M"
        clock += ":%S" if seconds else ""
        clock += ".%f" if fraction else ""
        clock += f"{am_pm[:-2]}%p" if am_pm else ""
    year_format = "%Y" if len(year) == 4 else "%y"
    layouts = (mark.join(["%d", "%m", year_format]), mark.join(["%m", "%d", year_format]))
    return [Reading("timestamp_local" if separator else "date", format=layout + clock) for layout in layouts]


def patterns(example: str) -> list[str]:
    """Patterns that an id like this one might follow, the narrowest first. None repeats its digits."""
    runs = re.findall(r"[A-Z]+|[a-z]+|[0-9]+|[-_/.]", example)
    like_an_id = re.search(r"\d", example) or re.fullmatch("[A-Z]{2,3}", example)
    if "".join(runs) != example or len(runs) > 7 or not like_an_id:
        return []

    def pattern(prefix: bool, widths: bool) -> str:
        parts = []
        for index, run in enumerate(runs):
            if not run.isalnum() or (prefix and index == 0 and run.isalpha() and len(run) <= 4 and len(runs) > 1):
                parts.append(run.replace(".", r"\."))
                continue
            letters = "[A-Z]" if run.isupper() else "[a-z]"
            kind = r"\d" if run.isdigit() else letters
            # A counter that is not padded with zeros will grow a digit.
            fixed = widths and (run.isalpha() or run.startswith("0"))
            parts.append(kind + (f"{{{len(run)}}}" if fixed else "+"))
        return "".join(parts)

    if len(runs) == 1:
        return [pattern(False, True)]
    return list(dict.fromkeys(pattern(prefix, widths) for prefix in (True, False) for widths in (True, False)))
