"""What the executors run during an audit: reading Parquet, and the UDFs that call DuckDB."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gate_pipeline.contract.sql import short_error
from gate_pipeline.engines.spark.translate import binder
from gate_pipeline.engines.spark.translate.plan import DuckDBUdf
from gate_pipeline.engines.spark.translate.types import Type
from gate_pipeline.errors import GateError
from gate_pipeline.files import cache
from gate_pipeline.files.locations import Location
from gate_pipeline.records.evidence import versions

#: What `read_parquet` adds to a file's own columns.
PROVENANCE = ("file_index", "file_row_number")
_BATCH_ROWS = 65_536


def require_versions(expected: Mapping[str, str]) -> None:
    """Fail unless this executor has the driver's library versions, which the evidence records."""
    for name, version in versions().items():
        if version != expected[name]:
            raise GateError(f"An executor has {name} {version}, but the driver has {expected[name]}. Install the same.")


@dataclass(frozen=True)
class Split:
    """Row groups of one file, for one task."""

    index: int
    file: Location
    #: None for all.
    groups: range | None = None


@dataclass(frozen=True)
class Scan:
    splits: Sequence[Split]
    #: The type of each column to read, by ascending position among the file's own and then `PROVENANCE`.
    wanted: Mapping[int, Type]
    names: Sequence[str]
    versions: Mapping[str, str]

    @property
    def schema(self) -> pa.Schema:
        fields = [(f"f{i}", kind.carrier.in_spark) for i, kind in self.wanted.items()]
        # A batch with no columns would lose its number of rows on the way.
        return pa.schema(fields or [("no", pa.bool_())])

    def __call__(self, tasks: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        require_versions(self.versions)
        for batch in tasks:
            for index in batch.column(0).to_pylist():
                with cache.keep_copies():
                    yield from self._read(self.splits[index])

    def _read(self, split: Split) -> Iterator[pa.RecordBatch]:
        if not (path := cache.local_copy(split.file)).exists():
            raise GateError(f"An executor does not see {path}. Every executor needs the store at that same path.")
        with pq.ParquetFile(path) as file:
            groups = split.groups or range(file.num_row_groups)
            if not groups:
                return
            first = sum(file.metadata.row_group(i).num_rows for i in range(groups.start))
            stored = {i: kind for i, kind in self.wanted.items() if i < len(self.names)}
            names = [self.names[i] for i in stored]
            for batch in file.iter_batches(_BATCH_ROWS, groups, names, use_threads=False):
                count = batch.num_rows
                added = np.full(count, split.index, np.int64), np.arange(first, first + count, dtype=np.int64)
                columns = [_for_spark(batch.column(self.names[i]), kind) for i, kind in stored.items()]
                columns += [added[i - len(self.names)] for i in self.wanted if i not in stored]
                yield pa.record_batch(columns or [pa.nulls(count, pa.bool_())], schema=self.schema)
                first += count


def result_type(call: DuckDBUdf) -> pa.DataType:
    return pa.struct([("value", call.result.carrier.in_spark), ("error", pa.string())])


def evaluate_udf(call: DuckDBUdf, arguments: Sequence[pa.Array]) -> pa.Array:
    """Evaluate the UDF in DuckDB. Each row gets a value, or else DuckDB's error."""
    inputs, casts = {}, []
    for index, kind in enumerate(call.arguments):
        name = binder.argument_name(index)
        inputs[name] = arguments[index].view(kind.carrier.in_duckdb)
        casts.append(f"NULL AS {name}" if kind.kind == "null" else f"CAST({name} AS {kind.sql}) AS {name}")
    rows = pa.table(inputs or {"_": arguments[0]})
    with binder.connect(call.timezone) as connection:

        def column(expression: str) -> pa.Array:
            connection.register("given", rows)
            try:
                select = f"SELECT {expression} FROM (SELECT {', '.join(casts) or 1} FROM given)"
                return connection.sql(select).to_arrow_table().column(0).combine_chunks()
            finally:
                connection.unregister("given")

        try:
            values = column(call.expression)
            errors = pa.nulls(len(rows), pa.string())
        except (duckdb.OutOfMemoryException, duckdb.InternalException, MemoryError):
            raise
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            # A list is null only where computing its one item failed.
            failed = column(f"TRY([{call.expression}]) IS NULL")
            values = column(f"TRY({call.expression})")
            errors = pa.array([short_error(error), None]).take(pa.array(1 - np.asarray(failed).astype(np.int8)))
    return pa.StructArray.from_arrays([_for_spark(values, call.result), errors], ["value", "error"])


def _for_spark(values: pa.Array, kind: Type) -> pa.Array:
    if kind.kind == "tuple":  # Its fields have no names to be cast by.
        return values.view(kind.carrier.in_spark)
    return values.cast(kind.carrier.in_duckdb).view(kind.carrier.in_spark)
