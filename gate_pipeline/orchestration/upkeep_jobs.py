"""The operator jobs that look after the store: compaction, erasure, retention and verification."""

from collections.abc import Callable, Sequence
from pathlib import Path

import dagster as dg
from pydantic import Field

from gate_pipeline import operations
from gate_pipeline.errors import GateError
from gate_pipeline.operations.erasure import read_values
from gate_pipeline.orchestration.failures import final_failure
from gate_pipeline.orchestration.scope import Scope
from gate_pipeline.reports import upkeep


class StoreConfig(dg.Config):
    dataset: str | None = Field(default=None, description="Default: every dataset of these definitions.")


class GcConfig(StoreConfig):
    dry_run: bool = Field(default=False, description="Only list what would go.")
    compact: bool = Field(default=False, description="First join small files, as the daily schedule does.")


class EraseConfig(dg.Config):
    dataset: str = Field(description="The name in its contract.")
    column: str = Field(description="The column that identifies the rows.")
    values: str = Field(description="The path of a file with one value a line. Never a value: Dagster logs this.")
    owner: str = Field(description="Who answers for it.")
    reason: str = Field(description="Why, without the value.")
    dry_run: bool = Field(default=False, description="Only say what would go.")


def erase(scope: Scope, config: EraseConfig, context: dg.OpExecutionContext) -> None:
    """Remove rows from all that the gate holds or serves, and keep them out. It cannot be undone."""
    result = operations.erase(
        scope.gate,
        config.dataset,
        config.column,
        read_values(Path(config.values)),
        owner=config.owner,
        reason=config.reason,
        dry_run=config.dry_run,
    )
    context.log.info(upkeep.erasure_text(result))


def compact(scope: Scope, config: StoreConfig, context: dg.OpExecutionContext) -> None:
    """Join the small served files of datasets that append, proven to hold the same rows."""
    _fail_for(_compact_each(scope, config, context))


def gc(scope: Scope, config: GcConfig, context: dg.OpExecutionContext) -> None:
    """Apply retention, and sweep what crashes left. Nothing served, in flight or pinned is ever removed."""

    def remove(name: str) -> None:
        removals = operations.gc(scope.gate, name, dry_run=config.dry_run)
        total = f"{name}: {upkeep.removal_total(removals, config.dry_run)}"
        context.log.info("\n".join([total, *map(upkeep.removal_line, removals[:1000])]))

    errors = _compact_each(scope, config, context) if config.compact and not config.dry_run else []
    _fail_for(errors + _for_each_dataset(scope, config, remove))


def verify(scope: Scope, config: StoreConfig, context: dg.OpExecutionContext) -> None:
    """Check the ledger's chain, every digest, and that serving equals the ledger. It fails on any damage."""
    results = [result for name in _stored_datasets(scope, config) for result in operations.verify(scope.gate, name)]
    text = scope.hints.text("\n".join(map(upkeep.verification_text, results)))
    if not all(result.ok for result in results):
        raise final_failure(context, text)
    context.log.info(text)


def _compact_each(scope: Scope, config: StoreConfig, context: dg.OpExecutionContext) -> list[str]:
    def join(name: str) -> None:
        for result in operations.compact(scope.gate, name):
            context.log.info(upkeep.compaction_text(result))

    return _for_each_dataset(scope, config, join)


def _for_each_dataset(scope: Scope, config: StoreConfig, work: Callable[[str], None]) -> list[str]:
    """Do the work, and return its errors. One damaged dataset must not fill the disk for all."""
    errors = []
    for name in _stored_datasets(scope, config):
        try:
            work(name)
        except GateError as error:
            errors.append(f"{name}: {scope.hints.text(str(error))}")
    return errors


def _stored_datasets(scope: Scope, config: StoreConfig) -> list[str]:
    stored = scope.gate.store.ledger.datasets()
    return [config.dataset] if config.dataset else [name for name in scope.datasets if name in stored]


def _fail_for(errors: Sequence[str]) -> None:
    if errors:
        raise dg.Failure("\n".join(errors), allow_retries=False)
