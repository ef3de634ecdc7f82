"""Where each dataset stands: what is served, blocked, late and waived."""

from collections import Counter
from collections.abc import Collection, Iterator
from datetime import datetime
from itertools import takewhile
from typing import Literal, TypedDict

from pydantic import Field

from gate_pipeline.common.model import Model
from gate_pipeline.contract.diff.changes import Difference
from gate_pipeline.contract.model import Contract, dataset_name
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import partitioning_of
from gate_pipeline.contract.units import (
    delivery_label,
    delivery_of,
    delivery_unit,
    is_delivery,
    partition_of,
    shown_name,
)
from gate_pipeline.errors import ContractError, UsageError, translate_os_errors
from gate_pipeline.gate import Gate
from gate_pipeline.operations.monitoring.alert_routes import RouteProblem, route_problems
from gate_pipeline.operations.monitoring.holds import Hold, holds_of
from gate_pipeline.operations.monitoring.lag import LagStatus, lag_statuses
from gate_pipeline.operations.monitoring.lateness import Timeliness, timeliness
from gate_pipeline.operations.monitoring.targets import TargetStatus, target_statuses
from gate_pipeline.records.alert_events import Acknowledged, refusal_id
from gate_pipeline.records.events import Decided, Fault, Pointer, Rechecked, Revoked, Waived
from gate_pipeline.records.report import PASSING, SUCCESSFUL, Serving
from gate_pipeline.records.upkeep_events import Pinned, RolledBack
from gate_pipeline.release.outcomes import serving_of
from gate_pipeline.serving.sync import is_synced
from gate_pipeline.store import gaps, groups, merged_tables, rebuilds
from gate_pipeline.store.active_contract import review
from gate_pipeline.store.served_state import pointer_to_replace
from gate_pipeline.store.store import Store
from gate_pipeline.store.whole_partitions import (
    WholePartition,
    failing_partitions,
    group_by_partition,
    partitions_decided,
    served_partitions,
)

WaiverState = Literal["active", "expired", "revoked"]


class OfUnit(Model):
    """What is said of a partition, or in modes append and merge of one delivery."""

    #: None for a delivery.
    partition: str | None
    delivery: str | None = None
    #: The ledger's key. A delivery's holds its name unmasked.
    unit: str = Field("", exclude=True, repr=False)

    @property
    def label(self) -> str:
        return self.delivery or self.partition or ""


class Names(TypedDict):
    partition: str | None
    delivery: str | None
    unit: str


def names_of(unit: str) -> Names:
    """The fields of `OfUnit`."""
    return Names(partition=partition_of(unit), delivery=delivery_label(unit), unit=unit)


class Refusal(OfUnit):
    generation: str
    attempt: str
    #: When it was first refused since it last passed.
    since: datetime
    rows: int
    reason: str | None
    rules: tuple[Fault, ...]
    serving: Serving | None
    acknowledged_by: str | None = None
    #: The partitions that it is, came for, or has rows of.
    partitions: tuple[str, ...] = ()
    #: Whether it only waits: for an earlier delivery that is refused, or for these members of its release group.
    held: bool = False
    held_by: tuple[str, ...] = ()


class WaiverStatus(OfUnit):
    id: str
    rule: str
    owner: str
    reason: str
    expires: datetime
    state: WaiverState
    #: Whether what is served now was released under it.
    served: bool


class ValueStatus(Model):
    """One value's share of a dataset that has `partition.by`."""

    value: str
    served_partitions: int
    served_rows: int
    newest: Serving | None
    blocked_partitions: int
    late_partitions: int


