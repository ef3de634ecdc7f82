"""`merge.revived`: taking a delivery out brings older rows back, and those were judged under the rules of their day."""

from collections.abc import Iterator

from gate_pipeline.audit.context import AuditContext
from gate_pipeline.audit.judge import is_on_trial
from gate_pipeline.audit.merged import changes_sql
from gate_pipeline.audit.predicates import row_predicate
from gate_pipeline.audit.samples import declared_names, row_samples, sample_sql
from gate_pipeline.common.text import plural
from gate_pipeline.contract import checks, sql
from gate_pipeline.contract.quoting import quoted, sql_value
from gate_pipeline.contract.rules import Rule, rules_of
from gate_pipeline.engines.relations import PART, ROW, ROWS, Slice, served_table
from gate_pipeline.records.measurement import Finding, passed

_NONE = "no row comes back that fails a newer rule"
_FIX = "First deliver newer changes to those keys, or correct the file that brought these rows."


def revived_rows_pass(context: AuditContext, rule: Rule, check: checks.RevivedRowsPass) -> Finding:
    contract = context.contract
    before = context.served.replaced("") if context.served else None
    unjudged = list(_unjudged(context))
    if not (before and unjudged):
        return passed(_NONE)
    names = declared_names(contract, contract.delivery.identifying)
    identity = ", ".join(map(quoted, names))
    served = f"SELECT {identity} FROM ({served_table(contract, [before])})"
    failing = []
    for newer, deliveries in unjudged:
        predicate = row_predicate(newer.check, contract, None, context.render, ())
        theirs = f"SELECT {identity} FROM ({changes_sql(contract, deliveries)})"
        revived = f"{ROWS} SEMI JOIN ({theirs}) USING ({identity}) ANTI JOIN ({served}) USING ({identity})"
        rows = f"FROM (SELECT * FROM {revived}) AS batch WHERE {predicate.failed}"
        failing.append(sample_sql(names, rows, sql_value(f"fails {newer.id}")))
    select = f"SELECT * FROM ({' UNION ALL '.join(failing)})"
    [(count,)] = context.engine.rows(f"SELECT count(DISTINCT ({PART}, {ROW})) FROM ({select})")
    if not count:
        return passed(_NONE)
    return Finding(
        status="failed",
        message=f"{plural(count, 'row')} would come back, and fail a newer rule",
        fix=_FIX,
        failed_rows=count,
        samples=row_samples(context, select, names),
    )


def _unjudged(context: AuditContext) -> Iterator[tuple[Rule, list[Slice]]]:
    """Each rule on single rows that keeps rows out today, with the deliveries that were merged without it."""
    earlier = context.merged.may_revive if context.merged else ()
    for rule in rules_of(context.contract):
        if _keeps_rows_out(context, rule):
            lacking = [
                slices for contract, slices in earlier if not any(_is_same(old, rule) for old in rules_of(contract))
            ]
            if lacking:
                yield rule, [slice_ for slices in lacking for slice_ in slices]


def _keeps_rows_out(context: AuditContext, rule: Rule) -> bool:
    check = rule.check
    only_warns = rule.severity == "warn" or is_on_trial(context.contract, rule, context.now)
    reads_delivery = any(statement.tables & sql.OWN_TABLES for statement in check.statements())
    on_values = isinstance(check, checks.Constraint | checks.Assert | checks.PythonRule | checks.NoNul)
    return on_values and not (only_warns or reads_delivery)


def _is_same(old: Rule, new: Rule) -> bool:
    """Whether the old rule already kept out what the new one does."""
    return old.check == new.check and old.tolerance == new.tolerance and old.severity != "warn" and not old.warn_until
