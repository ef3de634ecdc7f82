"""The partitions whose latest delivery is not served, because it was refused or withdrawn."""

from gate_pipeline.contract.model import Contract
from gate_pipeline.records.events import Decided
from gate_pipeline.records.upkeep_events import RolledBack
from gate_pipeline.store.store import Store


def refusals(store: Store, contract: Contract) -> dict[str, Decided]:
    """By partition, the refusal of its latest batch, where that still stands in the way."""
    latest = store.ledger.last_by_partition(contract.dataset, Decided)
    snapshot = _served_snapshot(store, contract)
    return {key: last for key, last in latest.items() if last.outcome == "blocked" and key >= snapshot}


def withdrawals(store: Store, contract: Contract) -> dict[str, RolledBack]:
    """By partition, the rollback that left it serving nothing, where no release has filled it since."""
    ledger, dataset = store.ledger, contract.dataset
    snapshot = _served_snapshot(store, contract)
    return {
        key: event
        for key, event in ledger.last_by_partition(dataset, RolledBack).items()
        if key >= snapshot and (pointer := ledger.pointer(dataset, key)) and not pointer.generation
    }


def _served_snapshot(store: Store, contract: Contract) -> str:
    """The key of the snapshot that is served. What happened to earlier ones no longer matters."""
    newest = [] if contract.accumulates else store.ledger.served(contract.dataset, limit=1)
    return newest[0].partition if newest else ""
