"""Keep a delivery's bytes unchanged, by SHA-256, before anything parses them."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Literal

from gate_pipeline.common import progress
from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import GateError, MissingDelivery
from gate_pipeline.files import durable
from gate_pipeline.files.digests import file_digest, found_digest
from gate_pipeline.files.listing import display_path
from gate_pipeline.files.locations import FileStatus, Location, uncached, with_digests
from gate_pipeline.files.s3.client import Changed
from gate_pipeline.files.s3.objects import S3Path, S3Stat
from gate_pipeline.records.events import Landed, RawFile, Received
from gate_pipeline.records.upkeep_events import Removed
from gate_pipeline.sources.delivery import Delivery, Input
from gate_pipeline.store.file_jobs import PortableProgress, run_file_jobs
from gate_pipeline.store.store import Store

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


def stamp(path: Location, status: FileStatus | None = None) -> str:
    status = status or path.stat()
    if isinstance(status, S3Stat):
        return f"{status.st_size}:{status.st_mtime}:{status.etag}"
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def last_from_source(store: Store, dataset: str, partition: str) -> Landed | None:
    return next((e for e in store.ledger.find(dataset, Landed, partition=partition) if e.origin == "source"), None)


def is_same_delivery(
    store: Store, contract: Contract, landed: Landed | None, delivery: Delivery, trust_stamps: bool = False
) -> bool:
    """Whether the delivery is that landing, byte for byte. A stamp saves reading a file nobody touched."""
    files = inputs(delivery)
    if landed is None or [(raw.name, raw.bytes) for raw in landed.raw] != [
        (f.name, f.path.stat().st_size) for f in files
    ]:
        return False
    pairs = [(raw, file.path) for raw, file in zip(landed.raw, files, strict=True)]
    if trust_stamps:
        return all(_looks_like(*each) for each in pairs)
    # An ETag changes with the bytes, which a local file's times need not.
    unsure = [(raw, path) for raw, path in pairs if isinstance(path, Path) or raw.stamp != stamp(path)]
    paths = [path for _, path in unsure]
    return run_file_jobs(store, contract, found_digest, paths, paths) == [raw.sha256 for raw, _ in unsure]


def _telling(status: FileStatus) -> bool:
    """Whether any later write would change its stamp."""
    return isinstance(status, S3Stat) or status.st_ctime_ns < time.time_ns() - _QUIET_NS


def _looks_like(raw: RawFile, path: Location) -> bool:
    status = path.stat()
    if not _telling(status):
        return raw.sha256 == file_digest(path)
    return raw.stamp == stamp(path, status) or raw.sha256 == _digest_at(path, stamp(path, status))


@lru_cache(maxsize=100_000)
def _digest_at(path: Location, stamp: str) -> str:
    """A sensor would otherwise read a file that was merely touched again on every tick."""
    return file_digest(path)


def land(store: Store, contract: Contract, partition: str, delivery: Delivery, origin: Origin, **notes: Any) -> Landing:
    """Land the delivery unless it is not new, and return the partition's latest landing."""
    dataset, started = contract.dataset, time.perf_counter()
    known = _compared(store, dataset, partition, origin)
    with _reading(delivery):
        if known and not _wanted_back(store, dataset, known) and is_same_delivery(store, contract, known, delivery):
            return Landing(contract, store.ledger.last(dataset, Landed, partition=partition) or known)
    with store_raw(store, contract, delivery) as received:
        return record_landing(store, contract, partition, received, origin, time.perf_counter() - started, **notes)


def _wanted_back(store: Store, dataset: str, known: Landed) -> bool:
    """Whether files of the landing are gone. A stale source must not bring back, run after run, what retention took."""
    absent = {raw.sha256 for raw in known.raw if not (store.raw(dataset) / raw.sha256).is_file()}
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
            if not uncached(file.path).exists():
                raise MissingDelivery(f"{display_path(file.path)} vanished while it was being copied") from None
        raise


