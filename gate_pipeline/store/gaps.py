"""The partitions and deliveries whose latest landing is not served, because it was refused or withdrawn."""

from collections.abc import Callable, Iterator

from gate_pipeline.contract.fingerprints import fingerprint
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import UNPARTITIONED, is_before, partitioning_of
from gate_pipeline.contract.units import is_delivery
from gate_pipeline.records.events import Decided, Landed
from gate_pipeline.records.upkeep_events import RolledBack
from gate_pipeline.store.store import Store


def refusals(store: Store, contract: Contract) -> dict[str, Decided]:
    """By unit, the refusal of its latest batch, where that still stands in the way."""
    latest = store.ledger.last_by_partition(contract.dataset, Decided, open_only=True)
    is_outdated = outdated_partitions(store, contract)
    verdicts = (*(_verdicts_on_restored(store, contract.dataset) if contract.release_group else ()), *latest.values())
    refused = {last.partition: last for last in verdicts if last.outcome == "blocked"}
    return {
        key: last
        for key, last in sorted(refused.items())
        if not (is_outdated(key) or _is_dismissed(store, contract.dataset, last))
    }


def _verdicts_on_restored(store: Store, dataset: str) -> Iterator[Decided]:
    """After a rollback, a member of a release group takes part with what it serves, and not with its latest batch."""
    ledger = store.ledger
    for key in ledger.last_by_partition(dataset, RolledBack):
        pointer = ledger.pointer(dataset, key)
        if pointer and pointer.generation:
            yield from filter(None, [ledger.last(dataset, Decided, partition=key, landing=pointer.landing)])


def _is_dismissed(store: Store, dataset: str, refusal: Decided) -> bool:
    """Whether a refused delivery was rolled back or withdrawn. Unlike a partition, it is owed no correction."""
    pointer = store.ledger.pointer(dataset, refusal.partition) if is_delivery(refusal.partition) else None
    if pointer is None or (pointer.generation and pointer.landing == refusal.landing):
        return False
    return refusal.landing <= pointer.barred


def is_at_fault(refusal: Decided) -> bool:
    """Whether a rule blocks it, rather than its only waiting for another."""
    return any(fault.blocking for fault in refusal.faults)


def undecided(store: Store, contract: Contract) -> dict[str, Landed]:
    """By unit, its latest landing if that has no final verdict: a run died, or the contract has moved on."""
    ledger, dataset, current = store.ledger, contract.dataset, fingerprint(contract)
    landings = ledger.last_by_partition(dataset, Landed, open_only=True)
    decided = ledger.last_by_partition(dataset, Decided, open_only=True) if landings else {}
    return {unit: landed for unit, landed in landings.items() if not _is_final(decided.get(unit), landed, current)}


def _is_final(last: Decided | None, landed: Landed, contract: str) -> bool:
    """Whether a unit's last decision settles its latest landing, under the contract with that fingerprint."""
    if last is None or last.landing < landed.landing:
        return False
    return not (last.code == "contract_changed" or (last.outcome == "passed" and last.contract != contract))


def withdrawals(store: Store, contract: Contract) -> dict[str, RolledBack]:
    """By unit, the rollback that left it serving nothing, where no release has filled it since."""
    ledger, dataset = store.ledger, contract.dataset
    is_outdated = outdated_partitions(store, contract)
    return {
        key: event
        for key, event in ledger.last_by_partition(dataset, RolledBack).items()
        if not is_outdated(key) and (pointer := ledger.pointer(dataset, key)) and not pointer.generation
    }


def by_partition(store: Store, contract: Contract) -> dict[str, str]:
    """The partitions that are "refused", or of which a delivery is, and those that a withdrawal has left empty."""
    ledger, dataset = store.ledger, contract.dataset
    states = {key: "refused" for unit in refusals(store, contract) for key in partitions_of(store, dataset, unit)}
    withdrawn = withdrawals(store, contract)
    # Nobody owes a withdrawn delivery again, so beside served ones it would be a gap that never closes.
    served = {key for pointer in ledger.served(dataset) for key in pointer.partitions} if withdrawn else set()
    for unit in withdrawn:
        emptied = dict.fromkeys(set(partitions_of(store, dataset, unit)) - served, "withdrawn")
        if not is_delivery(unit):
            states |= emptied
        elif emptied and ledger.ever_served(dataset, ledger.release(dataset), partition=unit):
            states = emptied | states
    return states


def partitions_of(store: Store, dataset: str, unit: str) -> tuple[str, ...]:
    """The partitions that a unit was last decided for. A delivery of none that is known has the empty key."""
    if not is_delivery(unit):
        return (unit,)
    last = store.ledger.last(dataset, Decided, partition=unit)
    return (last and last.partitions) or (UNPARTITIONED,)


def outdated_partitions(store: Store, contract: Contract) -> Callable[[str], bool]:
    """A test of whether what happened to a partition no longer matters.

    A later snapshot is served in its place, or the contract has no such key: it lost that value, changed mode, or was
    partitioned anew before any release.
    """
    partitioning = partitioning_of(contract)
    served = partitioning.newest_in_slots(store.ledger.served(contract.dataset) if partitioning.snapshots else ())

    modes = (mode_of(contract), mode_of(store.ledger.active_contract(contract.dataset) or contract))

    def is_outdated(key: str) -> bool:
        if not any(mode.takes(key) for mode in modes):
            return True
        snapshot = served.get(partitioning.slot(key))
        return snapshot is not None and is_before(key, snapshot.partition)

    return is_outdated
