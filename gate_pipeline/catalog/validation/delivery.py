"""Validation of the `delivery` block, and of what the rest of a contract may say beside it."""

from gate_pipeline.catalog.validation.statements import condition_problems
from gate_pipeline.contract.columns import Column
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.references import unknown_column_message
from gate_pipeline.contract.rules import placing_columns, rules_of
from gate_pipeline.contract.types import NESTED, TEMPORAL
from gate_pipeline.contract.yaml_document import Problems, at

_MERGE_KEYS = ("key", "sequence", "delete_when", "on_refusal")


def delivery_problems(contract: Contract) -> Problems:
    delivery = contract.delivery
    if delivery.merges:
        yield from _merge_problems(contract)
    else:
        for key in _MERGE_KEYS:
            if getattr(delivery, key) is not None:
                yield ("delivery", key), f"'{key}' applies to mode merge, not to {delivery.mode}. Remove it."
    if delivery.mode != "replace":
        yield from _feed_problems(contract)


def _feed_problems(contract: Contract) -> Problems:
    """What neither `append` nor `merge` can do."""
    mode, source, partition = contract.delivery.mode, contract.source, contract.partition
    if source.sql:
        yield ("delivery", "mode"), f"source.sql gives a partition's whole result each time, so it cannot {mode}."
    if source.control and not source.ready:
        message = f"In mode {mode} each file is a delivery. Add source.ready, which makes each marked folder one."
        yield ("source", "control"), message
    if partition and partition.serve == "latest" and mode == "append":
        yield ("partition", "serve"), "Mode append keeps every delivery, so it cannot serve only the latest. Remove it."
    if mode == "append" and partition and partition.grain:
        return
    why = f"compares whole partitions by time, and this dataset in mode {mode} has none"
    if contract.volume.max_deviation:
        yield ("volume", "max_deviation"), f"'max_deviation' {why}. Use 'min_rows' and 'max_rows'."
    for index, declared in enumerate(contract.rules):
        if declared.distribution:
            yield ("rules", index, "distribution"), f"'distribution' {why}. Use a 'metric' on the table."


def _merge_problems(contract: Contract) -> Problems:
    delivery = contract.delivery
    if contract.partition:
        yield ("partition",), "A merged table has no partitions, since a change may be to any row. Remove 'partition'."
    if contract.engine == "spark":
        yield ("engine",), "Mode merge runs on one machine, where the table is rewritten. Remove 'engine: spark'."
    if not delivery.key:
        yield ("delivery",), "Mode merge needs 'key': the columns that tell which row a change is about."
    if not delivery.sequence:
        yield ("delivery",), "Mode merge needs 'sequence': the column that orders a key's changes, like a log position."
    seen = set()
    for index, name in enumerate(delivery.identifying):
        setting = "key" if index < len(delivery.key or ()) else "sequence"
        column = contract.column(name)
        if column is None:
            yield ("delivery", setting), unknown_column_message(contract, name)
        elif column.name in seen:
            yield ("delivery", setting), f"'{name}' is named twice in 'key' and 'sequence'. Each needs its own columns."
        elif problem := (_key_problem if setting == "key" else _sequence_problem)(column):
            yield ("delivery", setting), problem
        seen.add(column.name if column else name)
    if delivery.delete_when:
        too_much = "'delete_when' may read only the row's own columns, by name."
        problems = condition_problems(contract, delivery.delete_when, too_much, allow_batch=False)
        yield from at(("delivery", "delete_when"), problems)


def _key_problem(column: Column) -> str | None:
    if column.kind in NESTED or column.kind in ("number", "object"):
        return f"'{column.name}' is of type {column.kind}, whose equal values may be written differently. Use another."
    return None


def _sequence_problem(column: Column) -> str | None:
    if column.kind in ("string", "binary"):
        if column.min_length and column.min_length == column.max_length:
            return None
        advice = "Make it an integer or a timestamp, or give it equal min_length and max_length."
        return f"'{column.name}' is ordered as text, in which 9 comes after 10. {advice}"
    if column.kind in ("integer", "decimal", "fixed", *TEMPORAL):
        return None
    return f"'{column.name}' is of type {column.kind}, which cannot order changes. Use an integer or a timestamp."


def merge_rule_problems(contract: Contract) -> Problems:
    """The rules without which a change could not be placed must keep out every row that fails them."""
    if not contract.delivery.merges:
        return
    columns = [column for name in contract.delivery.identifying if (column := contract.column(name))]
    needed = {f"{column.name}.required" for column in columns}
    needed |= {f"{column.name}.type" for column in contract.columns if column.name.lower() in placing_columns(contract)}
    if columns[-1].kind in ("string", "binary"):
        needed |= {f"{columns[-1].name}.{side}_length" for side in ("min", "max")}
    for rule in rules_of(contract):
        if rule.id in needed and (rule.severity in ("warn", "waivable") or rule.tolerance or rule.warn_until):
            advice = "On the column, use a map like severity: {pattern: warn}."
            message = f"{rule.id} is block or quarantine, with no tolerance or warn_until: such a row cannot be merged."
            yield rule.where[:2], f"{message} {advice}"
