"""One contract as `raw → candidate → checks → served`, each a call to the same step of the Gate.

The checks only order and show. What keeps refused data out is `publish`, however Dagster reached it.
No IO manager is used: a step finds what its own run landed or built in that run's events.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dagster as dg
from pydantic import Field

from gate_pipeline.contract.partitions import partition_key
from gate_pipeline.errors import MissingDelivery
from gate_pipeline.operations.monitoring.status import dataset_status
from gate_pipeline.orchestration import event_log, events, status_checks
from gate_pipeline.orchestration.delivery_sensor import is_unattended, wait_until_settled
from gate_pipeline.orchestration.event_log import Target
from gate_pipeline.orchestration.failures import final_failure, gate_step, log_report, refusal
from gate_pipeline.orchestration.jobs import job_name
from gate_pipeline.orchestration.mending import mend_from_step, missing_observations
from gate_pipeline.orchestration.notes import rollback_line
from gate_pipeline.orchestration.operator_jobs import JOB_SUFFIXES
from gate_pipeline.orchestration.partitions import dagster_key, gate_key
from gate_pipeline.orchestration.screen import Dataset, expected_screen
from gate_pipeline.orchestration.specs import Specs
from gate_pipeline.records.events import Landed
from gate_pipeline.records.report import Report
from gate_pipeline.records.upkeep_events import RolledBack
from gate_pipeline.sources.paths import Data
from gate_pipeline.sources.registry import source_of, source_type
from gate_pipeline.steps.land import Request, land
from gate_pipeline.store.active_contract import activate
from gate_pipeline.store.generations import Generation
from gate_pipeline.store.landings import Landing


class DeliveryConfig(dg.Config):
    files: list[str] = Field(default=[], description="Deliver these files or folders instead of the source's.")
    correction: bool = Field(default=False, description="Label it a correction: its shifts page nobody.")


class Steps(Dataset):
    """The gate's steps for one dataset, called from Dagster."""

    @contextmanager
    def calling(self, context: dg.OpExecutionContext, last: bool = False) -> Iterator[None]:
        """Call the gate. If its answer fails the run, mend what Dagster would then show of all that the run planned."""
        partition = self._partition(context)
        try:
            with gate_step(context, self.hints, last):
                yield
        except dg.Failure as failure:
            if not failure.allow_retries:
                mend_from_step(self, context, partition, failing=True)
            raise

    @contextmanager
    def delivering(self, context: dg.OpExecutionContext) -> Iterator[None]:
        """`calling`, for the raw asset: finding nothing to land is shown as just that."""
        with self.calling(context):
            try:
                yield
            except MissingDelivery as cause:
                report = self.gate.missing(self.contract, self._partition(context), cause)
                for observation in missing_observations(self, report):
                    context.log_event(observation)
                raise refusal(context, f"Nothing was delivered.\n{self.hints.report_text(report)}") from None

    def land(self, context: dg.OpExecutionContext, data: Data, correction: bool = False) -> dg.MaterializeResult[Any]:
        partition = self._partition(context)
        with self.delivering(context):
            if data is None and source_type(self.contract).fetches:
                wait_until_settled(context, self.gate, self.contract, [partition])
            key = partition_key(self.contract, partition or None, self.gate.store.now())
            request = Request(self.contract, key, correction, named=not is_unattended(context))
            landing = land(self.gate.store, request, data)
        if landing.note:
            context.log.warning(self.hints.text(landing.note))
        version = dg.DataVersion(events.landed_version(landing.event))
        return dg.MaterializeResult(metadata=events.landed_metadata(landing.event), data_version=version)

    def build(self, context: dg.OpExecutionContext, upstream: dg.AssetKey) -> tuple[Generation, Target | None]:
        """Build the landing that this run's `upstream` asset names, or else the latest. Checks point at the target."""
        contract = self.contract
        partition = dagster_key(contract, self._partition(context))
        key = partition_key(contract, self._partition(context) or None)
        own = event_log.of_run(context.instance, context.run, upstream, partition)
        filters = {"landing": own.metadata["landing"]} if own else {}
        landed = self.gate.store.ledger.last(contract.dataset, Landed, partition=key, **filters)
        if landed is None:
            raw = self.keys.raw.to_user_string()
            raise MissingDelivery(f"Nothing is landed for this partition. Materialize {raw} too.")
        activate(self.gate.store, contract)
        generation = self.gate.build(Landing(contract, landed))
        shown = own or event_log.latest(context.instance, self.keys.candidate, partition)
        return generation, shown.target if shown and shown.metadata.get("generation") == generation.id else None

    def head(self) -> int:
        """The number of the ledger's last event."""
        return self.gate.store.ledger.head(self.contract.dataset)[0]

    def with_waiting_delivery(self, report: Report) -> Report:
        """The report, saying so if it is of an old landing while the source has newer files."""
        if not source_of(self.gate.store, self.contract).has_new(report.partition or ""):
            return report
        raw, job = self.keys.raw.to_user_string(), job_name(self.contract.dataset)
        next_step = f"materialize {raw} too, or launch the job {job}"
        waits = (
            f"a newer delivery waits at the source, and this is still landing {report.landing}. To run it, {next_step}"
        )
        reason = "; ".join(filter(None, [waits, report.reason]))
        return report.model_copy(update={"reason": reason, "next_step": next_step})

    def _partition(self, context: dg.OpExecutionContext) -> str:
        """The gate's key of the run's partition. An unpartitioned dataset may be part of a partitioned run."""
        if not self.contract.partition:
            return ""
        if context.has_partition_key_range and not context.has_partition_key:
            raise final_failure(
                context,
                f"{self.contract.name} is gated, and takes one partition a run. Give the job no backfill policy, "
                f"or run the range with the job {self.hints.prefix}_backfill.",
            )
        return gate_key(self.contract, context.partition_key if context.has_partition_key else None)


