"""Ties a check's result to one exact materialization. The only module that touches Dagster's private API."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as Target,
)

__all__ = ["Materialization", "Target", "latest", "of_run"]


@dataclass(frozen=True)
class Materialization:
    metadata: dict[str, Any]
    target: Target


def latest(instance: dg.DagsterInstance, asset: dg.AssetKey, partition: str | None) -> Materialization | None:
    return next(_newest_first(instance, asset, partition, page_size=1), None)


def of_run(
    instance: dg.DagsterInstance, run: dg.DagsterRun, asset: dg.AssetKey, partition: str | None
) -> Materialization | None:
    """What this run materialized, or the run that it re-executes. In a race, the latest is another run's."""
    lineage = {run.run_id}
    while run.parent_run_id and (parent := instance.get_run_by_id(run.parent_run_id)):
        lineage.add(parent.run_id)
        run = parent
    history = _newest_first(instance, asset, partition, page_size=50)
    return next((shown for shown in history if shown.target.run_id in lineage), None)


def _newest_first(
    instance: dg.DagsterInstance, asset: dg.AssetKey, partition: str | None, page_size: int
) -> Iterator[Materialization]:
    wanted = dg.AssetRecordsFilter(asset, asset_partitions=[partition] if partition else None)
    cursor = None
    while True:
        # Only this listing gives the storage id that checks are matched on.
        page = instance.fetch_materializations(wanted, limit=page_size, cursor=cursor)
        for record in page.records:
            assert record.asset_materialization
            metadata = {name: entry.value for name, entry in record.asset_materialization.metadata.items()}
            target = Target(storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp)
            yield Materialization(metadata, target)
        if not page.has_more:
            return
        cursor = page.cursor
