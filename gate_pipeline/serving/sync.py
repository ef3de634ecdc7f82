"""Bring serving/ up to the ledger's last release. It is safe to run at any time, and again."""

import json
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from gate_pipeline import progress
from gate_pipeline.audit.manifest import layout_of
from gate_pipeline.audit.relations import Slice
from gate_pipeline.contract.model import PARTITION_KEY, Contract
from gate_pipeline.errors import GateError
from gate_pipeline.files import durable
from gate_pipeline.ledger.events import Built, Pointer
from gate_pipeline.ledger.store import Store
from gate_pipeline.serving import view
from gate_pipeline.serving.delta import ServedFile, ServedTable
from gate_pipeline.serving.paths import served_files


def own_table(store: Store, dataset: str) -> ServedTable:
    """The served table, unless it is ahead of the ledger, whose next release would then pass for served."""
    table = ServedTable(store.serving / dataset)
    if (synced := table.release) > (release := store.ledger.release(dataset)):
        raise GateError(
            f"{table.folder} serves release {synced}, but the ledger ends at release {release}. "
            "Use the ledger that belongs to this store. If it was restored from a backup, move that folder "
            "away: the next run makes it again from the ledger."
        )
    return table


def sync(store: Store, dataset: str) -> None:
    ledger, folder = store.ledger, store.serving / dataset
    with ledger.lock(dataset):
        table = own_table(store, dataset)
        release, synced = ledger.release(dataset), table.release
        contract = ledger.released_contract(dataset, release)
        if contract is None:
            return
        if synced < release:
            moved = ledger.moved_since(dataset, synced)
            files = [file for pointer in moved for file in _copy(store, dataset, pointer, folder)]
            replacing = [pointer.partition for pointer in moved] if contract.partition else None
            attempts = {pointer.partition: pointer.attempt for pointer in moved}
            metadata = {"gate.release": str(release), "gate.evidence": json.dumps(attempts, sort_keys=True)}
            table.commit(served_schema(contract), files, replacing, release, metadata)
        if synced < release or not view.shows(folder, release):
            view.replace(folder, served_select(store, contract, release), release)


def served_schema(contract: Contract) -> pa.Schema:
    schema = contract.arrow_schema
    return schema.append(pa.field(PARTITION_KEY, pa.string())) if contract.partition else schema


def served_select(store: Store, contract: Contract, release: int) -> str:
    folder = store.serving / contract.dataset
    slices = [
        Slice(each.partition, tuple(folder / path for path in served_files(each)), each.layout, each.rows)
        for each in reversed(store.ledger.served(contract.dataset, release))
    ]
    return view.view_select(slices, layout_of(contract), contract.partition is not None)


def _copy(store: Store, dataset: str, pointer: Pointer, table: Path) -> Iterator[ServedFile]:
    if pointer.generation is None:
        return
    built = store.ledger.last(dataset, Built, subject=pointer.generation)
    assert built
    folder = store.generations(dataset) / pointer.generation
    parts = [part for part in built.manifest.parts if not part.quarantined]
    with progress.task("Publishing", sum((folder / part.data).stat().st_size for part in parts)) as advance:
        for part, path in zip(parts, served_files(pointer), strict=True):
            # A copy, not a link: a write through serving must not reach the original. It is made in the
            # table's folder, to inherit that folder's group and ACL, and named once it has the audited digest.
            with durable.scratch((table / path).parent) as temporary:
                if durable.copy(folder / part.data, temporary, advance) != built.digests[part.data]:
                    raise GateError(
                        f"{folder / part.data} has changed since it was audited, so it was not served. "
                        f"Delete {folder} and run that partition again to rebuild it from the raw files."
                    )
                durable.commit(temporary, table / path)
            yield ServedFile(path, pointer.partition, part.rows)
