"""DuckDB's expression trees, in which each column, aggregate and subquery has become a leaf that holds a `Value`."""

import json
from collections.abc import Callable
from typing import Any

from gate_pipeline.contract.sql import Node, walk
from gate_pipeline.engines.spark.translate import binder
from gate_pipeline.engines.spark.translate.plan import Value

LEAF = "LEAF"
_LOCATION_KEYS = ("query_location", "query_location_length")


def leaf(value: Value, alias: str = "") -> Node:
    return {"class": LEAF, "value": value, "alias": alias}


def leaves(node: Node) -> list[Value]:
    return [child["value"] for child in walk(node) if child.get("class") == LEAF]


def arguments(node: Node) -> list[Node]:
    return [arg["expression"] for arg in node["arguments"]]


def rewrite(node: Any, change: Callable[[Node], Node | None]) -> Any:
    """Copy a tree from the top down, replacing each expression for which `change` returns a node."""
    if isinstance(node, list):
        return [rewrite(child, change) for child in node]
    if not isinstance(node, dict):
        return node
    if "class" in node and (changed := change(node)) is not None:
        return changed
    return {key: rewrite(item, change) for key, item in node.items() if key not in _LOCATION_KEYS}


def build(template: str, *parts: Node) -> Node:
    """The tree of an expression in which $1, $2 and so on stand for the parts."""
    filled: Node = rewrite(
        binder.tree_of(template), lambda n: parts[int(n["identifier"]) - 1] if n["class"] == "PARAMETER" else None
    )
    return filled


def parameterize(node: Node) -> tuple[str, list[Value]]:
    """The expression as DuckDB's SQL over arguments, and the value of each argument."""
    values: dict[Value, int] = {}

    def as_argument(child: Node) -> Node | None:
        if child["class"] != LEAF:
            return None
        index = values.setdefault(child["value"], len(values))
        return binder.tree_of(binder.argument_name(index)) | {"alias": child["alias"]}

    return binder.text_of(rewrite(node, as_argument)), list(values)


def identity(node: Node) -> str:
    """A key that is equal for two trees that compute the same."""
    return json.dumps(rewrite(node, lambda _: None) | {"alias": ""}, default=lambda value: value.sql)
