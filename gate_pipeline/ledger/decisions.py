"""Where in the ledger each partition was decided."""

from dataclasses import dataclass

import sqlalchemy as sa

from gate_pipeline.ledger.database import events
from gate_pipeline.ledger.ledger import Ledger
from gate_pipeline.records.events import Decided


@dataclass(frozen=True)
class Decisions:
    count: int
    #: The number of the last one's event.
    last: int


def decisions_by_partition(ledger: Ledger, dataset: str) -> dict[str, Decisions]:
    select = sa.select(events.c.partition, sa.func.count(), sa.func.max(events.c.number))
    select = select.where(events.c.dataset == dataset, events.c.kind == Decided.kind).group_by(events.c.partition)
    return {partition: Decisions(count, last) for partition, count, last in ledger.database.read(select)}
