"""What the reports of `gate check` share: one line for a verdict, and a failure in full."""

from collections.abc import Iterator

from gate_pipeline.audit.judge import causes
from gate_pipeline.common.text import plural
from gate_pipeline.records.measurement import Sample
from gate_pipeline.records.report import Report, RuleResult
from gate_pipeline.reports import wording
from gate_pipeline.reports.text import verdict_line

_MOST_NAMED = 5


def one_line(report: Report) -> str:
    failing = [result.id for result in causes(report.rules)]
    named = ", ".join(failing[:_MOST_NAMED]) + f" and {len(failing) - _MOST_NAMED} more" * (len(failing) > _MOST_NAMED)
    warned = len(wording.noteworthy(report)) - len(failing)
    parts = [
        report.reason,
        failing and f"failed: {named}",
        warned and plural(warned, "warning"),
        skipped(report) and f"{plural(len(skipped(report)), 'rule')} skipped",
    ]
    return wording.printable("  ".join([verdict_line(report), "; ".join(str(part) for part in parts if part)]).rstrip())


def skipped(report: Report) -> list[RuleResult]:
    return [result for result in report.rules if result.status == "skipped" and not result.cause]


def passed(report: Report) -> list[RuleResult]:
    return [result for result in report.rules if result.status == "passed" and not result.failed_rows]


def samples(result: RuleResult) -> list[Sample]:
    """Those that say more than the message does."""
    return [each for each in result.samples if each.values or not each.note or each.note not in result.message]


def unshown(result: RuleResult) -> int:
    return max(0, result.failed_rows - len(samples(result))) if samples(result) else 0


def details(result: RuleResult) -> str:
    return "\n".join(map(wording.printable, _details(result)))


def _details(result: RuleResult) -> Iterator[str]:
    yield f"Expected: {result.expected}"
    yield f"Found: {result.message}"
    for sample in samples(result):
        yield "  " + f"{wording.place(sample)}  {wording.values(sample)}".strip()
    if more := unshown(result):
        yield f"  … and {more:,} more"
    if result.fix:
        yield f"Fix: {result.fix}"
    yield f"Owner: {result.owner}"
