"""The deliveries at the source of a dataset in mode append or merge that are new, and whether they have settled."""

from collections.abc import Iterator
from functools import cache

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.units import delivery_unit
from gate_pipeline.files.digests import digest
from gate_pipeline.files.locations import Location
from gate_pipeline.files.stamps import stamp_of
from gate_pipeline.ledger.source_files import source_files
from gate_pipeline.records.events import Landed
from gate_pipeline.sources import deliveries, paths
from gate_pipeline.sources.deliveries import Offer
from gate_pipeline.sources.source import POLL_READ_BYTES, Arrival, Lead
from gate_pipeline.sources.sweep import Sweep
from gate_pipeline.store.store import Store


def search(store: Store, contract: Contract, after: str = "") -> Iterator[Lead[Offer]]:
    """Every delivery that may be new, in short steps, so that a caller can stop and go on later."""
    if not contract.source.path:
        return
    sweep = Sweep(contract, store.now())
    if not sweep.is_possible:
        offers = deliveries.at_source(contract, store.now())
        yield from (Lead(offer.name, offer) for offer in offers if offer.name > after)
        return
    finder = _Finder(store, contract)
    for position, keys, path, error in sweep.sightings(finder.has_landed, after):
        for offer in (offer for key in keys for offer in finder.offers_with(path, key or None)):
            yield Lead(after, offer)
        after = position
        yield Lead(position, None, error)


def poll(store: Store, contract: Contract, offer: Offer, settle_seconds: float, now: float) -> Arrival | None:
    """Why the delivery should run, or wait. None if it is not new. `now` is on the clock that stamps files."""
    try:
        statuses = [file.path.stat() for file in offer.files.all_files] if offer.files else []
    except FileNotFoundError:
        return None
    if not statuses:
        return None
    if is_settling(contract, offer, settle_seconds, now):
        return Arrival("settling", "its files are still arriving", "")
    # Reading a large file that was only touched is left to a run.
    if sum(status.st_size for status in statuses) <= POLL_READ_BYTES and not deliveries.is_new(store, contract, offer):
        return None
    return Arrival("files", "new files", digest(list(map(stamp_of, statuses))))


def is_settling(contract: Contract, offer: Offer, settle_seconds: float, now: float) -> bool:
    if offer.files is None or contract.source.ready:
        return False
    try:
        return any(now - file.path.stat().st_ctime < settle_seconds for file in offer.files.all_files)
    except FileNotFoundError:
        return True


class _Finder:
    """From a path at the source to its delivery."""

    def __init__(self, store: Store, contract: Contract) -> None:
        self._store = store
        self._contract = contract
        self._top = f"{deliveries.fixed_part(contract)}/"
        self._landed = source_files(store.ledger, contract.dataset)
        self._is_whole = cache(self._was_settled_as_partition)
        self._marked = cache(self._marked_files)
        self._offered: set[str] = set()

    def has_landed(self, partition: str, path: str, stamp: str) -> bool:
        holds = self._landed.holds
        name = path.removeprefix(self._top)
        while name:
            if holds(delivery_unit(name), path, stamp):
                return True
            name = name.rpartition("/")[0]  # A marked folder gives its name to all the files in it.
        return holds(partition, path, stamp) and self._is_whole(partition)

    def _was_settled_as_partition(self, partition: str) -> bool:
        """Whether its last landing, from when the mode was replace, was served or rolled back."""
        ledger, dataset = self._store.ledger, self._contract.dataset
        pointer = ledger.pointer(dataset, partition)
        landed = ledger.last(dataset, Landed, partition=partition)
        return bool(pointer and landed and landed.landing <= max(pointer.landing, pointer.barred))

    def offers_with(self, path: str, partition: str | None) -> list[Offer]:
        """The deliveries that have this file, unless they were offered before."""
        if self._contract.source.ready:
            offers = self._marked(partition).get(path, [])
        else:
            offers = [self._file_offer(paths.locate(self._contract, path), partition)]
        new = [offer for offer in offers if offer.name not in self._offered]
        self._offered.update(offer.name for offer in new)
        return new

    def _file_offer(self, file: Location, partition: str | None) -> Offer:
        return deliveries.offer_of(self._contract, deliveries.delivery_name(self._contract, file), partition, [file])

    def _marked_files(self, partition: str | None) -> dict[str, list[Offer]]:
        by_path: dict[str, list[Offer]] = {}
        for offer in deliveries.at_source(self._contract, self._store.now(), partition):
            for file in offer.files.all_files if offer.files else ():
                by_path.setdefault(str(file.path), []).append(offer)
        return by_path
