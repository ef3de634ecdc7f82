"""Rebuild an attempt from the raw bytes and audit it as recorded. Nothing is decided or published."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack

from gate_pipeline.audit.runner import measure
from gate_pipeline.builder.dispatch import build_landing
from gate_pipeline.common.model import Model
from gate_pipeline.contract.python_code import changed_code
from gate_pipeline.contract.units import delivery_label, partition_of
from gate_pipeline.engines.python_rules import allow_changed_code
from gate_pipeline.engines.relations import Candidate
from gate_pipeline.errors import UsageError, translate_os_errors
from gate_pipeline.files.cache import temporary_folder
from gate_pipeline.files.digests import file_digest
from gate_pipeline.files.locations import Location
from gate_pipeline.gate import Gate
from gate_pipeline.operations.due_partitions import measure_whole
from gate_pipeline.operations.inspection import find_attempt, generation_of, reopen_context
from gate_pipeline.records.erasure_events import Masked
from gate_pipeline.records.evidence import Evidence, versions
from gate_pipeline.records.manifest import Manifest
from gate_pipeline.records.measurement import Measurement
from gate_pipeline.store import erasures, generations, merged_tables, raw
from gate_pipeline.store.file_jobs import run_file_jobs
from gate_pipeline.store.generations import Generation
from gate_pipeline.store.store import Store


class Replay(Model):
    dataset: str
    partition: str | None
    attempt: str
    #: Whether the row counts and every rule's result are the recorded ones.
    same: bool
    #: Whether the rebuilt data files are the audited ones, byte for byte. Another pyarrow may write others.
    same_bytes: bool
    differences: tuple[str, ...]
    #: The libraries whose version has changed since the attempt.
    upgraded: tuple[str, ...]
    delivery: str | None = None
    #: The Python rules whose module has been edited since. They were replayed as they are today.
    changed_code: tuple[str, ...] = ()


@translate_os_errors()
def replay(gate: Gate, dataset: str, attempt: str) -> Replay:
    evidence = find_attempt(gate, dataset, None, attempt)
    generation, store = generation_of(gate.store, evidence), gate.store
    _require_untouched(store, evidence)
    changed_rules = changed_code(evidence.contract.load())
    if gone := [function for function, (_, current) in changed_rules.items() if current is None]:
        raise UsageError(f"That attempt ran the Python rule {gone[0]}, whose code is gone. List it in GATE_RULES.")
    with ExitStack() as stack:
        stack.enter_context(allow_changed_code())
        folder: Location = stack.enter_context(temporary_folder())
        if generation.contract.engine == "spark":
            folder = stack.enter_context(generations.workspace(store, generation.contract))
        candidate, same_bytes = _rebuilt(store, generation, folder, evidence.digests)
        table = candidate if generation.event.recipe else None
        if table is None and evidence.merge and evidence.merge.table:
            merged = generations.recorded(store, generation.contract, evidence.merge.table)
            scratch = stack.enter_context(temporary_folder())
            table, same_table = _rebuilt(store, merged, scratch, evidence.merge.digests)
            same_bytes &= same_table
        with reopen_context(store, evidence, candidate, table) as context:
            context.only_rules_on = evidence.siblings.keys() if evidence.standing else None
            measurements = measure_whole(context, evidence.partition) if evidence.whole else measure(context)
            differences = tuple(_differences(evidence, candidate.manifest, measurements))
    if differences:  # Not before: few rules read all that a release served.
        for name, release in evidence.basis.items():
            if erasures.serves_barred(store, name, release):
                raise _touched_error(evidence, name, f"rows of {name} release {release}, which it read")
    installed = versions() | context.versions
    changed = {name: was for name, was in evidence.versions.items() if installed.get(name) != was}
    return Replay(
        dataset=generation.contract.name,
        partition=partition_of(evidence.partition, evidence.given),
        delivery=delivery_label(evidence.partition),
        attempt=evidence.attempt,
        same=not differences,
        same_bytes=same_bytes,
        differences=differences,
        upgraded=tuple(f"{name} {was} → {installed.get(name)}" for name, was in changed.items()),
        changed_code=tuple(f"{name} {was} → {now}" for name, (was, now) in changed_rules.items()),
    )


def _require_untouched(store: Store, evidence: Evidence) -> None:
    dataset = evidence.dataset
    judged = {evidence.generation, *evidence.together.values(), evidence.merge and evidence.merge.table}
    if judged & erasures.barred_generations(store, dataset):
        raise _touched_error(evidence, dataset, "rows that it judged")
    if any(evidence.attempt in event.attempts for event in store.ledger.find(dataset, Masked)):
        raise _touched_error(evidence, dataset, "a value from its evidence")


def _touched_error(evidence: Evidence, dataset: str, what: str) -> UsageError:
    return UsageError(
        f"Attempt {evidence.attempt} cannot be replayed: an erasure removed {what}. See: gate history {dataset}"
    )


def _rebuilt(
    store: Store, generation: Generation, folder: Location, audited: Mapping[str, str]
) -> tuple[Candidate, bool]:
    """The generation built again in `folder`, and whether its data files have the audited digests."""
    manifest = rebuild(store, generation, folder)
    digests = run_file_jobs(store, generation.contract, file_digest, [folder / name for name in manifest.data_files])
    same = digests == [audited.get(name) for name in generation.event.manifest.data_files]
    return generation.candidate_in(folder, manifest), same


def rebuild(store: Store, generation: Generation, folder: Location) -> Manifest:
    """Build a generation again from its raw files, under the contract that shaped it, which may be an earlier one."""
    if generation.event.recipe:
        return merged_tables.derive(store, generation, folder)
    delivery = raw.verified_delivery(store, generation.landing)
    contract = generations.shaping_contract(store, generation)
    return build_landing(contract, delivery, generation.landing.event, folder, generation.event.manifest.writer)


def _differences(evidence: Evidence, manifest: Manifest, measurements: list[Measurement]) -> Iterator[str]:
    if manifest.rows != evidence.rows and not evidence.whole:
        yield f"rows: was {evidence.rows}; now {manifest.rows}"
    replayed = {result.id: result for result in measurements}
    for was in evidence.measurements:
        now = replayed.get(was.id)
        if now is None:
            yield f"{was.id}: was {was.status}; now it has no result"
        elif not _same_result(was, now):
            yield f"{was.id}: was {was.status}, {was.message}; now {now.status}, {now.message}"


def _same_result(was: Measurement, now: Measurement) -> bool:
    # A masked number is None, and a column may have been classified since.
    same_value = was.value is None or now.value is None or was.value == now.value
    same_counts = (was.failed_rows, was.tested_rows) == (now.failed_rows, now.tested_rows)
    return was.status == now.status and same_counts and same_value
