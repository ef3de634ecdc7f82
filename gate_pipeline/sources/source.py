"""The interface of a source. To add one, implement `Source` in a module here and name it in `registry.py`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Generic, Literal, NamedTuple, TypeVar

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import UNPARTITIONED, is_before
from gate_pipeline.errors import GateError, MissingDelivery
from gate_pipeline.intake.delivery import Delivery
from gate_pipeline.records.events import Landed
from gate_pipeline.store import raw
from gate_pipeline.store.store import Store

T = TypeVar("T")

#: A poll reads files that were touched, to see whether they changed. Above this, that is left to a run.
POLL_READ_BYTES = 128 << 20


@dataclass(frozen=True)
class Cursor:
    """Where a source stood when it was fetched. It is recorded with the landing."""

    query: str | None = None
    #: The release of each dataset that the query read.
    inputs: dict[str, int] = field(default_factory=dict)
    #: How far a feed has been read, in the source's own terms.
    position: dict[str, str] | None = None


@dataclass(frozen=True)
class Fetched:
    delivery: Delivery
    cursor: Cursor = field(default_factory=Cursor)


@dataclass(frozen=True)
class Arrival:
    """Something new at a source. One of the kind `settling` is still being written, and must wait."""

    kind: Literal["files", "settling", "inputs"]
    why: str
    #: Changes exactly when there is a new reason to run.
    cause: str


class Lead(NamedTuple, Generic[T]):
    """One step of a search, which a caller may stop after."""

    #: A search that is given this goes on from here.
    position: str
    #: What may be worth running, if this step found anything.
    found: T | None = None
    #: Why a part of the source could not be searched.
    error: OSError | GateError | None = None


class Source(ABC):
    """Where one dataset's deliveries come from. A source only produces files; `steps/land.py` stores them."""

    #: Whether the gate gets deliveries by itself, rather than being handed them.
    fetches: ClassVar[bool] = True
    #: Whether, in modes append and merge, its deliveries do not exist until `pull` makes them.
    is_pulled: ClassVar[bool] = False
    #: Whether `pull` fetches a refused delivery again, so that retrying a refusal must pull.
    pulls_corrections: ClassVar[bool] = False
    #: Whether `has_new` looks at what the source holds. A database can tell only by running the query.
    sees_changes: ClassVar[bool] = True
    #: Its icon in Dagster.
    dagster_kind: ClassVar[str] = "file"
    #: What to do when it has no delivery, and when its delivery was refused.
    how_to_deliver: ClassVar[str] = "deliver the files"
    how_to_correct: ClassVar[str] = "deliver a corrected file"

    def __init__(self, store: Store, contract: Contract) -> None:
        self.store = store
        self.contract = contract

    @staticmethod
    def address(contract: Contract) -> str:
        """The path or query that the contract gives it."""
        return ""

    def partitions(self) -> list[str]:
        """The keys of a partitioned dataset for which it has anything, in order."""
        return []

    def search(self, after: str = "") -> Iterator[Lead[str]]:
        """Every partition that `has_new` may be true of, in short steps, so that a caller can stop and go on later."""
        for key in self.partitions() if self.contract.partition else [UNPARTITIONED]:
            if not after or is_before(after, key):
                yield Lead(key, key)

    def has_new(self, partition: str) -> bool:
        """Whether it may have something that its last landing did not. It lands nothing."""
        return False

    def poll(self, partition: str, settle_seconds: float, now: float) -> Arrival | None:
        """`has_new` for an unattended run, which must not start too early. `now` is on the clock that stamps files."""
        return None

    def fetch(self, partition: str, scratch: Path) -> Fetched | None:
        """The partition's files, written to `scratch` if need be. None if its latest landing stands.

        Raises `MissingDelivery` if there is nothing to run.
        """
        self.require_retained_landing(partition, MissingDelivery(self.why_empty()))
        return None

    @abstractmethod
    def why_empty(self) -> str:
        """Why it has no partition at all."""

    def pull(self, scratch: Path) -> Iterator[tuple[str, Fetched]]:
        """What is new, as deliveries with their names, written to `scratch`.

        One run at a time pulls, and each delivery has landed before the next is asked for.
        """
        return iter(())

    def poll_feed(self, now: float) -> Arrival | None:
        """Why an unattended run should `pull`, if it should. It lands nothing."""
        return None

    def finish_run(self) -> None:  # noqa: B027
        """Called when a run's deliveries have their verdicts, even if there were none."""

    def record_cursor(self, partition: str, cursor: Cursor) -> None:  # noqa: B027
        """Called after each `fetch` has landed, or has turned out to be a landing that the store already had."""

    def require_retained_landing(self, partition: str, cause: MissingDelivery) -> None:
        """Raise `cause` unless the store still has the files of the partition's latest landing."""
        latest = self.store.ledger.last(self.contract.dataset, Landed, partition=partition)
        if latest is None or raw.missing_digests(self.store, self.contract.dataset, latest):
            raise cause
