"""GitHub Actions workflow commands, which put each failure beside its line in a pull request."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from gate_pipeline.files.locations import relative, within
from gate_pipeline.producer.check import Checked
from gate_pipeline.records.report import RuleResult
from gate_pipeline.reports import findings, wording


def render(checks: Sequence[Checked]) -> str:
    return "\n".join(line for each in checks for line in _lines(each))


def _lines(checked: Checked) -> Iterator[str]:
    report = checked.report
    subject = wording.subject(report.dataset, report.partition)
    if report.outcome == "missing":
        yield _command("error", {"title": f"{subject}: missing"}, wording.printable(report.reason or ""))
    # GitHub shows ten errors a step, so a rule gets one, which lists its other lines.
    for result in wording.noteworthy(report):
        properties = {**_place(result, checked), "title": f"{subject}: {result.id}"}
        yield _command("error" if result.blocking else "warning", properties, findings.details(result))
    unjudged = [f"{result.id}: {result.message}" for result in findings.skipped(report)]
    if unjudged := [*unjudged, *filter(None, [wording.unevaluated(report)])]:
        yield _command("notice", {"title": f"{subject}: not checked"}, "\n".join(map(wording.printable, unjudged)))
    # The runner obeys ##[...] anywhere in a line that is not already a command.
    yield findings.one_line(report).replace("##[", "## [")


def _place(result: RuleResult, checked: Checked) -> dict[str, str]:
    sample = next((each for each in result.samples if each.file), None)
    name = sample.file if sample and sample.file else next(iter(checked.paths)) if len(checked.paths) == 1 else ""
    # A member of an archive is named archive.zip/member.csv.
    path = next((path for own, path in checked.paths.items() if f"{name}/".startswith(f"{own}/")), None)
    if path is None:
        return {}
    root = Path(os.environ.get("GITHUB_WORKSPACE") or Path.cwd())
    place = {"file": relative(path, root) if within(path, root) else str(path)}
    detected = next((file.detected for file in checked.report.files if file.name == name), {})
    has_lines = detected.get("format") in ("csv", "tsv", "json", "jsonl") and "compression" not in detected
    return place | {"line": str(sample.line)} if sample and sample.line and has_lines else place


def _command(level: str, properties: dict[str, str], message: str) -> str:
    listed = ",".join(
        f"{key}={_escaped(wording.printable(value)).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in properties.items()
    )
    return f"::{level} {listed}::{_escaped(message)}"


def _escaped(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
