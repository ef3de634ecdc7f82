"""Raw files: each delivery's bytes, stored unchanged under their SHA-256 before anything parses them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from gate_pipeline.common import progress
from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import GateError, MissingDelivery, UsageError
from gate_pipeline.files import by_digest, stamps
from gate_pipeline.files.digests import digest_if_exists
from gate_pipeline.files.listing import display_path
from gate_pipeline.files.locations import Location, uncached, with_digests
from gate_pipeline.intake.delivery import Delivery, Input
from gate_pipeline.records.events import Landed, RawFile, Received
from gate_pipeline.records.upkeep_events import Removed
from gate_pipeline.store.erasures import Remainders, erased_keys
from gate_pipeline.store.file_jobs import PortableProgress, run_file_jobs
from gate_pipeline.store.landings import Landing
from gate_pipeline.store.store import Store


@contextmanager
def store_raw(store: Store, contract: Contract, delivery: Delivery) -> Iterator[Received]:
    """Store the bytes, and hold the dataset's lock until the caller has told the ledger of them."""
    store.prepare()
    files = delivery.all_files
    with ExitStack() as stack:
        slots = [stack.enter_context(by_digest.slot(store.raw(contract.dataset))) for _ in files]
        with report_vanished_files(delivery):
            raw = _stage_all(store, contract, files, slots)
        with store.ledger.lock(contract.dataset):
            for file, slot, stored in zip(files, slots, raw, strict=True):
                with report_vanished_files(delivery):
                    if not by_digest.commit(file.path, slot, stored.sha256):
                        raise _changed_error(file)
            control = raw[-1] if delivery.control else None
            yield Received(at=store.now(), files=raw[: len(delivery.files)], control=control)


@contextmanager
def report_vanished_files(delivery: Delivery) -> Iterator[None]:
    """Raise `MissingDelivery` for a file that was renamed or deleted: that is the producer, not a disk fault."""
    try:
        yield
    except FileNotFoundError:
        for file in delivery.all_files:
            if not uncached(file.path).exists():
                raise MissingDelivery(f"{display_path(file.path)} vanished while it was being copied") from None
        raise


def _changed_error(file: Input) -> MissingDelivery:
    return MissingDelivery(f"{display_path(file.path)} changed while it was being copied, so it is not complete")


def _stage_all(store: Store, contract: Contract, files: list[Input], slots: Sequence[Location]) -> tuple[RawFile, ...]:
    paths = [file.path for file in files]
    before = [path.stat() for path in paths]
    reliable = [stamps.is_reliable(status) for status in before]
    sizes = [status.st_size for status in before]
    with progress.task("Landing", sum(sizes)) as advance:
        jobs = list(zip(paths, slots, sizes, strict=True))
        digests = run_file_jobs(store, contract, partial(_stage_one, PortableProgress(advance)), jobs, paths)
    raw = []
    for file, status, sha256, is_reliable in zip(files, before, digests, reliable, strict=True):
        stamp = stamps.stamp_of(status)
        if stamps.stamp_of(uncached(file.path).stat()) != stamp or sha256 is None:
            raise _changed_error(file)
        raw.append(RawFile(name=file.name, sha256=sha256, bytes=status.st_size, stamp=stamp if is_reliable else None))
    return tuple(raw)


def _stage_one(advance: PortableProgress, job: tuple[Location, Location, int]) -> str | None:
    return by_digest.stage(*job, advance)


def missing_digests(store: Store, dataset: str, landed: Landed) -> set[str]:
    """The digests of the landing's files that the store does not hold."""
    stored = Remainders(store, dataset).stored
    return {file.sha256 for file in landed.raw if not (store.raw(dataset) / stored(file)).is_file()}


def is_replaced(store: Store, dataset: str, landed: Landed) -> bool:
    """Whether an erasure has put a remainder in the place of some file of the landing."""
    return any(map(Remainders(store, dataset).recorded, landed.delivered))


def has_raw(store: Store, landing: Landing) -> bool:
    return not missing_digests(store, landing.contract.dataset, landing.event)


def require_raw(store: Store, landing: Landing) -> None:
    if not has_raw(store, landing):
        raise UsageError(f"The files of landing {landing.number} are gone, as retention has it. Deliver them again.")


def verified_delivery(store: Store, landing: Landing) -> Delivery:
    """The landing's stored files, checked against their digests unless this run has just stored them."""
    dataset, event = landing.contract.dataset, landing.event
    folder = store.raw(dataset)
    stored = Remainders(store, dataset).stored
    just_stored = set() if landing.seconds is None else set(event.delivered)
    unchecked = [file for file in event.raw if file not in just_stored or stored(file) != file.sha256]
    digests = run_file_jobs(store, landing.contract, digest_if_exists, [folder / stored(file) for file in unchecked])
    for file, sha256 in zip(unchecked, digests, strict=True):
        if sha256 == stored(file):
            continue
        copy = f"The stored copy of {file.name} (landing {event.landing})"
        if sha256:
            raise GateError(f"{copy} has changed. Delete {folder / stored(file)} and deliver it again.")
        expired = any(stored(file) in removal.raw for removal in store.ledger.find(dataset, Removed))
        cause = ": retention removed it" if expired else ""
        raise GateError(f"{copy} is gone{cause}. Deliver it again.")
    return stored_delivery(store, dataset, event)


def stored_delivery(store: Store, dataset: str, event: Landed | Received) -> Delivery:
    remainders, erased = Remainders(store, dataset), erased_keys(store, dataset)

    def input_of(file: RawFile) -> Input:
        amendments = amendments_of(event, file) if isinstance(event, Landed) else ()
        return replace(stored_input(store.raw(dataset), remainders, file, amendments), erased=erased)

    return Delivery([input_of(file) for file in event.files], input_of(event.control) if event.control else None)


def amendments_of(landed: Landed, file: RawFile) -> tuple[RawFile, ...]:
    return tuple(each.file for each in landed.amendments if each.target == file.sha256)


def stored_input(folder: Location, remainders: Remainders, file: RawFile, amendments: Sequence[RawFile]) -> Input:
    def location_of(each: RawFile) -> Location:
        sha256 = remainders.stored(each)
        return with_digests(folder / sha256, {"": sha256})

    path = location_of(file)
    return Input(file.name, path, tuple(map(location_of, amendments)), is_remainder=path.name != file.sha256)
