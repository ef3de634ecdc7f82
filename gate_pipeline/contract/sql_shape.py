"""Which outputs of a query aggregate."""

from collections.abc import Iterator
from typing import Any

from gate_pipeline.contract import sql


def _outside_subqueries(node: Any) -> Iterator[sql.Node]:
    if isinstance(node, dict):
        yield node
        node = [value for key, value in node.items() if key != "subquery"]
    for item in node if isinstance(node, list) else ():
        yield from _outside_subqueries(item)


def aggregated(node: sql.Node) -> list[bool]:
    """For each column of a query, whether it is an aggregate rather than part of the group's key."""
    aggregates = sql.function_names("aggregate")
    return [
        any(
            inner.get("class") == "FUNCTION" and inner["function_name"].lower() in aggregates
            for inner in _outside_subqueries(item)
        )
        for item in node.get("select_list", ())
    ]
