"""Send each row of an appended delivery to the partition of its own time and value."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.builder.parts import Rows
from gate_pipeline.contract.columns import Column
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import UNPARTITIONED, Partition, partitioning_of
from gate_pipeline.contract.periods import Period
from gate_pipeline.intake.arrays import Ints, from_numpy, from_strings, not_null, to_ints

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_NOWHERE = -1


class Router:
    """Places rows by their values and the time of their landing, so that a rebuild places them alike.

    It judges nothing: a row that is too late still goes to its own partition, and `partition.window` fails.
    """

    def __init__(self, contract: Contract, given: str | None, landed_at: datetime) -> None:
        self._partitioning = partitioning_of(contract)
        self._given = self._partitioning.find(given)
        self._span = self._partitioning.span(landed_at)
        self._zone = contract.zone
        self._column = contract.column(contract.partition.column or "") if contract.partition else None

    def place(self, rows: Rows) -> Iterator[tuple[str, Rows]]:
        """The rows of each partition, in their order. The key is empty for rows that have none."""
        if self._span is None:
            yield UNPARTITIONED, rows
            return
        periods, period_places = self._periods(rows)
        values, value_places = self._values(rows)
        places = period_places * len(values) + value_places
        places[(period_places == _NOWHERE) | (value_places == _NOWHERE)] = _NOWHERE
        for place, group in group_rows(rows, places):
            if place == _NOWHERE:
                yield UNPARTITIONED, group
            else:
                period, value = divmod(place, len(values))
                yield Partition(periods[period], self._partitioning.by, values[value]).key, group

    def _periods(self, rows: Rows) -> tuple[list[Period | None], Ints]:
        """Some periods, and for each row the place of its own among them."""
        own = self._given.period if self._given else None
        periods = [own]
        has_default = own is not None or self._partitioning.calendar is None
        places = np.full(len(rows), 0 if has_default else _NOWHERE, np.int64)
        if self._column is None or self._span is None or self._span.period is None:
            return periods, places
        values = rows.batch.rows.column(self._column.name)
        micros = to_micros(values)
        present = not_null(values)
        start, end = self._on_clock(self._span.period.start), self._on_clock(self._span.period.end)
        # Only a row with no time, or from before the first partition, stays in the delivery's own.
        places[present & (micros >= end)] = _NOWHERE
        within = np.flatnonzero(present & (micros >= start) & (micros < end))
        found, ends = self._periods_of(micros[within])
        places[within] = 1 + np.searchsorted(np.array(ends, np.int64), micros[within], side="right")
        return [*periods, *found], places

    def _periods_of(self, micros: Ints) -> tuple[list[Period], list[int]]:
        """The periods in which those times lie, in order, and where each ends."""
        periods: list[Period] = []
        ends: list[int] = []
        if not len(micros):
            return periods, ends
        period, end = self._containing(int(micros.min()))
        if micros.max() < end:  # The usual case needs no sorting.
            return [period], [end]
        ordered = np.sort(micros)
        at = 0
        while at < len(ordered):
            period, end = self._containing(int(ordered[at]))
            periods.append(period)
            ends.append(end)
            at = int(np.searchsorted(ordered, end))
        return periods, ends

    def _containing(self, micros: int) -> tuple[Period, int]:
        calendar = self._partitioning.calendar
        assert calendar and self._column
        moment = _EPOCH + micros * _MICROSECOND
        if self._column.kind == "timestamp":
            period = calendar.containing(moment)
            return period, self._on_clock(period.end)
        # A wall clock cannot tell the hour that repeats from its first time, so both go to the first.
        period = calendar.containing(moment.replace(tzinfo=self._zone).astimezone(UTC))
        if calendar.grain == "hourly":
            hour = timedelta(hours=1) // _MICROSECOND
            return period, micros - micros % hour + hour
        return period, max(self._on_clock(period.end), micros + 1)

    def _on_clock(self, moment: datetime) -> int:
        return on_clock(moment, self._column, self._zone)

    def _values(self, rows: Rows) -> tuple[list[str | None], Ints]:
        """Some values of `partition.by`, and for each row the place of its own among them."""
        by = self._partitioning.by
        if by is None or self._given:  # A row of another value fails `partition.value`, which always blocks.
            return [self._given.value if self._given else None], np.zeros(len(rows), np.int64)
        values = sorted(self._partitioning.values)
        return [*values], places_among(rows.batch.rows.column(by), values)


def to_micros(times: pa.Array) -> Ints:
    """Dates or timestamps in microseconds on their own clock, with null as zero."""
    return to_ints(times.cast(pa.timestamp("us"), safe=False))


def on_clock(moment: datetime, column: Column | None, zone: tzinfo) -> int:
    """An instant in microseconds on the column's own clock."""
    if column and column.kind != "timestamp":
        moment = moment.astimezone(zone).replace(tzinfo=UTC)
    return (moment - _EPOCH) // _MICROSECOND


def places_among(column: pa.Array, values: list[str]) -> Ints:
    """For each row the place of its text among the values, or -1."""
    places = pc.index_in(column, from_strings(values))
    return np.where(not_null(places), to_ints(places), _NOWHERE)


def group_rows(rows: Rows, places: Ints) -> Iterator[tuple[int, Rows]]:
    """The rows of each place, lowest place first."""
    if places.min() == places.max():
        yield int(places[0]), rows
        return
    order = np.argsort(places, kind="stable")
    distinct, starts = np.unique(places[order], return_index=True)
    for place, indices in zip(distinct.tolist(), np.split(order, starts[1:]), strict=True):
        yield place, rows.take(from_numpy(indices))
