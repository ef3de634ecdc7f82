"""Checks on the served asset that say how the whole dataset stands, not how its last run went."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import dagster as dg

from gate_pipeline.common.text import percent
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.units import unit_label
from gate_pipeline.operations.monitoring.status import DatasetStatus, Refusal
from gate_pipeline.orchestration.display import phrases
from gate_pipeline.orchestration.hints import Hints
from gate_pipeline.orchestration.scope import Dataset
from gate_pipeline.reports.markdown import code_block, escape
from gate_pipeline.reports.status import refusal_label
from gate_pipeline.reports.wording import format_time, readers_see

CONTRACT_LOADS, NOTHING_BLOCKED, ON_TIME = "contract_loads", "nothing_blocked", "on_time"
CONTRACT_APPROVED, NOTHING_WITHDRAWN, WAIVERS_VALID = "contract_approved", "nothing_withdrawn", "waivers_valid"
_DESCRIPTIONS = {
    CONTRACT_LOADS: "The contract's file is valid. While it is not, nothing of this dataset is published.",
    CONTRACT_APPROVED: "No edit of the contract waits to be signed. While one does, new deliveries are refused.",
    NOTHING_BLOCKED: "No partition or delivery is refused, and nothing served has failed a later audit.",
    NOTHING_WITHDRAWN: "No partition was taken out of service and left empty. It lists the rollbacks that stand.",
    WAIVERS_VALID: "Nothing is served under a waiver that has expired or was revoked. It lists the waivers.",
    ON_TIME: "Everything that is due is served. This fails on absence, even when no run has failed.",
}
_WARNINGS = (CONTRACT_APPROVED, WAIVERS_VALID)
_MAX_LISTED = 10


def status_specs(asset: dg.AssetKey, contract: Contract | None) -> list[dg.AssetCheckSpec]:
    names = [name for name in _DESCRIPTIONS if name != ON_TIME or (contract and contract.freshness)]
    return [
        dg.AssetCheckSpec(name, asset=asset, description=_DESCRIPTIONS[name])
        for name in (names if contract else [CONTRACT_LOADS])
    ]


def results(dataset: Dataset, status: DatasetStatus, withdrawn: Collection[str]) -> dict[str, dg.AssetCheckResult]:
    """The checks' results by name. A description changes with the status, and never with the clock alone."""
    checks = [
        contract_loads(status),
        _contract_approved(status, dataset.hints),
        _nothing_blocked(dataset, status),
        _nothing_withdrawn(status, withdrawn),
        _waivers_valid(dataset, status),
        _on_time(status),
    ]
    return {check.check_name or "": check for check in checks}


def contract_loads(status: DatasetStatus) -> dg.AssetCheckResult:
    if error := status.contract_error:
        return _result(CONTRACT_LOADS, False, [code_block(error)], {"error": error})
    return _result(CONTRACT_LOADS, True, ["It loads."], {})


def _contract_approved(status: DatasetStatus, hints: Hints) -> dg.AssetCheckResult:
    metadata = {"lifecycle": status.lifecycle}
    if not (difference := status.unapproved):
        return _result(CONTRACT_APPROVED, True, ["No edit waits to be signed."], metadata)
    changes = [f"- **{change.kind}** {escape(str(change))}" for change in difference.to_approve]
    first = "Give the contract a new version. " if difference.needs_version else ""
    paragraphs = [
        "An edit of the contract waits to be signed, and until then new deliveries are refused:",
        "\n".join(changes),
        f"{first}Undo the edit, or sign it: {hints.link('approve', {'dataset': status.dataset})}",
    ]
    return _result(CONTRACT_APPROVED, False, paragraphs, metadata | {"changes": len(changes)})


def _nothing_blocked(dataset: Dataset, status: DatasetStatus) -> dg.AssetCheckResult:
    refusals = [*status.blocked, *status.failing]
    metadata: dict[str, Any] = {"blocked": len(refusals), "lifecycle": status.lifecycle}
    if not refusals:
        return _result(NOTHING_BLOCKED, True, ["Nothing is blocked."], metadata)
    paragraphs: list[str] = []
    for verb, group in (("was refused", status.blocked), ("is served, but failed an audit", status.failing)):
        for refusal in reversed(group[-_MAX_LISTED:]):
            paragraphs += _refusal_paragraphs(dataset, verb, refusal)
        paragraphs += _and_earlier(group)
    owners = sorted({rule.owner for refusal in refusals for rule in refusal.rules})
    attempts = ", ".join(f"{refusal.label} {refusal.attempt}".strip() for refusal in refusals[-20:])
    return _result(NOTHING_BLOCKED, False, paragraphs, metadata | {"owners": ", ".join(owners), "attempts": attempts})


