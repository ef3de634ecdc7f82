"""Keep what was built from a landing, immutable and named for what it was built from."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain
from pathlib import Path

from gate_pipeline.audit.audiences import hash_key, key_id
from gate_pipeline.audit.manifest import Manifest
from gate_pipeline.audit.relations import Candidate
from gate_pipeline.contract.fingerprints import shaping_fingerprint
from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import GateError, UsageError
from gate_pipeline.files import durable
from gate_pipeline.files.digests import digest, file_digest
from gate_pipeline.ledger.events import Activated, Built, Landed, Pointer
from gate_pipeline.ledger.landings import Landing
from gate_pipeline.ledger.store import Store


@dataclass(frozen=True)
class Rollback:
    """Someone's request to take a partition's release back."""

    partition: str
    #: The release of the pointer that they saw. If it has moved since, the request no longer means the same.
    seen: int
    #: The time as of which the target's clock-based rules are judged.
    clock: datetime
    owner: str
    reason: str


@dataclass(frozen=True)
class Generation:
    """Typed rows built from one landing: a candidate until it is released."""

    landing: Landing
    event: Built = field(repr=False)
    folder: Path
    #: How long it took to build, or None if it was built earlier.
    seconds: float | None = field(default=None, repr=False)
    #: Set when it is offered as the target of a rollback.
    rollback: Rollback | None = field(default=None, repr=False)

    @property
    def id(self) -> str:
        return self.event.generation

    @property
    def contract(self) -> Contract:
        return self.landing.contract

    @property
    def candidate(self) -> Candidate:
        return Candidate(self.folder, self.event.manifest, self.event.partition)


def identity(landing: Landing) -> str:
    event, contract = landing.event, landing.contract
    raw = [(file.name, file.sha256) for file in event.raw]
    return digest([contract.dataset, event.partition, event.landing, raw, shaping_fingerprint(contract)])[:16]


def recorded(store: Store, contract: Contract, name: str) -> Generation | None:
    """A generation by its id, whether or not its files are still there."""
    built = store.ledger.last(contract.dataset, Built, subject=name)
    if built is None:
        return None
    landed = store.ledger.last(contract.dataset, Landed, partition=built.partition, landing=built.landing)
    assert landed
    return Generation(Landing(contract, landed), built, store.generations(contract.dataset) / name)


def released(store: Store, contract: Contract, pointer: Pointer) -> Generation:
    generation = recorded(store, contract, pointer.generation or "")
    assert generation
    return generation


def has_raw(store: Store, landing: Landing) -> bool:
    return all((store.raw(landing.contract.dataset) / file.sha256).exists() for file in landing.event.raw)


def require_raw(store: Store, landing: Landing) -> None:
    if not has_raw(store, landing):
        raise UsageError(f"The files of landing {landing.number} are gone, as retention has it. Deliver them again.")


def require_kept(store: Store, generation: Generation) -> None:
    """Clean-up deletes under the dataset's lock, so under that lock this stays true."""
    if not (generation.folder.is_dir() and has_raw(store, generation.landing)):
        raise _gone(generation)


def _gone(generation: Generation) -> GateError:
    return GateError(
        f"The files of generation {generation.id} are gone. If retention removed them (see gate history), "
        f"deliver them again; if not, run: gate repair {generation.contract.name}"
    )


def require_secrets(store: Store, contract: Contract) -> None:
    _require_keys(store, contract, {name: key_id(hash_key(each)) for name, each in contract.audiences.items()})


def require_served_secrets(store: Store, generation: Generation) -> None:
    """It may have been built before the rows that are served now were."""
    _require_keys(store, generation.contract, {each.name: each.key for each in generation.event.manifest.audiences})


def _require_keys(store: Store, contract: Contract, keys: Mapping[str, str | None]) -> None:
    """Hashes made with another secret than the served ones would silently stop matching them."""
    for pointer in store.ledger.served(contract.dataset, limit=1) if any(keys.values()) else ():
        released = store.ledger.released_contract(contract.dataset, pointer.release)
        assert released
        for each in pointer.audiences:
            if each.key and keys.get(each.name) not in (None, each.key):
                variable = contract.audiences[each.name].key
                if released.audiences[each.name].key == variable:
                    raise UsageError(
                        f"{variable} is not the secret that the audience {each.name} was hashed with so far. "
                        "Restore it. To change the secret, name a new variable under the audience's 'key'."
                    )


