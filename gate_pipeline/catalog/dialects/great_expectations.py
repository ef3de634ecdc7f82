"""A contract as a Great Expectations suite, for typed rows in pandas. Each rule is an expectation, or is reported."""

import json
from collections.abc import Iterator
from datetime import date
from decimal import Decimal
from fractions import Fraction
from math import ceil, floor

from gate_pipeline.catalog.dialects.output import Data, leftovers
from gate_pipeline.catalog.dialects.python_regex import python_pattern
from gate_pipeline.contract import checks
from gate_pipeline.contract.columns import Column, RuleSettings
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.rules import CONSTRAINTS, Rule, rules_of
from gate_pipeline.contract.scalars import allowed_amount
from gate_pipeline.contract.types import NESTED, TEMPORAL, parse_literal

#: Its type, and its arguments.
Expectation = tuple[str, Data]

#: Keys that become rules, which are each exported or reported by their id.
_CONTRACT_RULES = ("rules", "extra_columns", "max_quarantined", "privacy", "volume")
_COLUMN_RULES = (*CONSTRAINTS, "type", "unique", "references", *RuleSettings.model_fields)
#: Beyond this, a double stands for several integers.
_EXACT_INTEGERS = 2**53


def to_great_expectations(contract: Contract) -> tuple[str, list[str]]:
    expectations = []
    lost: list[str] = []
    implied = []
    for rule in rules_of(contract):
        if expectation := _expectation(rule.check, contract):
            expectations.append(_configured(*expectation, rule))
            lost += [f"{rule.id}: {difference}" for difference in _differences(rule, contract)]
        elif rule.check.implied:
            implied.append(rule.id)
        else:
            lost.append(f"the rule {rule.id}")
    lost.append(f"the rules {', '.join(implied)}")
    rest = contract.document()
    for column in rest.pop("schema"):
        lost += leftovers(column, f"{column['name']}.", exported=("name", *_COLUMN_RULES))
    lost += leftovers(rest.pop("owner"), "owner.", exported=("team",))
    lost += leftovers(rest, exported=("name", "version", "description", *_CONTRACT_RULES))
    suite = {
        "name": contract.dataset,
        "notes": contract.description,
        "meta": {"owner": contract.owner.team, "version": contract.version, "not_carried": lost},
        "expectations": expectations,
    }
    # Left as ASCII, so that it reads the same in any locale.
    return json.dumps(suite, indent=2) + "\n", lost


def _expectation(check: checks.Check, contract: Contract) -> Expectation | None:
    match check:
        case checks.ColumnsPresent():
            names = [column.name for column in contract.columns if column.required == check.required]
            return ("expect_table_columns_to_match_set", {"column_set": names, "exact_match": False}) if names else None
        case checks.NoExtraColumns():
            names = [column.name for column in contract.columns]
            return "expect_table_columns_to_match_set", {"column_set": names, "exact_match": True}
        case checks.RowCount() if not contract.delivery.merges:
            return "expect_table_row_count_to_be_between", {"min_value": check.minimum, "max_value": check.maximum}
        case checks.Unique(where=None, by_partition=False):
            return _unique(check, contract)
        case checks.Constraint(path=()) if column := contract.column(check.column):
            found = _constraint(check, column, contract)
            return (found[0], {"column": column.name, **found[1]}) if found else None
    return None


def _unique(check: checks.Unique, contract: Contract) -> Expectation | None:
    columns = [contract.column(name) for name in check.columns]
    names = [column.name for column in columns if column and column.kind not in NESTED]
    if len(names) < len(columns):
        return None
    if len(names) == 1:
        return "expect_column_values_to_be_unique", {"column": names[0]}
    # By default, two keys that are null in the same place would clash.
    return "expect_compound_columns_to_be_unique", {"column_list": names, "ignore_row_if": "any_value_is_missing"}


