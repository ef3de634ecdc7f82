"""Compare two contracts' audiences. Hiding more of what is listed needs no approval; showing more does."""

from collections.abc import Iterator

from gate_pipeline.contract.diff import strictness
from gate_pipeline.contract.diff.changes import Change, change
from gate_pipeline.contract.model import Audience, Contract


def audience_changes(old: Contract, new: Contract) -> Iterator[Change]:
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
            yield from _edits(subject, was, now)


def _edits(subject: str, was: Audience, now: Audience) -> Iterator[Change]:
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
