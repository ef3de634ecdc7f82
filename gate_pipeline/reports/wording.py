"""Phrases that every kind of report shares."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta

from gate_pipeline.audit.judge import causes
from gate_pipeline.common.text import first_few, plural
from gate_pipeline.contract.units import delivery_unit, is_delivery, unit_label
from gate_pipeline.records.measurement import Sample
from gate_pipeline.records.report import Report, RuleResult, Serving

# Control characters could move a terminal's cursor or forge a line; the rest reorder or hide text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u200b-\u200f\u2028-\u202e\u2066-\u2069\ufeff\ud800-\udfff]")
_MARKS = {"passed": "✓", "failed": "✗", "waived": "~", "errored": "✗", "skipped": "-"}


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def printable_lines(lines: Iterable[str]) -> str:
    return "\n".join(map(printable, lines))


def subject(dataset: str, unit: str | None) -> str:
    return f"{dataset} {unit_label(unit)}" if unit else dataset


def report_subject(report: Report) -> str:
    return subject(report.dataset, report.delivery or report.partition)


def unit_noun(units: Iterable[str]) -> str:
    return "delivery" if any(map(is_delivery, units)) else "partition"


def readers_see(served: Serving | None, unit: str | None) -> str:
    if served is None:
        if unit and is_delivery(unit):
            return "nothing of this delivery"
        return "nothing for this partition" if unit else "nothing"
    other = f"{served.partition}, " if served.partition not in (None, unit) else ""
    return f"{other}generation {served.generation} ({plural(served.rows, 'row')}, release {served.release})"


def readers_see_of(report: Report) -> str:
    return readers_see(report.serving, delivery_unit(report.delivery) if report.delivery else report.partition)


def headline(report: Report) -> str:
    """What follows the outcome on a report's first line."""
    rows = plural(report.rows.accepted, "row")
    if report.rows.quarantined:
        rows += f", {report.rows.quarantined:,} set aside"
    if report.rows.erased:
        rows += f", {report.rows.erased:,} left out as erased"
    if report.outcome in ("published", "unchanged") and report.serving:
        if report.serving.generation != report.generation:
            return f"{rows}; now serving: {readers_see(report.serving, report.partition)}"
        places = f" in {first_few(report.partitions, 3)}" if report.partitions else ""
        return f"{rows}{places}, release {report.serving.release}"
    if report.ok or (report.landing is None and report.rules):
        return rows
    if report.delivery and not report.serving:
        return "none of it is served" if report.generation else ""
    if report.generation or report.serving:
        return f"still serving: {readers_see(report.serving, report.partition)}"
    return ""


def noteworthy(report: Report) -> list[RuleResult]:
    """The results to read, in the order to fix them: what blocks, then what was set aside, waived or warned of."""
    nonblocking = [result for result in report.rules if not result.blocking and not result.cause]
    rest = [result for result in nonblocking if result.status not in ("passed", "skipped") or result.failed_rows]
    rest.sort(key=lambda result: (result.severity != "quarantine", result.status != "waived"))
    return [*causes(report.rules), *rest]


def unevaluated(report: Report) -> str | None:
    """One sentence for all the rules that another's failure left without a result."""
    shown = noteworthy(report)
    left = [result for result in report.rules if result.cause and result not in shown]
    why = " and ".join(dict.fromkeys(result.cause or "" for result in left))
    return f"{plural(len(left), 'rule')} not evaluated, because {why} failed" if left else None


def mark(result: RuleResult) -> str:
    return "!" if result.status == "failed" and not result.blocking else _MARKS[result.status]


def severity_and_owner(result: RuleResult) -> str:
    severity = f"warn until {result.warn_until}" if result.warn_until else result.severity
    by_status = {"waived": "waived", "errored": "error", "passed": "tolerated" if result.failed_rows else severity}
    return f"{by_status.get(result.status, severity)}, {result.owner}"


def display_value(value: str | None) -> str:
    """A value, with quotes where its edges would otherwise be invisible."""
    if value is None:
        return "null"
    return f'"{value}"' if value != value.strip() or value in ("", "null") else value


def sample_values(sample: Sample) -> str:
    if len(sample.values) == 1 and sample.file:
        text = display_value(next(iter(sample.values.values())))
    else:
        text = "  ".join(f"{name}={display_value(value)}" for name, value in sample.values.items())
    return f"{text}  ({sample.note})" if text and sample.note else text or sample.note or ""


def sample_line(sample: Sample, place_width: int = 0) -> str:
    return f"{sample.place.ljust(place_width)}  {sample_values(sample)}".strip()


def status_counts(report: Report) -> str:
    counts = Counter[str](result.status for result in report.rules)
    listed = ", ".join(f"{counts[status]} {status}" for status in _MARKS if counts[status])
    return f"{plural(len(report.rules), 'rule')}: {listed}"


def format_time(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%d %H:%M UTC")


def duration(span: timedelta) -> str:
    minutes = int(span.total_seconds() // 60)
    if minutes >= 2880:
        return f"{minutes // 1440} days"
    return f"{minutes // 60} h" if minutes >= 120 else f"{minutes} min"
