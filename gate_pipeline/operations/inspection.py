"""Read an attempt's evidence back: as it was decided, and every row that failed."""

from collections.abc import Iterator
from contextlib import AbstractContextManager

import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.audit import failures
from gate_pipeline.audit.context import AuditContext
from gate_pipeline.audit.runner import open_context
from gate_pipeline.builder.generation import numbered_rows, read_delivery
from gate_pipeline.contract.model import Contract, dataset_name
from gate_pipeline.contract.partitions import partition_key
from gate_pipeline.engines.relations import Candidate
from gate_pipeline.errors import UsageError, did_you_mean, translate_os_errors
from gate_pipeline.gate import Gate
from gate_pipeline.ledger.ledger import Entry
from gate_pipeline.records.events import Audited, Decided, Event, Rechecked, Released
from gate_pipeline.records.evidence import Evidence
from gate_pipeline.records.report import Outcome, Report
from gate_pipeline.release.decision import Decision, recorded_results
from gate_pipeline.store import attempts, generations, raw
from gate_pipeline.store.generations import Generation
from gate_pipeline.store.served_state import ServedState, replaced_by
from gate_pipeline.store.store import Store


def recorded_contract(gate: Gate, name: str) -> Contract:
    """The dataset's active contract, from the ledger: looking back needs no contract file."""
    ledger, dataset = gate.store.ledger, dataset_name(name)
    if active := ledger.active(dataset):
        return ledger.contract(dataset, active)
    known = ledger.datasets()
    hint = did_you_mean(dataset, known) if known else ""
    raise UsageError(f"Nothing of '{name}' has been run in the store {gate.store.root}.{hint}")


def recorded_key(gate: Gate, contract: Contract, partition: str | None) -> str:
    """What was released stays within reach when `partition.start` or `end` has moved past it."""
    if partition and gate.store.ledger.pointer(contract.dataset, partition):
        return partition
    return partition_key(contract, partition)


def evidence_of(gate: Gate, dataset: str, partition: str | None, attempt: str | None) -> Evidence:
    """The named attempt (a unique start of its id will do), else the partition's last, else the dataset's."""
    contract, ledger = recorded_contract(gate, dataset), gate.store.ledger
    name = contract.dataset
    where = {"partition": recorded_key(gate, contract, partition)} if partition or not contract.partition else {}
    if attempt:
        exact = ledger.find(name, Audited, None, subject=attempt, **where)
        found = exact or [
            each for each in ledger.find(name, Audited, None, **where) if each.attempt.startswith(attempt)
        ]
        if len(found) != 1:
            problem = "several attempts that start with" if found else "no attempt"
            raise UsageError(f"{contract.name} has {problem} '{attempt}'. See: gate history {contract.name}")
        return attempts.read_evidence(gate.store, name, found[0].attempt)
    last = ledger.last(name, Decided, **where) or ledger.last(name, Audited, **where)
    if last is None:
        raise UsageError(f"{contract.name} {partition or ''}".strip() + " has not been audited yet. See: gate status")
    return attempts.read_evidence(gate.store, name, last.attempt)


@translate_os_errors()
def show(
    gate: Gate, dataset: str, partition: str | None = None, *, attempt: str | None = None, served: bool = False
) -> Report:
    """An attempt's report, as it was last decided. With `served`, the one on which readers get what they get."""
    if served:
        contract = recorded_contract(gate, dataset)
        key = recorded_key(gate, contract, partition) if partition or contract.accumulates else ""
        pointer = replaced_by(gate.store, contract, key)
        if attempt:
            raise UsageError("Give either --attempt or --served.")
        if pointer is None or key not in ("", pointer.partition):
            raise UsageError(f"Nothing is served there. See: gate status {contract.name}")
        partition, attempt = None, pointer.attempt
    evidence = evidence_of(gate, dataset, partition, attempt)
    then = evidence.contract.load()
    return as_shared(report_of(gate, evidence), then, recorded_contract(gate, dataset))


def as_shared(report: Report, then: Contract, today: Contract) -> Report:
    """Samples were masked as the contract then stood. A query's may hold a column under any name, so all of them go."""
    before, now = ({column.name for column in each.columns if column.classified} for each in (then, today))
    most = today.samples if now <= before else 0
    rules = tuple(each.model_copy(update={"samples": each.samples[:most]}) for each in report.rules)
    return report.model_copy(update={"rules": rules})


