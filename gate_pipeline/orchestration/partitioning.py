"""A contract's partitions as Dagster's, with the same keys."""

import dagster as dg

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import KEY_FORMATS, Calendar


def partitions_def(contract: Contract) -> dg.TimeWindowPartitionsDefinition | None:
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


def dependency(contract: Contract, parent: Contract) -> dg.AssetDep:
    """Lineage to a dataset that this one reads."""
    if not (contract.partition and parent.partition):
        return dg.AssetDep(parent.dataset)
    if contract.timezone != parent.timezone:  # Dagster cannot map time windows between zones.
        return dg.AssetDep(parent.dataset, partition_mapping=dg.AllPartitionMapping())
    mapping = dg.TimeWindowPartitionMapping(allow_nonexistent_upstream_partitions=True)
    return dg.AssetDep(parent.dataset, partition_mapping=mapping)
