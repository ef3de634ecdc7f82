"""Partition keys and the spans of time that they stand for, in the contract's zone."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import get_args

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.scalars import Weekday
from gate_pipeline.errors import UsageError

#: The key of the one slice of an unpartitioned dataset.
UNPARTITIONED = ""

KEY_FORMATS = {"hourly": "%Y-%m-%d-%H:%M", "daily": "%Y-%m-%d", "weekly": "%Y-%m-%d", "monthly": "%Y-%m"}
_KEY = re.compile(r"(\d{4})-(\d\d)(?:-(\d\d)(?:[-T ](\d\d)(?::00){0,2}([+-]\d\d:?\d\d)?)?)?", re.ASCII)
_WEEKDAYS = get_args(Weekday)


@dataclass(frozen=True, order=True)
class Partition:
    """One partition. Keys sort in time order. `start` and `end` are in UTC, and `end` is exclusive."""

    key: str
    start: datetime
    end: datetime


class Calendar:
    """The partitions of a partitioned contract. Weeks begin on the weekday of `partition.start`."""

    def __init__(self, contract: Contract) -> None:
        if contract.partition is None:
            raise UsageError(f"{contract.name} has no partitions. Leave out the partition or the range.")
        self._contract = contract
        self._spec = contract.partition
        self.zone = contract.zone
        self.grain = self._spec.grain
        self._grain_phrase = f"{'an' if self.grain == 'hourly' else 'a'} {self.grain} partition"
        self._anchor = self._parse_instant(self._spec.start).astimezone(self.zone).date()
        self.first = self._starting_at(self._spec.start, allow_short_key=True)
        self.last = self._last_within(self._spec.end) if self._spec.end else None

    def containing(self, moment: datetime) -> Partition:
        local = moment.astimezone(self.zone)
        if self.grain == "hourly":
            local = local.replace(minute=0, second=0, microsecond=0)
            start = local.astimezone(UTC)
            # The hour that repeats when clocks go back carries its offset, as Dagster writes it.
            suffix = local.strftime("%z") if local.fold else ""
            return Partition(local.strftime(KEY_FORMATS["hourly"]) + suffix, start, start + timedelta(hours=1))
        day = local.date()
        if self.grain == "monthly":
            day = day.replace(day=1)
            following = (day + timedelta(days=31)).replace(day=1)
        elif self.grain == "weekly":
            day -= timedelta(days=(day - self._anchor).days % 7)
            following = day + timedelta(days=7)
        else:
            following = day + timedelta(days=1)
        return Partition(day.strftime(KEY_FORMATS[self.grain]), self.midnight(day), self.midnight(following))

    def midnight(self, day: date) -> datetime:
        return datetime.combine(day, time(), self.zone).astimezone(UTC)

    def day(self, partition: Partition) -> date:
        return partition.start.astimezone(self.zone).date()

    def previous(self, partition: Partition) -> Partition:
        return self.containing(partition.start - timedelta(seconds=1))

    def partition(self, key: str, now: datetime | None = None) -> Partition:
        """The partition that a user's text names. With `now`, it must have begun."""
        named = self._starting_at(key)
        if not self.holds(named):
            span = f"from {self.first.key}" + (f" to {self.last.key}" if self.last else " on")
            raise UsageError(f"{self._contract.name} has no partition {named.key}: they run {span}.")
        if now and named.start > now:
            raise UsageError(f"{named.key} has not begun. The open partition is {self.containing(now).key}.")
        return named

    def holds(self, partition: Partition) -> bool:
        return self.first <= partition and (self.last is None or partition <= self.last)

    def between(self, first: str | None, last: str | None, now: datetime) -> list[Partition]:
        """Every partition from `first` through `last` that has begun. Either end may be left open."""
        start = self.containing(self._parse_instant(first)) if first else self.first
        stop = self._last_within(last) if last else self.containing(now)
        if first and last and start > stop:
            raise UsageError(f"The range runs backwards: {first} is after {last}.")
        return list(self._walk(max(start, self.first), min(stop, self.containing(now), self.last or stop)))

    def overlapping(self, span: Partition) -> list[Partition]:
        """The partitions that share time with a span, which may be of another calendar."""
        last = self.containing(span.end - timedelta(seconds=1))
        return [partition for partition in self._walk(self.containing(span.start), last) if self.holds(partition)]

    def newest_complete(self, now: datetime) -> Partition | None:
        previous = self.previous(self.containing(now))
        return previous if self.holds(previous) else None

    def expected(self, partition: Partition) -> bool:
        """Whether a delivery is owed for the partition, going by `days` and `except`."""
        day = self.day(partition)
        return day not in self._spec.except_ and _WEEKDAYS[day.weekday()] in (self._spec.days or _WEEKDAYS)

    def due(self, partition: Partition) -> datetime | None:
        """When the partition should be served, or None if it is not owed or the contract promises no time."""
        freshness = self._contract.freshness
        if freshness is None or not self.expected(partition):
            return None
        if freshness.available_by:
            day = partition.end.astimezone(self.zone).date()
            clock = time.fromisoformat(freshness.available_by)
            moments = (datetime.combine(day + timedelta(days=n), clock, self.zone) for n in (0, 1))
            return next(moment for moment in moments if moment >= partition.end).astimezone(UTC)
        return partition.end + timedelta(hours=freshness.sla_hours) if freshness.sla_hours else None

    def _walk(self, partition: Partition, stop: Partition) -> Iterator[Partition]:
        while partition <= stop:
            yield partition
            partition = self.containing(partition.end)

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

    def _starting_at(self, text: str, allow_short_key: bool = False) -> Partition:
        moment = self._parse_instant(text)
        partition = self.containing(moment)
        if not allow_short_key and len(text.strip()) < {"hourly": 13, "monthly": 7}.get(self.grain, 10):
            raise self._not_a_key(text)
        if partition.start != moment:
            raise UsageError(f"{text} is not the start of {self._grain_phrase}. It lies in {partition.key}.")
        return partition

    def _last_within(self, text: str) -> Partition:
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


def partition_key(contract: Contract, text: str | None, now: datetime | None = None) -> str:
    """The key that a user's text names: WHOLE for an unpartitioned dataset."""
    if text:
        return Calendar(contract).partition(text, now).key
    if contract.partition:
        example = Calendar(contract).first.key
        raise UsageError(f"{contract.name} is partitioned. Say which one, like --partition {example}.")
    return UNPARTITIONED


def span_of(contract: Contract, key: str | None) -> Partition | None:
    """The span of a key that is already in the ledger, even if `start` or `end` has moved past it."""
    if not key or contract.partition is None:
        return None
    calendar = Calendar(contract)
    return calendar.containing(calendar._parse_instant(key))


def end_of_day(contract: Contract, day: date) -> datetime:
    """The first instant after that day, in the contract's zone."""
    return datetime.combine(day + timedelta(days=1), time(), contract.zone).astimezone(UTC)
