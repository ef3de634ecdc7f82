"""What an operator does from the launchpad. Each job calls the same function as the command of its name."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, get_type_hints

import dagster as dg
from pydantic import Field

from gate_pipeline import operations
from gate_pipeline.catalog.loader import load_contract
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import partition_key, partitioning_of, sorted_keys
from gate_pipeline.contract.units import shown_name, unit_label
from gate_pipeline.errors import GateError, UsageError, translate_os_errors
from gate_pipeline.gate import Gate
from gate_pipeline.operations import ranges
from gate_pipeline.operations.deliveries import run_offers
from gate_pipeline.orchestration.display.partitions import missing_observations
from gate_pipeline.orchestration.display.refresh import refresh_from_step
from gate_pipeline.orchestration.failures import conclude, final_failure, gate_step
from gate_pipeline.orchestration.jobs import job_name
from gate_pipeline.orchestration.partitions import dagster_key
from gate_pipeline.orchestration.scope import DATASET_TAG, Dataset, Scope
from gate_pipeline.orchestration.unattended import (
    PULL_TAG,
    REQUEST_TAG,
    is_unattended,
    wait_until_settled,
    without_settling,
)
from gate_pipeline.orchestration.upkeep_jobs import compact, erase, gc, verify
from gate_pipeline.records.report import Report
from gate_pipeline.reports import upkeep
from gate_pipeline.reports.markdown import escape
from gate_pipeline.reports.text import verdict_line
from gate_pipeline.sources import deliveries, offers
from gate_pipeline.sources.deliveries import Offer
from gate_pipeline.steps import land
from gate_pipeline.store.delivery_names import require_deliveries

Action = Callable[[Scope, Any, dg.OpExecutionContext], Iterator[Any] | None]


def operator_jobs(scope: Scope) -> dict[str, dg.JobDefinition]:
    """A job for each action, named for the function and described by its docstring."""
    return {action.__name__: _job(scope, action) for action in _ACTIONS}


def _job(scope: Scope, action: Action) -> dg.JobDefinition:
    name = f"{scope.prefix}_{action.__name__}"
    config = get_type_hints(action)["config"]
    schema = config.to_fields_dict()

    @dg.op(name=f"{name}_op", config_schema=schema, out=dg.Out(dg.Nothing), description=action.__doc__)
    def act(context: dg.OpExecutionContext) -> Iterator[Any]:
        before = _heads(scope)
        try:
            with gate_step(context, scope.hints, last=True):
                yield from action(scope, config(**context.op_config), context) or ()
        except dg.Failure as failure:
            _show_changes(scope, context, before, failing=not failure.allow_retries)
            raise
        _show_changes(scope, context, before, failing=False)
        yield dg.Output(None)

    # Mapped, so that the launchpad asks for the fields alone and not for `ops: name: config:` around them.
    flat = dg.ConfigMapping(lambda given: {"ops": {act.name: {"config": given}}}, schema)

    @dg.job(name=name, description=action.__doc__, config=flat, executor_def=dg.in_process_executor)
    def job() -> None:
        act()

    return job


def _heads(scope: Scope) -> dict[str, int]:
    """The number of each dataset's last event. With the ledger out of reach, the action itself will say so."""
    with suppress(GateError, OSError):
        return {name: scope.gate.store.ledger.head(name)[0] for name in scope.contracts}
    return {}


def _show_changes(scope: Scope, context: dg.OpExecutionContext, before: dict[str, int], failing: bool) -> None:
    """Show the datasets whose ledgers have moved, without waiting for the watch sensor."""
    for name, head in _heads(scope).items():
        if head != before.get(name):
            refresh_from_step(Dataset.of(scope, scope.contracts[name]), context, None, failing)


class DatasetConfig(dg.Config):
    dataset: str = Field(description="The name in its contract.")


class DeliveryName(dg.Config):
    delivery: str | None = Field(default=None, description="In modes append and merge, the delivery's name.")


class RangeConfig(dg.Config):
    first: str | None = Field(default=None, description="The first partition of a range, like '2026-10-01'.")
    last: str | None = Field(default=None, description="The last partition of a range.")
    by: dict[str, list[str]] = Field(default={}, description="Only these values of partition.by: {region: [eu]}.")


class SignedConfig(dg.Config):
    owner: str = Field(description="Who answers for this. It is recorded in the ledger.")
    reason: str = Field(description="Why. It is recorded in the ledger.")


class BackfillConfig(DatasetConfig, RangeConfig):
    partitions: list[str] = Field(default=[], description="These partitions, instead of a range.")
    deliveries: list[str] = Field(default=[], description="In modes append and merge: these deliveries.")
    quarantined: bool = Field(default=False, description="Only the partitions or deliveries that are refused.")
    atomic: bool = Field(default=False, description="Publish all of them in one commit, or none.")
    correction: bool = Field(default=False, description="Label it a correction: its shifts page nobody.")
    split: list[str] = Field(default=[], description="Historic files to divide among partitions by partition.column.")


