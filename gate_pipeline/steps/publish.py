"""Step 4, publish: record a release if the evidence allows it, and bring the served tables up to it.

Readers get only what a `Released` event points at, and only `append_release` writes one. Its other callers bring
readers no new delivery: a withdrawal, a compaction, an erasure, and a trial in a store of its own.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime

from gate_pipeline.common.retry import retry_if_interrupted
from gate_pipeline.contract.fingerprints import fingerprint
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import partitioning_of
from gate_pipeline.errors import translate_os_errors
from gate_pipeline.records.events import Built, Landed, Pointer, Released
from gate_pipeline.records.report import Report
from gate_pipeline.release import pointers
from gate_pipeline.release.atomic import decide_plan
from gate_pipeline.release.decision import Decision, blocking_inputs, still_holds
from gate_pipeline.release.plan import ReleasePlan
from gate_pipeline.serving.sync import require_not_ahead, sync
from gate_pipeline.steps import decision_log
from gate_pipeline.steps.audit import gather_evidence
from gate_pipeline.steps.build import build
from gate_pipeline.steps.merge import audited_table, has_its_table
from gate_pipeline.steps.planning import Proposal, is_up_to_date, make_plan, plan_alone, report_plan
from gate_pipeline.store import erasures, generations, groups, hash_keys, raw
from gate_pipeline.store.generations import Generation, Rollback
from gate_pipeline.store.landings import Landing
from gate_pipeline.store.store import Store

#: How often served data may move under an audit before the audit takes the locks.
_CONFLICTS = 3


@translate_os_errors()
def publish(store: Store, proposal: Proposal, sync_later: bool = False) -> list[Report]:
    """Release the proposed units, and those of the other members of a group, in one commit; or none of them."""
    plan, decided = _decide_and_release(store, lambda: make_plan(store, proposal), sync_later)
    if not sync_later:
        sync(store, proposal.contract.dataset)
    reports = dict(zip(proposal.units, report_plan(store, proposal, plan, decided), strict=True))
    # Only a release group passes landings over: a member then takes part with what it serves.
    offered = [candidate.landing for candidate in proposal.candidates]
    for landing in (landing for part in plan.parts for landing in part.passed_over):
        if landing in offered:
            key = landing.event.partition
            reports[key] = _decide_alone(store, landing).model_copy(update={"siblings": reports[key].siblings})
        elif decision_log.is_open(store, landing) and raw.has_raw(store, landing):
            _decide_alone(store, landing)
    return list(reports.values())


@retry_if_interrupted
def _decide_and_release(
    store: Store, planner: Callable[[], ReleasePlan], sync_later: bool
) -> tuple[ReleasePlan, list[Decision]]:
    """Plan, audit and decide, and do so again for as long as the evidence goes stale."""
    to_lock: set[str] = set()
    conflicts = 0
    while True:
        with groups.lock_all(store, to_lock):
            plan = planner()
            for dataset in () if sync_later else plan.datasets:
                require_not_ahead(store, dataset)
            decided = _release_if_current(store, plan) if plan.generations else []
        if decided is not None:
            return plan, decided
        conflicts += 1
        if conflicts >= _CONFLICTS:
            to_lock = plan.datasets.union(*(blocking_inputs(part.contract) for part in plan.parts))


def _release_if_current(store: Store, plan: ReleasePlan) -> list[Decision] | None:
    """Decide and release in one transaction. None if something has moved since the plan was made or audited."""
    evidence = gather_evidence(store, plan)
    audited = [(each, evidence[each.id]) for each in plan.generations]
    with groups.lock_all(store, plan.datasets):
        # Before the transaction, which holds up every dataset and so must not wait for S3.
        gone = {each.id for each in plan.generations if not generations.has_files(store, each)}
        if not all(has_its_table(store, each.contract, own) for each, own in audited):
            return None  # Clean-up has removed it since the audit, and it can be made again.
        with store.ledger.transaction():
            now = store.now()
            states = decision_log.read_plan_states(store, plan)
            holds = all(still_holds(own, each.contract, states[each.id], now) for each, own in audited)
            if not (holds and is_up_to_date(store, plan)):
                return None
            decided = decide_plan(plan, evidence, states, now)
            _release(store, plan, decided, gone, now)
            return decided


def _release(store: Store, plan: ReleasePlan, decided: list[Decision], gone: set[str], now: datetime) -> None:
    """Record the decisions, and for each dataset a release of its generations that passed."""
    passed = {decision.evidence.generation: decision for decision in decided if decision.outcome == "published"}
    if not passed and any(generation.rollback for generation in plan.generations):
        return  # A rollback that is refused says nothing about the deliveries.
    for decision in decided:
        decision_log.record(store, decision, now)
    for part in plan.parts:
        released = [(each, passed[each.id]) for each in part.generations if each.id in passed]
        if missing := next((each for each, _ in released if each.id in gone), None):
            raise generations.missing_files_error(missing)
        if moves := pointers_to(store, part.contract, released, now):
            request = part.candidates[0].rollback
            append_release(store, part.dataset, now, moves, part.contract, request, plan.releases)


def pointers_to(
    store: Store, contract: Contract, passed: Sequence[tuple[Generation, Decision]], now: datetime
) -> list[Pointer]:
    """The pointers of the dataset's next release, if it were of these generations."""
    number = store.ledger.release(contract.dataset) + 1
    moves = [_pointer_to(store, contract, each.event, decision, number, now) for each, decision in passed]
    if moves and not mode_of(contract).serves_deliveries:
        # The newest is merged last, and judged with the table.
        _, decision = max(passed, key=lambda each: each[0].event.partition)
        moves.append(table_pointer(store, contract, decision, number, now))
    partitioning = partitioning_of(contract)
    if moves and partitioning.snapshots:
        return pointers.keep_newest_snapshots(partitioning, moves, store.ledger.served(contract.dataset))
    return moves


