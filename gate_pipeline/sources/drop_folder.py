"""The source `source.path`: files that a producer drops in a folder or a bucket."""

from pathlib import Path

from gate_pipeline.contract.locations import source_template
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import partitioning_of
from gate_pipeline.errors import MissingDelivery, UsageError
from gate_pipeline.files.digests import digest
from gate_pipeline.files.listing import display_path
from gate_pipeline.files.stamps import stamp
from gate_pipeline.intake.delivery import Delivery
from gate_pipeline.sources import paths
from gate_pipeline.sources.source import Arrival, Fetched, Source
from gate_pipeline.store import landings

# A control file comes last. After this many settling times without it, the run says that it is missing.
_CONTROL_WAITS = 10


class DropSource(Source):
    @staticmethod
    def address(contract: Contract) -> str:
        return contract.source.path or ""

    def partitions(self) -> list[str]:
        return [partition.key for partition in paths.partitions_at_source(self.contract, self.store.now())]

    def has_new(self, partition: str) -> bool:
        try:
            delivery = self._find(partition)
            return not landings.match_delivery(
                self.store, self.contract, partition, delivery, "source", trust_stamps=True
            )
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
        if quiet_seconds < settle_seconds and not self.contract.source.ready:
            landed = self._is_landed(partition, delivery)
            return None if landed else Arrival("settling", "its files are still arriving", "")
        if not self.has_new(partition):
            return None
        return Arrival("files", "new files", digest([stamp(path, status) for path, status in statuses.items()]))

    def fetch(self, partition: str, scratch: Path) -> Fetched | None:
        try:
            return Fetched(self._find(partition))
        except MissingDelivery as cause:
            self.require_retained_landing(partition, cause)
            return None

    def why_empty(self) -> str:
        template = source_template(self.contract, "path")
        return f"no files at {display_path(paths.source_location(self.contract, template, None))}"

    def _find(self, partition: str) -> Delivery:
        return paths.find_delivery(self.contract, partitioning_of(self.contract).find(partition))

    def _is_landed(self, partition: str, delivery: Delivery) -> bool:
        try:
            match = landings.match_delivery(self.store, self.contract, partition, delivery, "source", trust_stamps=True)
        except FileNotFoundError:
            return False
        return match is not None and not match.lost
