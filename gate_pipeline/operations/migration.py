"""Bring a store's format up to date, and move its ledger from SQLite to PostgreSQL."""

from pathlib import Path

from gate_pipeline.common.model import Model
from gate_pipeline.errors import UsageError, translate_os_errors
from gate_pipeline.gate import Gate
from gate_pipeline.ledger import migrations, transfer
from gate_pipeline.ledger.ledger import Ledger
from gate_pipeline.ledger.sqlite import Sqlite
from gate_pipeline.settings import LedgerUrl, parse_ledger
from gate_pipeline.store.identity import StoreIdentity, require_own_sqlite
from gate_pipeline.store.store import Store


class MigrationResult(Model):
    #: The store's format now, and what each migration that was just applied does.
    format: int
    applied: tuple[str, ...]
    #: The store's ledger now, without its password.
    ledger: str
    moved: bool
    datasets: int
    events: int


@translate_os_errors()
def migrate(gate: Gate, *, to_ledger: str | None = None) -> MigrationResult:
    """Apply the migrations that this version needs. With `to_ledger`, also move the ledger to that PostgreSQL URL.

    If it is interrupted, run it again. Gates that were opened before a move must be opened again with the new ledger.
    """
    store = Store(gate.settings, gate.store.now)
    if to_ledger is None:
        return _result(store.ledger, _upgrade(store.ledger, store), gate.settings.ledger, moved=False)
    file = gate.settings.ledger
    url = parse_ledger(to_ledger) if "://" in to_ledger else None
    if not isinstance(url, LedgerUrl):
        raise UsageError("A ledger moves only to PostgreSQL. Give a URL like postgresql://user@host/database")
    if not isinstance(file, Path):
        raise UsageError(f"The ledger {file} is in PostgreSQL already. To change servers, use pg_dump.")
    # Not the store's own connection, which refuses SQLite as soon as an interrupted move has marked the store.
    sqlite = Sqlite(file, lambda: require_own_sqlite(store.root, file))
    applied = _upgrade(Ledger(sqlite), store)
    return _result(_move(store, sqlite, url), applied, url, moved=True)


def _upgrade(ledger: Ledger, store: Store) -> list[migrations.Migration]:
    ledger.database.migrating = True
    if not ledger.database.read(migrations.FORMAT_QUERY):
        raise UsageError(f"There is no store at {store.root}. Name it with --store or GATE_STORE.")
    with ledger.transaction() as connection:
        return migrations.raise_format(connection, migrations.oldest_usable_format())


def _move(store: Store, sqlite: Sqlite, url: LedgerUrl) -> Ledger:
    from gate_pipeline.ledger.postgres import Postgres

    postgres = Postgres(url, lambda: None)
    source, target = Ledger(sqlite), Ledger(postgres)
    identity = StoreIdentity(store.root, url, postgres)
    identity.require_free()
    if identity.is_claimed():
        return target
    transfer.require_empty_or_copy(source, target)
    transfer.require_intact(source)
    with target.transaction():
        pass  # Creates its tables, so that a missing permission is found while the old ledger still works.
    sqlite.freeze()
    try:
        transfer.copy_ledger(source, target)
    except Exception:
        if not transfer.heads(target):
            sqlite.unfreeze()
        raise
    identity.adopt()
    return target


def _result(ledger: Ledger, applied: list[migrations.Migration], name: object, moved: bool) -> MigrationResult:
    heads = transfer.heads(ledger)
    return MigrationResult(
        format=int(ledger.database.read(migrations.FORMAT_QUERY)[0][0]),
        applied=tuple(f"format {migration.format}: {migration.summary}" for migration in applied),
        ledger=str(name),
        moved=moved,
        datasets=len(heads),
        events=sum(count for count, _ in heads.values()),
    )