def backfill(scope: Scope, config: BackfillConfig, context: dg.OpExecutionContext) -> Iterator[Any]:
    """Run many partitions or deliveries in one run, each with its own result. By default, all that are new."""
    contract = scope.contract(config.dataset)
    reports = []
    context.instance.add_run_tags(context.run.run_id, {DATASET_TAG: contract.dataset})
    by_delivery = mode_of(contract).by_delivery
    if not by_delivery:
        for member in scope.gate.members(contract):
            wait_until_settled(context, scope.gate, member, config.partitions or [""])
    for report in _run_selection(context, scope.gate, contract, config):
        reports.append(report)
        if report.outcome == "missing" and not report.delivery:
            yield from missing_observations(Dataset.of(scope, contract), report)
    conclude(context, scope.hints, reports, f"{'deliveries' if by_delivery else 'partitions'} were not published")


def _run_selection(
    context: dg.OpExecutionContext, gate: Gate, contract: Contract, config: BackfillConfig
) -> Iterable[Report]:
    named = not is_unattended(context)
    first, last, atomic, correction = config.first, config.last, config.atomic, config.correction
    selections = [config.partitions, config.deliveries, config.split, config.quarantined]
    if sum(map(bool, selections)) > 1 or ((config.partitions or config.deliveries) and (first or last)):
        raise UsageError(
            "Give one selection: partitions; deliveries; or split or quarantined, each with a range if you like."
        )
    # With no delivery to name, the sensor asks for what follows a run: a rebuild, or a due partition's audit.
    if config.deliveries or (REQUEST_TAG in context.run.tags and mode_of(contract).by_delivery):
        require_deliveries(contract)
        chosen = without_settling(context, contract, _offers_shown_as(gate, contract, config.deliveries))
        if PULL_TAG in context.run.tags:
            chosen += land.pull(gate.store, contract)
        return run_offers(gate, contract, chosen, atomic, correction, named)
    if config.split:
        return operations.split(
            gate, contract, config.split, first, last, atomic=atomic, correction=correction, by=config.by
        )
    if config.partitions:
        keys = sorted_keys({partition_key(contract, key, gate.store.now(), config.by) for key in config.partitions})
        return ranges.run_partitions(gate, contract, keys, atomic, correction, named)
    return ranges.iter_backfill(gate, contract, first, last, config.quarantined, atomic, correction, config.by)


@translate_os_errors()
def _offers_shown_as(gate: Gate, contract: Contract, names: list[str]) -> list[Offer]:
    # The ledger cannot unmask a name that has yet to land.
    listed = deliveries.at_source(contract, gate.store.now()) if any("#" in name for name in names) else []
    unmasked = {shown_name(offer.name): offer.name for offer in listed}
    return offers.named(gate.store, contract, (unmasked.get(name, name) for name in names))


class AcknowledgeConfig(DatasetConfig, DeliveryName):
    partition: str | None = Field(default=None, description="The refused partition, like '2026-10-03'.")
    owner: str = Field(description="Who has seen it. It is recorded in the ledger.")
    false_rejection: bool = Field(default=False, description="The data was right and the gate was wrong.")
    reason: str | None = Field(default=None, description="A note for whoever looks next.")


def acknowledge(scope: Scope, config: AcknowledgeConfig, context: dg.OpExecutionContext) -> None:
    """Record that the producer has seen a refusal, or that the gate was wrong. It publishes nothing."""
    context.log.info(operations.acknowledge(scope.gate, **config.model_dump()).describe())


class WaiveConfig(DatasetConfig, DeliveryName, RangeConfig, SignedConfig):
    partition: str | None = Field(default=None, description="The blocked partition, like '2026-10-03'.")
    rule: str = Field(description="The id of a waivable rule, like country.enum.")
    expires: str = Field(description="A time, or a date like '2026-10-08' to last through that day.")
    where: str | None = Field(default=None, description="Cover only the rows that meet this SQL condition.")
    generation: str | None = Field(default=None, description="Default: the blocked one.")


def waive(scope: Scope, config: WaiveConfig, context: dg.OpExecutionContext) -> None:
    """Accept one rule's failure on a blocked generation, until it expires. The next run publishes it."""
    given = config.model_dump(exclude={"dataset"})
    for waiver in operations.waive(scope.gate, scope.contract(config.dataset), **given):
        context.log.info(f"{unit_label(waiver.partition)} {waiver.describe()}".strip())


class AmendConfig(DatasetConfig, SignedConfig):
    file: str = Field(description="The corrected export of failing rows, where the run can read it.")
    partition: str | None = Field(default=None, description="Refuse the file if it has rows of another partition.")


