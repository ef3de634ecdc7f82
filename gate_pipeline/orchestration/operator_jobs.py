"""What an operator does from the launchpad. Each job calls the same function as the command of its name."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import dagster as dg
from pydantic import Field

from gate_pipeline import operations
from gate_pipeline.catalog.loader import load_contract
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import partition_key
from gate_pipeline.errors import GateError, UsageError
from gate_pipeline.gate import Gate
from gate_pipeline.operations import ranges
from gate_pipeline.operations.acknowledgements import acknowledge as record_acknowledgement
from gate_pipeline.orchestration.delivery_sensor import await_settled
from gate_pipeline.orchestration.mirroring import mirrored
from gate_pipeline.orchestration.scope import DATASET_TAG, Scope, judged, step
from gate_pipeline.records.report import Report
from gate_pipeline.reports.text import report_text, verdict_line

Action = Callable[[Scope, Any, dg.OpExecutionContext], Iterator[Any] | None]
_ACTIONS: dict[str, tuple[type[dg.Config], Action]] = {}


def operator_job(config: type[dg.Config]) -> Callable[[Action], Action]:
    """Add a job named for the function and described by its docstring."""

    def register(action: Action) -> Action:
        _ACTIONS[action.__name__] = (config, action)
        return action

    return register


def operator_jobs(scope: Scope) -> dict[str, dg.JobDefinition]:
    return {name: _job(scope, f"{scope.prefix}_{name}", config, action) for name, (config, action) in _ACTIONS.items()}


def _job(scope: Scope, name: str, config: type[dg.Config], action: Action) -> dg.JobDefinition:
    schema = config.to_fields_dict()

    @dg.op(name=f"{name}_op", config_schema=schema, out=dg.Out(dg.Nothing), description=action.__doc__)
    def act(context: dg.OpExecutionContext) -> Iterator[Any]:
        with step(context, last=True):
            yield from action(scope, config(**context.op_config), context) or ()
        yield dg.Output(None)

    # Mapped, so that the launchpad asks for the fields alone and not for `ops: name: config:` around them.
    flat = dg.ConfigMapping(lambda given: {"ops": {act.name: {"config": given}}}, schema)

    @dg.job(name=name, description=action.__doc__, config=flat, executor_def=dg.in_process_executor)
    def job() -> None:
        act()

    return job


class OnDataset(dg.Config):
    dataset: str = Field(description="The name in its contract.")


class OnRange(dg.Config):
    first: str | None = Field(default=None, description="The first partition of a range, like '2026-10-01'.")
    last: str | None = Field(default=None, description="The last partition of a range.")


class Signed(dg.Config):
    owner: str = Field(description="Who answers for this. It is recorded in the ledger.")
    reason: str = Field(description="Why. It is recorded in the ledger.")


class BackfillConfig(OnDataset, OnRange):
    partitions: list[str] = Field(default=[], description="These partitions, instead of a range.")
    quarantined: bool = Field(default=False, description="Only the partitions whose latest batch was refused.")
    atomic: bool = Field(default=False, description="Publish all of them in one commit, or none.")
    correction: bool = Field(default=False, description="Label it a correction: its shifts page nobody.")
    split: list[str] = Field(default=[], description="Historic files to divide among partitions by partition.column.")


@operator_job(BackfillConfig)
def backfill(scope: Scope, config: BackfillConfig, context: dg.OpExecutionContext) -> Iterator[Any]:
    """Run many partitions in one run, each with its own result. With no selection, all that have new files."""
    contract, reports = scope.contract(config.dataset), []
    context.instance.add_run_tags(context.run.run_id, {DATASET_TAG: contract.dataset})
    await_settled(context, scope.gate, contract, config.partitions or [""])
    for report in _selected(scope.gate, contract, config):
        reports.append(report)
        yield from mirrored(scope.gate, context.instance, contract, report)
    conclude(context, reports, "partitions were not published")


def _selected(gate: Gate, contract: Contract, config: BackfillConfig) -> Iterable[Report]:
    first, last, atomic, correction = config.first, config.last, config.atomic, config.correction
    if (config.partitions and (first or last or config.quarantined or config.split)) or (
        config.split and config.quarantined
    ):
        raise UsageError("Give one selection: partitions; or split or quarantined, each with a range if you like.")
    if config.split:
        return ranges.split(gate, contract, config.split, first, last, atomic=atomic, correction=correction)
    if config.partitions:
        keys = sorted({partition_key(contract, each, gate.store.now()) for each in config.partitions})
        return ranges.run_all(gate, contract, keys, atomic, correction)
    return ranges.each_of(gate, contract, first, last, config.quarantined, atomic, correction)


class AcknowledgeConfig(OnDataset):
    partition: str | None = Field(default=None, description="The refused partition, like '2026-10-03'.")
    owner: str = Field(description="Who has seen it. It is recorded in the ledger.")
    false_rejection: bool = Field(default=False, description="The data was right and the gate was wrong.")
    reason: str | None = Field(default=None, description="A note for whoever looks next.")


@operator_job(AcknowledgeConfig)
def acknowledge(scope: Scope, config: AcknowledgeConfig, context: dg.OpExecutionContext) -> None:
    """Record that the producer has seen a refusal, or that the gate was wrong. It publishes nothing."""
    context.log.info(record_acknowledgement(scope.gate, **config.model_dump()).describe())


class WaiveConfig(OnDataset, OnRange, Signed):
    partition: str | None = Field(default=None, description="The blocked partition, like '2026-10-03'.")
    rule: str = Field(description="The id of a waivable rule, like country.enum.")
    expires: str = Field(description="A time, or a date like '2026-10-08' to last through that day.")
    where: str | None = Field(default=None, description="Cover only the rows that meet this SQL condition.")
    generation: str | None = Field(default=None, description="Default: the blocked one.")


@operator_job(WaiveConfig)
def waive(scope: Scope, config: WaiveConfig, context: dg.OpExecutionContext) -> None:
    """Accept one rule's failure on a blocked generation, until it expires. The next run publishes it."""
    given = config.model_dump(exclude={"dataset"})
    for waiver in operations.waive(scope.gate, scope.contract(config.dataset), **given):
        context.log.info(f"{waiver.partition} {waiver.describe()}".strip())


