"""Measure every rule of a contract on one candidate. No rule's error disturbs another's result."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from gate_pipeline.audit.context import AuditContext, Served
from gate_pipeline.audit.exposure import classified_read
from gate_pipeline.audit.rules import (
    audiences,
    dependents,
    distribution,
    freshness,
    privacy,
    queries,
    reconcile,
    rows,
    structure,
    volume,
)
from gate_pipeline.common import progress
from gate_pipeline.common.redaction import without_personal
from gate_pipeline.contract import checks
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.rules import Rule, rules_of
from gate_pipeline.engines.duckdb import DuckDB, EngineError
from gate_pipeline.engines.relations import Candidate
from gate_pipeline.errors import GateError
from gate_pipeline.records.measurement import PROSE_ONLY, Finding, Measurement, NoResult, errored, skipped, unevaluated

T = TypeVar("T")

#: By the class of the check that it is handed, each evaluator of the whole batch. `rows` measures the row checks.
EVALUATORS: dict[type[checks.Check], Callable[[AuditContext, Rule, Any], Finding]] = {
    checks.Readable: structure.readable,
    checks.NotSuspicious: structure.suspicious,
    checks.ColumnsPresent: structure.present,
    checks.NoExtraColumns: structure.no_extra_columns,
    checks.RowCount: volume.row_count,
    checks.Deviation: volume.deviation,
    checks.Shrink: volume.shrink,
    checks.QuarantineLimit: volume.quarantine_limit,
    checks.Fresh: freshness.fresh,
    checks.Metric: queries.metric,
    checks.Violations: queries.violations,
    checks.Distribution: distribution.distributed,
    checks.Reconciled: reconcile.reconciled,
    checks.NothingPersonal: privacy.nothing_personal,
    checks.Prose: lambda context, rule, check: skipped(f"{PROSE_ONLY}: {rule.expected}"),
    checks.Unsupported: lambda context, rule, check: errored(
        f"the gate cannot run this: {rule.expected}", "Write it as SQL that the gate can run, or remove it."
    ),
    checks.AudienceConfined: audiences.confined,
    checks.KeepsReferencedKeys: dependents.keeps_referenced_keys,
}


@contextmanager
def open_context(
    contract: Contract,
    candidate: Candidate,
    now: datetime,
    landed_at: datetime | None = None,
    served: Served | None = None,
    narrowed: Mapping[str, Mapping[str, str]] | None = None,
    rollback: bool = False,
) -> Iterator[AuditContext]:
    # With no store there are only this machine's files, which no cluster could read.
    if contract.engine == "spark" and served:
        from gate_pipeline.engines.spark.engine import Spark

        with Spark(contract.timezone, contract.timeout_seconds) as spark:
            try:
                context = AuditContext(
                    contract, candidate, spark, now, landed_at, served, narrowed or {}, rollback, spark.versions
                )
            except EngineError as error:
                raise GateError(f"Spark cannot read the candidate: {error}") from None
            yield context
        return
    readable = [candidate.folder, *([served.root] if served else [])]
    with DuckDB(readable, contract.timezone, contract.timeout_seconds) as engine:
        yield AuditContext(contract, candidate, engine, now, landed_at, served, narrowed or {}, rollback)


def measure(context: AuditContext, chosen: Callable[[Rule], bool] = lambda _: True) -> list[Measurement]:
    rules = [rule for rule in rules_of(context.contract) if chosen(rule) and rule.check.scope != "contract"]
    rules += filter(None, [dependents.dependents_rule(context)])
    with progress.task("Auditing", len(rules)) as advance:
        found = _row_findings(context, [rule for rule in rules if rule.check.judges_rows])
        advance(len(found))
        for rule in rules:
            if rule.id not in found:
                evaluate = partial(EVALUATORS[type(rule.check)], context, rule, rule.check)
                found[rule.id] = attempt(context, rule, evaluate)
                advance(1)
    unreadable = any(file.broken for file in context.manifest.files)
    return [_measurement(context, rule, found[rule.id], unreadable) for rule in rules]


def _row_findings(context: AuditContext, rules: list[Rule]) -> dict[str, Finding]:
    prepared = {
        rule.id: attempt(context, rule, partial(rows.prepare, context, rule, at)) for at, rule in enumerate(rules)
    }
    found = {name: each for name, each in prepared.items() if isinstance(each, Finding)}
    tests = [each for each in prepared.values() if isinstance(each, rows.RowTest)]
    try:
        counted: list[rows.Counts | None] = [*rows.count(context, tests)]
    except EngineError:
        counted = [None] * len(tests)  # Run them singly, to name the culprit.

    def finish(test: rows.RowTest, counts: rows.Counts | None) -> Finding:
        return rows.finding(context, test, counts or rows.count(context, [test])[0])

    for test, counts in zip(tests, counted, strict=True):
        found[test.rule.id] = attempt(context, test.rule, partial(finish, test, counts))
    return found


def attempt(context: AuditContext, rule: Rule, work: Callable[[], T]) -> T | Finding:
    """The work's result, or the finding that says why it has none."""
    try:
        return work()
    except NoResult as stop:
        return stop.finding
    except EngineError as error:
        protected = error.quotes_data and (not context.contract.samples or _reads_classified(context, rule.check))
        found = errored(f"it could not be evaluated: {error.without_data() if protected else error}")
        return found.model_copy(update={"transient": error.transient})


def _reads_classified(context: AuditContext, check: checks.Check) -> bool:
    return any(c.classified and c.name.lower() in check.names() for c in context.contract.columns) or any(
        classified_read(context, statement) for statement in check.statements()
    )


def _measurement(context: AuditContext, rule: Rule, found: Finding, unreadable: bool) -> Measurement:
    stands = found.status == "failed" and rule.check.fails_on_partial_data
    if unreadable and not stands:
        found = unevaluated("file.readable")
    fields: dict[str, Any] = dict(found)
    # Names of files and of undeclared columns come from the producer too.
    fields["message"] = without_personal(found.message) if found.value is None else found.message
    fields["samples"] = tuple(
        sample.model_copy(
            update={
                key: text and without_personal(text) for key, text in (("file", sample.file), ("note", sample.note))
            }
        )
        for sample in found.samples
    )
    if any(statement.uses("now") for statement in rule.check.statements()):
        fields["valid_until"] = context.now
    return Measurement(
        **fields,
        id=rule.id,
        severity=rule.severity,
        owner=rule.owner,
        expected=rule.expected,
        tolerance=rule.tolerance,
        consumer=rule.consumer,
        fingerprint=rule.fingerprint,
    )
