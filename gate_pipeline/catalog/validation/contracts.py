"""Validation beyond the models: that a contract's parts fit together, and that each will be enforced."""

import re

from gate_pipeline.catalog.cron import cron_problem
from gate_pipeline.catalog.validation.columns import column_problems
from gate_pipeline.catalog.validation.delivery import delivery_problems, merge_rule_problems
from gate_pipeline.catalog.validation.files import file_problems, placing_problems
from gate_pipeline.catalog.validation.groups import group_problems
from gate_pipeline.catalog.validation.partitions import partition_problems
from gate_pipeline.catalog.validation.rules import declared_problems, rule_problems
from gate_pipeline.catalog.validation.serving import audience_problems, target_problems
from gate_pipeline.catalog.validation.sources import source_problems
from gate_pipeline.contract import sql
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.yaml_document import Problems


def contract_problems(contract: Contract) -> Problems:
    structural = [
        *_name_problems(contract),
        *column_problems(contract),
        *partition_problems(contract),
        *file_problems(contract),
        *source_problems(contract),
        *delivery_problems(contract),
        *group_problems(contract),
        *_schedule_and_limit_problems(contract),
        *declared_problems(contract),
        *target_problems(contract),
    ]
    yield from structural
    if not structural:  # Rules are compiled from the rest, so they would only repeat its problems.
        yield from audience_problems(contract)
        yield from rule_problems(contract)
        yield from merge_rule_problems(contract)
        yield from placing_problems(contract)


def _name_problems(contract: Contract) -> Problems:
    name = contract.dataset
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,99}", name):
        yield ("name",), "A name is a to z, digits, _ and -, and starts with a letter, like card_payments."
    elif "__" in name or name.endswith(("_raw", "_candidate")) or name in sql.OWN_TABLES:
        message = "it may not hold __, end in _raw or _candidate, or be batch, landed or control"
        yield ("name",), f"The name '{contract.name}' would clash with the gate's own: {message}."


def _schedule_and_limit_problems(contract: Contract) -> Problems:
    if contract.schedule and (problem := cron_problem(contract.schedule)):
        yield ("schedule",), f"'{contract.schedule}' is not a cron schedule like \"0 6 * * *\": {problem}."
    volume, freshness = contract.volume, contract.freshness
    if volume.max_rows is not None and volume.max_rows < volume.min_rows:
        yield ("volume", "max_rows"), "'max_rows' is below 'min_rows', so no batch could pass."
    if freshness is None:
        return
    if freshness.available_by and not (contract.partition and contract.partition.grain):
        yield ("freshness", "available_by"), "'available_by' needs partitions by time. Use 'sla_hours' instead."
    if not freshness.sla_hours and (freshness.measured_by or not freshness.available_by):
        yield ("freshness",), "'freshness' needs 'sla_hours': how old the data may be."
