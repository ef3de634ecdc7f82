"""Refreshes the partitions of a dataset's three assets: their materializations, their notes and their red."""

from collections.abc import Iterator

import dagster as dg

from gate_pipeline.contract.modes import mode_of
from gate_pipeline.orchestration import event_log, events
from gate_pipeline.orchestration.display.comparison import Comparison
from gate_pipeline.orchestration.display.expected import ExpectedPartition
from gate_pipeline.orchestration.event_log import Key
from gate_pipeline.orchestration.partitions import dagster_key, gate_key
from gate_pipeline.orchestration.scope import Dataset
from gate_pipeline.records.events import Built, Landed
from gate_pipeline.records.report import Report
from gate_pipeline.reports.markdown import escape
from gate_pipeline.reports.wording import subject

#: Marks an observation as a note of the gate's, and says of which state.
_STAMP_TAG = "gate/state"
_MISSING = "missing"
_ENDED = "no longer"


def missing_observations(dataset: Dataset, report: Report) -> Iterator[dg.AssetObservation]:
    """That a run found nothing to land. Only that run knows: the ledger has no event for it."""
    report = dataset.hints.report(report)
    metadata = {"outcome": f"nothing was delivered: {report.reason}"}
    description = escape(f"Nothing was delivered: {report.reason}. Next: {report.next_step}.")
    partition = dagster_key(dataset.contract, report.partition)
    if partition or not dataset.contract.partition:
        yield dg.AssetObservation(dataset.keys.raw, description, metadata, partition)
        yield dg.AssetObservation(dataset.keys.served, description, metadata, partition, {_STAMP_TAG: _MISSING})


def refresh_partition(comparison: Comparison, key: Key, expected: ExpectedPartition) -> None:
    keys = comparison.dataset.keys
    # A partition's own run has materialized what it made. If it is refused, it must not seem to have published.
    news = list(_materializations(comparison, key, expected)) if comparison.partition is None else []
    if news and _has_moved(comparison, key, expected):
        comparison.complete = False
        return
    for event in news:
        comparison.writer.materialize(event)
    renewed = {event.asset_key for event in news}
    note = comparison.notes.get(key)
    stamp = note.tags.get(_STAMP_TAG) if note else None
    # What Dagster shows as published, or as anything else by an earlier note, must be contradicted.
    contradicts = stamp is not None or (expected.served is None and key in comparison.bars[keys.served].versions)
    if stamp == _MISSING and expected.landed is None:
        contradicts = False
    if (expected.eventful or contradicts) and stamp != expected.stamp:
        _observe(comparison, key, expected)
    for asset in keys:
        if asset == keys.served and expected.red:
            same_cause = stamp is not None and stamp.startswith(expected.cause)
            _make_red(comparison, key, expected, asset in renewed, same_cause)
        else:
            _clear_red(comparison, asset, key, asset in renewed)


def refresh_row_count(comparison: Comparison) -> None:
    """Dagster takes the table's row count from its latest observation."""
    served, state = comparison.dataset.keys.served, comparison.expected
    last = event_log.latest_observation(comparison.instance, served)
    shown = event_log.values(last).get(events.ROW_COUNT) if last else None
    if shown == state.table[events.ROW_COUNT] or not state.status.release:
        return
    if comparison.dataset.partitions_def:
        comparison.writer.observe(dg.AssetObservation(served, "The counts of the whole table.", state.table))
    elif not comparison.is_planned(None):
        _observe(comparison, None, state.partitions.get("", ExpectedPartition()))


def _has_moved(comparison: Comparison, key: Key, expected: ExpectedPartition) -> bool:
    """Whether a run or a command has come to the partition since it was read, which a long range makes likely."""
    dataset = comparison.dataset
    if comparison.is_under_way(event_log.last_planner(comparison.instance, dataset.keys.served, key)):
        return True
    if mode_of(dataset.contract).by_delivery:
        return False  # A busy feed has always moved. Only a refresh shows it, so nothing newer can be undone.
    ledger, name, partition = dataset.gate.store.ledger, dataset.contract.dataset, gate_key(dataset.contract, key)
    pointer = ledger.pointer(name, partition)
    served = pointer if pointer and pointer.generation else None
    landed = ledger.last(name, Landed, partition=partition)
    return landed != expected.landed or served != (expected.served and expected.served.newest)


