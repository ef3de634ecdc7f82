"""Audit what is already served, under today's contract. It publishes and withdraws nothing."""

from dataclasses import replace

from gate_pipeline.common import progress
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import UNPARTITIONED, By
from gate_pipeline.errors import translate_os_errors
from gate_pipeline.gate import Gate
from gate_pipeline.operations.due_partitions import audit_due, conclude_recheck
from gate_pipeline.operations.selection import keys_in_range, units_in_range
from gate_pipeline.records.report import Report
from gate_pipeline.release.decision import results_of
from gate_pipeline.steps.audit import run_attempt
from gate_pipeline.store import generations, rebuilds
from gate_pipeline.store.generations import Generation


@translate_os_errors()
def audit_served(
    gate: Gate, dataset: str | Contract, first: str | None = None, last: str | None = None, *, by: By = None
) -> list[Report]:
    """A report for each served partition or delivery: `passed`, or `blocked` if it would be refused today."""
    contract = gate.contract(dataset)
    store = gate.store
    served = {pointer.unit: pointer for pointer in reversed(store.ledger.delivered(contract.dataset))}
    # A merged delivery has no share of its own, and lies in the table's one partition.
    placed = {unit: (UNPARTITIONED,) if each.merged else each.partitions for unit, each in served.items()}
    keys = units_in_range(store, contract, placed, first, last, by)
    reports = []
    # Today's rules cannot read yesterday's types, so they judge what a rebuild would serve.
    outdated = rebuilds.outdated_pointers(store, contract) if keys else []
    rebuilt = {each.partition: gate.build(rebuilds.served_landing(store, contract, each)) for each in outdated}
    with progress.task(contract.name, len(keys)) as advance:
        for key in keys:
            generation = rebuilt.get(key) or generations.find_released(store, contract, served[key])
            reports.append(_recheck(gate, generation, [each for each in rebuilt.values() if each is not generation]))
            advance(1)
    partitions = keys_in_range(store, contract, {key for own in placed.values() for key in own}, first, last, by)
    return [*reports, *audit_due(gate, contract, partitions)]


def _recheck(gate: Gate, generation: Generation, others: list[Generation]) -> Report:
    store, contract = gate.store, generation.contract
    generations.verify(store, generation)
    waivers = store.ledger.waivers(contract.dataset, partition=generation.event.partition)
    evidence = run_attempt(store, replace(generation, screening=None), others)  # It reads the files.
    return conclude_recheck(gate, contract, evidence, results_of(contract, evidence, waivers, evidence.clock))
