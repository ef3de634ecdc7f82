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
from gate_pipeline.orchestration.delivery_sensor import is_unattended, wait_until_settled
from gate_pipeline.orchestration.failures import final_failure
from gate_pipeline.orchestration.keys import AssetKeys
from gate_pipeline.orchestration.materializations import Target
from gate_pipeline.orchestration.operator_jobs import JOB_SUFFIXES
from gate_pipeline.orchestration.partitions import gate_key
from gate_pipeline.orchestration.scope import gate_step, log_report, mark_judged
from gate_pipeline.orchestration.specs import Specs
from gate_pipeline.records.events import Landed
from gate_pipeline.reports.text import report_text
from gate_pipeline.sources.paths import Data
from gate_pipeline.sources.registry import source_type
from gate_pipeline.steps.land import Request, land
from gate_pipeline.store.active_contract import activate
from gate_pipeline.store.generations import Generation
from gate_pipeline.store.landings import Landing


class DeliveryConfig(dg.Config):
    files: list[str] = Field(default=[], description="Deliver these files or folders instead of the source's.")
    correction: bool = Field(default=False, description="Label it a correction: its shifts page nobody.")


@dataclass(frozen=True)
class Steps:
    """The gate's steps for one dataset, called from Dagster."""

    gate: Gate
    contract: Contract
    keys: AssetKeys

    def land(self, context: dg.OpExecutionContext, data: Data, correction: bool = False) -> dg.MaterializeResult[Any]:
        partition = gate_key(self.contract, context.partition_key if context.has_partition_key else None)
        with gate_step(context):
            if data is None and source_type(self.contract).fetches:
                wait_until_settled(context, self.gate, self.contract, [partition])
            try:
                key = partition_key(self.contract, partition or None, self.gate.store.now())
                request = Request(self.contract, key, correction, named=not is_unattended(context))
                landing = land(self.gate.store, request, data)
            except MissingDelivery as cause:
                raise MissingDelivery(report_text(self.gate.missing(self.contract, partition, cause))) from None
        if landing.note:
            context.log.warning(landing.note)
        version = dg.DataVersion(f"landing-{landing.number}")
        return dg.MaterializeResult(metadata=events.landed_metadata(landing.event), data_version=version)

    def build(self, context: dg.OpExecutionContext, upstream: dg.AssetKey) -> tuple[Generation, Target | None]:
        """Build the landing that this run's `upstream` asset names, or else the latest. Checks point at the target."""
        contract = self.contract
        partition = context.partition_key if context.has_partition_key else None
        key = partition_key(contract, gate_key(contract, partition) or None)
        own = materializations.of_run(context.instance, context.run, upstream, partition)
        filters = {"landing": own.metadata["landing"]} if own else {}
        landed = self.gate.store.ledger.last(contract.dataset, Landed, partition=key, **filters)
        if landed is None:
            raw = self.keys.raw.to_user_string()
            raise MissingDelivery(f"Nothing is landed for this partition. Materialize {raw} too.")
        activate(self.gate.store, contract)
        generation = self.gate.build(Landing(contract, landed))
        shown = own or materializations.latest(context.instance, self.keys.candidate, partition)
        return generation, shown.target if shown and shown.metadata.get("generation") == generation.id else None


def raw_asset(steps: Steps, specs: Specs) -> dg.AssetsDefinition:
    @dg.multi_asset(name=f"{steps.contract.dataset}_raw", specs=[specs.raw])
    def raw(context: dg.AssetExecutionContext, config: DeliveryConfig) -> dg.MaterializeResult:  # type: ignore[type-arg]
        return steps.land(context.op_execution_context, config.files or None, config.correction)

    return raw


def candidate_asset(steps: Steps, specs: Specs) -> dg.AssetsDefinition:
    @dg.multi_asset(name=f"{steps.contract.dataset}_candidate", specs=[specs.candidate])
    def candidate(context: dg.AssetExecutionContext) -> Iterator[Any]:
        with gate_step(context):
            generation, _ = steps.build(context.op_execution_context, steps.keys.raw)
        metadata = events.built_metadata(generation.event)
        yield dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(generation.id))

    return candidate


def audit_checks(steps: Steps, specs: Specs) -> dg.AssetChecksDefinition:
    @dg.multi_asset_check(name=f"{steps.contract.dataset}__audit", specs=specs.checks, can_subset=False)
    def audit(context: dg.AssetCheckExecutionContext) -> Iterator[Any]:
        with gate_step(context):
            generation, target = steps.build(context.op_execution_context, steps.keys.candidate)
            report = steps.gate.audit(generation)
        log_report(context, report)
        # An AssetCheckResult would attach to the partition's latest candidate, which may be another run's.
        outputs = {spec.name: spec.get_python_identifier() for spec in specs.checks}
        for evaluation in events.evaluations(steps.contract, steps.keys.candidate, report, target, blocking=True):
            yield dg.Output(None, output_name=outputs[evaluation.check_name])
            yield evaluation
        if report.outcome == "blocked":
            mark_judged(context)
            raise final_failure(context, report_text(report))

    return audit


def served_asset(steps: Steps, specs: Specs) -> dg.AssetsDefinition:
    contract = steps.contract
    # Steps and jobs share one namespace, and `orders_audit` is as good a name for a dataset as for a job.
    name = f"{contract.dataset}__publish" if contract.dataset.endswith(JOB_SUFFIXES) else contract.dataset

    @dg.multi_asset(name=name, specs=[specs.served])
    def served(context: dg.AssetExecutionContext) -> Iterator[Any]:
        with gate_step(context, last=True):
            generation, target = steps.build(context.op_execution_context, steps.keys.candidate)
            report = steps.gate.publish(generation)
        log_report(context, report)
        if report.outcome == "blocked":
            # The checks were skipped, or passed before something moved: show what refused it now.
            yield from events.evaluations(contract, steps.keys.candidate, report, target, blocking=False)
            raise final_failure(context, report_text(report))
        if report.outcome in ("published", "unchanged"):
            metadata = events.served_metadata(steps.gate, contract, report)
            yield dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(generation.id))

    return served
