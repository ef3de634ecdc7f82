"""Validation that each rule can run as written, and that no severity or tolerance would be silently unused."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal

from gate_pipeline.contract import checks, sql
from gate_pipeline.contract.columns import RuleSettings, Shape
from gate_pipeline.contract.model import PARTITION_KEY, Contract, Declared
from gate_pipeline.contract.quoting import empty_select, quoted
from gate_pipeline.contract.references import unknown_column_message
from gate_pipeline.contract.rules import BOUNDS, CONSTRAINT_SYNONYMS, RULE_KINDS, Rule, kinds_of, rules_of
from gate_pipeline.contract.scalars import is_number
from gate_pipeline.contract.sql import aggregate_flags, walk_outside_subqueries
from gate_pipeline.contract.time_limit import OutOfTime
from gate_pipeline.contract.types import NESTED, TEMPORAL, parse_literal
from gate_pipeline.contract.yaml_document import KeyPath
from gate_pipeline.errors import did_you_mean

#: Messages, each with the keys that lead to its line.
Problems = Iterator[tuple[KeyPath, str]]

#: By table name, a query with that table's columns.
_Relations = Mapping[str, str]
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
        yield from (((*where, kinds[0]), message) for message in _argument_problems(contract, declared))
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
            yield from ((rule.where, message) for message in _severity_problems(rule))
            check_sql(contract, rule.check, {})
        except sql.SqlError as error:
            yield rule.where, f"{rule.id}: {error}"
        except OutOfTime as error:
            yield rule.where, f"{rule.id}: {error}"
            return
    if contract.source.sql:
        try:
            _check_source(contract, sql.query(contract.source.sql))
        except sql.SqlError as error:
            yield ("source", "sql"), f"{error}{keyword_hint(contract, error)}"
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


def check_sql(contract: Contract, check: checks.Check, others: Mapping[str, Contract]) -> None:
    """Raise `SqlError` for SQL that cannot run. Names and types are checked if all its tables are known."""
    try:
        statements = check.statements()
    except sql.SqlSyntaxError as error:
        raise sql.SqlError(f"{error}{keyword_hint(contract, error)}") from None
    if not statements:
        return
    known = {name: empty_served_table(other) for name, other in {**others, contract.dataset: contract}.items()}
    known["batch"] = known["landed"] = empty_select(contract.columns)
    for statement in statements:
        _check_parameters(contract, statement)
        if "control" in statement.tables and not contract.source.control:
            raise sql.SqlError("It reads control, but the contract has no 'source.control'.")
        if isinstance(check, checks.Reconciled):
            _check_reconcile(contract, statement)
        names = {"batch", *statement.tables}
        relations = {name: known[name] for name in names} if names <= known.keys() else None
        if relations:
            _check_types(check, statement, relations)
        _check_engines(contract, check, statement, relations)


def keyword_hint(contract: Contract, error: Exception) -> str:
    """A sentence to append to a syntax error, if the SQL names a column by a keyword without quotes."""
    if not isinstance(error, sql.SqlSyntaxError):
        return ""
    unquoted = re.sub(r"""'[^']*'|"[^"]*"|--.*""", " ", error.text.removeprefix("SELECT "))
    words = set(re.findall(r"\w+", unquoted.lower())) & sql.keywords()
    names = [quoted(column.name) for column in contract.columns if column.name.lower() in words]
    return f" A column named like an SQL keyword needs double quotes: {', '.join(names)}." if names else ""


def _check_engines(contract: Contract, check: checks.Check, statement: sql.Sql, relations: _Relations | None) -> None:
    engines = check.engines if isinstance(check, checks.Reconciled) else (contract.engine,)
    for engine in (name for name in engines if name in ("spark", "trino", "snowflake")):
        from gate_pipeline.engines.spark.translate import allowlist, validation

        if isinstance(check, checks.Reconciled):
            allowlist.require_reconcile_support(contract, statement, engine)
            continue
        allowlist.require_spark_support(statement)
        if relations:
            text = statement.render({})
            select = f"SELECT * FROM {text}" if isinstance(check, checks.OnQuery) else f"SELECT {text} FROM batch"
            validation.require_translatable(select, relations)


def empty_served_table(contract: Contract) -> str:
    """A query with the served table's columns and no rows."""
    return empty_select(contract.columns, f", '' AS {PARTITION_KEY}" if contract.partition else "")


