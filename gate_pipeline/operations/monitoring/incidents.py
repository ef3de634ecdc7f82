"""What is wrong with a dataset now, and whose it is. Alerts, and `gate ack`, both start from here.

For a new kind of incident, add a `Topic`, a finder to `open_incidents`, and its words to `alerts/messages.py`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from gate_pipeline.common.text import plural
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import partitioning_of
from gate_pipeline.contract.rules import rules_of
from gate_pipeline.ledger import recent
from gate_pipeline.operations.monitoring.alert_routes import consumer_teams
from gate_pipeline.operations.monitoring.status import DatasetStatus, first_refusal, serving_now
from gate_pipeline.records.alert_events import refusal_id
from gate_pipeline.records.events import Approved, Decided, Fault, Landed, Rechecked
from gate_pipeline.store import gaps
from gate_pipeline.store.store import Store

#: How long a release is news, and how long the same notice is then not repeated.
NOTICE_WINDOW = timedelta(days=1)


@dataclass(frozen=True)
class Topic:
    """A kind of incident."""

    name: str
    #: Whether it may wake somebody.
    pages: bool
    #: Whether it stays open until a recovery. Otherwise it is a notice, told once.
    stays_open: bool


REFUSED = Topic("refused", pages=True, stays_open=True)
CORRECTION = Topic("correction", pages=False, stays_open=True)
DRAFT = Topic("draft", pages=False, stays_open=True)
FAILING = Topic("failing", pages=True, stays_open=True)
LATE = Topic("late", pages=True, stays_open=True)
HOLDING = Topic("holding", pages=False, stays_open=True)
BROKEN = Topic("broken", pages=True, stays_open=True)
SET_ASIDE = Topic("set_aside", pages=False, stays_open=False)
WARNED = Topic("warned", pages=False, stays_open=False)
CHANGED = Topic("changed", pages=False, stays_open=False)
TOPICS = {
    each.name: each for each in (REFUSED, CORRECTION, DRAFT, FAILING, LATE, HOLDING, BROKEN, SET_ASIDE, WARNED, CHANGED)
}


@dataclass(frozen=True)
class Incident:
    """One team's share of an incident. The shares of several teams have the same id."""

    id: str
    topic: Topic
    team: str
    #: The ledger's key of the partition or the delivery.
    partition: str
    since: datetime
    decided: Decided | None = None
    #: The team's own rules.
    faults: tuple[Fault, ...] = ()
    correction: bool = False
    detail: str = ""

    @property
    def news(self) -> set[str]:
        """The ids that a notice of this incident reports, so that they are not reported twice."""
        return {fault.id for fault in self.faults} or {self.id}


def open_incidents(store: Store, contract: Contract | None, status: DatasetStatus) -> list[Incident]:
    """The dataset's open incidents. `contract` is None if it has never loaded, and then no owner is known."""
    finders = (_refused, _failing, _late, _holding, _released_with_faults, _approved)
    incidents = [incident for finder in finders for incident in finder(store, contract, status)] if contract else []
    if status.contract_error:
        incidents.append(Incident("broken", BROKEN, status.owner or "", "", store.now(), detail=status.contract_error))
    return incidents


def _by_owner(faults: list[Fault]) -> dict[str, tuple[Fault, ...]]:
    return {fault.owner: tuple(each for each in faults if each.owner == fault.owner) for fault in faults}


def _is_correction(store: Store, dataset: str, decided: Decided) -> bool:
    landed = store.ledger.last(dataset, Landed, partition=decided.partition, landing=decided.landing)
    return bool(landed and landed.correction)


def _standing_refusals(store: Store, contract: Contract, status: DatasetStatus) -> Iterator[Decided]:
    ledger, dataset = store.ledger, contract.dataset
    refusals = gaps.refusals(store, contract) if status.blocked else {}
    for key, last in ledger.last_by_partition(dataset, Decided).items():
        if key in refusals:
            yield refusals[key]
        elif last.code == "contract_changed":  # That run decided nothing, so it must not read as a recovery.
            verdicts = (each for each in ledger.find(dataset, Decided, partition=key) if each.code != last.code)
            if (verdict := next(verdicts, None)) and verdict.outcome == "blocked":
                yield verdict


def _refused(store: Store, contract: Contract, status: DatasetStatus) -> Iterator[Incident]:
    dataset = contract.dataset
    shifts = {rule.id for rule in rules_of(contract) if rule.check.detects_shift}
    held = sum(each.held and not each.held_by for each in status.blocked)
    detail = f"The feed is stopped, with {plural(held, 'later delivery')} held." if held else ""
    for last in _standing_refusals(store, contract, status):
        first = first_refusal(store, dataset, last)
        if last.held_by or (last.code == "held" and _was_only_held(store, dataset, first)):
            continue  # The member or the delivery that holds it is the incident.
        correction = _is_correction(store, dataset, last)
        shares = _by_owner([fault for fault in last.faults if fault.blocking]) or {contract.owner.team: ()}
        for team, faults in shares.items():
            expected = correction and all(fault.id in shifts and fault.status == "failed" for fault in faults)
            topic = CORRECTION if expected else REFUSED
            if contract.status == "draft":
                topic = DRAFT
            name = refusal_id(first, last)
            yield Incident(name, topic, team, last.partition, first.at, last, faults, correction, detail)


