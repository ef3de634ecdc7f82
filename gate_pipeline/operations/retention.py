"""Clean-up: apply `retention`, and sweep what crashes left behind."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from pathlib import Path
from typing import Literal

from gate_pipeline.common.model import Model
from gate_pipeline.contract.model import Retention
from gate_pipeline.errors import GateError, translate_os_errors
from gate_pipeline.files import folders
from gate_pipeline.files.listing import files_below, list_entries
from gate_pipeline.files.locations import Location, relative
from gate_pipeline.gate import Gate
from gate_pipeline.intake.text_search import Phrases
from gate_pipeline.ledger.integrity import broken_links, wrong_indexes
from gate_pipeline.operations.arguments import require_active_contract
from gate_pipeline.operations.failures import for_each_dataset
from gate_pipeline.operations.pins import RETENTION_LOCK, Pins, with_successors
from gate_pipeline.records.events import Audited, Built, Decided, Landed, Received, Released
from gate_pipeline.records.upkeep_events import Compacted, Removed, raw_files, removed_ids
from gate_pipeline.serving.registry import external_targets, targets_of
from gate_pipeline.serving.sync import require_not_ahead, sync
from gate_pipeline.serving.target import READERS_GRACE
from gate_pipeline.store import attempts, compactions, erasures, groups
from gate_pipeline.store.key_index.cleanup import IndexCleanup
from gate_pipeline.store.masking import holds_value
from gate_pipeline.store.raw_search import redact_new_files
from gate_pipeline.store.store import Store

#: For a run that has written a file and not yet told the ledger.
WRITERS_GRACE = timedelta(days=1)

Kind = Literal["generation", "raw", "samples", "replaced copy", "key index", "leftover"]


class Removal(Model):
    dataset: str
    kind: Kind
    #: Relative to the store. A file of an Iceberg table begins with the label of its target.
    path: str
    bytes: int


@translate_os_errors()
def gc(gate: Gate, dataset: str | None = None, *, dry_run: bool = False) -> list[Removal]:
    """Remove what the active contract's `retention` no longer keeps. With `dry_run`, only say what that is."""
    store, ledger = gate.store, gate.store.ledger
    names = [require_active_contract(gate, dataset).dataset] if dataset else ledger.datasets()
    if not names:
        return []
    with ledger.lock(RETENTION_LOCK):
        pins = Pins(store)

        def clean(name: str) -> list[Removal]:
            with groups.locked(store, name):
                return _clean_dataset(store, name, pins, dry_run)

        removed = for_each_dataset(names, clean, "Clean-up")
    return list({removal.path: removal for removals in removed for removal in removals}.values())


def remove_replaced_tables(store: Store, dataset: str) -> None:
    """At most hourly, remove the merged tables that are due. Each is as large as the dataset, so a day is too long."""
    ledger = store.ledger
    last = ledger.last(dataset, Removed) or ledger.last(dataset, Released, subject="1")
    if last and store.now() - last.at > READERS_GRACE:
        # The release is made by now, and `gate gc` reports whatever stops this.
        with suppress(GateError), translate_os_errors(), ledger.lock(RETENTION_LOCK), ledger.lock(dataset):
            _clean_dataset(store, dataset, Pins(store), dry_run=False, only_tables=True)


def remove_erased(store: Store, dataset: str, phrases: Phrases) -> None:
    """Remove, at once and whatever pins say, all in the restricted store that an erasure has superseded."""
    plan = _Plan(store, dataset, Pins(store))
    plan.remove([*plan.erased(), *plan.possibly_erased(phrases), *plan.samples_with(phrases)])


def remove_samples(store: Store, dataset: str, phrases: Phrases) -> None:
    """Remove the samples that hold an erased value, from a dataset whose rules have read it."""
    plan = _Plan(store, dataset, Pins(store))
    plan.remove(list(plan.samples_with(phrases)))


def require_sound_ledger(store: Store, dataset: str) -> None:
    """A ledger that is edited, or older than the store, does not know what is needed."""
    if damage := next(broken_links(store.ledger, dataset), None) or next(wrong_indexes(store.ledger, dataset), None):
        raise GateError(f"{damage}. See: gate verify {dataset}")
    require_not_ahead(store, dataset)


