"""Whether a generation may be released: a function of the contract, evidence, waivers, state and time."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime

from gate_pipeline.audit.judge import causes, judge, judge_as_recorded, measures_every_rule
from gate_pipeline.common.redaction import mask_personal
from gate_pipeline.common.text import plural
from gate_pipeline.contract.fingerprints import fingerprint, shaping_fingerprint
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import is_before
from gate_pipeline.contract.rules import APPROVAL_RULE_ID, datasets_read, rules_of
from gate_pipeline.contract.units import is_delivery, unit_label
from gate_pipeline.records.events import Built, Decided, Pointer, Waived
from gate_pipeline.records.evidence import Evidence, SiblingRecord
from gate_pipeline.records.measurement import Finding
from gate_pipeline.records.reasons import ReasonCode
from gate_pipeline.records.report import Outcome, RuleResult
from gate_pipeline.release import approvals, waivers
from gate_pipeline.store.active_contract import Review
from gate_pipeline.store.taken_out import TakenOut

SERVED_BUT_FAILING = "it is served already, but would not pass its contract today"


@dataclass(frozen=True)
class State:
    """What the ledger says now about all that one decision rests on."""

    #: The fingerprint of the active contract.
    active: str | None
    #: The partition's last pointer, even if that is to nothing.
    pointer: Pointer | None
    #: What readers would lose.
    replaced: Pointer | None
    #: Gives a dataset's last release.
    release: Callable[[str], int]
    waivers: Sequence[Waived]
    review: Review
    #: For the target of a rollback: whether the partition still points where its requester saw it point.
    rollback_holds: bool | None = None
    #: What the candidate's landing would bring back.
    taken_out: TakenOut | None = None
    #: For a barred landing: whether its files were ever served, so that a rollback can return to them.
    was_served: bool = False
    #: In a change feed: the refused or held delivery that this one waits for.
    held_by: str | None = None
    #: In a change feed: whether the table must be made again, even if its deliveries stay the same.
    table_outdated: bool = False


@dataclass(frozen=True)
class Decision:
    evidence: Evidence
    outcome: Outcome
    results: Sequence[RuleResult]
    reason: str | None = None
    #: Set for the reasons that other code acts on.
    code: ReasonCode | None = None
    #: The members of its release group that keep it from being released.
    held_by: tuple[str, ...] = ()

    @property
    def approval(self) -> Finding:
        result = next(result for result in self.results if result.id == APPROVAL_RULE_ID)
        return Finding(status=result.status, message=result.message, fix=result.fix)

    @property
    def waivers(self) -> tuple[str, ...]:
        return tuple(waiver.id for result in self.results for waiver in result.waivers)


def results_of(
    contract: Contract, evidence: Evidence, granted: Sequence[Waived], now: datetime, approval: Finding | None = None
) -> list[RuleResult]:
    judged = judge(contract, evidence.measurements, now, approval or approvals.NOT_JUDGED)
    return [waivers.apply(result, evidence, granted, now) for result in judged]


def recorded_results(
    contract: Contract, evidence: Evidence, used: Sequence[Waived], decided: Decided | None
) -> list[RuleResult]:
    """The results of a past attempt, as they stood when it was decided, if it was."""
    then = decided.at if decided else evidence.clock
    approval = (decided and decided.approval) or approvals.NOT_JUDGED
    faults = {fault.id: fault.blocking for fault in decided.faults} if decided else {}
    judged = judge_as_recorded(contract, evidence.measurements, then, approval, faults)
    results = [waivers.apply(result, evidence, used, then) for result in judged]
    return excused(results) if decided and (decided.held_by or decided.code == "stands") else results


def excused(results: Sequence[RuleResult]) -> list[RuleResult]:
    """A held member's results. What would block them only follows from a sibling that is missing or refused."""
    message = "it reads a member of its release group that is missing or refused"
    waiting = {"status": "skipped", "blocking": False, "message": message, "fix": None, "failed_rows": 0, "samples": ()}
    return [result.model_copy(update=waiting) if result.blocking else result for result in results]


def decide(contract: Contract, built: Built, evidence: Evidence, state: State, now: datetime) -> Decision:
    """Decide on a generation. The outcome `published` means that the generation may be released now."""
    results = results_of(contract, evidence, state.waivers, now, approvals.finding(state.review))
    blocked = any(result.blocking for result in results)
    pointer = state.pointer

    def decision(outcome: Outcome, reason: str | None = None, code: ReasonCode | None = None) -> Decision:
        return Decision(evidence, outcome, results, reason, code)

    if not evidence_matches(evidence, contract, built):
        return decision("blocked", "this evidence is of another generation or another contract")
    if state.review.unapproved_difference:
        return decision("blocked")
    # Rows that another contract shaped are not the rows that this one would build.
    if state.active != evidence.contract.fingerprint or built.shaping != shaping_fingerprint(contract):
        return decision("superseded", "the contract has changed since this run read it", "contract_changed")
    if evidence.rollback != (state.rollback_holds is not None):
        return decision("blocked", "evidence for a rollback authorises a rollback, and nothing else")
    if evidence.rollback:
        if not state.rollback_holds:
            return decision("superseded", "another release of that partition came first; look again")
    elif pointer and pointer.generation == built.generation and not state.table_outdated:
        if fails_only_by(contract, results, evidence.siblings.keys()):
            new = " and ".join(sorted(evidence.siblings.keys() & datasets_read(contract)))
            return decision("blocked", f"it is served, but would fail beside the new rows of {new}", "fails_beside")
        if blocked:
            return decision("blocked", SERVED_BUT_FAILING, "served_but_failing")
        return decision("unchanged", code="stands" if evidence.standing else None)
    elif evidence.standing:
        return decision("superseded", "it was judged as served, and no longer is")
    elif refusal := _out_of_order(built, state):
        return decision(*refusal)
    if blocked:
        return decision("blocked")
    if state.held_by:
        first = unit_label(state.held_by)
        return decision("blocked", f"it waits for {first}, which comes first and was not merged", "held")
    if contract.status == "draft":
        return decision("passed", "the contract is a draft, so nothing is published")
    return decision("published", _replacement_note(built, state))


