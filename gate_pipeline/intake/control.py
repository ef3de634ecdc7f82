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
        _distinct(list(names.items()))
        return pa.table({name: _column(name, [record.get(name) for record in records]) for name in names})
    except json.JSONDecodeError as error:
        raise ControlError(f"it is not valid JSON at line {error.lineno}") from None
    except (UnicodeError, csv.Error, RecursionError):
        raise ControlError("it is neither plain JSON nor CSV in UTF-8") from None


def _json(text: str) -> list[Any]:
    decoder = json.JSONDecoder(parse_float=_number, parse_int=_number, object_pairs_hook=_distinct)
    records, at = [], 0
    while at < len(text):
        value, at = decoder.raw_decode(text, at)
        records += value if isinstance(value, list) else [value]
        at = len(text) - len(text[at:].lstrip())
    return records


def _number(text: str) -> Decimal:
    number = Decimal(text) if len(text) < 50 and not re.search(r"[eE][-+]?\d{4}", text) else None
    if number is None or abs(number.adjusted()) > 37:
        raise ControlError("it holds a number of more than 38 digits")
    return Decimal(f"{number:f}")  # 1e3 has a negative scale, which Parquet cannot store.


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


def _column(name: str, values: list[Any]) -> pa.Array:
    given = [value for value in values if value is not None]
    if not given:
        return pa.array(values, pa.string())
    if all(isinstance(value, Decimal) or (isinstance(value, str) and _NUMBER.fullmatch(value)) for value in given):
        values = [None if value is None else Decimal(value) for value in values]
    try:
        array = pa.array(values)
        return array.cast(pa.decimal128(38, array.type.scale)) if pa.types.is_decimal(array.type) else array
    except (pa.ArrowException, TypeError):
        raise ControlError(f"'{name}' mixes values of different types, or has more than 38 digits") from None
