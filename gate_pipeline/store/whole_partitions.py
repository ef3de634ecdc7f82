"""The partitions of a dataset in mode append, each with all its deliveries, and their last verdicts as a whole."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import UNPARTITIONED
from gate_pipeline.contract.rules import rules_of
from gate_pipeline.contract.units import is_delivery
from gate_pipeline.records.events import Decided, Pointer, Rechecked
from gate_pipeline.records.report import Serving
from gate_pipeline.store.store import Store


@dataclass(frozen=True)
class WholePartition:
    key: str
    rows: int
    #: The units that have a share of it, in the order of their releases.
    pointers: tuple[Pointer, ...]

    @property
    def newest(self) -> Pointer:
        return self.pointers[-1]

    @property
    def has_deliveries(self) -> bool:
        """False if it is still as it was when the dataset's mode was replace."""
        return any(is_delivery(pointer.unit) for pointer in self.pointers)

    @property
    def serving(self) -> Serving:
        """All its rows, with the generation that joined them last."""
        assert self.newest.generation
        return Serving(
            partition=self.key or None, generation=self.newest.generation, release=self.newest.release, rows=self.rows
        )


def is_judged_whole(contract: Contract) -> bool:
    """Whether the contract has rules that must wait until a partition is due."""
    return mode_of(contract).adds_rows and any(rule.check.compares_partitions for rule in rules_of(contract))


def served_partitions(store: Store, dataset: str, as_of: int | None = None) -> dict[str, WholePartition]:
    return group_by_partition(store.ledger.served(dataset, as_of))


def group_by_partition(served: Iterable[Pointer]) -> dict[str, WholePartition]:
    rows = defaultdict[str, int](int)
    pointers = defaultdict[str, list[Pointer]](list)
    for pointer in sorted(served, key=lambda pointer: pointer.release):
        for share in pointer.placed:
            rows[share.partition] += share.rows
            pointers[share.partition].append(pointer)
    return {key: WholePartition(key, rows[key], tuple(own)) for key, own in pointers.items()}


def partitions_decided(contract: Contract, decided: Decided) -> tuple[str, ...]:
    """The partitions that a decision is about. An unreadable delivery that came for no partition has none."""
    if not is_delivery(decided.partition):
        return (decided.partition,)
    return decided.partitions if contract.partition else (UNPARTITIONED,)


def standing_verdict(store: Store, dataset: str, partition: WholePartition) -> Rechecked | None:
    """Its last verdict as a whole, unless a delivery has come or gone since."""
    last = store.ledger.last(dataset, Rechecked, partition=partition.key, landing=0)
    return last if last and (last.generation, last.rows) == (partition.newest.generation, partition.rows) else None


def failing_partitions(store: Store, contract: Contract) -> dict[str, Rechecked]:
    """By partition, the verdict that it fails as a whole."""
    if not is_judged_whole(contract):
        return {}
    partitions = served_partitions(store, contract.dataset).values()
    verdicts = (standing_verdict(store, contract.dataset, partition) for partition in partitions)
    return {last.partition: last for last in verdicts if last and last.outcome == "blocked"}
