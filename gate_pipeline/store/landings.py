"""Landings: the numbered deliveries of a partition, and whether a delivery is one that has landed."""

from dataclasses import dataclass, field
from typing import Literal

from gate_pipeline.contract.model import Contract
from gate_pipeline.files import stamps
from gate_pipeline.files.digests import digest_if_exists
from gate_pipeline.intake.delivery import Delivery
from gate_pipeline.records.events import Landed
from gate_pipeline.store.file_jobs import run_file_jobs
from gate_pipeline.store.store import Store

Origin = Literal["source", "file", "split"]


@dataclass(frozen=True)
class Landing:
    """One numbered delivery of a partition, and the contract under which it is being run."""

    contract: Contract = field(repr=False)
    event: Landed
    #: How long it took to store, or None if it was stored earlier and must be verified before it is read.
    seconds: float | None = field(default=None, repr=False)

    @property
    def partition(self) -> str | None:
        return self.event.partition or None

    @property
    def number(self) -> int:
        return self.event.landing


def last_from_source(store: Store, dataset: str, partition: str) -> Landed | None:
    return next((e for e in store.ledger.find(dataset, Landed, partition=partition) if e.origin == "source"), None)


def is_same_delivery(
    store: Store, contract: Contract, landed: Landed | None, delivery: Delivery, trust_stamps: bool = False
) -> bool:
    """Whether the delivery is that landing, byte for byte. A stamp saves reading a file nobody touched."""
    files = delivery.all_files
    if landed is None:
        return False
    if [(raw.name, raw.bytes) for raw in landed.raw] != [(file.name, file.path.stat().st_size) for file in files]:
        return False
    pairs = [(raw, file.path) for raw, file in zip(landed.raw, files, strict=True)]
    if trust_stamps:
        return all(stamps.looks_unchanged(path, raw.stamp, raw.sha256) for raw, path in pairs)
    unproven = [(raw, path) for raw, path in pairs if not stamps.proves_unchanged(path, raw.stamp)]
    paths = [path for _, path in unproven]
    return run_file_jobs(store, contract, digest_if_exists, paths, paths) == [raw.sha256 for raw, _ in unproven]
