"""Copying a whole ledger into another database."""

import sqlalchemy as sa

from gate_pipeline.errors import GateError, UsageError
from gate_pipeline.ledger import migrations
from gate_pipeline.ledger.database import events, pointers
from gate_pipeline.ledger.integrity import broken_links, wrong_indexes
from gate_pipeline.ledger.ledger import Ledger

_ROWS_AT_ONCE = 2000


def heads(ledger: Ledger) -> dict[str, tuple[int, str]]:
    """The number and hash of each dataset's last event. Equal heads mean equal histories."""
    return {dataset: ledger.head(dataset) for dataset in ledger.datasets()}


def require_intact(ledger: Ledger) -> None:
    for dataset in ledger.datasets():
        if damage := next(broken_links(ledger, dataset), None) or next(wrong_indexes(ledger, dataset), None):
            raise GateError(f"The ledger was not moved: in {dataset}, {damage}. See: gate verify {dataset}")


def require_empty_or_copy(source: Ledger, target: Ledger) -> None:
    """Refuse a target that is neither empty nor an earlier, interrupted copy of the source."""
    if heads(target) not in ({}, heads(source)):
        raise UsageError("The new ledger already holds other events. Give this store an empty database or schema.")


def require_continued(source: Ledger, target: Ledger) -> None:
    """Refuse a target whose history does not begin with all of the source's."""
    for dataset, (number, link) in heads(source).items():
        entry = next(target.history(dataset, after=number - 1), None)
        if entry is None or entry.hash != link:
            raise GateError(f"The store's PostgreSQL ledger lacks events of {dataset} that this SQLite ledger has.")


def copy_ledger(source: Ledger, target: Ledger) -> None:
    """Copy every event, with its number and hash, in one transaction that commits only if the copy is intact."""
    with source.transaction() as reader, target.transaction() as writer:
        require_empty_or_copy(source, target)
        if heads(target):
            return
        migrations.raise_format(writer, migrations.format_of(reader))
        for table in (events, pointers):
            for rows in reader.execute(sa.select(table)).mappings().partitions(_ROWS_AT_ONCE):
                writer.execute(table.insert(), [dict(row) for row in rows])
        require_intact(target)
        if heads(target) != heads(source):
            raise GateError("The ledger was not moved: its copy differs from it. Run again.")
