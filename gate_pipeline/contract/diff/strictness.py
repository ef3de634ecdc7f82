"""Whether one check lets through more than another, or less. What cannot be proved counts as unknown."""

import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import fields
from decimal import Decimal
from typing import Any, Literal

from gate_pipeline.contract import checks, sql
from gate_pipeline.contract.columns import Shape
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.scalars import fraction, is_number
from gate_pipeline.contract.types import parse_literal

#: Empty when nothing moved. An enum that gains one value and loses another moves both ways.
Moves = set[Literal["looser", "tighter", "unknown"]]


def upper_bound(old: Any, new: Any) -> Moves:
    """How an upper bound moved. None is no bound."""
    if old == new:
        return set()
    return {"looser"} if new is None or (old is not None and new > old) else {"tighter"}


def lower_bound(old: Any, new: Any) -> Moves:
    if old == new:
        return set()
    return {"looser"} if new is None or (old is not None and new < old) else {"tighter"}


def allowance(old: str | None, new: str | None) -> Moves:
    """How an allowed count or share moved. Whether a count is more than a share depends on the batch."""
    old, new = old or "0", new or "0"
    if fraction(old) and fraction(new) and old.endswith("%") != new.endswith("%"):
        return {"unknown"}
    return upper_bound(fraction(old), fraction(new))


def allowed_list(old: Collection[Any], new: Collection[Any]) -> Moves:
    """How a list moved, in which each entry lets more through."""
    moves: Moves = {"looser"} if set(new) - set(old) else set()
    return moves | {"tighter"} if set(old) - set(new) else moves


def required_list(old: Collection[Any], new: Collection[Any]) -> Moves:
    return allowed_list(new, old)


def exactly(old: Any, new: Any) -> Moves:
    return set() if old == new else {"unknown"}


def query_moves(old: str | None, new: str | None) -> Moves:
    return exactly(*(text and _normalize(sql.query(text).node) for text in (old, new)))


def _normalize(node: Any) -> str:
    """Parsed SQL without its layout, so that spacing, comments and the case of keywords are no change."""

    def strip(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: strip(value) for key, value in part.items() if not key.startswith("query_location")}
        return [strip(item) for item in part] if isinstance(part, list) else part

    return json.dumps(strip(node), sort_keys=True)


def conjuncts(condition: str | None) -> set[str]:
    """The parts of a condition that AND joins."""

    def parts(node: sql.Node) -> Iterator[str]:
        if node.get("type") == "CONJUNCTION_AND":
            yield from (term for child in node["children"] for term in parts(child))
        else:
            yield _normalize(node)

    return set(parts(sql.expression(condition).node["select_list"][0])) if condition else set()


def _one_way(moves: Moves) -> Moves:
    return {"unknown"} if len(moves) > 1 else moves


def _bounds(old: tuple[tuple[str, str], ...], new: tuple[tuple[str, str], ...]) -> Moves:
    moves: Moves = set()
    for name, compare in (("minimum", lower_bound), ("maximum", upper_bound), ("equals", exactly)):
        before, after = dict(old).get(name), dict(new).get(name)
        if before is None or after is None:
            moves |= lower_bound(before is not None, after is not None)  # Having a bound is tighter than having none.
        elif is_number(before) and is_number(after):
            moves |= compare(Decimal(before), Decimal(after))
        else:
            moves |= {"unknown"} if is_number(before) or is_number(after) else query_moves(before, after)
    return moves


def _lowercase(names: Collection[str]) -> list[str]:
    return [name.lower() for name in names]


#: By the class that declares it, how a field of a check moves. Any other field must stay as it is.
_FIELDS: dict[tuple[type[checks.Check], str], Callable[[Any, Any], Moves]] = {
    (checks.OnColumn, "column"): lambda old, new: exactly(old.lower(), new.lower()),
    (checks.Typed, "type"): lambda _, __: set(),  # Reported as a change of the column.
    (checks.Window, "late_days"): upper_bound,
    (checks.Filtered, "where"): lambda old, new: _one_way(allowed_list(conjuncts(old), conjuncts(new))),
    (checks.Assert, "condition"): lambda old, new: _one_way(required_list(conjuncts(old), conjuncts(new))),
    (checks.PythonRule, "columns"): lambda old, new: exactly(_lowercase(old), _lowercase(new)),
    (checks.Unique, "columns"): lambda old, new: _one_way(allowed_list(_lowercase(old), _lowercase(new))),
    (checks.Unique, "across_partitions"): lower_bound,
    (checks.Unique, "by_partition"): upper_bound,
    (checks.NoConflict, "columns"): lambda _, __: set(),  # Reported as a change of `delivery`.
    (checks.References, "except_"): allowed_list,
    (checks.OnQuery, "query"): query_moves,
    (checks.Metric, "bounds"): _bounds,
    (checks.Reconciled, "engines"): required_list,
    (checks.Distribution, "max_shift"): allowance,
    (checks.Fresh, "hours"): upper_bound,
    (checks.Fresh, "measured_by"): lambda old, new: exactly(conjuncts(old), conjuncts(new)),
    (checks.RowCount, "minimum"): lower_bound,
    (checks.RowCount, "maximum"): upper_bound,
    (checks.Deviation, "most"): allowance,
    (checks.Shrink, "most"): allowance,
    (checks.QuarantineLimit, "most"): allowance,
    (checks.NothingPersonal, "except_"): lambda old, new: allowed_list(_lowercase(old), _lowercase(new)),
}
_CONSTRAINTS: dict[str, Callable[[list[Any], list[Any]], Moves]] = {
    "enum": allowed_list,
    "required_keys": required_list,
    "minimum": lower_bound,
    "min_length": lower_bound,
    "maximum": upper_bound,
    "max_length": upper_bound,
}


def check_moves(old: checks.Check, new: checks.Check, before: Contract, after: Contract) -> Moves:
    if type(old) is not type(new):
        return {"unknown"}
    moves: Moves = set()
    for name in (field.name for field in fields(old)):
        if isinstance(old, checks.Constraint) and isinstance(new, checks.Constraint) and name == "value":
            moves |= _constraint(old, new, before, after)
        else:
            compare = next((_FIELDS[kind, name] for kind in type(old).__mro__ if (kind, name) in _FIELDS), exactly)
            moves |= compare(getattr(old, name), getattr(new, name))
    return moves


def _constraint(old: checks.Constraint, new: checks.Constraint, before: Contract, after: Contract) -> Moves:
    if old.name != new.name or old.value == new.value:
        return exactly(old.name, new.name)
    try:
        compare: Callable[[Any, Any], Moves] = _CONSTRAINTS.get(old.name, exactly)
        return compare(_values_of(old, before), _values_of(new, after))
    except TypeError:  # The column was retyped, and its bounds have no order between them.
        return {"unknown"}


def _values_of(check: checks.Constraint, contract: Contract) -> list[Any]:
    """A constraint's entries as values, not text: 10 is above 9, and 1.0 is 1."""
    if check.name in ("min_length", "max_length"):
        return [int(check.value[0])]
    if check.name not in ("enum", "minimum", "maximum"):
        return list(check.value)
    shape: Shape | None = contract.column(check.column)
    assert shape
    for step in check.path:
        shape = dict(shape.children())[step]
    return [parse_literal(text, shape.kind, contract.zone) for text in check.value]
