"""Keep what was built from a landing, immutable and named for what it was built from."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from itertools import chain

from gate_pipeline.contract.fingerprints import shaping_fingerprint
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import UNPARTITIONED
from gate_pipeline.contract.units import delivery_of
from gate_pipeline.engines.relations import Candidate, Screening
from gate_pipeline.errors import GateError, UsageError
from gate_pipeline.files import durable, folders
from gate_pipeline.files.digests import digest, digest_if_exists
from gate_pipeline.files.listing import files_below
from gate_pipeline.files.locations import Location, relative, with_digests
from gate_pipeline.records.events import Activated, Built, Landed, Pointer, Recipe
from gate_pipeline.records.manifest import Manifest
from gate_pipeline.store import erasures, hash_keys
from gate_pipeline.store.file_jobs import run_file_jobs
from gate_pipeline.store.landings import Landing
from gate_pipeline.store.raw import has_raw
from gate_pipeline.store.store import Store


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
    #: The member of the release group that they named, if this dataset only goes along.
    asked_of: str | None = None


@dataclass(frozen=True)
class Generation:
    """Typed rows built from one landing: a candidate until it is released."""

    landing: Landing
    event: Built = field(repr=False)
    folder: Location
    #: How long it took to build, or None if it was built earlier.
    seconds: float | None = field(default=None, repr=False)
    #: Set when it is offered as the target of a rollback.
    rollback: Rollback | None = field(default=None, repr=False)
    #: Whether it is served, and takes part in its group's release only by its rules on the other members.
    standing: bool = field(default=False, repr=False, kw_only=True)
    #: What was counted of its rows, if it was built just now.
    screening: Screening | None = field(default=None, repr=False, compare=False, kw_only=True)

    @property
    def id(self) -> str:
        return self.event.generation

    @property
    def contract(self) -> Contract:
        return self.landing.contract

    @property
    def candidate(self) -> Candidate:
        folder = with_digests(self.folder, self.event.digests)
        return replace(self.candidate_in(folder, self.event.manifest), screening=self.screening)

    def is_installed(self) -> bool:
        """Whether its folder is stored. That says nothing of the bytes in it."""
        return folders.is_installed(self.folder, self.event.digests)

    def candidate_in(self, folder: Location, manifest: Manifest) -> Candidate:
        """Its landing as a candidate, built in that folder."""
        name = delivery_of(self.event.partition)
        partition = self.event.partition if name is None else self.landing.event.given
        return Candidate(folder, manifest, partition, delivery=name)


def generation_id(store: Store, landing: Landing) -> str:
    event, contract = landing.event, landing.contract
    raw = [(file.name, file.sha256) for file in event.raw]
    name = digest([contract.dataset, event.partition, event.landing, raw, shaping_fingerprint(contract)])[:16]
    return erasures.unbarred_name(store, contract.dataset, name)


def find_by_id(store: Store, contract: Contract, name: str) -> Generation | None:
    """A generation by its id, whether or not its files are still there."""
    built = store.ledger.last(contract.dataset, Built, subject=name)
    if built is None:
        return None
    folder = store.generations(contract.dataset) / name
    if built.recipe:
        return Generation(no_landing(contract, built.at), built, folder)
    landed = store.ledger.last(contract.dataset, Landed, partition=built.partition, landing=built.landing)
    assert landed
    return Generation(Landing(contract, landed), built, folder)


def no_landing(contract: Contract, at: datetime) -> Landing:
    """What stands in for the landing of a merged table, which has no raw files of its own."""
    return Landing(contract, Landed(at=at, partition=UNPARTITIONED, landing=0, origin="source", files=()))


def recorded(store: Store, contract: Contract, name: str) -> Generation:
    """A generation that the ledger itself names, and therefore has."""
    generation = find_by_id(store, contract, name)
    assert generation
    return generation


def find_released(store: Store, contract: Contract, pointer: Pointer) -> Generation:
    return recorded(store, contract, pointer.generation or "")


def has_files(store: Store, generation: Generation) -> bool:
    """Whether its files and raw files are stored. Under the dataset's lock, which clean-up takes, that stays true."""
    return generation.is_installed() and has_raw(store, generation.landing)


def require_files(store: Store, generation: Generation) -> None:
    if not has_files(store, generation):
        raise missing_files_error(generation)


def missing_files_error(generation: Generation) -> GateError:
    return GateError(
        f"The files of generation {generation.id} are gone. If retention or an erasure removed them "
        f"(see gate history), deliver them again; if not, run: gate repair {generation.contract.name}"
    )


def shaping_contract(store: Store, generation: Generation) -> Contract:
    """A contract that builds this generation from its landing."""
    shaper = _find_shaping_contract(store, generation.contract, generation.event)
    assert shaper
    return shaper.model_copy(update={"engine": generation.contract.engine})


