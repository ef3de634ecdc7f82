"""Spark behind `Engine`: it is given DuckDB's SQL, and gives DuckDB's results."""

import io
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import count
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from gate_pipeline.contract.sql import SqlError
from gate_pipeline.engines.duckdb import EngineError, use_file_names
from gate_pipeline.engines.spark import sessions, tasks
from gate_pipeline.engines.spark.timeouts import time_limit
from gate_pipeline.engines.spark.translate import binder
from gate_pipeline.engines.spark.translate.plan import DuckDBUdf, Relation
from gate_pipeline.engines.spark.translate.queries import Translator
from gate_pipeline.engines.spark.translate.types import BIGINT
from gate_pipeline.files.locations import Location, is_local
from gate_pipeline.records.evidence import versions

#: A large file among few is divided into tasks of about this many rows.
TASK_ROWS = 2_000_000
_FEW_FILES = 64


class Spark:
    """The Spark engine. Executors read files with Arrow, from a shared disk or S3, so they need no connector."""

    def __init__(self, timezone: str = "UTC", seconds: float | None = None, session: sessions.Session = None) -> None:
        self._session = session or sessions.session()
        self._seconds = seconds
        self._translator = Translator(timezone, self._read_parquet)
        self._files: dict[str, Location] = {}
        self._udfs: dict[DuckDBUdf, str] = {}
        #: Every job costs a fraction of a second, and rules that fail on the same rows ask for the same lines.
        self._results: dict[str, tuple[Relation, pa.Table]] = {}
        self._footer = cache(_footer)
        self._stack = ExitStack()
        # Audits in other threads share the session.
        prefix = f"gate_{secrets.token_hex(6)}"
        self._names = (f"{prefix}_{number}" for number in count())

    def __enter__(self) -> Self:
        self._stack.enter_context(use_file_names(self._register_file))
        return self

    def __exit__(self, *exc_info: object) -> None:
        # If the cluster is gone, so are the views and caches that this would drop.
        with suppress(Exception):
            self._stack.close()

    @property
    def versions(self) -> dict[str, str]:
        return {"spark": self._session.version}

    def define(self, name: str, select: str) -> None:
        with self._guard():
            self._register_table(name, self._translator.translate(select))

    def materialize(self, name: str, select: str) -> None:
        """Cache a query's rows under a name. They are computed when first read, which saves a job."""
        with self._guard():
            relation = self._translator.translate(select)
            kept = self._frame(relation).persist()
            self._stack.callback(kept.unpersist)
            view = self._create_view(kept)
            columns = [(column.name, column.value.type) for column in relation.columns]
            self._register_table(name, self._translator.plan.source(lambda _: view, columns))

    def rows(self, select: str) -> list[tuple[Any, ...]]:
        if select not in self._results:
            self._results[select] = self._execute(select)
        relation, table = self._results[select]
        columns = [values.to_pylist() for values in table.columns]
        for index, column in enumerate(relation.columns):
            if column.value.type.whole:  # Spark holds the widest integers as decimals.
                columns[index] = [None if value is None else int(value) for value in columns[index]]
        return list(zip(*columns, strict=True))

    def table(self, select: str) -> pa.Table:
        return self._execute(select)[1]

    def stream(self, select: str) -> Iterator[pa.RecordBatch]:
        raise EngineError("rows are not streamed from Spark, since they would all pass through its driver")

    def frame(self, select: str) -> Any:
        """The rows as a DataFrame, which lasts as long as the engine is open."""
        with self._guard():
            return self._frame(self._translator.translate(select))

    def _register_file(self, file: Location) -> str:
        """Register a file and return its name for `read_parquet`, which opens only registered files."""
        self._files[str(file)] = file
        return str(file)

    def _read_parquet(self, names: Sequence[str]) -> Relation:
        if not self._files.keys() >= set(names):
            raise SqlError("SQL here reads no files.")
        files = [self._files[name] for name in names]
        stored = self._footer(files[0]).schema.to_arrow_schema()
        columns = [*binder.columns_in(stored), *((name, BIGINT) for name in tasks.PROVENANCE)]
        splits = cache(lambda: _splits(files, self._footer))

        @cache
        def view(wanted: tuple[int, ...]) -> str:
            from pyspark.sql.pandas.types import from_arrow_schema

            scan = tasks.Scan(splits(), {i: columns[i][1] for i in wanted}, stored.names, versions())
            numbers = self._session.range(0, len(scan.splits), 1, len(scan.splits))
            return self._create_view(numbers.mapInArrow(scan.__call__, from_arrow_schema(scan.schema, True)))

        return self._translator.plan.source(view, columns, hidden=len(tasks.PROVENANCE))

    def _register_table(self, name: str, relation: Relation) -> None:
        self._translator.tables[name.lower()] = relation
        self._results.clear()

    @contextmanager
    def _guard(self) -> Iterator[None]:
        with time_limit(self._session, self._seconds):
            try:
                yield
            except SqlError as error:
                raise EngineError(str(error)) from None
            except OSError as error:
                raise EngineError(f"IO Error: {error}", transient=True) from None

    def _execute(self, select: str) -> tuple[Relation, pa.Table]:
        with self._guard():
            relation = self._translator.translate(select)
            result = self._frame(relation).toArrow()
        carriers = [kind.carrier for kind in relation.types]
        columns = (
            values.combine_chunks().cast(carrier.in_spark).view(carrier.in_duckdb)
            for values, carrier in zip(result.columns, carriers, strict=True)
        )
        return relation, pa.table(list(columns), names=[column.name for column in relation.columns])

    def _frame(self, relation: Relation) -> Any:
        frame = self._session.sql(self._translator.plan.render(relation, self._register_udf))
        return frame.toDF(*(f"f{i}" for i in range(len(relation.columns))))

    def _create_view(self, frame: Any) -> str:
        frame.createTempView(name := next(self._names))
        self._stack.callback(self._session.catalog.dropTempView, name)
        return name

    def _register_udf(self, call: DuckDBUdf) -> str:
        if call not in self._udfs:
            from pyspark.sql.pandas.types import from_arrow_type
            from pyspark.sql.udf import UserDefinedFunction
            from pyspark.util import PythonEvalType

            # Not through `arrow_udf`, which goes by whether the whole process uses Spark Connect.
            function = UserDefinedFunction(
                lambda *arguments: tasks.evaluate_udf(call, arguments),
                from_arrow_type(tasks.result_type(call), True),
                evalType=PythonEvalType.SQL_SCALAR_ARROW_UDF,
            )
            self._session.udf.register(name := next(self._names), function)
            self._stack.callback(self._session.sql, f"DROP TEMPORARY FUNCTION {name}")
            self._udfs[call] = name
        return self._udfs[call]


def _footer(file: Location) -> pq.FileMetaData:
    """A Parquet file's footer. Left to itself, Arrow reads the last 64 KB, and so rows too."""
    with file.open("rb") as opened:
        size = opened.seek(0, io.SEEK_END)
        # The file ends with the footer, its length in four bytes, and four magic bytes.
        opened.seek(max(0, size - 8))
        length = int.from_bytes(opened.read(4), "little")
        opened.seek(max(0, size - 8 - length))
        return pq.read_metadata(io.BytesIO(opened.read()))


def _splits(files: Sequence[Location], footer: Callable[[Location], pq.FileMetaData]) -> list[tasks.Split]:
    splits: list[tasks.Split] = []
    for index, file in enumerate(files):
        # A task fetches an object whole, to check its digest, so dividing one would gain little.
        if is_local(file) and len(files) <= _FEW_FILES and (metadata := footer(file)).num_rows:
            groups = metadata.num_row_groups
            step = max(1, groups * TASK_ROWS // metadata.num_rows)
            for start in range(0, groups, step):
                splits.append(tasks.Split(index, file, range(start, min(start + step, groups))))
        else:
            splits.append(tasks.Split(index, file))
    return splits
