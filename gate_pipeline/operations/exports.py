"""Every row that failed a rule or was set aside, unmasked and in the form that `amend` takes back."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.audit import failures
from gate_pipeline.builder.generation import numbered_rows
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import By, sorted_keys
from gate_pipeline.contract.types import NUMERIC
from gate_pipeline.contract.units import partition_of, unit_label
from gate_pipeline.engines.python_rules import PythonRuleError
from gate_pipeline.errors import GateError, UsageError, translate_os_errors
from gate_pipeline.gate import Gate
from gate_pipeline.intake.batches import WHOLE_MESSAGE, TypedBatch, message_place
from gate_pipeline.intake.exported_rows import ADDED_COLUMNS, NUMERIC_MARK, SHOWN_MARK, own_column
from gate_pipeline.operations.arguments import require_active_contract
from gate_pipeline.operations.inspection import find_attempt, generation_of, reopen_context
from gate_pipeline.operations.selection import units_in_range
from gate_pipeline.records.events import Audited
from gate_pipeline.records.evidence import Evidence
from gate_pipeline.records.measurement import Measurement
from gate_pipeline.store import attempts, gaps, generations, raw
from gate_pipeline.store.generations import Generation
from gate_pipeline.store.row_ids import identified_tables
from gate_pipeline.store.store import Store


@translate_os_errors()
def failing_rows(
    gate: Gate,
    dataset: str,
    partition: str | None = None,
    *,
    attempt: str | None = None,
    delivery: str | None = None,
    first: str | None = None,
    last: str | None = None,
    by: By = None,
) -> pa.RecordBatchReader:
    """Every row that failed a rule or was set aside, as the producer wrote it or as amended, with nothing masked.

    They are those of one attempt; or, with `first`, `last` or `by`, of all that is refused or served in that range.
    """
    if not (first or last or by):
        evidence = find_attempt(gate, dataset, partition, attempt, delivery)
        schema = _schema([evidence.contract.load()])
        return pa.RecordBatchReader.from_batches(schema, _rows_of_attempt(gate.store, evidence, schema))
    if partition or attempt or delivery is not None:
        raise UsageError("Give either a range, or one partition, delivery or attempt.")
    found = attempts_in_range(gate, dataset, first, last, by)
    contracts = {evidence.contract.fingerprint: evidence.contract for evidence in found}
    schema = _schema([require_active_contract(gate, dataset), *(each.load() for each in contracts.values())])
    batches = chain.from_iterable(_rows_of_attempt(gate.store, evidence, schema) for evidence in found)
    return pa.RecordBatchReader.from_batches(schema, batches)


@translate_os_errors()
def attempts_in_range(gate: Gate, dataset: str, first: str | None, last: str | None, by: By) -> list[Evidence]:
    """For each partition or delivery there that has failing rows: its refusal, or else the attempt that is served."""
    contract, store = require_active_contract(gate, dataset), gate.store
    if not contract.partition:
        raise UsageError(f"{contract.name} has no partitions, so it has no range. See: gate status {contract.name}")
    served = store.ledger.served(contract.dataset)
    latest = {pointer.unit: (pointer.attempt, pointer.partitions) for pointer in served if pointer.attempt}
    for unit, refusal in gaps.refusals(store, contract).items():
        latest[unit] = (refusal.attempt, refusal.partitions or (unit,))
    within = set(units_in_range(store, contract, {unit: keys for unit, (_, keys) in latest.items()}, first, last, by))
    found = []
    for unit in sorted_keys(latest):
        attempt, keys = latest[unit]
        # A delivery of which every row was set aside lies in no partition, and so in any range.
        if unit in within or not any(map(partition_of, keys)):
            evidence = attempts.read_evidence(store, contract.dataset, attempt)
            if _rules_with_failed_rows(store, evidence):
                found.append(evidence)
    return found


def _rules_with_failed_rows(store: Store, evidence: Evidence) -> set[str]:
    """For the rules that a group's run skipped on served rows, the last attempt that judged them counts."""
    results = {result.id: result for result in evidence.measurements}
    if evidence.standing:
        skipped = {name for name, result in results.items() if result.status == "skipped"}
        results |= {result.id: result for result in _last_full_measurements(store, evidence) if result.id in skipped}
    return {name for name, result in results.items() if result.failed_rows}


def _last_full_measurements(store: Store, evidence: Evidence) -> Sequence[Measurement]:
    for audit in store.ledger.find(evidence.dataset, Audited, partition=evidence.partition, landing=evidence.landing):
        other = attempts.find_evidence(store, evidence.dataset, audit)
        if other and other.generation == evidence.generation and not other.standing:
            return other.measurements
    return ()


