"""What a contract's SQL reads, and whether it may run at all.

The SQL is parsed by DuckDB itself, so that what is inspected is what would run. A locked connection alone
is not enough: it still allows DELETE, a second statement, and writes to the paths that it may read.
"""

import json
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

import duckdb

from gate_pipeline.contract.quoting import sql_value
from gate_pipeline.contract.time_limit import run_within_limit
from gate_pipeline.contract.types import Value
from gate_pipeline.errors import did_you_mean

#: The column of `partition.by` is one too.
PARAMETERS = ("partition", "start", "end", "now")
#: The candidate's own relations. Any other table is a dataset.
OWN_TABLES = frozenset({"batch", "landed", "control"})

SANDBOX_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}

_TABLE_FUNCTIONS = frozenset({"unnest", "range", "generate_series", "json_each", "json_tree"})
_CLOCK = re.compile(
    r"now|today|ago|transaction_timestamp|get_current_time(stamp)?|localtime(stamp)?"
    r"|current_(date|(local)?time(stamp)?)"
)
_RANDOM = re.compile(r"random|setseed|uuid(v\d)?|gen_random_uuid|reservoir_quantile")
_SYSTEM = re.compile(
    r"(pg_|duckdb_|current_|txid_|write_|json_(de)?serialize|json_execute).*"
    r"|get(env|variable)|sleep(_ms)?|(next|curr|set)val|stats|get_block_size"
)
_lock = threading.Lock()

Node = dict[str, Any]


class SqlError(ValueError):
    """Why a piece of SQL is refused."""


class SqlSyntaxError(SqlError):
    """SQL that does not parse."""

    def __init__(self, message: str, text: str = "") -> None:
        super().__init__(message)
        self.text = text


@dataclass(frozen=True)
class Sql:
    """A checked query or expression. Names are in lower case, since SQL ignores case."""

    text: str
    tables: frozenset[str]
    #: Every part of every column reference, so a superset of the columns that it names.
    names: frozenset[str]
    #: Whether the SQL takes columns without naming them, as `*` does.
    has_star: bool
    parameters: tuple[tuple[int, str], ...]
    node: Node = field(repr=False, compare=False)

    def uses(self, parameter: str) -> bool:
        return any(name == parameter for _, name in self.parameters)

    def needs_partition(self, by: str | None) -> bool:
        """Whether it uses the partition, or the column `by`, which the partition gives to the rows."""
        return by in self.names or any(name != "now" for _, name in self.parameters)

    def render(self, values: Mapping[str, Value | None]) -> str:
        """The text with its parameters filled in, in parentheses that a trailing comment cannot swallow."""
        text = self.text.encode()
        for position, name in sorted(self.parameters, reverse=True):
            value = values.get(name)
            null_type = "TIMESTAMPTZ" if name in ("start", "end", "now") else "VARCHAR"
            filled = sql_value(value) if value is not None else f"CAST(NULL AS {null_type})"
            text = text[:position] + f"({filled})".encode() + text[position + len(name) + 1 :]
        return f"(\n{text.decode()}\n)"


@lru_cache(maxsize=4096)
def query(text: str) -> Sql:
    """Parse and check one read-only SELECT."""
    text = text.strip()
    node = parse(text)
    for end in re.finditer(r";(?=(?:[\s;]|--.*+)*+\Z)", text):
        with suppress(SqlError):  # This one is inside a string.
            parse(text[: end.start()])
            text = text[: end.start()]
            break
    parse(f"SELECT * FROM (\n{text}\n)")
    return _inspect(text, node, 0)


