"""Compare two contracts: their columns, the rules that they compile to, and every other key."""

from collections.abc import Iterator
from datetime import datetime
from typing import get_args

from gate_pipeline.contract.diff.audiences import audience_changes
from gate_pipeline.contract.diff.changes import Change, Difference, Kind, change
from gate_pipeline.contract.diff.rules import RuleChanges
from gate_pipeline.contract.diff.settings import setting_changes
from gate_pipeline.contract.model import Contract, Shape


def compare(old: Contract, new: Contract, now: datetime) -> Difference:
    """`now` says which `warn_until` dates have passed."""
    found = [
        *_columns(old, new),
        *RuleChanges(old, new, now).all(),
        *setting_changes(old, new),
        *audience_changes(old, new),
    ]
    found.sort(key=lambda each: (get_args(Kind).index(each.kind), not each.needs_approval))
    kinds = {each.kind for each in found}
    # One who is struck from the list by the same edit is still affected by it.
    consumers = {each.name: each for each in (*new.consumers, *old.consumers)}
    return Difference(
        dataset=new.name,
        changes=tuple(found),
        needs_approval=any(each.needs_approval for each in found),
        needs_version="breaking" in kinds and new.version in (None, old.version),
        consumers=tuple(consumers.values()) if kinds & {"breaking", "loosening"} else (),
    )


def full_type(shape: Shape) -> str:
    """The type with all that is nested in it: `list<struct<sku: string>>`."""
    inner = [f"{step}: " * bool(shape.fields) + full_type(child) for step, child in shape.children()]
    return f"{shape.type}<{', '.join(inner)}>" if inner else shape.type


def _columns(old: Contract, new: Contract) -> Iterator[Change]:
    for was in old.columns:
        column = new.column(was.name)
        if column is None:
            yield change("breaking", was.name, "column removed", retires=was.name)
            continue
        if full_type(was) != full_type(column):
            yield change("breaking", was.name, f"retyped {full_type(was)} → {full_type(column)}", retires=was.name)
        if was.name != column.name:
            yield change("breaking", was.name, f"respelled {column.name}", retires=was.name)
    for column in new.columns:
        if not old.column(column.name):
            kind: Kind = "tightening" if column.required else "additive"
            wanted = "required" if column.required else "optional"
            yield change(kind, column.name, f"{wanted} column added ({full_type(column)})")
    order = [[c.name.lower() for c in one.columns if other.column(c.name)] for one, other in ((old, new), (new, old))]
    if order[0] != order[1]:
        yield change("neutral", "schema", "columns reordered")
