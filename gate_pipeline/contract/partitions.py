"""How a dataset is divided into partitions. Nothing else parses a partition's key, or puts keys in order."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol, TypeVar

from gate_pipeline.contract.cache import per_contract
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.periods import Calendar, Period
from gate_pipeline.errors import UsageError

#: The key of the one slice of an unpartitioned dataset.
UNPARTITIONED = ""


class _OfPartition(Protocol):
    @property
    def partition(self) -> str: ...


T = TypeVar("T", bound=_OfPartition)


@dataclass(frozen=True)
class Partition:
    key: str
    period: Period | None = None

    def has_begun(self, now: datetime) -> bool:
        return self.period is None or self.period.start <= now

    def overlaps(self, other: "Partition") -> bool:
        """Whether it may hold the same rows as a partition of another dataset."""
        ours, theirs = self.period, other.period
        return ours is None or theirs is None or (ours.start < theirs.end and theirs.start < ours.end)

    def is_open(self, now: datetime) -> bool:
        return self.period is not None and now < self.period.end


def key_order(key: str) -> list[str]:
    """What keys are sorted and compared by: older partitions come first."""
    return [key]


def is_before(key: str, other: str) -> bool:
    return key_order(key) < key_order(other)


def sorted_keys(keys: Iterable[str]) -> list[str]:
    return sorted(keys, key=key_order)


def newest_first(items: Iterable[T]) -> list[T]:
    """Pointers or slices by partition. Those of one partition keep their order."""
    return sorted(items, key=lambda item: key_order(item.partition), reverse=True)


class Partitioning:
    """The partitions of one contract."""

    def __init__(self, contract: Contract) -> None:
        spec = contract.partition
        self._name = contract.name
        self.calendar = Calendar(contract) if spec else None
        #: Whether a period's partition is served only until a later one is.
        self.snapshots = spec is not None and spec.serve == "latest"
        #: Whether earlier periods stay served beside later ones.
        self.keeps_history = self.calendar is not None and not self.snapshots

    def parse(self, text: str, now: datetime | None = None) -> Partition:
        """The partition that a user's text names. With `now`, it must have begun."""
        return self._partition(self._require_calendar().parse(text, now))

    def find(self, key: str | None) -> Partition | None:
        """The partition of a key in the ledger, even if the contract has moved past it. None if it is no such key."""
        if not key or self.calendar is None:
            return None
        return self._partition(self.calendar.find(key))

    def holds(self, key: str) -> bool:
        """Whether the contract still has the partition of a key in the ledger."""
        partition = self.find(key)
        if partition is None:
            return key == UNPARTITIONED
        return self.calendar is None or partition.period is None or self.calendar.holds(partition.period)

    def between(self, first: str | None, last: str | None, now: datetime) -> list[Partition]:
        """Every partition from `first` through `last` that has begun, in order. Either end may be left open."""
        return [self._partition(period) for period in self._require_calendar().between(first, last, now)]

    def overlapping(self, other: Partition) -> list[Partition]:
        """The partitions that share time with one of another dataset."""
        assert self.calendar and other.period
        return [self._partition(period) for period in self.calendar.overlapping(other.period)]

    def expected(self, partition: Partition) -> bool:
        """Whether a delivery is owed for the partition."""
        return self.calendar is None or partition.period is None or self.calendar.expected(partition.period)

    def due(self, partition: Partition) -> datetime | None:
        """When the partition should be served, or None if it is not owed or the contract promises no time."""
        if self.calendar and partition.period and self.expected(partition):
            return self.calendar.due(partition.period)
        return None

    def slot(self, key: str) -> str:
        """The partition's place in the served table. Of the partitions that share one, only one is served."""
        return key if self.keeps_history else UNPARTITIONED

    def newest_in_slots(self, items: Iterable[T]) -> dict[str, T]:
        """By slot, the pointer or slice of the newest partition."""
        newest: dict[str, T] = {}
        for item in newest_first(items):
            newest.setdefault(self.slot(item.partition), item)
        return newest

    def predecessors(self, key: str, items: Iterable[T]) -> list[T]:
        """The pointers or slices that a partition follows, newest first: of earlier periods, or with none, its own."""
        if self.calendar is None:
            return [item for item in items if item.partition == key]
        return newest_first(item for item in items if is_before(item.partition, key))

    def key_after_all(self, key: str) -> str:
        """A key that has this partition, and every later one, among its predecessors."""
        return "9999" if self.calendar else key

    def _partition(self, period: Period) -> Partition:
        return Partition(period.key, period)

    def _require_calendar(self) -> Calendar:
        if self.calendar is None:
            raise UsageError(f"{self._name} has no partitions. Leave out the partition or the range.")
        return self.calendar


@per_contract
def partitioning_of(contract: Contract) -> Partitioning:
    return Partitioning(contract)


def partition_key(contract: Contract, text: str | None, now: datetime | None = None) -> str:
    """The key that a user's text names: UNPARTITIONED for a dataset without partitions."""
    partitioning = partitioning_of(contract)
    if text:
        return partitioning.parse(text, now).key
    if partitioning.calendar:
        example = partitioning.calendar.first.key
        raise UsageError(f"{contract.name} is partitioned. Say which one, like --partition {example}.")
    return UNPARTITIONED
