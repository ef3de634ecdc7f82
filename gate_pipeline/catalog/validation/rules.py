"""Validation that each rule is whole and can run, and that no severity or tolerance would be silently unused."""

import re
from collections.abc import Iterator
from decimal import Decimal

from gate_pipeline.catalog.validation.statements import check_sql, source_sql_problems
from gate_pipeline.contract import checks, sql
from gate_pipeline.contract.columns import RuleSettings
from gate_pipeline.contract.model import Contract, Declared
from gate_pipeline.contract.origin import KeyPath
from gate_pipeline.contract.references import unknown_column_message
from gate_pipeline.contract.rules import BOUNDS, CONSTRAINT_SYNONYMS, RULE_KINDS, Rule, kinds_of, rules_of
from gate_pipeline.contract.scalars import is_number
from gate_pipeline.contract.time_limit import OutOfTime
from gate_pipeline.contract.types import NESTED, TEMPORAL, parse_literal
from gate_pipeline.contract.yaml_document import Problems, at
from gate_pipeline.errors import did_you_mean

_ONLY_FOR = {
    "where": {"assert", "python", "unique", "references"},
    "columns": {"python"},
    "code": {"python"},
    "scope": {"unique"},
    **{bound: {"metric"} for bound in BOUNDS},
}


def declared_problems(contract: Contract) -> Problems:
    for index, declared in enumerate(contract.rules):
        where = ("rules", index)
        kinds = kinds_of(declared)
        if not re.fullmatch(r"[A-Za-z_][\w-]{0,99}", declared.id, re.ASCII):
            yield (*where, "id"), f"'{declared.id}' is not a rule id. Use letters, digits, _ and -."
        if len(kinds) != 1:
            yield where, f"The rule '{declared.id}' needs exactly one of: {', '.join(kinds or RULE_KINDS)}."
            continue
        for key, allowed in _ONLY_FOR.items():
            if getattr(declared, key) is not None and kinds[0] not in allowed:
                yield (*where, key), f"'{key}' applies to {', '.join(sorted(allowed))}, not to {kinds[0]}."
        yield from at((*where, kinds[0]), _argument_problems(contract, declared))
        known = [consumer.name for consumer in contract.consumers]
        if declared.consumer and known and declared.consumer not in known:
            hint = did_you_mean(declared.consumer, known)
            yield (*where, "consumer"), f"'{declared.consumer}' is not among the consumers.{hint}"


def _argument_problems(contract: Contract, rule: Declared) -> Iterator[str]:
    reference, distribution = rule.references, rule.distribution
    names = list(rule.unique or ())
    if reference:
        names += reference.columns
    if distribution:
        names.append(distribution.column)
    for name in names:
        column = contract.column(name)
        if column is None:
            yield unknown_column_message(contract, name)
        elif column.kind in NESTED:
            yield f"'{name}' is a {column.kind}, which this rule cannot compare."
        elif distribution and column.kind in TEMPORAL:
            yield f"'{name}' is a {column.kind}, which moves with every delivery. See freshness instead."
        elif reference:
            try:
                for text in reference.except_:
                    parse_literal(text, column.kind, contract.zone)
            except ValueError as error:
                yield f"'except': {error}"
    if reference and reference.to and len(reference.to) != len(reference.columns):
        yield "'columns' and 'to' must name the same number of columns."
    if reference and reference.except_ and len(reference.columns) > 1:
        yield "'except' lists values of one column. For a key of several, narrow the rule with 'where'."
    if rule.metric and all(getattr(rule, bound) is None for bound in BOUNDS):
        yield "A metric needs 'minimum', 'maximum' or 'equals'."
    numbers = {name: Decimal(text) for name in BOUNDS if (text := getattr(rule, name)) and is_number(text)}
    for name in BOUNDS:
        if (text := getattr(rule, name)) and name not in numbers and re.fullmatch(r"[-+\d.,% ]+", text):
            yield f"'{name}' is a plain number like 0.05 or 1200, or a query, but not '{text}'."
    if {"minimum", "maximum"} <= numbers.keys() and numbers["minimum"] > numbers["maximum"]:
        yield "'minimum' is above 'maximum', so no value could pass."
    if rule.reconcile and len(set(rule.reconcile.engines)) < 2:
        yield "'engines' needs at least two different engines."


def rule_problems(contract: Contract) -> Problems:
    rules = rules_of(contract)
    seen: set[str] = set()
    for rule in rules:
        if rule.id in seen:
            yield rule.where, f"Two rules have the id '{rule.id}'. Rename one."
        seen.add(rule.id)
        try:
            yield from at(rule.where, _severity_problems(rule))
            check_sql(contract, rule.check, {})
        except sql.SqlError as error:
            yield rule.where, f"{rule.id}: {error}"
        except OutOfTime as error:
            yield rule.where, f"{rule.id}: {error}"
            return
    if contract.source.sql:
        yield from at(("source", "sql"), source_sql_problems(contract, contract.source.sql))
    yield from _unused_settings(contract, rules)


def _severity_problems(rule: Rule) -> Iterator[str]:
    check = rule.check
    quarantines = rule.severity == "quarantine"
    if isinstance(check, checks.Typed) and (rule.severity in ("warn", "waivable") or rule.tolerance or rule.warn_until):
        yield f"{rule.id} is block or quarantine, with no tolerance or warn_until: such a value cannot be served."
    elif quarantines and not _reads_one_row(check):
        yield (
            f"{rule.id} cannot quarantine: it reads more than its own row. "
            "Give it another severity; on a column, use a map like severity: {pattern: quarantine}."
        )
    elif quarantines and (rule.tolerance or rule.warn_until):
        yield f"{rule.id} sets rows aside, so it takes no tolerance or warn_until. See max_quarantined."
    elif rule.tolerance and check.counts_rows:
        if not re.fullmatch(r"\d+|.*%", rule.tolerance):
            yield f"The tolerance of {rule.id} is a number of rows, or a share like 0.5%."
    elif rule.tolerance and not isinstance(check, checks.Metric | checks.Reconciled):
        yield f"{rule.id} takes no tolerance: its own limit says how much may differ."


def _reads_one_row(check: checks.Check) -> bool:
    return check.scope == "row" and not any(query.tables or query.uses("now") for query in check.statements())


def _unused_settings(contract: Contract, rules: list[Rule]) -> Problems:
    named = {"partition": contract.partition, "freshness": contract.freshness, "volume": contract.volume}
    blocks: list[tuple[KeyPath, RuleSettings]] = [((key,), block) for key, block in named.items() if block]
    for index, column in enumerate(contract.columns):
        blocks += column.walk(("schema", index))
    for where, block in blocks:
        given = {key: value for key in ("severity", "tolerance", "warn_until") if (value := getattr(block, key))}
        if not given:
            continue
        rule_names = [rule.id.rpartition(".")[2] for rule in rules if rule.where[: len(where)] == where]
        for key, setting in given.items():
            if isinstance(setting, dict):
                for name in setting:
                    if CONSTRAINT_SYNONYMS.get(name, name) not in rule_names:
                        yield (*where, key), f"There is no '{name}' rule here.{did_you_mean(name, rule_names)}"
            elif not rule_names or (rule_names == ["type"] and setting not in ("block", "quarantine")):
                why = " A type rule is always block or quarantine." if rule_names else ""
                yield (*where, key), f"No rule here could use this '{key}'.{why}"
