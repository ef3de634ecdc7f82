"""`gate status` and `gate history` as plain text."""

from collections.abc import Iterator
from datetime import datetime

from gate_pipeline.common.text import first_few, percent, plural
from gate_pipeline.contract.partitions import partition_option
from gate_pipeline.contract.units import is_delivery, unit_label
from gate_pipeline.ledger.ledger import Entry
from gate_pipeline.operations.monitoring.lag import LagStatus
from gate_pipeline.operations.monitoring.lateness import Timeliness
from gate_pipeline.operations.monitoring.status import DatasetStatus, Refusal, ValueStatus
from gate_pipeline.operations.monitoring.targets import TargetStatus
from gate_pipeline.release.groups import cause_of_hold
from gate_pipeline.reports.wording import duration, format_time, printable, printable_lines, readers_see, subject

_MAX_LISTED = 10
_EVENT_FIELDS = ("landing", "generation", "attempt", "outcome", "release", "id", "rule", "owner", "reason", "expires")


def behind_text(target: TargetStatus, release: int) -> str:
    if target.problem:
        return f"{target.label} is not known to have release {release}. {target.problem}"
    if target.unfinished:
        return f"{target.label} has release {release}, but {target.unfinished}."
    if target.release == release:
        return f"{target.label} still has the rows of another audience."
    return f"{target.label} has {f'release {target.release}' if target.release else 'nothing'}, not release {release}."


def status_text(status: DatasetStatus, now: datetime, everything: bool) -> str:
    """Without `everything`, a long list is cut short, and says so."""
    limit = None if everything else _MAX_LISTED
    version = status.contract_version and f"version {status.contract_version}"
    about = ", ".join(filter(None, (status.owner, version, status.lifecycle)))
    lines = [
        f"{status.dataset}  ({about})" if about else status.dataset,
        *_contract_lines(status, limit),
        *_serving_lines(status, limit),
        *_refusal_lines(status, now, limit),
        *_alert_lines(status),
        *(_timeliness_lines(status.timeliness, now) if status.timeliness else ()),
        *_decision_lines(status, limit),
    ]
    if next_step := _next_step(status):
        lines.append(f"  Next: {next_step}")
    return printable_lines(lines)


def _first(lines: list[str], label: str, dataset: str, limit: int | None) -> list[str]:
    if not limit or len(lines) <= limit:
        return lines
    return [*lines[:limit], f"  {label}  … and {len(lines) - limit:,} more. See all with  gate status {dataset}"]


def _last(lines: list[str], label: str, dataset: str, limit: int | None) -> list[str]:
    if not limit or len(lines) <= limit:
        return lines
    return [*lines[-limit:], f"  {label}  … and {len(lines) - limit:,} earlier. See all with  gate status {dataset}"]


def _contract_lines(status: DatasetStatus, limit: int | None) -> Iterator[str]:
    for line in (status.contract_error or "").splitlines():
        yield f"  BROKEN CONTRACT  {line}"
    if status.unapproved:
        changes = [f"  UNAPPROVED  {change} ({change.kind})" for change in status.unapproved.to_approve]
        yield from _first(changes, "UNAPPROVED", status.dataset, limit)