def _clean_dataset(store: Store, dataset: str, pins: Pins, dry_run: bool, only_tables: bool = False) -> list[Removal]:
    require_sound_ledger(store, dataset)
    if not (dry_run or only_tables):
        redact_new_files(store, dataset)
    plan = _Plan(store, dataset, pins)
    if only_tables:
        removals = [*filter(plan.is_table, plan.expired())]
    else:
        removals = [*dict.fromkeys([*plan.expired(), *plan.erased(), *plan.leftovers()])]
    index = IndexCleanup(store, dataset)
    if not dry_run:
        plan.remove(removals)
        sync(store, dataset)  # Only now, since it may need the space that was just freed.
    copies = list(plan.replaced_copies())
    indexes = list(plan.index_files(index))
    if not dry_run:
        _delete(store, copies)
        for removal in indexes:
            index.salvage(store.root / removal.path)
        _delete(store, indexes)
    return [*removals, *copies, *indexes, *_clean_targets(store, dataset, dry_run)]


def _clean_targets(store: Store, dataset: str, dry_run: bool) -> list[Removal]:
    """Clean up each target of `serve_to`. One that fails stops no other."""
    removals, failures = [], []
    for target in external_targets(store, dataset):
        try:
            for name, size in target.clean_up(dry_run).items():
                removals.append(
                    Removal(dataset=dataset, kind="replaced copy", path=f"{target.label}/{name}", bytes=size)
                )
        except GateError as error:
            failures.append(f"{target.label}: {error}")
    if failures:
        raise GateError("\n".join(failures))
    return removals


def _id(path: Location) -> str:
    """The name by which the ledger knows a restricted file."""
    return path.name.partition(".")[0]


def _delete(store: Store, removals: list[Removal]) -> None:
    for removal in removals:
        folders.uninstall(store.root / removal.path)


