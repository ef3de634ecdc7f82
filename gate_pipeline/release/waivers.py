"""When a waiver covers a failure."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from gate_pipeline.common.text import plural
from gate_pipeline.contract.scalars import allowed_amount
from gate_pipeline.records.events import Waived
from gate_pipeline.records.evidence import Evidence
from gate_pipeline.records.report import RuleResult, WaiverCited


def narrowing_conditions(waivers: Iterable[Waived], generation: str) -> dict[str, dict[str, str]]:
    """By rule, the conditions whose rows an audit of the generation must count."""
    conditions: dict[str, dict[str, str]] = {}
    for waiver in waivers:
        if waiver.where and waiver.generation == generation:
            conditions.setdefault(waiver.rule, {})[waiver.id] = waiver.where
    return conditions


def apply(result: RuleResult, evidence: Evidence, waivers: Sequence[Waived], now: datetime) -> RuleResult:
    """The result as `waived`, with its count intact, if valid waivers cover all that makes it fail."""
    if not (result.blocking and result.status == "failed" and result.severity == "waivable"):
        return result
    subject = (evidence.partition, evidence.generation, result.id, result.fingerprint)
    matching = [w for w in waivers if (w.partition, w.generation, w.rule, w.fingerprint) == subject]
    valid = [waiver for waiver in matching if now < waiver.expires]
    if not valid:
        return _with_note(result, f"waiver {matching[0].id} has expired") if matching else result
    # The same generation can fail more rows later, when a table that the rule reads has changed.
    outgrown = [
        waiver for waiver in valid if waiver.failed_rows is not None and waiver.failed_rows < result.failed_rows
    ]
    if outgrown == valid:
        granted_for = plural(outgrown[0].failed_rows or 0, "failing row")
        return _with_note(result, f"waiver {outgrown[0].id} was granted for {granted_for}")
    valid = [waiver for waiver in valid if waiver not in outgrown]
    unconditional = [waiver for waiver in valid if waiver.where is None]
    ids = {waiver.id for waiver in valid}
    outside = result.failed_rows - sum(group.rows for group in result.coverage if ids & set(group.waivers))
    if not unconditional and not (
        result.coverage and outside <= allowed_amount(result.tolerance, result.tested_rows or 0)
    ):
        return _with_note(result, f"{outside:,} not covered by waiver {', '.join(sorted(ids))}")
    used = [max(unconditional, key=lambda waiver: waiver.expires)] if unconditional else valid
    cited = tuple(WaiverCited(id=w.id, owner=w.owner, reason=w.reason, expires=w.expires) for w in used)
    return result.model_copy(update={"status": "waived", "blocking": False, "waivers": cited})


def _with_note(result: RuleResult, note: str) -> RuleResult:
    return result.model_copy(update={"message": f"{result.message}; {note}"})
