"""Divide one historic delivery among the partitions of its rows, and run each."""

import time
from contextlib import ExitStack
from pathlib import Path

from gate_pipeline.builder.split import Split, require_splittable, split_delivery
from gate_pipeline.common import progress
from gate_pipeline.common.text import plural
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import By, Partition, partitioning_of
from gate_pipeline.errors import UsageError, translate_os_errors
from gate_pipeline.files import durable
from gate_pipeline.files.listing import display_path
from gate_pipeline.gate import Gate
from gate_pipeline.operations.batched_sync import BatchedPublisher
from gate_pipeline.operations.group_runs import with_siblings
from gate_pipeline.records.report import Report
from gate_pipeline.sources import paths
from gate_pipeline.sources.source import Cursor
from gate_pipeline.steps.land import Request, record_landing
from gate_pipeline.store import generations, raw
from gate_pipeline.store.active_contract import activate
from gate_pipeline.store.generations import Generation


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
    if mode_of(contract).by_delivery:
        raise UsageError(
            f"In mode {contract.delivery.mode} a delivery need not be of one partition. Leave out --split."
        )
    with translate_os_errors():
        built = _land_and_split(gate, contract, data, first, last, correction, by)
    if isinstance(built, Report):
        return [built]
    if atomic:
        return list(with_siblings(gate.publish_together(built)))
    reports = []
    with progress.task(contract.name, len(built)) as advance, BatchedPublisher(gate, contract) as publisher:
        for generation in built:
            reports += publisher.publish(generation)
            advance(1)
        return list(with_siblings(reports + publisher.flush()))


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