def amend(scope: Scope, config: AmendConfig, context: dg.OpExecutionContext) -> None:
    """Take back exported rows, corrected. They replace the delivered ones, and pass the gate like any others."""
    contract = scope.contract(config.dataset)
    context.instance.add_run_tags(context.run.run_id, {DATASET_TAG: contract.dataset})
    reports = operations.amend(scope.gate, contract, **config.model_dump(exclude={"dataset"}))
    noun = "deliveries" if mode_of(contract).by_delivery else "partitions"
    conclude(context, scope.hints, reports, f"amended {noun} were not published")


class RevokeConfig(SignedConfig):
    id: str = Field(description="The waiver's id, from the served asset's check waivers_valid.")


def revoke(scope: Scope, config: RevokeConfig, context: dg.OpExecutionContext) -> None:
    """End a waiver. What was released under it stays served."""
    context.log.info(operations.revoke(scope.gate, **config.model_dump()).describe())


class ApproveConfig(DatasetConfig, SignedConfig):
    contract: str | None = Field(default=None, description="A contract's file, to approve before it is deployed.")
    give_up_notice: bool = Field(default=False, description="Remove or retype a column before its notice has run out.")


def approve(scope: Scope, config: ApproveConfig, context: dg.OpExecutionContext) -> None:
    """Sign off one exact change to the active contract. The next run makes it active."""
    deployed = scope.contract(config.dataset)
    contract = load_contract(config.contract) if config.contract else deployed
    if contract.dataset != deployed.dataset:
        raise UsageError(f"{config.contract} is the contract of {contract.name}, not of {deployed.name}.")
    approved = operations.approve(scope.gate, contract, **config.model_dump(exclude={"dataset", "contract"}))
    context.log.info(approved.describe() if approved else "Nothing needs approval, so nothing was recorded.")


class AuditConfig(RangeConfig):
    dataset: str | None = Field(default=None, description="Default: every dataset, so that it can be scheduled.")


def audit(scope: Scope, config: AuditConfig, context: dg.OpExecutionContext) -> Iterator[Any]:
    """Audit what is already served under today's contracts. It moves nothing, and fails if any would be refused."""
    reports: list[Report] = []
    unaudited: list[str] = []
    names = [config.dataset] if config.dataset else scope.datasets
    for name in names:
        try:
            contract = scope.contract(name)
            # With no dataset named, a range or a value narrows only the datasets that have such partitions.
            partitioning = partitioning_of(contract)
            span = (config.first, config.last) if partitioning.calendar or config.dataset else ()
            by = config.by if partitioning.by in config.by or config.dataset else None
            for report in operations.audit_served(scope.gate, contract, *span, by=by):
                reports.append(report)
                metadata = {"audit": report.outcome, "attempt": report.attempt}
                served, verdict = scope.asset_keys(contract.dataset).served, escape(verdict_line(report))
                for key in report.partitions or [report.partition or ""]:
                    yield dg.AssetObservation(served, verdict, metadata, dagster_key(contract, key))
        except GateError as error:
            unaudited.append(f"{name} was not audited: {scope.hints.text(str(error))}")
            context.log.error(unaudited[-1])
    conclude(context, scope.hints, reports, "served partitions would be refused today")
    if unaudited:
        raise dg.Failure("\n".join(unaudited), allow_retries=False)


class ReplayConfig(DatasetConfig):
    attempt: str = Field(description="The attempt's id, from any check's metadata.")


def replay(scope: Scope, config: ReplayConfig, context: dg.OpExecutionContext) -> None:
    """Rebuild an attempt from raw and audit it as recorded. It publishes nothing, and fails if the result differs."""
    result = operations.replay(scope.gate, config.dataset, config.attempt)
    if not result.same:
        raise final_failure(context, upkeep.replay_text(result))
    context.log.info(upkeep.replay_text(result))


class RollbackConfig(DatasetConfig, DeliveryName, SignedConfig):
    partition: str | None = Field(default=None, description="The partition with the bad release, like '2026-10-03'.")
    to: str | None = Field(default=None, description="The generation to serve. Default: the previous one.")
    withdraw: bool = Field(default=False, description="Serve nothing of the partition or the delivery.")


def rollback(scope: Scope, config: RollbackConfig, context: dg.OpExecutionContext) -> None:
    """Serve an earlier generation, if it passes today's contract, or none. Only a new delivery undoes it."""
    result = operations.rollback(scope.gate, **config.model_dump())
    hints = scope.hints
    if result.report and not result.ok:
        raise final_failure(
            context, upkeep.rollback_text(result.model_copy(update={"report": hints.report(result.report)}))
        )
    log = context.log.warning if result.dependents or result.former_targets else context.log.info
    log(hints.text(upkeep.rollback_text(result)))


_ACTIONS: list[Action] = [backfill, acknowledge, waive, revoke, amend, approve, audit, replay, rollback]
_ACTIONS += [compact, erase, gc, verify]
#: How the names of jobs and their ops can end.
JOB_SUFFIXES = (job_name(""), "_op", *(f"_{action.__name__}" for action in _ACTIONS))
