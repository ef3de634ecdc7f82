"""Content that someone took out of service, by a rollback or a fix by hand. It must not return unasked."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from gate_pipeline.records.events import Built, Landed, Pointer
from gate_pipeline.records.upkeep_events import RolledBack
from gate_pipeline.store import attempts
from gate_pipeline.store.landings import Landing, digests_of, named_contents
from gate_pipeline.store.store import Store


@dataclass(frozen=True)
class TakenOut:
    """Files of an earlier landing that were taken out, and that a later landing holds again."""

    landing: int
    #: One of those files, by its name in the later landing.
    file: str
    rolled_back: bool
    #: Whether the later landing holds nothing but that very delivery.
    exact: bool


def find_taken_out(store: Store, dataset: str, landed: Landed, correcting: bool = False) -> TakenOut | None:
    """What the landing would bring back. A correction may bring back files among new ones, but no whole delivery."""
    offered = digests_of(landed)
    pointer = store.ledger.pointer(dataset, landed.partition)
    if pointer is None:
        return None
    served = _landing(store, dataset, landed.partition, pointer.landing) if pointer.generation else None
    still_served = digests_of(served) if served else Counter()
    found = []
    for earlier, replacement, rollback in _replacements(store, dataset, landed, served, bool(pointer.barred)):
        whole = digests_of(earlier)
        bad = whole - digests_of(replacement) if replacement else whole
        rolled_back = rollback is not None
        # Nobody found fault with a member that only went along, so a correction may bring it back whole.
        is_forgiven = rollback is not None and rollback.asked_of is not None and (correcting or landed.correction)
        if rolled_back and not is_forgiven and offered == whole and offered != still_served:
            return TakenOut(earlier.landing, landed.files[0].name, rolled_back, exact=True)
        returning = (bad & offered) - still_served
        if returning and not landed.correction:
            name = next(name for content, name in named_contents(landed) if content in returning)
            found.append(TakenOut(earlier.landing, name, rolled_back, exact=False))
    return found[0] if found else None


def _replacements(
    store: Store, dataset: str, landed: Landed, served: Landed | None, has_rollbacks: bool
) -> Iterator[tuple[Landed, Landed | None, RolledBack | None]]:
    """Each landing that was taken out, with the one that took its place, and the rollback, if one did it."""
    ledger = store.ledger
    for rollback in ledger.find(dataset, RolledBack, partition=landed.partition) if has_rollbacks else ():
        if removed := landing_of(store, dataset, rollback.removed):
            yield removed, landing_of(store, dataset, rollback.restored), rollback
    if served and served.origin == "file" and landed.origin == "source" and served.landing < landed.landing:
        for earlier in ledger.find(dataset, Landed, partition=landed.partition):
            if earlier.landing < served.landing:
                yield earlier, served, None
                if earlier.origin == "source" and not earlier.amends:
                    break


def served_pointers(store: Store, dataset: str, landed: Landed) -> list[Pointer]:
    """Each release that served these very files in the landing's partition, by whichever landing, newest first."""
    ledger, partition = store.ledger, landed.partition
    landings = ledger.find(dataset, Landed, partition=partition)
    same = {other.landing for other in landings if digests_of(other) == digests_of(landed)}
    return [pointer for pointer in ledger.ever_served(dataset, partition=partition) if pointer.landing in same]


def was_rolled_back(store: Store, dataset: str, landed: Landed, as_of: int | None = None) -> bool:
    """Whether a rollback has ever taken the landing out of service, or had by that release."""
    rollbacks = store.ledger.find(dataset, RolledBack, partition=landed.partition)
    removed = (each.removed for each in rollbacks if as_of is None or each.release <= as_of)
    return any(landing_of(store, dataset, generation) == landed for generation in removed)


def first_judged(store: Store, landing: Landing) -> datetime:
    """When a landing that was served first passed: yesterday's data is not stale for having been fresh yesterday."""
    dataset = landing.contract.dataset
    first = served_pointers(store, dataset, landing.event)[-1]
    return attempts.read_evidence(store, dataset, first.attempt or "").clock


def _landing(store: Store, dataset: str, partition: str, number: int) -> Landed | None:
    return store.ledger.last(dataset, Landed, partition=partition, landing=number)


def landing_of(store: Store, dataset: str, generation: str | None) -> Landed | None:
    built = store.ledger.last(dataset, Built, subject=generation or "")
    return _landing(store, dataset, built.partition, built.landing) if built else None