def _serving_lines(status: DatasetStatus, limit: int | None) -> Iterator[str]:
    if status.newest:
        partitions = f" in {plural(status.served_partitions, 'partition')}, the newest {status.newest.partition}"
        aside = f"; {status.quarantined_rows:,} set aside" if status.quarantined_rows else ""
        rows = plural(status.served_rows, "row") + (partitions if status.newest.partition else "")
        if status.served_deliveries:
            rows += f", from {plural(status.served_deliveries, 'delivery')}"
        yield f"  serving  {rows} (release {status.release}){aside}"
    else:
        yield "  serving  nothing"
    values = [f"    {status.by} {_value_text(value)}" for value in status.values]
    yield from _first(values, "", status.dataset, limit)
    if status.release_group:
        others = f", with {', '.join(status.siblings)}" if status.siblings else ""
        yield f"  group    {status.release_group}{others}"
    if not status.synced:
        yield f"  BEHIND   release {status.release} is not in serving/ yet. Finish it with  gate run {status.dataset}"
    for target in status.targets:
        if target.behind:
            advice = "" if target.problem else f" Catch up with  gate run {status.dataset}"  # A problem has its own.
            yield f"  BEHIND   {behind_text(target, status.release)}{advice}"
        else:
            yield f"  target   {target.label} (release {target.release})"
    if status.lag:
        yield from _lag_lines(status.lag, status.dataset)
    if status.outdated:
        how_much = "" if status.served_deliveries else f" for {plural(status.outdated, 'partition')}"
        waiting = f"an earlier type or audience is still served{how_much}"
        yield f"  OUTDATED  {waiting}. Rebuild with  gate run {status.dataset}"


def _refusal_lines(status: DatasetStatus, now: datetime, limit: int | None) -> Iterator[str]:
    refused = [_refusal_text(each, now) for each in status.blocked if not each.held]
    listed = {
        "BLOCKED": refused,
        "FAILING": [_refusal_text(each, now) for each in status.failing],
        "HELD   ": [f"{each.label}  {cause_of_hold(each.reason)}".strip() for each in status.blocked if each.held_by],
        "HOLDS  ": [f"{subject(each.dataset, each.partition)}  {each.reason}" for each in status.holds],
    }
    for label, texts in listed.items():
        yield from _last([f"  {label}  {text}" for text in texts], label, status.dataset, limit)
    if held := [refusal.label for refusal in status.blocked if refusal.held and not refusal.held_by]:
        why = "behind a refused delivery" if refused else f"until  gate run {status.dataset}"
        yield f"  HELD     {plural(len(held), 'delivery')}, {why}: {first_few(held, limit or len(held))}"


def _alert_lines(status: DatasetStatus) -> Iterator[str]:
    if unrouted := [alert for alert in status.alert_problems if alert.route is None]:
        teams = ", ".join(alert.team for alert in unrouted)
        yield f"  alerts   none for {teams}: {unrouted[0].problem}, nor is GATE_ALERTS_DEFAULT"
    for alert in status.alert_problems:
        if alert.route:
            yield f"  alerts   the last to {alert.team} by {alert.route} was not delivered: {alert.problem}"


def _decision_lines(status: DatasetStatus, limit: int | None) -> Iterator[str]:
    """What people have decided: waivers, rollbacks and pins."""
    for waiver in status.waivers:
        what = " ".join(filter(None, (waiver.label, waiver.rule)))
        signed = f"({waiver.id}, {waiver.owner}: {waiver.reason})"
        if waiver.state == "active":
            pending = "" if waiver.served else ", not run yet"
            yield f"  waived   {what} until {format_time(waiver.expires)}{pending} {signed}"
        else:
            ended = f"expired {format_time(waiver.expires)}" if waiver.state == "expired" else "was revoked"
            yield f"  {waiver.state.upper()}  {what} is served under a waiver that {ended} {signed}"
    rollbacks = []
    for rollback in status.rollbacks:
        what = f"{unit_label(rollback.partition)} {rollback.describe()}".strip()
        rollbacks.append(f"  {'ROLLED BACK' if rollback.restored else 'WITHDRAWN'}  {what}")
    yield from _last(rollbacks, "ROLLED BACK or WITHDRAWN", status.dataset, limit)
    yield from (f"  pinned   {pin.describe()}" for pin in status.pins)


def _next_step(status: DatasetStatus) -> str | None:
    if status.unapproved:
        first = "give the contract a new version, then  " if status.unapproved.needs_version else ""
        return f"{first}gate approve {status.dataset} --owner YOU --reason WHY  or undo the edit"
    if status.blocked and status.blocked[-1].held_by:
        return f"gate status {status.blocked[-1].held_by[0]}"
    if status.blocked:
        return f"gate show {status.dataset}{partition_option(status.blocked[-1].unit)}"
    return f"gate show {status.dataset} --attempt {status.failing[-1].attempt}" if status.failing else None


