"""Where everything lies in a store, and the ledger that says what it means."""

import errno
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import datetime
from functools import lru_cache, wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

from gate_pipeline.engines.relations import Slice
from gate_pipeline.errors import GateError, Interrupted
from gate_pipeline.files.durable import make_folder
from gate_pipeline.files.locations import Location, with_digests
from gate_pipeline.files.s3.objects import S3Path
from gate_pipeline.ledger.database import Database
from gate_pipeline.ledger.ledger import Ledger
from gate_pipeline.ledger.sqlite import Sqlite
from gate_pipeline.records.events import Built, Pointer
from gate_pipeline.records.manifest import data_file
from gate_pipeline.settings import LedgerUrl, Settings
from gate_pipeline.store.identity import StoreIdentity, require_sqlite_fits

Clock = Callable[[], datetime]
Given = ParamSpec("Given")
T = TypeVar("T")

_RESUMPTIONS = 3

#: The id of the Dagster run on whose behalf the gate is working.
current_run: ContextVar[str | None] = ContextVar("current_run", default=None)


class Store:
    def __init__(self, settings: Settings, clock: Clock) -> None:
        self.root: Location = settings.store if isinstance(settings.store, Path) else S3Path.parse(settings.store)
        self.restricted, self.serving, self.now = self.root / "restricted", self.root / "serving", clock
        self._belonging: StoreIdentity | None = None
        self._digests: dict[tuple[str, str, int], dict[str, str]] = {}
        self.ledger = Ledger(self._database(settings.ledger))
        #: Each day of a range asks for all that is served.
        self.slice = lru_cache(maxsize=16_384)(self._slice)

    def _database(self, ledger: Path | LedgerUrl) -> Database:
        if isinstance(ledger, Path):
            return Sqlite(ledger, translate_os_errors()(lambda: require_sqlite_fits(self.root, ledger)))
        from gate_pipeline.ledger.postgres import Postgres

        database = Postgres(ledger, translate_os_errors()(lambda: belonging.require()))
        belonging: StoreIdentity = StoreIdentity(self.root, ledger, database)
        self._belonging = belonging
        return database

    def prepare(self) -> None:
        """Call before writing: raw and refused data must never lie in a folder that others can read."""
        self.ledger.head("")  # Opening it refuses a newer format, before anything is touched.
        if self._belonging:
            self._belonging.bind()
        if isinstance(self.restricted, S3Path):
            return
        mode = make_folder(self.restricted, 0o700).stat().st_mode
        if mode & stat.S_IRWXO:  # Made by hand, or copied without its mode. A grant to a group alone is deliberate.
            self.restricted.chmod(0o700)

    def follow_move(self) -> None:
        """Tell a ledger that did not move with the store where that is now."""
        if self._belonging:
            self._belonging.follow()

    def raw(self, dataset: str) -> Location:
        return self.restricted / dataset / "raw"

    def generations(self, dataset: str) -> Location:
        return self.restricted / dataset / "generations"

    def evidence(self, dataset: str) -> Location:
        return self.restricted / dataset / "evidence"

    def released(self, dataset: str, pointer: Pointer) -> Location:
        """A released generation's folder in the restricted store: serving is only a copy of it."""
        assert pointer.generation
        folder, key = self.generations(dataset) / pointer.generation, (dataset, pointer.generation, pointer.release)
        if isinstance(folder, Path):
            return folder
        if key not in self._digests:
            built = self.ledger.last(dataset, Built, subject=pointer.generation)
            assert built
            self._digests[key] = built.digests
        return with_digests(folder, self._digests[key])

    def _slice(self, dataset: str, pointer: Pointer) -> Slice:
        folder = self.released(dataset, pointer)
        files = tuple(folder / data_file(number) for number in range(pointer.files))
        return Slice(pointer.partition, files, pointer.layout, pointer.rows)


_REMEDIES = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "Free some space, then run again."),
    errno.EROFS: "Make the store writable, then run again.",
}


@contextmanager
def translate_os_errors() -> Iterator[None]:
    """Turn a failure of the disk into an error that says so."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        remedy = _REMEDIES.get(error.errno or 0, "Fix that, then run again.")
        raise GateError(f"{error.strerror or error}{place}. {remedy}") from error


def retry_if_interrupted(step: Callable[Given, T]) -> Callable[Given, T]:
    """Start a step again when a broken connection has cost it a transaction or a lock."""

    @wraps(step)
    def patient(*arguments: Given.args, **named: Given.kwargs) -> T:
        for _ in range(_RESUMPTIONS):
            with suppress(Interrupted):
                return step(*arguments, **named)
        return step(*arguments, **named)

    return patient
