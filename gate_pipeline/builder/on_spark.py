"""Build a delivery's files side by side on the executors, into the very generation that one process would build."""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gate_pipeline.builder.audiences import write_audiences
from gate_pipeline.builder.generation import build
from gate_pipeline.common import progress
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import Partition
from gate_pipeline.engines.workers import for_each_file
from gate_pipeline.errors import GateError
from gate_pipeline.files import durable, folders
from gate_pipeline.files.locations import Location, is_local
from gate_pipeline.intake.delivery import Delivery
from gate_pipeline.records.manifest import CONTROL_FILE, FileRead, Manifest, Part, WriterSettings, data_file


@dataclass(frozen=True)
class Piece:
    """What one task built, as a generation of its own."""

    folder: Location
    manifest: Manifest
    digests: Mapping[str, str]


def build_on_executors(
    contract: Contract, delivery: Delivery, partition: Partition | None, folder: Location, writer: WriterSettings
) -> Manifest:
    """Build each file apart and then move it, since its names in the generation depend on the files before it."""
    alone = [*(Delivery([file]) for file in delivery.files), Delivery([], delivery.control)]
    with durable.shared_scratch(folder.parent) as staging, progress.task("Building on Spark"):
        durable.make_folder(staging)
        durable.make_folder(folder)
        without_audiences = contract.model_copy(update={"audiences": {}})
        pieces = for_each_file(contract, partial(_build_piece, without_audiences, partition, writer, staging), alone)
        manifest, moves = _merge(pieces, folder)
        on_executors = partial(for_each_file, contract)
        folders.move_files(moves, on_executors)
        if not contract.audiences:
            return manifest
        keys = {
            audience.key: os.environ[audience.key]
            for audience in contract.audiences.values()
            if audience.key in os.environ
        }
        [whole] = for_each_file(contract, partial(_build_audiences, contract, keys, manifest, folder), [staging])
        moved = [(whole.folder / name, folder / name, sha256) for name, sha256 in whole.digests.items()]
        folders.move_files(moved, on_executors)
        return whole.manifest


def _build_piece(
    contract: Contract, partition: Partition | None, writer: WriterSettings, staging: Location, delivery: Delivery
) -> Piece:
    with _task_folder(staging) as (written, staged):
        manifest = build(contract, delivery, partition, written, writer)
        return Piece(staged, manifest, folders.upload_files(written, staged))


def _build_audiences(
    contract: Contract, keys: Mapping[str, str], manifest: Manifest, rows: Location, staging: Location
) -> Piece:
    """Build the audiences with the run's secrets and no others. This process must not keep them for its next task."""
    names = {audience.key for audience in contract.audiences.values()}
    own = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        os.environ.update(keys)
        with _task_folder(staging) as (written, staged):
            manifest = write_audiences(contract, written, manifest, rows)
            return Piece(staged, manifest, folders.upload_files(written, staged))
    finally:
        for name in keys:
            del os.environ[name]
        os.environ.update(own)


@contextmanager
def _task_folder(staging: Location) -> Iterator[tuple[Path, Location]]:
    """Where this try at a task writes, and where that is left. Another try may be running too."""
    if is_local(staging) and not staging.is_dir():
        raise GateError(f"An executor does not see {staging.parent}. Every executor needs the store at that same path.")
    staged = staging / secrets.token_hex(8)
    with folders.local_stand_in(staged) as written:
        yield durable.make_folder(written), staged


def _merge(pieces: list[Piece], folder: Location) -> tuple[Manifest, list[folders.Transfer]]:
    files: list[FileRead] = []
    parts: list[Part] = []
    moves: list[folders.Transfer] = []
    accepted = 0
    for piece in pieces:
        for part in piece.manifest.parts:
            file = len(files) + part.file
            old = part.model_dump(include={"data", "places", "mistyped", "undeclared"}, exclude_none=True)
            new = {key: name.replace(f"-{part.file:05}.", f"-{file:05}.") for key, name in old.items()}
            if not part.quarantined:
                new["data"] = data_file(accepted)
                accepted += 1
            parts.append(part.model_copy(update={"file": file, **new}))
            moves += [(piece.folder / old[key], folder / new[key], piece.digests[old[key]]) for key in old]
        files += piece.manifest.files
    control = pieces[-1]
    if control.manifest.has_control:
        moves.append((control.folder / CONTROL_FILE, folder / CONTROL_FILE, control.digests[CONTROL_FILE]))
    return control.manifest.model_copy(update={"files": tuple(files), "parts": tuple(parts)}), moves
