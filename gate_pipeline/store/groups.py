"""Release groups as the ledger knows them: a dataset is a member while its active contract names the group."""

import json
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import UsageError
from gate_pipeline.files.locations import Location
from gate_pipeline.records.events import Grouped, Landed, Released
from gate_pipeline.store.store import Store
from gate_pipeline.store.taken_out import served_pointers


def group_of(store: Store, dataset: str) -> str | None:
    last = store.ledger.last(dataset, Grouped)
    return last.group if last and last.joined else None


def members(store: Store, group: str) -> list[str]:
    return [name for name in store.ledger.datasets_with(Grouped, group) if group_of(store, name) == group]


def siblings(store: Store, dataset: str) -> list[str]:
    group = group_of(store, dataset)
    return [name for name in members(store, group) if name != dataset] if group else []


def record_membership(store: Store, contract: Contract) -> None:
    """Record that the contract joins or leaves a group. Call it in the transaction that makes it active."""
    ledger, dataset = store.ledger, contract.dataset
    before, after = group_of(store, dataset), contract.release_group
    if members(store, dataset) or (after and ledger.active(after)):
        clash = dataset if members(store, dataset) else after
        raise UsageError(
            f"In this store, '{clash}' would name both a dataset and a release group, and so would "
            f"serving/{clash}.duckdb. Give the new one another name."
        )
    if before and before != after:
        ledger.append(dataset, Grouped(at=store.now(), group=before, joined=False))
    if after and before != after:
        ledger.append(dataset, Grouped(at=store.now(), group=after, joined=True))


def versions_file(store: Store, group: str) -> Location:
    return store.serving / f"{group}.json"


def listed_releases(file: Location) -> dict[str, int]:
    """By member, the release that a group's versions file names. Empty if the file cannot be read."""
    try:
        return {name: member["release"] for name, member in json.loads(file.read_bytes())["members"].items()}
    except (FileNotFoundError, PermissionError, ValueError, LookupError, TypeError, AttributeError):
        return {}


def served_in(store: Store, dataset: str) -> list[str]:
    """The dataset's group, and any that it has left but whose files in serving/ still have it."""
    events = store.ledger.find(dataset, Grouped)
    current = {event.group for event in events[:1] if event.joined}
    former = {event.group for event in events} - current
    return sorted(current | {group for group in former if dataset in listed_releases(versions_file(store, group))})


def synced_with(store: Store, dataset: str) -> set[str]:
    """The dataset, and all that share a group's files with it."""
    return {dataset, *(name for group in served_in(store, dataset) for name in members(store, group))}


@contextmanager
def lock_all(store: Store, datasets: Iterable[str], wait: bool = True) -> Iterator[None]:
    with ExitStack() as stack:
        for dataset in sorted(datasets):  # Always in one order, so that two runs cannot deadlock.
            stack.enter_context(store.ledger.lock(dataset, wait))
        yield


def locked(store: Store, dataset: str, wait: bool = True) -> AbstractContextManager[None]:
    """The locks that a sync of the dataset takes. Whoever syncs under a lock takes them all, to keep their order."""
    return lock_all(store, synced_with(store, dataset), wait)


def last_releases_beside(store: Store, dataset: str, landed: Landed) -> dict[str, int]:
    """By sibling, its release at the last moment when the landing's files were served. Empty if it had no group."""
    ledger = store.ledger
    served = served_pointers(store, dataset, landed)
    pointer, ended_by = ledger.pointer(dataset, landed.partition), 0
    while served and pointer and pointer.release > served[0].release:
        ended_by = pointer.release
        pointer = ledger.pointer(dataset, landed.partition, ended_by - 1)
    released = ledger.last(dataset, Released, subject=str(ended_by))
    return released.siblings if released else {}
