"""Step 1, land: store a delivery's bytes unchanged, and number it, unless it is not new."""

import os
import time
from collections.abc import Sequence

from gate_pipeline.common.retry import retry_if_interrupted
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import span_of
from gate_pipeline.errors import translate_os_errors
from gate_pipeline.files import durable
from gate_pipeline.records.events import Landed, RawFile, Received
from gate_pipeline.records.upkeep_events import Removed
from gate_pipeline.sources import paths
from gate_pipeline.sources.registry import source_of
from gate_pipeline.sources.source import Cursor, Fetched
from gate_pipeline.store import landings, raw
from gate_pipeline.store.active_contract import activate
from gate_pipeline.store.landings import Landing, Origin
from gate_pipeline.store.store import Store


@translate_os_errors()
def land(store: Store, contract: Contract, partition: str, data: paths.Data, correction: bool) -> Landing:
    """Land `data`, or with None what the contract's source has, and return the partition's latest landing."""
    # A frame or an iterator may give its rows only once, and would then land as empty.
    repeatable = data is None or isinstance(data, str | os.PathLike | list | tuple)
    step = retry_if_interrupted(_land) if repeatable else _land
    return step(store, contract, partition, data, correction)


def _land(store: Store, contract: Contract, partition: str, data: paths.Data, correction: bool) -> Landing:
    dataset = contract.dataset
    activate(store, contract)
    # One run at a time looks and lands, or what a slow one saw earlier could get the later number.
    with store.ledger.lock(f"{dataset}@{partition}"), durable.scratch(store.raw(dataset)) as scratch:
        if data is not None:
            given = Fetched(paths.delivery_from_data(contract, data, span_of(contract, partition), scratch))
            return _land_if_new(store, contract, partition, given, "file", correction)
        source = source_of(store, contract)
        fetched = source.fetch(partition, scratch)
        if fetched is None:
            return _latest_landing(store, contract, partition)
        landing = _land_if_new(store, contract, partition, fetched, "source", correction)
        source.record_cursor(partition, fetched.cursor)
        return landing


def _land_if_new(
    store: Store, contract: Contract, partition: str, fetched: Fetched, origin: Origin, correction: bool
) -> Landing:
    started = time.perf_counter()
    known = _landing_to_compare(store, contract.dataset, partition, origin)
    if known and not _needs_files_again(store, contract.dataset, known):
        with raw.report_vanished_files(fetched.delivery):
            if landings.is_same_delivery(store, contract, known, fetched.delivery):
                return _latest_landing(store, contract, partition)
    with raw.store_raw(store, contract, fetched.delivery) as received:
        seconds = time.perf_counter() - started
        return record_landing(store, contract, partition, received, origin, seconds, correction, fetched.cursor)


def record_landing(
    store: Store,
    contract: Contract,
    partition: str,
    received: Received,
    origin: Origin,
    seconds: float,
    correction: bool,
    cursor: Cursor,
) -> Landing:
    """Record stored bytes as the partition's next landing, unless they are not new there."""
    dataset, ledger = contract.dataset, store.ledger
    with ledger.transaction():
        known = _landing_to_compare(store, dataset, partition, origin)
        latest = ledger.last(dataset, Landed, partition=partition)
        number = latest.landing + 1 if latest else 1
        landed = Landed(
            partition=partition, landing=number, origin=origin, correction=correction, **dict(received), **vars(cursor)
        )
        if known and latest and _contents(known.raw) == _contents(landed.raw):
            return Landing(contract, latest, seconds if latest == known else None)
        return Landing(contract, ledger.append(dataset, landed), seconds)


def _latest_landing(store: Store, contract: Contract, partition: str) -> Landing:
    latest = store.ledger.last(contract.dataset, Landed, partition=partition)
    assert latest
    return Landing(contract, latest)


def _landing_to_compare(store: Store, dataset: str, partition: str, origin: Origin) -> Landed | None:
    """The landing from which a delivery must differ to be new.

    What lies at the source is compared with the last landing from the source, so that a stale file does
    not undo a fix given by hand. What is given by hand is always meant, so it is compared with the latest.
    """
    if origin == "source":
        return landings.last_from_source(store, dataset, partition)
    latest = store.ledger.last(dataset, Landed, partition=partition)
    return latest if latest and (latest.origin == "split") == (origin == "split") else None


def _needs_files_again(store: Store, dataset: str, known: Landed) -> bool:
    """Whether files of the landing are gone. A stale source must not bring back, run after run, what retention took."""
    missing = raw.missing_digests(store, dataset, known)
    if missing and known != store.ledger.last(dataset, Landed, partition=known.partition):
        for removal in store.ledger.find(dataset, Removed):
            missing -= set(removal.raw)
    return bool(missing)


def _contents(files: Sequence[RawFile]) -> list[tuple[str, str]]:
    return [(file.name, file.sha256) for file in files]
