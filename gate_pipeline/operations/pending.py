"""The partitions that are worth running now, and why. An unchanged refusal never is."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, partial
from typing import Literal

from gate_pipeline.contract.fingerprints import fingerprint
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import UNPARTITIONED, is_before, sorted_keys
from gate_pipeline.contract.rules import APPROVAL_RULE_ID, rules_of
from gate_pipeline.contract.units import is_delivery
from gate_pipeline.errors import GateError
from gate_pipeline.files.digests import digest
from gate_pipeline.operations import selection
from gate_pipeline.operations.due_partitions import to_judge
from gate_pipeline.records.events import Audited, Built, Decided, Landed, Waived
from gate_pipeline.records.upkeep_events import RolledBack
from gate_pipeline.sources import arrivals, offers
from gate_pipeline.sources.registry import source_of, source_type
from gate_pipeline.sources.source import Arrival, Lead
from gate_pipeline.store import attempts, gaps, groups, holds
from gate_pipeline.store.active_contract import enforced_contract, review
from gate_pipeline.store.store import Store

# Work this recent is probably still going on.
_IN_PROGRESS = timedelta(minutes=5)
_AT_SOURCE, _IN_LEDGER = "source ", "ledger "
#: Stands for the deliveries of a source that is pulled, which have no names until they are fetched.
FEED = UNPARTITIONED


@dataclass(frozen=True)
class PendingRun:
    #: The ledger's key of a partition or a delivery.
    partition: str
    kind: Literal["files", "settling", "inputs", "unblocked", "unfinished"]
    why: str
    #: Changes exactly when there is a new reason to run.
    cause: str


def search(
    store: Store, contract: Contract, settle_seconds: float, now: float, after: str = ""
) -> Iterator[Lead[PendingRun]]:
    """Find the units to run, in short steps: first what the source has, then what the ledger has left open.

    Those of kind `settling` must wait: their files are still changing. `now` is on the clock that stamps files.
    """
    source = (_Deliveries if mode_of(contract).by_delivery else _Partitions)(store, contract, settle_seconds, now)
    if not after.startswith(_IN_LEDGER):
        for position, run, error in source.search(after.removeprefix(_AT_SOURCE)):
            yield Lead(_AT_SOURCE + position, run, error)
        after = ""
    for key, run in _left_open(store, contract, after.removeprefix(_IN_LEDGER) if after else None):
        yield Lead(_IN_LEDGER + key, run and (source.delivered(key) or run))  # New files are the better reason.


class _Partitions:
    """What is new at the source of a dataset in mode replace."""

    def __init__(self, store: Store, contract: Contract, settle_seconds: float, now: float) -> None:
        self._source = source_of(store, contract)
        self.delivered = cache(lambda key: _run_for(key, self._source.poll(key, settle_seconds, now)))

    def search(self, after: str) -> Iterator[Lead[PendingRun]]:
        for position, key, error in self._source.search(after):
            yield Lead(position, None if key is None else self.delivered(key), error)


class _Deliveries:
    """What is new at the source of a dataset in mode append or merge."""

    def __init__(self, store: Store, contract: Contract, settle_seconds: float, now: float) -> None:
        self._search = partial(arrivals.search, store, contract)
        self._poll = partial(arrivals.poll, store, contract, settle_seconds=settle_seconds, now=now)
        self._poll_feed = partial(_poll_feed, store, contract, now)
        self._found: dict[str, PendingRun | None] = {}
        self.delivered = self._found.get

    def search(self, after: str) -> Iterator[Lead[PendingRun]]:
        if not after:
            yield from self._poll_feed()
        for position, offer, error in self._search(after):
            if offer:
                self._found[offer.unit] = _run_for(offer.unit, self._poll(offer))
            yield Lead(position, self._found[offer.unit] if offer else None, error)


def _poll_feed(store: Store, contract: Contract, now: float) -> Iterator[Lead[PendingRun]]:
    """What a pull would find. An outage is a step's error, so that what has landed is still looked after."""
    if source_type(contract).is_pulled:
        try:
            if arrival := source_of(store, enforced_contract(store, contract)).poll_feed(now):
                yield Lead("", _run_for(FEED, arrival))
        except GateError as error:
            yield Lead("", None, error)


def _run_for(unit: str, arrival: Arrival | None) -> PendingRun | None:
    return PendingRun(unit, arrival.kind, arrival.why, arrival.cause) if arrival else None


def _left_open(store: Store, contract: Contract, after: str | None) -> Iterator[tuple[str, PendingRun | None]]:
    """Each unit beyond `after` that has no final verdict or is refused, and the reason to run it, if any."""
    if mode_of(contract).by_delivery:
        undecided = {landed.partition for landed in offers.undecided(store, contract)}
    else:
        undecided = set(selection.undecided(store, contract))
    refusals = gaps.refusals(store, contract)
    pointer = selection.next_to_rebuild(store, contract)
    to_rebuild = {pointer.partition} if pointer else set()
    others = _owed_to_feed(store, contract)
    for key in sorted_keys({*undecided, *to_rebuild, *refusals, *others}):
        if after is not None and not is_before(after, key):
            continue
        run = _unfinished(store, contract, key) if key in undecided else None
        if run is None and key in to_rebuild:
            run = PendingRun(key, "unblocked", "the contract changed", fingerprint(contract))
        if run is None and key in refusals:
            run = _unblocked(store, contract, refusals[key])
        yield key, run or others.get(key)


