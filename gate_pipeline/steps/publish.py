"""Step 4, publish: record a release if the evidence allows it, and bring the served tables up to it.

This module is the only route to serving: nothing else appends a `Released` event to a store that serves. A trial of a
contract appends its own to a temporary store, which is never synced.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import count

from gate_pipeline.common.retry import retry_if_interrupted
from gate_pipeline.contract.fingerprints import fingerprint, shaping_fingerprint
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import UNPARTITIONED, partitioning_of
from gate_pipeline.contract.units import is_delivery, unit_label
from gate_pipeline.errors import UsageError, translate_os_errors
from gate_pipeline.files import folders
from gate_pipeline.records.events import Landed, Pointer, Rechecked, Recipe, Released
from gate_pipeline.records.report import Report
from gate_pipeline.records.upkeep_events import Compacted
from gate_pipeline.release import outcomes, pointers, rollback_bars
from gate_pipeline.release.atomic import decide_plan
from gate_pipeline.release.decision import Decision, blocking_inputs, results_of, still_holds
from gate_pipeline.release.plan import ReleasePlan
from gate_pipeline.serving.sync import require_not_ahead, sync
from gate_pipeline.steps import decision_log
from gate_pipeline.steps.audit import gather_evidence, run_attempt
from gate_pipeline.steps.build import build
from gate_pipeline.steps.erase import rebuild_barred
from gate_pipeline.steps.merge import audited_table, has_its_table
from gate_pipeline.steps.planning import Proposal, is_up_to_date, make_plan, plan_alone, report_plan
from gate_pipeline.store import compactions, erasures, generations, groups, hash_keys, merged_tables, raw
from gate_pipeline.store.generations import Generation, Rollback
from gate_pipeline.store.landings import Landing
from gate_pipeline.store.served_state import pointer_to_replace
from gate_pipeline.store.store import Store, current_run

#: How often served data may move under an audit before the audit takes the locks.
_CONFLICTS = 3


@translate_os_errors()
def publish(store: Store, proposal: Proposal, sync_later: bool = False) -> list[Report]:
    """Release the proposed units, and those of the other members of a group, in one commit; or none of them."""
    plan, decided = _decide_and_release(store, lambda: make_plan(store, proposal), sync_later)
    if not sync_later:
        sync(store, proposal.contract.dataset)
    reports = dict(zip(proposal.units, report_plan(store, proposal, plan, decided), strict=True))
    offered = [candidate.landing for candidate in proposal.candidates]
    for landing in (landing for part in plan.parts for landing in part.passed_over):
        if landing in offered:
            key = landing.event.partition
            reports[key] = _decide_alone(store, landing).model_copy(update={"siblings": reports[key].siblings})
        elif decision_log.is_open(store, landing) and raw.has_raw(store, landing):
            _decide_alone(store, landing)
    return list(reports.values())


def _decide_alone(store: Store, landing: Landing) -> Report:
    """Give a landing that can never be published its verdict, so that it does not stay refused or undecided."""
    _, [decision] = _decide_and_release(store, lambda: plan_alone(build(store, landing)), sync_later=True)
    return decision_log.report(store, landing.contract, decision)


@translate_os_errors()
def withdraw(store: Store, contract: Contract, request: Rollback) -> Report | None:
    """Serve nothing for a unit. With no rows to judge, the table keeps the contract of its last release.

    The other members of a release group are withdrawn with it.
    A delivery that is not served can be withdrawn too, which bars it and so ends its refusal.
    A merged one leaves a new table. That is audited first, and its report is returned: if it fails, nothing moves.
    """
    ledger, dataset = store.ledger, contract.dataset
    inputs = blocking_inputs(contract) | blocking_inputs(_judging_withdrawals(store, contract))
    with groups.lock_all(
        store, {dataset, *groups.siblings(store, dataset), *(inputs if contract.delivery.merges else ())}
    ):
        decision = _audit_without(store, contract, request) if _to_withdraw(store, contract, request).merged else None
        with ledger.transaction():
            current = _to_withdraw(store, contract, request)
            now, number = store.now(), ledger.release(dataset) + 1
            moves = [pointers.to_nothing(current, number, now)]
            if decision:
                ledger.append(dataset, outcomes.decided_event(decision, now, current_run.get(), Rechecked))
            if decision is None or decision.outcome == "published":
                moves += [_table_pointer(store, contract, decision, number, now)] if current.merged else []
                last = ledger.last(dataset, Released)
                releases = {name: ledger.release(name) for name in (dataset, *groups.siblings(store, dataset))}
                _append_release(
                    store, dataset, last.contract if last else ledger.active(dataset) or "", moves, request, releases
                )
                for sibling in sorted(releases.keys() - {dataset}):
                    _withdraw_along(store, sibling, replace(request, asked_of=dataset), releases, now)
    sync(store, dataset)
    return decision_log.report(store, contract, decision) if decision else None


@translate_os_errors()
def publish_compactions(store: Store, dataset: str, proven: Sequence[Compacted]) -> list[Compacted]:
    """Release joined files in one commit, and return those that were. No row changes, so there is nothing to audit.

    One is left out if a delivery in it has moved since it was joined, or another run has joined it meanwhile.
    """
    ledger = store.ledger
    with ledger.lock(dataset):
        require_not_ahead(store, dataset)
        stored = [
            each for each in proven if folders.is_installed(store.generations(dataset) / each.generation, each.digests)
        ]
        with ledger.transaction():
            last, now = ledger.last(dataset, Released), store.now()
            assert last
            number = last.release + 1
            current = compactions.still_wanted(store, dataset, stored)
            released = [each.model_copy(update={"release": number, "at": now}) for each in current]
            for compaction in released:
                ledger.append(dataset, compaction)
            if released:
                ledger.append(dataset, Released(at=now, release=number, contract=last.contract, pointers=()))
    sync(store, dataset)
    return released


@translate_os_errors()
def publish_erasure(store: Store, dataset: str) -> list[Decision]:
    """Serve, in one commit, the very rows that are served, less the erased ones. Call it under `groups.locked`.

    No rule can stop it, and it moves no unit to another landing, so nothing that was refused or rolled back comes in.
    """
    ledger = store.ledger
    require_not_ahead(store, dataset)
    audited = rebuild_barred(store, dataset)
    with ledger.transaction():
        last, now = ledger.last(dataset, Released), store.now()
        moves = []
        for generation, decision in audited:
            assert last
            built, mode = generation.event, mode_of(generation.contract)
            hash_keys.require_built_with_served_keys(store, generation.contract, built)
            previous = ledger.pointer(dataset, built.partition)
            moves.append(pointers.to_generation(mode, built, decision, previous, last.release + 1, now))
            if not built.recipe:
                decision_log.record(store, decision, now)
        if last and moves:
            releases = {name: ledger.release(name) for name in groups.siblings(store, dataset)}
            _append_release(store, dataset, last.contract, moves, None, releases)
    sync(store, dataset)
    return [decision for _, decision in audited]


def _withdraw_along(store: Store, dataset: str, request: Rollback, releases: Mapping[str, int], now: datetime) -> None:
    contract = store.ledger.released_contract(dataset, releases[dataset])
    last = store.ledger.last(dataset, Released)
    served = pointer_to_replace(store, contract, request.partition) if contract else None
    if last and served:
        moves = [pointers.to_nothing(served, last.release + 1, now)]
        _append_release(store, dataset, last.contract, moves, replace(request, partition=served.partition), releases)


def _to_withdraw(store: Store, contract: Contract, request: Rollback) -> Pointer:
    ledger, dataset, unit = store.ledger, contract.dataset, request.partition
    current = ledger.pointer(dataset, unit) or pointers.never_released(unit, store.now())
    landed = ledger.last(dataset, Landed, partition=unit) if is_delivery(unit) else None
    is_unbarred = landed is not None and landed.landing > current.barred
    if not (current.generation or is_unbarred) or current.release != request.seen:
        raise UsageError(f"Nothing is served there, or it has just changed. See: gate status {contract.name}")
    return current


def _judging_withdrawals(store: Store, contract: Contract) -> Contract:
    """Today's contract, unless it shapes rows differently than the served table: a withdrawal waits for no rebuild."""
    released = store.ledger.released_contract(contract.dataset) or contract
    return contract if shaping_fingerprint(contract) == shaping_fingerprint(released) else released