def _lag_lines(lag: LagStatus, dataset: str) -> Iterator[str]:
    if lag.offsets is None:
        yield f"  LAG      unknown for {lag.topic}. {lag.problem}"
    else:
        yield f"  lag      {plural(lag.offsets, 'offset')} of {lag.topic} not yet read"
    if lag.gap:
        yield f"  GAP      {lag.topic} has lost messages, so the next batch fails source.gap"
    if lag.unsent_batches:
        owed = f"the dead letters of {plural(lag.unsent_batches, 'delivery')}"
        yield f"  UNSENT   {owed}. Send them with  gate run {dataset}"


def _value_text(status: ValueStatus) -> str:
    parts = [plural(status.served_rows, "row") if status.newest else "nothing"]
    if status.newest and status.newest.partition != status.value:
        parts.append(f"the newest {status.newest.partition}")
    if status.blocked_partitions:
        parts.append(f"{status.blocked_partitions:,} blocked")
    if status.late_partitions:
        parts.append(f"{status.late_partitions:,} late")
    return f"{status.value}: {', '.join(parts)}"


def refusal_label(refusal: Refusal) -> str:
    """The partition, or the delivery with its partitions."""
    if refusal.delivery and refusal.partitions:
        return f"{refusal.delivery} ({first_few(refusal.partitions, 3)})"
    return refusal.label


def _refusal_text(refusal: Refusal, now: datetime) -> str:
    rules = first_few([f"{rule.id} ({rule.owner})" for rule in refusal.rules], 4)
    served = readers_see(refusal.serving, refusal.unit)
    age = duration(now - refusal.since)
    seen = f"; acknowledged by {refusal.acknowledged_by}" if refusal.acknowledged_by else ""
    return f"{refusal_label(refusal)}  {rules or refusal.reason}, for {age}; serving {served}{seen}".strip()


def lateness_text(timeliness: Timeliness, now: datetime) -> str:
    breaches = timeliness.breaches
    oldest = f"due {format_time(breaches[0].due)}, {duration(now - breaches[0].due)} ago"
    if breaches[0].partition is None:
        return f"a new delivery was {oldest}"
    listed = ", ".join(each.partition or "" for each in breaches[-5:])
    more = f" and {len(breaches) - 5:,} earlier" if len(breaches) > 5 else ""
    state = "not renewed" if breaches[0].recurring else "not served"
    return f"{listed}{more} {state}; {'the oldest was ' if len(breaches) > 1 else ''}{oldest}"


def _timeliness_lines(timeliness: Timeliness, now: datetime) -> Iterator[str]:
    if timeliness.breaches:
        yield f"  LATE     {lateness_text(timeliness, now)}"
    if timeliness.attainment is not None:
        side = "below" if timeliness.below_target else "meeting"
        target = f", {side} the target of {percent(timeliness.target)}" if timeliness.target is not None else ""
        yield f"  on time  {percent(timeliness.attainment)}{target}"


def history_line(entry: Entry) -> str:
    event = entry.event
    partition = unit_label(getattr(event, "partition", ""))
    return printable(
        f"{entry.number:>5}  {event.at:%Y-%m-%d %H:%M:%S}  {event.kind:<9}  {partition:<10}  {event.describe()}"
    )


def history_object(dataset: str, entry: Entry) -> dict[str, object]:
    """An event as JSON, with its ids. Its other fields are internal to the store."""
    event = entry.event.model_dump(mode="json")
    ids = {key: event[key] for key in _EVENT_FIELDS if key in event}
    about = {"dataset": dataset, "number": entry.number, "kind": entry.event.kind, "at": event["at"]}
    unit = event.get("partition") or ""
    named = (
        {"partition": event.get("given"), "delivery": unit_label(unit)}
        if is_delivery(unit)
        else {"partition": unit or None}
    )
    return {**about, **named, **ids, "text": entry.event.describe(), "hash": entry.hash}