def _find_shaping_contract(store: Store, contract: Contract, built: Built) -> Contract | None:
    """The contract that shaped a build, or None if that was another edit which never became active."""
    ever_active = (each.contract.load() for each in store.ledger.find(contract.dataset, Activated))
    return next((each for each in chain([contract], ever_active) if shaping_fingerprint(each) == built.shaping), None)


def find_built(store: Store, landing: Landing, name: str | None = None) -> Generation | None:
    name, dataset = name or generation_id(store, landing), landing.contract.dataset
    built, folder = store.ledger.last(dataset, Built, subject=name), store.generations(dataset) / name
    if (
        built is None
        or not folders.is_installed(folder, built.digests)
        or hash_keys.built_with_wrong_key(store, landing.contract, built)
    ):
        return None
    return Generation(landing, built, folder)


def require_same_split(store: Store, landing: Landing, manifest: Manifest) -> None:
    """One day of a split delivery may be rebuilt alone only if no row moves to or from another day."""
    contract, event = landing.contract, landing.event
    if event.origin != "split":
        return
    builds = store.ledger.find(contract.dataset, Built, partition=event.partition, landing=event.landing)
    if not builds:
        return
    # If only an abandoned edit has built it, nothing shows that the days were cut in this time zone.
    shapers = ((_find_shaping_contract(store, contract, built), built) for built in builds)
    zone, before = next(((shaper.timezone, built.manifest.rows) for shaper, built in shapers if shaper), (None, None))
    # The erased rows are counted for the whole file, so any number of them may have been this day's.
    now = manifest.rows
    if before is None or zone != contract.timezone or not 0 <= before.landed - now.landed <= now.erased - before.erased:
        raise UsageError(
            f"{event.partition} came from --split, and the changed contract divides those rows differently. "
            f"Split the file again: gate run {contract.name} --split --atomic --file {event.files[0].name}"
        )


def workspace(store: Store, contract: Contract) -> AbstractContextManager[Location]:
    """A folder to build in, which whoever builds can reach."""
    folder = store.generations(contract.dataset)
    return durable.shared_scratch(folder) if contract.engine == "spark" else durable.scratch(folder)


def store_generation(
    store: Store,
    landing: Landing,
    temporary: Location,
    manifest: Manifest,
    seconds: float,
    *,
    name: str | None = None,
    recipe: Recipe | None = None,
) -> Generation:
    """Make a finished folder the landing's generation, or a merged table, unless another run got there first."""
    name, dataset = name or generation_id(store, landing), landing.contract.dataset
    files = files_below(temporary)
    sealed = run_file_jobs(store, landing.contract, folders.seal, files, [temporary])
    digests = {relative(file, temporary): sha256 for file, sha256 in zip(files, sealed, strict=True)}
    if manifest.unjudged:  # The error may pass, so the landing's own id stays free for the next build.
        name = digest([name, manifest.unjudged, digests])[:16]
    with store.ledger.lock(dataset):
        if existing := find_built(store, landing, name):
            return existing
        count = erasures.count(store, dataset)
        # An erasure deletes work in progress, and a build may have carried on in what it left.
        is_cut = count and any(part.data not in digests for part in manifest.parts)
        if is_cut or not erasures.leaves_out_all(manifest, count):
            raise GateError(f"Values were erased from {dataset} while this was being built. Run again.")
        folder = store.generations(dataset) / name
        built = Built(
            at=store.now(),
            partition=landing.event.partition,
            landing=landing.number,
            generation=name,
            shaping=shaping_fingerprint(landing.contract),
            manifest=manifest,
            digests=digests,
            recipe=recipe,
        )
        earlier = store.ledger.last(dataset, Built, subject=name)
        if earlier and earlier.digests != digests:
            pointer = store.ledger.pointer(dataset, earlier.partition)
            if pointer and pointer.generation == earlier.generation:
                raise GateError(
                    f"The files of the served generation {earlier.generation} are gone, and building it again gave "
                    "other bytes than were audited. Restore them from a backup, or deliver the partition anew."
                )
        run = partial(run_file_jobs, store, landing.contract, read=[temporary])
        folders.install(temporary, folder, digests, run)
        store.ledger.append(dataset, built)
    return Generation(landing, built, folder, seconds)


def damaged_files(store: Store, generation: Generation) -> list[str]:
    """The files that are missing or no longer have their digest."""
    digests = generation.event.digests
    actual = run_file_jobs(store, generation.contract, digest_if_exists, [generation.folder / name for name in digests])
    return [name for name, sha256 in zip(digests, actual, strict=True) if sha256 != digests[name]]


def verify(store: Store, generation: Generation) -> None:
    if not generation.is_installed():
        raise missing_files_error(generation)
    if changed := damaged_files(store, generation):
        raise GateError(
            f"{changed[0]} of generation {generation.id} has changed since it was built, so it cannot be "
            f"used. Rebuild it from the raw files: gate repair {generation.contract.name}"
        )