def _refusal_paragraphs(dataset: Dataset, verb: str, refusal: Refusal) -> Iterator[str]:
    name, hints = dataset.contract.name, dataset.hints
    report = dataset.refusal_report(refusal)
    seen = f" Acknowledged by {escape(refusal.acknowledged_by)}." if refusal.acknowledged_by else ""
    served = escape(readers_see(refusal.serving, refusal.unit))
    subject = escape(refusal_label(refusal) or name)
    verb = "was held" if refusal.held else verb
    yield f"**{subject}** {verb} on {format_time(refusal.since)}. Readers see {served}.{seen}"
    lines = list(phrases.rule_lines(refusal, report)) or [hints.text(refusal.reason or "")]
    yield "\n".join(f"- {escape(line)}" for line in lines)
    next_step = (report and report.next_step) or ""
    links = [hints.links(next_step)]
    if not (refusal.acknowledged_by or refusal.held):
        named = {"delivery" if refusal.delivery else "partition": refusal.label} if refusal.label else {}
        links.append(hints.link("acknowledge", {"dataset": name, **named}))
    advice = f"Next: {escape(hints.brief(next_step))}. " if next_step else ""
    yield advice + " · ".join(filter(None, links))


def _nothing_withdrawn(status: DatasetStatus, withdrawn: Collection[str]) -> dg.AssetCheckResult:
    # What fails the check is listed first, however many rollbacks there are.
    rollbacks = sorted(status.rollbacks, key=lambda event: event.partition in withdrawn)
    lines = [(unit_label(event.partition) or status.dataset, phrases.rollback_line(event)) for event in rollbacks]
    verdict = "Readers get nothing here until a new delivery passes:" if withdrawn else "Nothing is withdrawn."
    metadata = {"withdrawn": len(withdrawn), "rolled back": sum(e.partition not in withdrawn for e in rollbacks)}
    return _result(NOTHING_WITHDRAWN, not withdrawn, [verdict, *_listing(lines)], metadata)


def _waivers_valid(dataset: Dataset, status: DatasetStatus) -> dg.AssetCheckResult:
    waivers = sorted(status.waivers, key=lambda waiver: waiver.state != "active")
    ended = sum(waiver.state != "active" for waiver in waivers)
    paragraphs = ["Rows are served under a waiver that has ended:" if ended else "No waiver in use has ended."]
    paragraphs += _listing(
        [(waiver.label or status.dataset, phrases.waiver_line(dataset, waiver)) for waiver in waivers]
    )
    if ended:
        rollback = dataset.hints.link("rollback", {"dataset": status.dataset})
        paragraphs.append(f"Deliver corrected files, or take the rows out of service: {rollback}")
    return _result(WAIVERS_VALID, not ended, paragraphs, {"active": len(waivers) - ended, "ended": ended})


def _on_time(status: DatasetStatus) -> dg.AssetCheckResult:
    if not (timeliness := status.timeliness):
        return _result(ON_TIME, True, ["No time is promised."], {})
    late = [(each.partition or status.dataset, f"was due {format_time(each.due)}") for each in timeliness.breaches]
    metadata: dict[str, Any] = {"late": len(late)}
    for label, share in (("on time", timeliness.attainment), ("target", timeliness.target)):
        if share is not None:
            metadata[label] = percent(share)
    return _result(
        ON_TIME, not late, ["Due and not served:" if late else "Nothing is late.", *_listing(late)], metadata
    )


def _listing(lines: Sequence[tuple[str, str]]) -> list[str]:
    """The last few of the lines, each a subject and what is said of it, as a list with the last first."""
    items = [f"- **{escape(subject)}** {escape(text)}" for subject, text in reversed(lines[-_MAX_LISTED:])]
    return ["\n".join(items), *_and_earlier(lines)]


def _and_earlier(items: Sequence[object]) -> list[str]:
    return [f"And {len(items) - _MAX_LISTED:,} more."] if len(items) > _MAX_LISTED else []


def _result(name: str, passed: bool, paragraphs: Iterable[str], metadata: dict[str, Any]) -> dg.AssetCheckResult:
    severity = dg.AssetCheckSeverity.WARN if name in _WARNINGS else dg.AssetCheckSeverity.ERROR
    description = "\n\n".join(filter(None, paragraphs))
    return dg.AssetCheckResult(
        check_name=name, passed=passed, description=description, metadata=metadata, severity=severity
    )
