"""The column types, their aliases, and how each is stored."""

import math
import re
from datetime import UTC, date, datetime, time
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

import pyarrow as pa

from gate_pipeline.contract.scalars import is_number
from gate_pipeline.errors import did_you_mean

if TYPE_CHECKING:
    from gate_pipeline.contract.columns import Shape

# Delta readers cannot read TIME, UUID or fixed-width columns, so those are stored as text and bytes.
_ARROW_TYPES = {
    "string": pa.string(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_local": pa.timestamp("us"),
    "time": pa.string(),
    "uuid": pa.string(),
    "binary": pa.binary(),
    "fixed": pa.binary(),
    "object": pa.string(),
}
NUMERIC = frozenset({"integer", "number", "decimal"})
TEMPORAL = frozenset({"date", "timestamp", "timestamp_local"})
NESTED = frozenset({"struct", "list", "map"})
KINDS = frozenset(_ARROW_TYPES) | NUMERIC | NESTED

_ALIASES = {
    alias: kind
    for kind, aliases in {
        "string": "str text varchar char utf8",
        "integer": "int long bigint smallint tinyint short int16 int32 int64",
        "number": "float double real float32 float64",
        "decimal": "numeric",
        "boolean": "bool",
        "timestamp": "datetime timestamptz timestamp_tz",
        "timestamp_local": "timestamp_ntz",
        "binary": "bytes blob",
        "object": "json",
        "struct": "record",
        "list": "array",
    }.items()
    for alias in aliases.split()
}

Value = str | int | float | bool | Decimal | date | datetime


def canonical_type(text: str) -> str:
    """The one spelling of a type, or a ValueError that says what is wrong."""
    match = re.fullmatch(r"\s*(\w+)\s*(?:\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\))?\s*", text.lower())
    word = match[1] if match else text
    kind = _ALIASES.get(word, word)
    if not match or kind not in KINDS:
        raise ValueError(f"'{text}' is not a type.{did_you_mean(word, sorted(KINDS))}")
    size, scale = match[2], match[3]
    if kind == "decimal":
        if not size or not 1 <= int(size) <= 38 or int(scale or 0) > int(size):
            raise ValueError(f"'{text}' needs a precision of 1 to 38 digits and a scale no larger, like decimal(12,2).")
        return f"decimal({int(size)},{int(scale or 0)})"
    if kind == "fixed":
        if not size or scale or not int(size):
            raise ValueError(f"'{text}' needs a length in bytes, like fixed(16).")
        return f"fixed({int(size)})"
    if size:
        raise ValueError(f"'{text}' takes no size. Write '{kind}', and limit a length with max_length.")
    return kind


def arrow_type(shape: "Shape") -> pa.DataType:
    if shape.kind in _ARROW_TYPES:
        return _ARROW_TYPES[shape.kind]
    if shape.kind == "decimal":
        return pa.decimal128(*shape.sizes)
    children = {name: arrow_type(child) for name, child in shape.children()}
    if shape.kind == "list":
        return pa.list_(pa.field("element", children["items"]))
    if shape.kind == "map":
        return pa.map_(children["keys"], children["values"])
    return pa.struct(children.items())


def parse_literal(text: str, kind: str, zone: ZoneInfo) -> Value:
    """A bound or an enum entry as a value of its column's type, or a ValueError."""
    try:
        return _parse_literal(text, kind, zone)
    except (ValueError, KeyError, InvalidOperation, OverflowError):
        raise ValueError(f"'{text}' is not a value of type {kind}.") from None


def _parse_literal(text: str, kind: str, zone: ZoneInfo) -> Value:
    if kind in NUMERIC:
        number = Decimal(text)
        if not is_number(text) or math.isinf(number):
            raise ValueError(text)
        if kind == "number":
            return float(number)
        if len(f"{number:f}") > 40:
            raise ValueError(text)
        return number
    if kind == "boolean":
        return {"true": True, "false": False}[text.lower()]
    if kind == "date":
        return date.fromisoformat(text)
    if kind == "time":
        clock = time.fromisoformat(text)
        if clock.tzinfo:
            raise ValueError(text)
        return clock.isoformat()
    if kind == "timestamp":
        moment = datetime.fromisoformat(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)
    if kind == "timestamp_local":
        moment = datetime.fromisoformat(text)
        if moment.tzinfo:
            raise ValueError(text)
        return moment
    return text.lower() if kind == "uuid" else text
