"""The store's formats, in order, and moving a ledger from one to the next.

A store stays at the oldest format that can hold what is in it, so hosts with an older version keep working on it
until something that they cannot read is first written.
"""

from collections.abc import Callable
from dataclasses import dataclass

import sqlalchemy as sa

from gate_pipeline.errors import GateError
from gate_pipeline.ledger.database import about


@dataclass(frozen=True)
class Migration:
    #: The format that it leads to.
    format: int
    summary: str
    #: Changes the ledger's tables. With one, this version cannot use an older store before `gate migrate` has run.
    rewrite: Callable[[sa.Connection], None] | None = None


MIGRATIONS = [
    Migration(2, "contracts and records may hold fields that format 1 lacks"),
]

FORMAT_QUERY = sa.select(about.c.value).where(about.c.key == "format")


def newest_format() -> int:
    return MIGRATIONS[-1].format


def oldest_usable_format() -> int:
    """The oldest format that this version works on as it is. A new ledger starts there."""
    return max((migration.format for migration in MIGRATIONS if migration.rewrite), default=1)


def require_usable(found: str | None, ledger: object, migrating: bool) -> None:
    if not (found and found.isdecimal()):
        raise GateError(f"The ledger {ledger} does not say which format it has. Restore it from a backup.")
    if int(found) > newest_format():
        raise GateError(
            f"The ledger {ledger} has format {found}, and this version of gate-pipeline reads up to "
            f"format {newest_format()}. Upgrade gate-pipeline; the store was not touched."
        )
    if int(found) < oldest_usable_format() and not migrating:
        raise GateError(
            f"The ledger {ledger} has the older format {found}, and this version of gate-pipeline needs "
            f"format {oldest_usable_format()}. Back the store up, upgrade every host, then run: gate migrate"
        )


def format_of(connection: sa.Connection) -> int:
    return int(connection.execute(FORMAT_QUERY).scalar_one())


def raise_format(connection: sa.Connection, target: int) -> list[Migration]:
    """Apply, in the caller's transaction, the migrations that the ledger lacks up to `target`, and return them."""
    current = format_of(connection)
    pending = [migration for migration in MIGRATIONS if current < migration.format <= target]
    for migration in pending:
        if migration.rewrite:
            migration.rewrite(connection)
        connection.execute(about.update().where(about.c.key == "format").values(value=str(migration.format)))
    return pending
