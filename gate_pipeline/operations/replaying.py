"""Rebuild an attempt from the raw bytes and audit it as recorded. Nothing is stored or published."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from gate_pipeline.audit.evidence import Evidence, versions
from gate_pipeline.audit.manifest import Manifest
from gate_pipeline.audit.measurement import Measurement
from gate_pipeline.audit.measuring import measure
from gate_pipeline.audit.relations import Candidate
from gate_pipeline.build.splitting import build_landed
from gate_pipeline.contract.scalars import Model
from gate_pipeline.files.digests import file_digest
from gate_pipeline.files.places import Place
from gate_pipeline.gate import Gate
from gate_pipeline.ledger import generations, landings
from gate_pipeline.ledger.spreading import spread
from gate_pipeline.ledger.store import faults
from gate_pipeline.operations.showing import evidence_of, generation_of, restaged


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


@faults()
def replay(gate: Gate, dataset: str, attempt: str) -> Replay:
    evidence = evidence_of(gate, dataset, None, attempt)
    generation, store = generation_of(gate.store, evidence), gate.store
    # An audit of served data may judge rows that an earlier contract shaped.
    shaper = generations.shaped_by(store, generation)
    delivery, is_split = (
        landings.stored(store, generation.landing),
        generation.landing.event.origin == "split",
    )
    with ExitStack() as stack:
        folder: Place = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gate-"))).resolve()
        if shaper.engine == "spark":
            folder = stack.enter_context(generations.workspace(store, shaper))
        manifest = build_landed(shaper, delivery, evidence.partition, folder, is_split)
        rebuilt = spread(store, shaper, file_digest, [folder / name for name in manifest.data_files])
        with restaged(store, evidence, Candidate(folder, manifest, evidence.partition)) as scene:
            differences = tuple(_differences(evidence, manifest, measure(scene)))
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
            if (now := (versions() | scene.versions).get(name)) != was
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
