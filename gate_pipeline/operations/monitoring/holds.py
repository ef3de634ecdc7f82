"""Which partitions a member of a release group keeps the other members from publishing."""

from datetime import datetime

from gate_pipeline.common.model import Model
from gate_pipeline.release.groups import cause_of_hold
from gate_pipeline.store import gaps, groups
from gate_pipeline.store.store import Store


class Hold(Model):
    partition: str | None
    #: The member that waits.
    dataset: str
    since: datetime
    reason: str


def holds_of(store: Store, dataset: str) -> tuple[Hold, ...]:
    holds = []
    for sibling in groups.siblings(store, dataset):
        contract = store.ledger.active_contract(sibling)
        assert contract
        holds += [
            Hold(partition=key or None, dataset=sibling, since=last.at, reason=cause_of_hold(last.reason))
            for key, last in gaps.refusals(store, contract).items()
            if dataset in last.held_by
        ]
    return tuple(holds)
