"""The hours, days, weeks or months by which a dataset is partitioned, in the contract's zone."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import get_args

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.scalars import Weekday
from gate_pipeline.errors import UsageError

KEY_FORMATS = {"hourly": "%Y-%m-%d-%H:%M", "daily": "%Y-%m-%d", "weekly": "%Y-%m-%d", "monthly": "%Y-%m"}
_KEY = re.compile(r"(\d{4})-(\d\d)(?:-(\d\d)(?:[-T ](\d\d)(?::00){0,2}([+-]\d\d:?\d\d)?)?)?", re.ASCII)
_WEEKDAYS = get_args(Weekday)


@dataclass(frozen=True, order=True)
class Period:
    """One span of a calendar. Keys sort in time order. `start` and `end` are in UTC, and `end` is exclusive."""

    key: str
    start: datetime
    end: datetime


class Calendar:
    """The periods of a contract that is partitioned by time. Weeks begin on the weekday of `partition.start`."""

    def __init__(self, contract: Contract) -> None:
        spec = contract.partition
        assert spec and spec.grain and spec.start
        # Not the contract itself, which a cache that holds this calendar would then keep alive.
        self._name = contract.name
        self._freshness = contract.freshness
        self._spec = spec
        self.zone = contract.zone
        self.grain = spec.grain
        self._grain_phrase = f"{'an' if self.grain == 'hourly' else 'a'} {self.grain} partition"
        self._anchor = self._parse_instant(spec.start).astimezone(self.zone).date()
        self.first = self._starting_at(spec.start, allow_short_key=True)
        self.last = self._last_within(spec.end) if spec.end else None

    def containing(self, moment: datetime) -> Period:
        local = moment.astimezone(self.zone)
        if self.grain == "hourly":
            local = local.replace(minute=0, second=0, microsecond=0)
            start = local.astimezone(UTC)
            # The hour that repeats when clocks go back carries its offset, as Dagster writes it.
            suffix = local.strftime("%z") if local.fold else ""
            return Period(local.strftime(KEY_FORMATS["hourly"]) + suffix, start, start + timedelta(hours=1))
        day = local.date()
        if self.grain == "monthly":
            day = day.replace(day=1)
            following = (day + timedelta(days=31)).replace(day=1)
        elif self.grain == "weekly":
            day -= timedelta(days=(day - self._anchor).days % 7)
            following = day + timedelta(days=7)
        else:
            following = day + timedelta(days=1)
        return Period(day.strftime(KEY_FORMATS[self.grain]), self.midnight(day), self.midnight(following))

    def midnight(self, day: date) -> datetime:
        return datetime.combine(day, time(), self.zone).astimezone(UTC)

    def day(self, period: Period) -> date:
        return period.start.astimezone(self.zone).date()

    def previous(self, period: Period) -> Period:
        return self.containing(period.start - timedelta(seconds=1))

    def parse(self, key: str, now: datetime | None = None) -> Period:
        """The partition that a user's text names. With `now`, it must have begun."""
        named = self._starting_at(key)
        if not self.holds(named):
            span = f"from {self.first.key}" + (f" to {self.last.key}" if self.last else " on")
            raise UsageError(f"{self._name} has no partition {named.key}: they run {span}.")
        if now and named.start > now:
            raise UsageError(f"{named.key} has not begun. The open partition is {self.containing(now).key}.")
        return named

    def find(self, key: str) -> Period:
        """The period of a key in the ledger, even if `start` or `end` has moved past it."""
        return self.containing(self._parse_instant(key))

    def holds(self, period: Period) -> bool:
        return self.first <= period and (self.last is None or period <= self.last)

    def covers(self, other: "Calendar") -> bool:
        """Whether it spans all the time that the other does."""
        ends_in_time = self.last is None or (other.last is not None and other.last.end <= self.last.end)
        return self.first.start <= other.first.start and ends_in_time

    def between(self, first: str | None, last: str | None, now: datetime) -> list[Period]:
        """Every partition from `first` through `last` that has begun. Either end may be left open."""
        start = self.containing(self._parse_instant(first)) if first else self.first
        stop = self._last_within(last) if last else self.containing(now)
        if first and last and start > stop:
            raise UsageError(f"The range runs backwards: {first} is after {last}.")
        return list(self._walk(max(start, self.first), min(stop, self.containing(now), self.last or stop)))

    def overlapping(self, span: Period) -> list[Period]:
        """The partitions that share time with a span, which may be of another calendar."""
        last = self.containing(span.end - timedelta(seconds=1))
        return [period for period in self._walk(self.containing(span.start), last) if self.holds(period)]

    def newest_complete(self, now: datetime) -> Period | None:
        previous = self.previous(self.containing(now))
        return previous if self.holds(previous) else None

    def expected(self, period: Period) -> bool:
        """Whether a delivery is owed for the partition, going by `days` and `except`."""
        day = self.day(period)
        return day not in self._spec.except_ and _WEEKDAYS[day.weekday()] in (self._spec.days or _WEEKDAYS)

    def due(self, period: Period) -> datetime | None:
        """When the partition should be served, or None if it is not owed or the contract promises no time."""
        freshness = self._freshness
        if freshness is None or not self.expected(period):
            return None
        if freshness.available_by:
            day = period.end.astimezone(self.zone).date()
            clock = time.fromisoformat(freshness.available_by)
            moments = (datetime.combine(day + timedelta(days=n), clock, self.zone) for n in (0, 1))
            return next(moment for moment in moments if moment >= period.end).astimezone(UTC)
        return period.end + timedelta(hours=freshness.sla_hours) if freshness.sla_hours else None

    def _walk(self, period: Period, stop: Period) -> Iterator[Period]:
        while period <= stop:
            yield period
            period = self.containing(period.end)

    def _parse_instant(self, text: str) -> datetime:
        match = _KEY.fullmatch(text.strip())
        try:
            if not match or not "1700" < match[1] < "9000":
                raise ValueError(text)
            stamp = f"{match[1]}-{match[2]}-{match[3] or '01'}T{match[4] or '00'}:00{match[5] or ''}"
            moment = datetime.fromisoformat(stamp)
        except ValueError:
            raise self._not_a_key(text) from None
        instant = (moment if moment.tzinfo else moment.replace(tzinfo=self.zone)).astimezone(UTC)
        if match[4] and not moment.tzinfo and instant.astimezone(self.zone).hour != moment.hour:
            following = instant.astimezone(self.zone).strftime(KEY_FORMATS["hourly"])
            raise UsageError(f"Clocks in {self.zone} skip {text}. The next hour is {following}.")
        return instant

    def _starting_at(self, text: str, allow_short_key: bool = False) -> Period:
        moment = self._parse_instant(text)
        period = self.containing(moment)
        if not allow_short_key and len(text.strip()) < {"hourly": 13, "monthly": 7}.get(self.grain, 10):
            raise self._not_a_key(text)
        if period.start != moment:
            raise UsageError(f"{text} is not the start of {self._grain_phrase}. It lies in {period.key}.")
        return period

    def _last_within(self, text: str) -> Period:
        """The last partition that a month, a day or an hour reaches into."""
        moment = self._parse_instant(text)
        day = moment.astimezone(self.zone).date()
        length = len(text.strip())
        if length <= 10:
            after = (day + timedelta(days=31)).replace(day=1) if length == 7 else day + timedelta(days=1)
            moment = self.midnight(after) - timedelta(seconds=1)
        return self.containing(moment)

    def _not_a_key(self, text: str) -> UsageError:
        example = datetime(2026, 10, 1, 13).strftime(KEY_FORMATS[self.grain])
        return UsageError(f"'{text}' is not {self._grain_phrase}. Write it like {example}.")


def end_of_day(contract: Contract, day: date) -> datetime:
    """The first instant after that day, in the contract's zone."""
    return datetime.combine(day + timedelta(days=1), time(), contract.zone).astimezone(UTC)