def _was_only_held(store: Store, dataset: str, first: Decided) -> bool:
    """False for a delivery that was refused too: it has not recovered until it is merged."""
    decisions = store.ledger.find(dataset, Decided, partition=first.partition)
    return all(each.code == "held" for each in decisions[: decisions.index(first) + 1])


def _failing(store: Store, contract: Contract, status: DatasetStatus) -> Iterator[Incident]:
    for refusal in status.failing:
        last = store.ledger.last(contract.dataset, Rechecked, subject=refusal.attempt)
        assert last
        first = first_refusal(store, contract.dataset, last)
        for team, faults in _by_owner(list(refusal.rules)).items():
            yield Incident(refusal_id(first, last), FAILING, team, last.partition, first.at, last, faults)


def _late(store: Store, contract: Contract, status: DatasetStatus) -> Iterator[Incident]:
    teams = dict.fromkeys([contract.owner.team, *consumer_teams(contract)])
    units = (each.partition for each in status.rollbacks)
    rolled_back = (key for unit in units for key in gaps.partitions_of(store, contract.dataset, unit))
    causes = {key or None: "its release was rolled back" for key in rolled_back}
    causes |= {key: "its delivery was refused" for each in status.blocked for key in each.partitions or [None]}
    held = {each.partition: " and ".join(each.held_by) for each in status.blocked if each.held_by}
    causes |= {key: f"it is held by {holders}" for key, holders in held.items()}
    breaches = status.timeliness.breaches if status.timeliness else ()
    for breach in breaches:
        name = " ".join(filter(None, ("late", breach.partition, breach.due.isoformat() if breach.recurring else "")))
        detail = causes.get(breach.partition, "no delivery has been published")
        # Its owner has delivered, and can do nothing about it. Its consumers still wait.
        told = dict.fromkeys(consumer_teams(contract)) if breach.partition in held else teams
        yield from (Incident(name, LATE, team, breach.partition or "", breach.due, detail=detail) for team in told)


def _holding(store: Store, contract: Contract, status: DatasetStatus) -> Iterator[Incident]:
    """The partitions in which it holds its group, unless a refusal or their deadline tells its owner."""
    refused = {each.unit for each in status.blocked}
    for key, hold in {each.partition or "": each for each in status.holds}.items():
        if key in refused or (status.timeliness and _will_be_late(store, contract, key)):
            continue
        pointer = store.ledger.pointer(contract.dataset, key)
        if refused and pointer and pointer.generation and contract.status != "draft":
            continue  # It owes nothing here. What holds is its refusal in a partition that moves with this one.
        detail = f"{hold.dataset} waits, because {hold.reason}"
        yield Incident(f"holding {key}".strip(), HOLDING, contract.owner.team, key, hold.since, detail=detail)


def _will_be_late(store: Store, contract: Contract, key: str) -> bool:
    partitioning = partitioning_of(contract)
    partition = partitioning.find(key)
    has_deadline = partition is not None and partitioning.due(partition) is not None
    return has_deadline and serving_now(store, contract, key) is None


def _released_with_faults(store: Store, contract: Contract, _: DatasetStatus) -> Iterator[Incident]:
    dataset = contract.dataset
    for decided in recent.since(store.ledger, dataset, Decided, store.now() - NOTICE_WINDOW):
        if decided.outcome != "published" or not decided.faults:
            continue
        pointer = store.ledger.pointer(dataset, decided.partition)
        if pointer is None or pointer.generation != decided.generation:
            continue
        correction = _is_correction(store, dataset, decided)
        for topic, severity in ((SET_ASIDE, "quarantine"), (WARNED, "warn")):
            failed = [fault for fault in decided.faults if (fault.status, fault.severity) == ("failed", severity)]
            for team, faults in _by_owner(failed).items():
                name = f"{topic.name} {decided.generation}"
                yield Incident(name, topic, team, decided.partition, decided.at, decided, faults, correction)


def _approved(store: Store, contract: Contract, _: DatasetStatus) -> Iterator[Incident]:
    for approval in recent.since(store.ledger, contract.dataset, Approved, store.now() - NOTICE_WINDOW):
        for team in dict.fromkeys(each.team or "" for each in approval.consumers):
            names = ", ".join(each.name for each in approval.consumers if (each.team or "") == team)
            lines = [f"It affects {names}. Approved by {approval.owner}: {approval.reason}"]
            lines += [f"Given up: {each}" for each in approval.notice_given_up]
            lines += [f"{each.kind}  {each}" for each in approval.changes]
            if migration := approval.contract.load().breaking_change_policy.migration_pattern:
                lines.insert(1, f"To migrate: {migration}")
            yield Incident(approval.id, CHANGED, team, "", approval.at, detail="\n".join(lines))