def _schema(contracts: Sequence[Contract]) -> pa.Schema:
    columns = {column.name: column for contract in contracts for column in contract.columns}
    own = {"_file": pa.string(), "_line": pa.int64(), "_rules": pa.string(), "_quarantined": pa.bool_()}
    own |= {"_contract_version": pa.string(), "_detail": pa.string()}
    if any(contract.source.topic for contract in contracts):
        own |= {"_message": pa.string(), "_value": pa.string()}
    prefix = ""
    while any(prefix + name in columns for name in own):
        prefix += "_"  # The producer's own columns keep their names.
    shown = {SHOWN_MARK: b""}
    fields = [pa.field(prefix + name, kind, metadata=None if name == "_value" else shown) for name, kind in own.items()]
    for name, column in columns.items():
        fields.append(pa.field(name, pa.string(), metadata={NUMERIC_MARK: b""} if column.kind in NUMERIC else None))
    fields += [pa.field(own_column(name, columns), pa.string(), metadata=shown) for name in ADDED_COLUMNS]
    return pa.schema(fields)


def _rows_of_attempt(store: Store, evidence: Evidence, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    generation = generation_of(store, evidence)
    if generation.event.recipe:
        raise UsageError("That attempt is of a withdrawal, which has no delivered rows. Its samples name their lines.")
    generations.verify(store, generation)
    failed = _rules_with_failed_rows(store, evidence)
    with reopen_context(store, evidence, generation.candidate) as context:
        try:
            index, violations = failures.failing_rows(context, failed), failures.violating_rows(context, failed)
        except PythonRuleError as error:
            raise GateError(f"A Python rule cannot list its rows: {error.redacted_message()}.") from None
    prefix = schema.names[0].removesuffix("_file")
    query_rows = [
        {f"{prefix}_rules": rule, f"{prefix}_detail": row, f"{prefix}_contract_version": evidence.contract.version}
        for rule, row in violations
    ]
    return chain(_failed_rows(store, generation, index, schema), [pa.RecordBatch.from_pylist(query_rows, schema)])


def _failed_rows(store: Store, generation: Generation, index: pa.Table, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    if not index.num_rows:
        return
    contract, landed = generation.contract, generation.landing.event
    has_messages = schema.names[6] == schema.names[0].removesuffix("_file") + "_message"
    tables = identified_tables(contract, landed, raw.verified_delivery(store, generation.landing))
    for position, (table, reader) in enumerate(tables):
        in_file = index.filter(pc.equal(index["file"], position)).combine_chunks()
        numbers = in_file["number"].to_numpy()
        for rows in numbered_rows(reader):
            low, high = numbers.searchsorted([rows.numbers[0].as_py(), rows.numbers[-1].as_py() + 1])
            if low == high:
                continue
            for failed in in_file.slice(low, high - low).to_batches():
                batch = rows.take(pc.index_in(failed["number"], rows.numbers)).batch
                name, version, unit, nothing = (
                    pa.repeat(pa.scalar(text, pa.string()), len(failed))
                    for text in (reader.name, contract.version, unit_label(landed.partition) or None, None)
                )
                own = [name, failed["line"], failed["rules"], failed["quarantined"], version, failed["detail"]]
                if has_messages:
                    own[-1:] = _message_columns(batch, reader.findings.detected.get("topic", ""), failed["detail"])
                added = [unit, pa.array(str(replace(table, number=each)) for each in failed["number"].to_pylist())]
                sent = batch.originals()
                declared = schema.names[len(own) : -len(added)]
                cells = [sent[each] if each in sent.schema.names else nothing for each in declared]
                yield pa.RecordBatch.from_arrays([*own, *cells, *added], names=schema.names).cast(schema)


def _message_columns(batch: TypedBatch, topic: str, details: pa.Array) -> list[pa.Array]:
    """Each row's detail, the place of its message, and the value of a message that cannot be read."""
    places = nothing = pa.nulls(len(details), pa.string())
    if batch.offsets is not None:
        places = pa.array([message_place(topic, **place) for place in batch.offsets.to_pylist()], pa.string())
    if WHOLE_MESSAGE not in batch.mistyped:
        return [details, places, nothing]
    value, reason = batch.mistyped[WHOLE_MESSAGE].flatten()
    return [pc.coalesce(reason, details), places, value]
