"""Bring serving/ up to the ledger's last release. It is safe to run at any time, and again."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from gate_pipeline.common import progress
from gate_pipeline.errors import GateError
from gate_pipeline.files import durable
from gate_pipeline.files.listing import entries
from gate_pipeline.files.locations import Location
from gate_pipeline.records.events import Built, Pointer
from gate_pipeline.records.upkeep_events import RolledBack
from gate_pipeline.serving import view
from gate_pipeline.serving.delta import LOG, ServedFile, ServedTable
from gate_pipeline.serving.tables import Table, tables_of
from gate_pipeline.store.file_jobs import PortableProgress, run_file_jobs
from gate_pipeline.store.store import Store, retry_if_interrupted


def own_table(store: Store, dataset: str, folder: Location | None = None) -> ServedTable:
    """The served table, unless it is ahead of the ledger, whose next release would then pass for served."""
    table = ServedTable(folder or store.serving / dataset)
    if (synced := table.release) > (release := store.ledger.release(dataset)):
        raise GateError(
            f"{table.folder} serves release {synced}, but the ledger ends at release {release}. Use the ledger "
            f"that belongs to this store. If it was restored from a backup, run: gate repair {dataset}"
        )
    return table


@retry_if_interrupted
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
        files = _copy(store, dataset, moved, table)
        for pointer in moved if synced and isinstance(table.folder, Path) else ():
            _start_grace(table, ledger.pointer(dataset, pointer.partition, synced))
        replacing = [pointer.partition for pointer in moved] if table.contract.partition else None
        attempts = {pointer.partition: pointer.attempt for pointer in moved}
        metadata = {"gate.release": str(release), "gate.evidence": json.dumps(attempts, sort_keys=True)}
        # A full disk must not leave the table on one release and the view on another.
        with view.replacing(table.folder, table.select(ledger.served(dataset, release)), release):
            delta.commit(table.schema, files, replacing, release, metadata)
    elif isinstance(table.folder, Path) and not view.shows(table.folder, release):
        delta.flush()  # The run that made the last commit may have died before it could.
        view.replace(table.folder, table.select(ledger.served(dataset, release)), release)


def _start_grace(table: Table, replaced: Pointer | None) -> None:
    """On disk a replaced copy's grace counts from its file time, so that is set to when it was replaced."""
    for path in table.files(replaced) if replaced else ():
        with suppress(FileNotFoundError):
            os.utime(str(table.folder / path))


def _copy(store: Store, dataset: str, moved: list[Pointer], table: Table) -> list[ServedFile]:
    jobs, named = list[tuple[Location, Location, str]](), list[tuple[str, str]]()
    for pointer in moved:
        if pointer.generation and (files := table.files(pointer)):
            built = store.ledger.last(dataset, Built, subject=pointer.generation)
            assert built
            folder = store.generations(dataset) / pointer.generation
            jobs += [(folder / name, table.folder / path, built.digests[name]) for path, name in files.items()]
            named += [(path, pointer.partition) for path in files]
    sizes = [_size(source, dataset) for source, _, _ in jobs]
    with progress.task("Publishing", sum(sizes)) as advance:
        counts = run_file_jobs(store, table.contract, partial(_copy_one, PortableProgress(advance)), jobs)
    served = []
    for (source, _, _), (path, partition), size, rows in zip(jobs, named, sizes, counts, strict=True):
        if rows is None:
            raise GateError(
                f"{source} has changed since it was audited, so it was not served. Run: gate repair {dataset}"
            )
        served.append(ServedFile(path, partition, rows, size))
    return served


def _size(source: Location, dataset: str) -> int:
    try:
        return source.stat().st_size
    except FileNotFoundError:
        raise GateError(f"{source} is missing, so it was not served. Run: gate repair {dataset}") from None


def _copy_one(advance: PortableProgress, job: tuple[Location, Location, str]) -> int | None:
    """The rows of the copy. None, and no copy, unless the source has the audited bytes."""
    source, target, sha256 = job
    if not durable.copy_exact(source, target, sha256, advance):
        return None
    with target.open("rb") as reader:
        return int(pq.read_metadata(reader).num_rows)


def retired(store: Store, dataset: str, tables: list[Table]) -> list[Location]:
    """The views and tables of audiences that the contract no longer has, views first."""
    names = {table.folder.name for table in tables}
    found = (path for path in entries(store.serving, f"{dataset}__") if path.name.removesuffix(".duckdb") not in names)
    # The table of an audience of `a_` would begin with three underscores.
    own = (path for path in found if not path.name.startswith(f"{dataset}___") and path.exists())
    return sorted(own, key=str, reverse=True)


def barred(store: Store, dataset: str, table: Table) -> Iterator[Location]:
    """What must leave serving/ at once, or Delta's time travel would bring it back: looser and rolled-back rows."""
    if table.fingerprint:
        yield from (p for p in entries(table.folder) if p.name not in (LOG, table.fingerprint) and p.exists())
    for rollback in store.ledger.find(dataset, RolledBack):
        for pointer in _rolled_back(store, dataset, rollback):
            yield from (file for path in table.files(pointer) if (file := table.folder / path).is_file())


def _rolled_back(store: Store, dataset: str, rollback: RolledBack) -> Iterator[Pointer]:
    """Each earlier release of the delivery that was taken out: a rebuild serves the same rows under another id."""
    ledger = store.ledger
    if removed := ledger.last(dataset, Built, subject=rollback.removed or ""):
        for built in ledger.find(dataset, Built, partition=removed.partition, landing=removed.landing):
            yield from ledger.ever_served(dataset, rollback.release - 1, generation=built.generation)


def _delete(path: Location) -> None:
    durable.remove(path)
    durable.flush(path.parent)
