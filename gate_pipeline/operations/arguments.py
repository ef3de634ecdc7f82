"""The arguments that several operations share: an owner, a time, and the name of a dataset, partition or delivery."""

from collections.abc import Callable
from datetime import UTC, date, datetime, tzinfo

from gate_pipeline.contract.model import Contract, dataset_name
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import UNPARTITIONED, By, partition_key, partition_option
from gate_pipeline.contract.units import is_delivery
from gate_pipeline.errors import UsageError, did_you_mean
from gate_pipeline.gate import Gate
from gate_pipeline.records.events import Decided, Landed
from gate_pipeline.store import gaps
from gate_pipeline.store.delivery_names import landed_unit
from gate_pipeline.store.store import Store


def require_text(name: str, text: str) -> str:
    """Strip an owner or a reason, and refuse an empty one."""
    if not text.strip():
        raise UsageError(f"The {name} is empty. It goes into the ledger, so give a real one.")
    return text.strip()


def parse_time(when: str | date | datetime, zone: tzinfo, day_end: Callable[[date], datetime]) -> datetime:
    """Parse a time into UTC. One without an offset is in `zone`, and a bare date means the end of that day."""
    try:
        if isinstance(when, str):
            when = date.fromisoformat(when) if len(when) <= 10 else datetime.fromisoformat(when)
        if not isinstance(when, datetime):
            return day_end(when)
        return (when if when.tzinfo else when.replace(tzinfo=zone)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise UsageError(f"'{when}' is not a date or a time. Write it like 2026-10-08 or 2026-10-08T17:00.") from None


def require_active_contract(gate: Gate, name: str) -> Contract:
    """The dataset's active contract, from the ledger: looking back needs no contract file."""
    ledger, dataset = gate.store.ledger, dataset_name(name)
    if active := ledger.active_contract(dataset):
        return active
    known = ledger.datasets()
    hint = did_you_mean(dataset, known) if known else ""
    raise UsageError(f"Nothing of '{name}' has been run in the store {gate.store.root}.{hint}")


def recorded_key(gate: Gate, contract: Contract, partition: str | None, delivery: str | None = None) -> str:
    """The key of a unit. A released partition is accepted even if `partition.start` or `end` has moved past it."""
    store = gate.store
    if delivery is not None:
        return landed_unit(store, contract, delivery)
    if partition and store.ledger.pointer(contract.dataset, partition):
        return partition
    if not mode_of(contract).by_delivery:
        return partition_key(contract, partition)
    key = partition_key(contract, partition) if partition else UNPARTITIONED
    if store.ledger.last(contract.dataset, Landed, partition=key):
        return key  # It was delivered whole, before the mode changed.
    raise _name_a_delivery(gate, contract, key)


def _name_a_delivery(gate: Gate, contract: Contract, key: str) -> UsageError:
    units = units_in(gate.store, contract, key)
    example = f", like{partition_option(units[0])}" if units else " with --delivery"
    listing = f"gate history {contract.name}{partition_option(key)}"
    return UsageError(f"{contract.name} is in mode {contract.delivery.mode}. Name a delivery{example}. See: {listing}")


def units_in(store: Store, contract: Contract, key: str) -> list[str]:
    """The units that were decided for a partition, or with no key for any, the last decided first."""
    decisions = store.ledger.find(contract.dataset, Decided)
    return list(
        dict.fromkeys(each.partition for each in decisions if not key or key in (each.partition, *each.partitions))
    )


def _refused_unit(gate: Gate, contract: Contract, key: str) -> str | None:
    """The one refused delivery of a partition, or with no key of the dataset. Of several, the user must choose."""
    refusals = gaps.refusals(gate.store, contract)
    units = [unit for unit, last in refusals.items() if is_delivery(unit) and (not key or key in last.partitions)]
    units = [unit for unit in units if gaps.is_at_fault(refusals[unit])] or units
    if len(units) > 1:
        raise UsageError(
            f"{len(units):,} deliveries are refused there. Name one, like{partition_option(units[0])}. "
            f"See: gate status {contract.name}"
        )
    return next(iter(units), None)


def unit_in_question(gate: Gate, contract: Contract, partition: str | None, delivery: str | None, by: By = None) -> str:
    """The unit that a waiver or an acknowledgement is for. A delivery need not be named if it alone is refused."""
    if delivery is not None:
        return landed_unit(gate.store, contract, delivery)
    if not mode_of(contract).by_delivery:
        return partition_key(contract, partition, by=by)
    key = partition_key(contract, partition, by=by) if partition else UNPARTITIONED
    return _refused_unit(gate, contract, key) or key
