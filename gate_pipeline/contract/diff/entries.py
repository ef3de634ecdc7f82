"""Compare the named entries of two contracts: columns, partition values, audiences and targets."""

from collections.abc import Iterator

from gate_pipeline.contract.columns import Shape
from gate_pipeline.contract.diff import strictness
from gate_pipeline.contract.diff.changes import Change, Kind, change
from gate_pipeline.contract.model import Audience, Contract
from gate_pipeline.contract.partitions import partitioning_of


def column_changes(old: Contract, new: Contract) -> Iterator[Change]:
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
    if reordered(old, new):
        yield change("neutral", "schema", "columns reordered")


def full_type(shape: Shape) -> str:
    """The type with all that is nested in it: `list<struct<sku: string>>`."""
    inner = [f"{name}: {full_type(child)}" if shape.fields else full_type(child) for name, child in shape.children()]
    return f"{shape.type}<{', '.join(inner)}>" if inner else shape.type


def reordered(old: Contract, new: Contract) -> bool:
    """Whether the columns that both contracts have stand in another order."""
    before, after = ([column.name.lower() for column in contract.columns] for contract in (old, new))
    shared = set(before) & set(after)
    return [name for name in before if name in shared] != [name for name in after if name in shared]


def value_changes(old: Contract, new: Contract) -> Iterator[Change]:
    """The changes to the values of `partition.by`."""
    before, after = partitioning_of(old), partitioning_of(new)
    if before.by != after.by:
        yield change("breaking", "partition.by", f"{before.by or 'not set'} → {after.by or 'not set'}")
        return
    for value in before.values:
        was, now = before.owed_from.get(value), after.owed_from.get(value)
        if value not in after.values:
            yield change("loosening", "partition.by", f"{value} removed: what it serves stays, and it owes no more")
        elif was != now:
            yield change("loosening", f"partition.owed_from.{value}", f"{was or 'not set'} → {now or 'not set'}")
    for value in after.values:
        if value not in before.values:
            message = f"{value} added"
            if value in after.owed_from:
                message += f", owed from {after.owed_from[value]}"
            elif after.calendar:
                message += f", owed from {after.calendar.first.key}; to owe none of its past, set partition.owed_from"
            yield change("additive", "partition.by", message)


def audience_changes(old: Contract, new: Contract) -> Iterator[Change]:
    """Hiding more of what is listed needs no approval; showing more does."""
    for name in {**old.audiences, **new.audiences}:
        subject = f"audience.{name}"
        was, now = old.audiences.get(name), new.audiences.get(name)
        if now is None:
            yield change("breaking", subject, "audience removed")
        elif was is None:
            unmasked = f", with {', '.join(now.allow)} unmasked" if now.allow else ""
            # Grants go by the table's name, and may outlive an earlier audience of that name.
            yield change("loosening", subject, f"audience added{unmasked}")
        else:
            yield from _audience_edits(subject, was, now)


def _audience_edits(subject: str, was: Audience, now: Audience) -> Iterator[Change]:
    for column in dict.fromkeys((*was.columns, *now.columns)):
        before, after = was.masks.get(column), now.masks.get(column)
        if column not in now.columns:
            yield change("breaking", subject, f"{column} no longer listed")
        elif column not in was.columns:
            yield change("loosening", subject, f"{column} listed")
        elif before != after:
            hides_more = before is None or after == "redact"
            message = f"mask on {column}: {before or 'none'} → {after or 'none'}"
            yield change("tightening" if hides_more else "loosening", subject, message, at_once=False)
        if column in was.columns and column in now.allow and column not in (*was.allow, *was.masks):
            yield change("loosening", subject, f"{column} allowed unmasked")
        elif column in now.columns and column in was.allow and column not in now.allow:
            yield change("neutral", subject, f"{column} taken out of allow")
    if was.columns != now.columns and set(was.columns) == set(now.columns):
        yield change("neutral", subject, "columns reordered")
    if strictness.conjuncts(was.rows) != strictness.conjuncts(now.rows):
        message = f"rows: {was.rows or 'all'} → {now.rows or 'all'}"
        narrows = strictness.conjuncts(was.rows) <= strictness.conjuncts(now.rows)
        yield change("tightening" if narrows else "loosening", subject, message, at_once=False)
    if was.key != now.key:
        yield change("breaking", subject, f"hashed with another secret: {was.key} → {now.key}")


def target_changes(old: Contract, new: Contract) -> Iterator[Change]:
    """Each edit changes who gets which rows, so each needs approval."""
    before, after = ({(each.kind, each.label): each for each in contract.serve_to} for contract in (old, new))
    for key, target in (before | after).items():
        subject = f"serve_to.{target.label}"
        was, now = before.get(key), after.get(key)
        if now is None:
            message = "target removed. Its table keeps the rows that it has, even those that are withdrawn later"
            yield change("breaking", subject, message)
        elif was is None:
            rows = f"the rows of the audience {now.audience}" if now.audience else "every row and column"
            yield change("loosening", subject, f"target added, with {rows}")
        elif was.audience != now.audience:
            yield change("breaking", subject, f"audience: {was.audience or 'none'} → {now.audience or 'none'}")
