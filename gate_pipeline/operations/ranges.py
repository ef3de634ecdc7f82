"""Run many partitions: one after another, or together in one release."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from gate_pipeline.builder.split import Split, require_splittable, split_delivery
from gate_pipeline.common import progress
from gate_pipeline.common.text import plural
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import UNPARTITIONED, By, Partition, partitioning_of
from gate_pipeline.errors import GateError, MissingDelivery, UsageError, translate_os_errors
from gate_pipeline.files import durable
from gate_pipeline.files.listing import display_path
from gate_pipeline.gate import Gate
from gate_pipeline.operations import selection
from gate_pipeline.operations.batched_sync import BatchedPublisher
from gate_pipeline.records.events import Landed
from gate_pipeline.records.report import Report
from gate_pipeline.serving.sync import sync
from gate_pipeline.sources import paths
from gate_pipeline.sources.registry import source_of
from gate_pipeline.sources.source import Cursor
from gate_pipeline.steps.land import Request, land, record_landing
from gate_pipeline.store import gaps, generations, raw, rebuilds
from gate_pipeline.store.active_contract import activate
from gate_pipeline.store.generations import Generation


def backfill(
    gate: Gate,
    dataset: str | Contract,
    first: str | None = None,
    last: str | None = None,
    *,
    quarantined: bool = False,
    atomic: bool = False,
    correction: bool = False,
    by: By = None,
) -> list[Report]:
    """Run a range in date order, or its refused partitions; with neither, every partition with new files.

    With `atomic`, all are published in one commit or none is. `by={"region": "eu"}` leaves out the other values.
    """
    return list(iter_backfill(gate, gate.contract(dataset), first, last, quarantined, atomic, correction, by))


def iter_backfill(
    gate: Gate,
    contract: Contract,
    first: str | None,
    last: str | None,
    quarantined: bool,
    atomic: bool,
    correction: bool,
    by: By = None,
) -> Iterator[Report]:
    """Run `backfill`, and yield each report as soon as it is known."""
    with translate_os_errors():
        keys = _select_keys(gate, contract, first, last, quarantined, by)
    if not keys and not (first or last or quarantined or gate.store.ledger.last(contract.dataset, Landed)):
        yield gate.missing(contract, UNPARTITIONED, MissingDelivery(source_of(gate.store, contract).why_empty()))
    # An unpartitioned dataset has no --partition, so there --correction names it.
    named = quarantined or (correction and not contract.partition)
    yield from run_partitions(gate, contract, keys, atomic, correction, named)
    with translate_os_errors():
        if gate.store.ledger.release(contract.dataset):
            sync(gate.store, contract.dataset)  # An earlier run may have died just after its release.


def _select_keys(
    gate: Gate, contract: Contract, first: str | None, last: str | None, quarantined: bool, by: By
) -> list[str]:
    store = gate.store
    if quarantined:
        return selection.keys_in_range(store, contract, gaps.refusals(store, contract), first, last, by)
    if not (first or last):
        keys = selection.with_new_files(store, contract) if contract.partition else [UNPARTITIONED]
        return selection.keys_in_range(store, contract, keys, None, None, by)
    partitioning = partitioning_of(contract)
    partitions = partitioning.between(first, last, store.now(), by)
    if not partitions and (calendar := partitioning.calendar):
        raise UsageError(f"{contract.name} has no partition in that range. The first is {calendar.first.key}.")
    return [partition.key for partition in partitions]


def _is_due(gate: Gate, contract: Contract, key: str) -> bool:
    """Whether a delivery is due. None is on a day off, or while the partition is still open."""
    partitioning = partitioning_of(contract)
    partition = partitioning.find(key)
    return partition is None or (partitioning.expected(partition) and not partition.is_open(gate.store.now()))


def run_partitions(
    gate: Gate, contract: Contract, keys: Sequence[str], atomic: bool, correction: bool, named: bool = False
) -> Iterator[Report]:
    """Run the given partitions. An error in one stops no other, and is raised at the end."""
    candidates: list[Generation] = []
    missing: list[Report] = []
    errors: dict[str, GateError] = {}
    if keys:
        with translate_os_errors():
            activate(gate.store, contract)  # A contract that cannot be used says so once, not for each day.
    with progress.task(contract.name, len(keys)) as advance, BatchedPublisher(gate, contract) as publisher:
        for key in keys:
            try:
                landing = land(gate.store, Request(contract, key, correction, named))
                yield from publisher.flush_if_large(landing)
                generation = gate.build(landing)
                if atomic:
                    candidates.append(generation)
                else:
                    yield from publisher.publish(generation)
            except MissingDelivery as cause:
                if _is_due(gate, contract, key):
                    missing.append(gate.missing(contract, key, cause))
                    yield from publisher.add_report(missing[-1])
            except GateError as error:
                if atomic or len(keys) == 1:
                    raise
                errors[key] = error
            advance(1)
        try:
            yield from publisher.flush()
        except GateError as error:
            for report in publisher.drain():
                if report.outcome in ("published", "unchanged"):
                    errors[report.partition or ""] = error
                else:
                    yield report
    if errors:
        raise _combined_error(errors)
    if candidates:
        yield from gate.publish_together(candidates, held_by=[report.partition or "" for report in missing])
    # Bring what is served up to a changed audience or type, if no new delivery has done so.
    with translate_os_errors():
        pointer = selection.next_to_rebuild(gate.store, contract)
    if pointer:
        yield gate.publish(gate.build(rebuilds.served_landing(gate.store, contract, pointer)))


def _combined_error(errors: dict[str, GateError]) -> GateError:
    lines = [f"{plural(len(errors), 'partition')} could not be run:"]
    lines += [f"  {key}: {error}" for key, error in list(errors.items())[:10]]
    if len(errors) > 10:
        lines.append(f"  … and {len(errors) - 10:,} more")
    kind = UsageError if all(isinstance(error, UsageError) for error in errors.values()) else GateError
    return kind("\n".join(lines))


def split(
    gate: Gate,
    dataset: str | Contract,
    data: paths.Data,
    first: str | None = None,
    last: str | None = None,
    *,
    atomic: bool = False,
    correction: bool = False,
    by: By = None,
) -> list[Report]:
    """Land and parse one historic delivery once, and run each partition that has rows in it.

    If any row belongs to no partition, or to none in the given range, nothing is published.
    """
    contract = gate.contract(dataset)
    with translate_os_errors():
        built = _land_and_split(gate, contract, data, first, last, correction, by)
    if isinstance(built, Report):
        return [built]
    if atomic:
        return gate.publish_together(built)
    reports = []
    with progress.task(contract.name, len(built)) as advance, BatchedPublisher(gate, contract) as publisher:
        for generation in built:
            reports += publisher.publish(generation)
            advance(1)
        return reports + publisher.flush()


def _land_and_split(
    gate: Gate, contract: Contract, data: paths.Data, first: str | None, last: str | None, correction: bool, by: By
) -> list[Generation] | Report:
    store, name = gate.store, contract.dataset
    require_splittable(contract)
    partitions = partitioning_of(contract).between(first, last, store.now(), by)
    activate(store, contract)
    with ExitStack() as stack:
        started = time.perf_counter()
        delivery = paths.delivery_from_data(contract, data, None, stack.enter_context(durable.scratch(store.raw(name))))
        with raw.store_raw(store, contract, delivery) as received:
            store.ledger.append(name, received)
        landed = time.perf_counter()
        folders: dict[str, Path] = {}

        def folder_for(partition: Partition) -> Path:
            return folders.setdefault(partition.key, stack.enter_context(durable.scratch(store.generations(name))))

        result = split_delivery(contract, raw.stored_delivery(store, name, received), partitions, folder_for)
        if result.broken or result.unplaced or not result.manifests:
            return _split_refusal(gate, contract, result)
        built = time.perf_counter() - landed
        candidates = []
        for key, manifest in result.manifests.items():
            landing = record_landing(
                store, Request(contract, key, correction), received, "split", landed - started, Cursor()
            )
            candidates.append(generations.store_generation(store, landing, folders[key], manifest, built))
        return candidates


def _split_refusal(gate: Gate, contract: Contract, result: Split) -> Report:
    unplaced = [f"{plural(count, 'row')} where {why} (first at {at})" for why, (count, at) in result.unplaced.items()]
    setting = "partition.by" if contract.partitioned_by else "partition.start"
    return Report(
        dataset=contract.name,
        partition=None,
        outcome="blocked",
        reason=f"nothing was split: {'; '.join([*result.broken[:3], *unplaced]) or 'the delivery has no rows'}",
        kept=display_path(gate.store.raw(contract.dataset)),
        next_step=f"correct those rows, or widen the range or {setting}, then split it again",
    )