def report_of(gate: Gate, evidence: Evidence) -> Report:
    contract, ledger, subject = evidence.contract.load(), gate.store.ledger, evidence.attempt
    decided = ledger.last(evidence.dataset, Decided, subject=subject) or ledger.last(
        evidence.dataset, Rechecked, subject=subject
    )
    if decided:
        used = attempts.waivers_used(gate.store, evidence.dataset, decided)
        results = recorded_results(contract, evidence, used, decided)
        return gate.report(contract, Decision(evidence, decided.outcome, results, decided.reason, decided.code))
    results = recorded_results(contract, evidence, (), None)
    outcome: Outcome = "blocked" if any(result.blocking for result in results) else "passed"
    return gate.report(contract, Decision(evidence, outcome, results, "nothing was decided on this attempt"))


@translate_os_errors()
def history_of(gate: Gate, dataset: str, partition: str | None) -> list[Entry]:
    contract = recorded_contract(gate, dataset)
    key = partition and recorded_key(gate, contract, partition)

    def concerns(event: Event) -> bool:
        if isinstance(event, Released):
            return any(pointer.partition == key for pointer in event.pointers)
        return getattr(event, "partition", key) == key

    return [entry for entry in gate.store.ledger.history(contract.dataset) if not key or concerns(entry.event)]


def generation_of(store: Store, evidence: Evidence) -> Generation:
    found = generations.find_by_id(store, evidence.contract.load(), evidence.generation)
    assert found
    return found


def restaged(store: Store, evidence: Evidence, candidate: Candidate) -> AbstractContextManager[AuditContext]:
    """The context of a past attempt: its contract, its basis and its clock."""
    generation = generation_of(store, evidence)
    contract = generation.contract
    others = (generations.find_by_id(store, contract, name) for name in evidence.together.values())
    snapshot = ServedState(store, contract, [each.candidate.slice for each in others if each], evidence.basis)
    return open_context(
        contract, candidate, evidence.clock, generation.landing.event.at, snapshot, evidence.narrowed, evidence.rollback
    )


@translate_os_errors()
def failing_rows(
    gate: Gate, dataset: str, partition: str | None = None, *, attempt: str | None = None
) -> pa.RecordBatchReader:
    """Every row that failed a rule or was set aside, as the producer wrote it and with nothing masked."""
    evidence = evidence_of(gate, dataset, partition, attempt)
    generation = generation_of(gate.store, evidence)
    generations.verify(gate.store, generation)
    failed = {each.id for each in evidence.measurements if each.failed_rows}
    with restaged(gate.store, evidence, generation.candidate) as context:
        index, violations = failures.failing_rows(context, failed), failures.violating_rows(context, failed)
    about = {"_file": pa.string(), "_line": pa.int64(), "_rules": pa.string(), "_quarantined": pa.bool_()}
    about |= {"_contract_version": pa.string(), "_detail": pa.string()}
    names, prefix = [column.name for column in generation.contract.columns], ""
    while any(prefix + name in names for name in about):
        prefix += "_"  # The producer's own columns keep their names.
    schema = pa.schema([*((prefix + n, kind) for n, kind in about.items()), *((name, pa.string()) for name in names)])
    returned = [
        {f"{prefix}_rules": rule, f"{prefix}_detail": row, f"{prefix}_contract_version": evidence.contract.version}
        for rule, row in violations
    ]

    def batches() -> Iterator[pa.RecordBatch]:
        yield from _originals(gate.store, generation, index, schema)
        yield pa.RecordBatch.from_pylist(returned, schema)

    return pa.RecordBatchReader.from_batches(schema, batches())


def _originals(store: Store, generation: Generation, index: pa.Table, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    if not index.num_rows:
        return
    contract = generation.contract
    for at, reading in enumerate(read_delivery(contract, raw.verified_delivery(store, generation.landing))):
        wanted = index.filter(pc.equal(index["file"], at)).combine_chunks()
        numbers = wanted["number"].to_numpy()
        for rows in numbered_rows(reading):
            first = rows.numbers[0].as_py()
            low, high = numbers.searchsorted([first, first + len(rows)])
            for some in wanted.slice(low, high - low).to_batches() if high > low else ():
                values = rows.batch.originals().take(pc.subtract(some["number"], first))
                name, version = (
                    pa.repeat(pa.scalar(t, pa.string()), len(some)) for t in (reading.name, contract.version)
                )
                columns = [
                    name,
                    some["line"],
                    some["rules"],
                    some["quarantined"],
                    version,
                    some["detail"],
                    *values.columns,
                ]
                yield pa.RecordBatch.from_arrays(
                    [c.cast(f.type) for c, f in zip(columns, schema, strict=True)], schema=schema
                )
