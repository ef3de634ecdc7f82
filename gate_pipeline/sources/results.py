"""What a user's function returns or yields, as data to land."""

import dataclasses
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import MissingDelivery, UsageError
from gate_pipeline.files.locations import Location
from gate_pipeline.sources.column_errors import translate_column_errors
from gate_pipeline.sources.frames import is_frame, write_frame
from gate_pipeline.sources.paths import Data
from gate_pipeline.sources.python_values import from_python

_CONTAINERS = (list, tuple, set, dict, bytearray, np.ndarray)
_ACCEPTED = "Return a frame or paths, or return or yield records or pages of bytes."


def data_of(contract: Contract, result: Any, folder: Path) -> Data:
    """A frame or paths. Pages, and frames that come one by one, are written to `folder`."""
    result = _collected(result)
    if is_frame(result):
        return result
    if result is None:
        raise UsageError(f"The function returned nothing. {_ACCEPTED}")
    if isinstance(result, Mapping):
        raise UsageError("The function returned one dict. Return a list of records, or make a frame of its columns.")
    items = _flatten(result)
    try:
        first = next(items)
    except StopIteration:
        # No rows by accident must not replace what is served.
        advice = "to deliver no rows, return an empty frame and set volume.min_rows: 0"
        raise MissingDelivery(f"the function gave nothing; {advice}") from None
    kind = _kind_of(first)
    alike = _require_kind(kind, chain([first], items))
    if kind == "records":
        return _frame_of(map(_as_mapping, alike))
    if kind == "pages of bytes":
        return [_write_page(page, folder / f"page-{number:06}") for number, page in enumerate(alike, 1)]
    if kind == "frames":
        return [write_frame(contract, frame, folder / f"{number:06}").path for number, frame in enumerate(alike, 1)]
    return list(alike)


def _collected(value: Any) -> Any:
    polars = sys.modules.get("polars")
    return value.collect() if polars and isinstance(value, polars.LazyFrame) else value


def _flatten(result: Any) -> Iterator[Any]:
    """Each item of a result. A list among them, such as one page of records, gives its own items."""
    if _kind_of(result) or not isinstance(result, Iterable):
        yield result
        return
    for item in result:
        yield from item if isinstance(item, list) else [_collected(item)]


def _kind_of(item: Any) -> str | None:
    if isinstance(item, bytes | bytearray | memoryview):
        return "pages of bytes"
    if isinstance(item, str | os.PathLike | Location):
        return "paths"
    if is_frame(item):
        return "frames"
    if isinstance(item, Mapping | BaseModel) or dataclasses.is_dataclass(item):
        return "records"
    return None


def _require_kind(kind: str | None, items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        found = _kind_of(item)
        if found is None:
            raise UsageError(f"The function gave a value of the class {type(item).__name__}. {_ACCEPTED}")
        if found != kind:
            raise UsageError(f"The function gave both {kind} and {found}. Give one kind.")
        yield item


def _as_mapping(record: Any) -> Mapping[Any, Any]:
    if isinstance(record, BaseModel):
        return record.model_dump()
    return record if isinstance(record, Mapping) else dataclasses.asdict(record)


def _frame_of(records: Iterable[Mapping[Any, Any]]) -> pa.Table:
    """The records as a frame, with a column for each key that any of them has. No value changes its type."""
    columns: dict[Any, list[Any]] = {}
    # Copied at once, as a generator may yield the same dict, or the same list in it, again with other values.
    for count, record in enumerate(records):
        for name in record:
            if name not in columns:
                columns[name] = [None] * count
        for name, values in columns.items():
            value = record.get(name)
            values.append(deepcopy(value) if isinstance(value, _CONTAINERS) else value)
    if not columns:
        raise UsageError("The function's records have no keys. Give each the columns to deliver.")
    arrays = []
    for name, values in columns.items():
        with translate_column_errors(str(name), "the records"):
            arrays.append(from_python(values))
    return pa.Table.from_arrays(arrays, [str(name) for name in columns])


def _write_page(page: bytes, path: Path) -> Path:
    path.write_bytes(page)
    return path
