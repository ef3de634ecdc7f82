"""Work that did not pass through a dataset's own assets, as the events that they would have left."""

from collections.abc import Iterator

import dagster as dg

from gate_pipeline.audit.report import Report
from gate_pipeline.contract.model import Contract
from gate_pipeline.gate import Gate
from gate_pipeline.ledger import generations
from gate_pipeline.orchestration import binding, events

Event = dg.AssetMaterialization | dg.AssetCheckEvaluation | dg.AssetObservation


def mirrored(gate: Gate, instance: dg.DagsterInstance, contract: Contract, report: Report) -> Iterator[Event]:
    """Each event must be stored before the next is asked for: the checks point at the candidate's."""
    generation = generations.recorded(gate.store, contract, report.generation) if report.generation else None
    if generation is None:
        return
    partition, candidate = report.partition, events.candidate_key(contract)
    shown = binding.latest(instance, candidate, partition)
    if shown is None or shown.metadata.get("generation") != generation.id:
        landed = events.landed_metadata(generation.landing.event)
        yield dg.AssetMaterialization(events.raw_key(contract), metadata=landed, partition=partition)
        yield dg.AssetMaterialization(candidate, metadata=events.built_metadata(generation.event), partition=partition)
        shown = binding.latest(instance, candidate, partition)
    elif report.outcome == "unchanged" and _shows_served(instance, contract, report):
        return
    yield from events.evaluations(contract, report, shown.target if shown else None, blocking=False)
    if report.outcome in ("published", "unchanged") and report.serving and report.serving.generation == generation.id:
        metadata = events.served_metadata(gate, contract, report)
        yield dg.AssetMaterialization(contract.dataset, metadata=metadata, partition=partition)


def _shows_served(instance: dg.DagsterInstance, contract: Contract, report: Report) -> bool:
    shown = binding.latest(instance, contract.dataset, report.partition)
    return shown is not None and shown.metadata.get("attempt") == report.attempt
