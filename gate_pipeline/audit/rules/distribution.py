"""Whether a column's values have shifted from the baseline, and what moved."""

from collections.abc import Sequence
from fractions import Fraction
from statistics import median

from gate_pipeline.audit.context import AuditContext
from gate_pipeline.audit.exposure import hidden_columns
from gate_pipeline.audit.rules.volume import baseline
from gate_pipeline.common.redaction import MASK, display_value
from gate_pipeline.common.text import percent
from gate_pipeline.contract import checks
from gate_pipeline.contract.quoting import quoted, sql_list, sql_value
from gate_pipeline.contract.rules import Rule
from gate_pipeline.contract.scalars import fraction
from gate_pipeline.contract.types import NUMERIC
from gate_pipeline.engines import relations
from gate_pipeline.engines.duckdb import DuckDB, Engine
from gate_pipeline.engines.relations import Slice
from gate_pipeline.records.manifest import layout_of
from gate_pipeline.records.measurement import Finding, skipped, unevaluated, verdict

# Rarer categories are compared as one, or a column of ids would always look new.
_MAX_CATEGORIES = 50
_STEPS = 20


def distribution_shift(context: AuditContext, rule: Rule, check: checks.Distribution) -> Finding:
    column = context.contract.column(check.column)
    assert column
    stored = next(entry for entry in layout_of(context.contract) if entry[0] == column.name)
    earlier = [slice_ for slice_ in baseline(context, check.baseline) if slice_.rows and stored in slice_.layout]
    if not context.partitioning.keeps_history:
        # Releases that are no longer served may have been removed before the contract had this rule.
        earlier = [slice_ for slice_ in earlier if all(file.exists() for file in slice_.files)]
    if not earlier:
        return skipped("there is no baseline yet")
    if not context.compared.rows:
        return skipped("the partition has no rows") if context.whole else unevaluated("volume.min_rows")
    if context.whole is None:
        context.require_valid_columns(check.names())
    slices = [context.compared, *earlier]
    tables = [relations.table([slice_], (stored,)) for slice_ in slices]
    tables = [f"(SELECT {quoted(column.name)} AS v FROM ({table}))" for table in tables]
    hidden = column.name in hidden_columns(context) or not context.contract.samples
    compare = _numeric_shift if column.kind in NUMERIC and not column.enum else _mix_shift
    shift, moved = compare(context, tables, slices, hidden)
    message = f"shifted by {percent(float(shift))}" + (f": {moved}" if shift else "")
    fix = "Ask the producer whether this change is real."
    return verdict(shift <= fraction(check.max_shift), message, fix, percent(float(shift)))


def _shares(
    context: AuditContext, tables: Sequence[str], slices: Sequence[Slice], conditions: Sequence[str]
) -> list[tuple[Fraction, Fraction]]:
    """For each condition, the share of rows that meet it: usually, and now."""
    counts = ", ".join(f"count(*) FILTER (WHERE {condition})" for condition in conditions)
    now, *before = (
        [Fraction(count, slice_.rows) for count in context.engine.rows(f"SELECT {counts} FROM {table}")[0]]
        for table, slice_ in zip(tables, slices, strict=True)
    )
    return [(median(shares[index] for shares in before), share) for index, share in enumerate(now)]


def _describe_change(usual: Fraction, now: Fraction) -> str:
    return f"{percent(float(usual))} → {percent(float(now))}"


def _mix_shift(context: AuditContext, tables: list[str], slices: list[Slice], hidden: bool) -> tuple[Fraction, str]:
    """The share of rows that would have to change category (total variation distance)."""
    tables = [f"(SELECT CAST(v AS VARCHAR) AS v FROM {table})" for table in tables]
    common = "SELECT v FROM {} WHERE v IS NOT NULL GROUP BY v HAVING count(*) > {} ORDER BY count(*) DESC, v LIMIT {}"
    frequent: set[str] = set()
    for table, slice_ in zip(tables, slices, strict=True):
        too_rare = 1 if slice_.rows > _MAX_CATEGORIES else 0
        frequent.update(value for (value,) in context.engine.rows(common.format(table, too_rare, _MAX_CATEGORIES)))
    values = sorted(frequent)
    rest = f"v NOT IN ({sql_list(values)})" if values else "v IS NOT NULL"
    shares = _shares(context, tables, slices, [*(f"v = {sql_value(value)}" for value in values), "v IS NULL", rest])
    labels = [*(display_value(value, hidden) for value in values), "null", "all others"]
    moves = sorted(zip(labels, shares, strict=True), key=lambda move: -abs(move[1][0] - move[1][1]))
    # Medians need not add up to one, so what grew and what shrank may differ.
    grown = sum((max(now - usual, Fraction(0)) for usual, now in shares), Fraction(0))
    shrunk = sum((max(usual - now, Fraction(0)) for usual, now in shares), Fraction(0))
    moved = ", ".join(f"{label} {_describe_change(*pair)}" for label, pair in moves[:3] if pair[0] != pair[1])
    return (grown + shrunk) / 2, moved


def _numeric_shift(context: AuditContext, tables: list[str], slices: list[Slice], hidden: bool) -> tuple[Fraction, str]:
    """The largest change in the share of rows below any one value (Kolmogorov-Smirnov distance)."""
    tables = [f"(SELECT CAST(v AS DOUBLE) AS v FROM {table})" for table in tables]
    quantiles = [_quantiles(context.engine, table) for table in tables]
    edges = sorted({edge for values in quantiles for edge in values})
    shares = _shares(context, tables, slices, ["v IS NULL", *(f"v <= {sql_value(edge)}" for edge in edges)])
    labels = ["null", *(f"at most {MASK if hidden else f'{edge:,.12g}'}" for edge in edges)]
    label, (usual, now) = max(zip(labels, shares, strict=True), key=lambda move: abs(move[1][0] - move[1][1]))
    moved = f"{label} {_describe_change(usual, now)}"
    medians = [values[_STEPS // 2] for values in quantiles[1:] if values]
    if medians and quantiles[0] and not hidden:
        moved = f"median {median(medians):,.12g} → {quantiles[0][_STEPS // 2]:,.12g}, {moved}"
    return abs(usual - now), moved


def _quantiles(engine: Engine, table: str) -> list[float]:
    """The least value, and for each step the first value that has that share of the values at or below it."""
    steps = range(_STEPS + 1)
    if isinstance(engine, DuckDB):
        [(quantiles,)] = engine.rows(f"SELECT quantile_disc(v, {[step / _STEPS for step in steps]}) FROM {table}")
        return quantiles or []
    # Spark's own function holds every value in one task's memory, and rounds its position differently.
    counted = f"SELECT v, count(*) AS n FROM {table} WHERE v IS NOT NULL GROUP BY v"
    ranked = f"SELECT v, sum(n) OVER (ORDER BY v) AS upto, sum(n) OVER () AS total FROM ({counted})"
    firsts = ", ".join(
        f"min(v) FILTER (WHERE CAST(upto AS BIGINT) * {_STEPS} >= CAST(total AS BIGINT) * {step})" for step in steps
    )
    return [value for value in engine.rows(f"SELECT {firsts} FROM ({ranked})")[0] if value is not None]
