"""Whether a delivery brings bytes that came before: under another name, or while the dataset replaced partitions."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.units import delivery_of, is_delivery, shown_name, unit_label
from gate_pipeline.records.events import Landed, Pointer, RawFile
from gate_pipeline.store.store import Store
from gate_pipeline.store.taken_out import was_rolled_back

#: How the finding begins for a file that has changed since it was served as part of a whole partition.
CHANGED_FILE = "it would be added to, and not replace,"


def describe_repeat(
    store: Store, dataset: str, landed: Landed, partitions: Iterable[str], release: int, together: Mapping[str, int]
) -> str | None:
    """What the landing repeats as of a release. `together` has the landing of each unit that is released with it."""
    ledger = store.ledger
    own_since = _served_since(store, dataset, landed, release)
    for twin in reversed(ledger.find(dataset, Landed, subject=landed.subject() or "")):
        if twin.partition == landed.partition:
            continue
        same = f"it has the same bytes as {unit_label(twin.partition)}"
        since = _served_since(store, dataset, twin, release)
        stays = together.get(twin.partition, twin.landing) == twin.landing
        # Of two that are served, the repeat is the one that came later.
        if since and stays and (own_since is None or (since, twin.partition) < (own_since, landed.partition)):
            return f"{same}, which is served"
        if own_since:
            continue
        if together.get(twin.partition) == twin.landing and twin.partition < landed.partition:
            return f"{same}, which comes with it"
        if was_rolled_back(store, dataset, twin, release):
            return f"{same}, which was rolled back"
    return None if own_since else _repeat_of_partition(store, dataset, landed, partitions, release)


def describe_return(store: Store, dataset: str, landed: Landed, release: int) -> str | None:
    """Which rolled-back changes the landing would bring back. Bytes that are merged already are harmless."""
    twins = store.ledger.find(dataset, Landed, subject=landed.subject() or "")
    if any(_served_since(store, dataset, twin, release) for twin in twins):
        return None
    for twin in reversed(twins):
        if twin.partition != landed.partition and was_rolled_back(store, dataset, twin, release):
            return f"it has the same bytes as {unit_label(twin.partition)}, which was rolled back"
    return None


def _served_since(store: Store, dataset: str, landed: Landed, release: int) -> int | None:
    """The release that first served the landing, if it is served as of that one."""
    pointer = store.ledger.pointer(dataset, landed.partition, release)
    if pointer is None or pointer.generation is None or pointer.landing != landed.landing:
        return None
    pointers = store.ledger.ever_served(dataset, release, partition=landed.partition)
    return min(each.release for each in pointers if each.landing == landed.landing)


def _repeat_of_partition(
    store: Store, dataset: str, landed: Landed, partitions: Iterable[str], release: int
) -> str | None:
    name = delivery_of(landed.partition) or ""
    digests = {file.sha256 for file in landed.files}
    paths = {name, *(f"{name}/{file.name}" for file in landed.files)}
    for key in partitions:
        pointer = store.ledger.pointer(dataset, key, release)
        if pointer is None or pointer.generation is None:
            continue
        whole = store.ledger.last(dataset, Landed, partition=key, landing=pointer.landing)
        for file in whole.files if whole else ():
            served = f"{shown_name(file.name)}, which {key or 'the table'} serves from before the mode was append"
            if file.sha256 in digests:
                return f"it has the same bytes as {served}"
            if key == (landed.given or "") and any(is_named(path, file) for path in paths):
                return f"{CHANGED_FILE} {served}"
    return None


def is_named(path: str, file: RawFile) -> bool:
    """Whether a path below the source may be that file of a partition, which is named from a folder of its own."""
    return f"/{path}".endswith(f"/{file.name}") or f"/{file.name}".endswith(f"/{path}")


def files_settled_as_partition(store: Store, dataset: str, partition: str | None, path: str) -> list[RawFile]:
    """The files of that path's name that were served, replaced or rolled back in a whole partition, or in any one."""
    ledger = store.ledger
    files: Iterable[RawFile] = ()
    if partition is not None:
        if pointer := ledger.pointer(dataset, partition):
            files = _settled_files(store, dataset, pointer)
    elif (first := ledger.released_contract(dataset, 1)) and not mode_of(first).by_delivery:
        files = _settled_by_name(store, dataset, ledger.release(dataset)).get(posixpath.basename(path), ())
    return [file for file in files if is_named(path, file)]


@lru_cache(maxsize=16)
def _settled_by_name(store: Store, dataset: str, release: int) -> Mapping[str, list[RawFile]]:
    """Cached, because each file at the source asks, and only a new release can change the answer."""
    by_name = defaultdict(list)
    for pointer in store.ledger.pointers(dataset):
        for file in () if is_delivery(pointer.unit) else _settled_files(store, dataset, pointer):
            by_name[posixpath.basename(file.name)].append(file)
    return by_name


def _settled_files(store: Store, dataset: str, pointer: Pointer) -> Iterator[RawFile]:
    for landed in store.ledger.find(dataset, Landed, partition=pointer.partition):
        if landed.landing <= max(pointer.landing, pointer.barred):
            yield from landed.files
