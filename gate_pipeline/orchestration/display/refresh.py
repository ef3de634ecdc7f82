"""Compares what Dagster shows of a dataset with what it should show, and writes the difference.

It remembers nothing, so it can be cut short or repeated. It materializes only what has really changed.
"""

import math
import time
from collections.abc import Iterator
from contextlib import closing, suppress

import dagster as dg

from gate_pipeline.contract.partitions import key_order
from gate_pipeline.errors import GateError, translate_os_errors
from gate_pipeline.files.digests import digest
from gate_pipeline.ledger.database import LockBusy
from gate_pipeline.operations.monitoring.status import DatasetStatus
from gate_pipeline.orchestration import event_log, events
from gate_pipeline.orchestration.display.checks import refresh_rules, refresh_status_checks, status_check_keys
from gate_pipeline.orchestration.display.comparison import Comparison
from gate_pipeline.orchestration.display.expected import ExpectedPartition
from gate_pipeline.orchestration.display.partitions import refresh_partition, refresh_row_count
from gate_pipeline.orchestration.event_log import Key, Writer
from gate_pipeline.orchestration.failures import JUDGED_TAG
from gate_pipeline.orchestration.partitions import dagster_key, gate_key
from gate_pipeline.orchestration.scope import DATASET_TAG, Dataset
from gate_pipeline.orchestration.target_assets import refresh_target

Partition = tuple[Key, ExpectedPartition]


def refresh_if_moved(
    dataset: Dataset, instance: dg.DagsterInstance, status: DatasetStatus, agreed: str | None, deadline: float
) -> str | None:
    """Refresh a dataset if it or Dagster has moved since they agreed. Returns `agreed` for the next call."""
    name = dataset.contract.dataset
    checks = [*status_check_keys(dataset), dg.AssetCheckKey(dataset.keys.candidate, events.SUMMARY)]
    shown = event_log.position(instance, [*dataset.keys, *dataset.target_keys.values()], checks)
    facts = status.model_dump_json(exclude={"timeliness": {"attainment"}})
    position = digest([dataset.gate.store.ledger.head(name), facts, shown])[:16]
    if position == agreed:
        return agreed
    with suppress(LockBusy), dataset.gate.store.ledger.lock(_lock(name), wait=False):
        comparison = Comparison(dataset, _writer(dataset, instance), None)
        _refresh(comparison, deadline, with_status_checks=True)
        if comparison.complete and not comparison.writer.written:
            return position
    return None


def refresh_from_step(dataset: Dataset, context: dg.OpExecutionContext, partition: str | None, failing: bool) -> None:
    """Refresh one partition, or with None all, as the last act of a step. What it cannot do is left to the sensor."""
    writer = _writer(dataset, context.instance)
    writer.run_id = context.run.run_id
    writer.step = context.get_step_execution_context().step.key
    writer.failing = failing
    try:
        with translate_os_errors(), dataset.gate.store.ledger.lock(_lock(dataset.contract.dataset)):
            # After a partition's publication, the status checks are a step of their own.
            _refresh(Comparison(dataset, writer, partition), math.inf, with_status_checks=failing or partition is None)
    except GateError as error:
        context.log.warning(f"The assets may not show this yet: {dataset.hints.text(str(error))}")


def _lock(dataset: str) -> str:
    return f".screen.{dataset}"


def _writer(dataset: Dataset, instance: dg.DagsterInstance) -> Writer:
    tags = {DATASET_TAG: dataset.contract.dataset, JUDGED_TAG: "true"}
    return Writer(instance, f"{dataset.hints.prefix}_watch", tags)


def _refresh(comparison: Comparison, deadline: float, with_status_checks: bool) -> None:
    with closing(comparison.writer):
        partitions = _free_partitions(comparison)
        eventful_first = sorted(partitions, key=lambda item: not item[1].eventful)
        for key, expected in _in_time(comparison, eventful_first, deadline):
            refresh_partition(comparison, key, expected)
        refresh_row_count(comparison)
        for target in comparison.expected.status.targets:
            refresh_target(comparison, target)
        if with_status_checks:
            refresh_status_checks(comparison)
        # Last, because a result for each rule of each partition takes longer than all the rest.
        summary = dg.AssetCheckKey(comparison.dataset.keys.candidate, events.SUMMARY)
        verdicts = event_log.verdicts(comparison.instance, summary, comparison.only)
        # A check's page opens on its latest result, which should be the one to act on.
        refused_last = sorted(partitions, key=lambda item: item[1].refusal is not None)
        for key, expected in _in_time(comparison, refused_last, deadline):
            refresh_rules(comparison, key, expected.decided, verdicts.get(key))


def _free_partitions(comparison: Comparison) -> list[Partition]:
    """The partitions that the ledger or Dagster knows and that no run is at, in their order."""
    contract, definition = comparison.dataset.contract, comparison.dataset.partitions_def
    expected = {dagster_key(contract, key): partition for key, partition in comparison.expected.partitions.items()}
    for bar in comparison.bars.values():
        for key in (*bar.red, *bar.planned):
            expected.setdefault(key, ExpectedPartition())
    if comparison.partition is not None:
        key = dagster_key(contract, comparison.partition)
        expected = {key: expected.get(key, ExpectedPartition())}
    # A contract's start may have moved past what the ledger holds.
    known = definition.filter_valid_partition_keys(set(filter(None, expected))) if definition else {None}
    free = [key for key in expected if key in known and not comparison.is_planned(key)]
    return [(key, expected[key]) for key in sorted(free, key=lambda key: key_order(gate_key(contract, key)))]


def _in_time(comparison: Comparison, partitions: list[Partition], deadline: float) -> Iterator[Partition]:
    """The partitions until time is up. Each call may write something first, so that every tick gains ground."""
    written = comparison.writer.written
    for item in partitions:
        if comparison.writer.written > written and time.monotonic() > deadline:
            comparison.complete = False
            return
        yield item
