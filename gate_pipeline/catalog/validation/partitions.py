"""Validation of the `partition` block."""

import re
from datetime import timedelta

from gate_pipeline.contract import locations, sql
from gate_pipeline.contract.model import PARTITION_KEY, Contract, PartitionSettings
from gate_pipeline.contract.periods import Calendar
from gate_pipeline.contract.references import unknown_column_message
from gate_pipeline.contract.types import TEMPORAL
from gate_pipeline.contract.yaml_document import Problems
from gate_pipeline.errors import UsageError, did_you_mean

# A value becomes part of paths, which every reader must decode alike, and of Dagster's keys.
_VALUE = re.compile(r"(?=.{1,64}$)[A-Za-z0-9]+([_.-][A-Za-z0-9]+)*")
_TIME_KEYS = {"start", "end", "column", "late_days", "days", "except_", "serve", "owed_from"}


def partition_problems(contract: Contract) -> Problems:
    spec = contract.partition
    if spec is None:
        return
    if spec.by is not None:
        yield from _value_problems(contract, spec)
    elif spec.owed_from is not None:
        yield ("partition", "owed_from"), "'owed_from' needs 'by'. For the whole dataset, set 'start'."
    if spec.grain:
        yield from _time_problems(contract, spec)
    else:
        for key in spec.model_dump(include=_TIME_KEYS, exclude_defaults=True):
            yield ("partition", key), f"'{key}' applies to partitions by time. Add 'grain', or remove it."


def _time_problems(contract: Contract, spec: PartitionSettings) -> Problems:
    try:
        calendar = Calendar(contract)
        if calendar.last and calendar.last < calendar.first:
            yield ("partition", "end"), "'end' is before 'start'."
        if spec.grain == "hourly" and _shifts_within_the_hour(calendar):
            yield ("timezone",), f"Clocks in {contract.timezone} move by part of an hour. For hourly data use UTC."
    except UsageError as error:
        yield ("partition", "end" if spec.end and spec.end in str(error) else "start"), str(error)
    column = contract.column(spec.column) if spec.column else None
    if spec.column and column is None:
        yield ("partition", "column"), unknown_column_message(contract, spec.column)
    elif column and (column.kind not in TEMPORAL or (column.kind, spec.grain) == ("date", "hourly")):
        yield ("partition", "column"), f"A column of type {column.type} cannot place a row {spec.grain}."
    elif spec.late_days and not column:
        yield ("partition", "late_days"), "'late_days' needs 'column': the one that says when a row happened."
    if spec.days and spec.grain in ("weekly", "monthly"):
        yield ("partition", "days"), f"'days' applies to daily and hourly partitions, not {spec.grain} ones."


def _shifts_within_the_hour(calendar: Calendar) -> bool:
    seasons = (calendar.first.start + timedelta(days=91 * step) for step in range(200))
    return len({moment.astimezone(calendar.zone).minute for moment in seasons}) > 1


def _value_problems(contract: Contract, spec: PartitionSettings) -> Problems:
    if spec.by is None or len(spec.by) != 1:
        yield ("partition", "by"), "'by' takes one column with its values, like {region: [eu, us]}."
        return
    [(name, values)] = spec.by.items()
    where = ("partition", "by", name)
    taken = {*sql.PARAMETERS, *locations.TIME_PARTS, PARTITION_KEY, "date"}
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,62}", name):
        yield where, f"'{name}' cannot be partitioned by. Use a to z, digits and _, and list other names under aliases."
    elif name in taken:
        yield where, f"The gate uses the name '{name}' for time. Choose another, and list this one under aliases."
    else:
        yield from _column_problems(contract, name, values)
    seen: dict[str, str] = {}
    for index, value in enumerate(values):
        if not _VALUE.fullmatch(value):
            form = "up to 64 letters (A to Z) and digits, with a single _ - or . between them"
            yield (*where, index), f"'{value}' becomes part of keys and paths, so it must be {form}."
        elif value.lower() in seen:
            other = seen[value.lower()]
            clash = "is listed twice" if other == value else f"differs from '{other}' only by case, as folders may not"
            yield (*where, index), f"'{value}' {clash}. Keep one."
        seen.setdefault(value.lower(), value)
    for value in spec.owed_from or ():
        if value not in values:
            yield ("partition", "owed_from", value), f"There is no {name} '{value}'.{did_you_mean(value, values)}"


def _column_problems(contract: Contract, name: str, values: tuple[str, ...]) -> Problems:
    column = contract.column(name)
    assert column
    where = ("schema", contract.columns.index(column))
    if column.name != name:
        yield where, f"partition.by spells this column '{name}'. Spell it so here: files may still say {column.name}."
    if column.kind != "string":
        yield (*where, "type"), f"The dataset is partitioned by {name}, so its type must be string."
    if column.classified:
        yield (*where, "classification"), f"{name} cannot be classified: partition keys show its values to everyone."
    if column.enum and (unlisted := [value for value in values if value not in column.enum]):
        yield (*where, "enum"), f"No row of the partition '{unlisted[0]}' could pass. Add it here, or remove 'enum'."
    for label, audience in contract.audiences.items():
        if name in audience.masks:
            yield ("audiences", label, "masks"), f"{name} cannot be masked: {PARTITION_KEY} shows it."
