"""The parts of a report that several formats show: rules by outcome, and a failure in full."""

from collections.abc import Iterator

from gate_pipeline.records.measurement import Sample
from gate_pipeline.records.report import Report, RuleResult
from gate_pipeline.reports import wording


def skipped(report: Report) -> list[RuleResult]:
    return [result for result in report.rules if result.status == "skipped" and not result.cause]


def passed(report: Report) -> list[RuleResult]:
    return [result for result in report.rules if result.status == "passed" and not result.failed_rows]


def useful_samples(result: RuleResult) -> list[Sample]:
    """A result's samples, unless there is only one and its message says the same."""
    match result.samples:
        case [only] if only.note and not only.values and only.note in result.message:
            return []
    return list(result.samples)


def rows_not_shown(result: RuleResult) -> int:
    shown = len(useful_samples(result))
    return max(0, result.failed_rows - shown) if shown else 0


def sample_lines(result: RuleResult, place_width: int = 0) -> Iterator[str]:
    for sample in useful_samples(result):
        yield wording.sample_line(sample, place_width)
    if more := rows_not_shown(result):
        yield f"… and {more:,} more"


def details(result: RuleResult) -> str:
    lines = [f"Expected: {result.expected}", f"Found: {result.message}"]
    lines += [f"  {line}" for line in sample_lines(result)]
    if result.fix:
        lines.append(f"Fix: {result.fix}")
    return wording.printable_lines([*lines, f"Owner: {result.owner}"])