def _check_parameters(contract: Contract, statement: sql.Sql) -> None:
    known = [*sql.PARAMETERS, *filter(None, [contract.partitioned_by])]
    for _, name in sorted(statement.parameters):
        if name not in known:
            raise sql.SqlError(f"There is no parameter ${name}.{did_you_mean(name, known)}")
        if name != "now" and not contract.partition:
            raise sql.SqlError(f"${name} has no value, since the contract has no 'partition' block.")
        if name in ("start", "end") and contract.partition and not contract.partition.grain:
            raise sql.SqlError(f"${name} has no value, since 'partition' has no 'grain'.")


def _check_source(contract: Contract, statement: sql.Sql) -> None:
    _check_parameters(contract, statement)
    if forbidden := statement.tables & {*sql.OWN_TABLES, contract.dataset}:
        raise sql.SqlError(f"A source reads other datasets, so it cannot read {min(forbidden)}.")
    if not statement.tables:
        raise sql.SqlError("A source query must read at least one other dataset.")
    if (by := contract.partitioned_by) and not (statement.uses(by) or statement.uses("partition")):
        raise sql.SqlError(f"Every {by} would get the same rows. Choose them with ${by}, like: WHERE {by} = ${by}.")


def _check_types(check: checks.Check, statement: sql.Sql, relations: _Relations) -> None:
    text = statement.render({})
    if isinstance(check, checks.OnQuery):
        types = sql.result_types(text, relations)
        if isinstance(check, checks.Metric) and (len(types) != 1 or re.match(r"DATE|TIME|INTERV", types[0])):
            raise sql.SqlError(f"A metric yields one number, but this query yields {', '.join(types)}.")
    elif isinstance(check, checks.Fresh):
        if not re.match(r"DATE|TIMESTAMP", sql.result_types(f"(SELECT {text} FROM batch)", relations)[0]):
            raise sql.SqlError("'measured_by' must give a time, like max(created_at).")
        sql.result_types(f"(SELECT {text}, count(*) FROM batch)", relations)
    else:
        if any(node.get("class") == "STAR" for node in walk_outside_subqueries(statement.node["select_list"])):
            raise sql.SqlError("A condition must name the columns that it reads.")
        kind = sql.result_types(f"(SELECT {text} FROM batch WHERE {text} IS NULL)", relations)[0]
        if kind != "BOOLEAN":
            raise sql.SqlError(f"A condition is true or false, but this gives {kind}.")


def _check_reconcile(contract: Contract, statement: sql.Sql) -> None:
    node = statement.node
    if statement.uses("now"):
        raise sql.SqlError("A reconcile query cannot use the clock.")
    if not statement.tables or statement.tables - {"batch", contract.dataset}:
        raise sql.SqlError("A reconcile query reads the candidate's files only: FROM batch.")
    if not any(aggregate_flags(node)):
        raise sql.SqlError("A reconcile query must aggregate, like count(*) or sum(amount), not return rows.")
    if any(item.get("class") == "STAR" for item in node["select_list"]):
        raise sql.SqlError("A reconcile query must name the columns that it groups by.")
    for select in sql.walk(node):
        modifiers = {modifier["type"] for modifier in select.get("modifiers") or ()}
        if ("ORDER_MODIFIER" in modifiers) != ("LIMIT_MODIFIER" in modifiers):
            raise sql.SqlError("Groups are compared in any order: use ORDER BY and LIMIT together, or neither.")


def _unused_settings(contract: Contract, rules: list[Rule]) -> Problems:
    named = {"partition": contract.partition, "freshness": contract.freshness, "volume": contract.volume}
    blocks: list[tuple[KeyPath, RuleSettings]] = [((key,), block) for key, block in named.items() if block]
    for index, column in enumerate(contract.columns):
        blocks += _walk_shapes(column, ("schema", index))
    for where, block in blocks:
        given = {key: value for key in ("severity", "tolerance", "warn_until") if (value := getattr(block, key))}
        rule_names = [rule.id.rpartition(".")[2] for rule in rules if given and rule.where[: len(where)] == where]
        for key, setting in given.items():
            if isinstance(setting, dict):
                for name in setting:
                    if CONSTRAINT_SYNONYMS.get(name, name) not in rule_names:
                        yield (*where, key), f"There is no '{name}' rule here.{did_you_mean(name, rule_names)}"
            elif not rule_names or (rule_names == ["type"] and setting not in ("block", "quarantine")):
                why = " A type rule is always block or quarantine." if rule_names else ""
                yield (*where, key), f"No rule here could use this '{key}'.{why}"


def _walk_shapes(shape: Shape, where: KeyPath) -> Iterator[tuple[KeyPath, RuleSettings]]:
    yield where, shape
    for step, child in shape.places():
        yield from _walk_shapes(child, (*where, *step))