@lru_cache(maxsize=4096)
def expression(text: str) -> Sql:
    """Parse and check one expression over a row."""
    text = text.strip()
    if re.match(r"(select|with)\s", text, re.IGNORECASE):
        raise SqlError("This takes a condition on one row. For a whole query, use violations or metric.")
    node = parse(f"SELECT {text}")
    parse(f"SELECT 1 WHERE (\n{text}\n)")
    items = node.get("select_list", ())
    clauses = any(node.get(key) for key in ("where_clause", "modifiers", "group_expressions", "having"))
    if len(items) != 1 or items[0].get("alias") or clauses or node["from_table"]["type"] != "EMPTY":
        raise SqlError("This must be a single condition, like: amount > 0.")
    return _inspect(text, node, len("SELECT "))


def tables_read(text: str) -> set[str]:
    """The tables that any one query names, whether or not a contract may hold it."""
    return set(_tables(parse(text), frozenset()))


def result_columns(select: str, relations: Mapping[str, str]) -> dict[str, str]:
    """Bind a query against empty relations, so that a wrong name or type shows before any data does."""
    views = ", ".join(f'"{name}" AS ({definition})' for name, definition in relations.items())
    try:
        rows = _bind(f"DESCRIBE {f'WITH {views} ' if views else ''}SELECT * FROM {select}")
    except duckdb.Error as error:
        raise SqlError(short_error(error)) from None
    return {row[0]: row[1] for row in rows}


def compile_pattern(pattern: str) -> None:
    try:
        _execute(f"SELECT regexp_full_match('', {sql_value(pattern)})")
    except duckdb.Error as error:
        raise SqlError(short_error(error)) from None


def short_error(error: Exception) -> str:
    """An engine's message without its excerpt of our generated SQL."""
    text = re.split(r"\n+(LINE \d+:|\s*Candidate functions)", str(error))[0]
    text = re.sub(r"Candidate bindings:\s*:?\s*(\"[^\"]*\"(\.\"[^\"]*\")?).*", r"Did you mean \1?", text)
    return " ".join(re.sub(r"^(Binder|Catalog|Parser|Invalid Input) Error: ", "", text).split())[:500]


def walk(node: Any, skip: str | None = None) -> Iterator[Node]:
    """Every node of a parsed tree, except what lies under the key `skip`."""
    pending = [node]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            yield item
            pending.extend(value for key, value in item.items() if key != skip)
        elif isinstance(item, list):
            pending.extend(item)


def aggregate_flags(node: Node) -> list[bool]:
    """For each column of a query, whether it is an aggregate rather than part of the group's key."""
    return [any(map(is_aggregate, walk(item, skip="subquery"))) for item in node.get("select_list", ())]


def is_aggregate(node: Node) -> bool:
    return node.get("class") == "FUNCTION" and node["function_name"].lower() in _aggregate_names()


@cache
def keywords() -> frozenset[str]:
    """The words that name a column only in quotes."""
    rows = _execute(
        "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category IN ('reserved', 'type_function')"
    )
    return frozenset(word for (word,) in rows)


@cache
def _aggregate_names() -> frozenset[str]:
    rows = _execute("SELECT function_name FROM duckdb_functions() WHERE function_type = 'aggregate'")
    return frozenset(name for (name,) in rows)


@cache
def _connection() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={**SANDBOX_CONFIG, "threads": 1})
    connection.execute("SET enable_external_access = false; SET lock_configuration = true")
    return connection


def _execute(statement: str) -> list[Any]:
    with _lock:
        return _connection().execute(statement).fetchall()


def _bind(statement: str) -> list[Any]:
    with _lock:
        connection = _connection()

        def abandon() -> None:
            connection.interrupt()
            _connection.cache_clear()

        return run_within_limit(statement, lambda text: connection.execute(text).fetchall(), abandon)


def parse(text: str) -> Node:
    if "\0" in text:
        raise SqlError("SQL cannot hold a NUL character.")
    try:
        parsed = json.loads(_execute(f"SELECT json_serialize_sql({sql_value(text)})")[0][0])
    except (duckdb.Error, RecursionError) as error:
        raise SqlError(f"This SQL cannot be parsed: {short_error(error)}") from None
    if parsed["error"] and parsed["error_type"] == "parser":
        raise SqlSyntaxError(f"This is not valid SQL: {parsed['error_message']}.", text)
    if parsed["error"] or len(parsed["statements"]) != 1:
        raise SqlError("Only one read-only SELECT statement is allowed.")
    node: Node = parsed["statements"][0]["node"]
    return node


