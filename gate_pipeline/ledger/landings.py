"""Keep a delivery's bytes unchanged, by SHA-256, before anything parses them."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from gate_pipeline import progress
from gate_pipeline.build.building import Delivery, Input
from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import GateError, MissingDelivery
from gate_pipeline.files import durable
from gate_pipeline.files.digests import file_digest
from gate_pipeline.files.listing import display_path
from gate_pipeline.files.places import Place, Status
from gate_pipeline.files.s3 import S3Stat
from gate_pipeline.ledger.events import Landed, RawFile, Received
from gate_pipeline.ledger.store import Store
from gate_pipeline.ledger.upkeep import Removed

Origin = Literal["source", "file", "split"]

# File times are coarse: a file written twice within this long may show the same ones.
_QUIET_NS = 2 * 10**9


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


def inputs(delivery: Delivery) -> list[Input]:
    return [*delivery.files, *filter(None, [delivery.control])]


def stamp(path: Place, status: Status | None = None) -> str:
    status = status or path.stat()
    if isinstance(status, S3Stat):
        return f"{status.st_size}:{status.st_mtime}:{status.etag}"
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def last_from_source(store: Store, dataset: str, partition: str) -> Landed | None:
    return next((e for e in store.ledger.find(dataset, Landed, partition=partition) if e.origin == "source"), None)


def holds(landed: Landed | None, delivery: Delivery, trust_stamps: bool = False) -> bool:
    """Whether the delivery is that landing, byte for byte. A stamp saves reading a file nobody touched."""
    files = inputs(delivery)
    if landed is None or [(raw.name, raw.bytes) for raw in landed.raw] != [
        (f.name, f.path.stat().st_size) for f in files
    ]:
        return False
    return all(
        _looks_like(raw, file.path) if trust_stamps else raw.sha256 == file_digest(file.path)
        for raw, file in zip(landed.raw, files, strict=True)
    )


def _telling(status: Status) -> bool:
    """Whether any later write would change its stamp."""
    return isinstance(status, S3Stat) or status.st_ctime_ns < time.time_ns() - _QUIET_NS


def _looks_like(raw: RawFile, path: Place) -> bool:
    status = path.stat()
    if not _telling(status):
        return raw.sha256 == file_digest(path)
    return raw.stamp == stamp(path, status) or raw.sha256 == _digest_at(path, stamp(path, status))


@lru_cache(maxsize=100_000)
def _digest_at(path: Place, stamp: str) -> str:
    """A sensor would otherwise read a file that was merely touched again on every tick."""
    return file_digest(path)


def land(store: Store, contract: Contract, partition: str, delivery: Delivery, origin: Origin, **notes: Any) -> Landing:
    """Land the delivery unless it is not new, and return the partition's latest landing."""
    dataset, started = contract.dataset, time.perf_counter()
    known = _compared(store, dataset, partition, origin)
    with _reading(delivery):
        if known and not _wanted_back(store, dataset, known) and holds(known, delivery):
            return Landing(contract, store.ledger.last(dataset, Landed, partition=partition) or known)
    with kept(store, dataset, delivery) as received:
        return number(store, contract, partition, received, origin, time.perf_counter() - started, **notes)


def _wanted_back(store: Store, dataset: str, known: Landed) -> bool:
    """Whether files of the landing are gone. A stale source must not bring back, run after run, what retention took."""
    absent = {raw.sha256 for raw in known.raw if not (store.raw(dataset) / raw.sha256).exists()}
    if not absent or known == store.ledger.last(dataset, Landed, partition=known.partition):
        return bool(absent)
    return bool(absent.difference(*(each.raw for each in store.ledger.find(dataset, Removed))))


@contextmanager
def _reading(delivery: Delivery) -> Iterator[None]:
    """A file that is renamed or deleted under us is the producer at work, not a fault of the disk."""
    try:
        yield
    except FileNotFoundError:
        for file in inputs(delivery):
            if not file.path.exists():
                raise MissingDelivery(f"{display_path(file.path)} vanished while it was being copied") from None
        raise


