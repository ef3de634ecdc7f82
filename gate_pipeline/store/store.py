"""Where everything lies in a store, and the ledger that says what it means."""

from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from functools import cache, lru_cache, partial
from pathlib import Path

from gate_pipeline.contract.units import delivery_of
from gate_pipeline.engines.relations import Slice, share_slice
from gate_pipeline.errors import translate_os_errors
from gate_pipeline.files import folders
from gate_pipeline.files.locations import Location, parse_location, with_digests
from gate_pipeline.ledger.database import Database
from gate_pipeline.ledger.ledger import Ledger
from gate_pipeline.ledger.sqlite import Sqlite
from gate_pipeline.records.events import Built, Pointer
from gate_pipeline.records.manifest import Share
from gate_pipeline.settings import LedgerUrl, Settings
from gate_pipeline.store.ledger_binding import LedgerBinding, require_sqlite_fits
from gate_pipeline.store.released_files import ReleasedFiles

Clock = Callable[[], datetime]

#: The id of the Dagster run on whose behalf the gate is working.
current_run: ContextVar[str | None] = ContextVar("current_run", default=None)


class Store:
    def __init__(self, settings: Settings, clock: Clock) -> None:
        self.root: Location = parse_location(settings.store)
        self.restricted, self.serving = self.root / "restricted", self.root / "serving"
        #: The folders that hold every generation.
        self.readable = [self.restricted]
        self.now = clock
        self._binding: LedgerBinding | None = None
        self._digests = cache(self._read_digests)
        self.ledger = Ledger(self._database(settings.ledger))
        #: Cached, because each day of a range asks for all that is served.
        self.slices = lru_cache(maxsize=16_384)(self._slices)

    def _database(self, ledger: Path | LedgerUrl) -> Database:
        if isinstance(ledger, Path):
            return Sqlite(ledger, translate_os_errors()(lambda: require_sqlite_fits(self.root, ledger)))
        from gate_pipeline.ledger.postgres import Postgres

        database = Postgres(ledger, translate_os_errors()(lambda: binding.require()))
        binding: LedgerBinding = LedgerBinding(self.root, ledger, database)
        self._binding = binding
        return database

    def prepare(self) -> None:
        """Call before writing: raw and refused data must never lie in a folder that others can read."""
        self.ledger.head("")  # Opening it refuses a newer format, before anything is touched.
        if self._binding:
            self._binding.bind()
        folders.make_private(self.restricted)

    def follow_move(self) -> None:
        """Tell a ledger that did not move with the store where that is now."""
        if self._binding:
            self._binding.follow()

    def raw(self, dataset: str) -> Location:
        return self.restricted / dataset / "raw"

    def generations(self, dataset: str) -> Location:
        return self.restricted / f"{dataset}/generations"

    def evidence(self, dataset: str) -> Location:
        return self.restricted / dataset / "evidence"

    def key_index(self, dataset: str) -> Location:
        return self.restricted / dataset / "key-index"

    def released(self, dataset: str, pointer: Pointer) -> Location:
        """A released generation's folder in the restricted store: serving is only a copy of it."""
        assert pointer.generation
        generation = pointer.generation
        return with_digests(
            self.generations(dataset) / generation, lambda: self._digests(dataset, generation, pointer.release)
        )

    def _read_digests(self, dataset: str, generation: str, release: int) -> dict[str, str]:
        """`release` only keys the cache: a generation that is not served may be built again with other bytes."""
        built = self.ledger.last(dataset, Built, subject=generation)
        assert built
        return built.digests

    def slice(self, dataset: str, pointer: Pointer) -> Slice:
        """All the rows of a released unit, whichever partitions they lie in."""
        name = delivery_of(pointer.partition)
        if name is None:
            return self.slices(dataset, pointer)[0]
        whole = Share(partition="", rows=pointer.rows, files=tuple(range(pointer.files)))
        return share_slice(self.released(dataset, pointer), whole, pointer.layout, name)

    def _slices(self, dataset: str, pointer: Pointer) -> tuple[Slice, ...]:
        """The rows of a released unit, by partition."""
        generation, name = pointer.generation or "", delivery_of(pointer.partition)
        folder = partial(self.released, dataset, pointer)
        return tuple(
            Slice(share.partition, ReleasedFiles(generation, share.files, folder), pointer.layout, share.rows, name)
            for share in pointer.placed
        )
