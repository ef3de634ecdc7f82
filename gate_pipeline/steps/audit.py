"""Step 3, audit: measure every rule on a generation, and store the evidence. Nothing that is served moves."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from gate_pipeline.audit.runner import measure, open_context
from gate_pipeline.common.retry import retry_if_interrupted
from gate_pipeline.contract.rules import datasets_read
from gate_pipeline.errors import translate_os_errors
from gate_pipeline.records.events import Audited
from gate_pipeline.records.evidence import ContractRecord, Evidence, versions
from gate_pipeline.records.report import Report
from gate_pipeline.release import waivers
from gate_pipeline.release.atomic import decide_plan
from gate_pipeline.release.decision import is_current
from gate_pipeline.release.plan import ReleasePlan
from gate_pipeline.steps import decision_log
from gate_pipeline.steps.merge import audited_table, has_its_table, merge_for_audit
from gate_pipeline.steps.planning import Proposal, make_plan, report_plan
from gate_pipeline.store import attempts, generations
from gate_pipeline.store.generations import Generation
from gate_pipeline.store.served_state import ServedState, pointer_to_replace
from gate_pipeline.store.store import Store


@translate_os_errors()
@retry_if_interrupted
def audit(store: Store, proposal: Proposal) -> list[Report]:
    """Report what `publish` would decide now. A refusal is recorded."""
    plan = make_plan(store, proposal)
    evidence = gather_evidence(store, plan)
    with store.ledger.transaction():
        decided = decide_plan(plan, evidence, decision_log.read_plan_states(store, plan), store.now())
        for decision in decided:
            if decision.outcome != "published":
                decision_log.record(store, decision, store.now())
    passed = [replace(each, outcome="passed", reason=None) if each.outcome == "published" else each for each in decided]
    return report_plan(store, proposal, plan, passed)


def gather_evidence(store: Store, plan: ReleasePlan) -> dict[str, Evidence]:
    """By generation, its current evidence beside all the others: what is stored, or else a new attempt's."""
    evidence = {}
    for part in plan.parts:
        siblings = plan.new_beside(part.dataset)
        for each in part.generations:
            others = [other for other in part.generations if other is not each]
            evidence[each.id] = _current_evidence(store, each, others, siblings) or run_attempt(
                store, each, others, siblings
            )
    return evidence


def _current_evidence(
    store: Store, generation: Generation, others: Sequence[Generation], siblings: Sequence[Generation]
) -> Evidence | None:
    contract, built = generation.contract, generation.event
    audited = store.ledger.last(contract.dataset, Audited, partition=built.partition, landing=built.landing)
    evidence = attempts.find_evidence(store, contract.dataset, audited)
    if evidence is None or evidence.standing != generation.standing:
        return None
    together = {other.event.partition: other.id for other in others}
    beside = attempts.sibling_records(siblings)
    state = decision_log.read_state(store, generation, others)
    if not (
        is_current(evidence, contract, built, together, beside, state, store.now())
        and has_its_table(store, contract, evidence)
    ):
        return None
    if table := audited_table(store, contract, evidence):
        generations.verify(store, table)
    return evidence


def run_attempt(
    store: Store, generation: Generation, others: Sequence[Generation], siblings: Sequence[Generation] = ()
) -> Evidence:
    """Measure the generation as it would be served with `others` and its group's `siblings`, and store the evidence."""
    started = time.perf_counter()
    contract, built, landed = generation.contract, generation.event, generation.landing.event
    dataset, rollback = contract.dataset, generation.rollback
    narrowed = waivers.narrowing_conditions(store.ledger.waivers(dataset, partition=built.partition), generation.id)
    past_clock = rollback.clock if rollback else _clock_of_served(store, generation, bool(siblings))
    clock = past_clock or store.now()
    served = ServedState(store, contract, others, audited=generation, siblings=siblings)
    beside = attempts.sibling_records(siblings)
    for name in datasets_read(contract):
        served.release(name)
    merged, merge_record = merge_for_audit(store, generation, others, served.release(dataset))
    candidate = generation.candidate
    with open_context(contract, candidate, clock, landed.arrived, served, narrowed, bool(rollback), merged) as context:
        context.only_rules_on = beside.keys() if generation.standing else None
        measurements = measure(context)
    replaced = pointer_to_replace(store, contract, built.partition, served.release(dataset))
    timings = {"land": generation.landing.seconds, "build": generation.seconds, "audit": time.perf_counter() - started}
    evidence = Evidence(
        attempt=secrets.token_hex(8),
        dataset=dataset,
        partition=built.partition,
        generation=built.generation,
        digests=built.digests,
        landing=landed.landing,
        raw={file.name: file.sha256 for file in landed.raw},
        amendments=landed.amendments,
        inputs=landed.inputs,
        input_gaps=served.seen_gaps,
        contract=ContractRecord.of(contract),
        basis=served.basis,
        replaces=replaced.generation if replaced else None,
        together={other.event.partition: other.id for other in others},
        narrowed=narrowed,
        rollback=bool(rollback),
        past_clock=past_clock is not None,
        versions=versions() | context.versions,
        clock=clock,
        timings={step: round(seconds, 3) for step, seconds in timings.items() if seconds is not None},
        rows=built.manifest.rows,
        files=built.manifest.files,
        measurements=tuple(measurements),
        given=landed.given,
        partitions=_partitions_of_delivery(generation),
        merge=merge_record,
        siblings=beside,
        standing=generation.standing,
    )
    attempts.store_evidence(store, evidence)
    return evidence


def _partitions_of_delivery(generation: Generation) -> tuple[str, ...]:
    if generation.landing.delivery is None:
        return ()
    return tuple(slice_.partition for slice_ in generation.candidate.slices if slice_.partition)


def _clock_of_served(store: Store, generation: Generation, has_siblings: bool) -> datetime | None:
    """When the served delivery was judged, if it is rebuilt or only joins siblings. Neither needs fresh data."""
    dataset, built = generation.contract.dataset, generation.event
    pointer = store.ledger.pointer(dataset, built.partition)
    if not (pointer and pointer.attempt and pointer.landing == built.landing):
        return None
    if pointer.generation == generation.id and not has_siblings:
        return None
    served = attempts.find_evidence(store, dataset, store.ledger.last(dataset, Audited, subject=pointer.attempt))
    return served.clock if served else None