@contextmanager
def kept(store: Store, dataset: str, delivery: Delivery) -> Iterator[Received]:
    """Store the bytes, and hold the dataset's lock until the caller has told the ledger of them."""
    store.prepare()
    with ExitStack() as stack:
        copies = [stack.enter_context(durable.scratch(store.raw(dataset))) for _ in inputs(delivery)]
        with _reading(delivery):
            raw = _copy(inputs(delivery), copies)
        with store.ledger.lock(dataset):
            for copy, file in zip(copies, raw, strict=True):
                durable.commit(copy, store.raw(dataset) / file.sha256)
            yield Received(
                at=store.now(),
                files=raw[: len(delivery.files)],
                control=raw[-1] if delivery.control else None,
            )


def number(
    store: Store,
    contract: Contract,
    partition: str,
    received: Received,
    origin: Origin,
    seconds: float,
    **notes: Any,
) -> Landing:
    """Record stored bytes as the partition's next landing, unless they are not new there."""
    dataset, ledger = contract.dataset, store.ledger
    with ledger.transaction():
        known, latest = (
            _compared(store, dataset, partition, origin),
            ledger.last(dataset, Landed, partition=partition),
        )
        following = latest.landing + 1 if latest else 1
        landed = Landed(partition=partition, landing=following, origin=origin, **dict(received), **notes)
        if known and latest and _identity(known.raw) == _identity(landed.raw):
            return Landing(contract, latest, seconds if latest == known else None)
        return Landing(contract, ledger.append(dataset, landed), seconds)


def _compared(store: Store, dataset: str, partition: str, origin: Origin) -> Landed | None:
    """The landing from which a delivery must differ to be new.

    What lies at the source is compared with the last landing from the source, so that a stale file does
    not undo a fix given by hand. What is given by hand is always meant, so it is compared with the latest.
    """
    if origin == "source":
        return last_from_source(store, dataset, partition)
    latest = store.ledger.last(dataset, Landed, partition=partition)
    return latest if latest and (latest.origin == "split") == (origin == "split") else None


def _identity(files: Sequence[RawFile]) -> list[tuple[str, str]]:
    return [(file.name, file.sha256) for file in files]


def _copy(files: list[Input], copies: list[Path]) -> tuple[RawFile, ...]:
    before = [file.path.stat() for file in files]
    telling = list(map(_telling, before))
    with progress.task("Landing", sum(status.st_size for status in before)) as advance:
        digests = [durable.copy(file.path, copy, advance) for file, copy in zip(files, copies, strict=True)]
    raw = []
    for file, copy, status, sha256, tells in zip(files, copies, before, digests, telling, strict=True):
        seen = stamp(file.path, status)
        if stamp(file.path) != seen or copy.stat().st_size != status.st_size:
            raise MissingDelivery(f"{display_path(file.path)} changed while it was being copied, so it is not complete")
        copy.chmod(0o400)
        durable.flush(copy)
        raw.append(
            RawFile(
                name=file.name,
                sha256=sha256,
                bytes=status.st_size,
                stamp=seen if tells else None,
            )
        )
    return tuple(raw)


def stored(store: Store, landing: Landing) -> Delivery:
    """The landing's files in the restricted store, checked against their digests."""
    folder, event = store.raw(landing.contract.dataset), landing.event
    for file in event.raw if landing.seconds is None else ():
        path = folder / file.sha256
        if not path.exists() or file_digest(path) != file.sha256:
            copy = f"The stored copy of {file.name} (landing {event.landing})"
            if path.exists():
                raise GateError(f"{copy} has changed. Delete {path} and deliver it again.")
            expired = any(file.sha256 in each.raw for each in store.ledger.find(landing.contract.dataset, Removed))
            raise GateError(f"{copy} is gone{': retention removed it' * expired}. Deliver it again.")
    return delivery_of(store, landing.contract.dataset, event)


def delivery_of(store: Store, dataset: str, event: Landed | Received) -> Delivery:
    folder = store.raw(dataset)
    control = Input(event.control.name, folder / event.control.sha256) if event.control else None
    return Delivery([Input(file.name, folder / file.sha256) for file in event.files], control)
