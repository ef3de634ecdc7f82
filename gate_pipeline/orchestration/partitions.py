"""A contract's partitions as Dagster's."""

import dagster as dg

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.periods import KEY_FORMATS, Calendar


def dagster_key(contract: Contract, partition: str | None) -> str | None:
    """The gate's key of a partition as Dagster spells it. None for a dataset without partitions."""
    return partition or None


def gate_key(contract: Contract, partition: str | None) -> str:
    """Dagster's key of a partition as the gate spells it. Empty for a dataset without partitions."""
    return partition or ""


def partitions_def(contract: Contract) -> dg.PartitionsDefinition[str] | None:
    """A contract's partitions as Dagster's, with the same keys."""
    if contract.partition is None:
        return None
    calendar = Calendar(contract)
    weekday = calendar.day(calendar.first).isoweekday() % 7
    cron = {"hourly": "0 * * * *", "daily": "0 0 * * *", "weekly": f"0 0 * * {weekday}", "monthly": "0 0 1 * *"}
    return dg.TimeWindowPartitionsDefinition(
        start=calendar.first.key,
        end=calendar.containing(calendar.last.end).key if calendar.last else None,
        fmt=KEY_FORMATS[calendar.grain],
        cron_schedule=cron[calendar.grain],
        timezone=contract.timezone,
        end_offset=1,  # The open partition can be run by name.
    )


def partition_mapping(contract: Contract, parent: Contract) -> dg.PartitionMapping | None:
    """Which partitions of a dataset that this one reads belong to one of its own."""
    if not (contract.partition and parent.partition):
        return None
    if contract.timezone != parent.timezone:  # Dagster cannot map time windows between zones.
        return dg.AllPartitionMapping()
    return dg.TimeWindowPartitionMapping(allow_nonexistent_upstream_partitions=True)