def _audit_without(store: Store, contract: Contract, request: Rollback) -> Decision | None:
    """The decision on the table that the other deliveries give. None if there are no others."""
    ledger, dataset = store.ledger, contract.dataset
    if len(ledger.deliveries(dataset)) == 1:
        return None
    recipe = Recipe(release=ledger.release(dataset), without=(request.partition,))
    judging = _judging_withdrawals(store, contract)
    table = merged_tables.build_table(store, judging, recipe)
    evidence = run_attempt(store, replace(table, rollback=request), ())
    results = results_of(judging, evidence, ledger.waivers(dataset, partition=UNPARTITIONED), store.now())
    if any(result.blocking for result in results):
        return Decision(evidence, "blocked", results, f"the table fails without {unit_label(request.partition)}")
    return Decision(evidence, "published", results)


def _table_pointer(store: Store, contract: Contract, decision: Decision | None, release: int, now: datetime) -> Pointer:
    """The pointer to the merged table that a decision passed, or without one to nothing."""
    previous = store.ledger.pointer(contract.dataset, UNPARTITIONED)
    if decision is None:
        return pointers.to_nothing(previous or pointers.never_released(UNPARTITIONED, now), release, now)
    table = audited_table(store, contract, decision.evidence)
    assert table
    hash_keys.require_built_with_served_keys(store, decision.evidence.contract.load(), table.event)
    erasures.require_releasable(store, contract.dataset, table.event)
    return pointers.to_generation(mode_of(contract), table.event, decision, previous, release, now)