class DatasetStatus(Model):
    dataset: str
    owner: str | None = None
    #: Why its contract does not load. The rest then follows the contract that was last active.
    contract_error: str | None = None
    contract_version: str | None = None
    lifecycle: Literal["draft", "awaiting approval", "active"] | None = None
    #: What the contract on disk changes in the active one, while that awaits approval.
    unapproved: Difference | None = None
    release: int = 0
    #: False between a release and the end of its sync, or after a crash there.
    synced: bool = True
    #: The targets of `serve_to`, as seen from this process's environment.
    targets: tuple[TargetStatus, ...] = ()
    served_partitions: int = 0
    served_rows: int = 0
    #: In modes append and merge, how many deliveries are in the table.
    served_deliveries: int | None = None
    newest: Serving | None = None
    #: The column of `partition.by`, with each of its values, and each removed one that is still served.
    by: str | None = None
    values: tuple[ValueStatus, ...] = ()
    #: Rows set aside from the generations that are served.
    quarantined_rows: int = 0
    blocked: tuple[Refusal, ...] = ()
    #: Served partitions that the last `gate audit` would refuse.
    failing: tuple[Refusal, ...] = ()
    timeliness: Timeliness | None = None
    #: For a dataset that reads a topic.
    lag: LagStatus | None = None
    waivers: tuple[WaiverStatus, ...] = ()
    pins: tuple[Pinned, ...] = ()
    #: The rollbacks that no later release has replaced. A delivery's has `delivery:NAME` as its partition.
    rollbacks: tuple[RolledBack, ...] = ()
    #: How many served partitions or deliveries still have a type or an audience that the contract has since changed.
    outdated: int = 0
    #: As seen from this process's environment.
    alert_problems: tuple[RouteProblem, ...] = ()
    #: The release group that it is a member of, with the other members, and what of theirs waits for it.
    release_group: str | None = None
    siblings: tuple[str, ...] = ()
    holds: tuple[Hold, ...] = ()

    @property
    def blocked_partitions(self) -> int:
        """How many partitions are refused, or have a refused delivery."""
        return len({key for refusal in self.blocked for key in refusal.partitions or [""]})


@translate_os_errors()
def status(gate: Gate, dataset: str | None = None) -> list[DatasetStatus]:
    """The status of one dataset, or of every one that has a contract or is in the store."""
    return [state for _, state in statuses_with_contracts(gate, dataset)]


def statuses_with_contracts(gate: Gate, dataset: str | None) -> Iterator[tuple[Contract | None, DatasetStatus]]:
    contracts, broken = known_contracts(gate, dataset)
    lags = lag_statuses(gate.store, contracts.values())
    for name in sorted({*contracts, *broken}):
        if name in contracts:
            state = dataset_status(gate.store, contracts[name], broken.get(name))
            yield contracts[name], state.model_copy(update={"lag": lags.get(name)})
        else:
            yield None, DatasetStatus(dataset=name, contract_error=broken[name])


def known_contracts(gate: Gate, dataset: str | None = None) -> tuple[dict[str, Contract], dict[str, str]]:
    """By dataset: its contract on disk or else its active one, and why the one on disk cannot be used."""
    ledger = gate.store.ledger
    contracts: dict[str, Contract] = {}
    errors: dict[str, ContractError] = {}
    stored = [name for name in ledger.datasets() if dataset is None or name == dataset_name(dataset)]
    try:
        contracts, errors = ({dataset_name(dataset): gate.catalog.get(dataset)}, {}) if dataset else gate.catalog.load()
    except ContractError as error:
        errors = {dataset_name(dataset or ""): error}
    except UsageError:
        if not stored:
            raise
    broken = {name: str(error) for name, error in errors.items()}
    for name in stored:
        if name not in contracts and (active := ledger.active_contract(name)):
            contracts[name] = active
            broken.setdefault(name, f"no contract in {gate.settings.contracts} is named '{name}'")
    return contracts, broken