def raw_asset(steps: Steps, specs: Specs) -> dg.AssetsDefinition:
    @dg.multi_asset(name=steps.keys.raw.to_python_identifier(), specs=[specs.raw])
    def raw(context: dg.AssetExecutionContext, config: DeliveryConfig) -> dg.MaterializeResult:  # type: ignore[type-arg]
        return steps.land(context.op_execution_context, config.files or None, config.correction)

    return raw


def candidate_asset(steps: Steps, specs: Specs) -> dg.AssetsDefinition:
    @dg.multi_asset(name=steps.keys.candidate.to_python_identifier(), specs=[specs.candidate])
    def candidate(context: dg.AssetExecutionContext) -> Iterator[Any]:
        with steps.calling(context.op_execution_context):
            head = steps.head()
            generation, _ = steps.build(context.op_execution_context, steps.keys.raw)
        metadata = events.built_metadata(generation.event) | {events.LEDGER_EVENT: str(head)}
        yield dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(generation.id))

    return candidate


def audit_checks(steps: Steps, specs: Specs) -> dg.AssetChecksDefinition:
    @dg.multi_asset_check(
        name=f"{steps.keys.served.to_python_identifier()}__audit", specs=specs.checks, can_subset=False
    )
    def audit(context: dg.AssetCheckExecutionContext) -> Iterator[Any]:
        step = context.op_execution_context
        with steps.calling(step):
            head = steps.head()
            generation, target = steps.build(step, steps.keys.candidate)
            report = steps.gate.audit(generation)
            if not report.ok:
                report = steps.with_waiting_delivery(report)
            log_report(step, steps.hints, report)
            # An AssetCheckResult would attach to the partition's latest candidate, which may be another run's.
            outputs = {spec.name: spec.get_python_identifier() for spec in specs.checks}
            for evaluation in events.evaluations(
                steps.contract, steps.keys.candidate, report, target, steps.hints, blocking=True, head=head
            ):
                yield dg.Output(None, output_name=outputs[evaluation.check_name])
                yield evaluation
            if report.outcome == "blocked":
                raise refusal(step, steps.hints.report_text(report))

    return audit


def served_asset(steps: Steps, specs: Specs) -> dg.AssetsDefinition:
    contract = steps.contract
    # Steps and jobs share one namespace, and `orders_audit` is as good a name for a dataset as for a job.
    name = steps.keys.served.to_python_identifier()
    if name.endswith(JOB_SUFFIXES):
        name += "__publish"

    @dg.multi_asset(name=name, specs=[specs.served])
    def served(context: dg.AssetExecutionContext) -> Iterator[Any]:
        step = context.op_execution_context
        with steps.calling(step, last=True):
            head = steps.head()
            generation, target = steps.build(step, steps.keys.candidate)
            report = steps.gate.publish(generation)
            partition = generation.event.partition
            if report.outcome != "published":
                report = steps.with_waiting_delivery(report)
            log_report(step, steps.hints, report)
            if report.outcome == "blocked":
                # The checks were skipped, or passed before something moved: show what refused it now.
                yield from events.evaluations(
                    contract, steps.keys.candidate, report, target, steps.hints, blocking=False, head=head
                )
                raise refusal(step, steps.hints.report_text(report))
            if report.outcome == "rolled_back":
                rollback = steps.gate.store.ledger.last(contract.dataset, RolledBack, partition=partition)
                signed = [f"{rollback_line(rollback)}."] if rollback else []
                raise refusal(step, "\n".join([*signed, steps.hints.report_text(report)]))
            pointer = steps.gate.store.ledger.pointer(contract.dataset, partition)
        if report.outcome in ("published", "unchanged") and pointer and pointer.generation:
            metadata = events.served_metadata(steps.gate, contract, pointer, report.outcome)
            yield dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(events.served_version(pointer)))
        mend_from_step(steps, step, partition, failing=False)

    return served


def standing_checks(steps: Steps) -> dg.AssetChecksDefinition:
    """The served asset's checks, which run after each publication. In between, mending keeps them true."""
    specs = status_checks.status_specs(steps.keys.served, steps.contract)

    @dg.multi_asset_check(name=f"{steps.keys.served.to_python_identifier()}__standing", specs=specs, can_subset=True)
    def standing(context: dg.AssetCheckExecutionContext) -> Iterator[Any]:
        with gate_step(context.op_execution_context, steps.hints):
            status = dataset_status(steps.gate.store, steps.contract)
            checks = expected_screen(steps, status).checks
        yield from (checks[key.name] for key in context.selected_asset_check_keys)

    return standing
