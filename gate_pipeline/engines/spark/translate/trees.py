"""DuckDB's expression trees, in which each column, aggregate and subquery has become a leaf that holds a `Value`."""

import json
from collections.abc import Callable
from typing import Any

from gate_pipeline.contract.sql import Node, walk
from gate_pipeline.engines.spark.translate import binding
from gate_pipeline.engines.spark.translate.plan import Value

LEAF = "LEAF"
_PLACES = ("query_location", "query_location_length")


def leaf(value: Value, alias: str = "") -> Node:
    return {"class": LEAF, "value": value, "alias": alias}


def leaves(node: Node) -> list[Value]:
    return [each["value"] for each in walk(node) if each.get("class") == LEAF]


def arguments(node: Node) -> list[Node]:
    return [each["expression"] for each in node["arguments"]]


def rewritten(node: Any, change: Callable[[Node], Node | None]) -> Any:
    """A copy, from the top down, in which each expression that `change` answers for is replaced by the answer."""
    if isinstance(node, list):
        return [rewritten(each, change) for each in node]
    if not isinstance(node, dict):
        return node
    if "class" in node and (changed := change(node)) is not None:
        return changed
    return {key: rewritten(each, change) for key, each in node.items() if key not in _PLACES}


def built(template: str, *parts: Node) -> Node:
    """The tree of an expression in which $1, $2 and so on stand for the parts."""
    filled: Node = rewritten(
        binding.tree_of(template), lambda n: parts[int(n["identifier"]) - 1] if n["class"] == "PARAMETER" else None
    )
    return filled


def lifted(node: Node) -> tuple[str, list[Value]]:
    """The expression as DuckDB's SQL over arguments, and the value of each argument."""
    values: dict[Value, int] = {}

    def named(each: Node) -> Node | None:
        if each["class"] != LEAF:
            return None
        at = values.setdefault(each["value"], len(values))
        return binding.tree_of(binding.argument(at)) | {"alias": each["alias"]}

    return binding.text_of(rewritten(node, named)), list(values)


def identity(node: Node) -> str:
    """Equal for two trees that compute the same."""
    return json.dumps(rewritten(node, lambda _: None) | {"alias": ""}, default=lambda value: value.sql)