def dataset_status(store: Store, contract: Contract, error: str | None = None) -> DatasetStatus:
    ledger, dataset = store.ledger, contract.dataset
    release = ledger.release(dataset)
    pointers = ledger.served(dataset)
    partitions = group_by_partition(pointers)
    mode = mode_of(contract)
    delivered = pointers if mode.serves_deliveries else ledger.delivered(dataset)
    served = {pointer.unit: pointer for pointer in (*pointers, *delivered)}
    promptness = timeliness(store, contract)
    blocked = gaps.refusals(store, contract)
    failing = {
        key: last
        for key, last in ledger.last_by_partition(dataset, Rechecked).items()
        if last.outcome == "blocked" and key in served and _still_stands(store, dataset, last, served[key])
    } | failing_partitions(store, contract)
    # What is held comes first, since the last refusal is the one to act on.
    refusals = sorted((_refusal(store, contract, each) for each in blocked.values()), key=lambda each: not each.held)
    unapproved = review(store, contract).unapproved_difference
    return DatasetStatus(
        dataset=contract.name,
        owner=contract.owner.team,
        contract_error=error,
        contract_version=contract.version,
        lifecycle="awaiting approval" if unapproved else contract.status,
        unapproved=unapproved,
        release=release,
        synced=not release or is_synced(store, dataset, release),
        targets=target_statuses(store, dataset, release),
        served_partitions=len(partitions),
        served_rows=sum(pointer.rows for pointer in pointers),
        served_deliveries=sum(is_delivery(pointer.unit) for pointer in delivered) if mode.by_delivery else None,
        newest=_newest(contract, partitions.values()),
        by=contract.partitioned_by,
        values=tuple(_values(contract, partitions.values(), refusals, promptness)),
        quarantined_rows=sum(each.quarantined for each in delivered),
        blocked=tuple(refusals),
        failing=tuple(_refusal(store, contract, decided) for decided in failing.values()),
        timeliness=promptness,
        waivers=tuple(_waivers(store, dataset, served, blocked)),
        pins=tuple(ledger.pins(dataset)),
        rollbacks=tuple(_standing_rollbacks(store, contract)),
        outdated=0 if unapproved else _outdated(store, contract),
        alert_problems=route_problems(store, contract),
        release_group=groups.group_of(store, dataset),
        siblings=tuple(groups.siblings(store, dataset)),
        holds=holds_of(store, dataset),
    )


def _outdated(store: Store, contract: Contract) -> int:
    """How many served units the contract would build again. A merged table counts as one."""
    return len(rebuilds.outdated_pointers(store, contract)) or int(merged_tables.is_outdated(store, contract))


def _newest(contract: Contract, served: Collection[WholePartition]) -> Serving | None:
    """What is served of the latest period; of its values, the one that was released last."""
    split = partitioning_of(contract).split
    newest = max(served, key=lambda each: (split(each.key)[0] or "", each.newest.release), default=None)
    return newest.serving if newest else None


def _values(
    contract: Contract, served: Collection[WholePartition], blocked: Collection[Refusal], promptness: Timeliness | None
) -> Iterator[ValueStatus]:
    partitioning = partitioning_of(contract)
    partitions: dict[str | None, list[WholePartition]] = {value: [] for value in partitioning.values}
    for partition in served:
        partitions.setdefault(partitioning.value_of(partition.key), []).append(partition)
    refused = Counter(map(partitioning.value_of, {key for refusal in blocked for key in refusal.partitions}))
    late = Counter(partitioning.value_of(each.partition or "") for each in (promptness.breaches if promptness else ()))
    for value, own in partitions.items():
        if value:
            yield ValueStatus(
                value=value,
                served_partitions=len(own),
                served_rows=sum(partition.rows for partition in own),
                newest=_newest(contract, own),
                blocked_partitions=refused[value],
                late_partitions=late[value],
            )


def _standing_rollbacks(store: Store, contract: Contract) -> Iterator[RolledBack]:
    dataset = contract.dataset
    is_outdated = gaps.outdated_partitions(store, contract)
    for key, event in store.ledger.last_by_partition(dataset, RolledBack).items():
        if (
            not is_outdated(key)
            and (pointer := store.ledger.pointer(dataset, key))
            and pointer.landing <= pointer.barred
            # Withdrawing a delivery that was never served only ends its refusal.
            and (event.removed or event.restored or not is_delivery(key))
        ):
            yield with_shown_name(event)


