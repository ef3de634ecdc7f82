"""Decimals and times in Debezium's JSON when it comes without its schema, which alone gives scales and units."""

import pyarrow as pa

from gate_pipeline.contract.columns import Shape
from gate_pipeline.contract.types import arrow_type
from gate_pipeline.intake import arrays
from gate_pipeline.intake.values import datetimes
from gate_pipeline.intake.values.conversion import Converted, Refusals, Style, refuse_all, refuse_where
from gate_pipeline.intake.values.text import from_text
from gate_pipeline.intake.values.zones import DAY

_SCHEMAS = "value.converter.schemas.enable=true"
_BASE64 = r"(?:[A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}(?:[A-Za-z0-9+/]{2}|[A-Za-z0-9+/]=|==)"
#: Far outside the years 1 to 9999, and still safe to count in microseconds.
_MAX_DAYS = 10**7


def from_decimal_text(text: pa.Array, shape: Shape, style: Style) -> Converted:
    """By default a decimal is its unscaled bytes in base64, which can look like a number: 1234 is -2,658,824."""
    reason = (
        f"may be base64, whose scale is not known; set the connector's {_SCHEMAS}, "
        "or its decimal.handling.mode=string and the column's coerce: true"
    )
    return refuse_where(text, arrays.matches(text, _BASE64), reason).map(lambda good: from_text(good, shape, style))


def from_count(text: pa.Array, shape: Shape, style: Style) -> Converted:
    """A date is always in days. The unit of a time follows the precision of its column in the database."""
    if shape.kind != "date":
        other = "" if shape.kind == "time" else ", or the column's format to epoch_ms or epoch_us"
        return refuse_all(
            text, arrow_type(shape), f"is in a unit that is not known; set the connector's {_SCHEMAS}{other}"
        )

    def from_days(days: pa.Array) -> Converted:
        micros = arrays.to_ints(days).clip(-_MAX_DAYS, _MAX_DAYS) * DAY
        return datetimes.from_micros(micros, arrays.not_null(days), False, shape, style, Refusals(len(days)))

    return from_text(text, Shape(type="integer"), style.for_machine_numbers()).map(from_days)
