"""Which cron schedules Dagster can run. Importing it to ask would slow every command, so a test compares the two."""

import re
from calendar import monthrange
from dataclasses import dataclass, field

_ALIASES = ("@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually")
_LEAP_YEAR = 2000


@dataclass(frozen=True)
class _Field:
    title: str
    low: int
    high: int
    #: Other spellings of its values.
    names: dict[str, int] = field(default_factory=dict)

    def value(self, text: str) -> int:
        number = int(text) if re.fullmatch(r"[0-9]{1,9}", text) else None
        number = self.names.get(text if number is None else str(number), number)
        if number is None or not self.low <= number <= self.high:
            raise ValueError(f"'{text}' is no {self.title}")
        return number

    def values(self, item: str) -> set[int]:
        """The values of one item of a list, such as `5`, `mon-fri` or `*/15`."""
        every = range(self.low, self.high + 1)
        if item == "*":
            return set(every)
        match = re.fullmatch(r"(?:\*|(\w+)(?:-(\w+))?)(?:/0*([1-9][0-9]{0,8}))?", item)
        if not match:
            raise ValueError(f"'{item}' is no {self.title}")
        start, end, step = match.groups()
        if not (end or step):
            return {self.value(start)}
        first = self.value(start) if start else self.low
        last = self.high if not end or (self is _DAY and end == "l") else self.value(end)
        if first == last:  # Dagster reads this as the whole cycle.
            return set(every[:: int(step or 1)])
        span = range(first, last + 1) if first < last else [*range(first, self.high + 1), *range(self.low, last + 1)]
        return set(span[:: int(step or 1)])


def _numbered(names: str, first: int) -> dict[str, int]:
    return {name: number for number, name in enumerate(names.split(), first)}


_MINUTE = _Field("minute", 0, 59)
_HOUR = _Field("hour", 0, 23)
_DAY = _Field("day of the month", 1, 31)
_MONTH = _Field("month", 1, 12, _numbered("jan feb mar apr may jun jul aug sep oct nov dec", 1))
_WEEKDAY = _Field("day of the week", 0, 6, _numbered("sun mon tue wed thu fri sat", 0) | {"7": 0})


def cron_problem(text: str) -> str | None:
    """Why Dagster could not run this schedule, or None if it can."""
    if text.lower() in _ALIASES:
        return None
    parts = text.lower().split()
    if len(parts) != 5:
        return "it needs five fields, for the minute, hour, day, month and day of the week"
    minute, hour, day, month, weekday = parts
    try:
        _expand(_MINUTE, minute)
        _expand(_HOUR, hour)
        # L is the last day of the month.
        days = _expand(_DAY, "*" if day == "?" else re.sub(r"(?<![^,])l(?![^,])", "28-31", day))
        months = _expand(_MONTH, month)
        days &= _days_of_weekdays("*" if weekday == "?" else weekday)
    except ValueError as error:
        return str(error)
    if not days:
        return "that day of the month is never that day of the week"
    if min(days) > max(monthrange(_LEAP_YEAR, number)[1] for number in months):
        return "that day never comes in that month"
    return None


def _expand(cron_field: _Field, text: str) -> set[int]:
    if random := re.fullmatch(r"r(?:\(([0-9]+)-([0-9]+)\))?(/0*[1-9][0-9]*)?", text):
        if random[1] and int(random[1]) >= int(random[2]):
            raise ValueError(f"'{text}' is an empty range")
        text = f"{random[1]}-{random[2]}" if random[1] else "*"
    return {value for item in text.split(",") for value in cron_field.values(item)}


def _days_of_weekdays(text: str) -> set[int]:
    """The days of a month that the last field allows. `fri#2` is the second Friday, and `L5` the last."""
    weekly: set[int] = set()
    monthly: set[int] = set()
    days: set[int] = set()
    for item in text.split(","):
        if match := re.fullmatch(r"(\w+|[a-z]{3}-[a-z]{3})#0*([1-5])|l([0-9]+)", item):
            monthly |= _WEEKDAY.values(match[1] or match[3])
            days.update(range(7 * int(match[2]) - 6, 7 * int(match[2]) + 1) if match[2] else range(22, 32))
        elif item != "*":
            weekly |= _expand(_WEEKDAY, item) if item == text else _WEEKDAY.values(item)
    if monthly and weekly - monthly and len(weekly | monthly) < 7:
        raise ValueError("days with # or L cannot be mixed with plain days of the week")
    return days or _DAY.values("*")
