"""A report as plain text: the rule, expected, found, where, who, and the next step."""

from collections.abc import Iterator

from gate_pipeline.audit.judge import causes
from gate_pipeline.common.text import first_and_more, plural
from gate_pipeline.records.measurement import PROSE_ONLY
from gate_pipeline.records.report import Report, RuleResult
from gate_pipeline.reports import findings, wording

_MAX_RULES_NAMED = 5


def verdict_line(report: Report) -> str:
    subject = wording.report_subject(report)
    outcome = report.outcome.replace("_", " ").upper()
    return "  ".join(filter(None, (subject, outcome, wording.headline(report))))


def one_line(report: Report) -> str:
    """The verdict, with the failed rules and the counts of warnings and skipped rules."""
    failing = [result.id for result in causes(report.rules)]
    parts = [report.reason] if report.reason else []
    if failing:
        parts.append(f"failed: {first_and_more(failing, _MAX_RULES_NAMED)}")
    if warnings := len(wording.noteworthy(report)) - len(failing):
        parts.append(plural(warnings, "warning"))
    if skipped := findings.skipped(report):
        parts.append(f"{plural(len(skipped), 'rule')} skipped")
    return wording.printable(f"{verdict_line(report)}  {'; '.join(parts)}".rstrip())


def report_text(report: Report, everything: bool = False) -> str:
    """The report for a terminal. `everything` adds the rules that passed and what was detected in each file."""
    return wording.printable_lines(_lines(report, everything))


def _lines(report: Report, everything: bool) -> Iterator[str]:
    yield verdict_line(report)
    if report.reason:
        yield f"  {report.reason}"
    if report.outcome == "unchanged" and not everything:
        return
    noteworthy = wording.noteworthy(report)
    for result in noteworthy:
        yield from _result_lines(result)
    if left := wording.unevaluated(report):
        yield f"  - {left}"
    for result in report.rules:
        # Without a store, what was skipped is part of the answer.
        listed = everything or (
            result.status == "skipped" and (report.generation is None or result.message.startswith(PROSE_ONLY))
        )
        if listed and result not in noteworthy and not result.cause:
            prefix = "skipped: " if result.status == "skipped" else ""
            yield f"  {wording.mark(result)} {result.id}  {prefix}{result.message}"
    if everything:
        for file in report.files:
            detected = "".join(f", {name} {value}" for name, value in file.detected.items())
            yield f"  File {file.name}: {plural(file.rows, 'row')}{detected}"
    for amendment in report.amendments:
        yield f"  {amendment.describe()}"
    if report.attempt and (everything or noteworthy):
        landing = f", landing {report.landing}" if report.landing else ""
        yield f"  Generation {report.generation}, attempt {report.attempt}{landing}"
    if report.kept and (everything or report.outcome == "blocked"):
        yield f"  The delivery is kept in {report.kept}"
        yield from (f"      {sha256}  {name}" for name, sha256 in report.raw.items() if everything)
    if report.next_step:
        yield f"  Next: {report.next_step}"


def _result_lines(result: RuleResult) -> Iterator[str]:
    yield f"  {wording.mark(result)} {result.id} ({wording.severity_and_owner(result)})  {result.message}"
    yield f"      expected {result.expected}"
    for waiver in result.waivers:
        yield f"      waiver {waiver.id} by {waiver.owner} until {wording.format_time(waiver.expires)}: {waiver.reason}"
    width = max((len(sample.place) for sample in findings.useful_samples(result)), default=0)
    yield from (f"      {line}" for line in findings.sample_lines(result, width))
    if result.fix and result.status in ("failed", "errored"):
        yield f"      fix: {result.fix}"