class RevokeConfig(Signed):
    id: str = Field(description="The waiver's id, from its rule's check or from gate status.")


@operator_job(RevokeConfig)
def revoke(scope: Scope, config: RevokeConfig, context: dg.OpExecutionContext) -> None:
    """End a waiver. What was released under it stays served."""
    context.log.info(operations.revoke(scope.gate, **config.model_dump()).describe())


class ApproveConfig(OnDataset, Signed):
    contract: str | None = Field(default=None, description="A contract's file, to approve before it is deployed.")
    give_up_notice: bool = Field(default=False, description="Remove or retype a column before its notice has run out.")


@operator_job(ApproveConfig)
def approve(scope: Scope, config: ApproveConfig, context: dg.OpExecutionContext) -> None:
    """Sign off one exact change to the active contract. The next run makes it active."""
    deployed = scope.contract(config.dataset)
    contract = load_contract(config.contract) if config.contract else deployed
    if contract.dataset != deployed.dataset:
        raise UsageError(f"{config.contract} is the contract of {contract.name}, not of {deployed.name}.")
    approved = operations.approve(scope.gate, contract, **config.model_dump(exclude={"dataset", "contract"}))
    context.log.info(approved.describe() if approved else "Nothing needs approval, so nothing was recorded.")


class AuditConfig(OnRange):
    dataset: str | None = Field(default=None, description="Default: every dataset, so that it can be scheduled.")


@operator_job(AuditConfig)
def audit(scope: Scope, config: AuditConfig, context: dg.OpExecutionContext) -> Iterator[Any]:
    """Audit what is already served under today's contracts. It moves nothing, and fails if any would be refused."""
    reports: list[Report] = []
    unaudited: list[str] = []
    for name in [config.dataset] if config.dataset else [*scope.contracts, *scope.broken]:
        try:
            contract = scope.contract(name)
            span = (config.first, config.last) if contract.partition or config.dataset else ()
            for report in operations.audit_served(scope.gate, contract, *span):
                reports.append(report)
                found = {"audit": report.outcome, "attempt": report.attempt}
                yield dg.AssetObservation(contract.dataset, verdict_line(report), found, report.partition)
        except GateError as error:
            unaudited.append(f"{name} was not audited: {error}")
            context.log.error(unaudited[-1])
    conclude(context, reports, "served partitions would be refused today")
    if unaudited:
        raise dg.Failure("\n".join(unaudited), allow_retries=False)


def conclude(context: dg.OpExecutionContext, reports: list[Report], what: str) -> None:
    """Log each partition's result, and fail the run, but none of its partitions, if any was refused."""
    for report in reports:
        (context.log.info if report.ok else context.log.warning)(report_text(report))
    if refused := [verdict_line(report) for report in reports if not report.ok]:
        judged(context)
        raise dg.Failure("\n".join([f"{len(refused)} of {len(reports)} {what}:", *refused[:50]]), allow_retries=False)


class ReplayConfig(OnDataset):
    attempt: str = Field(description="The attempt's id, from any check's metadata.")


@operator_job(ReplayConfig)
def replay(scope: Scope, config: ReplayConfig, context: dg.OpExecutionContext) -> None:
    """Rebuild an attempt from raw and audit it as recorded. It publishes nothing, and fails if the result differs."""
    found = operations.replay(scope.gate, config.dataset, config.attempt)
    if not found.same:
        raise dg.Failure("\n".join(["The result differs:", *found.differences]), allow_retries=False)
    context.log.info(f"Attempt {found.attempt} gives the same result.")
