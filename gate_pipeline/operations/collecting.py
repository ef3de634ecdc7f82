"""Clean-up: apply `retention`, and sweep what crashes left behind."""

import secrets
import shutil
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from gate_pipeline.contract.model import Retention
from gate_pipeline.contract.scalars import Model
from gate_pipeline.files.durable import SCRATCH_PREFIX
from gate_pipeline.gate import Gate
from gate_pipeline.ledger import attempts
from gate_pipeline.ledger.events import Audited, Built, Decided, Landed, Received, Released
from gate_pipeline.ledger.store import Store, faults
from gate_pipeline.ledger.upkeep import Removed
from gate_pipeline.operations.pinning import RETENTION_LOCK, Pins, tenures
from gate_pipeline.operations.showing import recorded_contract
from gate_pipeline.serving import inventory
from gate_pipeline.serving.sync import sync

#: For a reader or an audit that began just before a release.
READERS_GRACE = timedelta(hours=1)
#: For a run that has written a file and not yet told the ledger.
WRITERS_GRACE = timedelta(days=1)


class Removal(Model):
    dataset: str
    kind: Literal["generation", "raw", "samples", "replaced copy", "leftover"]
    #: Relative to the store.
    path: str
    bytes: int


@faults()
def gc(gate: Gate, dataset: str | None = None, *, dry_run: bool = False) -> list[Removal]:
    """Remove what the active contract's `retention` no longer keeps. With `dry_run`, only say what that is."""
    store, ledger, removals = gate.store, gate.store.ledger, list[Removal]()
    names = [recorded_contract(gate, dataset).dataset] if dataset else ledger.datasets()
    if not names:
        return []
    with ledger.lock(RETENTION_LOCK):
        pins = Pins(store)
        for name in names:
            with ledger.lock(name):
                if not dry_run:
                    sync(store, name)
                plan = _Plan(store, name, pins)
                found = [*plan.expired(), *plan.swept()]
                if not dry_run:
                    _remove(store, name, found)
                removals += found
    return removals


def _remove(store: Store, dataset: str, found: list[Removal]) -> None:
    def named(kind: str) -> tuple[str, ...]:
        return tuple(Path(each.path).name.partition(".")[0] for each in found if each.kind == kind)

    event = Removed(at=store.now(), generations=named("generation"), raw=named("raw"), samples=named("samples"))
    if event.generations or event.raw or event.samples:
        store.ledger.append(dataset, event)
    for each in found:
        path = store.root / each.path
        if path.is_dir():
            # Renamed first, so that a generation is whole or gone.
            shutil.rmtree(path.rename(path.with_name(f"{SCRATCH_PREFIX}{secrets.token_hex(8)}")))
        else:
            path.unlink(missing_ok=True)


class _Plan:
    """What may go from one dataset. Make it, and act on it, under the dataset's lock."""

    def __init__(self, store: Store, dataset: str, pins: Pins) -> None:
        ledger, active = store.ledger, store.ledger.active(dataset)
        self._store, self._dataset, self._now = store, dataset, store.now()
        # The active contract's, so that an edit that nobody approved deletes nothing.
        self._retention = ledger.contract(dataset, active).retention if active else Retention()
        self._events = [entry.event for entry in ledger.history(dataset)]
        self._history = [p for event in self._events if isinstance(event, Released) for p in event.pointers]
        self._needed = pins.needed(dataset, self._history)

    def expired(self) -> Iterator[Removal]:
        store, dataset, kept = self._store, self._dataset, self._kept_generations()
        built = {event.generation: event for event in self._events if isinstance(event, Built)}
        raw = self._kept_raw(built, kept)
        yield from self._present(
            "generation", (store.generations(dataset) / name for name in built if name not in kept)
        )
        yield from self._present("raw", (store.raw(dataset) / sha for sha in sorted(self._known_raw() - raw)))
        gone = (e.attempt for e in self._events if isinstance(e, Audited) and e.generation not in kept)
        yield from self._present("samples", (attempts.samples_file(store, dataset, attempt) for attempt in gone))

    def _kept_generations(self) -> set[str]:
        replaced: dict[str, datetime] = {}
        for pointer, successor in tenures(self._history):
            if pointer.generation and successor:
                replaced.setdefault(pointer.generation, successor.at)
        touched = {e.generation: e.at for e in self._events if isinstance(e, Built | Audited | Decided)}
        in_flight = self._in_flight()
        kept = set(self._needed)
        for event in self._events:
            if isinstance(event, Built):
                name = event.generation
                days = self._retention.superseded_days if name in replaced else self._retention.quarantine_days
                since = max(touched[name], replaced.get(name, event.at))
                if (event.partition, event.landing) in in_flight or not self._older(since, days):
                    kept.add(name)
        return kept

    def _in_flight(self) -> set[tuple[str, int]]:
        """Each partition's latest landing, for as long as nothing was decided on it."""
        latest = {event.partition: event.landing for event in self._events if isinstance(event, Landed)}
        return set(latest.items()) - {(e.partition, e.landing) for e in self._events if isinstance(e, Decided)}

    def _kept_raw(self, built: dict[str, Built], kept: set[str]) -> set[str]:
        """One file may belong to many landings, and stays while any of them does."""
        were_built = {(event.partition, event.landing) for event in built.values()}
        alive = {(built[name].partition, built[name].landing) for name in kept} | self._in_flight()
        found: set[str] = set()
        for event in self._events:
            if isinstance(event, Landed | Received):
                landing = (event.partition, event.landing) if isinstance(event, Landed) else None
                young = not self._older(event.at, self._retention.quarantine_days)
                if landing in alive or (young and landing not in were_built):
                    found.update(_digests(event))
        return found

    def _known_raw(self) -> set[str]:
        return {sha for event in self._events if isinstance(event, Landed | Received) for sha in _digests(event)}

    def _older(self, since: datetime, days: int | None) -> bool:
        return days is not None and self._now - since > max(timedelta(days=days), READERS_GRACE)

    def swept(self) -> Iterator[Removal]:
        store, dataset = self._store, self._dataset
        known = {
            store.raw(dataset): self._known_raw(),
            store.generations(dataset): {event.generation for event in self._events if isinstance(event, Built)},
            store.evidence(dataset): {event.attempt for event in self._events if isinstance(event, Audited)},
        }
        strays = [p for folder, names in known.items() for p in folder.glob("*") if p.name.split(".")[0] not in names]
        replaced, scratch = inventory.unserved(store, dataset)
        yield from self._present("leftover", (path for path in (*strays, *scratch) if self._idle(path, WRITERS_GRACE)))
        yield from self._present("replaced copy", (path for path in replaced if self._idle(path, READERS_GRACE)))

    def _idle(self, path: Path, grace: timedelta) -> bool:
        try:
            written = max(each.lstat().st_mtime for each in (path, *path.rglob("*")))
        except FileNotFoundError:  # Its writer is alive, and has just finished with it.
            return False
        return self._now - datetime.fromtimestamp(written, UTC) > grace

    def _present(self, kind: str, paths: Iterator[Path]) -> Iterator[Removal]:
        for path in filter(Path.exists, paths):
            size = sum(each.stat().st_size for each in (path, *path.rglob("*")) if each.is_file())
            found = {"dataset": self._dataset, "kind": kind, "path": str(path.relative_to(self._store.root))}
            yield Removal.model_validate({**found, "bytes": size})


def _digests(event: Landed | Received) -> list[str]:
    return [file.sha256 for file in (*event.files, event.control) if file]
