"""The ways in which a column might be read. Intake itself says whether a value fits each."""

import re
from dataclasses import dataclass

from gate_pipeline.producer.infer.hints import Hints

# Narrower than what intake accepts. A declared integer may be written 007, +7 or 12E4, but a column
# that holds those is more likely a code, which reading as a number would change.
_NUMBER = r"[-−]?(?:(?:0|[1-9]\d*)(?:[.,'’\x{a0}\x{202f}]\d+)*|[.,]\d+)"
_EXPONENT = r"-?\d(?:\.\d+[eE][+-]?|[eE][+-])\d+"
_SPACED = r"[-+]?[1-9]\d{0,2}(?: \d{3})*(?:[.,]\d+)?"
_DATED = r".*\d.*[-/., ].*\d.*"
_CLOCKED = r".*\d:\d\d.*"
_DAY_OR_MONTH = re.compile(r"\d\d?([-/.])\d\d?\1(\d{4}|\d\d)(?:([ T])\d\d?:\d\d(:\d\d)?(\.\d+)?( ?[AaPp][Mm])?)?")


@dataclass(frozen=True)
class Reading:
    type: str
    #: What every value must also look like.
    looks: str = ".*"
    format: str | None = None
    #: The value of `source.decimal` under which it is tried.
    decimal: str | None = None


def readings(hints: Hints) -> list[Reading]:
    """Those that need no example, the narrowest first."""
    number = "|".join([_NUMBER, _EXPONENT, *[_SPACED] * hints.money])
    day = _DATED + r"|(?:19|20)\d{6}" * hints.dated
    return [
        Reading("boolean", r"\pL+"),
        Reading("date", day),
        Reading("timestamp_local", _DATED),
        Reading("timestamp", _DATED),
        Reading("time", _CLOCKED),
        # In any other spelling, a uuid would be served differently from how it was sent.
        Reading("uuid", r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"),
        *(
            Reading(type_, number, decimal=mark)
            for type_ in ("integer", "decimal(38,9)", "number")
            for mark in (None, ".", ",")
        ),
    ]


def day_and_month_readings(example: str) -> list[Reading]:
    """For a value like 01/02/2026, a reading with the day first and one with the month first."""
    match = _DAY_OR_MONTH.fullmatch(example)
    if not match:
        return []
    mark, year, gap, seconds, fraction, half = match.groups()
    if mark == "." and len(year) == 2 and not gap:
        return []  # As likely a version.
    clock = ""
    if gap:
        clock = f"{gap}{'%I' if half else '%H'}:%M{':%S' * bool(seconds)}{'.%f' * bool(fraction)}"
        clock += f"{half[:-2]}%p" if half else ""
    layouts = (mark.join([*order, "%Y" if len(year) == 4 else "%y"]) for order in (("%d", "%m"), ("%m", "%d")))
    return [Reading("timestamp_local" if gap else "date", format=layout + clock) for layout in layouts]


def patterns(example: str) -> list[str]:
    """Patterns that an id like this one might follow, the narrowest first. None repeats its digits."""
    runs = re.findall(r"[A-Z]+|[a-z]+|[0-9]+|[-_/.]", example)
    if (
        "".join(runs) != example
        or len(runs) > 7
        or not (re.search(r"\d", example) or re.fullmatch("[A-Z]{2,3}", example))
    ):
        return []

    def spelled(prefix: bool, widths: bool) -> str:
        parts = []
        for at, run in enumerate(runs):
            if not run.isalnum() or (prefix and not at and run.isalpha() and len(run) <= 4 and len(runs) > 1):
                parts.append(run.replace(".", r"\."))
                continue
            kind = r"\d" if run.isdigit() else "[A-Z]" if run.isupper() else "[a-z]"
            # A counter that is not padded with zeros will grow a digit.
            fixed = widths and (run.isalpha() or run.startswith("0"))
            parts.append(kind + (f"{{{len(run)}}}" if fixed else "+"))
        return "".join(parts)

    if len(runs) == 1:
        return [spelled(False, True)]
    return list(dict.fromkeys(spelled(prefix, widths) for prefix in (True, False) for widths in (True, False)))
