"""The figures of the operations page, from the ledger alone but for a topic's lag. They hold no sampled values."""

from collections import Counter
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from statistics import median

from gate_pipeline.common.model import Model
from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import UsageError, translate_os_errors
from gate_pipeline.gate import Gate
from gate_pipeline.ledger import recent
from gate_pipeline.operations.monitoring.enforcement import Enforcement, enforcement
from gate_pipeline.operations.monitoring.grid import Day, grid
from gate_pipeline.operations.monitoring.status import (
    DatasetStatus,
    OfUnit,
    names_of,
    statuses_with_contracts,
    with_shown_name,
)
from gate_pipeline.records.alert_events import Acknowledged
from gate_pipeline.records.events import Decided
from gate_pipeline.records.upkeep_events import RolledBack
from gate_pipeline.store.store import Store

#: A waiver that ends within this is `expiring`.
EXPIRY_WARNING = timedelta(days=3)
_MAX_DAYS = 400


class Rejections(Model):
    """How many deliveries one rule first refused on one day, in UTC."""

    day: date
    rule: str
    owner: str
    count: int


class Quarantine(Model):
    batches: int = 0
    batch_rows: int = 0
    oldest_batch: datetime | None = None
    #: Set aside from the generations that are served.
    rows: int = 0
    oldest_rows: datetime | None = None


class FalseRejection(OfUnit):
    attempt: str | None
    at: datetime
    owner: str
    reason: str | None


class Acknowledgements(Model):
    count: int = 0
    #: From the start of an incident to its first acknowledgement.
    median_seconds: float | None = None
    longest_seconds: float | None = None


class DatasetFigures(Model):
    status: DatasetStatus
    #: None if its contract has never loaded.
    enforcement: Enforcement | None = None
    deliveries: int = 0
    refused_deliveries: int = 0
    rejections: tuple[Rejections, ...] = ()
    false_rejections: tuple[FalseRejection, ...] = ()
    #: Rollbacks and withdrawals, newest first. Those that still stand are in the status.
    rollbacks: tuple[RolledBack, ...] = ()
    acknowledgements: Acknowledgements = Acknowledgements()
    quarantine: Quarantine = Quarantine()
    waivers_active: int = 0
    waivers_expiring: int = 0
    days: tuple[Day, ...] = ()


class Figures(Model):
    at: datetime
    #: Deliveries, rejections, rollbacks and acknowledgements are counted over this many days. The rest is as it stands.
    window_days: int
    datasets: tuple[DatasetFigures, ...]


@translate_os_errors()
def figures(gate: Gate, dataset: str | None = None, *, days: int = 30) -> Figures:
    if not 1 <= days <= _MAX_DAYS:
        raise UsageError(f"A report covers 1 to {_MAX_DAYS} days, not {days}. For more, see: gate history")
    datasets = [_dataset_figures(gate.store, *pair, days) for pair in statuses_with_contracts(gate, dataset)]
    return Figures(at=gate.store.now(), window_days=days, datasets=tuple(datasets))


def _dataset_figures(store: Store, contract: Contract | None, status: DatasetStatus, days: int) -> DatasetFigures:
    if contract is None:
        return DatasetFigures(status=status)
    ledger, dataset, now = store.ledger, contract.dataset, store.now()
    start = now - timedelta(days=days)
    decisions = recent.since(ledger, dataset, Decided, start)
    acks = recent.since(ledger, dataset, Acknowledged, start)
    active = [waiver for waiver in status.waivers if waiver.state == "active"]
    mistaken = {event.incident: event for event in reversed(acks) if event.false_rejection}
    return DatasetFigures(
        status=status,
        enforcement=enforcement(store, contract),
        deliveries=len({(event.partition, event.landing) for event in decisions}),
        refused_deliveries=len({(d.partition, d.landing) for d in decisions if any(f.blocking for f in d.faults)}),
        rejections=_rejections(decisions),
        false_rejections=tuple(
            FalseRejection(**names_of(a.partition), attempt=a.attempt, at=a.at, owner=a.owner, reason=a.reason)
            for a in mistaken.values()
        ),
        rollbacks=tuple(map(with_shown_name, recent.since(ledger, dataset, RolledBack, start))),
        acknowledgements=_acknowledgements(store, dataset, acks, start),
        quarantine=_quarantine(store, dataset, status),
        waivers_active=len(active),
        waivers_expiring=sum(waiver.expires <= now + EXPIRY_WARNING for waiver in active),
        days=grid(store, contract, status, days),
    )


def _rejections(newest_first: Sequence[Decided]) -> tuple[Rejections, ...]:
    # Running a refused delivery again is not another rejection.
    first = {
        (decided.partition, decided.landing, fault.id): (decided.at.date(), fault.id, fault.owner)
        for decided in newest_first
        for fault in decided.faults
        if fault.blocking
    }
    counts = sorted(Counter(first.values()).items())
    return tuple(Rejections(day=day, rule=rule, owner=owner, count=count) for (day, rule, owner), count in counts)


def _acknowledgements(store: Store, dataset: str, acks: Sequence[Acknowledged], start: datetime) -> Acknowledgements:
    firsts = (store.ledger.find(dataset, Acknowledged, subject=name)[-1] for name in {a.incident for a in acks})
    waits = [(first.at - first.since).total_seconds() for first in firsts if first.at >= start]
    if not waits:
        return Acknowledgements()
    return Acknowledgements(count=len(waits), median_seconds=median(waits), longest_seconds=max(waits))


def _quarantine(store: Store, dataset: str, status: DatasetStatus) -> Quarantine:
    served = store.ledger.delivered(dataset) if status.quarantined_rows else []
    return Quarantine(
        batches=len(status.blocked),
        batch_rows=sum(each.rows for each in status.blocked),
        oldest_batch=min((each.since for each in status.blocked), default=None),
        rows=status.quarantined_rows,
        oldest_rows=min((each.at for each in served if each.quarantined), default=None),
    )
