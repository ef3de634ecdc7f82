"""Absence and lateness, watched beside the gate: a breach needs no failed run."""

from datetime import datetime, timedelta
from itertools import pairwise

from gate_pipeline.common.model import Model
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import partitioning_of
from gate_pipeline.contract.scalars import fraction
from gate_pipeline.records.events import Activated
from gate_pipeline.store.gaps import outdated_snapshots
from gate_pipeline.store.store import Store

WINDOW = timedelta(days=90)


class Breach(Model):
    """A partition that is due and not served, or an unpartitioned dataset that has grown old."""

    partition: str | None
    due: datetime


class Timeliness(Model):
    breaches: tuple[Breach, ...]
    #: Over the last 90 days under the gate: the share of due partitions that were served on time, or for
    #: an unpartitioned dataset the share of time that it was fresh. None until anything was due.
    attainment: float | None
    target: float | None

    @property
    def below_target(self) -> bool:
        return self.attainment is not None and self.target is not None and self.attainment < self.target


def timeliness(store: Store, contract: Contract) -> Timeliness | None:
    """The dataset's breaches and attainment. None for a draft, or a contract that promises no time."""
    freshness, ledger, now = contract.freshness, store.ledger, store.now()
    if freshness is None or contract.status == "draft":
        return None
    activations = ledger.find(contract.dataset, Activated)
    since = activations[-1].at if activations else now
    start = max(since, now - WINDOW)
    if contract.partition:
        breaches, attainment = _partitioned(store, contract, start, now)
    else:
        breaches, attainment = _unpartitioned(store, contract, since, start, now)
    target = float(fraction(freshness.target)) if freshness.target else None
    return Timeliness(breaches=tuple(breaches), attainment=attainment, target=target)


def _partitioned(store: Store, contract: Contract, start: datetime, now: datetime) -> tuple[list[Breach], float | None]:
    ledger, partitioning = store.ledger, partitioning_of(contract)
    pointers = ledger.ever_served(contract.dataset, ledger.release(contract.dataset))
    first_served = {each.partition: each.at for each in pointers}  # A partition's oldest release comes last.
    served = {each.partition for each in ledger.served(contract.dataset)}
    is_outdated = outdated_snapshots(store, contract)
    begun = partitioning.between(None, None, now)
    due = {each.key: at for each in begun if (at := partitioning.due(each)) and at <= now}
    breaches = [Breach(partition=key, due=at) for key, at in due.items() if key not in served and not is_outdated(key)]
    on_time = [key in first_served and first_served[key] <= at for key, at in due.items() if at >= start]
    return breaches, sum(on_time) / len(on_time) if on_time else None


def _unpartitioned(
    store: Store, contract: Contract, since: datetime, start: datetime, now: datetime
) -> tuple[list[Breach], float | None]:
    assert contract.freshness and contract.freshness.sla_hours
    ledger, limit = store.ledger, timedelta(hours=contract.freshness.sla_hours)
    # Only a new landing makes the data younger: a rebuild or a rollback does not.
    landed = {each.landing: each.at for each in ledger.ever_served(contract.dataset, ledger.release(contract.dataset))}
    renewed = sorted([since, *landed.values()])
    stale = sum((max(timedelta(), b - max(a + limit, start)) for a, b in pairwise([*renewed, now])), timedelta())
    serving = ledger.served(contract.dataset)
    due = (landed[serving[0].landing] if serving else since) + limit
    breaches = [Breach(partition=None, due=due)] if due < now else []
    return breaches, 1 - stale / (now - start) if now > start else None
