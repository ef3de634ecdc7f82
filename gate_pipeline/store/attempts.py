"""Audit a stored generation, and keep and read back the evidence."""

import hashlib
import secrets
import time
from collections.abc import Mapping, Sequence
from datetime import datetime

from pydantic import TypeAdapter

from gate_pipeline.audit.runner import measure, open_context
from gate_pipeline.contract.rules import datasets_read
from gate_pipeline.errors import GateError
from gate_pipeline.files import durable
from gate_pipeline.files.locations import Location
from gate_pipeline.records.events import Audited, Decided, Waived
from gate_pipeline.records.evidence import ContractRecord, Evidence, versions
from gate_pipeline.records.measurement import Sample
from gate_pipeline.store.generations import Generation
from gate_pipeline.store.served_state import ServedState, replaced_by
from gate_pipeline.store.store import Store

_SAMPLES = TypeAdapter(dict[str, tuple[Sample, ...]])


def evidence_file(store: Store, dataset: str, attempt: str) -> Location:
    return store.evidence(dataset) / f"{attempt}.json"


def samples_file(store: Store, dataset: str, attempt: str) -> Location:
    """Samples hold values, so they are a file of their own that retention can remove."""
    return store.evidence(dataset) / f"{attempt}.samples.json"


def audit(
    store: Store,
    generation: Generation,
    together: Sequence[Generation],
    narrowed: Mapping[str, dict[str, str]],
) -> Evidence:
    contract, built, landed = generation.contract, generation.event, generation.landing.event
    dataset, rollback, started = contract.dataset, generation.rollback, time.perf_counter()
    past = rollback.clock if rollback else _served_as_of(store, generation)
    now = past or store.now()
    snapshot = ServedState(store, contract, [each.candidate.slice for each in together])
    for name in datasets_read(contract):
        snapshot.release(name)
    with open_context(contract, generation.candidate, now, landed.at, snapshot, narrowed, bool(rollback)) as context:
        measurements = measure(context)
    replaced = replaced_by(store, contract, built.partition, snapshot.release(dataset))
    timings = {
        "land": generation.landing.seconds,
        "build": generation.seconds,
        "audit": time.perf_counter() - started,
    }
    evidence = Evidence(
        attempt=secrets.token_hex(8),
        dataset=dataset,
        partition=built.partition,
        generation=built.generation,
        digests=built.digests,
        landing=landed.landing,
        raw={file.name: file.sha256 for file in landed.raw},
        inputs=landed.inputs,
        contract=ContractRecord.of(contract),
        basis=snapshot.basis,
        replaces=replaced.generation if replaced else None,
        together={each.event.partition: each.id for each in together},
        narrowed=dict(narrowed),
        rollback=bool(rollback),
        past_clock=past is not None,
        versions=versions() | context.versions,
        clock=now,
        timings={step: round(seconds, 3) for step, seconds in timings.items() if seconds is not None},
        rows=built.manifest.rows,
        files=built.manifest.files,
        measurements=tuple(measurements),
    )
    _keep(store, evidence)
    return evidence


def _served_as_of(store: Store, generation: Generation) -> datetime | None:
    """For a rebuild of the delivery that is served, when that was judged: a new mask must not wait for fresher data."""
    dataset, built = generation.contract.dataset, generation.event
    pointer = store.ledger.pointer(dataset, built.partition)
    if not (pointer and pointer.attempt and pointer.landing == built.landing and pointer.generation != generation.id):
        return None
    served = find_evidence(store, dataset, store.ledger.last(dataset, Audited, subject=pointer.attempt))
    return served.clock if served else None


def _keep(store: Store, evidence: Evidence) -> None:
    dataset, attempt = evidence.dataset, evidence.attempt
    samples = _SAMPLES.dump_json({each.id: each.samples for each in evidence.measurements if each.samples}, indent=1)
    report = evidence.model_dump_json(indent=1, exclude={"measurements": {"__all__": {"samples"}}})
    audited = Audited(
        at=store.now() if evidence.past_clock else evidence.clock,
        partition=evidence.partition,
        landing=evidence.landing,
        generation=evidence.generation,
        attempt=attempt,
        samples=durable.write(samples_file(store, dataset, attempt), samples),
        evidence=durable.write(evidence_file(store, dataset, attempt), report.encode()),
    )
    store.ledger.append(dataset, audited)


def _intact(path: Location, sha256: str) -> bytes | None:
    try:
        content = path.read_bytes()
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return None
    return content if hashlib.sha256(content).hexdigest() == sha256 else None


def find_evidence(store: Store, dataset: str, audited: Audited | None) -> Evidence | None:
    """The attempt's evidence, unless its file is gone or was edited."""
    if audited is None:
        return None
    content = _intact(evidence_file(store, dataset, audited.attempt), audited.evidence)
    if content is None:
        return None
    evidence = Evidence.model_validate_json(content)
    samples = _SAMPLES.validate_json(_intact(samples_file(store, dataset, audited.attempt), audited.samples) or "{}")
    whole = tuple(each.model_copy(update={"samples": samples.get(each.id, ())}) for each in evidence.measurements)
    return evidence.model_copy(update={"measurements": whole})


def read_evidence(store: Store, dataset: str, attempt: str) -> Evidence:
    audited = store.ledger.last(dataset, Audited, subject=attempt)
    evidence = find_evidence(store, dataset, audited)
    if evidence is None:
        path = evidence_file(store, dataset, attempt)
        raise GateError(f"The evidence {path} is missing or was edited. Restore it from a backup.")
    return evidence


def waivers_used(store: Store, dataset: str, decided: Decided) -> list[Waived]:
    """The waivers that a decision rested on, even if they were revoked since."""
    return [waiver for name in decided.waivers for waiver in store.ledger.find(dataset, Waived, subject=name)]
