"""Rules that are a query of the contract's own: `metric` and `violations`."""

from decimal import Decimal
from fractions import Fraction

from gate_pipeline.audit.context import AuditContext
from gate_pipeline.audit.exposure import hidden_outputs, hides_numbers
from gate_pipeline.audit.rules.volume import EMPTY_ALLOWED
from gate_pipeline.common.redaction import MASK, display_value, mask_personal
from gate_pipeline.common.text import plural
from gate_pipeline.contract import checks, sql
from gate_pipeline.contract.rules import Rule
from gate_pipeline.contract.scalars import allowed_amount, is_number
from gate_pipeline.records.measurement import Finding, NoResult, Sample, errored, passed, skipped, unevaluated, verdict

#: The rows that the last `violations` query returned.
VIOLATIONS_TABLE = "__gate_violations"
_NOT_A_NUMBER = "Look for a division by zero, or for text such as 12,50 where 12.50 is meant."


def metric(context: AuditContext, rule: Rule, check: checks.Metric) -> Finding:
    value = _query_number(context, check.query, "the metric")
    bounds = {
        name: Decimal(text) if is_number(text) else _query_number(context, text, f"'{name}'")
        for name, text in check.bounds
    }
    measured = [value, *(bounds[name] for name, text in check.bounds if not is_number(text))]
    hidden = hides_numbers(context, check.statements()) or any(map(_looks_personal, measured))
    faults, met = [], []
    for name, text in check.bounds:
        bound = bounds[name]
        gap = Fraction(value) - Fraction(bound)
        tolerance = allowed_amount(rule.tolerance, abs(Fraction(bound)))
        limit = MASK if hidden and not is_number(text) else f"{bound:f}"
        by = "" if hidden else f" by {abs(value - bound):f}"
        if (name != "maximum" and gap < -tolerance) or (name != "minimum" and gap > tolerance):
            faults.append(f"{'below' if gap < 0 else 'above'} the {name.replace('equals', 'expected')} {limit}{by}")
        else:
            met.append(f"{name} {limit}")
    value_text = MASK if hidden else f"{value:f}"
    message = f"{value_text}, {' and '.join(faults)}" if faults else f"{value_text} ({', '.join(met)})"
    return verdict(not faults, message, "Find the rows that were lost, repeated or changed.", value_text)


def _looks_personal(number: Decimal) -> bool:
    return mask_personal(f"{abs(number):f}".partition(".")[0]) == MASK


def _query_number(context: AuditContext, text: str, what: str) -> Decimal:
    statement = sql.query(text)
    select = context.render(statement)
    context.require_valid_inputs(statement)
    rows = context.engine.rows(f"SELECT CAST(COLUMNS(*) AS VARCHAR) FROM {select} LIMIT 2")
    if len(rows) > 1 or (rows and len(rows[0]) > 1):
        raise NoResult(errored(f"{what} must be one number, but its query gave several"))
    value = rows[0][0] if rows else None
    if value is None and not context.manifest.rows.accepted and "control" not in statement.tables:
        raise NoResult(skipped(EMPTY_ALLOWED) if context.empty_and_allowed else unevaluated("volume.min_rows"))
    if value is None:
        raise NoResult(errored(f"{what} is null", "If null should count as zero, say so with coalesce()."))
    if not is_number(value):
        raise NoResult(errored(f"{what} is not a finite number", _NOT_A_NUMBER))
    return Decimal(value)


def violations(context: AuditContext, rule: Rule, check: checks.Violations) -> Finding:
    statement = sql.query(check.query)
    select = context.render(statement)
    context.require_valid_inputs(statement)
    context.engine.materialize(VIOLATIONS_TABLE, f"SELECT * FROM {select}")
    [(count,)] = context.engine.rows(f"SELECT count(*) FROM {VIOLATIONS_TABLE}")
    if not count:
        return passed("the query returned no rows")
    texts = f"SELECT CAST(COLUMNS(*) AS VARCHAR) FROM {VIOLATIONS_TABLE}"
    sample = context.engine.table(f"{texts} ORDER BY ALL LIMIT {context.contract.samples}")
    hidden = hidden_outputs(context, statement, sample.column_names)
    tolerated = count <= allowed_amount(rule.tolerance, context.manifest.rows.accepted)
    side = "within" if tolerated else "over"
    tolerance = f", {side} the tolerance of {rule.tolerance}" if rule.tolerance else ""
    return Finding(
        status="passed" if tolerated else "failed",
        message=f"the query returned {plural(count, 'row')}{tolerance}",
        fix=f"Correct the data, or agree on the change with {rule.consumer or rule.owner}.",
        failed_rows=count,
        samples=tuple(
            Sample(values={name: display_value(value, name in hidden) for name, value in row.items()})
            for row in sample.to_pylist()
        ),
    )
