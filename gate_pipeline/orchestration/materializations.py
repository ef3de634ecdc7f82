"""Ties a check's result to one exact materialization. The only module that touches Dagster's private API."""

from dataclasses import dataclass
from typing import Any

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as Target,
)

__all__ = ["Handed", "Target", "handed", "latest"]

_PAGE = 50


@dataclass(frozen=True)
class Handed:
    """What an earlier step materialized."""

    metadata: dict[str, Any]
    target: Target


def _handed(record: dg.EventLogRecord) -> Handed:
    assert record.asset_materialization
    metadata = {name: entry.value for name, entry in record.asset_materialization.metadata.items()}
    return Handed(metadata, Target(storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp))


def _filter(asset: str, partition: str | None) -> dg.AssetRecordsFilter:
    return dg.AssetRecordsFilter(dg.AssetKey(asset), asset_partitions=[partition] if partition else None)


def latest(instance: dg.DagsterInstance, asset: str, partition: str | None) -> Handed | None:
    return next(map(_handed, instance.fetch_materializations(_filter(asset, partition), limit=1).records), None)


def handed(instance: dg.DagsterInstance, run: dg.DagsterRun, asset: str, partition: str | None) -> Handed | None:
    """What this run materialized, or the run that it re-executes. In a race, the latest is another run's."""
    lineage, current = set(), run
    while True:
        lineage.add(current.run_id)
        if not (parent := current.parent_run_id and instance.get_run_by_id(current.parent_run_id)):
            break
        current = parent
    cursor = None
    while True:
        # Only this listing gives the storage id that checks are matched on.
        page = instance.fetch_materializations(_filter(asset, partition), limit=_PAGE, cursor=cursor)
        if own := next((record for record in page.records if record.run_id in lineage), None):
            return _handed(own)
        if not page.has_more:
            return None
        cursor = page.cursor
