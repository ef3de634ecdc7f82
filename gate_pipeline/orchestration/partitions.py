"""A contract's partitions as Dagster's."""

import dagster as dg

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import SEPARATOR, Partitioning, partitioning_of
from gate_pipeline.contract.periods import KEY_FORMATS, Calendar

#: The time dimension of a dataset that is also partitioned by a value.
DATE = "date"
_REMEDY = "Change one of them, or leave partitions_def out and give your own assets gate.partitions_def(name)."

Partitions = dg.PartitionsDefinition[str]


def dagster_key(contract: Contract, partition: str | None) -> str | None:
    """The gate's key of a partition as Dagster spells it. None for a dataset without partitions."""
    partitioning = partitioning_of(contract)
    period, value = partitioning.split(partition or "")
    if partitioning.by and period and value:
        return dg.MultiPartitionKey({DATE: period, partitioning.by: value})
    return partition or None


def gate_key(contract: Contract, partition: str | None) -> str:
    """Dagster's key of a partition as the gate spells it. Empty for a dataset without partitions."""
    if contract.partition is None or not partition:
        return ""
    parts = partition.split(SEPARATOR)
    # Dagster orders the parts by the names of their dimensions.
    is_value_first = (contract.partitioned_by or DATE) < DATE
    return SEPARATOR.join(reversed(parts) if is_value_first else parts)


def partitions_def(contract: Contract, open_partition: bool = True) -> Partitions | None:
    """A contract's partitions. Without the open one, they equal those of a plain `DailyPartitionsDefinition`."""
    partitioning = partitioning_of(contract)
    periods = _time_windows(partitioning.calendar, open_partition) if partitioning.calendar else None
    if partitioning.by is None:
        return periods
    values = dg.StaticPartitionsDefinition(list(partitioning.values))
    if periods is None:
        return values
    return dg.MultiPartitionsDefinition({DATE: periods, partitioning.by: values})


def _time_windows(calendar: Calendar, open_partition: bool) -> dg.TimeWindowPartitionsDefinition:
    weekday = calendar.day(calendar.first).isoweekday() % 7
    cron = {"hourly": "0 * * * *", "daily": "0 0 * * *", "weekly": f"0 0 * * {weekday}", "monthly": "0 0 1 * *"}
    return dg.TimeWindowPartitionsDefinition(
        start=calendar.first.key,
        end=calendar.containing(calendar.last.end).key if calendar.last else None,
        fmt=KEY_FORMATS[calendar.grain],
        cron_schedule=cron[calendar.grain],
        timezone=calendar.zone.key,
        end_offset=1 if open_partition else 0,
    )


def partition_mapping(contract: Contract, parent: Contract) -> dg.PartitionMapping | None:
    """Which partitions of a dataset that this one reads belong to one of its own. All, if Dagster cannot say better."""
    if not (contract.partition and parent.partition):
        return None
    ours, theirs = partitioning_of(contract), partitioning_of(parent)
    shared: dict[str, dg.PartitionMapping] = {}
    # Dagster cannot map time windows between zones.
    if ours.calendar and theirs.calendar and contract.timezone == parent.timezone:
        shared[DATE] = dg.TimeWindowPartitionMapping(allow_nonexistent_upstream_partitions=True)
    if ours.by and ours.by == theirs.by and (common := [value for value in ours.values if value in theirs.values]):
        shared[ours.by] = dg.StaticPartitionMapping({value: value for value in common})
    if not shared:
        return dg.AllPartitionMapping()
    if _is_multi(ours) and _is_multi(theirs):
        return dg.MultiPartitionMapping({name: dg.DimensionPartitionMapping(name, by) for name, by in shared.items()})
    [(name, mapping)] = shared.items()
    if not (_is_multi(ours) or _is_multi(theirs)):
        return mapping
    # This mapping takes no options: it needs the same values on both sides, or a parent for every period.
    fits = ours.values == theirs.values
    if ours.calendar and theirs.calendar:
        fits = theirs.calendar.covers(ours.calendar)
    return dg.MultiToSingleDimensionPartitionMapping(name) if fits else dg.AllPartitionMapping()


def _is_multi(partitioning: Partitioning) -> bool:
    return bool(partitioning.calendar and partitioning.by)


def require_agreement(own: Partitions, contract: Contract) -> None:
    """Raise unless a project's definition has the contract's keys, for the same spans of time."""
    if (expected := partitions_def(contract)) is None:
        raise dg.DagsterInvalidDefinitionError(
            "partitions_def is given, but the contract has no 'partition'. Add that, or leave partitions_def out."
        )
    given, wanted = _traits(own), _traits(expected)
    for name, value in wanted.items():
        if given.get(name) != value:
            raise dg.DagsterInvalidDefinitionError(
                f"partitions_def has the {name} {given.get(name)}, but the contract has {value}. {_REMEDY}"
            )


def _traits(partitions: Partitions) -> dict[str, object]:
    """What decides the keys and their meaning. Whether the open partition is among them does not."""
    if isinstance(partitions, dg.MultiPartitionsDefinition):
        dimensions = {each.name: each.partitions_def for each in partitions.partitions_defs}
        inner = {f"{name}'s {trait}": v for name, each in dimensions.items() for trait, v in _traits(each).items()}
        return {"type": "MultiPartitionsDefinition", "dimensions": sorted(dimensions), **inner}
    if isinstance(partitions, dg.TimeWindowPartitionsDefinition):
        return {
            "type": "TimeWindowPartitionsDefinition",
            "timezone": partitions.timezone,
            "cron_schedule": partitions.cron_schedule,
            "fmt": partitions.fmt,
            "first partition": partitions.start.strftime(partitions.fmt),
            "end": partitions.end and partitions.end.strftime(partitions.fmt),
            "exclusions": partitions.exclusions or None,
        }
    if isinstance(partitions, dg.StaticPartitionsDefinition):
        return {"type": "StaticPartitionsDefinition", "values": sorted(partitions.get_partition_keys())}
    return {"type": type(partitions).__name__}
