"""Validation of a contract's SQL: that it can run, on its engines, and gives what its place needs."""

import re
from collections.abc import Iterator, Mapping

from gate_pipeline.contract import checks, sql
from gate_pipeline.contract.model import PARTITION_KEY, Contract
from gate_pipeline.contract.quoting import empty_select, quoted
from gate_pipeline.contract.time_limit import OutOfTime
from gate_pipeline.errors import did_you_mean

#: By table name, a query with that table's columns.
_Relations = Mapping[str, str]


def check_sql(contract: Contract, check: checks.Check, others: Mapping[str, Contract]) -> None:
    """Raise `SqlError` for SQL that cannot run. Names and types are checked if all its tables are known."""
    try:
        statements = check.statements()
    except sql.SqlSyntaxError as error:
        raise sql.SqlError(_explain(contract, error)) from None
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


def condition_problems(contract: Contract, condition: str, too_much: str, *, allow_batch: bool) -> Iterator[str]:
    """The problems of a condition on one row alone. `too_much` is the message for one that reads more."""
    try:
        statement = sql.expression(condition)
        if statement.tables or statement.parameters or ("batch" in statement.names and not allow_batch):
            yield too_much
        else:
            check_sql(contract, checks.Filtered(condition), {})
    except (sql.SqlError, OutOfTime) as error:
        yield _explain(contract, error)


def source_sql_problems(contract: Contract, query: str) -> Iterator[str]:
    try:
        _check_source(contract, sql.query(query))
    except sql.SqlError as error:
        yield _explain(contract, error)


def empty_served_table(contract: Contract) -> str:
    """A query with the served table's columns and no rows."""
    return empty_select(contract.columns, f", '' AS {PARTITION_KEY}" if contract.partition else "")


def _explain(contract: Contract, error: Exception) -> str:
    """The error's message, with a hint if its SQL does not parse and names a column by a keyword without quotes."""
    if not isinstance(error, sql.SqlSyntaxError):
        return str(error)
    unquoted = re.sub(r"""'[^']*'|"[^"]*"|--.*""", " ", error.text.removeprefix("SELECT "))
    words = set(re.findall(r"\w+", unquoted.lower())) & sql.keywords()
    names = ", ".join(quoted(column.name) for column in contract.columns if column.name.lower() in words)
    return f"{error} A column named like an SQL keyword needs double quotes: {names}." if names else str(error)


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
    def types_of(select: str) -> list[str]:
        return list(sql.result_columns(select, relations).values())

    text = statement.render({})
    if isinstance(check, checks.OnQuery):
        types = types_of(text)
        if isinstance(check, checks.Metric) and (len(types) != 1 or re.match(r"DATE|TIME|INTERV", types[0])):
            raise sql.SqlError(f"A metric yields one number, but this query yields {', '.join(types)}.")
    elif isinstance(check, checks.Fresh):
        if not re.match(r"DATE|TIMESTAMP", types_of(f"(SELECT {text} FROM batch)")[0]):
            raise sql.SqlError("'measured_by' must give a time, like max(created_at).")
        types_of(f"(SELECT {text}, count(*) FROM batch)")
    else:
        if any(node.get("class") == "STAR" for node in sql.walk(statement.node["select_list"], skip="subquery")):
            raise sql.SqlError("A condition must name the columns that it reads.")
        kind = types_of(f"(SELECT {text} FROM batch WHERE {text} IS NULL)")[0]
        if kind != "BOOLEAN":
            raise sql.SqlError(f"A condition is true or false, but this gives {kind}.")


def _check_reconcile(contract: Contract, statement: sql.Sql) -> None:
    node = statement.node
    if statement.uses("now"):
        raise sql.SqlError("A reconcile query cannot use the clock.")
    if not statement.tables or statement.tables - {"batch", contract.dataset}:
        raise sql.SqlError("A reconcile query reads the candidate's files only: FROM batch.")
    if not any(sql.aggregate_flags(node)):
        raise sql.SqlError("A reconcile query must aggregate, like count(*) or sum(amount), not return rows.")
    if any(item.get("class") == "STAR" for item in node["select_list"]):
        raise sql.SqlError("A reconcile query must name the columns that it groups by.")
    for select in sql.walk(node):
        modifiers = {modifier["type"] for modifier in select.get("modifiers") or ()}
        if ("ORDER_MODIFIER" in modifiers) != ("LIMIT_MODIFIER" in modifiers):
            raise sql.SqlError("Groups are compared in any order: use ORDER BY and LIMIT together, or neither.")
