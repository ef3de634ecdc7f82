"""Absence and lateness, watched beside the gate: a breach needs no failed run."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise

from gate_pipeline.common.model import Model
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import UNPARTITIONED, partitioning_of
from gate_pipeline.contract.scalars import fraction
from gate_pipeline.records.events import Activated, Pointer
from gate_pipeline.store.gaps import outdated_partitions
from gate_pipeline.store.store import Store

WINDOW = timedelta(days=90)


class Breach(Model):
    """A partition that is due and not served, or a dataset or value without periods that has grown old."""

    partition: str | None
    due: datetime
    #: Whether it is owed a newer delivery, as happens again and again where there are no periods.
    recurring: bool = False


class Timeliness(Model):
    breaches: tuple[Breach, ...]
    #: Over the last 90 days under the gate: the share of due partitions that were served on time, or for
    #: a dataset without periods the share of time that it was fresh. None until anything was due.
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
    if partitioning_of(contract).calendar:
        breaches, attainment = _by_period(store, contract, max(since, now - WINDOW), now)
    else:
        breaches, attainment = _by_age(store, contract, activations, now)
    target = float(fraction(freshness.target)) if freshness.target else None
    return Timeliness(breaches=tuple(breaches), attainment=attainment, target=target)


def _by_period(store: Store, contract: Contract, start: datetime, now: datetime) -> tuple[list[Breach], float | None]:
    ledger, partitioning = store.ledger, partitioning_of(contract)
    pointers = ledger.ever_served(contract.dataset)
    first_served = {key: each.at for each in _newest_first(pointers) for key in each.partitions}
    served = {key for each in ledger.served(contract.dataset) for key in each.partitions}
    is_outdated = outdated_partitions(store, contract)
    begun = partitioning.between(None, None, now)
    due = {each.key: at for each in begun if (at := partitioning.due(each)) and at <= now}
    absent = (key for key in due if key not in served and not (partitioning.snapshots and is_outdated(key)))
    breaches = [Breach(partition=key, due=due[key]) for key in absent]
    on_time = [key in first_served and first_served[key] <= at for key, at in due.items() if at >= start]
    return breaches, sum(on_time) / len(on_time) if on_time else None


def _by_age(
    store: Store, contract: Contract, activations: Sequence[Activated], now: datetime
) -> tuple[list[Breach], float | None]:
    assert contract.freshness and contract.freshness.sla_hours
    ledger, dataset, limit = store.ledger, contract.dataset, timedelta(hours=contract.freshness.sla_hours)
    pointers = _newest_first(ledger.ever_served(dataset))
    # A merged table is as young as its deliveries, however often it is made anew.
    pointers = [each for each in pointers if each.merged or mode_of(contract).serves_deliveries]
    served = {(each.unit, each.landing) for each in ledger.delivered(dataset)}
    joined = _first_activations(store, dataset, activations)
    breaches = []
    stale = watched = timedelta()
    for key in (partition.key for partition in partitioning_of(contract).of_period(None)):
        since = joined.get(key, now)
        start = max(since, now - WINDOW)
        # Only a new landing makes the data younger: a rebuild or a rollback does not.
        landed = {(each.unit, each.landing): each.at for each in pointers if not key or key in each.partitions}
        for renewed, following in pairwise([*sorted([since, *landed.values()]), now]):
            stale += max(timedelta(), following - max(renewed + limit, start))
        watched += now - start
        due = max((at for landing, at in landed.items() if landing in served), default=since) + limit
        if due < now:
            breaches.append(Breach(partition=key or None, due=due, recurring=True))
    return sorted(breaches, key=lambda breach: breach.due), 1 - stale / watched if watched > timedelta() else None


def _newest_first(pointers: Sequence[Pointer]) -> list[Pointer]:
    """In this order, a dictionary that is made of them keeps each key's first release."""
    return sorted(pointers, key=lambda pointer: pointer.release, reverse=True)


def _first_activations(store: Store, dataset: str, activations: Sequence[Activated]) -> dict[str, datetime]:
    """When each value came under the gate, and the dataset itself. `activations` are newest first."""
    joined: dict[str, datetime] = {}
    for activated in activations:
        values = partitioning_of(store.ledger.contract(dataset, activated.contract.fingerprint)).values
        joined |= dict.fromkeys([UNPARTITIONED, *values], activated.at)
    return joined