def table_pointer(store: Store, contract: Contract, decision: Decision, release: int, now: datetime) -> Pointer:
    """The pointer to the merged table that a decision passed."""
    table = audited_table(store, contract, decision.evidence)
    assert table
    return _pointer_to(store, contract, table.event, decision, release, now)


def _pointer_to(
    store: Store, contract: Contract, built: Built, decision: Decision, release: int, now: datetime
) -> Pointer:
    hash_keys.require_built_with_served_keys(store, contract, built)
    erasures.require_releasable(store, contract.dataset, built)
    previous = store.ledger.pointer(contract.dataset, built.partition)
    return pointers.to_generation(mode_of(contract), built, decision, previous, release, now)


def append_release(
    store: Store,
    dataset: str,
    now: datetime,
    moves: Sequence[Pointer],
    contract: Contract | None = None,
    request: Rollback | None = None,
    releases: Mapping[str, int] | None = None,
) -> None:
    """Append the dataset's next release. Without `contract`, the table keeps that of its last one.

    `releases` has the last release of each member of the dataset's group, from before this transaction.
    """
    ledger = store.ledger
    if contract:
        under = fingerprint(contract)
    else:
        last = ledger.last(dataset, Released)
        under = last.contract if last else ledger.active(dataset) or ""
    if request:
        before = ledger.pointers(dataset)
        ledger.append(dataset, pointers.rolled_back_event(request, moves[0], before))
        latest = ledger.last_by_partition(dataset, Landed)
        moves = pointers.with_bars(request, moves, before, latest, partitioning_of(ledger.contract(dataset, under)))
    siblings = {name: release for name, release in (releases or {}).items() if name != dataset}
    number = ledger.release(dataset) + 1
    ledger.append(dataset, Released(at=now, release=number, contract=under, pointers=tuple(moves), siblings=siblings))


def _decide_alone(store: Store, landing: Landing) -> Report:
    """Give a landing that can never be published its verdict, so that it does not stay refused or undecided."""
    _, [decision] = _decide_and_release(store, lambda: plan_alone(build(store, landing)), sync_later=True)
    return decision_log.report(store, landing.contract, decision)