@retry_if_interrupted
def _decide_and_release(
    store: Store, planner: Callable[[], ReleasePlan], sync_later: bool
) -> tuple[ReleasePlan, list[Decision]]:
    """Plan, audit and decide, and do so again for as long as the evidence goes stale."""
    to_lock: set[str] = set()
    for conflicts in count(1):
        with groups.lock_all(store, to_lock):
            plan = planner()
            for dataset in () if sync_later else plan.datasets:
                require_not_ahead(store, dataset)
            decided = _release_if_current(store, plan) if plan.generations else []
        if decided is not None:
            return plan, decided
        if conflicts >= _CONFLICTS:
            to_lock = plan.datasets.union(*(blocking_inputs(part.contract) for part in plan.parts))
    raise AssertionError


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
            _append_release(store, part.dataset, fingerprint(part.contract), moves, request, plan.releases)


def pointers_to(
    store: Store, contract: Contract, passed: Sequence[tuple[Generation, Decision]], now: datetime
) -> list[Pointer]:
    """The pointers of the dataset's next release, if it were of these generations."""
    number = store.ledger.release(contract.dataset) + 1
    mode = mode_of(contract)
    moves = []
    for generation, decision in passed:
        hash_keys.require_built_with_served_keys(store, contract, generation.event)
        erasures.require_releasable(store, contract.dataset, generation.event)
        previous = store.ledger.pointer(contract.dataset, generation.event.partition)
        moves.append(pointers.to_generation(mode, generation.event, decision, previous, number, now))
    if moves and not mode.serves_deliveries:
        # The newest is merged last, and judged with the table.
        _, decision = max(passed, key=lambda each: each[0].event.partition)
        moves.append(_table_pointer(store, contract, decision, number, now))
    partitioning = partitioning_of(contract)
    if moves and partitioning.snapshots:
        return pointers.keep_newest_snapshots(partitioning, moves, store.ledger.served(contract.dataset))
    return moves


def _append_release(
    store: Store,
    dataset: str,
    contract: str,
    moves: list[Pointer],
    request: Rollback | None,
    releases: Mapping[str, int],
) -> None:
    """`releases` has the last release of each member of the dataset's group, from before this transaction."""
    ledger, first = store.ledger, moves[0]
    if request:
        before = ledger.pointers(dataset)
        ledger.append(dataset, rollback_bars.rolled_back_event(request, first, before))
        latest = ledger.last_by_partition(dataset, Landed)
        partitioning = partitioning_of(ledger.contract(dataset, contract))
        moves = rollback_bars.with_bars(request, moves, before, latest, partitioning)
    siblings = {name: release for name, release in releases.items() if name != dataset}
    ledger.append(
        dataset,
        Released(at=first.at, release=first.release, contract=contract, pointers=tuple(moves), siblings=siblings),
    )
