"""One contract as `raw → candidate → checks → served`, each a call to the same step of the Gate.

The checks only order and show. What keeps refused data out is `publish`, however Dagster reached it.
No IO manager is used: a step finds what its own run landed or built in that run's events.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import dagster as dg
from pydantic import Field

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import partition_key
from gate_pipeline.errors import MissingDelivery
from gate_pipeline.gate import Gate
from gate_pipeline.orchestration import events, materializations
from gate_pipeline.orchestration.delivery_sensor import await_settled
from gate_pipeline.orchestration.scope import judged, step
from gate_pipeline.orchestration.specs import Specs
from gate_pipeline.records.events import Landed
from gate_pipeline.records.report import Report
from gate_pipeline.reports.text import report_text
from gate_pipeline.sources.paths import Data
from gate_pipeline.sources.registry import source_type
from gate_pipeline.store.active_contract import activate
from gate_pipeline.store.generations import Generation
from gate_pipeline.store.landings import Landing


class DeliveryConfig(dg.Config):
    files: list[str] = Field(default=[], description="Deliver these files or folders instead of the source's.")
    correction: bool = Field(default=False, description="Label it a correction: its shifts page nobody.")


def partition_of(context: dg.AssetExecutionContext | dg.OpExecutionContext) -> str | None:
    return context.partition_key if context.has_partition_key else None


@dataclass(frozen=True)
class Steps:
    gate: Gate
    contract: Contract

    def land(
        self, context: dg.AssetExecutionContext, data: Data, correction: bool = False
    ) -> dg.MaterializeResult[Any]:
        with step(context.op_execution_context):
            if data is None and source_type(self.contract).fetches:
                await_settled(context.op_execution_context, self.gate, self.contract, [partition_of(context) or ""])
            try:
                landing = self.gate.land(self.contract, partition_of(context), data, correction=correction)
            except MissingDelivery as cause:
                report = self.gate.missing(self.contract, partition_of(context) or "", cause)
                raise MissingDelivery(report_text(report)) from None
        version = dg.DataVersion(f"landing-{landing.number}")
        return dg.MaterializeResult(metadata=events.landed_metadata(landing.event), data_version=version)

    def generation(
        self, context: dg.OpExecutionContext, after: str
    ) -> tuple[Generation, materializations.Target | None]:
        """The generation of the landing that this run's step `after` handed on, or else of the latest."""
        gate, contract, partition = self.gate, self.contract, partition_of(context)
        key = partition_key(contract, partition)
        own = materializations.handed(context.instance, context.run, after, partition)
        number = {"landing": own.metadata["landing"]} if own else {}
        landed = gate.store.ledger.last(contract.dataset, Landed, partition=key, **number)
        if landed is None:
            raise MissingDelivery(f"Nothing is landed for this partition. Materialize {events.raw_key(contract)} too.")
        activate(gate.store, contract)
        generation = gate.build(Landing(contract, landed))
        shown = own or materializations.latest(context.instance, events.candidate_key(contract), partition)
        return generation, shown.target if shown and shown.metadata.get("generation") == generation.id else None


def raw_asset(steps: Steps, specs: Specs) -> dg.AssetsDefinition:
    @dg.multi_asset(name=events.raw_key(steps.contract), specs=[specs.raw])
    def raw(context: dg.AssetExecutionContext, config: DeliveryConfig) -> dg.MaterializeResult:  # type: ignore[type-arg]
        return steps.land(context, config.files or None, config.correction)

    return raw


def candidate_asset(steps: Steps, specs: Specs) -> dg.AssetsDefinition:
    @dg.multi_asset(name=events.candidate_key(steps.contract), specs=[specs.candidate])
    def candidate(context: dg.AssetExecutionContext) -> Iterator[Any]:
        with step(context.op_execution_context):
            generation, _ = steps.generation(context.op_execution_context, events.raw_key(steps.contract))
        metadata = events.built_metadata(generation.event)
        yield dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(generation.id))

    return candidate


def checks(steps: Steps, specs: Specs) -> dg.AssetChecksDefinition:
    @dg.multi_asset_check(name=f"{steps.contract.dataset}__audit", specs=specs.checks, can_subset=False)
    def audit(context: dg.AssetCheckExecutionContext) -> Iterator[Any]:
        with step(context.op_execution_context):
            generation, target = steps.generation(context.op_execution_context, events.candidate_key(steps.contract))
            report = steps.gate.audit(generation)
        _log(context.log, report)
        # An AssetCheckResult would attach to the partition's latest candidate, which may be another run's.
        outputs = {spec.name: spec.get_python_identifier() for spec in specs.checks}
        for evaluation in events.evaluations(steps.contract, report, target, blocking=True):
            yield dg.Output(None, output_name=outputs[evaluation.check_name])
            yield evaluation
        if report.outcome == "blocked":
            judged(context.op_execution_context)
            raise _refusal(report)

    return audit


def served_asset(steps: Steps, specs: Specs, job_endings: tuple[str, ...] = ()) -> dg.AssetsDefinition:
    # Steps and jobs share one namespace, and `orders_audit` is as good a name for a dataset as for a job.
    name = steps.contract.dataset + "__publish" * steps.contract.dataset.endswith(job_endings)

    @dg.multi_asset(name=name, specs=[specs.served])
    def served(context: dg.AssetExecutionContext) -> Iterator[Any]:
        gate, contract = steps.gate, steps.contract
        with step(context.op_execution_context, last=True):
            generation, target = steps.generation(context.op_execution_context, events.candidate_key(contract))
            report = gate.publish(generation)
        _log(context.log, report)
        if report.outcome == "blocked":
            # The checks were skipped, or passed before something moved: show what refused it now.
            yield from events.evaluations(contract, report, target, blocking=False)
            raise _refusal(report)
        if report.outcome in ("published", "unchanged"):
            metadata = events.served_metadata(gate, contract, report)
            yield dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(generation.id))

    return served


def _log(log: dg.DagsterLogManager, report: Report) -> None:
    (log.info if report.ok else log.warning)(report_text(report))


def _refusal(report: Report) -> dg.Failure:
    return dg.Failure(report_text(report), allow_retries=False)
