"""Bring serving/ up to the ledger's last release. It is safe to run at any time, and again."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq

from gate_pipeline import progress
from gate_pipeline.errors import GateError
from gate_pipeline.files import durable
from gate_pipeline.ledger.events import Built, Pointer
from gate_pipeline.ledger.store import Store
from gate_pipeline.ledger.upkeep import RolledBack
from gate_pipeline.serving import view
from gate_pipeline.serving.delta import LOG, ServedFile, ServedTable
from gate_pipeline.serving.tables import Table, tables_of


def own_table(store: Store, dataset: str, folder: Path | None = None) -> ServedTable:
    """The served table, unless it is ahead of the ledger, whose next release would then pass for served."""
    table = ServedTable(folder or store.serving / dataset)
    if (synced := table.release) > (release := store.ledger.release(dataset)):
        raise GateError(
            f"{table.folder} serves release {synced}, but the ledger ends at release {release}. Use the ledger "
            f"that belongs to this store. If it was restored from a backup, run: gate repair {dataset}"
        )
    return table


def sync(store: Store, dataset: str) -> None:
    ledger = store.ledger
    with ledger.lock(dataset):
        release = ledger.release(dataset)
        contract = ledger.released_contract(dataset, release)
        if contract is None:
            own_table(store, dataset)
            return
        tables = tables_of(store, contract)
        for path in retired(store, dataset, tables):
            _delete(path)
        for table in tables:
            sync_table(store, dataset, table, release)
            for path in barred(store, dataset, table):
                _delete(path)


def sync_table(store: Store, dataset: str, table: Table, release: int) -> None:
    """Call under the dataset's lock."""
    ledger, delta = store.ledger, own_table(store, dataset, table.folder)
    if (synced := delta.release) < release:
        moved = ledger.moved_since(dataset, synced)
        files = [file for pointer in moved for file in _copy(store, dataset, pointer, table)]
        for pointer in moved if synced else ():
            _start_grace(table, ledger.pointer(dataset, pointer.partition, synced))
        replacing = [pointer.partition for pointer in moved] if table.contract.partition else None
        attempts = {pointer.partition: pointer.attempt for pointer in moved}
        metadata = {"gate.release": str(release), "gate.evidence": json.dumps(attempts, sort_keys=True)}
        # A full disk must not leave the table on one release and the view on another.
        with view.replacing(table.folder, table.select(ledger.served(dataset, release)), release):
            delta.commit(table.schema, files, replacing, release, metadata)
    elif not view.shows(table.folder, release):
        delta.flush()  # The run that made the last commit may have died before it could.
        view.replace(table.folder, table.select(ledger.served(dataset, release)), release)


def _start_grace(table: Table, replaced: Pointer | None) -> None:
    """Clean-up counts a replaced copy's grace from its file time, so that is set to when it was replaced."""
    for path in table.files(replaced) if replaced else ():
        with suppress(FileNotFoundError):
            os.utime(table.folder / path)


def _copy(store: Store, dataset: str, pointer: Pointer, table: Table) -> Iterator[ServedFile]:
    if not (pointer.generation and (files := table.files(pointer))):
        return
    built = store.ledger.last(dataset, Built, subject=pointer.generation)
    assert built
    folder = store.generations(dataset) / pointer.generation
    if gone := [name for name in files.values() if not (folder / name).is_file()]:
        raise GateError(f"{folder / gone[0]} is missing, so it was not served. Run: gate repair {dataset}")
    with progress.task("Publishing", sum((folder / name).stat().st_size for name in files.values())) as advance:
        for path, name in files.items():
            if not copy_audited(folder / name, table.folder / path, built.digests[name], advance):
                raise GateError(
                    f"{folder / name} has changed since it was audited, so it was not served. "
                    f"Run: gate repair {dataset}"
                )
            yield ServedFile(path, pointer.partition, pq.read_metadata(table.folder / path).num_rows)


def copy_audited(source: Path, target: Path, sha256: str, advance: progress.Advance | None = None) -> bool:
    """Give `target` the source's bytes, if they are the audited ones."""
    # A copy, not a link: a write through serving must not reach the original. It is made in the
    # table's folder, to inherit that folder's group and ACL, and named once it has the audited digest.
    with durable.scratch(target.parent) as temporary:
        if intact := durable.copy(source, temporary, advance) == sha256:
            durable.commit(temporary, target)
    return intact


def retired(store: Store, dataset: str, tables: list[Table]) -> list[Path]:
    """The views and tables of audiences that the contract no longer has, views first."""
    names = {table.folder.name for table in tables}
    found = (path for path in store.serving.glob(f"{dataset}__*") if path.name.removesuffix(".duckdb") not in names)
    # The table of an audience of `a_` would begin with three underscores.
    return sorted((path for path in found if not path.name.startswith(f"{dataset}___")), reverse=True)


def barred(store: Store, dataset: str, table: Table) -> Iterator[Path]:
    """What must leave serving/ at once, or Delta's time travel would bring it back: looser and rolled-back rows."""
    if table.fingerprint and table.folder.is_dir():
        yield from (path for path in table.folder.iterdir() if path.name not in (LOG, table.fingerprint))
    for rollback in store.ledger.find(dataset, RolledBack):
        for pointer in _rolled_back(store, dataset, rollback):
            yield from filter(Path.exists, (table.folder / path for path in table.files(pointer)))


def _rolled_back(store: Store, dataset: str, rollback: RolledBack) -> Iterator[Pointer]:
    """Each earlier release of the delivery that was taken out: a rebuild serves the same rows under another id."""
    ledger = store.ledger
    if removed := ledger.last(dataset, Built, subject=rollback.removed or ""):
        for built in ledger.find(dataset, Built, partition=removed.partition, landing=removed.landing):
            yield from ledger.ever_served(dataset, rollback.release - 1, generation=built.generation)


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
    durable.flush(path.parent)
