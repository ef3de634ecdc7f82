"""Markdown for a CI job's summary or a pull request's comment."""

import re
from collections.abc import Iterator, Sequence

from gate_pipeline.producer.check import Checked
from gate_pipeline.records.report import Report, RuleResult
from gate_pipeline.reports import findings, markup, wording


def render(checks: Sequence[Checked]) -> str:
    reports = sorted((each.report for each in checks), key=lambda report: report.ok)
    blocks = [_overview(reports)] * (len(reports) > 1)
    return "\n\n".join([*blocks, *(block for report in reports for block in _blocks(report))])


def _text(text: str) -> str:
    # In a comment, @name would notify whoever has that name.
    return re.sub(r"@(?=\w)", "@&#8203;", markup.escaped(text))


def _subject(report: Report) -> str:
    return _text(wording.subject(report.dataset, report.partition))


def _overview(reports: Sequence[Report]) -> str:
    rows = (f"| {_subject(report)} | {report.outcome} | {report.rows.landed:,} |" for report in reports)
    return "\n".join(["| Delivery | Outcome | Rows |", "|---|---|--:|", *rows])


def _blocks(report: Report) -> Iterator[str]:
    yield f"## {'✓' if report.ok else '✗'} {_subject(report)}: {report.outcome}"
    if report.outcome == "missing":
        yield f"Found {_text(report.reason or '')}."
        return
    names = ", ".join(file.name for file in report.files[:5]) + ", …" * (len(report.files) > 5)
    yield f"{wording.headline(report)} in {_text(names)}. {wording.tally(report)}."
    for number, result in enumerate(wording.noteworthy(report), 1):
        yield from _failure(number, result)
    if left := wording.unevaluated(report):
        yield f"{_text(left)}."
    if skipped := findings.skipped(report):
        yield "### Skipped"
        yield "\n".join(f"- {markup.code(result.id)}: {_text(result.message)}" for result in skipped)


def _failure(number: int, result: RuleResult) -> Iterator[str]:
    yield f"### {number}. {markup.code(result.id)} ({_text(wording.standing(result))})"
    facts = {"Expected": result.expected, "Found": result.message, "Fix": result.fix}
    yield "\n".join(f"- **{label}:** {_text(text)}" for label, text in facts.items() if text)
    lines = [f"{wording.place(each)}  {wording.values(each)}".strip() for each in findings.samples(result)]
    if more := findings.unshown(result):
        lines.append(f"… and {more:,} more")
    if lines:
        yield markup.fenced("\n".join(map(wording.printable, lines)))