def _materializations(
    comparison: Comparison, key: Key, expected: ExpectedPartition
) -> Iterator[dg.AssetMaterialization]:
    dataset, keys = comparison.dataset, comparison.dataset.keys

    def shows(asset: dg.AssetKey, version: str, identity: events.Metadata | None) -> bool:
        """Whether the partition's latest materialization is this one, or a run's from after the last decision."""
        if comparison.bars[asset].versions.get(key) == version:
            return True
        # Read anew: a run may have shown it meanwhile, and an earlier version gave other data versions.
        shown = event_log.latest(comparison.instance, asset, key)
        if shown is None or identity is None:
            return False
        return identity.items() <= shown.metadata.items() or comparison.is_newer(key, shown.metadata)

    def event(asset: dg.AssetKey, version: str, metadata: events.Metadata) -> dg.AssetMaterialization:
        return dg.AssetMaterialization(asset, None, metadata, key, {event_log.VERSION_TAG: version})

    if landed := expected.landed:
        version = events.landed_version(landed)
        if not shows(keys.raw, version, events.landing_identity(landed)):
            yield event(keys.raw, version, events.landed_metadata(landed))
    if decided := expected.decided:
        version = decided.generation
        if not shows(keys.candidate, version, {"generation": version}):
            built = dataset.gate.store.ledger.last(dataset.contract.dataset, Built, subject=version)
            assert built
            yield event(keys.candidate, version, events.built_metadata(built))
    if expected.served:
        version, pointer = expected.served_version, expected.served.newest
        # The newest delivery does not tell which others have left.
        identity = None if expected.is_appended else {"generation": pointer.generation, "release": pointer.release}
        if not shows(keys.served, version, identity):
            yield event(keys.served, version, comparison.expected.served_metadata(expected, expected.how_served))


def _observe(comparison: Comparison, key: Key, expected: ExpectedPartition) -> None:
    description, metadata = comparison.expected.note(expected)
    # A partition's page merges its observations, so what an earlier one said stands until it is taken back.
    note = comparison.notes.get(key)
    earlier = event_log.values(note) if note and _STAMP_TAG in note.tags else {}
    metadata |= {label: _ENDED for label in earlier if label not in metadata and earlier[label] != _ENDED}
    served = comparison.dataset.keys.served
    comparison.writer.observe(dg.AssetObservation(served, description, metadata, key, {_STAMP_TAG: expected.stamp}))


def _make_red(comparison: Comparison, key: Key, expected: ExpectedPartition, renewed: bool, same_cause: bool) -> None:
    """Another cause replaces the failed run. Where nothing was served, the partition's page links only to that."""
    contract, served = comparison.dataset.contract, comparison.dataset.keys.served
    bar = comparison.bars[served]
    if not renewed and (comparison.is_own_failure(bar.planned.get(key)) or (key in bar.red and same_cause)):
        return
    about = subject(contract.name, gate_key(contract, key))
    _, facts = comparison.expected.note(expected)
    lines = [f"  {label}: {text}" for label, text in facts.items() if isinstance(text, str)]
    comparison.writer.turn_red(served, key, "\n".join([about, *lines]), apart=renewed)


def _clear_red(comparison: Comparison, asset: dg.AssetKey, key: Key, renewed: bool) -> None:
    bar = comparison.bars[asset]
    planner = bar.planned.get(key)
    if renewed:
        stale = comparison.still_says_failed(asset, key)
    else:
        red = key in bar.red or comparison.is_own_failure(planner)
        # The ledger knows nothing of a run that broke. The red of the steps that it broke in is its only trace.
        stale = red and (asset == comparison.dataset.keys.served or not comparison.has_broken(planner))
    if stale:
        comparison.writer.clear_red(asset, key)
