"""The producer's control file as a small table, with every number exact."""

import csv
import io
import json
import re
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa

_MOST_BYTES = 16 << 20
# No leading zeros: `007` is an id. Money often comes as text, so text counts too.
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,27})(\.\d{1,10})?", re.ASCII)


class ControlError(ValueError):
    """The control file cannot be read."""


def read_control(path: Path) -> pa.Table:
    """A JSON object, an array or lines of objects, or CSV with a header."""
    if path.stat().st_size > _MOST_BYTES:
        raise ControlError(f"it is larger than {_MOST_BYTES >> 20} MiB")
    content = path.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content)).strip()
        records = _json(text) if text.startswith(("{", "[")) else _csv(text)
        if not records or not all(isinstance(record, dict) and record for record in records):
            raise ControlError("it holds no records")
        names = dict.fromkeys(name for record in records for name in record)
        return pa.table({name: _column([record.get(name) for record in records]) for name in names})
    except json.JSONDecodeError as error:
        raise ControlError(f"it is not valid JSON at line {error.lineno}") from None
    except (UnicodeError, csv.Error, RecursionError, OverflowError, pa.ArrowException):
        raise ControlError("it is neither plain JSON nor CSV in UTF-8") from None


def _json(text: str) -> list[Any]:
    decoder = json.JSONDecoder(parse_float=Decimal, object_pairs_hook=_distinct)
    records, at = [], 0
    while at < len(text):
        value, at = decoder.raw_decode(text, at)
        records += value if isinstance(value, list) else [value]
        at = len(text) - len(text[at:].lstrip())
    return records


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any] | None:
    if len({name.lower() for name, _ in pairs}) < len(pairs):
        raise ControlError("it gives a name twice")
    return dict(pairs) or None


def _csv(text: str) -> list[Any]:
    delimiter = max(",;\t|", key=text.partition("\n")[0].count)
    header, *rows = [row for row in csv.reader(io.StringIO(text), delimiter=delimiter, strict=True) if row] or [[]]
    if any(len(row) != len(header) for row in rows):
        raise ControlError("a row has more or fewer fields than the header")
    return [
        _distinct([(name.strip(), cell.strip() or None) for name, cell in zip(header, row, strict=True)])
        for row in rows
    ]


def _column(values: list[Any]) -> pa.Array:
    if all(value is None or (isinstance(value, str) and _NUMBER.fullmatch(value)) for value in values):
        values = [value and Decimal(value) for value in values]
    array = pa.array(values)
    if pa.types.is_null(array.type):
        return array.cast(pa.string())
    # 1e3 has a negative scale, which Parquet cannot store.
    return array.cast(pa.decimal128(38, max(array.type.scale, 0))) if pa.types.is_decimal(array.type) else array
