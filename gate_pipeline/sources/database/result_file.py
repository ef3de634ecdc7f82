"""A query's result as one Arrow file, in which every value has the type that it came with."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa

from gate_pipeline.common import progress
from gate_pipeline.common.parallel import Worker
from gate_pipeline.intake.arrays import Ints
from gate_pipeline.intake.values.arrow_text import canonical, union_members
from gate_pipeline.sources.column_errors import translate_column_errors
from gate_pipeline.sources.database.query import RESULT, Query
from gate_pipeline.sources.python_values import dense_union

FILE_NAME = "query.arrow"


def fetch_result(query: Query, folder: Path) -> Path:
    """Run the query, and stream its rows into a file in the folder."""
    if query.connection.kind == "postgresql":
        from gate_pipeline.sources.database.postgres import read_batches
    else:
        from gate_pipeline.sources.database.dbapi import read_batches
    folder.mkdir(parents=True, exist_ok=True)
    with closing(read_batches(query)) as batches, progress.task("Querying"):
        write_result(batches, folder / FILE_NAME)
    return folder / FILE_NAME


def read_result(path: Path) -> Iterator[pa.RecordBatch]:
    with pa.OSFile(str(path)) as file:
        yield from pa.ipc.open_stream(file)


def result_schema(path: Path) -> pa.Schema:
    with pa.OSFile(str(path)) as file:
        return pa.ipc.open_stream(file).schema


def write_result(batches: Iterable[pa.RecordBatch], path: Path) -> None:
    """Write at least one batch, which may be empty.

    A column's type is known only at the end: it may start with nulls, and in SQLite each value has its own. So each
    change of type starts a part, and if there are several they are joined.
    """
    parts: dict[Path, pa.Schema] = {}
    for schema, alike in groupby(_without_empty(batches), lambda batch: batch.schema):
        part = path.with_suffix(f".{len(parts)}")
        parts[part] = schema
        _write(alike, schema, part)
    if len(parts) == 1:
        part.rename(path)
        return
    names = schema.names
    types = [list(dict.fromkeys(each.field(index).type for each in parts.values())) for index in range(len(names))]

    def conform(columns: Sequence[pa.Array]) -> pa.RecordBatch:
        arrays = []
        for name, column, own in zip(names, columns, types, strict=True):
            with translate_column_errors(name, RESULT):
                arrays.append(_with_common_type(column, own))
        return pa.record_batch(arrays, names)

    common = conform([pa.nulls(0)] * len(names)).schema
    _write((conform(batch.columns) for part in parts for batch in read_result(part)), common, path)
    for part in parts:
        part.unlink()


def _without_empty(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The batches that have rows. If none has, one that gives the columns."""
    has_rows = False
    for batch in batches:
        if len(batch):
            has_rows = True
            yield batch
    if not has_rows:
        yield batch


def _write(batches: Iterable[pa.RecordBatch], schema: pa.Schema, path: Path) -> None:
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(str(path), schema, options=options) as writer, Worker() as worker:
        for batch in batches:
            worker.start(writer.write_batch, batch)
        worker.wait()


def _with_common_type(array: pa.Array, types: Sequence[pa.DataType]) -> pa.Array:
    """The array in the one type that its column has in any part, or else in a union of them all."""
    known = [type_ for type_ in types if not pa.types.is_null(type_)] or [pa.null()]
    if len(known) == 1 and not pa.types.is_union(known[0]):
        return pa.nulls(len(array), known[0]) if pa.types.is_null(array.type) else array
    found: dict[pa.DataType, list[tuple[Ints, pa.Array]]] = defaultdict(list)
    is_union = pa.types.is_union(array.type)
    for where, member in union_members(array) if is_union else [(np.arange(len(array)), canonical(array))]:
        found[member.type].append((where, member))
    members = []
    for type_ in dict.fromkeys([pa.null(), *(member for each in known for member in _member_types(each))]):
        pieces = found[type_] or [(np.arange(0), pa.nulls(0, type_))]
        where = np.concatenate([where for where, _ in pieces])
        order = np.argsort(where)  # A union must take a member's values in their order.
        members.append((where[order], pa.concat_arrays([values for _, values in pieces]).take(order)))
    return dense_union(len(array), members)


def _member_types(type_: pa.DataType) -> list[pa.DataType]:
    members = [field.type for field in type_] if pa.types.is_union(type_) else [type_]
    return [canonical(pa.nulls(0, member)).type for member in members]
