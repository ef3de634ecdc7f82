"""What the executors run during an audit: reading Parquet, and the functions that are borrowed from DuckDB."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gate_pipeline.contract.sql import first_words
from gate_pipeline.engines.spark.translate import binding
from gate_pipeline.engines.spark.translate.carriers import Type
from gate_pipeline.engines.spark.translate.plan import Borrowed
from gate_pipeline.errors import GateError
from gate_pipeline.files import cache
from gate_pipeline.files.locations import Location
from gate_pipeline.records.evidence import versions

#: What `read_parquet` adds to a file's own columns.
PROVENANCE = ("file_index", "file_row_number")
_BATCH_ROWS = 65_536


def require_versions(drivers: Mapping[str, str]) -> None:
    """The evidence names the driver's versions, so they must be what did the work."""
    for name, own in versions().items():
        if own != drivers[name]:
            raise GateError(f"An executor has {name} {own}, but the driver has {drivers[name]}. Install the same.")


@dataclass(frozen=True)
class Share:
    """Row groups of one file, for one task."""

    index: int
    file: Location
    #: None for all.
    groups: range | None = None


@dataclass(frozen=True)
class Scan:
    shares: Sequence[Share]
    #: Each column to read: its position among the file's own and then `PROVENANCE`, with its type.
    wanted: Mapping[int, Type]
    names: Sequence[str]
    versions: Mapping[str, str]

    @property
    def schema(self) -> pa.Schema:
        # A batch with no columns would lose its number of rows on the way.
        return pa.schema(
            [(f"f{at}", kind.carrier.in_spark) for at, kind in self.wanted.items()] or [("no", pa.bool_())]
        )

    def __call__(self, tasks: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        require_versions(self.versions)
        for batch in tasks:
            for at in batch.column(0).to_pylist():
                with cache.keep_copies():
                    yield from self._read(self.shares[at])

    def _read(self, share: Share) -> Iterator[pa.RecordBatch]:
        if not (path := cache.local_copy(share.file)).exists():
            raise GateError(f"An executor does not see {path}. Every executor needs the store at that same path.")
        with pq.ParquetFile(path) as file:
            groups = share.groups or range(file.num_row_groups)
            first = sum(file.metadata.row_group(at).num_rows for at in range(groups.start))
            names = [self.names[at] for at in self.wanted if at < len(self.names)]
            for batch in file.iter_batches(_BATCH_ROWS, groups, names, use_threads=False) if groups else ():
                count = batch.num_rows
                added = np.full(count, share.index, np.int64), np.arange(first, first + count, dtype=np.int64)
                columns = [
                    _for_spark(batch.column(self.names[at]), kind)
                    if at < len(self.names)
                    else added[at - len(self.names)]
                    for at, kind in self.wanted.items()
                ]
                yield pa.record_batch(columns or [pa.nulls(count, pa.bool_())], schema=self.schema)
                first += count


def result_type(call: Borrowed) -> pa.DataType:
    return pa.struct([("value", call.result.carrier.in_spark), ("error", pa.string())])


def computed(call: Borrowed, arguments: Sequence[pa.Array]) -> pa.Array:
    """For each row the value, or else why DuckDB has none."""
    given = {binding.argument(at): (arguments[at], kind) for at, kind in enumerate(call.arguments)}
    rows = pa.table(
        {name: each.view(kind.carrier.in_duckdb) for name, (each, kind) in given.items()} or {"_": arguments[0]}
    )
    typed = ", ".join(
        f"{'NULL' if kind.kind == 'null' else f'CAST({name} AS {kind.sql})'} AS {name}"
        for name, (_, kind) in given.items()
    )
    with binding.connected(call.timezone) as connection:

        def column(expression: str) -> pa.Array:
            connection.register("given", rows)
            try:
                select = f"SELECT {expression} FROM (SELECT {typed or 1} FROM given)"
                return connection.sql(select).to_arrow_table().column(0).combine_chunks()
            finally:
                connection.unregister("given")

        try:
            values, errors = column(call.expression), pa.nulls(len(rows), pa.string())
        except (duckdb.OutOfMemoryException, duckdb.InternalException, MemoryError):
            raise
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            # A list is null only where computing its one item failed.
            failed = column(f"TRY([{call.expression}]) IS NULL")
            values = column(f"TRY({call.expression})")
            errors = pa.array([first_words(error), None]).take(pa.array(1 - np.asarray(failed).astype(np.int8)))
    return pa.StructArray.from_arrays([_for_spark(values, call.result), errors], ["value", "error"])


def _for_spark(values: pa.Array, kind: Type) -> pa.Array:
    if kind.kind == "tuple":  # Its fields have no names to be cast by.
        return values.view(kind.carrier.in_spark)
    return values.cast(kind.carrier.in_duckdb).view(kind.carrier.in_spark)
