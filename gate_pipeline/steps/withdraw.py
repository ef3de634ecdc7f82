"""A variation of publishing: a release that serves nothing for a partition or a delivery."""

from dataclasses import replace
from datetime import datetime

from gate_pipeline.contract.fingerprints import shaping_fingerprint
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import UNPARTITIONED
from gate_pipeline.contract.units import is_delivery, unit_label
from gate_pipeline.errors import UsageError, translate_os_errors
from gate_pipeline.records.events import Landed, Pointer, Recipe
from gate_pipeline.records.report import Report
from gate_pipeline.release import pointers
from gate_pipeline.release.decision import Decision, blocking_inputs, results_of
from gate_pipeline.serving.sync import sync
from gate_pipeline.steps import decision_log
from gate_pipeline.steps.audit import run_attempt
from gate_pipeline.steps.publish import append_release, table_pointer
from gate_pipeline.store import groups, merged_tables
from gate_pipeline.store.generations import Rollback
from gate_pipeline.store.served_state import pointer_to_replace
from gate_pipeline.store.store import Store


@translate_os_errors()
def withdraw(store: Store, contract: Contract, request: Rollback) -> Report | None:
    """Serve nothing for a unit. With no rows to judge, the table keeps the contract of its last release.

    The other members of a release group are withdrawn with it.
    A delivery that is not served can be withdrawn too, which bars it and so ends its refusal.
    A merged one leaves a new table. That is audited first, and its report is returned: if it fails, nothing moves.
    """
    dataset = contract.dataset
    to_lock = {dataset, *groups.siblings(store, dataset)}
    if not mode_of(contract).serves_deliveries:
        to_lock |= blocking_inputs(contract) | blocking_inputs(_judging_withdrawals(store, contract))
    with groups.lock_all(store, to_lock):
        decision = _audit_without(store, contract, request) if _to_withdraw(store, contract, request).merged else None
        with store.ledger.transaction():
            current, now = _to_withdraw(store, contract, request), store.now()
            if decision:
                decision_log.record_recheck(store, decision, now)
            if decision is None or decision.outcome == "published":
                _release_without(store, current, contract, request, decision, now)
    sync(store, dataset)
    return decision_log.report(store, contract, decision) if decision else None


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


def _release_without(
    store: Store, current: Pointer, contract: Contract, request: Rollback, decision: Decision | None, now: datetime
) -> None:
    ledger, dataset = store.ledger, contract.dataset
    releases = {name: ledger.release(name) for name in (dataset, *groups.siblings(store, dataset))}
    number = releases[dataset] + 1
    moves = [pointers.to_nothing(current, number, now)]
    if decision:
        moves.append(table_pointer(store, decision.evidence.contract.load(), decision, number, now))
    elif current.merged:  # It was the table's only delivery.
        moves.append(pointers.to_nothing(pointers.never_released(UNPARTITIONED, now), number, now))
    append_release(store, dataset, now, moves, request=request, releases=releases)
    for sibling in sorted(releases.keys() - {dataset}):
        released = ledger.released_contract(sibling)
        if released and (served := pointer_to_replace(store, released, request.partition)):
            along = replace(request, partition=served.partition, asked_of=dataset)
            moves = [pointers.to_nothing(served, releases[sibling] + 1, now)]
            append_release(store, sibling, now, moves, request=along, releases=releases)
