"""The same aggregate on several engines over the same files, compared group by group."""

import math
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from decimal import Decimal
from fractions import Fraction
from importlib import import_module
from itertools import zip_longest
from typing import Any

import pyarrow as pa

from gate_pipeline.audit.context import AuditContext
from gate_pipeline.audit.exposure import hidden_outputs
from gate_pipeline.common.redaction import display_value
from gate_pipeline.common.text import plural
from gate_pipeline.contract import checks, sql
from gate_pipeline.contract.quoting import empty_select, quoted
from gate_pipeline.contract.rules import Rule
from gate_pipeline.contract.scalars import allowed_amount
from gate_pipeline.engines import datafusion, relations
from gate_pipeline.engines.duckdb import DuckDB, EngineError
from gate_pipeline.records.manifest import layout_of
from gate_pipeline.records.measurement import Finding, Sample, errored, passed

Row = tuple[Any, ...]
Number = int | float | Decimal

# Engines add doubles in different orders.
_FLOAT_NOISE = Fraction(1, 10**9)
_MAX_GROUPS = 100_000
#: The engines that the gate does not come with, each with its module. That has a `run`, which also gives the version.
_OTHER_ENGINES = {"spark": "spark.reconcile", "trino": "trino", "snowflake": "snowflake.reconcile"}


def reconciled(context: AuditContext, rule: Rule, check: checks.Reconciled) -> Finding:
    statement = sql.query(check.query)
    context.require_valid_inputs(statement)
    select = f"SELECT * FROM {context.fill(statement)} AS result LIMIT {_MAX_GROUPS + 1}"
    results = {name: _run_on(name, context, select) for name in check.engines}
    (first, reference), *others = results.items()
    if reference.num_rows > _MAX_GROUPS:
        return errored(f"the query gives more than {_MAX_GROUPS:,} groups", "Group more coarsely.")
    measures = sql.aggregate_flags(statement.node)
    names = _column_names(context, select)
    hidden = hidden_outputs(context, statement, names)
    samples = []
    for engine, result in others:
        for ours, theirs in _pair_rows(reference, result, measures):
            if ours is None or theirs is None or not _rows_agree(ours, theirs, rule.tolerance):
                values = {
                    name: display_value(_show_both(a, b) if measure else _text(a if ours else b), name in hidden)
                    for name, measure, a, b in zip_longest(names, measures, ours or (), theirs or ())
                }
                present_on = first if ours else engine
                note = f"only on {present_on}" if None in (ours, theirs) else f"{first} vs {engine}"
                samples.append(Sample(values=values, note=note))
    if not samples:
        return passed(f"{' and '.join(results)} agree on {plural(reference.num_rows, 'group')}")
    return Finding(
        status="failed",
        message=f"the engines differ on {len(samples):,} of {plural(reference.num_rows, 'group')}",
        fix="Readers on these engines would see different numbers. Look for a cast or a division in the query.",
        failed_rows=len(samples),
        samples=tuple(samples[: context.contract.samples]),
    )


def _column_names(context: AuditContext, select: str) -> list[str]:
    """The result's columns as DuckDB names them, whichever engines ran the query."""
    empty = empty_select(context.contract.columns)
    return list(sql.result_columns(f"({select})", {"batch": empty, context.contract.dataset: empty}))


def _run_on(engine: str, context: AuditContext, select: str) -> pa.Table:
    try:
        if engine == "duckdb":
            return _run_on_duckdb(context, select)
        if engine == "datafusion":
            return datafusion.run(context.contract, context.candidate, select)
        module = import_module(f"gate_pipeline.engines.{_OTHER_ENGINES[engine]}")
        result, context.versions[engine] = module.run(context.contract, context.candidate, select)
        return result
    except EngineError as error:
        raise EngineError(str(error), quotes_data=error.quotes_data, transient=error.transient, engine=engine) from None


def _run_on_duckdb(context: AuditContext, select: str) -> pa.Table:
    contract = context.contract
    select = f"WITH {quoted(contract.dataset)} AS (SELECT * FROM batch) {select}"
    if isinstance(context.engine, DuckDB):
        context.relation("batch")
        return context.engine.table(select)
    with DuckDB([context.candidate.folder], contract.timezone, contract.timeout_seconds) as engine:
        engine.define("batch", relations.table([context.candidate.slice], layout_of(contract)))
        return engine.table(select)


def _show_both(ours: Any, theirs: Any) -> str:
    return _text(ours) if ours == theirs else f"{_text(ours)} vs {_text(theirs)}"


def _text(value: Any) -> str:
    return "null" if value is None else str(value)


def _pair_rows(ours: pa.Table, theirs: pa.Table, measures: list[bool]) -> Iterator[tuple[Row | None, Row | None]]:
    """Rows matched by their group's key, and in sorted order where the query does not select the key."""
    groups: defaultdict[Row, tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for side, table in enumerate((ours, theirs)):
        for row in zip(*(map(_normalize, column.to_pylist()) for column in table.columns), strict=True):
            key = tuple(value for value, measure in zip(row, measures, strict=True) if not measure)
            groups[key][side].append(row)
    for key in sorted(groups, key=_sort_key):
        yield from zip_longest(*(sorted(rows, key=_sort_key) for rows in groups[key]))


def _normalize(value: Any) -> Any:
    if isinstance(value, datetime):
        if value.tzinfo:
            return value.astimezone(UTC)
        return value.date() if value.time() == time() else value
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if value is None or isinstance(value, Number | date) else str(value)


def _sort_key(row: Row) -> list[tuple[int, Any]]:
    return [(0, value) if isinstance(value, Number) else (1, str(value)) for value in row]


def _rows_agree(ours: Row, theirs: Row, tolerance: str | None) -> bool:
    return all(_values_agree(a, b, tolerance) for a, b in zip(ours, theirs, strict=True))


def _values_agree(ours: Any, theirs: Any, tolerance: str | None) -> bool:
    if not (isinstance(ours, Number) and isinstance(theirs, Number)):
        return bool(ours == theirs)
    size = max(abs(Fraction(ours)), abs(Fraction(theirs)))
    slack = allowed_amount(tolerance, size)
    if isinstance(ours, float) or isinstance(theirs, float):
        # The average of decimals is a double on one engine and a longer decimal on another.
        places = [int(value.as_tuple().exponent) for value in (ours, theirs) if isinstance(value, Decimal)]
        slack = max(slack, size * _FLOAT_NOISE, *(Fraction(10) ** place for place in places if place <= -4))
    return abs(Fraction(ours) - Fraction(theirs)) <= slack
