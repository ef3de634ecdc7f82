"""The detector beside the gate: audit what is already served, under today's contract. It moves nothing."""

from gate_pipeline import progress
from gate_pipeline.audit.report import Report
from gate_pipeline.contract.model import Contract
from gate_pipeline.gate import Gate
from gate_pipeline.ledger import attempts, generations, retyping
from gate_pipeline.ledger.events import Rechecked
from gate_pipeline.ledger.generations import Generation
from gate_pipeline.ledger.store import current_run, faults
from gate_pipeline.operations.selecting import within
from gate_pipeline.release import reporting, waivers
from gate_pipeline.release.decision import SERVED_BUT_FAILING, Decision, results_of


@faults()
def audit_served(
    gate: Gate, dataset: str | Contract, first: str | None = None, last: str | None = None
) -> list[Report]:
    """A report for each served partition: `passed`, or `blocked` if it would be refused today."""
    contract = gate.contract(dataset)
    served = {each.partition: each for each in gate.store.ledger.served(contract.dataset)}
    keys, reports = within(gate.store, contract, served, first, last), []
    # Today's rules cannot read yesterday's types, so they judge what a rebuild would serve.
    outdated = retyping.outdated(gate.store, contract) if keys else []
    rebuilt = {each.partition: gate.build(retyping.served_landing(gate.store, contract, each)) for each in outdated}
    with progress.task(contract.name, len(keys)) as advance:
        for key in keys:
            generation = rebuilt.get(key) or generations.recorded(gate.store, contract, served[key].generation or "")
            assert generation
            reports.append(_recheck(gate, generation, [each for each in rebuilt.values() if each is not generation]))
            advance(1)
    return reports


def _recheck(gate: Gate, generation: Generation, beside: list[Generation]) -> Report:
    store, contract = gate.store, generation.contract
    generations.verify(store, generation)
    granted = store.ledger.waivers(contract.dataset, partition=generation.event.partition)
    evidence = attempts.audit(store, generation, beside, waivers.narrowed(granted, generation.id))
    results = results_of(contract, evidence, granted, evidence.clock)
    decision = Decision(evidence, "passed", results)
    if any(result.blocking for result in results):
        decision = Decision(evidence, "blocked", results, SERVED_BUT_FAILING)
    store.ledger.append(contract.dataset, reporting.recorded(decision, evidence.clock, current_run.get(), Rechecked))
    return gate.report(contract, decision)
