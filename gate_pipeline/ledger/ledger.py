"""The append-only, hash-chained record of each dataset, and the indexed queries for its state."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, TypeVar

import sqlalchemy as sa

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.units import is_delivery
from gate_pipeline.files.digests import digest
from gate_pipeline.ledger import migrations, queries
from gate_pipeline.ledger.database import Database, events, pointers
from gate_pipeline.records import erasure_events, upkeep_events  # noqa: F401 (importing registers the kinds)
from gate_pipeline.records.events import KINDS, Activated, Event, Pointer, Released, Revoked, Waived, unreadable_event

E = TypeVar("E", bound=Event)


@dataclass(frozen=True)
class Entry:
    number: int
    event: Event
    hash: str


def chain_hash(previous: str, dataset: str, number: int, kind: str, body: str) -> str:
    return digest([previous, dataset, number, kind, body])


def index_columns(event: Event) -> dict[str, Any]:
    return {
        "kind": event.kind,
        "partition": getattr(event, "partition", None),
        "landing": getattr(event, "landing", 0),
        "subject": event.subject(),
    }


class Ledger:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.transaction, self.lock = database.transaction, database.lock
        #: A contract that was active once, by dataset and fingerprint.
        self.contract = cache(self._load_contract)

    def append(self, dataset: str, event: E) -> E:
        with self.transaction() as connection:
            number, previous = self.head(dataset)
            self.require_format(event.format_needed())
            body = event.body()
            link = chain_hash(previous, dataset, number + 1, event.kind, body)
            connection.execute(
                events.insert(),
                {"dataset": dataset, "number": number + 1, "body": body, "hash": link, **index_columns(event)},
            )
            if isinstance(event, Released) and event.pointers:
                connection.execute(pointers.insert(), [pointer_row(dataset, pointer) for pointer in event.pointers])
        return event

    def require_format(self, needed: int) -> None:
        """Call before storing something: from then on, versions that cannot read that format refuse the store."""
        if needed > migrations.oldest_usable_format():
            with self.transaction() as connection:
                migrations.raise_format(connection, needed)

    def head(self, dataset: str) -> tuple[int, str]:
        """The number and hash of the dataset's last event."""
        rows = self.database.read(queries.HEAD, dataset=dataset)
        return (rows[0][0], rows[0][1]) if rows else (0, "")

    def datasets(self) -> list[str]:
        select = sa.select(events.c.dataset).where(events.c.number == 1).order_by(events.c.dataset)
        return [row[0] for row in self.database.read(select)]

    def history(self, dataset: str, after: int = 0) -> Iterator[Entry]:
        select = sa.select(events.c.number, events.c.kind, events.c.body, events.c.hash)
        select = select.where(events.c.dataset == dataset, events.c.number > after).order_by(events.c.number)
        for number, kind, body, link in self.database.read(select):
            if kind not in KINDS:
                raise unreadable_event(kind)
            yield Entry(number, KINDS[kind].from_body(body), link)

    def find(self, dataset: str, kind: type[E], limit: int | None = None, **where: str | int) -> list[E]:
        """Events of one kind, newest first. `where` takes partition, landing and subject."""
        rows = self.database.read(queries.select_events(tuple(where), limit), dataset=dataset, kind=kind.kind, **where)
        return [kind.from_body(row[0]) for row in rows]

    def last(self, dataset: str, kind: type[E], **where: str | int) -> E | None:
        return next(iter(self.find(dataset, kind, 1, **where)), None)

    def after_last(self, dataset: str, kind: type[E], mark: type[Event], partition: str | None = None) -> list[E]:
        """The events of one kind that follow the last of another, in the dataset or one partition, newest first."""
        of_dataset = events.c.dataset == dataset
        if partition is not None:
            of_dataset &= events.c.partition == partition
        last = sa.select(sa.func.coalesce(sa.func.max(events.c.number), 0)).where(
            of_dataset, events.c.kind == mark.kind
        )
        later = events.c.number > last.correlate(None).scalar_subquery()
        select = sa.select(events.c.body).where(of_dataset, events.c.kind == kind.kind, later)
        return [kind.from_body(row[0]) for row in self.database.read(select.order_by(events.c.number.desc()))]

    def last_by_partition(self, dataset: str, kind: type[E], open_only: bool = False) -> dict[str, E]:
        """Each unit's last event of a kind. `open_only` leaves out the units whose latest landing was published."""
        newest = (events.c.landing.desc(), events.c.number.desc())
        rank = sa.func.row_number().over(partition_by=events.c.partition, order_by=newest).label("place")
        ranked = sa.select(events.c.number, rank).where(events.c.dataset == dataset, events.c.kind == kind.kind)
        if open_only:
            ranked = ranked.where(events.c.partition.in_(queries.open_units(dataset)))
        inner = ranked.subquery()
        numbers = sa.select(inner.c.number).where(inner.c.place == 1)
        select = sa.select(events.c.partition, events.c.body)
        rows = self.database.read(select.where(events.c.dataset == dataset, events.c.number.in_(numbers)))
        return {partition: kind.from_body(body) for partition, body in sorted(map(tuple, rows))}

    def hashes(self, dataset: str, kind: type[Event]) -> dict[str, str]:
        """The chain hash of each subject's last event of one kind. No event is parsed."""
        return dict(self.database.read(queries.HASHES, dataset=dataset, kind=kind.kind))

    def first_hash(self, dataset: str) -> str:
        """The chain hash of the dataset's first event, which tells its history from any other ledger's."""
        return next((row[0] for row in self.database.read(queries.FIRST_HASH, dataset=dataset)), "")

    def release_hash(self, dataset: str, release: int) -> str:
        """The chain hash of a release's event. Empty if there is no such release."""
        rows = self.database.read(queries.HASH_OF_SUBJECT, dataset=dataset, kind=Released.kind, subject=str(release))
        return next((row[0] for row in rows), "")

    def dataset_of(self, kind: type[Event], subject: str) -> str | None:
        return next(iter(self.datasets_with(kind, subject)), None)

    def datasets_with(self, kind: type[Event], subject: str) -> list[str]:
        select = sa.select(events.c.dataset).where(events.c.subject == subject, events.c.kind == kind.kind)
        return sorted({row[0] for row in self.database.read(select)})

    def _load_contract(self, dataset: str, fingerprint: str) -> Contract:
        activated = self.last(dataset, Activated, subject=fingerprint)
        assert activated
        return activated.contract.load()

    def active(self, dataset: str) -> str | None:
        """The fingerprint of the active contract."""
        return self._last_subject(dataset, Activated)

    def active_contract(self, dataset: str) -> Contract | None:
        active = self.active(dataset)
        return self.contract(dataset, active) if active else None

    def release(self, dataset: str) -> int:
        """The number of the dataset's last release; 0 if it has had none."""
        return int(self._last_subject(dataset, Released) or 0)

    def _last_subject(self, dataset: str, kind: type[Event]) -> str | None:
        return next((row[0] for row in self.database.read(queries.LAST_SUBJECT, dataset=dataset, kind=kind.kind)), None)

    def released_contract(self, dataset: str, release: int | None = None) -> Contract | None:
        """The contract that shapes the served table as of a release, by default the last."""
        released = self.last(dataset, Released, subject=str(self.release(dataset) if release is None else release))
        return self.contract(dataset, released.contract) if released else None

    def pointers(self, dataset: str) -> list[Pointer]:
        """What each partition points to, newest partition first."""
        return self._pointers(dataset, current=True)

    def pointer(self, dataset: str, partition: str, as_of: int | None = None) -> Pointer | None:
        return next(iter(self._pointers(dataset, current=True, as_of=as_of, partition=partition)), None)

    def served(
        self, dataset: str, as_of: int | None = None, before: str | None = None, limit: int | None = None
    ) -> list[Pointer]:
        """The pointers to what readers get after a release (by default the last), newest partition first."""
        found = self._pointers(dataset, limit, current=True, serving=True, as_of=as_of, before=before or None)
        if limit and any(pointer.merged for pointer in found):
            return self.served(dataset, as_of, before)[:limit]
        return [pointer for pointer in found if not pointer.merged]

    def deliveries(self, dataset: str, as_of: int | None = None) -> list[Pointer]:
        """The deliveries that are in the table after a release, merged or not, by name."""
        found = self._pointers(dataset, current=True, serving=True, as_of=as_of)
        return [pointer for pointer in reversed(found) if is_delivery(pointer.partition)]

    def delivered(self, dataset: str, as_of: int | None = None) -> list[Pointer]:
        """Like `served`, but with a merged table's deliveries in its place."""
        found = self._pointers(dataset, current=True, serving=True, as_of=as_of)
        return [pointer for pointer in found if pointer.merged] or found

    def moved_since(self, dataset: str, release: int) -> list[Pointer]:
        return self._pointers(dataset, current=True, since=release)

    def ever_served(
        self,
        dataset: str,
        as_of: int | None = None,
        through: str | None = None,
        limit: int | None = None,
        generation: str | None = None,
        partition: str | None = None,
    ) -> list[Pointer]:
        """Every pointer to a generation, up to a release if one is given, by partition and release, newest first."""
        return self._pointers(
            dataset, limit, serving=True, as_of=as_of, through=through, generation=generation, partition=partition
        )

    def _pointers(
        self,
        dataset: str,
        limit: int | None = None,
        current: bool = False,
        serving: bool = False,
        **where: str | int | None,
    ) -> list[Pointer]:
        given = {name: value for name, value in where.items() if value is not None}
        rows = self.database.read(
            queries.select_pointers(tuple(given), limit, current, serving), dataset=dataset, **given
        )
        return [_parse_pointer(row[0]) for row in rows]

    def pins(self, dataset: str) -> list[upkeep_events.Pinned]:
        """The pins that were not lifted, oldest first."""
        lifted = {pin.id for pin in self.find(dataset, upkeep_events.Unpinned)}
        return [pin for pin in reversed(self.find(dataset, upkeep_events.Pinned)) if pin.id not in lifted]

    def waivers(self, dataset: str, **where: str) -> list[Waived]:
        """The waivers that were not revoked, expired or not."""
        waived = self.find(dataset, Waived, None, **where)
        revoked = {event.id for event in self.find(dataset, Revoked, None, **where)} if waived else set()
        return [waiver for waiver in waived if waiver.id not in revoked]


@lru_cache(maxsize=16_384)
def _parse_pointer(body: str) -> Pointer:
    """Cached, because each day of a range asks for all that is served."""
    return Pointer.model_validate_json(body)


def pointer_row(dataset: str, pointer: Pointer) -> dict[str, Any]:
    listed = pointer.model_dump(include={"partition", "release", "generation"})
    return {"dataset": dataset, "body": pointer.model_dump_json(exclude_defaults=True), **listed}
