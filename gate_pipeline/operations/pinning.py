"""Pins, and all that they and the served tables keep from clean-up."""

import secrets
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator

from gate_pipeline.contract import checks
from gate_pipeline.contract.partitions import partition_key
from gate_pipeline.contract.rules import rules_of
from gate_pipeline.errors import UsageError
from gate_pipeline.gate import Gate
from gate_pipeline.ledger import attempts, generations
from gate_pipeline.ledger.events import Pointer
from gate_pipeline.ledger.store import Store, faults
from gate_pipeline.ledger.upkeep import Pinned, Unpinned
from gate_pipeline.operations.showing import recorded_contract
from gate_pipeline.operations.waiving import signed

#: Held by pinning and by clean-up. A pin reaches into other datasets, so no dataset's own lock would do.
RETENTION_LOCK = ".retention"


@faults()
def pin(
    gate: Gate, dataset: str, partition: str | None = None, *, release: int | None = None, owner: str, reason: str
) -> Pinned:
    """Keep the table, or one partition, as a release served it (by default the last) until `unpin`."""
    contract, store = recorded_contract(gate, dataset), gate.store
    name, signature = contract.dataset, signed(owner=owner, reason=reason)
    with store.ledger.lock(RETENTION_LOCK):
        last = store.ledger.release(name)
        if not 1 <= (number := last if release is None else release) <= last:
            raise UsageError(f"{contract.name} has no release {number}. See: gate history {contract.name}")
        only = partition_key(contract, partition) if partition else None
        event = Pinned(at=store.now(), id=f"p-{secrets.token_hex(5)}", release=number, only=only, **signature)
        if not (pointers := _pinned_by(store, name, event)):
            raise UsageError(f"Release {number} of {contract.name} serves nothing there, so there is nothing to pin.")
        for pointer in pointers:
            generations.require_kept(store, generations.released(store, contract, pointer))
        return store.ledger.append(name, event)


@faults()
def unpin(gate: Gate, id: str, *, owner: str | None = None, reason: str | None = None) -> Unpinned:
    ledger = gate.store.ledger
    if (dataset := ledger.dataset_of(Pinned, id)) is None:
        raise UsageError(f"There is no pin {id}. See: gate status")
    with ledger.transaction():
        lifted = Unpinned(at=gate.store.now(), id=id, owner=owner, reason=reason)
        return ledger.last(dataset, Unpinned, subject=id) or ledger.append(dataset, lifted)


def _pinned_by(store: Store, dataset: str, event: Pinned) -> list[Pointer]:
    return [each for each in store.ledger.served(dataset, event.release) if event.only in (None, each.partition)]


class Pins:
    """What the pins of every dataset need. Take it under RETENTION_LOCK."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._generations: defaultdict[str, set[str]] = defaultdict(set)
        #: By dataset, the releases that a pinned attempt read.
        self._bases: defaultdict[str, set[int]] = defaultdict(set)
        for dataset in store.ledger.datasets():
            pinned = {p.attempt: p for event in store.ledger.pins(dataset) for p in _pinned_by(store, dataset, event)}
            for attempt in filter(None, pinned):
                evidence = attempts.read(store, dataset, attempt)
                self._generations[dataset] |= {evidence.generation, *evidence.together.values()}
                for name, release in (*evidence.basis.items(), *evidence.inputs.items()):
                    self._bases[name].add(release)

    def needed(self, dataset: str, history: list[Pointer]) -> set[str]:
        """The generations that are served, pinned, read by a pinned attempt, or part of a baseline.

        `history` is every pointer of the dataset, oldest release first.
        """
        ledger = self._store.ledger
        releases = sorted({*self._bases[dataset], ledger.release(dataset)})
        needed = set(self._generations[dataset])
        for pointer, successor in tenures(history):
            first = releases[bisect_left(releases, pointer.release)]
            if pointer.generation and (successor is None or first < successor.release):
                needed.add(pointer.generation)
        contract = ledger.released_contract(dataset, releases[-1])
        if contract and not contract.accumulates:
            # A distribution is compared with the rows of earlier releases, which nothing serves any more.
            mixes = [rule.check.baseline for rule in rules_of(contract) if isinstance(rule.check, checks.Distributed)]
            depth = max(mixes, default=0) * (14 if contract.partition else 1) + bool(mixes)
            for release in releases if depth else ():
                earlier = (p.generation for p in reversed(history) if p.generation and p.release <= release)
                needed.update(list(dict.fromkeys(earlier))[:depth])
        return needed


def tenures(history: list[Pointer]) -> Iterator[tuple[Pointer, Pointer | None]]:
    """Each pointer, with the one that replaced it."""
    following: dict[str, Pointer] = {}
    for pointer in reversed(history):
        yield pointer, following.get(pointer.partition)
        following[pointer.partition] = pointer