def _constraint(check: checks.Constraint, column: Column, contract: Contract) -> Expectation | None:
    side = f"{check.name[:3]}_value"
    match check.name:
        case "required":
            return "expect_column_values_to_not_be_null", {}
        case "pattern" if regex := python_pattern(check.value[0]):
            return "expect_column_values_to_match_regex", {"regex": regex}
        case "enum" if values := _value_set(check, column, contract):
            return "expect_column_values_to_be_in_set", {"value_set": values}
        case "minimum" | "maximum" if (bound := _bound(check, column, contract)) is not None:
            return "expect_column_values_to_be_between", {side: bound}
        case "min_length" | "max_length" if column.kind == "string":  # It would measure how other values print.
            return "expect_column_value_lengths_to_be_between", {side: int(check.value[0])}
        case "required_keys":
            return "expect_column_values_to_match_json_schema", {"json_schema": {"required": list(check.value)}}
    return None


def _value_set(check: checks.Constraint, column: Column, contract: Contract) -> list[object] | None:
    """The values as JSON, if each still equals the column's own. JSON has no date, and 0.1 is not the decimal 0.1."""
    if column.kind in TEMPORAL:
        return None
    values: list[object] = []
    for text in check.value:
        value = parse_literal(text, column.kind, contract.zone)
        if not isinstance(value, Decimal):
            values.append(value)
        elif value == int(value):
            values.append(int(value))
        elif value == Decimal(float(value)):
            values.append(float(value))
        else:
            return None
    return values


def _bound(check: checks.Constraint, column: Column, contract: Contract) -> str | float | None:
    value = parse_literal(check.value[0], column.kind, contract.zone)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal):
        scale = column.sizes[1] if column.kind == "decimal" else 0
        return _as_double(Fraction(value), Fraction(1, 10**scale), is_minimum=check.name == "minimum")
    return value if isinstance(value, float) else None


def _as_double(bound: Fraction, step: Fraction, *, is_minimum: bool) -> float | None:
    """A double that lets through the same multiples of `step` as the bound does.

    Great Expectations makes each bound a double, and as one, a minimum of 0.01 is above the decimal 0.01.
    """
    last_allowed = (ceil if is_minimum else floor)(bound / step) * step
    first_refused = last_allowed - step if is_minimum else last_allowed + step
    if abs(last_allowed) >= _EXACT_INTEGERS:
        return None
    if float(last_allowed) == last_allowed:
        return float(last_allowed)
    halfway = float((last_allowed + first_refused) / 2)
    return halfway if min(last_allowed, first_refused) < halfway < max(last_allowed, first_refused) else None


def _configured(kind: str, arguments: Data, rule: Rule) -> Data:
    if rule.tolerance and rule.tolerance.endswith("%"):
        arguments = arguments | {"mostly": float(1 - allowed_amount(rule.tolerance, 1))}
    return {
        "type": kind,
        "kwargs": arguments,
        "severity": "warning" if rule.severity == "warn" else "critical",
        "description": rule.description or f"{rule.id}: {rule.expected}",
        "meta": {"rule": rule.id, "owner": rule.owner},
    }


def _differences(rule: Rule, contract: Contract) -> Iterator[str]:
    """How an exported rule is judged differently there."""
    check = rule.check
    if rule.severity in ("waivable", "quarantine"):
        yield f"severity {rule.severity}, which becomes critical"
    if rule.warn_until:
        yield "warn_until"
    if rule.tolerance and allowed_amount(rule.tolerance, 1):
        if not rule.tolerance.endswith("%"):
            yield f"tolerance {rule.tolerance}, which becomes 0"
        elif isinstance(check, checks.Constraint) and check.name != "required" and _may_be_null(check, contract):
            yield f"tolerance {rule.tolerance} of the rows, which becomes a share of the values that are not null"
    if isinstance(check, checks.Unique) and check.across_partitions:
        yield "the comparison with rows that are already served"
    if isinstance(check, checks.ColumnsPresent) and not check.required:
        yield "reading an absent column as null; there, it also fails its own expectations and schema.extra_columns"


def _may_be_null(check: checks.Constraint, contract: Contract) -> bool:
    """Whether a batch can pass with a null in this column."""
    required = checks.Constraint(check.column, (), "required", ("True",))
    strict = (rule for rule in rules_of(contract) if rule.severity == "block" and not rule.tolerance)
    return not any(rule.check == required for rule in strict)
