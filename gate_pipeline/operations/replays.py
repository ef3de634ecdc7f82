"""Rebuild an attempt from the raw bytes and audit it as recorded. Nothing is stored or published."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from gate_pipeline.audit.runner import measure
from gate_pipeline.builder.dispatch import build_partition
from gate_pipeline.common.model import Model
from gate_pipeline.engines.relations import Candidate
from gate_pipeline.errors import translate_os_errors
from gate_pipeline.files.digests import file_digest
from gate_pipeline.files.locations import Location
from gate_pipeline.gate import Gate
from gate_pipeline.operations.inspection import evidence_of, generation_of, restaged
from gate_pipeline.records.evidence import Evidence, versions
from gate_pipeline.records.manifest import Manifest
from gate_pipeline.records.measurement import Measurement
from gate_pipeline.store import generations, raw
from gate_pipeline.store.file_jobs import run_file_jobs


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


@translate_os_errors()
def replay(gate: Gate, dataset: str, attempt: str) -> Replay:
    evidence = evidence_of(gate, dataset, None, attempt)
    generation, store = generation_of(gate.store, evidence), gate.store
    # An audit of served data may judge rows that an earlier contract shaped.
    shaper = generations.shaping_contract(store, generation)
    delivery, is_split = (
        raw.verified_delivery(store, generation.landing),
        generation.landing.event.origin == "split",
    )
    with ExitStack() as stack:
        folder: Location = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gate-"))).resolve()
        if shaper.engine == "spark":
            folder = stack.enter_context(generations.workspace(store, shaper))
        manifest = build_partition(
            shaper, delivery, evidence.partition, folder, is_split, generation.event.manifest.writer
        )
        rebuilt = run_file_jobs(store, shaper, file_digest, [folder / name for name in manifest.data_files])
        with restaged(store, evidence, Candidate(folder, manifest, evidence.partition)) as context:
            differences = tuple(_differences(evidence, manifest, measure(context)))
    return Replay(
        dataset=generation.contract.name,
        partition=evidence.partition or None,
        attempt=evidence.attempt,
        same=not differences,
        same_bytes=rebuilt == [evidence.digests[name] for name in generation.event.manifest.data_files],
        differences=differences,
        upgraded=tuple(
            f"{name} {was} → {now}"
            for name, was in evidence.versions.items()
            if (now := (versions() | context.versions).get(name)) != was
        ),
    )


def _differences(evidence: Evidence, manifest: Manifest, measurements: list[Measurement]) -> Iterator[str]:
    if manifest.rows != evidence.rows:
        yield f"rows: was {evidence.rows}; now {manifest.rows}"
    again = {each.id: each for each in measurements}
    for was in evidence.measurements:
        now = again.get(was.id)
        if now is None:
            yield f"{was.id}: was {was.status}; now it has no result"
        elif any(getattr(was, key) != getattr(now, key) for key in ("status", "failed_rows", "tested_rows", "value")):
            yield f"{was.id}: was {was.status}, {was.message}; now {now.status}, {now.message}"
