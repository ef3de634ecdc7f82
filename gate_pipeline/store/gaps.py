"""The partitions whose latest delivery is not served, because it was refused or withdrawn."""

from collections.abc import Callable

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import is_before, partitioning_of
from gate_pipeline.records.events import Decided
from gate_pipeline.records.upkeep_events import RolledBack
from gate_pipeline.store.store import Store


def refusals(store: Store, contract: Contract) -> dict[str, Decided]:
    """By partition, the refusal of its latest batch, where that still stands in the way."""
    latest = store.ledger.last_by_partition(contract.dataset, Decided)
    is_outdated = outdated_partitions(store, contract)
    return {key: last for key, last in latest.items() if last.outcome == "blocked" and not is_outdated(key)}


def withdrawals(store: Store, contract: Contract) -> dict[str, RolledBack]:
    """By partition, the rollback that left it serving nothing, where no release has filled it since."""
    ledger, dataset = store.ledger, contract.dataset
    is_outdated = outdated_partitions(store, contract)
    return {
        key: event
        for key, event in ledger.last_by_partition(dataset, RolledBack).items()
        if not is_outdated(key) and (pointer := ledger.pointer(dataset, key)) and not pointer.generation
    }


def outdated_partitions(store: Store, contract: Contract) -> Callable[[str], bool]:
    """A test of whether what happened to a partition no longer matters.

    A later snapshot is served in its place,
    or the contract has no such key: its value was removed, or it was partitioned anew before any release.
    """
    partitioning = partitioning_of(contract)
    served = partitioning.newest_in_slots(store.ledger.served(contract.dataset) if partitioning.snapshots else ())

    active = store.ledger.active(contract.dataset)
    in_use = partitioning_of(store.ledger.contract(contract.dataset, active) if active else contract)

    def is_outdated(key: str) -> bool:
        if not (in_use.fits(key) or partitioning.fits(key)):
            return True
        snapshot = served.get(partitioning.slot(key))
        return snapshot is not None and is_before(key, snapshot.partition)

    return is_outdated
