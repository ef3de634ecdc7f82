"""Pins, and all that they and the served tables keep from clean-up."""

import secrets
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator

from gate_pipeline.contract import checks
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import Partitioning, is_before, partition_key, partitioning_of
from gate_pipeline.contract.rules import rules_of
from gate_pipeline.errors import GateError, UsageError, translate_os_errors
from gate_pipeline.files.locations import relative
from gate_pipeline.gate import Gate
from gate_pipeline.operations.arguments import require_active_contract, require_text
from gate_pipeline.records.events import Pointer
from gate_pipeline.records.evidence import Evidence
from gate_pipeline.records.upkeep_events import Pinned, Unpinned, removed_ids
from gate_pipeline.serving.registry import external_targets
from gate_pipeline.serving.sync import sync
from gate_pipeline.store import attempts, generations, merged_tables
from gate_pipeline.store.served_state import ServedState
from gate_pipeline.store.store import Store

#: Held by pinning and by clean-up. A pin reaches into other datasets, so no dataset's own lock would do.
RETENTION_LOCK = ".retention"


@translate_os_errors()
def pin(
    gate: Gate, dataset: str, partition: str | None = None, *, release: int | None = None, owner: str, reason: str
) -> Pinned:
    """Keep the table, or one partition, as a release served it (by default the last) until `unpin`."""
    contract, store = require_active_contract(gate, dataset), gate.store
    name = contract.dataset
    owner, reason = require_text("owner", owner), require_text("reason", reason)
    with store.ledger.lock(RETENTION_LOCK):
        last = store.ledger.release(name)
        if not last:
            raise UsageError(f"{contract.name} has had no release, so there is nothing to pin.")
        release = last if release is None else release
        if not 1 <= release <= last:
            problem = f"{contract.name} has no release {release}: the last is {last}."
            raise UsageError(f"{problem} See: gate history {contract.name}")
        only = partition_key(contract, partition) if partition else None
        pin_id = f"p-{secrets.token_hex(5)}"
        event = Pinned(at=store.now(), id=pin_id, release=release, only=only, owner=owner, reason=reason)
        if not (pointers := _pinned_by(store, name, event)):
            raise UsageError(f"Release {release} of {contract.name} serves nothing there, so there is nothing to pin.")
        merged_tables.restore_released(store, name, release)
        gone = removed_ids(entry.event for entry in store.ledger.history(name))
        for pointer in pointers:
            if pointer.generation in gone:
                raise UsageError(
                    f"Release {release} of {contract.name} can no longer be pinned: retention has removed its "
                    f"generation {pointer.generation}."
                )
            generations.require_files(store, generations.find_released(store, contract, pointer))
        list(_evidence(store, name, event))  # Without it, clean-up could not tell what the pin keeps.
        store.ledger.append(name, event)
    _sync_tags(store, name)
    return event


def _sync_tags(store: Store, dataset: str) -> None:
    """In Iceberg a pin is a tag."""
    if any(target.settings.kind == "iceberg" for target in external_targets(store, dataset)):
        sync(store, dataset)


@translate_os_errors()
def lost_input_releases(gate: Gate, dataset: str, event: Pinned) -> list[str]:
    """The releases that the pinned audits read, and of which some rows were gone before the pin."""
    store, name = gate.store, require_active_contract(gate, dataset).dataset
    read: defaultdict[tuple[str, int], set[str | None]] = defaultdict(set)
    for evidence in _evidence(store, name, event):
        for basis in evidence.basis.items():
            read[basis].add(evidence.replaces)  # An audit sees the candidate in its place.
    return [
        f"release {release} of {other}"
        for (other, release), unread in sorted(read.items())
        if any(
            pointer.generation not in unread and not (store.generations(other) / str(pointer.generation)).is_dir()
            for pointer in store.ledger.delivered(other, release)  # A merged table can be derived from these.
        )
    ]


@translate_os_errors()
def unpin(gate: Gate, id: str, *, owner: str | None = None, reason: str | None = None) -> Unpinned:
    ledger = gate.store.ledger
    if (dataset := ledger.dataset_of(Pinned, id)) is None:
        raise UsageError(f"There is no pin {id}. See: gate status")
    with ledger.transaction():
        lifted = Unpinned(at=gate.store.now(), id=id, owner=owner, reason=reason)
        lifted = ledger.last(dataset, Unpinned, subject=id) or ledger.append(dataset, lifted)
    _sync_tags(gate.store, dataset)
    return lifted


