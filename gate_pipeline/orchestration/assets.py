"""One contract as `raw → candidate → checks → served`, each a call to the same step of the Gate.

The checks only order and show. What keeps refused data out is `publish`, however Dagster reached it.
No IO manager is used: a step finds what its own run landed or built in that run's events.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import dagster as dg
from pydantic import Field

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import partition_key
from gate_pipeline.errors import MissingDelivery
from gate_pipeline.operations.monitoring.status import dataset_status
from gate_pipeline.orchestration import event_log, events
from gate_pipeline.orchestration.display import status_checks
from gate_pipeline.orchestration.display.expected import expected_state
from gate_pipeline.orchestration.display.partitions import missing_observations
from gate_pipeline.orchestration.display.phrases import rollback_line
from gate_pipeline.orchestration.display.refresh import refresh_from_step
from gate_pipeline.orchestration.event_log import Target
from gate_pipeline.orchestration.failures import final_failure, gate_step, log_report, refusal
from gate_pipeline.orchestration.jobs import job_name
from gate_pipeline.orchestration.keys import asset_keys
from gate_pipeline.orchestration.operator_jobs import JOB_SUFFIXES
from gate_pipeline.orchestration.partitions import dagster_key, gate_key
from gate_pipeline.orchestration.scope import Dataset
from gate_pipeline.orchestration.specs import Specs
from gate_pipeline.orchestration.unattended import is_unattended, wait_until_settled
from gate_pipeline.records.events import Landed
from gate_pipeline.records.report import Report
from gate_pipeline.records.upkeep_events import RolledBack
from gate_pipeline.sources.paths import Data
from gate_pipeline.sources.registry import source_of, source_type
from gate_pipeline.steps.land import Request, land
from gate_pipeline.steps.members import land_members, latest_landing, taking_part
from gate_pipeline.store.active_contract import activate
from gate_pipeline.store.delivery_names import require_deliveries
from gate_pipeline.store.generations import Generation
from gate_pipeline.store.landings import Landing


class DeliveryConfig(dg.Config):
    files: list[str] = Field(default=[], description="Deliver these files or folders instead of the source's.")
    correction: bool = Field(default=False, description="Label it a correction: its shifts page nobody.")
    delivery: str | None = Field(default=None, description="In modes append and merge, the one delivery's name.")


@dataclass(frozen=True)
class Steps(Dataset):
    """The gate's steps for one dataset, called from Dagster."""

    #: What this process built last. It remembers what building learned of its rows, which spares the audit scans.
    _built: list[Generation] = field(default_factory=list, repr=False, compare=False)

    @contextmanager
    def calling(self, context: dg.OpExecutionContext, last: bool = False) -> Iterator[None]:
        """Call the gate. If its answer fails the run, refresh what Dagster shows of all that the run planned."""
        partition = self._affected(context)
        try:
            with gate_step(context, self.hints, last):
                yield
        except dg.Failure as failure:
            if not failure.allow_retries:
                refresh_from_step(self, context, partition, failing=True)
            raise

    @contextmanager
    def delivering(self, context: dg.OpExecutionContext) -> Iterator[None]:
        """`calling`, for the raw asset: finding nothing to land is shown as just that."""
        with self.calling(context):
            try:
                yield
            except MissingDelivery as cause:
                report = self.gate.missing(self.contract, self._partition(context), cause)
                self._hold_siblings(context)
                for observation in missing_observations(self, report):
                    context.log_event(observation)
                raise refusal(context, f"Nothing was delivered.\n{self.hints.report_text(report)}") from None

    def land(
        self, context: dg.OpExecutionContext, data: Data, correction: bool = False, delivery: str | None = None
    ) -> dg.MaterializeResult[Any]:
        """The raw asset."""
        partition = self._partition(context)
        with self.delivering(context):
            if delivery is not None:
                require_deliveries(self.contract)
            if data is None and source_type(self.contract).fetches:
                wait_until_settled(context, self.gate, self.contract, [partition])
            key = partition_key(self.contract, partition or None, self.gate.store.now())
            request = Request(self.contract, key, correction, named=not is_unattended(context))
            landing = land(self.gate.store, request, data)
            in_run = {key.path[-1] for key in context.job_def.asset_layer.executable_asset_keys}
            self._land_siblings(context, lambda sibling: asset_keys(sibling).raw.path[-1] not in in_run)
        if landing.note:
            context.log.warning(self.hints.text(landing.note))
        version = dg.DataVersion(events.landed_version(landing.event))
        return dg.MaterializeResult(metadata=events.landed_metadata(landing.event), data_version=version)

    def _land_siblings(self, context: dg.OpExecutionContext, wanted: Callable[[str], bool]) -> list[Contract]:
        """Land the wanted members of the release group from their sources. Returns all the other members."""
        siblings = self.gate.members(self.contract)[1:]
        chosen = [sibling for sibling in siblings if wanted(sibling.dataset)]
        key = self._partition(context)
        for sibling in chosen:
            wait_until_settled(context, self.gate, sibling, [key])
        land_members(self.gate.store, chosen, key, named=not is_unattended(context))
        return siblings

    def _hold_siblings(self, context: dg.OpExecutionContext) -> None:
        """Record that this missing member holds its group. Dagster skips the steps that would say so."""
        steps: Any = context.run.run_config.get("ops", {})
        given = {name.rpartition("__")[2] for name, step in steps.items() if step.get("config", {}).get("files")}
        for sibling in self._land_siblings(context, lambda sibling: asset_keys(sibling).raw.path[-1] not in given):
            if landing := latest_landing(self.gate.store, sibling, self._partition(context), {}):
                self.gate.audit(self.gate.build(taking_part(self.gate.store, landing)))
                return

    def candidate(self, context: dg.OpExecutionContext) -> dg.MaterializeResult[Any]:
        """The candidate asset."""
        with self.calling(context):
            head = self.head()
            generation, _ = self._build(context, self.keys.raw)
        metadata = events.built_metadata(generation.event) | {events.LEDGER_EVENT: str(head)}
        return dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(generation.id))

    def audit(self, context: dg.OpExecutionContext, outputs: Mapping[str, str]) -> Iterator[Any]:
        """The candidate's checks. `outputs` has the name of each one's output."""
        with self.calling(context):
            head = self.head()
            generation, target = self._build(context, self.keys.candidate)
            report = self.gate.audit(generation)
            if not report.ok:
                report = self._with_waiting_delivery(report)
            log_report(context, self.hints, report)
            # An AssetCheckResult would attach to the partition's latest candidate, which may be another run's.
            for evaluation in events.evaluations(
                self.contract, self.keys.candidate, report, target, self.hints, blocking=True, head=head
            ):
                yield dg.Output(None, output_name=outputs[evaluation.check_name])
                yield evaluation
            if report.outcome == "blocked":
                raise refusal(context, self.hints.report_text(report))

    def publish(self, context: dg.OpExecutionContext) -> Iterator[Any]:
        """The served asset."""
        contract, ledger = self.contract, self.gate.store.ledger
        with self.calling(context, last=True):
            head = self.head()
            generation, target = self._build(context, self.keys.candidate)
            self._built.clear()
            report = self.gate.publish(generation)
            partition = generation.event.partition
            if report.outcome != "published":
                report = self._with_waiting_delivery(report)
            log_report(context, self.hints, report)
            if report.outcome == "blocked":
                # The checks were skipped, or passed before something moved: show what refused it now.
                yield from events.evaluations(
                    contract, self.keys.candidate, report, target, self.hints, blocking=False, head=head
                )
                raise refusal(context, self.hints.report_text(report))
            if report.outcome == "rolled_back":
                rollback = ledger.last(contract.dataset, RolledBack, partition=partition)
                signed = [f"{rollback_line(rollback)}."] if rollback else []
                raise refusal(context, "\n".join([*signed, self.hints.report_text(report)]))
            pointer = ledger.pointer(contract.dataset, partition)
        if report.outcome in ("published", "unchanged") and pointer and pointer.generation:
            metadata = events.served_metadata(self.gate, contract, pointer, report.outcome)
            yield dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(events.served_version(pointer)))
        refresh_from_step(self, context, partition, failing=False)

    def _build(self, context: dg.OpExecutionContext, upstream: dg.AssetKey) -> tuple[Generation, Target | None]:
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
        landing = Landing(contract, landed)
        generation = self.gate.build(taking_part(self.gate.store, landing) if contract.release_group else landing)
        generation = next((each for each in self._built if each.event == generation.event), generation)
        self._built[:] = [generation]
        shown = own or event_log.latest(context.instance, self.keys.candidate, partition)
        return generation, shown.target if shown and shown.metadata.get("generation") == generation.id else None

    def head(self) -> int:
        """The number of the ledger's last event."""
        return self.gate.store.ledger.head(self.contract.dataset)[0]

    def _with_waiting_delivery(self, report: Report) -> Report:
        """The report, saying so if it is of an old landing while the source has newer files."""
        source = source_of(self.gate.store, self.contract)
        if not (source.sees_changes and source.has_new(report.partition or "")):
            return report
        raw, job = self.keys.raw.to_user_string(), job_name(self.contract.dataset)
        next_step = f"materialize {raw} too, or launch the job {job}"
        waits = (
            f"a newer delivery waits at the source, and this is still landing {report.landing}. To run it, {next_step}"
        )
        reason = "; ".join(filter(None, [waits, report.reason]))
        return report.model_copy(update={"reason": reason, "next_step": next_step})

    def _affected(self, context: dg.OpExecutionContext) -> str | None:
        """The partition that a run can change, or None for any."""
        return self._partition(context)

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
        return steps.land(context.op_execution_context, config.files or None, config.correction, config.delivery)

    return raw


