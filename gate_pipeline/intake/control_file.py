"""The producer's control file as a small table, with every number exact."""

import csv
import io
import json
import re
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa

from gate_pipeline.common.transient import transient_cause

_MAX_BYTES = 16 << 20
_NOT_BLANK = re.compile(r"\S")
# No leading zeros: `007` is an id. Money often comes as text, so text counts too.
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,27})(\.\d{1,10})?", re.ASCII)


class ControlError(ValueError):
    """The control file cannot be read."""


def read_control(path: Path) -> pa.Table:
    """Read a control file: a JSON object, an array or lines of objects, or CSV with a header."""
    if path.stat().st_size > _MAX_BYTES:
        raise ControlError(f"it is larger than {_MAX_BYTES >> 20} MiB")
    content = path.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content)).strip()
        records = _json_records(text) if text.startswith(("{", "[")) else _csv_records(text)
        if not records or not all(isinstance(record, dict) and record for record in records):
            raise ControlError("it holds no records")
        names = dict.fromkeys(name for record in records for name in record)
        _record(list(names.items()))
        if len(names) * len(records) > _MAX_BYTES:
            raise ControlError("its records have too many different names")
        return pa.table({name: _to_array(name, [record.get(name) for record in records]) for name in names})
    except json.JSONDecodeError as error:
        raise ControlError(f"it is not valid JSON at line {error.lineno}") from None
    except (UnicodeError, csv.Error, RecursionError):
        raise ControlError("it is neither plain JSON nor CSV in UTF-8") from None


def _json_records(text: str) -> list[Any]:
    decoder = json.JSONDecoder(parse_float=_parse_number, parse_int=_parse_number, object_pairs_hook=_record)
    records = []
    position = 0
    while position < len(text):
        value, position = decoder.raw_decode(text, position)
        records += value if isinstance(value, list) else [value]
        following = _NOT_BLANK.search(text, position)
        position = following.start() if following else len(text)
    return records


def _parse_number(text: str) -> Decimal:
    number = Decimal(text) if len(text) < 50 and not re.search(r"[eE][-+]?\d{4}", text) else None
    if number is None or abs(number.adjusted()) > 37:
        raise ControlError("it holds a number of more than 38 digits")
    return Decimal(f"{number:f}")  # 1e3 has a negative scale, which Parquet cannot store.


def _record(pairs: list[tuple[str, Any]]) -> dict[str, Any] | None:
    if len({name.lower() for name, _ in pairs}) < len(pairs):
        raise ControlError("it gives a name twice")
    return dict(pairs) or None


def _csv_records(text: str) -> list[Any]:
    delimiter = max(",;\t|", key=text.partition("\n")[0].count)
    reader = filter(None, csv.reader(io.StringIO(text), delimiter=delimiter, strict=True))
    header = next(reader, [])
    rows = list(reader)
    if any(len(row) != len(header) for row in rows):
        raise ControlError("a row has more or fewer fields than the header")
    return [
        _record([(name.strip(), cell.strip() or None) for name, cell in zip(header, row, strict=True)]) for row in rows
    ]


def _to_array(name: str, values: list[Any]) -> pa.Array:
    given = [value for value in values if value is not None]
    if not given:
        return pa.array(values, pa.string())
    if all(isinstance(value, Decimal) or (isinstance(value, str) and _NUMBER.fullmatch(value)) for value in given):
        values = [None if value is None else Decimal(value) for value in values]
    try:
        array = pa.array(values)
        return array.cast(pa.decimal128(38, array.type.scale)) if pa.types.is_decimal(array.type) else array
    except (pa.ArrowException, TypeError) as error:
        if transient_cause(error):
            raise
        raise ControlError(f"'{name}' mixes values of different types, or has more than 38 digits") from None
