"""What an operator does from the launchpad. Each job calls the same function as the command of its name."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import dagster as dg
from pydantic import Field

from gate_pipeline import operations
from gate_pipeline.audit.report import Report
from gate_pipeline.contract.model import Contract, dataset_name
from gate_pipeline.errors import UsageError, did_you_mean
from gate_pipeline.gate import Gate
from gate_pipeline.orchestration.assets import explained
from gate_pipeline.reports.text import report_text, verdict_line


@dataclass(frozen=True)
class Scope:
    """One set of definitions: its gate, its datasets, and the prefix of its jobs' and sensors' names."""

    gate: Gate
    contracts: Mapping[str, Contract]
    prefix: str

    def contract(self, name: str) -> Contract:
        if dataset_name(name) not in self.contracts:
            raise UsageError(f"No contract that loads is named '{name}'.{did_you_mean(name, self.contracts)}")
        return self.contracts[dataset_name(name)]


Action = Callable[[Scope, Any, dg.OpExecutionContext], Iterator[Any] | None]
_ACTIONS: dict[str, tuple[type[dg.Config], Action]] = {}


def operator_job(config: type[dg.Config]) -> Callable[[Action], Action]:
    """Add a job named for the function and described by its docstring."""

    def register(action: Action) -> Action:
        _ACTIONS[action.__name__] = (config, action)
        return action

    return register


def operator_jobs(scope: Scope) -> list[dg.JobDefinition]:
    return [_job(scope, f"{scope.prefix}_{name}", config, action) for name, (config, action) in _ACTIONS.items()]


def _job(scope: Scope, name: str, config: type[dg.Config], action: Action) -> dg.JobDefinition:
    schema = config.to_fields_dict()

    @dg.op(name=f"{name}_op", config_schema=schema, out=dg.Out(dg.Nothing), description=action.__doc__)
    def act(context: dg.OpExecutionContext) -> Iterator[Any]:
        with explained():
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


class AuditConfig(OnRange):
    dataset: str | None = Field(default=None, description="Default: every dataset, so that it can be scheduled.")


@operator_job(AuditConfig)
def audit(scope: Scope, config: AuditConfig, context: dg.OpExecutionContext) -> Iterator[Any]:
    """Audit what is already served under today's contracts. It moves nothing, and fails if any would be refused."""
    reports: list[Report] = []
    for contract in [scope.contract(config.dataset)] if config.dataset else scope.contracts.values():
        span = (config.first, config.last) if contract.partition or config.dataset else ()
        for report in operations.audit_served(scope.gate, contract, *span):
            reports.append(report)
            found = {"audit": report.outcome, "attempt": report.attempt}
            yield dg.AssetObservation(contract.dataset, verdict_line(report), found, report.partition)
    conclude(context, reports, "served partitions would be refused today")


def conclude(context: dg.OpExecutionContext, reports: list[Report], what: str) -> None:
    """Log each partition's result, and fail the run, but none of its partitions, if any was refused."""
    for report in reports:
        (context.log.info if report.ok else context.log.warning)(report_text(report))
    if refused := [verdict_line(report) for report in reports if not report.ok]:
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
