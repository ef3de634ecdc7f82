"""What a release says of each partition."""

from collections.abc import Sequence
from datetime import datetime

from gate_pipeline.records.events import Built, Pointer
from gate_pipeline.release.decision import Decision


def to_generation(built: Built, decision: Decision, previous: Pointer | None, release: int, now: datetime) -> Pointer:
    manifest = built.manifest
    return Pointer(
        partition=built.partition,
        release=release,
        at=now,
        generation=built.generation,
        landing=built.landing,
        barred=previous.barred if previous else 0,
        attempt=decision.evidence.attempt,
        waivers=decision.waivers,
        rows=manifest.rows.accepted,
        quarantined=manifest.rows.quarantined,
        files=len(manifest.data_files),
        layout=manifest.layout,
        audiences=manifest.audiences,
    )


def to_nothing(previous: Pointer, release: int, now: datetime) -> Pointer:
    kept = previous.model_dump(include={"partition", "landing", "barred"})
    return Pointer(release=release, at=now, generation=None, **kept)


def one_snapshot(new: Sequence[Pointer], served: Sequence[Pointer]) -> list[Pointer]:
    """For a dataset that serves one partition at a time: the newest of the new ones, and nothing else."""
    newest = max(new, key=lambda each: each.partition)
    others = {each.partition: each for each in (*served, *new) if each.partition != newest.partition}
    return [newest, *(to_nothing(each, newest.release, newest.at) for each in others.values())]
