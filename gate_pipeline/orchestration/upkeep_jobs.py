"""The operator jobs that look after releases and the store."""

from collections.abc import Iterator
from typing import Any

import dagster as dg
from pydantic import Field

from gate_pipeline import operations
from gate_pipeline.errors import GateError
from gate_pipeline.operations.inspection import recorded_contract
from gate_pipeline.orchestration.mirroring import rolled_back
from gate_pipeline.orchestration.operator_jobs import OnDataset, Signed, operator_job
from gate_pipeline.orchestration.scope import Scope
from gate_pipeline.records.upkeep_events import RolledBack
from gate_pipeline.reports import upkeep


class RollbackConfig(OnDataset, Signed):
    partition: str | None = Field(default=None, description="The partition with the bad release, like '2026-10-03'.")
    to: str | None = Field(default=None, description="The generation to serve. Default: the previous one.")
    withdraw: bool = Field(default=False, description="Serve nothing for the partition.")


@operator_job(RollbackConfig)
def rollback(scope: Scope, config: RollbackConfig, context: dg.OpExecutionContext) -> Iterator[Any]:
    """Serve an earlier generation, if it passes today's contract, or none. Only a new delivery undoes it."""
    result = operations.rollback(scope.gate, **config.model_dump())
    if not result.ok:
        raise dg.Failure(upkeep.rollback_text(result), allow_retries=False)
    (context.log.warning if result.dependents else context.log.info)(upkeep.rollback_text(result))
    contract = recorded_contract(scope.gate, config.dataset)
    if event := scope.gate.store.ledger.last(contract.dataset, RolledBack, partition=result.partition or ""):
        yield from rolled_back(scope.gate, context.instance, contract, event)


class OnStore(dg.Config):
    dataset: str | None = Field(default=None, description="Default: every dataset of these definitions.")


class GcConfig(OnStore):
    dry_run: bool = Field(default=False, description="Only list what would go.")


def _datasets(scope: Scope, config: OnStore) -> Iterator[str]:
    known = scope.gate.store.ledger.datasets()
    return iter(
        [config.dataset] if config.dataset else [name for name in (*scope.contracts, *scope.broken) if name in known]
    )


@operator_job(GcConfig)
def gc(scope: Scope, config: GcConfig, context: dg.OpExecutionContext) -> None:
    """Apply retention, and sweep what crashes left. Nothing served, in flight or pinned is ever removed."""
    errors = []
    for name in _datasets(scope, config):
        try:
            removals = operations.gc(scope.gate, name, dry_run=config.dry_run)
        except GateError as error:
            errors.append(f"{name}: {error}")  # One damaged dataset must not fill the disk for all.
        else:
            total = f"{name}: {upkeep.removal_total(removals, config.dry_run)}"
            context.log.info("\n".join([total, *map(upkeep.removal_line, removals[:1000])]))
    if errors:
        raise dg.Failure("\n".join(errors), allow_retries=False)


@operator_job(OnStore)
def verify(scope: Scope, config: OnStore, context: dg.OpExecutionContext) -> None:
    """Check the ledger's chain, every digest, and that serving equals the ledger. It fails on any damage."""
    found = [each for name in _datasets(scope, config) for each in operations.verify(scope.gate, name)]
    told = "\n".join(map(upkeep.verification_text, found))
    if not all(each.ok for each in found):
        raise dg.Failure(told, allow_retries=False)
    context.log.info(told)


def gc_schedule(job: Any, running: bool) -> dg.ScheduleDefinition:
    status = dg.DefaultScheduleStatus.RUNNING if running else dg.DefaultScheduleStatus.STOPPED
    return dg.ScheduleDefinition(
        f"{job.name}__daily", job=job, cron_schedule="17 4 * * *", execution_timezone="UTC", default_status=status
    )