class _Plan:
    """What may go from one dataset. Make it, and act on it, under the dataset's lock."""

    def __init__(self, store: Store, dataset: str, pins: Pins) -> None:
        ledger, active = store.ledger, store.ledger.active_contract(dataset)
        self._store, self._dataset, self._now = store, dataset, store.now()
        # The active contract's, so that an edit that nobody approved deletes nothing.
        self._retention = active.retention if active else Retention()
        self._events = [entry.event for entry in ledger.history(dataset)]
        self._history = [p for event in self._events if isinstance(event, Released) for p in event.pointers]
        self._needed = pins.needed(dataset, self._history)
        self._built = {event.generation: event for event in self._events if isinstance(event, Built)}
        self._compacted = [event.generation for event in self._events if isinstance(event, Compacted)]
        self._audits = [event for event in self._events if isinstance(event, Audited)]
        self._remainders = erasures.Remainders(store, dataset)
        self._raw = {file.sha256 for file in raw_files(self._events)} | self._remainders.digests
        self._gone = removed_ids(self._events)

    def remove(self, removals: list[Removal]) -> None:
        """Record what goes, and then delete it."""

        def ids(kind: Kind) -> tuple[str, ...]:
            names = (_id(Path(removal.path)) for removal in removals if removal.kind == kind)
            return tuple(name for name in dict.fromkeys(names) if name not in self._gone)

        event = Removed(at=self._store.now(), generations=ids("generation"), raw=ids("raw"), samples=ids("samples"))
        if event.generations or event.raw or event.samples:
            self._store.ledger.append(self._dataset, event)
        _delete(self._store, removals)

    def expired(self) -> Iterator[Removal]:
        kept = self._kept_generations()
        unkept = [name for name in self._built if name not in kept]
        audits = [audit for audit in self._audits if audit.generation not in kept]
        return self._pending([*unkept, *self._ended_compactions()], self._raw - self._kept_raw(kept), audits)

    def erased(self) -> Iterator[Removal]:
        """The generations that an erasure has barred, with their samples, and the raw files that it has replaced."""
        store, dataset, remainders = self._store, self._dataset, self._remainders
        if not erasures.count(store, dataset):
            return iter(())
        served = {pointer.generation for pointer in store.ledger.pointers(dataset)}
        barred = erasures.barred_generations(store, dataset) - served
        files = raw_files(self._events)
        replaced = {file.sha256 for file in files if remainders.recorded(file)} | remainders.digests
        audits = [audit for audit in self._audits if audit.generation in barred]
        return self._pending(sorted(barred), replaced - set(map(remainders.stored, files)), audits)

    def possibly_erased(self, phrases: Phrases) -> Iterator[Removal]:
        """What else may hold an erased value: all that is derived and not needed, and what crashes have left."""
        store, dataset = self._store, self._dataset
        # A pinned table that held a value is barred, and goes as such.
        tables = [name for name, built in self._built.items() if built.recipe and name not in self._needed]
        yield from self._pending([*tables, *self._ended_compactions()])
        yield from self._removals("key index", list_entries(store.key_index(dataset)))
        # An audit holds no lock, so evidence that the ledger lacks may be about to be recorded.
        evidence = store.evidence(dataset)
        strays = (path for path in self._strays() if path.parent != evidence or holds_value(path, phrases))
        yield from self._removals("leftover", strays)

    def samples_with(self, phrases: Phrases) -> Iterator[Removal]:
        return self._pending(audits=[each for each in self._audits if holds_value(self._samples(each), phrases)])

    def _samples(self, audit: Audited) -> Location:
        return attempts.samples_file(self._store, self._dataset, audit.attempt)

    def _pending(
        self, generations: Iterable[str] = (), raw: Iterable[str] = (), audits: Iterable[Audited] = ()
    ) -> Iterator[Removal]:
        """Of these generations, raw files and attempts' samples, those that are still to be recorded or deleted."""
        store, dataset = self._store, self._dataset
        due: dict[Kind, list[Location]] = {
            "generation": [store.generations(dataset) / name for name in generations],
            "raw": [store.raw(dataset) / sha256 for sha256 in sorted(raw)],
            "samples": [self._samples(audit) for audit in audits],
        }
        places = (store.generations(dataset), store.raw(dataset), store.evidence(dataset))
        listed = {path for folder in places for path in list_entries(folder)}
        for kind, paths in due.items():
            # What was lost before it was due is recorded too, or verify would miss it for ever.
            pending = (path for path in paths if _id(path) not in self._gone or (path in listed and path.exists()))
            yield from self._removals(kind, pending)

    def _ended_compactions(self) -> list[str]:
        """They hold only rows that their deliveries have too, and nothing reads them."""
        store, dataset, ledger = self._store, self._dataset, self._store.ledger
        standing = compactions.standing(store, dataset, ledger.release(dataset), ledger.served(dataset))
        names = {compaction.generation for compaction in standing}
        return [name for name in self._compacted if name not in names]

    def _kept_generations(self) -> set[str]:
        replaced: dict[str, datetime] = {}
        for pointer, successor in with_successors(self._history):
            if pointer.generation and successor:
                replaced.setdefault(pointer.generation, successor.at)
        last = {e.generation: e for e in self._events if isinstance(e, Built | Audited | Decided)}
        in_flight = self._in_flight()
        waivers = self._store.ledger.waivers(self._dataset)
        # A waiver is given so that the next run publishes.
        waived = {waiver.generation for waiver in waivers if waiver.expires > self._now} - replaced.keys()
        # A run that has built or audited one may yet decide on it, even if a later delivery has landed.
        awaited = {n for n, e in last.items() if not isinstance(e, Decided) and self._now - e.at <= WRITERS_GRACE}
        tables = {name for name, built in self._built.items() if built.recipe}
        kept = self._needed | ((waived | awaited) - tables) | self._recent_tables(tables, replaced)
        for event in self._events:
            if isinstance(event, Built) and event.recipe is None:
                name = event.generation
                days = self._retention.superseded_days if name in replaced else self._retention.quarantine_days
                since = max(last[name].at, replaced.get(name, event.at))
                if (event.partition, event.landing) in in_flight or not self._older(since, days):
                    kept.add(name)
        return kept

    def _recent_tables(self, tables: set[str], replaced: Mapping[str, datetime]) -> set[str]:
        """The merged tables that someone may still be reading or auditing. Any other can be derived again."""
        since_verdict = takewhile(lambda event: not isinstance(event, Decided), reversed(self._events))
        undecided = {event.generation for event in since_verdict if isinstance(event, Built)} - replaced.keys()
        recent = set()
        for name in tables:
            built = self._built[name].at
            grace = WRITERS_GRACE if name in undecided else READERS_GRACE
            if self._now - max(built, replaced.get(name, built)) <= grace:
                recent.add(name)
        return recent

    def is_table(self, removal: Removal) -> bool:
        built = self._built.get(_id(Path(removal.path))) if removal.kind == "generation" else None
        return built is not None and built.recipe is not None

    def _in_flight(self) -> set[tuple[str, int]]:
        """Each partition's latest landing, for as long as nothing was decided on it."""
        latest = {event.partition: event.landing for event in self._events if isinstance(event, Landed)}
        return set(latest.items()) - {(e.partition, e.landing) for e in self._events if isinstance(e, Decided)}

    def _kept_raw(self, kept: set[str]) -> set[str]:
        """The raw files to keep. One may belong to many landings, and stays while any of them does."""
        landings = {name: (event.partition, event.landing) for name, event in self._built.items()}
        were_built = set(landings.values())
        alive = {landings[name] for name in kept} | self._in_flight()
        were_split = {(e.at, e.files) for e in self._events if isinstance(e, Landed) and e.origin == "split"}
        digests: set[str] = set()
        for event in self._events:
            if isinstance(event, Landed):
                landing = (event.partition, event.landing)
                unbuilt = landing not in were_built
                keep = landing in alive or (unbuilt and self._now - event.at <= WRITERS_GRACE)
            elif isinstance(event, Received):
                unbuilt = (event.at, event.files) not in were_split
                keep = self._now - event.at <= WRITERS_GRACE
            else:
                continue
            if keep or (unbuilt and not self._older(event.at, self._retention.quarantine_days)):
                digests.update(map(self._remainders.stored, event.raw))
        return digests

    def _older(self, since: datetime, days: int | None) -> bool:
        return days is not None and self._now - since > max(timedelta(days=days), READERS_GRACE)

    def _strays(self) -> list[Location]:
        store, dataset = self._store, self._dataset
        known = {
            store.raw(dataset): self._raw,
            store.generations(dataset): {*self._built, *self._compacted},
            store.evidence(dataset): {audit.attempt for audit in self._audits},
        }
        return [path for folder, names in known.items() for path in list_entries(folder) if _id(path) not in names]

    def leftovers(self) -> Iterator[Removal]:
        strays = self._strays()
        strays += [path for target in targets_of(self._store, self._dataset) for path in target.unfinished_files()]
        return self._removals("leftover", (path for path in strays if self._idle(path, WRITERS_GRACE)))

    def replaced_copies(self) -> Iterator[Removal]:
        targets = targets_of(self._store, self._dataset)
        replaced = [path for target in targets for path in target.replaced_files(self._now - READERS_GRACE)]
        return self._removals("replaced copy", (path for path in replaced if self._idle(path, READERS_GRACE)))

    def index_files(self, index: IndexCleanup) -> Iterator[Removal]:
        unused = [path for path in index.unused() if self._idle(path, WRITERS_GRACE)]
        return self._removals("key index", [*unused, *(file for file in index.outdated() if file.parent not in unused)])

    def _idle(self, path: Location, grace: timedelta) -> bool:
        try:
            written = max((status.st_mtime for status in folders.statuses(path)), default=self._now.timestamp())
        except FileNotFoundError:  # Its writer is alive, and has just finished with it.
            return False
        return self._now - datetime.fromtimestamp(written, UTC) > grace

    def _removals(self, kind: Kind, paths: Iterable[Location]) -> Iterator[Removal]:
        for path in paths:
            size = sum(file.stat().st_size for file in ([path] if path.is_file() else files_below(path)))
            yield Removal(dataset=self._dataset, kind=kind, path=relative(path, self._store.root), bytes=size)
