"""The partitions that are worth running now, and why. An unchanged refusal never is."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from gate_pipeline.contract.fingerprints import fingerprint
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import sorted_keys
from gate_pipeline.contract.rules import APPROVAL_RULE_ID, rules_of
from gate_pipeline.files.digests import digest
from gate_pipeline.operations import selection
from gate_pipeline.records.events import Audited, Built, Decided, Landed, Waived
from gate_pipeline.sources.registry import source_of
from gate_pipeline.store import attempts, gaps
from gate_pipeline.store.active_contract import review
from gate_pipeline.store.store import Store

# Work this recent is probably still going on.
_IN_PROGRESS = timedelta(minutes=5)


@dataclass(frozen=True)
class PendingRun:
    partition: str
    kind: Literal["files", "settling", "inputs", "unblocked", "unfinished"]
    why: str
    #: Changes exactly when there is a new reason to run.
    cause: str


def pending_runs(store: Store, contract: Contract, settle_seconds: float, now: float) -> list[PendingRun]:
    """The partitions to run, in date order. Those of kind `settling` must wait: their files are still changing.

    `now` is on the clock that stamps files.
    """
    delivered = _delivered(store, contract, settle_seconds, now)
    first_reason: dict[str, PendingRun] = {}
    for run in (*delivered, *_unfinished(store, contract), *_unblocked(store, contract)):
        first_reason.setdefault(run.partition, run)
    return [first_reason[key] for key in sorted_keys(first_reason)]


def _delivered(store: Store, contract: Contract, settle_seconds: float, now: float) -> Iterator[PendingRun]:
    source = source_of(store, contract)
    for key in selection.available_at_source(store, contract):
        if arrival := source.poll(key, settle_seconds, now):
            yield PendingRun(key, arrival.kind, arrival.why, arrival.cause)


def _unfinished(store: Store, contract: Contract) -> Iterator[PendingRun]:
    for key in selection.undecided(store, contract):
        landed = store.ledger.last(contract.dataset, Landed, partition=key)
        decided = store.ledger.last(contract.dataset, Decided, partition=key)
        if landed and decided and decided.landing == landed.landing:
            yield PendingRun(key, "unblocked", "the contract changed", fingerprint(contract))
        elif landed and _abandoned(store, contract.dataset):
            yield PendingRun(key, "unfinished", "its last run did not finish", str(landed.landing))
    if pointer := selection.next_to_rebuild(store, contract):
        yield PendingRun(pointer.partition, "unblocked", "the contract changed", fingerprint(contract))


def _abandoned(store: Store, dataset: str) -> bool:
    """Whether the whole dataset is idle. An atomic range decides nothing until every partition is audited."""
    steps = (store.ledger.last(dataset, kind) for kind in (Landed, Built, Audited))
    return all(step is None or store.now() - step.at > _IN_PROGRESS for step in steps)


def _unblocked(store: Store, contract: Contract) -> Iterator[PendingRun]:
    for key, refusal in gaps.refusals(store, contract).items():
        if changes := _changes(store, contract, refusal):
            yield PendingRun(key, "unblocked", next(iter(changes)), digest([refusal.generation, changes]))
        elif any(fault.blocking and fault.transient for fault in refusal.faults):
            yield PendingRun(key, "unfinished", "a rule could not finish", refusal.generation)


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
    parents = {name for rule in rules_of(contract) if rule.id in blocking for name in rule.check.datasets()} - {dataset}
    audited = ledger.last(dataset, Audited, subject=refusal.attempt) if parents else None
    if evidence := attempts.find_evidence(store, dataset, audited):
        for name in sorted(parents):
            if (release := ledger.release(name)) != evidence.basis.get(name):
                changes[f"{name} has a new release"] = release
    return changes
