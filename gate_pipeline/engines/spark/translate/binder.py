"""Questions to DuckDB about its SQL: the text of a tree, the type of an expression, the value of a constant."""

import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache

import duckdb
import pyarrow as pa

from gate_pipeline.contract import sql
from gate_pipeline.contract.quoting import sql_value
from gate_pipeline.engines.spark.translate.types import Type, type_from

Columns = tuple[tuple[str, Type], ...]

_lock = threading.RLock()


@contextmanager
def connect(timezone: str = "UTC") -> Iterator[duckdb.DuckDBPyConnection]:
    """A database with no tables, which can reach nothing."""
    with _lock:
        yield _connection(timezone)


@cache
def _connection(timezone: str) -> duckdb.DuckDBPyConnection:
    # A long IN list runs as a join. Only on one thread do its answers come in the order of the executor's rows.
    connection = duckdb.connect(config={**sql.SANDBOX_CONFIG, "threads": 1})
    connection.execute(
        f"SET GLOBAL TimeZone = {sql_value(timezone)}; SET enable_progress_bar = false;"
        "SET enable_external_access = false; SET lock_configuration = true"
    )
    return connection


def argument_name(index: int) -> str:
    """The name by which an expression reads a value that Spark supplies."""
    return f"__gate_argument{index}"


def text_of(node: sql.Node) -> str:
    return _text_of(json.dumps(node))


@lru_cache(maxsize=8192)
def _text_of(expression: str) -> str:
    select = sql.parse("SELECT 1") | {"select_list": [json.loads(expression) | {"alias": ""}]}
    statement = json.dumps({"error": False, "statements": [{"node": select, "named_param_map": []}]})
    with connect() as connection:
        [(text,)] = connection.execute(f"SELECT json_deserialize_sql({sql_value(statement)})").fetchall()
    return str(text).removeprefix("SELECT ")


@lru_cache(maxsize=1024)
def tree_of(expression: str) -> sql.Node:
    node: sql.Node = sql.parse(f"SELECT {expression}")["select_list"][0]
    return node


def null_of(kind: Type) -> str:
    return "NULL" if kind.kind == "null" else f"CAST(NULL AS {kind.sql})"


def type_of(expression: str, arguments: Sequence[Type] = ()) -> Type:
    nulls = ", ".join(f"{null_of(kind)} AS {argument_name(i)}" for i, kind in enumerate(arguments))
    return columns_of(f"SELECT {expression} FROM (SELECT {nulls or 1})")[0][1]


@lru_cache(maxsize=8192)
def columns_of(select: str) -> Columns:
    """The names and types of a query's result. It is bound, not run."""
    with connect() as connection:
        try:
            return _columns(connection.sql(select))
        except duckdb.Error as error:
            raise sql.SqlError(sql.short_error(error)) from None


def columns_in(schema: pa.Schema) -> Columns:
    with connect() as connection:
        return _columns(connection.from_arrow(schema.empty_table()))


def _columns(relation: duckdb.DuckDBPyRelation) -> Columns:
    return tuple(zip(relation.columns, map(type_from, relation.types), strict=True))


@lru_cache(maxsize=1024)
def value_of(constant: str, timezone: str) -> pa.Scalar | None:
    """A constant's value, or None if computing it fails. That is an error only if some row needs the value."""
    with connect(timezone) as connection:
        try:
            return connection.sql(f"SELECT {constant}").to_arrow_table().column(0)[0]
        except (duckdb.Error, pa.ArrowException, OSError):
            return None
