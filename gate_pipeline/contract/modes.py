"""The delivery modes: what the table would hold with a delivery in it. They read nothing, and decide no verdict."""

from collections.abc import Iterable
from typing import ClassVar, Protocol, TypeVar

from gate_pipeline.contract.cache import per_contract
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import UNPARTITIONED, partitioning_of
from gate_pipeline.contract.rules import rules_of
from gate_pipeline.contract.units import is_delivery


class _OfUnit(Protocol):
    @property
    def unit(self) -> str: ...


T = TypeVar("T", bound=_OfUnit)


class DeliveryMode:
    """The base of every mode. What a mode builds and audits is in `builder/` and `steps/`."""

    name: ClassVar[str]
    #: Whether each delivery is a unit of its own, rather than the next landing of its partition.
    by_delivery: ClassVar[bool]
    #: Whether readers get the deliveries' own files, rather than a table that is made from them.
    serves_deliveries: ClassVar[bool] = True
    #: Whether a delivery is only a part of each partition that it has rows of, beside other deliveries.
    adds_rows: ClassVar[bool] = False
    #: Why `gate compact` has nothing to do. None if the mode leaves small files.
    needs_no_compaction: ClassVar[str | None] = None
    #: The other modes under which a dataset may have been released before it takes this one.
    follows: ClassVar[tuple[str, ...]] = ()

    def __init__(self, contract: Contract) -> None:
        self._partitioning = partitioning_of(contract)
        #: Whether the table is made of several units at once, so that one is judged, and rebuilt, beside the others.
        self.combines_units = self.by_delivery or contract.accumulates
        #: What messages call a unit.
        self.noun = "delivery" if self.by_delivery else "partition"

    def takes(self, unit: str) -> bool:
        """Whether something new can land as that unit."""
        return self.by_delivery if is_delivery(unit) else not self.by_delivery and self._partitioning.fits(unit)

    def staying(self, served: Iterable[T], incoming: Iterable[str]) -> list[T]:
        """The pointers or slices that stay when those units are released."""
        slot = self._partitioning.slot
        taken = set(map(slot, incoming))
        return [each for each in served if slot(each.unit) not in taken]

    def served_as(self, unit: str) -> str:
        """The unit whose pointer says what readers get of this one: itself, or the table that it is merged into."""
        return unit if self.serves_deliveries else UNPARTITIONED

    def may_follow(self, earlier: "DeliveryMode") -> bool:
        return earlier.name in (self.name, *self.follows)


class Replace(DeliveryMode):
    """A delivery is its whole partition."""

    name = "replace"
    by_delivery = False
    needs_no_compaction = "in mode replace, each partition is one delivery"


class Append(DeliveryMode):
    """A delivery adds its rows, and replaces only an earlier one of the same name."""

    name = "append"
    by_delivery = True
    adds_rows = True
    follows = ("replace",)


class Merge(DeliveryMode):
    """A delivery changes rows by key, and readers get the table that all deliveries give."""

    name = "merge"
    by_delivery = True
    serves_deliveries = False
    needs_no_compaction = "each merge writes the table in large files"


MODES: dict[str, type[DeliveryMode]] = {mode.name: mode for mode in (Replace, Append, Merge)}


@per_contract
def mode_of(contract: Contract) -> DeliveryMode:
    return MODES[contract.delivery.mode](contract)


def why_partition_is_needed(contract: Contract) -> str | None:
    """Why each delivery must come for a partition. None if its rows can find their own."""
    spec = contract.partition
    if spec is None:
        return None
    if not mode_of(contract).adds_rows:
        return "a delivery replaces its partition"
    if spec.grain and not spec.column:
        return "there is no partition.column to place the rows by"
    for rule in rules_of(contract):
        if any(statement.needs_partition(None) for statement in rule.check.statements()):
            return f"the rule {rule.id} reads the delivery's partition"
    return None
