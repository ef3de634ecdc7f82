"""What a release says of each unit: which generation it serves, and which landings a rollback has barred."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from gate_pipeline.contract.modes import DeliveryMode
from gate_pipeline.contract.partitions import Partitioning, is_before
from gate_pipeline.contract.units import is_delivery
from gate_pipeline.records.events import Built, Landed, Pointer
from gate_pipeline.records.upkeep_events import RolledBack
from gate_pipeline.release.decision import Decision
from gate_pipeline.store.generations import Rollback


def to_generation(
    mode: DeliveryMode, built: Built, decision: Decision, previous: Pointer | None, release: int, now: datetime
) -> Pointer:
    manifest = built.manifest
    of_delivery = is_delivery(built.partition)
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
        shares=manifest.shares(decision.evidence.given) if of_delivery and mode.serves_deliveries else (),
        merged=of_delivery and not mode.serves_deliveries,
    )


def never_released(unit: str, now: datetime) -> Pointer:
    """What stands in for the pointer of a unit that has none."""
    return Pointer(partition=unit, release=0, at=now, generation=None, landing=0)


def to_nothing(previous: Pointer, release: int, now: datetime) -> Pointer:
    kept = previous.model_dump(include={"partition", "landing", "barred"})
    return Pointer(release=release, at=now, generation=None, **kept)


def keep_newest_snapshots(
    partitioning: Partitioning, new: Sequence[Pointer], served: Sequence[Pointer]
) -> list[Pointer]:
    """The pointers that leave only the newest new partition served in each slot that has one."""
    newest = partitioning.newest_in_slots(new)
    ended = []
    for key, pointer in {pointer.partition: pointer for pointer in (*served, *new)}.items():
        successor = newest.get(partitioning.slot(key))
        if successor and successor.partition != key:
            ended.append(to_nothing(pointer, successor.release, successor.at))
    return [*newest.values(), *ended]


def rolled_back_event(request: Rollback, move: Pointer, before: Sequence[Pointer]) -> RolledBack:
    removed = next((pointer.generation for pointer in before if pointer.partition == request.partition), None)
    return RolledBack(
        at=move.at,
        partition=request.partition,
        release=move.release,
        removed=removed,
        restored=move.generation,
        owner=request.owner,
        reason=request.reason,
        asked_of=request.asked_of,
    )


def with_bars(
    request: Rollback,
    moves: Sequence[Pointer],
    before: Sequence[Pointer],
    latest: Mapping[str, Landed],
    partitioning: Partitioning,
) -> list[Pointer]:
    """The rollback's moves, with every landing so far barred in each partition that it takes back."""
    first = moves[0]
    # Any snapshot that the rollback passes over would take the table back if it were run again.
    slot = partitioning.slot(request.partition)
    oldest = first.partition if first.generation else ""
    moved = {pointer.partition: pointer for pointer in moves}
    previous = {pointer.partition: pointer for pointer in before}
    for key, landed in latest.items():
        if partitioning.slot(key) != slot or is_before(key, oldest) or is_before(request.partition, key):
            continue
        last = previous.get(key) or never_released(key, first.at)
        if key in moved or last.barred < landed.landing:
            move = moved.get(key) or to_nothing(last, first.release, first.at)
            moved[key] = move.model_copy(update={"barred": landed.landing})
    return list(moved.values())
