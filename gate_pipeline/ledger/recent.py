"""Queries for monitoring, which read only the recent end of a long ledger, or only its indexes."""

from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile

import sqlalchemy as sa

from gate_pipeline.ledger.database import events
from gate_pipeline.ledger.ledger import E, Ledger
from gate_pipeline.records.events import Decided


def since(ledger: Ledger, dataset: str, kind: type[E], start: datetime) -> list[E]:
    """The events of one kind from that moment on, newest first."""
    limit = 16
    while len(found := ledger.find(dataset, kind, limit)) == limit and found[-1].at >= start:
        limit *= 8
    return list(takewhile(lambda event: event.at >= start, found))


def from_partition(ledger: Ledger, dataset: str, kind: type[E], first: str) -> list[E]:
    """The events of one kind for that partition and later ones, each partition's oldest first."""
    select = sa.select(events.c.body).where(
        events.c.dataset == dataset, events.c.kind == kind.kind, events.c.partition >= first
    )
    rows = ledger.database.read(select.order_by(events.c.partition, events.c.landing, events.c.number))
    return [kind.from_body(row[0]) for row in rows]


def partitions(ledger: Ledger, dataset: str, kind: type[E]) -> list[str]:
    """The partitions that have an event of that kind, from the index alone."""
    select = sa.select(events.c.partition).where(events.c.dataset == dataset, events.c.kind == kind.kind)
    return [row[0] for row in ledger.database.read(select.distinct().order_by(events.c.partition))]


def last_by_subject(ledger: Ledger, dataset: str, kind: type[E]) -> list[E]:
    """The last event of each subject, oldest first."""
    numbers = sa.select(sa.func.max(events.c.number)).where(events.c.dataset == dataset, events.c.kind == kind.kind)
    select = sa.select(events.c.body).where(
        events.c.dataset == dataset, events.c.number.in_(numbers.group_by(events.c.subject).correlate(None))
    )
    return [kind.from_body(row[0]) for row in ledger.database.read(select.order_by(events.c.number))]


@dataclass(frozen=True)
class Decisions:
    """Where in the ledger a partition was decided."""

    count: int
    #: The number of the last one's event.
    last: int


def decisions_by_partition(ledger: Ledger, dataset: str) -> dict[str, Decisions]:
    select = sa.select(events.c.partition, sa.func.count(), sa.func.max(events.c.number))
    select = select.where(events.c.dataset == dataset, events.c.kind == Decided.kind).group_by(events.c.partition)
    return {partition: Decisions(count, last) for partition, count, last in ledger.database.read(select)}
