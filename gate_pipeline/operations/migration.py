"""Bring a store's format up to date, and move its ledger from SQLite to PostgreSQL."""

from contextlib import ExitStack
from pathlib import Path

from gate_pipeline.common.model import Model
from gate_pipeline.errors import UsageError, translate_os_errors
from gate_pipeline.gate import Gate
from gate_pipeline.ledger import migrations, transfer
from gate_pipeline.ledger.ledger import Ledger
from gate_pipeline.ledger.sqlite import Sqlite
from gate_pipeline.operations.pins import RETENTION_LOCK
from gate_pipeline.records.events import Landed
from gate_pipeline.serving.sync import require_not_ahead
from gate_pipeline.settings import LedgerUrl, parse_ledger
from gate_pipeline.store.ledger_binding import LedgerBinding, require_own_sqlite, require_sqlite_fits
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

    An interrupted move is finished by running it again, and undone by running this without `to_ledger`.
    """
    store = Store(gate.settings, gate.store.now)
    ledger = gate.settings.ledger
    if to_ledger is None:
        applied = _upgrade(store.ledger, store)
        if isinstance(sqlite := store.ledger.database, Sqlite):
            with store.ledger.lock(RETENTION_LOCK):
                require_sqlite_fits(store.root, sqlite.path)  # A move may have ended while we waited.
                sqlite.unfreeze()
        return _result(store.ledger, applied, ledger, moved=False)
    url = parse_ledger(to_ledger, "--to-ledger") if to_ledger.lstrip().startswith("postgres") else None
    if not isinstance(url, LedgerUrl):
        raise UsageError("A ledger moves only to PostgreSQL. Give a URL like postgresql://user@host/database")
    if not isinstance(ledger, Path):
        raise UsageError(
            f"GATE_LEDGER or --ledger names {ledger}, and must name the SQLite ledger that is to move. Unset it, "
            "and run again. To go from one PostgreSQL server to another, use pg_dump."
        )
    # Not the store's own connection, which refuses SQLite as soon as an interrupted move has marked the store.
    sqlite = Sqlite(ledger, lambda: require_own_sqlite(store.root, ledger))
    store.ledger = Ledger(sqlite)
    applied = _upgrade(store.ledger, store)
    with ExitStack() as locks:
        # Work that is under way ends first, and so does another move.
        for name in (RETENTION_LOCK, *store.ledger.datasets()):
            locks.enter_context(store.ledger.lock(name))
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
    source, target = store.ledger, Ledger(postgres)
    identity = LedgerBinding(store.root, url, postgres)
    identity.require_free()
    if identity.is_claimed():
        transfer.require_continued(source, target)
        return target
    _require_own_store(store)
    transfer.require_empty_or_copy(source, target)
    transfer.require_intact(source)
    with target.transaction():
        pass  # Creates its tables, so that a missing permission is found while the old ledger still works.
    sqlite.freeze()
    try:
        transfer.copy_ledger(source, target)
    except BaseException:
        if not transfer.heads(target):
            sqlite.unfreeze()
        raise
    identity.adopt()
    return target


def _require_own_store(store: Store) -> None:
    """Refuse a wrong --store, or an old backup of the ledger: the move would tie the two together for good."""
    for dataset in store.ledger.datasets():
        if store.ledger.last(dataset, Landed) and not store.raw(dataset).is_dir():
            raise UsageError(f"The store {store.root} has no files of {dataset}. Name this ledger's own with --store.")
        require_not_ahead(store, dataset)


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