@contextmanager
def store_raw(store: Store, contract: Contract, delivery: Delivery) -> Iterator[Received]:
    """Store the bytes, and hold the dataset's lock until the caller has told the ledger of them."""
    store.prepare()
    folder, files = store.raw(contract.dataset), inputs(delivery)
    with ExitStack() as stack:
        # S3 has no rename and needs none: an object appears whole, under the digest of its bytes.
        targets = [
            folder if isinstance(folder, S3Path) else stack.enter_context(durable.scratch(folder)) for _ in files
        ]
        with _reading(delivery):
            raw = _copy(store, contract, files, targets)
        with store.ledger.lock(contract.dataset):
            for file, target, each in zip(files, targets, raw, strict=True):
                if isinstance(target, Path):
                    durable.commit(target, target.with_name(each.sha256))
                elif not (target / each.sha256).is_file():  # Clean-up took it for an expired file with these bytes.
                    with _reading(delivery):
                        if not durable.copy_exact(file.path, target / each.sha256, each.sha256):
                            raise _changed(file)
            yield Received(
                at=store.now(),
                files=raw[: len(delivery.files)],
                control=raw[-1] if delivery.control else None,
            )


def record_landing(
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


def _changed(file: Input) -> MissingDelivery:
    return MissingDelivery(f"{display_path(file.path)} changed while it was being copied, so it is not complete")


def _copy(store: Store, contract: Contract, files: list[Input], targets: Sequence[Location]) -> tuple[RawFile, ...]:
    paths = [file.path for file in files]
    before = [path.stat() for path in paths]
    telling, sizes = list(map(_telling, before)), [status.st_size for status in before]
    with progress.task("Landing", sum(sizes)) as advance:
        jobs = list(zip(paths, targets, sizes, strict=True))
        digests = run_file_jobs(store, contract, partial(_copy_one, PortableProgress(advance)), jobs, paths)
    raw = []
    for file, status, sha256, tells in zip(files, before, digests, telling, strict=True):
        seen = stamp(file.path, status)
        if stamp(uncached(file.path)) != seen or sha256 is None:
            raise _changed(file)
        raw.append(RawFile(name=file.name, sha256=sha256, bytes=status.st_size, stamp=seen if tells else None))
    return tuple(raw)


def _copy_one(advance: PortableProgress, job: tuple[Location, Location, int]) -> str | None:
    """The digest of the copy, or None if the source did not stay as it was."""
    source, target, size = job
    try:
        if isinstance(target, S3Path):
            found = durable.keep_by_digest(source, target)
            advance(size)
            return found
        sha256 = durable.copy(source, target, advance)
    except FileNotFoundError as error:
        if isinstance(error, Changed) or not uncached(source).exists():
            return None
        raise
    target.chmod(0o400)
    durable.flush(target)
    return sha256 if target.stat().st_size == size else None


def verified_delivery(store: Store, landing: Landing) -> Delivery:
    """The landing's files in the restricted store, checked against their digests."""
    folder, event = store.raw(landing.contract.dataset), landing.event
    unsure = event.raw if landing.seconds is None else ()
    digests = run_file_jobs(store, landing.contract, found_digest, [folder / file.sha256 for file in unsure])
    for file, found in zip(unsure, digests, strict=True):
        if found != file.sha256:
            copy = f"The stored copy of {file.name} (landing {event.landing})"
            if found:
                raise GateError(f"{copy} has changed. Delete {folder / file.sha256} and deliver it again.")
            expired = any(file.sha256 in each.raw for each in store.ledger.find(landing.contract.dataset, Removed))
            raise GateError(f"{copy} is gone{': retention removed it' * expired}. Deliver it again.")
    return delivery_of(store, landing.contract.dataset, event)


def delivery_of(store: Store, dataset: str, event: Landed | Received) -> Delivery:
    def input_of(file: RawFile) -> Input:
        return Input(file.name, with_digests(store.raw(dataset) / file.sha256, {"": file.sha256}))

    return Delivery(list(map(input_of, event.files)), input_of(event.control) if event.control else None)
