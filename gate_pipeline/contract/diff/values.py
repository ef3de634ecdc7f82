"""Compare the values that two contracts are partitioned by."""

from collections.abc import Iterator

from gate_pipeline.contract.diff.changes import Change, change
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import partitioning_of


def value_changes(old: Contract, new: Contract) -> Iterator[Change]:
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
