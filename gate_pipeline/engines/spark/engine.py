"""Spark behind `Engine`: it is given DuckDB's SQL, and gives DuckDB's results."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from gate_pipeline.contract.sql import SqlError
from gate_pipeline.engines.duckdb import EngineError, files_named_by
from gate_pipeline.engines.spark import sessions, tasks
from gate_pipeline.engines.spark.timeouts import limited
from gate_pipeline.engines.spark.translate import binding
from gate_pipeline.engines.spark.translate.carriers import BIGINT
from gate_pipeline.engines.spark.translate.plan import Borrowed, Relation
from gate_pipeline.engines.spark.translate.queries import Translator
from gate_pipeline.files.locations import Location
from gate_pipeline.records.evidence import versions

#: A large file among few is divided into tasks of about this many rows.
TASK_ROWS, _FEW_FILES = 2_000_000, 64


class Spark:
    """Executors read the files with Arrow, on a shared disk or in S3, so the cluster needs no connector."""

    def __init__(self, timezone: str = "UTC", seconds: float | None = None, session: sessions.Session = None) -> None:
        self._session, self._seconds = session or sessions.session(), seconds
        self._translator = Translator(timezone, self.files)
        self._files: dict[str, Location] = {}
        self._functions: dict[Borrowed, str] = {}
        #: Every job costs a fraction of a second, and rules that fail on the same rows ask for the same lines.
        self._answered: dict[str, tuple[Relation, pa.Table]] = {}
        self._footer = cache(_footer)
        self._stack = ExitStack()
        # Audits in other threads share the session.
        prefix = f"gate_{secrets.token_hex(6)}"
        self._names = (f"{prefix}_{number}" for number in count())

    def __enter__(self) -> Self:
        self._stack.enter_context(files_named_by(self.name_of))
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        # What a cluster that has gone was keeping has gone with it.
        with suppress(Exception):
            self._stack.close()

    @property
    def versions(self) -> dict[str, str]:
        return {"spark": self._session.version}

    def define(self, name: str, select: str) -> None:
        with self._running():
            self._name(name, self._translator.translate(select))

    def keep(self, name: str, select: str) -> None:
        """The first query that reads it runs it, which saves a job."""
        with self._running():
            relation = self._translator.translate(select)
            kept = self._frame(relation).persist()
            self._stack.callback(kept.unpersist)
            view, columns = self._view(kept), [(each.name, each.value.type) for each in relation.columns]
            self._name(name, self._translator.plan.source(lambda _: view, columns))

    def rows(self, select: str) -> list[tuple[Any, ...]]:
        if select not in self._answered:
            self._answered[select] = self._result(select)
        relation, table = self._answered[select]
        columns = (
            [int(value) if value is not None and each.value.type.whole else value for value in values.to_pylist()]
            for each, values in zip(relation.columns, table.columns, strict=True)
        )
        return list(zip(*columns, strict=True))

    def table(self, select: str) -> pa.Table:
        return self._result(select)[1]

    def stream(self, select: str) -> Iterator[pa.RecordBatch]:
        raise EngineError("rows are not streamed from Spark, since they would all pass through its driver")

    def frame(self, select: str) -> Any:
        """The rows as a DataFrame, which lasts as long as the engine is open."""
        with self._running():
            return self._frame(self._translator.translate(select))

    def name_of(self, file: Location) -> str:
        """What stands for the file in `read_parquet`. No other text opens one."""
        self._files[str(file)] = file
        return str(file)

    def files(self, names: Sequence[str]) -> Relation:
        if not self._files.keys() >= set(names):
            raise SqlError("SQL here reads no files.")
        files = [self._files[name] for name in names]
        stored = self._footer(files[0]).schema.to_arrow_schema()
        every = [*binding.columns_in(stored), *((name, BIGINT) for name in tasks.PROVENANCE)]
        shares = cache(lambda: _shares(files, self._footer))

        @cache
        def view(wanted: tuple[int, ...]) -> str:
            from pyspark.sql.pandas.types import from_arrow_schema

            scan = tasks.Scan(shares(), {at: every[at][1] for at in wanted}, stored.names, versions())
            numbers = self._session.range(0, len(scan.shares), 1, len(scan.shares))
            return self._view(numbers.mapInArrow(scan.__call__, from_arrow_schema(scan.schema, True)))

        return self._translator.plan.source(view, every, hidden=len(tasks.PROVENANCE))

    def _name(self, name: str, relation: Relation) -> None:
        self._translator.tables[name.lower()] = relation
        self._answered.clear()

    @contextmanager
    def _running(self) -> Iterator[None]:
        with limited(self._session, self._seconds):
            try:
                yield
            except SqlError as error:
                raise EngineError(str(error)) from None
            except OSError as error:
                raise EngineError(f"IO Error: {error}", transient=True) from None

    def _result(self, select: str) -> tuple[Relation, pa.Table]:
        with self._running():
            relation = self._translator.translate(select)
            found = self._frame(relation).toArrow()
        carriers = [each.value.type.carrier for each in relation.columns]
        columns = (
            values.combine_chunks().cast(carrier.in_spark).view(carrier.in_duckdb)
            for values, carrier in zip(found.columns, carriers, strict=True)
        )
        return relation, pa.table(list(columns), names=[each.name for each in relation.columns])

    def _frame(self, relation: Relation) -> Any:
        frame = self._session.sql(self._translator.plan.written(relation, self._function))
        return frame.toDF(*(f"f{at}" for at in range(len(relation.columns))))

    def _view(self, frame: Any) -> str:
        frame.createTempView(name := next(self._names))
        self._stack.callback(self._session.catalog.dropTempView, name)
        return name

    def _function(self, call: Borrowed) -> str:
        if call not in self._functions:
            from pyspark.sql.pandas.types import from_arrow_type
            from pyspark.sql.udf import UserDefinedFunction
            from pyspark.util import PythonEvalType

            # Not through `arrow_udf`, which goes by whether the whole process uses Spark Connect.
            function = UserDefinedFunction(
                _borrowing(call),
                from_arrow_type(tasks.result_type(call), True),
                evalType=PythonEvalType.SQL_SCALAR_ARROW_UDF,
            )
            self._session.udf.register(name := next(self._names), function)
            self._stack.callback(self._session.sql, f"DROP TEMPORARY FUNCTION {name}")
            self._functions[call] = name
        return self._functions[call]


def _borrowing(call: Borrowed) -> Callable[..., pa.Array]:
    return lambda *arguments: tasks.computed(call, arguments)


def _footer(file: Location) -> pq.FileMetaData:
    with file.open("rb") as opened:
        return pq.read_metadata(opened)


def _shares(files: Sequence[Location], footer: Callable[[Location], pq.FileMetaData]) -> list[tasks.Share]:
    shares: list[tasks.Share] = []
    for index, file in enumerate(files):
        # A task fetches an object whole, to check its digest, so dividing one would gain little.
        if isinstance(file, Path) and len(files) <= _FEW_FILES and (about := footer(file)).num_rows:
            groups = about.num_row_groups
            step = max(1, groups * TASK_ROWS // about.num_rows)
            shares += [tasks.Share(index, file, range(at, min(at + step, groups))) for at in range(0, groups, step)]
        else:
            shares.append(tasks.Share(index, file))
    return shares
