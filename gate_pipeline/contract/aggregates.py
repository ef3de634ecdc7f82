"""Which outputs of a query aggregate."""

from collections.abc import Iterator
from typing import Any

from gate_pipeline.contract import sql


def walk_outside_subqueries(node: Any) -> Iterator[sql.Node]:
    return sql.walk(node, skip="subquery")


def aggregate_flags(node: sql.Node) -> list[bool]:
    """For each column of a query, whether it is an aggregate rather than part of the group's key."""
    return [any(map(_is_aggregate, walk_outside_subqueries(item))) for item in node.get("select_list", ())]


def _is_aggregate(node: sql.Node) -> bool:
    return node.get("class") == "FUNCTION" and node["function_name"].lower() in sql.function_names("aggregate")
