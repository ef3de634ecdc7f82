"""Markdown for a CI job's summary or a pull request's comment."""

import re
from collections.abc import Iterator, Sequence

from gate_pipeline.common.text import first_few
from gate_pipeline.producer.check import CheckResult
from gate_pipeline.records.report import Report, RuleResult
from gate_pipeline.reports import findings, markdown, wording


def render(checks: Sequence[CheckResult]) -> str:
    reports = sorted((check.report for check in checks), key=lambda report: report.ok)
    blocks = [_overview(reports)] if len(reports) > 1 else []
    return "\n\n".join([*blocks, *(block for report in reports for block in _blocks(report))])


def _escape(text: str) -> str:
    # In a comment, @name would notify whoever has that name.
    return re.sub(r"@(?=\w)", "@&#8203;", markdown.escape(text))


def _subject(report: Report) -> str:
    return _escape(wording.report_subject(report))


def _overview(reports: Sequence[Report]) -> str:
    rows = (f"| {_subject(report)} | {report.outcome} | {report.rows.landed:,} |" for report in reports)
    return "\n".join(["| Delivery | Outcome | Rows |", "|---|---|--:|", *rows])


def _blocks(report: Report) -> Iterator[str]:
    yield f"## {'✓' if report.ok else '✗'} {_subject(report)}: {report.outcome}"
    if report.outcome == "missing":
        yield f"Found {_escape(report.reason or '')}."
        return
    names = first_few([file.name for file in report.files], 5)
    yield f"{wording.headline(report)} in {_escape(names)}. {wording.status_counts(report)}."
    for number, result in enumerate(wording.noteworthy(report), 1):
        yield from _failure(number, result)
    if left := wording.unevaluated(report):
        yield f"{_escape(left)}."
    if skipped := findings.skipped(report):
        yield "### Skipped"
        yield "\n".join(f"- {markdown.inline_code(result.id)}: {_escape(result.message)}" for result in skipped)


def _failure(number: int, result: RuleResult) -> Iterator[str]:
    yield f"### {number}. {markdown.inline_code(result.id)} ({_escape(wording.severity_and_owner(result))})"
    facts = {"Expected": result.expected, "Found": result.message, "Fix": result.fix}
    yield "\n".join(f"- **{label}:** {_escape(text)}" for label, text in facts.items() if text)
    if lines := list(findings.sample_lines(result)):
        yield markdown.code_block(wording.printable_lines(lines))
