"""Read the past back: a dataset's events, and an attempt's evidence as it was decided."""

from contextlib import AbstractContextManager
from dataclasses import replace

from gate_pipeline.audit.context import AuditContext
from gate_pipeline.audit.runner import open_context
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import partition_key
from gate_pipeline.contract.units import is_delivery
from gate_pipeline.engines.relations import Candidate
from gate_pipeline.errors import UsageError, translate_os_errors
from gate_pipeline.gate import Gate
from gate_pipeline.ledger.ledger import Entry
from gate_pipeline.operations.arguments import recorded_key, require_active_contract, units_in
from gate_pipeline.records.events import Audited, Decided, Event, Rechecked, Released
from gate_pipeline.records.evidence import Evidence
from gate_pipeline.records.report import Report
from gate_pipeline.release.decision import Decision, by_rules_alone, recorded_results
from gate_pipeline.store import attempts, gaps, generations, merged_tables
from gate_pipeline.store.generations import Generation
from gate_pipeline.store.served_state import ServedState, pointer_to_replace
from gate_pipeline.store.store import Store
from gate_pipeline.store.whole_partitions import failing_partitions


def _unit_to_show(gate: Gate, contract: Contract, partition: str | None, delivery: str | None) -> str | None:
    """The unit whose attempts are meant, or None for any. Of a partition's deliveries, a refused one comes first."""
    if delivery is not None or not mode_of(contract).by_delivery:
        narrowed = delivery is not None or partition or not contract.partition
        return recorded_key(gate, contract, partition, delivery) if narrowed else None
    if not partition:
        return None
    key = partition_key(contract, partition)
    units = units_in(gate.store, contract, key)
    refusals = gaps.refusals(gate.store, contract)
    otherwise = key if not units or key in failing_partitions(gate.store, contract) else units[0]
    return next((unit for unit in units if unit in refusals), otherwise)


def find_attempt(
    gate: Gate, dataset: str, partition: str | None, attempt: str | None, delivery: str | None = None
) -> Evidence:
    """The named attempt (a unique start of its id will do), else the unit's last, else the dataset's."""
    contract, ledger = require_active_contract(gate, dataset), gate.store.ledger
    name = contract.dataset
    unit = _unit_to_show(gate, contract, None if attempt and mode_of(contract).by_delivery else partition, delivery)
    where = {} if unit is None else {"partition": unit}
    if attempt:
        audits = ledger.find(name, Audited, None, subject=attempt, **where)
        if not audits:
            audits = [audit for audit in ledger.find(name, Audited, None, **where) if audit.attempt.startswith(attempt)]
        if len(audits) != 1:
            problem = "several attempts that start with" if audits else "no attempt"
            raise UsageError(f"{contract.name} has {problem} '{attempt}'. See: gate history {contract.name}")
        return attempts.read_evidence(gate.store, name, audits[0].attempt)
    failing = failing_partitions(gate.store, contract).get(unit) if unit and not is_delivery(unit) else None
    refusal = None if unit is None else gaps.refusals(gate.store, contract).get(unit)
    last = failing or refusal or ledger.last(name, Decided, **where) or ledger.last(name, Audited, **where)
    if last is None:
        raise UsageError(
            f"{contract.name} {delivery or partition or ''}".strip() + " has not been audited yet. See: gate status"
        )
    return attempts.read_evidence(gate.store, name, last.attempt)


@translate_os_errors()
def show(
    gate: Gate,
    dataset: str,
    partition: str | None = None,
    *,
    attempt: str | None = None,
    served: bool = False,
    delivery: str | None = None,
) -> Report:
    """An attempt's report, as it was last decided. With `served`, the report of the attempt that is served."""
    if served:
        contract = require_active_contract(gate, dataset)
        key = recorded_key(gate, contract, partition, delivery) if partition or delivery or contract.accumulates else ""
        pointer = pointer_to_replace(gate.store, contract, key)
        if attempt:
            raise UsageError("Give either --attempt or --served.")
        if pointer is None or key not in ("", pointer.partition):
            raise UsageError(f"Nothing is served there. See: gate status {contract.name}")
        partition, attempt = None, pointer.attempt
    evidence = find_attempt(gate, dataset, partition, attempt, delivery)
    return limit_samples(report_of(gate, evidence), evidence.contract.load(), require_active_contract(gate, dataset))


def limit_samples(report: Report, audited: Contract, active: Contract) -> Report:
    """Limit a report's samples. If a column was classified since, all go: a query may show it under any name."""
    masked = {column.name for column in audited.columns if column.classified}
    limit = active.samples if all(column.name in masked for column in active.columns if column.classified) else 0
    rules = tuple(rule.model_copy(update={"samples": rule.samples[:limit]}) for rule in report.rules)
    return report.model_copy(update={"rules": rules})


def decision_of(gate: Gate, dataset: str, attempt: str) -> Decided | None:
    """The verdict on an attempt, whether it was of a delivery or a later audit of served rows."""
    ledger = gate.store.ledger
    return ledger.last(dataset, Decided, subject=attempt) or ledger.last(dataset, Rechecked, subject=attempt)


def report_of(gate: Gate, evidence: Evidence) -> Report:
    contract, dataset = evidence.contract.load(), evidence.dataset
    if decided := decision_of(gate, dataset, evidence.attempt):
        used = attempts.waivers_used(gate.store, dataset, decided)
        results = recorded_results(contract, evidence, used, decided)
        return gate.report(
            contract, Decision(evidence, decided.outcome, results, decided.reason, decided.code, decided.held_by)
        )
    decision = by_rules_alone(evidence, recorded_results(contract, evidence, (), None))
    return gate.report(contract, replace(decision, reason="nothing was decided on this attempt"))


@translate_os_errors()
def history_of(gate: Gate, dataset: str, partition: str | None, delivery: str | None = None) -> list[Entry]:
    contract = require_active_contract(gate, dataset)
    units: set[str] = set()
    if partition and delivery is None and mode_of(contract).by_delivery:
        key = partition_key(contract, partition)
        units = {key, *units_in(gate.store, contract, key)}
    elif partition or delivery is not None:
        units = {recorded_key(gate, contract, partition, delivery)}

    def concerns(event: Event) -> bool:
        if isinstance(event, Released):
            return any(pointer.partition in units for pointer in event.pointers)
        return not hasattr(event, "partition") or event.partition in units

    return [entry for entry in gate.store.ledger.history(contract.dataset) if not units or concerns(entry.event)]


def generation_of(store: Store, evidence: Evidence) -> Generation:
    return generations.recorded(store, evidence.contract.load(), evidence.generation)


def reopen_context(
    store: Store, evidence: Evidence, candidate: Candidate, table: Candidate | None = None
) -> AbstractContextManager[AuditContext]:
    """The context of a past attempt: its contract, its basis and its clock. `table` stands in for its merged table."""
    generation = generation_of(store, evidence)
    contract = generation.contract
    others = (generations.find_by_id(store, contract, name) for name in evidence.together.values())
    together = [other for other in others if other]
    siblings = attempts.sibling_candidates(store, evidence)
    snapshot = ServedState(store, contract, together, evidence.basis, evidence.input_gaps, generation, siblings)
    merged = merged_tables.as_audited(store, evidence, [generation, *together], table)
    landed_at = generation.landing.event.arrived
    return open_context(
        contract, candidate, evidence.clock, landed_at, snapshot, evidence.narrowed, evidence.rollback, merged
    )
