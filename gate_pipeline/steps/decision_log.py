"""The ledger's side of a decision, for audit and publish: reading what it rests on, recording it, reporting it.

The decision itself is a pure function in `release/decision.py`.
"""

from collections.abc import Sequence
from datetime import datetime

from gate_pipeline.contract.fingerprints import fingerprint
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import is_before
from gate_pipeline.errors import MissingDelivery
from gate_pipeline.files.listing import display_path
from gate_pipeline.records.events import Audited, Decided, Rechecked, Waived
from gate_pipeline.records.report import SUCCESSFUL, Report
from gate_pipeline.release import outcomes
from gate_pipeline.release.decision import Decision, State, recorded_results
from gate_pipeline.release.plan import ReleasePlan
from gate_pipeline.store import attempts, holds, merged_tables
from gate_pipeline.store.active_contract import Review, review
from gate_pipeline.store.generations import Generation
from gate_pipeline.store.landings import Landing
from gate_pipeline.store.served_state import pointer_to_replace
from gate_pipeline.store.store import Store, current_run
from gate_pipeline.store.taken_out import find_taken_out, served_pointers


def read_state(store: Store, generation: Generation, together: Sequence[Generation] = ()) -> State:
    """What a decision on the generation rests on, if it is released `together` with those."""
    return _read_state(store, generation, together, review(store, generation.contract))


def _read_state(store: Store, generation: Generation, together: Sequence[Generation], reviewed: Review) -> State:
    ledger, dataset, partition = store.ledger, generation.contract.dataset, generation.event.partition
    replaced = pointer_to_replace(store, generation.contract, partition)
    rollback_holds = None
    if request := generation.rollback:
        current = ledger.pointer(dataset, request.partition)
        overtaken = replaced is not None and is_before(request.partition, replaced.partition)
        rollback_holds = current is not None and current.release == request.seen and not overtaken
    pointer, landed = ledger.pointer(dataset, partition), generation.landing.event
    is_barred = pointer is not None and landed.landing <= pointer.barred
    return State(
        taken_out=find_taken_out(store, dataset, landed),
        was_served=is_barred and bool(served_pointers(store, dataset, landed)),
        rollback_holds=rollback_holds,
        active=ledger.active(dataset),
        pointer=pointer,
        replaced=replaced,
        release=ledger.release,
        waivers=ledger.waivers(dataset, partition=partition),
        review=reviewed,
        held_by=holds.held_by(store, generation, together),
        table_outdated=merged_tables.is_outdated(store, generation.contract),
    )


def read_plan_states(store: Store, plan: ReleasePlan) -> dict[str, State]:
    """The state of each of the plan's generations, by id."""
    states: dict[str, State] = {}
    for part in plan.parts:
        if part.generations:
            reviewed = review(store, part.contract)
            states |= {each.id: _read_state(store, each, part.generations, reviewed) for each in part.generations}
    return states


def record(store: Store, decision: Decision, at: datetime) -> None:
    """Append the decision to the ledger, unless it only repeats the last one."""
    dataset = decision.evidence.dataset
    event = outcomes.decided_event(decision, at, current_run.get())
    last = store.ledger.last(dataset, Decided, partition=event.partition, landing=event.landing)
    if last is None or last != event.model_copy(update={"at": last.at, "run": last.run}):
        store.ledger.append(dataset, event)


def record_recheck(store: Store, decision: Decision, at: datetime) -> None:
    """Append a verdict that is on no landing's release: on served rows, or on the table that a withdrawal leaves."""
    store.ledger.append(decision.evidence.dataset, outcomes.decided_event(decision, at, current_run.get(), Rechecked))


def report(store: Store, contract: Contract, decision: Decision) -> Report:
    served = pointer_to_replace(store, contract, mode_of(contract).served_as(decision.evidence.partition))
    return outcomes.report(contract, decision, served, display_path(store.raw(contract.dataset)))


def with_note(report: Report, note: str | None) -> Report:
    return report.model_copy(update={"reason": note}) if note and not report.reason else report


def report_missing(store: Store, contract: Contract, partition: str, cause: MissingDelivery) -> Report:
    return outcomes.missing_report(contract, partition, str(cause), pointer_to_replace(store, contract, partition))


def report_if_served(store: Store, generation: Generation) -> Report | None:
    """The report on which the generation is served, if it was made under this same contract."""
    ledger, contract, built = store.ledger, generation.contract, generation.event
    dataset = contract.dataset
    pointer = ledger.pointer(dataset, built.partition)
    if pointer is None or pointer.generation != generation.id or merged_tables.is_outdated(store, contract):
        return None
    last = ledger.last(dataset, Decided, partition=built.partition, landing=built.landing)
    if last and last.code == "stands":
        last = _last_full_verdict(store, generation)
    if last is None or (last.generation, last.contract) != (generation.id, fingerprint(contract)):
        return None
    granted = ledger.after_last(dataset, Waived, Decided, partition=built.partition)
    standing = ledger.waivers(dataset, partition=built.partition) if granted else []
    if any(waiver.generation == generation.id and waiver in standing for waiver in granted):
        return None  # A waiver may have been renewed, which a new decision must record.
    evidence = attempts.find_evidence(store, dataset, ledger.last(dataset, Audited, subject=last.attempt))
    if evidence is None or last.outcome not in SUCCESSFUL:
        return None
    if ledger.active(dataset) != last.contract and review(store, contract).unapproved_difference:
        return None  # It was active once, but going back to it is a change like any other.
    results = recorded_results(contract, evidence, attempts.waivers_used(store, dataset, last), last)
    return report(store, contract, Decision(evidence, "unchanged", results))


def failed_by_siblings(store: Store, generation: Generation) -> bool:
    """Whether a served generation passed under its contract, and then failed only beside its siblings' new rows."""
    contract, built = generation.contract, generation.event
    last = store.ledger.last(contract.dataset, Decided, partition=built.partition, landing=built.landing)
    verdict = _last_full_verdict(store, generation) if last and last.code == "fails_beside" else None
    if verdict is None or verdict.outcome not in SUCCESSFUL:
        return False
    return (verdict.generation, verdict.contract) == (generation.id, fingerprint(contract))


def _last_full_verdict(store: Store, generation: Generation) -> Decided | None:
    built = generation.event
    decisions = store.ledger.find(
        generation.contract.dataset, Decided, partition=built.partition, landing=built.landing
    )
    return next((each for each in decisions if each.code not in ("stands", "fails_beside")), None)


def is_open(store: Store, landing: Landing) -> bool:
    """Whether the landing is undecided or refused."""
    landed = landing.event
    last = store.ledger.last(landing.contract.dataset, Decided, partition=landed.partition, landing=landed.landing)
    return last is None or last.outcome in ("blocked", "passed") or last.code == "contract_changed"
