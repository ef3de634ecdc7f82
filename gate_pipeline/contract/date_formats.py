"""The ways of writing a date and time that are understood, as RE2 patterns whose groups name the parts."""

import re

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
#: A column's `format` for a count since 1970, and the digits that turn it into microseconds.
EPOCHS = {"%s": 6, "epoch_s": 6, "epoch_ms": 3, "epoch_us": 0}
#: The formats of bare numbers: those, and a spreadsheet's count of days.
NUMERIC_FORMATS = (*EPOCHS, "excel")

_MONTH = (
    "(?P<name>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_WEEKDAY = "(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?"
_SPACE = r"[\s\p{Zs}]"
_YEAR = r"(?P<year>\d{4})"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_AM_PM = r"(?P<half>[ap])\.?m\.?"
_OFFSET = r"(?P<offset>z|utc|gmt|(?:utc|gmt)[+-]\d\d?(?::\d\d)?|[+-]\d\d(?::?\d\d)?)"
_CLOCK = (
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
    rf"(?:{_SPACE}*{_AM_PM})?(?:{_SPACE}*{_OFFSET})?"
)
_OPTIONAL_CLOCK = rf"(?:(?:t|,?{_SPACE}+(?:at )?){_CLOCK})?"
_OPTIONAL_WEEKDAY = rf"(?:{_WEEKDAY},? +)?"

ISO = rf"{_YEAR}[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_OPTIONAL_CLOCK}"
DATES = (
    ISO,
    rf"(?P<either>\d\d?)[-/.] ?(?P<other>\d\d?)[-/.] ?{_YEAR}{_OPTIONAL_CLOCK}",
    rf"{_OPTIONAL_WEEKDAY}{_DAY}\.?[-/ ]?{_MONTH}\.?,?[-/ ]?{_YEAR}{_OPTIONAL_CLOCK}",
    rf"{_OPTIONAL_WEEKDAY}{_MONTH}\.?[-/ ]+{_DAY}(?:, ?|[-/ ]){_YEAR}{_OPTIONAL_CLOCK}",
    rf"{_YEAR}[-/ ]{_MONTH}[-/ ]{_DAY}{_OPTIONAL_CLOCK}",
    r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)"
    rf"(?:t(?P<hour>\d\d)(?P<minute>\d\d)(?:(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?{_OFFSET}?)?",
)
TIMES = (_CLOCK,)

_SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%R": "%H:%M", "%D": "%m/%d/%y"}
_NUMBERED = {"m": "month", "d": "day", "e": "day", "H": "hour", "I": "hour", "M": "minute", "S": "second"}
_DIRECTIVES = {
    "Y": _YEAR,
    "y": r"(?P<short_year>\d\d)",
    "j": r"(?P<ordinal>\d{3})",
    "b": _MONTH,
    "B": _MONTH,
    "a": _WEEKDAY,
    "A": _WEEKDAY,
    "f": r"(?P<fraction>\d+)",
    "p": _AM_PM,
    "z": _OFFSET,
    "Z": "(?P<offset>utc|gmt|z)",
    "%": "%",
}


_REQUIRED_WITH = {"day": ("month", "name"), "minute": ("hour",), "second": ("minute",), "fraction": ("second",)}


def pattern_for_format(format_: str, kind: str) -> str:
    """A strptime format as a pattern, or a ValueError that says why it cannot be one.

    Arrow's strptime has no %f, and takes 26 for a four-digit year.
    """
    expanded = re.sub(r"%.", lambda match: _SHORTHANDS.get(match[0], match[0]), format_)
    # With nothing between them, 2026111 could be January or November.
    digits = r"\d\d" if re.search(r"%[YymdHIMS]%[YymdHIMS]", expanded) else r"\d\d?"
    pattern = ""
    for token in re.findall(r"%-?.?|\s+|.", expanded):
        if not token.startswith("%"):
            pattern += f"{_SPACE}+" if token.isspace() else re.escape(token)
        elif token[-1] in _NUMBERED:
            pattern += f"(?P<{_NUMBERED[token[-1]]}>{digits})"
        elif len(token) > 1 and token[-1] in _DIRECTIVES:
            pattern += _DIRECTIVES[token[-1]]
        else:
            raise ValueError(f"uses {token}, which is not supported")
    parts = re.findall(r"\(\?P<(\w+)>", pattern)
    if len(parts) != len(set(parts)):
        raise ValueError("gives one part twice")
    if "%I" in expanded.replace("%-", "%") and "half" not in parts:
        raise ValueError("has %I without %p")
    if not set(parts) & ({"hour"} if kind == "time" else {"year", "short_year"}):
        raise ValueError("has no hour" if kind == "time" else "has no year")
    # A slip of case, as in %Y-%M-%d, would otherwise read a month as minutes and serve January.
    for part, needs in _REQUIRED_WITH.items():
        if part in parts and not set(needs) & set(parts):
            raise ValueError(f"has a {part} but no {needs[0]}")
    return pattern