def by_rules_alone(evidence: Evidence, results: Sequence[RuleResult]) -> Decision:
    """The verdict on rows that no run offers: `blocked` if any result blocks, and otherwise `passed`."""
    return Decision(evidence, "blocked" if any(result.blocking for result in results) else "passed", results)


def fails_only_by(contract: Contract, results: Sequence[RuleResult], datasets: Set[str]) -> bool:
    """Whether something blocks, and all that does is a rule that reads one of those datasets."""
    blocking = {result.id for result in causes(results)}
    return bool(blocking) and blocking <= {rule.id for rule in rules_of(contract) if rule.check.datasets() & datasets}


def _replacement_note(built: Built, state: State) -> str | None:
    """Two files may share a name by accident, so a delivery never takes another's place without a word."""
    replaced = state.replaced
    if not is_delivery(built.partition) or replaced is None or replaced.landing >= built.landing:
        return None
    return f"it replaces the {plural(replaced.rows, 'row')} that came under this name before"


def _out_of_order(built: Built, state: State) -> tuple[Outcome, str, ReasonCode | None] | None:
    """Why publishing the generation would move its partition backwards, if it would."""
    pointer, replaced, taken_out = state.pointer, state.replaced, state.taken_out
    # The delivery that is served may always be rebuilt, even if a rollback chose it.
    is_served = pointer is not None and pointer.generation is not None and built.landing == pointer.landing
    if pointer and built.landing <= pointer.barred and not is_served:
        code: ReasonCode | None = None if state.was_served else "barred_unserved"
        return "rolled_back", "a rollback has barred every delivery up to this one", code
    if pointer and built.landing < pointer.landing:
        return "superseded", f"the later landing {pointer.landing} was released meanwhile", None
    if replaced and is_before(built.partition, replaced.partition):
        return "superseded", f"the newer snapshot {replaced.partition} is served", None
    if taken_out is None or is_served:
        return None
    if taken_out.exact:
        return "rolled_back", f"these are the files of landing {taken_out.landing}, which was rolled back", None
    how = "rolled back" if taken_out.rolled_back else "corrected by hand"
    reason = f"the delivery still holds {mask_personal(taken_out.file)} of landing {taken_out.landing}, which was {how}"
    return "blocked", reason, "holds_taken_out"


def evidence_matches(evidence: Evidence, contract: Contract, built: Built) -> bool:
    audited = (evidence.generation, evidence.digests, evidence.contract.fingerprint)
    return audited == (built.generation, built.digests, fingerprint(contract))


def blocking_inputs(contract: Contract) -> set[str]:
    """The datasets whose served rows a rule that can block reads. Baselines do not count."""
    datasets: set[str] = set()
    for rule in rules_of(contract):
        if rule.severity != "warn":
            datasets |= rule.check.datasets()
            if rule.check.reads_other_partitions:
                datasets.add(contract.dataset)
    return datasets if mode_of(contract).combines_units else datasets - {contract.dataset}


def still_holds(evidence: Evidence, contract: Contract, state: State, now: datetime) -> bool:
    """Whether nothing has moved, since the audit began, that could turn a verdict."""
    aged = any(each.valid_until and evidence.clock < each.valid_until < now for each in evidence.measurements)
    return (
        (evidence.past_clock or not aged)
        and all(evidence.basis.get(name) == state.release(name) for name in blocking_inputs(contract))
        and evidence.replaces == (state.replaced.generation if state.replaced else None)
        and (evidence.merge is None or evidence.merge.held_by == state.held_by)
        and evidence.narrowed == waivers.narrowing_conditions(state.waivers, evidence.generation)
    )


def is_current(
    evidence: Evidence,
    contract: Contract,
    built: Built,
    together: Mapping[str, str],
    siblings: Mapping[str, SiblingRecord],
    state: State,
    now: datetime,
) -> bool:
    """Whether stored evidence can stand in for a new audit."""
    measurements = evidence.measurements
    refusing = any(each.status == "failed" and each.severity in ("block", "waivable") for each in measurements)
    return (
        evidence_matches(evidence, contract, built)
        and measures_every_rule(contract, measurements)
        and evidence.together == together
        and evidence.siblings == siblings
        and not (evidence.rollback or state.rollback_holds is not None)
        and still_holds(evidence, contract, state, now)
        and not any(each.status == "errored" and not each.cause for each in measurements)
        and not any(each.valid_until and each.valid_until <= now for each in measurements)
        # A refusal deserves a second look when anything it read has moved, even a baseline.
        and not (refusing and any(state.release(name) != release for name, release in evidence.basis.items()))
    )