def with_shown_name(event: RolledBack) -> RolledBack:
    name = delivery_of(event.partition)
    return event if name is None else event.model_copy(update={"partition": delivery_unit(shown_name(name))})


def first_refusal(store: Store, dataset: str, decided: Decided) -> Decided:
    """The first refusal of the unbroken run of them that this one belongs to."""
    first = decided
    for earlier in store.ledger.find(dataset, type(decided), partition=decided.partition):
        if earlier.landing <= decided.landing and earlier.at <= decided.at:
            if earlier.outcome in PASSING and earlier.code != "erased":
                break
            if earlier.outcome == "blocked":
                first = earlier
    return first


def serving_now(store: Store, contract: Contract, unit: str) -> Serving | None:
    """What readers get of a delivery, or of a partition with all its deliveries."""
    if mode_of(contract).by_delivery and not is_delivery(unit):
        partition = served_partitions(store, contract.dataset).get(unit)
        return partition.serving if partition else None
    return serving_of(pointer_to_replace(store, contract, unit))


def _refusal(store: Store, contract: Contract, decided: Decided) -> Refusal:
    first = first_refusal(store, contract.dataset, decided)
    acknowledged = store.ledger.last(contract.dataset, Acknowledged, subject=refusal_id(first, decided))
    return Refusal(
        **names_of(decided.partition),
        generation=decided.generation,
        attempt=decided.attempt,
        since=first.at,
        rows=decided.rows + decided.quarantined,
        reason=decided.reason,
        rules=tuple(fault for fault in decided.faults if fault.blocking),
        serving=serving_now(store, contract, decided.partition),
        acknowledged_by=acknowledged.owner if acknowledged else None,
        partitions=tuple(filter(None, partitions_decided(contract, decided))),
        held=decided.code == "held",
        held_by=decided.held_by,
    )


def _still_stands(store: Store, dataset: str, audit: Rechecked, pointer: Pointer) -> bool:
    """Whether an audit was of the rows that are served, or of those and erased ones, and they have not passed since."""
    passed = _last_pass(store, dataset, pointer)
    if passed and passed.at > audit.at:
        return False
    decisions = store.ledger.find(dataset, Decided, partition=pointer.partition, landing=pointer.landing)
    since = takewhile(lambda each: each != passed, decisions)
    erased = {each.generation for each in since if each.code == "erased"}
    return audit.generation in {pointer.generation, passed and passed.generation, *erased}


def _last_pass(store: Store, dataset: str, pointer: Pointer) -> Decided | None:
    """When the served landing last passed: perhaps since its release, with other waivers or rules."""
    decisions = store.ledger.find(dataset, Decided, partition=pointer.partition, landing=pointer.landing)
    passed = (each for each in decisions if each.outcome in SUCCESSFUL and each.code not in ("stands", "erased"))
    return next(passed, None)


def _waivers(
    store: Store, dataset: str, served: dict[str, Pointer], blocked: dict[str, Decided]
) -> Iterator[WaiverStatus]:
    """The waivers that could still let something through, and those under which something is served."""
    now = store.now()
    revoked = {event.id for event in store.ledger.find(dataset, Revoked)}
    for waiver in reversed(store.ledger.find(dataset, Waived)):
        pointer, refused = served.get(waiver.partition), blocked.get(waiver.partition)
        in_use = pointer is not None and waiver.id in (_last_pass(store, dataset, pointer) or pointer).waivers
        state: WaiverState = "active" if now < waiver.expires else "expired"
        if waiver.id in revoked:
            state = "revoked"
        current = {pointer and pointer.generation, refused and refused.generation}
        if in_use or (state == "active" and waiver.generation in current):
            fields = waiver.model_dump(include={"id", "rule", "owner", "reason", "expires"})
            yield WaiverStatus(**fields, **names_of(waiver.partition), state=state, served=in_use)