def _hashed_in_vain(store: Store, contract: Contract, built: Built) -> bool:
    """Whether it was never served and has another secret than today's, so that it never could be."""
    try:
        same = all(
            each.key in (None, key_id(hash_key(contract.audiences[each.name]))) for each in built.manifest.audiences
        )
    except UsageError:
        return False
    dataset, ledger = contract.dataset, store.ledger
    return not (same or ledger.ever_served(dataset, ledger.release(dataset), generation=built.generation))


def shaped_by(store: Store, generation: Generation) -> Contract:
    """A contract that builds this generation from its landing."""
    found = _shaper(store, generation.contract, generation.event)
    assert found
    return found


def _shaper(store: Store, contract: Contract, built: Built) -> Contract | None:
    """None if it was built under another edit that never became active."""
    ever_active = (each.contract.load() for each in store.ledger.find(contract.dataset, Activated))
    return next((each for each in chain([contract], ever_active) if shaping_fingerprint(each) == built.shaping), None)


def existing(store: Store, landing: Landing) -> Generation | None:
    name, dataset = identity(landing), landing.contract.dataset
    built, folder = store.ledger.last(dataset, Built, subject=name), store.generations(dataset) / name
    if built is None or not folder.is_dir() or _hashed_in_vain(store, landing.contract, built):
        return None
    return Generation(landing, built, folder)


def require_same_share(store: Store, landing: Landing, manifest: Manifest) -> None:
    """One day of a split delivery may be rebuilt alone only if no row moves to or from another day."""
    contract, event = landing.contract, landing.event
    if event.origin != "split":
        return
    builds = store.ledger.find(contract.dataset, Built, partition=event.partition, landing=event.landing)
    if not builds:
        return
    # If only an abandoned edit has built it, nothing shows that the days were cut in this time zone.
    shares = ((s.timezone, each.manifest.rows.landed) for each in builds if (s := _shaper(store, contract, each)))
    if next(shares, None) != (contract.timezone, manifest.rows.landed):
        raise UsageError(
            f"{event.partition} came from --split, and the changed contract divides those rows differently. "
            f"Split the file again: gate run {contract.name} --split --atomic --file {event.files[0].name}"
        )


def keep(store: Store, landing: Landing, temporary: Path, manifest: Manifest, seconds: float) -> Generation:
    """Make a finished folder the landing's generation, unless another run got there first."""
    name, dataset = identity(landing), landing.contract.dataset
    digests = seal(temporary)
    with store.ledger.lock(dataset):
        if found := existing(store, landing):
            return found
        folder = store.generations(dataset) / name
        shutil.rmtree(folder, ignore_errors=True)  # Left by a run that died before it could tell the ledger.
        built = Built(
            at=store.now(),
            partition=landing.event.partition,
            landing=landing.number,
            generation=name,
            shaping=shaping_fingerprint(landing.contract),
            manifest=manifest,
            digests=digests,
        )
        earlier = store.ledger.last(dataset, Built, subject=name)
        if earlier and earlier.digests != digests:
            _refuse_if_served(store, dataset, earlier)
        durable.commit(temporary, folder)
        store.ledger.append(dataset, built)
    return Generation(landing, built, folder, seconds)


def seal(folder: Path) -> dict[str, str]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    for path in files:
        path.chmod(0o400)
        durable.flush(path)
    return {path.relative_to(folder).as_posix(): file_digest(path) for path in files}


def _refuse_if_served(store: Store, dataset: str, earlier: Built) -> None:
    pointer = store.ledger.pointer(dataset, earlier.partition)
    if pointer and pointer.generation == earlier.generation:
        raise GateError(
            f"The files of the served generation {earlier.generation} are gone, and building it again gave "
            f"other bytes than were audited. Restore them from a backup, or deliver the partition anew."
        )


def damaged(folder: Path, digests: dict[str, str]) -> list[str]:
    """The files that are missing or no longer have their digest."""
    return [name for name, sha in digests.items() if not (folder / name).is_file() or file_digest(folder / name) != sha]


def verify(generation: Generation) -> None:
    if not generation.folder.is_dir():
        raise _gone(generation)
    if changed := damaged(generation.folder, generation.event.digests):
        raise GateError(
            f"{changed[0]} of generation {generation.id} has changed since it was built, so it cannot be "
            f"used. Rebuild it from the raw files: gate repair {generation.contract.name}"
        )
