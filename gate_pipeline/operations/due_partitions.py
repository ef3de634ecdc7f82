"""Judge the rules that need a whole appended partition, once that is due. They alert, and cannot refuse."""

import secrets
import time
from collections.abc import Collection, Sequence
from dataclasses import replace

from gate_pipeline.audit.context import AuditContext
from gate_pipeline.audit.runner import measure, open_context
from gate_pipeline.contract.fingerprints import fingerprint
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import partitioning_of, sorted_keys
from gate_pipeline.contract.rules import APPROVAL_RULE_ID, rules_of
from gate_pipeline.engines.relations import whole_partitions
from gate_pipeline.errors import translate_os_errors
from gate_pipeline.gate import Gate
from gate_pipeline.records.events import Rechecked, Waived
from gate_pipeline.records.evidence import ContractRecord, Evidence, versions
from gate_pipeline.records.manifest import RowCounts
from gate_pipeline.records.measurement import Measurement
from gate_pipeline.records.report import Report, RuleResult
from gate_pipeline.release.decision import SERVED_BUT_FAILING, by_rules_alone, results_of
from gate_pipeline.steps import decision_log
from gate_pipeline.store import attempts, generations
from gate_pipeline.store.served_state import ServedState
from gate_pipeline.store.store import Store
from gate_pipeline.store.whole_partitions import WholePartition, is_judged_whole, served_partitions, standing_verdict


@translate_os_errors()
def audit_due(gate: Gate, contract: Contract, keys: Collection[str] | None = None) -> list[Report]:
    """Judge each due partition that has changed since it was last judged; or, of `keys`, each that is due."""
    release = gate.store.ledger.release(contract.dataset)
    return [_judge(gate, contract, each, release) for each in to_judge(gate.store, contract, release, keys)]


def to_judge(
    store: Store, contract: Contract, release: int, keys: Collection[str] | None = None
) -> list[WholePartition]:
    dataset = contract.dataset
    if not is_judged_whole(contract) or (keys is None and store.ledger.active(dataset) != fingerprint(contract)):
        return []
    served = served_partitions(store, dataset, release)
    due = [served[key] for key in sorted_keys(served) if _is_due(store, contract, key)]
    return [each for each in due if (_awaits_verdict(store, contract, each) if keys is None else each.key in keys)]


def _is_due(store: Store, contract: Contract, key: str) -> bool:
    partitioning = partitioning_of(contract)
    partition = partitioning.find(key)
    if partition is None or partition.period is None or not partitioning.expected(partition):
        return False
    return (partitioning.due(partition) or partition.period.end) <= store.now()


def _awaits_verdict(store: Store, contract: Contract, partition: WholePartition) -> bool:
    last = standing_verdict(store, contract.dataset, partition)
    if last is None:
        return partition.has_deliveries
    if last.outcome != "blocked":
        return False
    was_waived = bool(store.ledger.after_last(contract.dataset, Waived, Rechecked, partition.key))
    return was_waived or last.contract != fingerprint(contract) or any(fault.transient for fault in last.faults)


def measure_whole(context: AuditContext, key: str) -> list[Measurement]:
    """Measure the partition, as the context's release serves it, in place of the context's candidate."""
    slices = context.store().slices(context.contract.dataset)
    [context.whole] = whole_partitions(slice_ for slice_ in slices if slice_.partition == key)
    wanted = {rule.id for rule in rules_of(context.contract) if rule.check.compares_partitions}
    return [each for each in measure(context, lambda rule: rule.id in wanted) if each.id in wanted]


def _judge(gate: Gate, contract: Contract, partition: WholePartition, release: int) -> Report:
    store, dataset = gate.store, contract.dataset
    evidence = _run_attempt(store, contract, partition, release)
    judged = {APPROVAL_RULE_ID, *(each.id for each in evidence.measurements)}
    waivers = store.ledger.waivers(dataset, partition=partition.key)
    results = [result for result in results_of(contract, evidence, waivers, evidence.clock) if result.id in judged]
    return conclude_recheck(gate, contract, evidence, results)


def conclude_recheck(gate: Gate, contract: Contract, evidence: Evidence, results: Sequence[RuleResult]) -> Report:
    """Report on served data. The verdict sets its status and alerts, so only the active contract's is recorded."""
    ledger, dataset = gate.store.ledger, contract.dataset
    decision = by_rules_alone(evidence, results)
    if decision.outcome == "blocked":
        decision = replace(decision, reason=SERVED_BUT_FAILING, code="served_but_failing")
    with ledger.transaction():
        if ledger.active(dataset) == fingerprint(contract):
            decision_log.record_recheck(gate.store, decision, evidence.clock)
    return gate.report(contract, decision)


def _run_attempt(store: Store, contract: Contract, partition: WholePartition, release: int) -> Evidence:
    started, clock = time.perf_counter(), store.now()
    newest = generations.find_released(store, contract, partition.newest)
    served = ServedState(store, contract, basis={contract.dataset: release})
    with open_context(contract, newest.candidate, clock, newest.landing.event.arrived, served) as context:
        measurements = measure_whole(context, partition.key)
    evidence = Evidence(
        attempt=secrets.token_hex(8),
        dataset=contract.dataset,
        partition=partition.key,
        whole=True,
        generation=newest.id,
        digests=newest.event.digests,
        landing=0,
        raw={},
        inputs={},
        contract=ContractRecord.of(contract),
        basis=served.basis,
        replaces=None,
        together={},
        narrowed={},
        versions=versions() | context.versions,
        clock=clock,
        timings={"audit": round(time.perf_counter() - started, 3)},
        rows=RowCounts(landed=partition.rows, accepted=partition.rows),
        files=(),
        measurements=tuple(measurements),
    )
    attempts.store_evidence(store, evidence)
    return evidence
