"""Which results of a contract's SQL could carry the value of a classified column."""

from collections.abc import Iterator
from typing import Any

from gate_pipeline.audit.context import AuditContext
from gate_pipeline.contract import sql
from gate_pipeline.contract.model import PARTITION_KEY, Column, Shape

_COUNTS = {"count", "count_star", "count_if", "countif", "approx_count_distinct"}
# With any of these, a name no longer says which column a value came from.
_RENAMING = ("setop_type", "column_name_alias", "aliases", "replace_list", "rename_list", "pivots")
_UNKNOWN = "*"


def _columns(context: AuditContext, statement: sql.Sql) -> list[Column]:
    contracts = filter(None, map(context.contract_of, statement.tables or {"batch"}))
    return [column for contract in contracts for column in contract.columns]


def classified_columns(context: AuditContext, statement: sql.Sql) -> list[Column]:
    """The classified columns, of any table, whose values the statement could return."""
    nodes = list(sql.walk(statement.node))
    # Naming a table, or its alias, as a value returns its whole row.
    tables = {"batch"} | {
        (node.get("alias") or node.get("table_name") or "").lower() for node in nodes if "class" not in node
    }
    references = [node.get("column_names", ()) for node in nodes]
    names_a_table = any(len(names) == 1 and names[0].lower() in tables for names in references)
    reads_all = statement.has_star or names_a_table or any(node.get("column_name_alias") for node in nodes)
    classified = [column for column in _columns(context, statement) if column.classified]
    return [column for column in classified if reads_all or column.name.lower() in statement.names]


def hidden_outputs(context: AuditContext, statement: sql.Sql, outputs: list[str]) -> set[str]:
    """The outputs to mask: if a classified column is read, all but counts and those made of other columns."""
    if not classified_columns(context, statement):
        return set()
    nodes = list(sql.walk(statement.node))
    columns = _columns(context, statement)
    if any(node.get(key) for node in nodes for key in _RENAMING):
        return set(outputs)
    safe = {PARTITION_KEY} | {column.name.lower() for column in columns}
    safe -= {name.lower() for column in columns if column.classified for name in (column.name, *_nested_names(column))}
    safe -= {node["alias"].lower() for node in nodes if node.get("alias")}
    items = statement.node.get("select_list", ())
    if len(items) == len(outputs) and not any(item.get("class") == "STAR" for item in items):
        return {name for name, item in zip(outputs, items, strict=True) if not safe.issuperset(_source_columns(item))}
    return {name for name in outputs if name.lower() not in safe}


def _nested_names(shape: Shape) -> Iterator[str]:
    for name, child in shape.children():
        yield from (name, *_nested_names(child))


def _source_columns(node: Any) -> Iterator[str]:
    """The columns whose values reach an expression's result. What is only counted does not."""
    if isinstance(node, dict):
        kind = node.get("class")
        if kind == "COLUMN_REF":
            yield node["column_names"][-1].lower()
        elif kind in ("STAR", "POSITIONAL_REFERENCE", "SUBQUERY"):
            yield _UNKNOWN
        elif kind == "FUNCTION":
            if node["function_name"].lower() in _COUNTS:
                return
            # In `note.lower()` the column is part of the function's name.
            yield from (part.lower() for part in node["qualified_name"]["path"][:-1] if part != "main")
        yield from _source_columns(list(node.values()))
    elif isinstance(node, list):
        for item in node:
            yield from _source_columns(item)
