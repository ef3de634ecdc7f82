"""The merged tables of a change feed. Each is a generation made of deliveries' generations, and can be made again."""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gate_pipeline.audit.merged import MergedTable
from gate_pipeline.audit.rules import dependents
from gate_pipeline.builder import parquet_options
from gate_pipeline.builder.merge import merge_changes
from gate_pipeline.contract.fingerprints import shaping_fingerprint
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import UNPARTITIONED
from gate_pipeline.engines.relations import Candidate, Slice
from gate_pipeline.errors import UsageError
from gate_pipeline.files import durable, folders
from gate_pipeline.files.digests import digest
from gate_pipeline.files.locations import Location
from gate_pipeline.records.events import Built, Decided, Pointer, Recipe
from gate_pipeline.records.evidence import Evidence
from gate_pipeline.records.manifest import Manifest, WriterSettings
from gate_pipeline.records.measurement import Finding
from gate_pipeline.store import erasures, generations, hash_keys
from gate_pipeline.store.generations import Generation
from gate_pipeline.store.rebuilds import audiences_of
from gate_pipeline.store.store import Store


@dataclass(frozen=True)
class Member:
    """One of the deliveries that a table is made of."""

    generation: str
    slice: Slice


def served_table(store: Store, contract: Contract) -> Pointer | None:
    """The pointer to the merged table that readers get. None if there is none, as in any other mode."""
    pointer = None if mode_of(contract).serves_deliveries else store.ledger.pointer(contract.dataset, UNPARTITIONED)
    return pointer if pointer and pointer.generation else None


def is_outdated(store: Store, contract: Contract) -> bool:
    """Whether the served table lacks an audience of the contract, or has another. Then it is made again."""
    pointer = served_table(store, contract)
    if pointer is None:
        return False
    return {(each.name, each.fingerprint) for each in pointer.audiences} != audiences_of(contract)


def recipe_with(store: Store, dataset: str, release: int, incoming: Sequence[Built], again: bool = False) -> Recipe:
    """The recipe of a release's deliveries, with the incoming ones added or put in the place of their namesakes.

    One that is merged already keeps its place, unless it is to be released `again`.
    """
    merged = set() if again else {pointer.generation for pointer in store.ledger.deliveries(dataset, release)}
    new = sorted((built.partition, built.generation) for built in incoming if built.generation not in merged)
    return Recipe(release=release, without=tuple(unit for unit, _ in new), added=tuple(name for _, name in new))


def in_merge_order(pointers: Sequence[Pointer]) -> list[Pointer]:
    """New deliveries come last, so that a table can be made from the one before it."""
    return sorted(pointers, key=lambda pointer: (pointer.release, pointer.partition))


def members_of(store: Store, contract: Contract, recipe: Recipe) -> list[Member]:
    pointers = in_merge_order(store.ledger.deliveries(contract.dataset, recipe.release))
    staying = [pointer for pointer in pointers if pointer.partition not in recipe.without]
    return [
        *(Member(pointer.generation or "", store.slice(contract.dataset, pointer)) for pointer in staying),
        *(Member(name, generations.recorded(store, contract, name).candidate.slice) for name in recipe.added),
    ]


def for_audit(
    store: Store, contract: Contract, release: int, members: Sequence[Member], result: Candidate | Finding
) -> MergedTable:
    """The table as an audit sees it, which would replace that of `release`."""
    names = {member.slice: member.generation for member in members}
    return MergedTable(
        result,
        list(names),
        lambda slice_: generations.recorded(store, contract, names[slice_]).candidate,
        may_revive=_may_revive(store, contract.dataset, release, members),
    )


def _may_revive(
    store: Store, dataset: str, release: int, members: Sequence[Member]
) -> list[tuple[Contract, list[Slice]]]:
    slices = {member.generation: member.slice for member in members}
    merged = store.ledger.deliveries(dataset, release)
    staying = [pointer for pointer in merged if pointer.generation in slices]
    if len(staying) == len(merged):
        return []
    # Not the contract of its release: an erasure releases a delivery again, and holds it to no newer rule.
    contracts = {event.attempt: event.contract for event in store.ledger.find(dataset, Decided)}
    groups: defaultdict[str, list[Slice]] = defaultdict(list)
    for pointer in staying:
        groups[contracts[pointer.attempt or ""]].append(slices[pointer.generation or ""])
    return [(store.ledger.contract(dataset, fingerprint), own) for fingerprint, own in groups.items()]


