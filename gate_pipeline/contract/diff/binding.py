"""Whether SQL keeps its meaning when a table that it reads gains columns, or has them in another order.

It does if it takes that table's columns by name alone, and uses none of the new names. Only the constructs listed here
are known to take columns by name. Any other, such as one that a later DuckDB adds, counts as a doubt.
"""

import re
from collections.abc import Iterator, Set

from gate_pipeline.contract import sql
from gate_pipeline.contract.sql import Node, Sql

_EXPRESSIONS = frozenset(
    {"BETWEEN", "CASE", "CAST", "COLLATE", "COLUMN_REF", "COMPARISON", "CONJUNCTION", "CONSTANT", "FUNCTION"}
    | {"LAMBDA", "OPERATOR", "PARAMETER", "STAR", "SUBQUERY", "TYPE", "WINDOW"}
)
_SOURCES = frozenset({"BASE_TABLE", "EMPTY", "EXPRESSION_LIST", "JOIN", "SUBQUERY", "TABLE_FUNCTION"})
_JOINS = frozenset({"REGULAR", "CROSS", "ASOF", "POSITIONAL"})


def doubt(statement: Sql, tables: Set[str], added: Set[str], counts_rows: bool) -> str | None:
    """Why the statement may mean something else, in words that follow "its SQL", or None if it cannot.

    `tables` are the names under which it sees the changed table, and `added` the new columns, in lower case.
    With `counts_rows`, only the number of rows that it returns matters.
    """
    nodes = list(sql.walk(statement.node))
    sources = [source for node in nodes if node.get("from_table") for source in _sources(node["from_table"])]
    with_queries = [entry for node in nodes for entry in (node.get("cte_map") or {}).get("map", ())]
    with_names = {entry["key"].lower() for entry in with_queries}

    if taken := added & _names_in_reach(nodes, _other_tables(sources, tables | with_names)):
        return f"may read the new column {min(taken)} where that name meant something else"
    if any(node["class"] not in _EXPRESSIONS for node in nodes if "class" in node):
        return "may take columns without naming them"
    if any(source["type"] not in _SOURCES for source in sources):
        return "may take columns without naming them"
    if any(source["ref_type"] not in _JOINS for source in sources if source["type"] == "JOIN"):
        return "joins on columns that it does not name"
    if _last_names(nodes) & {*tables, *with_names, *map(_visible_name, sources)}:
        return "uses a whole row as a value"

    stars = [node for node in nodes if node.get("class") == "STAR"]
    renamed = [source for source in sources if source.get("column_name_alias")]
    if any(source["type"] == "BASE_TABLE" for source in renamed):
        return "names columns by their position"
    if stars and (renamed or any(node.get("aliases") for node in nodes)):
        return "names columns by their position"
    read_by_name = [source["subquery"]["node"] for source in sources if source["type"] == "SUBQUERY"]
    read_by_name += [query for entry in with_queries for query in _with_body(entry)]
    read_by_name += [node["subquery"]["node"] for node in nodes if node.get("subquery_type") == "EXISTS"]
    if counts_rows:
        read_by_name.append(statement.node)
    harmless = {id(item) for query in read_by_name if _only_passes_rows_on(query) for item in query["select_list"]}
    if any(id(star) not in harmless or star.get("columns") or star.get("expr") for star in stars):
        return "takes every column with *"
    return None


def _sources(source: Node) -> Iterator[Node]:
    """What one FROM clause reads, joins included."""
    yield source
    if source["type"] == "JOIN":
        yield from _sources(source["left"])
        yield from _sources(source["right"])


def _with_body(entry: Node) -> Iterator[Node]:
    value = entry["value"]
    if body := value.get("query_node") or (value.get("query") or {}).get("node"):
        yield body


def _visible_name(source: Node) -> str:
    name: str = source.get("alias") or source.get("table_name") or "unnamed_subquery"
    return name.lower()


def _other_tables(sources: list[Node], changed: Set[str]) -> set[str]:
    """The qualifiers that, wherever they stand, mean a table that has not changed."""
    unchanged = {"batch"} - changed  # A condition sees its row as `batch`, with no FROM.
    doubtful = set()
    for source in sources:
        if source["type"] == "BASE_TABLE" and source["table_name"].lower() not in changed:
            unchanged.add(_visible_name(source))
        else:
            doubtful.add(_visible_name(source))
    return unchanged - doubtful


def _references(nodes: list[Node]) -> Iterator[list[str]]:
    """Each reference to a column, as its dotted parts in lower case."""
    for node in nodes:
        if node.get("class") == "COLUMN_REF":
            yield [part.lower() for part in node["column_names"]]
        elif parts := _function_qualifiers(node):  # In `note.lower()` the column is part of the function's name.
            yield parts
        yield from ([name.lower()] for name in node.get("using_columns") or ())


def _function_qualifiers(node: Node) -> list[str]:
    is_call = node.get("class") in ("FUNCTION", "WINDOW")
    return [part.lower() for part in node.get("qualified_name", {}).get("path", ())[:-1]] if is_call else []


def _names_in_reach(nodes: list[Node], other_tables: Set[str]) -> set[str]:
    """The names that a new column of the changed table could take over."""
    names: set[str] = set()
    for parts in _references(nodes):
        names.update(parts[:1] if parts[0] in other_tables else parts)
    # DuckDB calls a subquery's second `note` `note_1`.
    return names | {re.sub(r"[_:]\d+$", "", name) for name in names}


def _last_names(nodes: list[Node]) -> set[str]:
    return {re.sub(r"(?<=^unnamed_subquery)\d+$", "", parts[-1]) for parts in _references(nodes)}


def _only_passes_rows_on(query: Node) -> bool:
    """Whether a query returns the same rows whatever else it selects: it has no DISTINCT, grouping or limit."""
    if query["type"] != "SELECT_NODE" or query["aggregate_handling"] != "STANDARD_HANDLING":
        return False
    return not query["group_expressions"] and all(map(_sorts_by_name, query["modifiers"]))


def _sorts_by_name(modifier: Node) -> bool:
    orders = modifier["orders"] if modifier["type"] == "ORDER_MODIFIER" else ()
    return bool(orders) and all(order["expression"]["class"] in ("COLUMN_REF", "FUNCTION") for order in orders)
