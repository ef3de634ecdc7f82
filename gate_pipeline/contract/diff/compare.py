"""Compare two contracts: their columns, the rules that they compile to, and every other key."""

from datetime import datetime
from typing import get_args

from gate_pipeline.contract.diff.changes import Change, Difference, Kind
from gate_pipeline.contract.diff.entries import audience_changes, column_changes, target_changes, value_changes
from gate_pipeline.contract.diff.rules import RuleChanges
from gate_pipeline.contract.diff.settings import setting_changes
from gate_pipeline.contract.diff.side_effects import SideEffects, Surroundings
from gate_pipeline.contract.model import Contract


def compare(old: Contract, new: Contract, now: datetime, surroundings: Surroundings | None = None) -> Difference:
    """The difference between two versions of a contract. `now` says which `warn_until` dates have passed.

    An edit is free only if every delivery that was refused or kept waiting still is, and nothing hidden shows.
    """
    side_effects = SideEffects(old, new, surroundings or Surroundings()).all()
    changes = _most_serious_first([*stated_changes(old, new, now), *dict.fromkeys(side_effects)])
    kinds = {edit.kind for edit in changes}
    # A consumer that the same edit removes is still affected by it.
    consumers = {consumer.name: consumer for consumer in (*new.consumers, *old.consumers)}
    return Difference(
        dataset=new.name,
        changes=changes,
        needs_approval=any(edit.needs_approval for edit in changes),
        needs_version="breaking" in kinds and new.version in (None, old.version),
        consumers=tuple(consumers.values()) if kinds & {"breaking", "loosening"} else (),
    )


def stated_changes(old: Contract, new: Contract, now: datetime) -> tuple[Change, ...]:
    """What the two contracts say differently, without what follows from that elsewhere."""
    changes = [
        *column_changes(old, new),
        *RuleChanges(old, new, now).all(),
        *setting_changes(old, new),
        *value_changes(old, new),
        *audience_changes(old, new),
        *target_changes(old, new),
    ]
    return _most_serious_first(changes)


def _most_serious_first(changes: list[Change]) -> tuple[Change, ...]:
    return tuple(sorted(changes, key=lambda edit: (get_args(Kind).index(edit.kind), not edit.needs_approval)))
