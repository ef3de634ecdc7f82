"""The interface of a target. To add one, implement `Target` here in `serving/` and name it in `registry.py`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from gate_pipeline.files.locations import Location
from gate_pipeline.store.store import Store

#: For a reader or an audit that began just before a release.
READERS_GRACE = timedelta(hours=1)


@dataclass(frozen=True)
class Comparison:
    """How a target differs from the ledger's last release."""

    differences: list[str]
    #: How many files were compared with their digests.
    files: int


class Target(ABC):
    """A place where readers get one dataset. It only follows the ledger, and decides nothing.

    Call `catch_up`, `compare` and `repair` under the dataset's lock.
    """

    def __init__(self, store: Store, dataset: str) -> None:
        self.store = store
        self.dataset = dataset

    @abstractmethod
    def shows(self, release: int) -> bool:
        """Whether that is the release which readers see."""

    @abstractmethod
    def catch_up(self) -> None:
        """Move to the ledger's last release in one step, provided that nobody else has moved it. Safe to repeat."""

    @abstractmethod
    def compare(self) -> Comparison:
        """Check all that it serves against the ledger. It changes nothing."""

    @abstractmethod
    def repair(self) -> None:
        """Put right what `compare` finds, as far as the audited files allow."""

    def forget_history(self) -> None:
        """Keep nothing of rows that the last release lacks, whoever may be reading them. Call it after `catch_up`."""
        return

    def copies_of(self, generation: str) -> Iterator[tuple[str, Location]]:
        """Its copies of a generation's files, by name, from which a damaged one can be restored."""
        return iter(())

    def unfinished_files(self) -> list[Location]:
        """Its files in the store that are being written, or whose writer died."""
        return []

    def replaced_files(self, before: datetime) -> list[Location]:
        """Its files in the store that no release serves any more. Those known to be in use after `before` stay out."""
        return []
