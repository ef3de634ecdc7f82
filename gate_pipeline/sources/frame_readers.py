"""The rows of a frame as Arrow batches, with the values that its own library shows."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from gate_pipeline.errors import UsageError
from gate_pipeline.intake.names import NameMatcher
from gate_pipeline.sources.column_errors import Unlandable, translate_column_errors
from gate_pipeline.sources.duckdb_columns import exact_select_list, out_of_range_error
from gate_pipeline.sources.python_values import from_python

FRAME = "this frame"


def read_frame(frame: Any, names: NameMatcher) -> tuple[pa.Schema, Iterable[pa.RecordBatch]]:
    # A library that was never imported has made no frame.
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if pandas and isinstance(frame, pandas.DataFrame):
        return _read_columns(_pandas_columns(frame), _from_pandas, names)
    if polars and isinstance(frame, polars.DataFrame):
        return _read_columns([(series.name, series) for series in frame.get_columns()], _from_polars, names)
    if isinstance(frame, duckdb.DuckDBPyRelation):
        with _translate_stream_errors([]):
            if select_list := exact_select_list(frame.columns, list(map(str, frame.types)), FRAME):
                frame = frame.project(select_list)
        return _read_stream(frame, frame.columns)
    return _read_stream(frame, [])


def _read_columns(
    columns: Iterable[tuple[str, Any]], convert: Callable[[Any], pa.Array | pa.ChunkedArray], names: NameMatcher
) -> tuple[pa.Schema, list[pa.RecordBatch]]:
    fields = []
    arrays = []
    for name, column in columns:
        with translate_column_errors(name, FRAME):
            try:
                arrays.append(convert(column))
            except Unlandable:
                if names.declared(name):
                    raise
                # No reader will see it, so it need not stop the delivery. It is kept as the frame shows it.
                arrays.append(from_python([None if value is None else str(value) for value in column]))
            fields.append(pa.field(name, arrays[-1].type))
    schema = pa.schema(fields)
    return schema, pa.Table.from_arrays(arrays, schema=schema).to_batches()


def _pandas_columns(frame: Any) -> list[tuple[str, Any]]:
    """The columns, then each level of the index that has a name that no column has."""
    columns = [(name.decode() if isinstance(name, bytes) else str(name), series) for name, series in frame.items()]
    taken = {name for name, _ in columns}
    for level, name in enumerate(frame.index.names):
        if name is not None and str(name) not in taken:
            columns.append((str(name), frame.index.get_level_values(level)))
    if not columns and len(frame):
        raise UsageError("This frame has rows but no columns. If its index is the data, give the index a name.")
    return columns


def _from_pandas(column: Any) -> pa.Array | pa.ChunkedArray:
    pandas = sys.modules["pandas"]
    if isinstance(column.dtype, pandas.CategoricalDtype):
        used = column.array.remove_unused_categories()
        categories = _from_pandas(used.categories)
        if isinstance(categories, pa.ChunkedArray):
            categories = categories.combine_chunks()
        return pa.DictionaryArray.from_arrays(pa.array(used.codes, mask=used.codes < 0), categories)
    if isinstance(column.dtype, pandas.SparseDtype):
        return _from_pandas(pandas.Series(np.asarray(column.array)))
    if isinstance(column.dtype, pandas.PeriodDtype):  # Arrow would get a count of periods since 1970.
        return from_python([None if period is pandas.NaT else str(period) for period in column])
    if pandas.api.types.is_object_dtype(column.dtype):
        return from_python(column.tolist())
    return pa.array(column, from_pandas=True)


def _from_polars(series: Any) -> pa.Array | pa.ChunkedArray:
    # Polars exports objects as their addresses in memory, and these integers as a type that Arrow lacks.
    if str(series.dtype) in ("Object", "Int128", "UInt128"):
        return from_python(series.to_list())
    return pa.chunked_array(series)


def _read_stream(frame: Any, names: Sequence[str]) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    with _translate_stream_errors(names):
        reader = pa.RecordBatchReader.from_stream(frame)
    # Filtering a pandas frame leaves it an unnamed index, which is not a column that anyone sent.
    sent = [index for index, name in enumerate(reader.schema.names) if not re.fullmatch(r"__index_level_\d+__", name)]

    def batches() -> Iterator[pa.RecordBatch]:
        with _translate_stream_errors(names):
            for batch in reader:
                yield batch.select(sent)

    return pa.schema([reader.schema.field(index) for index in sent]), batches()


@contextmanager
def _translate_stream_errors(names: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, duckdb.Error, OSError, ValueError, TypeError) as error:
        if "non-struct type" in str(error):
            raise UsageError("This is a single column, not a frame. Put it in a frame, under its name.") from None
        raise out_of_range_error(error, names, FRAME) or UsageError(
            f"This frame failed to give its rows ({type(error).__name__}; the details are withheld: they may quote "
            "a protected value). Call pyarrow.table() on it to see why."
        ) from None
