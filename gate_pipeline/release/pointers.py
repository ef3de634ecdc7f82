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


def keep_newest_snapshot(new: Sequence[Pointer], served: Sequence[Pointer]) -> list[Pointer]:
    """The pointers that leave only the newest new partition served, for a dataset that serves one at a time."""
    newest = max(new, key=lambda pointer: pointer.partition)
    others = {pointer.partition: pointer for pointer in (*served, *new) if pointer.partition != newest.partition}
    return [newest, *(to_nothing(pointer, newest.release, newest.at) for pointer in others.values())]