def candidate_asset(steps: Steps, specs: Specs) -> dg.AssetsDefinition:
    @dg.multi_asset(name=steps.keys.candidate.to_python_identifier(), specs=[specs.candidate])
    def candidate(context: dg.AssetExecutionContext) -> Iterator[Any]:
        yield steps.candidate(context.op_execution_context)

    return candidate


def audit_checks(steps: Steps, specs: Specs) -> dg.AssetChecksDefinition:
    @dg.multi_asset_check(
        name=f"{steps.keys.served.to_python_identifier()}__audit", specs=specs.checks, can_subset=False
    )
    def audit(context: dg.AssetCheckExecutionContext) -> Iterator[Any]:
        outputs = {spec.name: spec.get_python_identifier() for spec in specs.checks}
        yield from steps.audit(context.op_execution_context, outputs)

    return audit


def served_asset(steps: Steps, specs: Specs) -> dg.AssetsDefinition:
    # Steps and jobs share one namespace, and `orders_audit` is as good a name for a dataset as for a job.
    name = steps.keys.served.to_python_identifier()
    if name.endswith(JOB_SUFFIXES):
        name += "__publish"

    @dg.multi_asset(name=name, specs=[specs.served])
    def served(context: dg.AssetExecutionContext) -> Iterator[Any]:
        yield from steps.publish(context.op_execution_context)

    return served


def served_checks(steps: Steps) -> dg.AssetChecksDefinition:
    """The served asset's checks, which run after each publication. In between, the watch sensor keeps them true."""
    specs = status_checks.status_specs(steps.keys.served, steps.contract)

    @dg.multi_asset_check(name=f"{steps.keys.served.to_python_identifier()}__standing", specs=specs, can_subset=True)
    def standing(context: dg.AssetCheckExecutionContext) -> Iterator[Any]:
        with gate_step(context.op_execution_context, steps.hints):
            status = dataset_status(steps.gate.store, steps.contract)
            checks = expected_state(steps, status).checks
        yield from (checks[key.name] for key in context.selected_asset_check_keys)

    return standing
