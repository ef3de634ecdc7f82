"""The values of a query's cursor, in the database's own terms.

A time without a zone is taken as if it were in UTC, whatever the contract's `timezone`, so that it goes back to the
database as it came.
"""

from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import UsageError
from gate_pipeline.intake.names import NameMatcher
from gate_pipeline.intake.values.conversion import Style
from gate_pipeline.intake.values.native import from_arrow

_INSTANT = pa.timestamp("us", "UTC")


class CursorColumn:
    """The highest value that was read is kept as text, which is empty while there is none."""

    def __init__(self, contract: Contract) -> None:
        settings = contract.source.cursor
        column = contract.column(settings.column) if settings else None
        assert settings and column
        self._contract = contract
        self._settings = settings
        self._column = column
        self._is_time = column.kind != "integer"
        self._in_utc = contract.model_copy(update={"timezone": "UTC"})
        #: With another, the feed starts again.
        self.identity = f"{column.name.lower()} {'time' if self._is_time else 'integer'} {settings.start}"

    def bound(self, highest: str) -> int | date | datetime:
        """The value of `$cursor`."""
        if not self._is_time:
            return int(highest or self._settings.start)
        start = datetime.fromisoformat(self._settings.start)
        lookback = timedelta(seconds=self._settings.lookback_seconds)
        if highest and datetime.fromisoformat(highest) - _as_instant(start) > lookback:
            # In whole seconds, since SQLite's date functions drop the rest.
            start = (datetime.fromisoformat(highest) - lookback).replace(microsecond=0)
        return start.date() if self._column.kind == "date" else start

    def highest(self, batches: Iterable[pa.RecordBatch], before: str, now: datetime) -> str:
        """The highest value so far. A time in the future does not count, or one such row would hide all changes."""
        # A time without a zone may be local, or in UTC.
        local = _settled_wall_time(now.astimezone(self._contract.zone))
        found: list[Any] = []
        if before:
            found.append(datetime.fromisoformat(before) if self._is_time else int(before))
        for batch in batches:
            sent = self._sent(batch)
            values = self._values(sent)
            if self._is_time:
                limit = now if getattr(sent.type, "tz", None) else min(now, local)
                values = values.filter(pc.less_equal(values, pa.scalar(limit, _INSTANT)))
            if (value := pc.max(values).as_py()) is not None:
                found.append(value)
        return str(max(found, default=""))

    def require_ordered(self, result: pa.Schema, is_sqlite: bool) -> None:
        """Raise if the database compares the column letter by letter. Only SQLite can be told to compare times."""
        kind = result.field(self._position(result)).type
        if kind in (pa.string(), pa.large_string()) and not (is_sqlite and self._is_time):
            raise UsageError(
                f"The query gives its cursor '{self._column.name}' as text, in whose order it could skip rows. "
                f"Cast it to {'a time' if self._is_time else 'an integer'}, both where it is selected and where it is "
                "compared with $cursor."
            )

    def rows_after(self, batch: pa.RecordBatch, highest: str, compare: Callable[..., pa.Array]) -> pa.RecordBatch:
        """The rows whose value compares so with the next `$cursor`."""
        bound = self.bound(highest)
        limit = pa.scalar(bound) if isinstance(bound, int) else pa.scalar(_as_instant(bound), _INSTANT)
        return batch.filter(compare(self._values(self._sent(batch)), limit))

    def _sent(self, batch: pa.RecordBatch) -> pa.Array:
        return batch.column(self._position(batch.schema))

    def _position(self, result: pa.Schema) -> int:
        names = NameMatcher(self._contract.columns)
        for position, name in enumerate(result.names):
            if names.declared(name) == self._column.name:
                return position
        raise UsageError(f"The query does not give '{self._column.name}', which is its cursor. Select that column.")

    def _values(self, sent: pa.Array) -> pa.Array:
        """Integers or instants, and null for a value that is not of the column's type."""
        values = from_arrow(sent, self._column, Style(self._in_utc)).values
        return values.cast(pa.timestamp("us")).cast(_INSTANT) if self._is_time else values


def _settled_wall_time(now: datetime) -> datetime:
    """A time that the local clock will not go back behind. In an hour that it will repeat, that is an hour ago."""
    return now.astimezone(UTC) + (now.replace(fold=1).utcoffset() or timedelta())


def _as_instant(value: date) -> datetime:
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
