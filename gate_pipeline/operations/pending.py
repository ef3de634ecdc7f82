"""The partitions that are worth running now, and why. An unchanged refusal never is."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from gate_pipeline.contract.fingerprints import fingerprint
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.rules import APPROVED, rules_of
from gate_pipeline.files.digests import digest
from gate_pipeline.operations import selection
from gate_pipeline.records.events import Audited, Built, Decided, Landed
from gate_pipeline.sources.registry import source_of
from gate_pipeline.store import attempts
from gate_pipeline.store.active_contract import review
from gate_pipeline.store.store import Store

# Work this recent is probably still going on.
_IN_HAND = timedelta(minutes=5)


@dataclass(frozen=True)
class Wanted:
    partition: str
    kind: Literal["files", "settling", "inputs", "unblocked", "unfinished"]
    why: str
    #: Changes exactly when there is a new reason to run.
    cause: str


def wanted(store: Store, contract: Contract, settle_seconds: float, now: float) -> list[Wanted]:
    """In date order. Those of kind `settling` have files that are still changing, and must wait.

    `now` is on the clock that stamps files.
    """
    found: dict[str, Wanted] = {}
    for each in (
        *_delivered(store, contract, settle_seconds, now),
        *_unfinished(store, contract),
        *_unblocked(store, contract),
    ):
        found.setdefault(each.partition, each)
    return [found[key] for key in sorted(found)]


def _delivered(store: Store, contract: Contract, settle_seconds: float, now: float) -> Iterator[Wanted]:
    source = source_of(store, contract)
    for key in selection.offered(store, contract):
        if arrival := source.poll(key, settle_seconds, now):
            yield Wanted(key, arrival.kind, arrival.why, arrival.cause)


def _unfinished(store: Store, contract: Contract) -> Iterator[Wanted]:
    for key in selection.undecided(store, contract):
        landed = store.ledger.last(contract.dataset, Landed, partition=key)
        judged = store.ledger.last(contract.dataset, Decided, partition=key)
        if landed and judged and judged.landing == landed.landing:
            yield Wanted(key, "unblocked", "the contract changed", fingerprint(contract))
        elif landed and _abandoned(store, contract.dataset):
            yield Wanted(key, "unfinished", "its last run did not finish", str(landed.landing))
    if pointer := selection.left_behind(store, contract):
        yield Wanted(pointer.partition, "unblocked", "the contract changed", fingerprint(contract))


def _abandoned(store: Store, dataset: str) -> bool:
    """An atomic range decides nothing until it has built and audited every partition, however long that takes."""
    steps = (store.ledger.last(dataset, kind) for kind in (Landed, Built, Audited))
    return all(step is None or store.now() - step.at > _IN_HAND for step in steps)


def _unblocked(store: Store, contract: Contract) -> Iterator[Wanted]:
    for key, refusal in selection.refusals(store, contract).items():
        if changes := _changes(store, contract, refusal):
            yield Wanted(key, "unblocked", next(iter(changes)), digest([refusal.generation, changes]))
        elif any(fault.blocking and fault.transient for fault in refusal.faults):
            yield Wanted(key, "unfinished", "a rule could not finish", refusal.generation)


def _changes(store: Store, contract: Contract, refusal: Decided) -> dict[str, object]:
    """What has happened since a refusal that could turn it, by how a person would say it."""
    ledger, dataset = store.ledger, contract.dataset
    changes: dict[str, object] = {}
    if refusal.contract != fingerprint(contract):
        changes["the contract changed"] = fingerprint(contract)
    blocking = {fault.id for fault in refusal.faults if fault.blocking}
    if APPROVED in blocking and not (found := review(store, contract)).awaited:
        why = "the change was approved" if found.approval else "the contract needs no approval now"
        changes[why] = found.approval and found.approval.id
    if granted := [
        waiver.id
        for waiver in ledger.waivers(dataset, partition=refusal.partition)
        if waiver.generation == refusal.generation and waiver.rule in blocking and refusal.at <= waiver.at
    ]:
        changes["a waiver was granted"] = granted
    parents = {name for rule in rules_of(contract) if rule.id in blocking for name in rule.check.datasets()} - {dataset}
    if parents and (
        evidence := attempts.find_evidence(store, dataset, ledger.last(dataset, Audited, subject=refusal.attempt))
    ):
        for name in sorted(parents):
            if (release := ledger.release(name)) != evidence.basis.get(name):
                changes[f"{name} has a new release"] = release
    return changes
