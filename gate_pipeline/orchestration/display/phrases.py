"""What is said of a partition that is not simply served: refused, withdrawn, rolled back or waived."""

from collections.abc import Iterator

from gate_pipeline.audit.judge import causes
from gate_pipeline.common.text import first_few
from gate_pipeline.operations.monitoring.status import Refusal, WaiverStatus
from gate_pipeline.orchestration.scope import Dataset
from gate_pipeline.records.events import Revoked
from gate_pipeline.records.report import Report
from gate_pipeline.records.upkeep_events import RolledBack
from gate_pipeline.reports import findings
from gate_pipeline.reports.wording import format_time, printable

_MAX_RULES = 5
_MAX_PLACES = 5


def rule_lines(refusal: Refusal, report: Report | None) -> Iterator[str]:
    """Each rule that refused it, with its owner and the lines that failed. It shows no value.

    Without the report, whose evidence may be damaged, the lines are not known.
    """
    results = {result.id: result for result in causes(report.rules)} if report else {}
    for fault in refusal.rules[:_MAX_RULES]:
        samples = findings.useful_samples(results[fault.id]) if fault.id in results else []
        places = list(dict.fromkeys(sample.place for sample in samples if sample.place))
        where = f", at {first_few(places, _MAX_PLACES)}" if places else ""
        yield printable(f"{fault.id} (owner {fault.owner}): {fault.message}{where}")
    if len(refusal.rules) > _MAX_RULES:
        yield f"and {len(refusal.rules) - _MAX_RULES} more"


def signature(event: RolledBack | Revoked) -> str:
    who = f"by {event.owner} " if event.owner else ""
    why = f", because: {event.reason.rstrip('.')}" if event.reason else ""
    return printable(f"{who}on {format_time(event.at)}{why}")


def rollback_line(event: RolledBack) -> str:
    return f"{'Rolled back' if event.restored else 'Withdrawn'} {signature(event)}"


def waiver_line(dataset: Dataset, waiver: WaiverStatus) -> str:
    granted = printable(f"{waiver.rule}: waiver {waiver.id} by {waiver.owner} ({waiver.reason})")
    if revoked := dataset.gate.store.ledger.last(dataset.contract.dataset, Revoked, subject=waiver.id):
        return f"{granted} was revoked {signature(revoked)}"
    if waiver.state == "expired":
        return f"{granted} expired {format_time(waiver.expires)}"
    return f"{granted} lasts until {format_time(waiver.expires)}" + ("" if waiver.served else ", not run yet")
