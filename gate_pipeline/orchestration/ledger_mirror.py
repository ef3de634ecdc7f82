"""Work that did not pass through a dataset's own assets, as the events that they would have left."""

from collections.abc import Iterator

import dagster as dg

from gate_pipeline.contract.model import Contract
from gate_pipeline.gate import Gate
from gate_pipeline.orchestration import events, materializations
from gate_pipeline.records.report import Report
from gate_pipeline.records.upkeep_events import RolledBack
from gate_pipeline.reports.wording import printable
from gate_pipeline.store import generations

Event = dg.AssetMaterialization | dg.AssetCheckEvaluation | dg.AssetObservation


def report_events(gate: Gate, instance: dg.DagsterInstance, contract: Contract, report: Report) -> Iterator[Event]:
    """A report as events. Store each before asking for the next: the checks point at the candidate's."""
    generation = generations.find_by_id(gate.store, contract, report.generation) if report.generation else None
    if generation is None:
        return
    partition = report.partition
    candidate = events.candidate_key(contract)
    shown = materializations.latest(instance, candidate, partition)
    if shown is None or shown.metadata.get("generation") != generation.id:
        landed = events.landed_metadata(generation.landing.event)
        yield dg.AssetMaterialization(events.raw_key(contract), metadata=landed, partition=partition)
        yield dg.AssetMaterialization(candidate, metadata=events.built_metadata(generation.event), partition=partition)
        shown = materializations.latest(instance, candidate, partition)
    elif report.outcome == "unchanged":
        served = materializations.latest(instance, contract.dataset, partition)
        if served and served.metadata.get("attempt") == report.attempt:
            return
    yield from events.evaluations(contract, report, shown.target if shown else None, blocking=False)
    if report.outcome in ("published", "unchanged") and report.serving and report.serving.generation == generation.id:
        metadata = events.served_metadata(gate, contract, report)
        yield dg.AssetMaterialization(contract.dataset, metadata=metadata, partition=partition)


def rollback_events(gate: Gate, instance: dg.DagsterInstance, contract: Contract, event: RolledBack) -> Iterator[Event]:
    """A rollback as events, once. Dagster cannot unmaterialize a partition, so an emptied one is only observed."""
    dataset = contract.dataset
    metadata: events.Metadata = {"outcome": "rolled back" if event.restored else "withdrawn", "release": event.release}
    metadata |= {"generation": event.restored, "owner": event.owner, "reason": printable(event.reason)}
    seen = instance.fetch_observations(dg.AssetKey(dataset), limit=100).records
    releases = (record.asset_observation.metadata.get("release") for record in seen if record.asset_observation)
    if dg.MetadataValue.int(event.release) in releases:
        return
    # The target may be an earlier snapshot, or have been replaced since.
    for pointer in gate.store.ledger.served(dataset):
        if (pointer.release, pointer.generation) == (event.release, event.restored):
            table = {"attempt": pointer.attempt, **events.table_metadata(gate, contract, pointer.rows)}
            yield dg.AssetMaterialization(dataset, metadata=metadata | table, partition=pointer.partition or None)
    yield dg.AssetObservation(dataset, metadata=metadata, partition=event.partition or None)
