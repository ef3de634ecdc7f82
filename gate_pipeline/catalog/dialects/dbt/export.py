"""A contract as a dbt model. Exported keys are popped from `rest`; what remains is reported."""

import re

from gate_pipeline.catalog.dialects.dbt.spelling import column_entry, described, sql_name, without_jinja
from gate_pipeline.catalog.dialects.output import Data, as_number, leftovers
from gate_pipeline.contract.columns import Column
from gate_pipeline.contract.model import Contract, dataset_name
from gate_pipeline.contract.quoting import sql_type, sql_value
from gate_pipeline.contract.rules import Rule, rules_of
from gate_pipeline.contract.types import NUMERIC, parse_literal

_TYPES = {"timestamp_local": "timestamp without time zone", "object": "json", "uuid": "uuid", "time": "time"}
_SEVERITY_KEYS = ("severity", "tolerance", "warn_until")
#: dbt renders a test's arguments as Jinja, and takes one that looks like a call of these for Jinja too.
_JINJA = re.compile(r"\{[{%#]|^\s*(env_var|ref|var|source|doc)\s*\(.+\)\s*$")


def to_dbt(contract: Contract) -> tuple[Data, list[str]]:
    rest = contract.document()
    lost: list[str] = []
    rules = {rule.id: rule for rule in rules_of(contract)}
    del rest["name"]
    model: Data = {"name": contract.dataset, **described(rest.pop("description", None))}
    model["config"] = {"meta": {"owner": without_jinja(rest["owner"].pop("team"))}}
    lost += leftovers(rest.pop("owner"), "owner.")
    columns = zip(contract.columns, rest.pop("schema"), strict=True)
    model["columns"] = [_column(column, keys, contract, rules, lost) for column, keys in columns]
    for keys in rest.pop("rules", ()):
        if test := _rule_as_test(keys, contract):
            model.setdefault("data_tests", []).append(_test(*test, rules[keys["id"]], lost, keys))
        else:
            lost.append(f"the rule {keys['id']}")
    return {"version": 2, "models": [model]}, lost + leftovers(rest)


def _column(column: Column, rest: Data, contract: Contract, rules: dict[str, Rule], lost: list[str]) -> Data:
    name, kind = column.name, column.kind
    data_type = _TYPES.get(kind) or sql_type(column)
    entry = column_entry(column, data_type if '"' in data_type else data_type.lower())
    if column.classification == "personal":
        entry["config"] = {"meta": {"pii": True}}
        del rest["classification"]
    tests: dict[str, tuple[str, Data]] = {}
    if rest.pop("required", False):
        tests["required"] = ("not_null", {})
    if column.unique is True or (column.unique and not contract.accumulates):
        tests["unique"] = ("unique", {})
    if column.enum and not any(map(_JINJA.search, column.enum)):
        numbers = [as_number(text) for text in column.enum]
        bare = kind in NUMERIC and all(numbers)
        # dbt puts each value between quotes as it is.
        escaped = [text.replace("'", "''") for text in column.enum]
        tests["enum"] = ("accepted_values", {"values": numbers, "quote": False} if bare else {"values": escaped})
    if column.references:
        parent, _, key = column.references.partition(".")
        tests["references"] = ("relationships", _relationship(parent, key or name))
    for key in ("minimum", "maximum"):
        if key in rest:
            number = as_number(rest[key]) if kind in NUMERIC else None
            bound = number or sql_value(parse_literal(rest[key], kind, contract.zone))
            tests[key] = ("dbt_utils.accepted_range", {f"{key[:3]}_value": bound})
    if '"' in name or _JINJA.search(name):  # dbt cannot quote such a name.
        lost += [f"{name}.{key}" for key in tests]
    elif tests:
        entry["data_tests"] = [_test(*test, rules[f"{name}.{key}"], lost) for key, test in tests.items()]
    if kind == "fixed":
        lost.append(f"{name}: the length of {column.type}")
    if rules[f"{name}.type"].severity == "quarantine":
        lost.append(f"{name}.type: severity quarantine")
    lost += leftovers(rest, f"{name}.", exported=("name", "type", "description", *tests, *_SEVERITY_KEYS))
    return entry


def _rule_as_test(keys: Data, contract: Contract) -> tuple[str, Data] | None:
    if any(re.search(r"[${]|\b(select|batch)\b", keys.get(key, ""), re.IGNORECASE) for key in ("assert", "where")):
        return None
    if "assert" in keys:
        # dbt lets a null through, which an assert does not.
        condition = keys["assert"].strip() + ("\n" if "--" in keys["assert"] else "")
        return "dbt_utils.expression_is_true", {"expression": f"({condition}) IS TRUE"}
    if "unique" in keys and not (keys.get("scope") == "partition" and contract.accumulates):
        optional = [name for name in keys["unique"] if (column := contract.column(name)) and not column.required]
        # dbt takes nulls as equal.
        not_null = [f"{sql_name(name)} IS NOT NULL" for name in optional]
        if not_null:
            existing = [f"({keys['where']})"] if "where" in keys else []
            keys["where"] = " AND ".join(existing + not_null)
        arguments = {"combination_of_columns": list(map(sql_name, keys["unique"]))}
        return "dbt_utils.unique_combination_of_columns", arguments
    if (reference := keys.get("references")) and len(reference["columns"]) == 1 and "except" not in reference:
        [field] = reference.get("to", reference["columns"])
        column_name = sql_name(reference["columns"][0])
        return "relationships", {"column_name": column_name, **_relationship(reference["dataset"], field)}
    return None


def _relationship(parent: str, field: str) -> Data:
    return {"to": f"ref('{dataset_name(parent)}')", "field": sql_name(field)}


def _test(kind: str, arguments: Data, rule: Rule, lost: list[str], declared: Data | None = None) -> Data | str:
    config: Data = {"severity": "warn"} if rule.severity == "warn" else {}
    if rule.severity in ("waivable", "quarantine"):
        lost.append(f"{rule.id}: severity {rule.severity}, which becomes an error")
    if rule.warn_until:
        lost.append(f"{rule.id}: warn_until")
    # These count values where the gate counts rows.
    if rule.tolerance and (rule.tolerance.endswith("%") or "unique" in kind or kind == "accepted_values"):
        lost.append(f"{rule.id}: tolerance {rule.tolerance}")
    elif rule.tolerance:
        config |= {"error_if": f">{rule.tolerance}", "warn_if": f">{rule.tolerance}"}
    named: Data = {}
    if declared:
        named = {"name": rule.id, **described(rule.description)}
        config |= {"where": declared["where"]} if "where" in declared else {}
        exported = ("id", "description", "where", "assert", "unique", "scope", "references", *_SEVERITY_KEYS)
        lost += leftovers(declared, f"{rule.id}: ", exported)
    body = named | {key: value for key, value in (("arguments", arguments), ("config", config)) if value}
    return {kind: body} if body else kind