def _inspect(text: str, root: Node, offset: int) -> Sql:
    names: set[str] = set()
    parameters: set[tuple[int, str]] = set()
    has_star = False
    for node in walk(root):
        _refuse_unsafe(node)
        kind = node.get("class")
        if kind == "COLUMN_REF":
            names.update(part.lower() for part in node["column_names"])
        elif kind in ("STAR", "POSITIONAL_REFERENCE"):
            has_star = True
        elif kind == "FUNCTION":  # In `note.lower()` the column is part of the function's name.
            names.update(part.lower() for part in node["qualified_name"]["path"][:-1])
        elif kind == "PARAMETER":
            name = node["identifier"].lower()
            if not name.isidentifier():
                raise SqlError(f"There is no parameter ${name}.{did_you_mean(name, PARAMETERS)}")
            parameters.add((node["query_location"] - offset, name))
        names.update(name.lower() for name in node.get("using_columns") or ())
    return Sql(text, frozenset(_tables(root, frozenset())), frozenset(names), has_star, tuple(parameters), root)


def _tables(node: Any, defined: frozenset[str]) -> Iterator[str]:
    """The tables read, leaving out each WITH name only where it is in scope."""
    if isinstance(node, list):
        for item in node:
            yield from _tables(item, defined)
    elif isinstance(node, dict):
        if node.get("type") == "RECURSIVE_CTE_NODE":
            defined |= {node["cte_name"].lower()}
        for entry in (node.get("cte_map") or {}).get("map", ()):
            yield from _tables(entry["value"], defined)
            defined |= {entry["key"].lower()}
        if node.get("type") == "BASE_TABLE" and node["table_name"].lower() not in defined:
            yield node["table_name"].lower()
        yield from _tables([value for key, value in node.items() if key != "cte_map"], defined)


def _refuse_unsafe(node: Node) -> None:
    kind = node.get("type")
    if isinstance(kind, str) and (kind.endswith("_QUERY_NODE") or kind in ("SHOW_REF", "STATEMENT_NODE")):
        raise SqlError("Only one read-only SELECT statement is allowed.")
    if kind == "BASE_TABLE":
        name = ".".join(node["qualified_name"]["path"])
        if not re.fullmatch(r"[A-Za-z]\w*", name):
            raise SqlError(f"'{name}' cannot be read. SQL sees batch, landed, control and datasets by name.")
    if kind == "TABLE_FUNCTION" and (name := node["function"]["function_name"].lower()) not in _TABLE_FUNCTIONS:
        raise SqlError(f"{name}() is not allowed: SQL here reads no files, network or settings.")
    if node.get("sample"):
        raise SqlError("Sampling is random, so the result could not be replayed. Remove it.")
    if node.get("class") == "FUNCTION":
        name = node["function_name"].lower()
        if _CLOCK.fullmatch(name) or (name == "age" and len(node["arguments"]) == 1):
            raise SqlError(f"{name}() reads the clock. Use $now, which is recorded in the evidence.")
        if _RANDOM.fullmatch(name):
            raise SqlError(f"{name}() is random, so the result could not be replayed.")
        if _SYSTEM.fullmatch(name):
            raise SqlError(f"{name}() is not allowed: SQL here reads only data.")
    # `current_date` parses as a column.
    if node.get("class") == "COLUMN_REF" and len(node["column_names"]) == 1:
        name = node["column_names"][0].lower()
        if _CLOCK.fullmatch(name) and name.startswith(("current_", "local")):
            raise SqlError(
                f"{name} reads the clock. Use $now, which is recorded in the evidence. "
                f"For a column of that name, write batch.{name}."
            )
