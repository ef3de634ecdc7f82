"""The events of rollback, pins, compaction, dead letters, clean-up and repair."""

from collections.abc import Iterable

from gate_pipeline.common.model import added_in
from gate_pipeline.common.text import plural
from gate_pipeline.records.events import Built, Event, Landed, RawFile, Received, Released, by_and_why
from gate_pipeline.records.manifest import WriterSettings


class RolledBack(Event, kind="rolledback", subject="release"):
    """Who asked for a release that went backwards, and why. The release itself is a `released` event."""

    partition: str
    release: int
    #: The generation that was taken out of service, and the one that took its place.
    removed: str | None
    restored: str | None
    owner: str
    reason: str
    #: The member of its release group that the rollback named, if this dataset only went along.
    asked_of: str | None = added_in(2, None)

    def describe(self) -> str:
        move = f"from {self.removed or 'nothing'} to {self.restored or 'nothing'}"
        along = f" along with {self.asked_of}" if self.asked_of else ""
        return f"release {self.release} went {move}{along}, by {self.owner}: {self.reason}"


class Pinned(Event, kind="pinned", subject="id"):
    """Keeps what a release served, and all that replaying it needs, from clean-up."""

    id: str
    release: int
    #: The one partition that is pinned, or None for the whole table.
    only: str | None
    owner: str
    reason: str

    def describe(self) -> str:
        what = f"{self.only} in release {self.release}" if self.only else f"release {self.release}"
        return f"pin {self.id} on {what} by {self.owner}: {self.reason}"


class Unpinned(Event, kind="unpinned", subject="id"):
    id: str
    owner: str | None = None
    reason: str | None = None

    def describe(self) -> str:
        return f"pin {self.id} lifted{by_and_why(self.owner, self.reason)}"


class Compacted(Event, kind="compacted", subject="generation", since=2):
    """A generation whose files were proven to hold the rows that several deliveries have in one partition.

    From `release` on, readers get them in place of those deliveries' files, for as long as none of these has moved.
    """

    generation: str
    release: int
    #: The partition of the table. `partition` would name a unit.
    within: str
    #: The generation of each delivery, and the release that served it.
    members: dict[str, int]
    #: For each of its files, those that it joins, in order, as paths below the folder of generations.
    sources: dict[str, tuple[str, ...]]
    digests: dict[str, str]
    rows: int
    #: The size of the dataset's own file.
    bytes: int
    writer: WriterSettings

    def describe(self) -> str:
        where = f" of {self.within}" if self.within else ""
        joined = f"{plural(self.rows, 'row')}{where} from {plural(len(self.members), 'delivery')}"
        return f"generation {self.generation} joins {joined}"


class DeadLettered(Event, kind="deadlettered", subject="generation", since=2):
    """The broker has acknowledged every message that was set aside from a generation."""

    partition: str
    generation: str
    topic: str
    messages: int

    def describe(self) -> str:
        return f"{plural(self.messages, 'message')} of generation {self.generation} sent to {self.topic}"


class Removed(Event, kind="removed"):
    """Written before the files are deleted, so that nothing is ever gone without a record."""

    generations: tuple[str, ...]
    #: Raw files, by SHA-256.
    raw: tuple[str, ...]
    #: The attempts whose samples went. Their evidence stays.
    samples: tuple[str, ...]

    def describe(self) -> str:
        files = f"{plural(len(self.generations), 'generation')}, {plural(len(self.raw), 'raw file')}"
        return f"{files}, and the samples of {plural(len(self.samples), 'attempt')}"


def raw_files(events: Iterable[Event]) -> list[RawFile]:
    """Every raw file that the events name."""
    return [file for event in events if isinstance(event, Landed | Received) for file in event.raw]


def removed_ids(events: Iterable[Event]) -> set[str]:
    """The generations, raw files and samples that clean-up has removed, and that have not come back since."""
    gone: set[str] = set()
    raw: dict[tuple[str, int], list[str]] = {}
    for event in events:
        if isinstance(event, Removed):
            gone.update(event.generations, event.raw, event.samples)
        elif isinstance(event, Landed | Received):
            digests = [file.sha256 for file in event.raw]
            gone.difference_update(digests)
            if isinstance(event, Landed):
                raw[event.partition, event.landing] = digests
        elif isinstance(event, Built):
            gone.discard(event.generation)
        elif isinstance(event, Released):
            # The same file delivered again is no new landing, but a release proves that it is back.
            for pointer in event.pointers:
                if pointer.generation:
                    gone.difference_update([pointer.generation], raw.get((pointer.partition, pointer.landing), ()))
    return gone


class Repaired(Event, kind="repaired"):
    mended: tuple[str, ...]

    def describe(self) -> str:
        return "; ".join(self.mended[:3]) + ("; …" if len(self.mended) > 3 else "")