def _pinned_by(store: Store, dataset: str, event: Pinned) -> list[Pointer]:
    return [each for each in store.ledger.served(dataset, event.release) if event.only in (None, *each.partitions)]


def _evidence(store: Store, dataset: str, event: Pinned) -> Iterator[Evidence]:
    for pointer in _pinned_by(store, dataset, event):
        if pointer.attempt:
            yield attempts.read_evidence(store, dataset, pointer.attempt)


def _baseline(store: Store, contract: Contract, release: int, partition: str) -> set[str]:
    """The generations that a distribution rule compares a delivery with, where nothing serves them any more."""
    baselines = [rule.check.baseline for rule in rules_of(contract) if isinstance(rule.check, checks.Distribution)]
    if partitioning_of(contract).keeps_history or not baselines:
        return set()
    # Daily data is compared with the same weekday, so its baseline reaches further back.
    count = max(baselines) * (14 if contract.partition and contract.partition.grain == "daily" else 1)
    slices = ServedState(store, contract, basis={contract.dataset: release}).earlier(partition, count)
    return {relative(file, store.generations(contract.dataset)).split("/")[0] for part in slices for file in part.files}


class Pins:
    """What the pins of every dataset need. Create it under RETENTION_LOCK."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._generations: defaultdict[str, set[str]] = defaultdict(set)
        #: By dataset, the releases that a pinned attempt read.
        self._bases: defaultdict[str, set[int]] = defaultdict(set)
        self._contracts: dict[str, Contract] = {}
        for dataset in store.ledger.datasets():
            for event in store.ledger.pins(dataset):
                try:
                    for evidence in _evidence(store, dataset, event):
                        self._keep(evidence)
                except GateError as error:
                    problem = f"Nothing was removed, since what the pin {event.id} needs is unknown."
                    raise GateError(f"{problem} {error}") from error

    def _keep(self, evidence: Evidence) -> None:
        dataset, record = evidence.dataset, evidence.contract
        if record.fingerprint not in self._contracts:
            self._contracts[record.fingerprint] = record.load()
        contract = self._contracts[record.fingerprint]
        self._generations[dataset] |= {evidence.generation, *evidence.together.values()}
        for name, sibling in evidence.siblings.items():
            self._generations[name] |= sibling.generations.keys()
        if evidence.merge and evidence.merge.table:
            self._generations[dataset].add(evidence.merge.table)
        self._generations[dataset] |= _baseline(self._store, contract, evidence.basis[dataset], evidence.partition)
        for name, release in (*evidence.basis.items(), *evidence.inputs.items()):
            self._bases[name].add(release)

    def needed(self, dataset: str, history: list[Pointer]) -> set[str]:
        """The generations that are served, pinned, read by a pinned attempt, or part of a baseline.

        `history` is every pointer of the dataset, oldest release first.
        """
        ledger = self._store.ledger
        releases = sorted({*self._bases[dataset], ledger.release(dataset)})
        needed = set(self._generations[dataset])
        for pointer, successor in with_successors(history):
            first = releases[bisect_left(releases, pointer.release)]
            if pointer.generation and (successor is None or first < successor.release):
                needed.add(pointer.generation)
        if history and (contract := ledger.active_contract(dataset)):
            for key in _next_keys(partitioning_of(contract), history):
                needed |= _baseline(self._store, contract, releases[-1], key)
        return needed


def _next_keys(partitioning: Partitioning, history: list[Pointer]) -> set[str]:
    """What the next delivery may be of: a snapshot that is served, one that was rolled back, or a later one."""
    current = {partitioning.slot(each.partition): each.partition for each in history}
    current |= {partitioning.slot(each.partition): each.partition for each in history if each.generation}
    keys = {each.partition for each in history}
    later = {key for key in keys if not is_before(key, current[partitioning.slot(key)])}
    return later | set(map(partitioning.key_after_all, current.values()))


def with_successors(history: list[Pointer]) -> Iterator[tuple[Pointer, Pointer | None]]:
    """Each pointer, with the one that replaced it."""
    following: dict[str, Pointer] = {}
    for pointer in reversed(history):
        yield pointer, following.get(pointer.partition)
        following[pointer.partition] = pointer
