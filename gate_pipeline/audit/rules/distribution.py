"""Whether a column's values have shifted from the baseline, and what moved."""

from collections.abc import Sequence
from fractions import Fraction
from statistics import median

from gate_pipeline.audit.context import AuditContext
from gate_pipeline.audit.rules.volume import baseline
from gate_pipeline.common.redaction import MASK, shown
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
_CATEGORIES = 50
_STEPS = 20


def distributed(context: AuditContext, rule: Rule, check: checks.Distribution) -> Finding:
    column = context.contract.column(check.column)
    assert column
    stored = next(entry for entry in layout_of(context.contract) if entry[0] == column.name)
    earlier = [each for each in baseline(context, check.baseline) if each.rows and stored in each.layout]
    if not context.contract.accumulates:
        # Releases that are no longer served may have been removed before the contract had this rule.
        earlier = [each for each in earlier if all(file.exists() for file in each.files)]
    if not earlier:
        return skipped("there is no baseline yet")
    if not context.manifest.rows.accepted:
        return unevaluated("volume.min_rows")
    context.require_whole(check.names())
    slices = [context.candidate.slice, *earlier]
    sides = [f"(SELECT {quoted(column.name)} AS v FROM ({relations.table([s], (stored,), None)}))" for s in slices]
    hidden = column.classified or not context.contract.samples
    compare = _numbers if column.kind in NUMERIC and not column.enum else _categories
    shift, moved = compare(context, sides, slices, hidden)
    message = f"shifted by {percent(float(shift))}" + (f": {moved}" if shift else "")
    fix = "Ask the producer whether this change is real."
    return verdict(shift <= fraction(check.max_shift), message, fix, percent(float(shift)))


def _shares(
    context: AuditContext, sides: Sequence[str], slices: Sequence[Slice], conditions: Sequence[str]
) -> list[tuple[Fraction, Fraction]]:
    """For each condition, the share of rows that meet it: usually, and now."""
    counts = ", ".join(f"count(*) FILTER (WHERE {condition})" for condition in conditions)
    now, *before = (
        [Fraction(count, each.rows) for count in context.engine.rows(f"SELECT {counts} FROM {side}")[0]]
        for side, each in zip(sides, slices, strict=True)
    )
    return [(median(shares[at] for shares in before), share) for at, share in enumerate(now)]


def _change(usual: Fraction, now: Fraction) -> str:
    return f"{percent(float(usual))} → {percent(float(now))}"


def _categories(context: AuditContext, sides: list[str], slices: list[Slice], hidden: bool) -> tuple[Fraction, str]:
    """The share of rows that would have to change category (total variation distance)."""
    sides = [f"(SELECT CAST(v AS VARCHAR) AS v FROM {side})" for side in sides]
    common = "SELECT v FROM {} WHERE v IS NOT NULL GROUP BY v HAVING count(*) > {} ORDER BY count(*) DESC, v LIMIT {}"
    values = sorted(
        {
            value
            for side, each in zip(sides, slices, strict=True)
            for (value,) in context.engine.rows(common.format(side, int(each.rows > _CATEGORIES), _CATEGORIES))
        }
    )
    rest = f"v NOT IN ({sql_list(values)})" if values else "v IS NOT NULL"
    shares = _shares(context, sides, slices, [*(f"v = {sql_value(value)}" for value in values), "v IS NULL", rest])
    labels = [*(shown(value, hidden) for value in values), "null", "all others"]
    moves = sorted(zip(labels, shares, strict=True), key=lambda move: -abs(move[1][0] - move[1][1]))
    # Medians need not add up to one, so what grew and what shrank may differ.
    grown = sum((max(now - usual, Fraction(0)) for usual, now in shares), Fraction(0))
    shrunk = sum((max(usual - now, Fraction(0)) for usual, now in shares), Fraction(0))
    moved = ", ".join(f"{label} {_change(*pair)}" for label, pair in moves[:3] if pair[0] != pair[1])
    return (grown + shrunk) / 2, moved


def _numbers(context: AuditContext, sides: list[str], slices: list[Slice], hidden: bool) -> tuple[Fraction, str]:
    """The largest change in the share of rows below any one value (Kolmogorov-Smirnov distance)."""
    sides = [f"(SELECT CAST(v AS DOUBLE) AS v FROM {side})" for side in sides]
    quantiles = [_quantiles(context.engine, side) for side in sides]
    edges = sorted({edge for each in quantiles for edge in each})
    shares = _shares(context, sides, slices, ["v IS NULL", *(f"v <= {sql_value(edge)}" for edge in edges)])
    labels = ["null", *(f"at most {MASK if hidden else f'{edge:,.12g}'}" for edge in edges)]
    label, (usual, now) = max(zip(labels, shares, strict=True), key=lambda move: abs(move[1][0] - move[1][1]))
    moved = f"{label} {_change(usual, now)}"
    middles = [each[_STEPS // 2] for each in quantiles[1:] if each]
    if middles and quantiles[0] and not hidden:
        moved = f"median {median(middles):,.12g} → {quantiles[0][_STEPS // 2]:,.12g}, {moved}"
    return abs(usual - now), moved


def _quantiles(engine: Engine, side: str) -> list[float]:
    """The least value, and for each step the first value that has that share of the values at or below it."""
    steps = range(_STEPS + 1)
    if isinstance(engine, DuckDB):
        [(found,)] = engine.rows(f"SELECT quantile_disc(v, {[step / _STEPS for step in steps]}) FROM {side}")
        return found or []
    # Spark's own function holds every value in one task's memory, and rounds its position differently.
    counted = f"SELECT v, count(*) AS n FROM {side} WHERE v IS NOT NULL GROUP BY v"
    ranked = f"SELECT v, sum(n) OVER (ORDER BY v) AS upto, sum(n) OVER () AS total FROM ({counted})"
    firsts = ", ".join(
        f"min(v) FILTER (WHERE CAST(upto AS BIGINT) * {_STEPS} >= CAST(total AS BIGINT) * {step})" for step in steps
    )
    return [value for value in engine.rows(f"SELECT {firsts} FROM ({ranked})")[0] if value is not None]
