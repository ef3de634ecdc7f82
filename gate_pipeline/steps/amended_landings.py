"""A variation of landing: the files of an earlier landing again, with corrections to some of their rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from gate_pipeline.common.retry import retry_if_interrupted
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.units import unit_label
from gate_pipeline.errors import GateError, UsageError, translate_os_errors
from gate_pipeline.files import durable
from gate_pipeline.files.digests import digest_if_exists
from gate_pipeline.intake.amendments import Patch, write_patches
from gate_pipeline.intake.delivery import Delivery, Input
from gate_pipeline.records.events import Landed
from gate_pipeline.records.raw_files import LISTED_LINES, Amendment, RawFile
from gate_pipeline.release.advice import command_target, restore_command
from gate_pipeline.steps.members import taking_part
from gate_pipeline.store import raw
from gate_pipeline.store.amendments import amendments_for
from gate_pipeline.store.landings import Landing
from gate_pipeline.store.store import Store
from gate_pipeline.store.taken_out import find_taken_out


@dataclass(frozen=True)
class Corrections:
    """What is to change in one partition or delivery."""

    #: The landing whose rows are corrected, with the amendments that still hold.
    base: Landing
    #: The number of the latest landing when they were worked out.
    seen: int
    #: By the SHA-256 of a delivered file.
    patches: dict[str, list[Patch]] = field(default_factory=dict)


def begin(store: Store, contract: Contract, unit: str) -> Corrections:
    """No corrections yet, to the unit's latest landing; or to the served one, if the latest was rolled back."""
    dataset, label = contract.dataset, unit_label(unit) or contract.name
    if not mode_of(contract).takes(unit):
        raise UsageError(f"{label} landed under another mode or partitioning, so its rows cannot be amended.")
    latest = store.ledger.last(dataset, Landed, partition=unit)
    assert latest
    landed = taking_part(store, Landing(contract, latest)).event
    pointer = store.ledger.pointer(dataset, unit)
    is_withdrawn = pointer is not None and pointer.generation is None and landed.landing <= pointer.barred
    # A withdrawal may have been of a wrong amendment, which a right one may follow.
    if not (is_withdrawn and landed.amendments) and (is_withdrawn or find_taken_out(store, dataset, landed)):
        raise UsageError(
            f"Landing {landed.landing} of {label} holds a file that was taken out of service, and an amendment does "
            f"not bring that back. Deliver a corrected file: gate run {command_target(contract, unit)} --file FILE"
        )
    amendments = amendments_for(store, dataset, unit, landed.files) if is_withdrawn else landed.amendments
    changes = {"amendments": amendments, "correction": landed.correction or is_withdrawn}
    return Corrections(Landing(contract, landed.model_copy(update=changes)), latest.landing)


def require_not_rolled_back(store: Store, corrections: Corrections) -> None:
    contract, base = corrections.base.contract, corrections.base.event
    with durable.scratch(store.raw(contract.dataset)) as scratch:
        files = [
            RawFile(name=each.name, sha256=digest_if_exists(each.path) or "", bytes=0)
            for each in _write(corrections, scratch).files
        ]
    taken_out = find_taken_out(store, contract.dataset, _amended(corrections, files, store.now(), "", ""))
    if taken_out and taken_out.rolled_back:
        raise UsageError(
            f"These very corrections were rolled back with landing {taken_out.landing}. To serve them again: "
            + restore_command(contract, base.partition, "GENERATION")
        )


@translate_os_errors()
@retry_if_interrupted
def land_amended(store: Store, corrections: Corrections, owner: str, reason: str) -> Landing:
    """Store the corrections as raw files, and number the landing. With none, return the landing as it is."""
    contract, unit = corrections.base.contract, corrections.base.event.partition
    dataset, ledger = contract.dataset, store.ledger
    if not corrections.patches:
        landed = ledger.last(dataset, Landed, partition=unit, landing=corrections.base.number)
        assert landed
        return Landing(contract, landed)
    with (
        durable.scratch(store.raw(dataset)) as scratch,
        raw.store_raw(store, contract, _write(corrections, scratch)) as received,
        ledger.transaction(),
    ):
        landed = _amended(corrections, received.files, received.at, owner, reason)
        latest = ledger.last(dataset, Landed, partition=unit)
        assert latest
        if latest.landing == corrections.seen:
            raw.require_raw(store, corrections.base)
            return Landing(contract, ledger.append(dataset, landed))
        if latest.raw == landed.raw:  # Only the reply was lost.
            return replace(corrections.base, event=latest)
    raise GateError(f"{unit_label(unit) or contract.name} landed again while it was being amended. Run this again.")


def _write(corrections: Corrections, scratch: Path) -> Delivery:
    names = {file.sha256: file.name for file in corrections.base.event.files}
    durable.make_folder(scratch)
    for target, patches in corrections.patches.items():
        write_patches(patches, scratch / target)
    number = corrections.seen + 1
    return Delivery([Input(f"{names[target]}.amended-{number}", scratch / target) for target in corrections.patches])


def _amended(corrections: Corrections, files: Sequence[RawFile], at: datetime, owner: str, reason: str) -> Landed:
    base = corrections.base.event
    names = {file.sha256: file.name for file in base.files}
    added = [
        Amendment(
            target=target,
            name=names[target],
            file=file.model_copy(update={"stamp": None}),
            at=at,
            owner=owner,
            reason=reason,
            rows=sum(bool(patch.cells) for patch in patches),
            restored=sum(not patch.cells for patch in patches),
            lines=tuple(sorted(patch.line for patch in patches)[:LISTED_LINES]),
            columns=tuple(dict.fromkeys(name for patch in patches for name in patch.cells)),
        )
        for (target, patches), file in zip(corrections.patches.items(), files, strict=True)
    ]
    numbers = {"landing": corrections.seen + 1, "amends": base.landing}
    times = {"at": at, "delivered_at": base.arrived}
    return base.model_copy(update={**numbers, **times, "amendments": (*base.amendments, *added)})
