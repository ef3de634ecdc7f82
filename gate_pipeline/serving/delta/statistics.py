"""A served file's statistics for the Delta log, by which readers skip files.

They come from the footer of the audited file. A bound may be wider than the values, or absent, but never narrower.
"""

import json
import math
from collections.abc import Collection, Iterable
from datetime import date, datetime, timedelta
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gate_pipeline.serving.footers import column_statistics

#: Some readers take every JSON number for a double, which keeps this many digits.
_DECIMAL_DIGITS = 15
_EPOCH = datetime.combine(date(1970, 1, 1), datetime.min.time())

#: A minimum and a maximum, as JSON.
Bounds = tuple[str, str]


def file_statistics(footer: pq.FileMetaData, columns: Collection[str]) -> str:
    """The `stats` of a file's add action: its rows, and what its footer says of these columns."""
    minimums, maximums, nulls = {}, {}, {}
    for field, null_count, found in column_statistics(footer, columns):
        nulls[field.name] = str(null_count)
        if found and (bounds := _as_json(field.type, *found)):
            minimums[field.name], maximums[field.name] = bounds
    described = {"minValues": minimums, "maxValues": maximums, "nullCount": nulls}
    members = {name: _object(values.items()) for name, values in described.items() if nulls}
    return _object([("numRecords", str(footer.num_rows)), *members.items()])


def only_columns(statistics: str, columns: Collection[str]) -> str:
    """A file's `stats` without what they say of any other column."""
    members = []
    for name, value in json.loads(statistics, parse_float=Decimal).items():
        if isinstance(value, dict):
            members.append((name, _object((key, _scalar(each)) for key, each in value.items() if key in columns)))
        else:
            members.append((name, _scalar(value)))
    return _object(members)


def _object(members: Iterable[tuple[str, str]]) -> str:
    """A JSON object of values that are JSON already. The json module cannot write a decimal as a number."""
    return "{" + ",".join(f"{json.dumps(name)}:{value}" for name, value in members) + "}"


def _scalar(value: object) -> str:
    return f"{value:f}" if isinstance(value, Decimal) else json.dumps(value)


def _as_json(kind: pa.DataType, low: Any, high: Any) -> Bounds | None:
    if pa.types.is_decimal(kind):
        return _decimal_bounds(low, high, kind)
    if pa.types.is_float64(kind) and not (math.isfinite(low) and math.isfinite(high)):
        return None
    try:
        if pa.types.is_date32(kind):
            return _day(low), _day(high)
        if pa.types.is_timestamp(kind):
            # The log has milliseconds. Not every reader allows for a maximum that was cut short.
            return _moment(low // 1000, kind), _moment(-(-high // 1000), kind)
    except OverflowError:  # After the year 9999.
        return None
    return json.dumps(low), json.dumps(high)


def _decimal_bounds(low: Decimal, high: Decimal, kind: pa.Decimal128Type) -> Bounds | None:
    low = Context(_DECIMAL_DIGITS, ROUND_FLOOR).plus(low)
    high = Context(_DECIMAL_DIGITS, ROUND_CEILING).plus(high)
    fits = max(low.copy_abs(), high.copy_abs()) < 10 ** (kind.precision - kind.scale)
    return (_scalar(low), _scalar(high)) if fits else None


def _day(days: int) -> str:
    return json.dumps((_EPOCH + timedelta(days=days)).date().isoformat())


def _moment(milliseconds: int, kind: pa.TimestampType) -> str:
    moment = _EPOCH + timedelta(milliseconds=milliseconds)
    return json.dumps(moment.isoformat(timespec="milliseconds") + ("Z" if kind.tz else ""))
