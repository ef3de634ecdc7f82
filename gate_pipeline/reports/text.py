"""A report as plain text: the rule, expected, found, where, who, and the next step."""

from collections.abc import Iterator

from gate_pipeline.common.text import plural
from gate_pipeline.records.measurement import PROSE_ONLY
from gate_pipeline.records.report import Report, RuleResult
from gate_pipeline.reports import wording


def verdict_line(report: Report) -> str:
    parts = (
        wording.subject(report.dataset, report.partition),
        report.outcome.replace("_", " ").upper(),
        wording.headline(report),
    )
    return "  ".join(filter(None, parts))


def report_text(report: Report, everything: bool = False) -> str:
    """With `everything`, also the rules that passed and what was detected in each file."""
    return "\n".join(map(wording.printable, _lines(report, everything)))


def _lines(report: Report, everything: bool) -> Iterator[str]:
    yield verdict_line(report)
    if report.reason:
        yield f"  {report.reason}"
    if report.outcome == "unchanged" and not everything:
        return
    noteworthy = wording.noteworthy(report)
    for result in noteworthy:
        yield from _result(result)
    if left := wording.unevaluated(report):
        yield f"  - {left}"
    for result in report.rules:
        # Without a store, what was skipped is part of the answer.
        listed = everything or (
            result.status == "skipped" and (report.generation is None or result.message.startswith(PROSE_ONLY))
        )
        if listed and result not in noteworthy and not result.cause:
            yield f"  {wording.mark(result)} {result.id}  {'skipped: ' * (result.status == 'skipped')}{result.message}"
    for file in report.files if everything else ():
        detected = "".join(f", {name} {value}" for name, value in file.detected.items())
        yield f"  File {file.name}: {plural(file.rows, 'row')}{detected}"
    if report.attempt and (everything or noteworthy):
        yield f"  Generation {report.generation}, attempt {report.attempt}, landing {report.landing}"
    if report.kept and (everything or report.outcome == "blocked"):
        yield f"  The delivery is kept in {report.kept}"
        yield from (f"      {sha256}  {name}" for name, sha256 in report.raw.items() if everything)
    if report.next_step:
        yield f"  Next: {report.next_step}"


def _result(result: RuleResult) -> Iterator[str]:
    yield f"  {wording.mark(result)} {result.id} ({wording.standing(result)})  {result.message}"
    yield f"      expected {result.expected}"
    for waiver in result.waivers:
        yield f"      waiver {waiver.id} by {waiver.owner} until {wording.when(waiver.expires)}: {waiver.reason}"
    samples = [each for each in result.samples if each.values or not each.note or each.note not in result.message]
    width = max((len(wording.place(sample)) for sample in samples), default=0)
    for sample in samples:
        yield "      " + f"{wording.place(sample):<{width}}  {wording.values(sample)}".strip()
    if samples and result.failed_rows > len(samples):
        yield f"      … and {result.failed_rows - len(samples):,} more"
    if result.fix and result.status in ("failed", "errored"):
        yield f"      fix: {result.fix}"
