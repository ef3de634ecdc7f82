"""The `Engine` interface that rules query, and its sandboxed DuckDB implementation."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from inspect import Parameter, Signature
from typing import Any, Protocol, Self

import duckdb
import numpy as np
import pyarrow as pa

from gate_pipeline.common import resources
from gate_pipeline.contract.quoting import quoted
from gate_pipeline.contract.sql import short_error
from gate_pipeline.engines.sandboxes import Limits, Sandbox, give_back, take_sandbox
from gate_pipeline.files import cache
from gate_pipeline.files.listing import literal_glob
from gate_pipeline.files.locations import Location
from gate_pipeline.intake.arrays import from_numpy

# What to tell the user in place of an engine's message, by how the engines begin it.
_EXPLANATIONS = {
    r"Out of Memory|OutOfMemory|Resources exhausted": "the engine ran out of memory; give it more, or simplify the SQL",
    r"Conversion Error|CAST_|Cast error|Cannot cast": (
        "a value does not fit the type that it is cast to or compared with; use TRY_CAST, or leave such rows out"
    ),
    r"Out of Range|[Oo]verflow|OVERFLOW": "a number is out of range; cast it to a wider type, or leave such rows out",
    r"(?i)divi\w+.by.zero": "a number is divided by zero; use nullif(divisor, 0)",
    r"More than one row returned|TOO_MANY_ROWS": "a subquery gives several rows where one is needed; aggregate it",
    r"Could not parse|CANNOT_PARSE": "a text does not have the given format; use try_strptime, or leave such rows out",
    r"Malformed JSON": "a text is not JSON; test it with json_valid first",
}
_UNEXPLAINED = "the engine failed while it read the values; if a function refuses some of them, wrap it in TRY()"
_UNEXPLAINED_TRANSIENT = "the engine failed; see its log, then run again"


class EngineError(Exception):
    """A query did not finish."""

    def __init__(self, message: str, *, quotes_data: bool = False, transient: bool = False, engine: str = "") -> None:
        self._prefix = f"on {engine}, " if engine else ""
        super().__init__(self._prefix + message)
        #: Whether the message may hold a value from the data.
        self.quotes_data = quotes_data
        #: Whether the same query might finish another time.
        self.transient = transient

    def redacted_message(self) -> str:
        """The message, or if it might quote a value, an explanation that takes no text from it."""
        if not self.quotes_data:
            return str(self)
        start = re.split(r"['\"]", str(self)[:120])[0]
        otherwise = _UNEXPLAINED_TRANSIENT if self.transient else _UNEXPLAINED
        explanation = next((text for kind, text in _EXPLANATIONS.items() if re.search(kind, start)), otherwise)
        return f"{self._prefix}{explanation} (the engine's words are withheld, since they may quote a value)"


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
        *,
        alone: bool = False,
    ) -> None:
        """Give `alone` if it will run more than queries: what else a statement does could outlast the connection."""
        self._seconds = seconds
        self._alone = alone
        #: What a predicate raised in the current query, which DuckDB would pass on only as text.
        self._raised: list[EngineError] = []
        given = {cache.copy_path(folder) for folder in readable}
        copies = [folder for folder in given if given.isdisjoint(folder.parents)]
        folders = frozenset({*map(str, copies), *map(literal_glob, copies)})
        limits = Limits(folders, timezone, seconds, threads or resources.threads(), resources.memory_bytes())
        try:
            self._sandbox = Sandbox(limits) if alone else take_sandbox(limits)
            self._connection = self._sandbox.connect()
        except duckdb.Error as error:
            raise self._engine_error(error, None) from None
        self._opened = time.monotonic()

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        self._stack.enter_context(cache.keep_copies())
        if file_name.get() is not _local_name:  # Within an audit on another engine.
            self._stack.enter_context(use_file_names(_local_name))
        return self

    def __exit__(self, error: object = None, *exc_info: object) -> None:
        self._connection.close()
        if self._alone or error:
            self._sandbox.close()
        else:
            give_back(self._sandbox, time.monotonic() - self._opened)
        self._stack.close()

    def define(self, name: str, select: str) -> None:
        self._run(f"CREATE OR REPLACE TEMP VIEW {quoted(name)} AS {select}", select)

    def materialize(self, name: str, select: str) -> None:
        self._run(f"CREATE OR REPLACE TEMP TABLE {quoted(name)} AS {select}", select)

    def define_predicate(
        self, name: str, types: Sequence[str], function: Callable[[Sequence[pa.Array]], pa.Array]
    ) -> None:
        """Let SQL call a function that gives a boolean for each row of some arrays. The engine must be `alone`."""
        raised = self._raised

        def call(*columns: pa.ChunkedArray) -> pa.Array:
            try:
                return function([column.combine_chunks() for column in columns])
            except EngineError as error:
                raised.append(error)
                raise RuntimeError(name) from None

        # DuckDB counts the function's parameters.
        named = [Parameter(f"column{index}", Parameter.POSITIONAL_ONLY) for index in range(len(types))]
        vars(call)["__signature__"] = Signature(named)
        # Without side effects, DuckDB might call it on a dictionary's values, even on those that a CASE guards.
        options: dict[str, Any] = {"type": "arrow", "null_handling": "special", "side_effects": True}
        parameters: list[Any] = [self._connection.sqltype(kind) for kind in types]
        self._connection.create_function(name, call, parameters, self._connection.sqltype("BOOLEAN"), **options)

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
        return self._run(select, select)

    def table(self, select: str) -> pa.Table:
        try:
            return self._connection.sql(select).to_arrow_table()
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            raise self._engine_error(error, select) from None

    def stream(self, select: str) -> Iterator[pa.RecordBatch]:
        """The rows in batches of a fixed size. The first is empty, so that no rows still have columns."""
        try:
            reader: Any = self._connection.sql(select).to_arrow_reader(100_000)
            yield pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in reader.schema], schema=reader.schema)
            yield from reader
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            raise self._engine_error(error, select) from None

    def _run(self, statement: str, select: str) -> list[Any]:
        try:
            return self._connection.execute(statement).fetchall()
        except duckdb.Error as error:
            raise self._engine_error(error, select) from None

    def _engine_error(self, error: Exception, select: str | None) -> EngineError:
        if self._raised:
            first = self._raised[0]
            self._raised.clear()
            return first
        if self._seconds and "exceeded maximum execution time" in str(error):
            return timeout_error(self._seconds)
        transient = isinstance(error, duckdb.IOException | duckdb.OutOfMemoryException)
        # Some functions raise a binder's error on a value. One that binding alone raises has seen no row.
        about_names = isinstance(error, duckdb.BinderException | duckdb.CatalogException)
        if about_names and select and not self._binds(select):
            return EngineError(short_error(error))
        harmless = isinstance(error, duckdb.IOException)
        return EngineError(short_error(error), quotes_data=not harmless, transient=transient)

    def _binds(self, select: str) -> bool:
        try:
            self._connection.execute(f"DESCRIBE {select}")
        except (duckdb.BinderException, duckdb.CatalogException):
            return False
        except duckdb.Error:
            return True  # It proves nothing, so the message is taken to quote a value.
        return True
