"""What is said of a partition that is not simply served: refused, withdrawn, rolled back or waived."""

from collections.abc import Iterator

from gate_pipeline.audit.judge import causes
from gate_pipeline.operations.monitoring.status import Refusal, WaiverStatus
from gate_pipeline.records.report import Report
from gate_pipeline.records.upkeep_events import RolledBack
from gate_pipeline.reports import findings
from gate_pipeline.reports.wording import first_few, format_time, printable, sample_location

_MAX_RULES = 5
_MAX_PLACES = 5


def rule_lines(refusal: Refusal, report: Report | None) -> Iterator[str]:
    """Each rule that refused it, with its owner and the lines that failed. It shows no value.

    Without the report, whose evidence may be damaged, the lines are not known.
    """
    results = {result.id: result for result in causes(report.rules)} if report else {}
    for fault in refusal.rules[:_MAX_RULES]:
        samples = findings.useful_samples(results[fault.id]) if fault.id in results else []
        places = list(dict.fromkeys(filter(None, map(sample_location, samples))))
        where = f", at {first_few(places, _MAX_PLACES)}" if places else ""
        yield printable(f"{fault.id} (owner {fault.owner}): {fault.message}{where}")
    if len(refusal.rules) > _MAX_RULES:
        yield f"and {len(refusal.rules) - _MAX_RULES} more"


def rollback_line(event: RolledBack) -> str:
    verb = "Rolled back" if event.restored else "Withdrawn"
    return printable(f"{verb} by {event.owner} on {format_time(event.at)}, because: {event.reason.rstrip('.')}")


def waiver_line(waiver: WaiverStatus) -> str:
    until = format_time(waiver.expires)
    states = {
        "active": f"waived until {until}" + ("" if waiver.served else ", not run yet"),
        "expired": f"is served under a waiver that expired {until}",
        "revoked": "is served under a waiver that was revoked",
    }
    return printable(f"{waiver.rule} {states[waiver.state]} (waiver {waiver.id} by {waiver.owner}: {waiver.reason})")
