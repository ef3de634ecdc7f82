"""The `Engine` interface that rules query, and its sandboxed DuckDB implementation."""

import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, Protocol, Self

import duckdb
import numpy as np
import pyarrow as pa

from gate_pipeline.common import resources
from gate_pipeline.contract.quoting import quoted, sql_list, sql_value
from gate_pipeline.contract.sql import SANDBOX_CONFIG, short_error
from gate_pipeline.files import cache
from gate_pipeline.files.listing import literal_glob
from gate_pipeline.files.locations import Location
from gate_pipeline.intake.arrays import from_numpy


class EngineError(Exception):
    """A query did not finish."""

    def __init__(self, message: str, *, quotes_data: bool = False, transient: bool = False) -> None:
        super().__init__(message)
        #: Whether the message may hold a value from the data.
        self.quotes_data = quotes_data
        #: Whether the same query might finish another time.
        self.transient = transient

    def redacted_message(self) -> str:
        """The message, or only its kind if it might quote a value."""
        if not self.quotes_data:
            return str(self)
        kind = re.search(r"\b[A-Z][\w ]{0,25} Error(?=:)", str(self)[:60])
        return f"{kind[0] if kind else 'Error'} (the details are withheld: they may quote a protected value)"


def timeout_error(seconds: float) -> EngineError:
    message = f"it ran for more than {seconds:g} seconds; simplify it, or raise timeout_seconds"
    return EngineError(message, transient=True)


def _local_name(file: Location) -> str:
    return literal_glob(cache.local_copy(file))


#: How the open engine's SQL names a file. DuckDB reads only local files, so one in S3 is downloaded first.
file_name: ContextVar[Callable[[Location], str]] = ContextVar("file_name", default=_local_name)


@contextmanager
def use_file_names(name: Callable[[Location], str]) -> Iterator[None]:
    token = file_name.set(name)
    try:
        yield
    finally:
        file_name.reset(token)


class Engine(Protocol):
    """A query engine. Every implementation takes DuckDB's SQL."""

    def define(self, name: str, select: str) -> None:
        """Make a query readable by name."""

    def materialize(self, name: str, select: str) -> None:
        """Run a query once and make its rows readable by name."""

    def rows(self, select: str) -> list[tuple[Any, ...]]: ...

    def table(self, select: str) -> pa.Table: ...

    def stream(self, select: str) -> Iterator[pa.RecordBatch]: ...


class DuckDB:
    """A private database that can read the given folders and nothing else."""

    def __init__(
        self,
        readable: Iterable[Location],
        timezone: str = "UTC",
        seconds: float | None = None,
        threads: int | None = None,
    ) -> None:
        self._seconds = seconds
        self._spill = tempfile.TemporaryDirectory(prefix="gate-")
        limits: dict[str, Any] = {"threads": threads or resources.threads(), "temp_directory": self._spill.name}
        if memory := resources.memory_bytes():
            limits["memory_limit"] = f"{memory}B"
        self._connection = duckdb.connect(config=SANDBOX_CONFIG | limits)
        copies = [cache.copy_path(folder) for folder in readable]
        folders = {*map(str, copies), *map(literal_glob, copies)}
        self._run(
            f"SET GLOBAL TimeZone = {sql_value(timezone)}; SET enable_progress_bar = false;"
            f"SET max_execution_time = {max(1, round(seconds * 1000)) if seconds else 0};"
            f"SET allowed_directories = [{sql_list(folders)}]; SET parquet_metadata_cache = true;"
            "SET enable_external_access = false; SET lock_configuration = true"
        )

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        self._stack.enter_context(cache.keep_copies())
        if file_name.get() is not _local_name:  # Within an audit on another engine.
            self._stack.enter_context(use_file_names(_local_name))
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._connection.close()
        self._spill.cleanup()
        self._stack.close()

    def define(self, name: str, select: str) -> None:
        self._run(f"CREATE OR REPLACE VIEW {quoted(name)} AS {select}")

    def materialize(self, name: str, select: str) -> None:
        self._run(f"CREATE OR REPLACE TABLE {quoted(name)} AS {select}")

    def attach(self, name: str, rows: pa.RecordBatch | pa.Table) -> None:
        self._connection.register(name, rows)

    def evaluate_per_row(self, rows: pa.Table, expressions: Sequence[str], extra: str = "") -> list[pa.Array]:
        """Evaluate expressions on the rows, named `batch`, in row order. `extra` is SQL that adds columns."""
        # DuckDB turns subqueries and long IN lists into joins, whose results come in any order.
        row_numbers = from_numpy(np.arange(len(rows)))
        self.attach("__gate_batch", rows.append_column("__gate_at", row_numbers))
        select_list = ", ".join(f"{expression} AS v{i}" for i, expression in enumerate(expressions))
        result = self.table(f"SELECT __gate_at, {select_list} FROM (SELECT *{extra} FROM __gate_batch) AS batch")
        if len(result) != len(rows):
            raise EngineError("it gives more or less than one value for a row")
        if not result[0].combine_chunks().equals(row_numbers):
            result = result.sort_by("__gate_at")
        return [column.combine_chunks() for column in result.columns[1:]]

    def rows(self, select: str) -> list[tuple[Any, ...]]:
        return self._run(select)

    def table(self, select: str) -> pa.Table:
        try:
            return self._connection.sql(select).to_arrow_table()
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            raise self._engine_error(error) from None

    def stream(self, select: str) -> Iterator[pa.RecordBatch]:
        """The rows in batches of a fixed size. The first is empty, so that no rows still have columns."""
        try:
            reader: Any = self._connection.sql(select).to_arrow_reader(100_000)
            yield pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in reader.schema], schema=reader.schema)
            yield from reader
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            raise self._engine_error(error) from None

    def _run(self, statement: str) -> list[Any]:
        try:
            return self._connection.execute(statement).fetchall()
        except duckdb.Error as error:
            raise self._engine_error(error) from None

    def _engine_error(self, error: Exception) -> EngineError:
        if self._seconds and "exceeded maximum execution time" in str(error):
            return timeout_error(self._seconds)
        harmless = (duckdb.BinderException, duckdb.CatalogException, duckdb.IOException)
        transient = isinstance(error, duckdb.IOException | duckdb.OutOfMemoryException)
        return EngineError(short_error(error), quotes_data=not isinstance(error, harmless), transient=transient)
