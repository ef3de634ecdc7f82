"""The served data as an audit sees it. Each dataset is pinned to one release when it is first read."""

from collections.abc import Mapping, Sequence

from gate_pipeline.audit.context import Hashes, KeyHasher
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import newest_first, partitioning_of
from gate_pipeline.contract.units import is_delivery
from gate_pipeline.engines.relations import Slice, whole_partitions
from gate_pipeline.files.locations import Location
from gate_pipeline.records.events import Pointer
from gate_pipeline.store.active_contract import contracts_since_first_release, readers_of
from gate_pipeline.store.gaps import by_partition
from gate_pipeline.store.generations import Generation
from gate_pipeline.store.key_index import binding
from gate_pipeline.store.repeats import describe_repeat, describe_return
from gate_pipeline.store.store import Store


def pointer_to_replace(store: Store, contract: Contract, partition: str, as_of: int | None = None) -> Pointer | None:
    """What readers get now, and would lose, if that unit were published."""
    partitioning = partitioning_of(contract)
    if partitioning.keeps_history or is_delivery(partition):
        pointer = store.ledger.pointer(contract.dataset, partition, as_of)
        return pointer if pointer and pointer.generation else None
    served = partitioning.newest_in_slots(store.ledger.served(contract.dataset, as_of))
    return served.get(partitioning.slot(partition))


def _overlaid(served: list[Slice], candidates: Sequence[Generation]) -> list[Slice]:
    """A dataset's slices as they would be served with these candidates of it."""
    if not candidates:
        return newest_first(served)
    contract = candidates[0].contract
    by_unit = {each.event.partition: each for each in candidates}
    built = partitioning_of(contract).newest_in_slots(each.event for each in candidates)
    incoming = [slice_ for each in built.values() for slice_ in by_unit[each.partition].candidate.slices]
    return newest_first([*mode_of(contract).staying(served, by_unit), *incoming])


class ServedState:
    def __init__(
        self,
        store: Store,
        own: Contract,
        together: Sequence[Generation] = (),
        basis: Mapping[str, int] | None = None,
        gaps: Mapping[str, dict[str, str]] | None = None,
        audited: Generation | None = None,
        siblings: Sequence[Generation] = (),
    ) -> None:
        """`together` are other candidates of the same dataset, and `siblings` those of its release group."""
        self._siblings = siblings
        self._sibling_contracts = {each.contract.dataset: each.contract for each in siblings}
        self._audited = audited
        self._store, self._own = store, own
        self._together = {generation.event.partition: generation for generation in together}
        self._replaying = basis is not None
        self.roots: Sequence[Location] = store.readable
        #: The release of each dataset that was read.
        self.basis = dict(basis or {})
        #: The gaps of each dataset that was asked about. Refusals belong to no release, so a replay is given them.
        self.seen_gaps = dict(gaps or {})
        self._histories: dict[str, list[Contract]] = {}
        self.release(own.dataset)

    def release(self, dataset: str) -> int:
        if dataset not in self.basis:
            self.basis[dataset] = 0 if self._replaying else self._store.ledger.release(dataset)
        return self.basis[dataset]

    def contract(self, dataset: str) -> Contract | None:
        release = self.release(dataset)
        return self._sibling_contracts.get(dataset) or self._store.ledger.released_contract(dataset, release)

    def described_by(self, dataset: str) -> Contract | None:
        release = self.basis.get(dataset) or None  # Asking pins nothing.
        return self._sibling_contracts.get(dataset) or self._store.ledger.released_contract(dataset, release)

    def active_contract(self, dataset: str) -> Contract | None:
        return self._store.ledger.active_contract(dataset)

    def history(self, dataset: str) -> Sequence[Contract]:
        if dataset not in self._histories:
            released = self._store.ledger.release(dataset)
            self._histories[dataset] = contracts_since_first_release(self._store, dataset) if released else []
        return self._histories[dataset]

    def gaps(self, dataset: str) -> Mapping[str, str]:
        contract = None if self._replaying or dataset in self.seen_gaps else self.contract(dataset)
        if contract and (found := by_partition(self._store, contract)):
            self.seen_gaps[dataset] = found
        return self.seen_gaps.get(dataset, {})

    def slices(self, dataset: str) -> list[Slice]:
        pointers = self._store.ledger.served(dataset, self.release(dataset))
        served = [slice_ for pointer in pointers for slice_ in self._store.slices(dataset, pointer)]
        if dataset == self._own.dataset:
            return _overlaid(served, list(self._together.values()))
        incoming = [each for each in self._siblings if each.contract.dataset == dataset]
        return _overlaid(served, incoming) if incoming else served

    def narrow(self, dataset: str, index: str, slices: list[Slice], hashes: Hashes, hasher: KeyHasher) -> list[Slice]:
        if self._replaying:  # A replay stores nothing, and rests on nothing that is derived.
            return slices
        return binding.narrow(self._store, dataset, index, slices, hashes, hasher)

    def repeat_of(self, unit: str) -> str | None:
        audited, dataset = self._audited, self._own.dataset
        assert audited and audited.event.partition == unit
        if self._own.delivery.merges:
            return describe_return(self._store, dataset, audited.landing.event, self.release(dataset))
        partitions = [slice_.partition for slice_ in audited.candidate.slices]
        together = {key: each.event.landing for key, each in self._together.items()}
        return describe_repeat(self._store, dataset, audited.landing.event, partitions, self.release(dataset), together)

    def replaced(self, unit: str) -> Slice | None:
        dataset = self._own.dataset
        lost = mode_of(self._own).served_as(unit)
        pointer = pointer_to_replace(self._store, self._own, lost, self.release(dataset))
        return self._store.slice(dataset, pointer) if pointer else None

    def earlier(self, partition: str, count: int) -> list[Slice]:
        dataset, ledger = self._own.dataset, self._store.ledger
        release = self.release(dataset)
        partitioning = partitioning_of(self._own)
        if mode_of(self._own).by_delivery:
            return partitioning.predecessors(partition, whole_partitions(self.slices(dataset)))[:count]
        # The ledger's own order and limit would mix the values.
        bound, limit = (None, None) if partitioning.by else (partition, count)
        if partitioning.keeps_history:
            pointers = ledger.served(dataset, release, before=bound, limit=limit)
        else:
            # Snapshots and tables without periods no longer serve their past, but the ledger knows it.
            newest: dict[str | None, Pointer] = {}
            for pointer in ledger.ever_served(dataset, release, bound, limit=limit and limit * 8):
                newest.setdefault(pointer.partition if partitioning.calendar else pointer.generation, pointer)
            pointers = list(newest.values())
        slices = [self._store.slice(dataset, each) for each in partitioning.predecessors(partition, pointers)[:count]]
        if partitioning.calendar:
            slices = partitioning.predecessors(partition, self._with_candidates(slices))
        return slices[:count]

    def dependents(self) -> list[Contract]:
        names = self.basis if self._replaying else self._store.ledger.datasets()
        return list(filter(None, map(self.contract, readers_of(self._store, self._own.dataset, names))))

    def _with_candidates(self, slices: list[Slice]) -> list[Slice]:
        merged = {part.partition: part for part in slices}
        merged |= {key: each.candidate.slice for key, each in self._together.items()}
        return newest_first(merged.values())
