"""Measure every rule of a contract on one candidate. No rule's error disturbs another's result."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from gate_pipeline.audit.context import AuditContext, Served
from gate_pipeline.audit.exposure import classified_columns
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
from gate_pipeline.common.redaction import mask_personal
from gate_pipeline.contract import checks
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.rules import Rule, rules_of
from gate_pipeline.engines.duckdb import DuckDB, EngineError
from gate_pipeline.engines.relations import Candidate
from gate_pipeline.errors import GateError
from gate_pipeline.records.measurement import (
    PROSE_ONLY,
    Finding,
    Measurement,
    NoResult,
    Sample,
    errored,
    skipped,
    unevaluated,
)

T = TypeVar("T")

#: By the class of the check that it is handed, each evaluator of the whole batch. `rows` measures the row checks.
EVALUATORS: dict[type[checks.Check], Callable[[AuditContext, Rule, Any], Finding]] = {
    checks.Readable: structure.readable,
    checks.NotSuspicious: structure.not_suspicious,
    checks.ColumnsPresent: structure.columns_present,
    checks.NoExtraColumns: structure.no_extra_columns,
    checks.RowCount: volume.row_count,
    checks.Deviation: volume.deviation,
    checks.Shrink: volume.shrink,
    checks.QuarantineLimit: volume.quarantine_limit,
    checks.Fresh: freshness.fresh,
    checks.Metric: queries.metric,
    checks.Violations: queries.violations,
    checks.Distribution: distribution.distribution_shift,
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


def measure(context: AuditContext, include: Callable[[Rule], bool] = lambda _: True) -> list[Measurement]:
    rules = [rule for rule in rules_of(context.contract) if include(rule) and rule.check.scope != "contract"]
    if dependents_rule := dependents.dependents_rule(context):
        rules.append(dependents_rule)
    with progress.task("Auditing", len(rules)) as advance:
        findings = _row_findings(context, [rule for rule in rules if rule.check.judges_rows])
        advance(len(findings))
        for rule in rules:
            if rule.id not in findings:
                evaluate = partial(EVALUATORS[type(rule.check)], context, rule, rule.check)
                findings[rule.id] = attempt(context, rule, evaluate)
                advance(1)
    unreadable = any(file.broken for file in context.manifest.files)
    return [_measurement(context, rule, findings[rule.id], unreadable) for rule in rules]


def _row_findings(context: AuditContext, rules: list[Rule]) -> dict[str, Finding]:
    prepared = {
        rule.id: attempt(context, rule, partial(rows.prepare, context, rule, index)) for index, rule in enumerate(rules)
    }
    findings = {rule_id: result for rule_id, result in prepared.items() if isinstance(result, Finding)}
    tests = [result for result in prepared.values() if isinstance(result, rows.RowTest)]
    try:
        counted: list[rows.Counts | None] = [*rows.count(context, tests)]
    except EngineError:
        counted = [None] * len(tests)  # Run them singly, to name the culprit.

    def finish(test: rows.RowTest, counts: rows.Counts | None) -> Finding:
        return rows.finding(context, test, counts or rows.count(context, [test])[0])

    for test, counts in zip(tests, counted, strict=True):
        findings[test.rule.id] = attempt(context, test.rule, partial(finish, test, counts))
    return findings


def attempt(context: AuditContext, rule: Rule, work: Callable[[], T]) -> T | Finding:
    """The work's result, or the finding that says why it has none."""
    try:
        return work()
    except NoResult as stop:
        return stop.finding
    except EngineError as error:
        protected = error.quotes_data and (not context.contract.samples or _reads_classified(context, rule.check))
        finding = errored(f"it could not be evaluated: {error.redacted_message() if protected else error}")
        return finding.model_copy(update={"transient": error.transient})


def _reads_classified(context: AuditContext, check: checks.Check) -> bool:
    if any(column.classified and column.name.lower() in check.names() for column in context.contract.columns):
        return True
    return any(classified_columns(context, statement) for statement in check.statements())


def _redact(sample: Sample) -> Sample:
    texts = {"file": sample.file, "note": sample.note}
    return sample.model_copy(update={key: mask_personal(text) for key, text in texts.items() if text})


def _measurement(context: AuditContext, rule: Rule, finding: Finding, unreadable: bool) -> Measurement:
    failure_stands = finding.status == "failed" and rule.check.fails_on_partial_data
    if unreadable and not failure_stands:
        finding = unevaluated("file.readable")
    fields: dict[str, Any] = dict(finding)
    # Names of files and of undeclared columns come from the producer too.
    fields["message"] = mask_personal(finding.message) if finding.value is None else finding.message
    fields["samples"] = tuple(map(_redact, finding.samples))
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