def build_table(store: Store, contract: Contract, recipe: Recipe) -> Generation:
    """Merge the recipe's deliveries, and store the table. One that is stored is reused."""
    started = time.perf_counter()
    members = members_of(store, contract, recipe)
    name = digest([contract.dataset, [member.generation for member in members], shaping_fingerprint(contract)])[:16]
    name = erasures.unbarred_name(store, contract.dataset, name)
    landing = generations.no_landing(contract, store.now())
    if stored := generations.find_built(store, landing, name):
        generations.verify(store, stored)
        return stored
    hash_keys.require_same_keys(store, contract)
    earlier = _starting_point(store, contract, recipe.release, members)
    # A table that was made before must get the same bytes again.
    known = generations.find_by_id(store, contract, name) or earlier
    writer = known.event.manifest.writer if known else parquet_options.LARGE_WRITER
    with durable.scratch(store.generations(contract.dataset)) as folder:
        manifest = _merge(store, contract, members, folder, writer, earlier)
        seconds = time.perf_counter() - started
        return generations.store_generation(store, landing, folder, manifest, seconds, name=name, recipe=recipe)


def _starting_point(store: Store, contract: Contract, release: int, members: Sequence[Member]) -> Generation | None:
    """The release's table, if the members only add to it."""
    pointer = store.ledger.pointer(contract.dataset, UNPARTITIONED, release)
    if pointer is None or pointer.generation is None:
        return None
    table = generations.find_released(store, contract, pointer)
    merged = [each.generation for each in in_merge_order(store.ledger.deliveries(contract.dataset, release))]
    only_adds = merged == [member.generation for member in members[: len(merged)]]
    same_shape = table.event.shaping == shaping_fingerprint(contract)
    is_usable = only_adds and same_shape and table.is_installed() and not generations.damaged_files(store, table)
    return table if is_usable else None


def _merge(
    store: Store,
    contract: Contract,
    members: Sequence[Member],
    folder: Path,
    writer: WriterSettings,
    earlier: Generation | None = None,
) -> Manifest:
    start = earlier.candidate if earlier and earlier.event.manifest.writer == writer else None
    rest = members[start.manifest.merged.deliveries :] if start and start.manifest.merged else members
    for member in rest:
        generations.verify(store, generations.recorded(store, contract, member.generation))
    return merge_changes(contract, start, [member.slice for member in rest], folder, writer, store.restricted)


def derive(store: Store, table: Generation, folder: Location) -> Manifest:
    """Merge a table's deliveries from the start into `folder`, under the contract that shaped the table."""
    assert table.event.recipe
    contract = generations.shaping_contract(store, table)
    members = members_of(store, contract, table.event.recipe)
    with folders.local_stand_in(folder) as local:
        manifest = _merge(store, contract, members, local, table.event.manifest.writer)
        folders.upload_files(local, folder)
    return manifest


def restore(store: Store, contract: Contract, name: str) -> Generation:
    """A table by its id, derived again if clean-up has removed it. Then it stays for another hour."""
    table = generations.recorded(store, contract, name)
    if table.event.recipe is None or table.is_installed():
        return table
    if name in erasures.barred_generations(store, contract.dataset):
        raise UsageError(f"The merged table {name} of {contract.name} held rows that were erased, so it is gone.")
    shaper = generations.shaping_contract(store, table)
    hash_keys.require_keys_of(shaper, table.event)
    for member in members_of(store, shaper, table.event.recipe):
        delivery = generations.recorded(store, shaper, member.generation)
        if not delivery.is_installed():
            raise UsageError(
                f"The merged table {name} of {contract.name} cannot be derived again: retention has removed "
                f"generation {delivery.id}, one of its deliveries. To keep a release, use gate pin."
            )
    return build_table(store, shaper, table.event.recipe)


def restore_released(store: Store, dataset: str, release: int) -> None:
    """Bring back the merged table of a release, if the dataset has one."""
    contract = store.ledger.released_contract(dataset, release)
    if contract and contract.delivery.merges:
        for pointer in store.ledger.served(dataset, release):
            restore(store, contract, pointer.generation or "")


def as_audited(
    store: Store, evidence: Evidence, group: Sequence[Generation], table: Candidate | None
) -> MergedTable | None:
    """The merged table of a past attempt, with every other one that the attempt read brought back too."""
    contract, record = group[0].contract, evidence.merge
    release = evidence.basis[contract.dataset]
    merged = None
    if record and record.unmerged:
        recipe = recipe_with(store, contract.dataset, release, [each.event for each in group])
        merged = for_audit(store, contract, release, members_of(store, contract, recipe), record.unmerged)
    elif record:
        built = generations.recorded(store, contract, record.table or "").event
        assert built.recipe
        result = table or restore(store, contract, built.generation).candidate
        merged = for_audit(store, contract, release, members_of(store, contract, built.recipe), result)
    if merged and record and record.only_served:
        merged = replace(merged, only_served=True)
    read_earlier = (merged and (merged.may_revive or merged.only_served)) or any(
        each.id == dependents.RULE_ID for each in evidence.measurements
    )
    for dataset, basis in evidence.basis.items():
        if dataset != contract.dataset or read_earlier:
            with suppress(UsageError):  # The rules that read it then say that they cannot.
                restore_released(store, dataset, basis)
    return merged
