"""Work that did not pass through a dataset's own assets, as the events that they would have left."""

from collections.abc import Iterator

import dagster as dg

from gate_pipeline.contract.model import Contract
from gate_pipeline.orchestration import events, materializations
from gate_pipeline.orchestration.partitions import dagster_key
from gate_pipeline.orchestration.scope import Scope
from gate_pipeline.records.report import Report
from gate_pipeline.records.upkeep_events import RolledBack
from gate_pipeline.reports.wording import printable
from gate_pipeline.store import generations

Event = dg.AssetMaterialization | dg.AssetCheckEvaluation | dg.AssetObservation


def report_events(scope: Scope, instance: dg.DagsterInstance, contract: Contract, report: Report) -> Iterator[Event]:
    """A report as events. Store each before asking for the next: the checks point at the candidate's."""
    gate = scope.gate
    keys = scope.asset_keys(contract.dataset)
    generation = generations.find_by_id(gate.store, contract, report.generation) if report.generation else None
    if generation is None:
        return
    partition = dagster_key(contract, report.partition)
    candidate = keys.candidate
    shown = materializations.latest(instance, candidate, partition)
    if shown is None or shown.metadata.get("generation") != generation.id:
        landed = events.landed_metadata(generation.landing.event)
        yield dg.AssetMaterialization(keys.raw, metadata=landed, partition=partition)
        yield dg.AssetMaterialization(candidate, metadata=events.built_metadata(generation.event), partition=partition)
        shown = materializations.latest(instance, candidate, partition)
    elif report.outcome == "unchanged":
        served = materializations.latest(instance, keys.served, partition)
        if served and served.metadata.get("attempt") == report.attempt:
            return
    yield from events.evaluations(contract, candidate, report, shown.target if shown else None, blocking=False)
    if report.outcome in ("published", "unchanged") and report.serving and report.serving.generation == generation.id:
        metadata = events.served_metadata(gate, contract, report)
        yield dg.AssetMaterialization(keys.served, metadata=metadata, partition=partition)


def rollback_events(
    scope: Scope, instance: dg.DagsterInstance, contract: Contract, event: RolledBack
) -> Iterator[Event]:
    """A rollback as events, once. Dagster cannot unmaterialize a partition, so an emptied one is only observed."""
    gate = scope.gate
    dataset = contract.dataset
    asset = scope.asset_keys(dataset).served
    metadata: events.Metadata = {"outcome": "rolled back" if event.restored else "withdrawn", "release": event.release}
    metadata |= {"generation": event.restored, "owner": event.owner, "reason": printable(event.reason)}
    seen = instance.fetch_observations(asset, limit=100).records
    releases = (record.asset_observation.metadata.get("release") for record in seen if record.asset_observation)
    if dg.MetadataValue.int(event.release) in releases:
        return
    # The target may be an earlier snapshot, or have been replaced since.
    for pointer in gate.store.ledger.served(dataset):
        if (pointer.release, pointer.generation) == (event.release, event.restored):
            table = {"attempt": pointer.attempt, **events.table_metadata(gate, contract, pointer.rows)}
            yield dg.AssetMaterialization(
                asset, metadata=metadata | table, partition=dagster_key(contract, pointer.partition)
            )
    yield dg.AssetObservation(asset, metadata=metadata, partition=dagster_key(contract, event.partition))
