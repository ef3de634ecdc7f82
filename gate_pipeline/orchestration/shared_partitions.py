"""A contract's partitions beside a project's own. Assets in one job need equal definitions."""

import dagster as dg

Partitions = dg.PartitionsDefinition[str]

_REMEDY = "Change one of them, or leave partitions_def out and give your own assets gate.partitions_def(name)."


def without_open_partition(partitions: Partitions) -> Partitions:
    """The partitions that have ended, as in a plain `DailyPartitionsDefinition`."""
    if isinstance(partitions, dg.MultiPartitionsDefinition):
        dimensions = {name: without_open_partition(each) for name, each in _dimensions(partitions).items()}
        return dg.MultiPartitionsDefinition(dimensions)
    if isinstance(partitions, dg.TimeWindowPartitionsDefinition):
        return dg.TimeWindowPartitionsDefinition(
            start=partitions.start,
            end=partitions.end,
            fmt=partitions.fmt,
            cron_schedule=partitions.cron_schedule,
            timezone=partitions.timezone,
        )
    return partitions


def require_agreement(own: Partitions, contracts: Partitions | None) -> None:
    """Raise unless a project's definition has the contract's keys, for the same spans of time."""
    if contracts is None:
        raise dg.DagsterInvalidDefinitionError(
            "partitions_def is given, but the contract has no 'partition'. Add that, or leave partitions_def out."
        )
    given, wanted = _traits(own), _traits(contracts)
    for name, value in wanted.items():
        if given.get(name) != value:
            raise dg.DagsterInvalidDefinitionError(
                f"partitions_def has the {name} {given.get(name)}, but the contract has {value}. {_REMEDY}"
            )


def _traits(partitions: Partitions) -> dict[str, object]:
    """What decides the keys and their meaning. Whether the open partition is among them does not."""
    if isinstance(partitions, dg.MultiPartitionsDefinition):
        dimensions = _dimensions(partitions)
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


def _dimensions(partitions: dg.MultiPartitionsDefinition) -> dict[str, Partitions]:
    return {dimension.name: dimension.partitions_def for dimension in partitions.partitions_defs}
