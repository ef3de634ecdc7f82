"""The source `source.path`: files that a producer drops in a folder or a bucket."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import partitioning_of
from gate_pipeline.errors import MissingDelivery, UsageError
from gate_pipeline.files.digests import digest
from gate_pipeline.files.locations import FileStatus, Location
from gate_pipeline.files.stamps import stamp_of
from gate_pipeline.intake.delivery import Delivery
from gate_pipeline.ledger.source_files import source_files
from gate_pipeline.sources import paths
from gate_pipeline.sources.source import POLL_READ_BYTES, Arrival, Fetched, Lead, Source
from gate_pipeline.sources.sweep import Sweep
from gate_pipeline.store import landings

# A control file comes last. After this many settling times without it, the run says that it is missing.
_CONTROL_WAITS = 10


class DropSource(Source):
    @staticmethod
    def address(contract: Contract) -> str:
        return contract.source.path or ""

    def partitions(self) -> list[str]:
        return [partition.key for partition in paths.partitions_at_source(self.contract, self.store.now())]

    def search(self, after: str = "") -> Iterator[Lead[str]]:
        sweep = Sweep(self.contract, self.store.now()) if self.contract.partition else None
        if sweep is None or not sweep.is_possible:
            yield from super().search(after)
            return
        landed = source_files(self.store.ledger, self.contract.dataset)
        # A partition whose files are all of its last landing has at most lost some, which is no delivery.
        for position, new, _, error in sweep.sightings(landed.holds, after):
            for key in new[:-1]:
                yield Lead(after, key)
            after = position
            yield Lead(position, new[-1] if new else None, error)

    def has_new(self, partition: str) -> bool:
        try:
            return self._is_new(partition, self._find(partition))
        except MissingDelivery:
            return False
        except (UsageError, OSError):
            return True  # Running it says what is wrong, and lets the other partitions go on.

    def poll(self, partition: str, settle_seconds: float, now: float) -> Arrival | None:
        try:
            delivery = self._find(partition)
            statuses = {file.path: file.path.stat() for file in delivery.all_files}
        except (MissingDelivery, FileNotFoundError):
            return None
        except (UsageError, OSError) as error:
            return Arrival("files", "its files cannot be listed", digest(str(error)))  # The run says why.
        # Copying can keep a file's old modification time, but never its change time.
        quiet_seconds = now - max(status.st_ctime for status in statuses.values())
        if self.contract.source.control and not delivery.control:
            settle_seconds *= _CONTROL_WAITS
        is_quick = self._unstamped_bytes(partition, statuses) <= POLL_READ_BYTES
        if quiet_seconds < settle_seconds and not self.contract.source.ready:
            landed = is_quick and self._is_landed(partition, delivery)
            return None if landed else Arrival("settling", "its files are still arriving", "")
        if is_quick and not self._is_new(partition, delivery):
            return None
        return Arrival("files", "new files", digest(list(map(stamp_of, statuses.values()))))

    def fetch(self, partition: str, scratch: Path) -> Fetched | None:
        try:
            return Fetched(self._find(partition))
        except MissingDelivery as cause:
            self.require_retained_landing(partition, cause)
            return None

    def why_empty(self) -> str:
        return paths.why_no_files(self.contract, None)

    def _find(self, partition: str) -> Delivery:
        return paths.find_delivery(self.contract, partitioning_of(self.contract).find(partition))

    def _match(self, partition: str, delivery: Delivery) -> landings.Match | None:
        return landings.match_delivery(self.store, self.contract, partition, delivery, "source", trust_stamps=True)

    def _unstamped_bytes(self, partition: str, statuses: Mapping[Location, FileStatus]) -> int:
        """The size of the files that no landing's stamp vouches for."""
        known = landings.comparable(self.store, self.contract.dataset, partition, "source")
        stamps = {file.stamp for landed in known for file in landed.raw}
        return sum(status.st_size for status in statuses.values() if stamp_of(status) not in stamps)

    def _is_new(self, partition: str, delivery: Delivery) -> bool:
        try:
            return not self._match(partition, delivery)
        except OSError:
            return True  # Running it says what is wrong.

    def _is_landed(self, partition: str, delivery: Delivery) -> bool:
        try:
            match = self._match(partition, delivery)
        except FileNotFoundError:
            return False
        return match is not None and not match.lost