def _owed_to_feed(store: Store, contract: Contract) -> dict[str, PendingRun]:
    """The held deliveries that are free to go, and the appended partitions that are due to be judged whole."""
    release = store.ledger.release(contract.dataset)
    free = holds.run_order(store, contract, {}) if contract.delivery.merges else []
    runs = [PendingRun(unit, "unblocked", "nothing holds it any more", str(release)) for unit in free]
    for partition in to_judge(store, contract, release):
        waivers = [waiver.id for waiver in store.ledger.waivers(contract.dataset, partition=partition.key)]
        cause = digest([partition.newest.generation, partition.rows, waivers])
        runs.append(PendingRun(partition.key, "unblocked", "a partition is due to be judged whole", cause))
    return {run.partition: run for run in runs}


def _unfinished(store: Store, contract: Contract, key: str) -> PendingRun | None:
    landed = store.ledger.last(contract.dataset, Landed, partition=key)
    decided = store.ledger.last(contract.dataset, Decided, partition=key)
    if landed and decided and decided.landing == landed.landing:
        return PendingRun(key, "unblocked", "the contract changed", fingerprint(contract))
    if landed and _abandoned(store, contract.dataset, key):
        return PendingRun(key, "unfinished", "its last run did not finish", str(landed.landing))
    return None


def _abandoned(store: Store, dataset: str, unit: str) -> bool:
    """Whether work on the unit has stopped. An atomic range decides nothing until every partition is audited."""
    # Some delivery of a busy feed is always on its way, so there only its own steps count.
    where = {"partition": unit} if is_delivery(unit) else {}
    steps = (store.ledger.last(dataset, kind, **where) for kind in (Landed, Built, Audited))
    return all(step is None or store.now() - step.at > _IN_PROGRESS for step in steps)


def _unblocked(store: Store, contract: Contract, refusal: Decided) -> PendingRun | None:
    if changes := _changes(store, contract, refusal):
        return PendingRun(refusal.partition, "unblocked", next(iter(changes)), digest([refusal.generation, changes]))
    if any(fault.blocking and fault.transient for fault in refusal.faults):
        return PendingRun(refusal.partition, "unfinished", "a rule could not finish", refusal.generation)
    return None


def _changes(store: Store, contract: Contract, refusal: Decided) -> dict[str, object]:
    """The changes since a refusal that could reverse it, keyed by their description."""
    ledger, dataset = store.ledger, contract.dataset
    changes: dict[str, object] = {}
    if refusal.contract != fingerprint(contract):
        changes["the contract changed"] = fingerprint(contract)
    blocking = {fault.id for fault in refusal.faults if fault.blocking}
    if APPROVAL_RULE_ID in blocking and not (reviewed := review(store, contract)).unapproved_difference:
        why = "the change was approved" if reviewed.approval else "the contract needs no approval now"
        changes[why] = reviewed.approval and reviewed.approval.id
    standing = ledger.waivers(dataset, partition=refusal.partition)
    later = ledger.after_last(dataset, Waived, Decided, refusal.partition) if standing else []
    newer = (waiver for waiver in later if waiver.generation == refusal.generation and waiver in standing)
    if granted := [waiver.id for waiver in newer if waiver.rule in blocking]:
        changes["a waiver was granted"] = granted
    if is_delivery(refusal.partition) and (rollback := _rollback_since(store, contract, refusal, blocking)):
        changes["another delivery was rolled back"] = rollback.release
    if refusal.held_by:
        return changes | _changes_among_holders(store, dataset, refusal)
    parents = {name for rule in rules_of(contract) if rule.id in blocking for name in rule.check.datasets()} - {dataset}
    audited = ledger.last(dataset, Audited, subject=refusal.attempt) if parents else None
    if evidence := attempts.find_evidence(store, dataset, audited):
        for name in sorted(parents):
            if (release := ledger.release(name)) != evidence.basis.get(name):
                changes[f"{name} has a new release"] = release
    return changes


def _changes_among_holders(store: Store, dataset: str, held: Decided) -> dict[str, object]:
    """What frees a held member without a run of the one that holds it, which would decide on both."""
    changes: dict[str, object] = {}
    siblings = groups.siblings(store, dataset)
    for name in held.held_by:
        rollback = store.ledger.last(name, RolledBack, partition=held.partition)
        if name not in siblings:
            changes[f"{name} has left the group"] = name
        elif rollback and rollback.at > held.at:
            changes[f"{name} was rolled back"] = rollback.release
    return changes


def _rollback_since(store: Store, contract: Contract, refusal: Decided, blocking: set[str]) -> RolledBack | None:
    """The last rollback, if it may have taken out what the refused delivery clashed with."""
    if all(rule.check.scope in ("row", "file") for rule in rules_of(contract) if rule.id in blocking):
        return None
    rollback = store.ledger.last(contract.dataset, RolledBack)
    return rollback if rollback and rollback.at > refusal.at else None
