"""Where everything lies in a store, and the ledger that says what it means."""

import errno
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from pathlib import Path

from gate_pipeline.audit.manifest import data_file
from gate_pipeline.audit.relations import Slice
from gate_pipeline.errors import GateError
from gate_pipeline.files.durable import make_folder
from gate_pipeline.ledger.database import Database
from gate_pipeline.ledger.events import Pointer
from gate_pipeline.ledger.ledger import Ledger
from gate_pipeline.settings import Settings

Clock = Callable[[], datetime]

#: The id of the Dagster run on whose behalf the gate is working.
current_run: ContextVar[str | None] = ContextVar("current_run", default=None)


class Store:
    def __init__(self, settings: Settings, clock: Clock) -> None:
        self.root, self.now = settings.store, clock
        self.restricted, self.serving = self.root / "restricted", self.root / "serving"
        self.ledger = Ledger(Database(settings.ledger))

    def prepare(self) -> None:
        """Call before writing: raw and refused data must never lie in a folder that others can read."""
        self.ledger.head("")  # Opening it refuses a newer format, before anything is touched.
        mode = make_folder(self.restricted, 0o700).stat().st_mode
        if mode & stat.S_IRWXO:  # Made by hand, or copied without its mode. A grant to a group alone is deliberate.
            self.restricted.chmod(0o700)

    def raw(self, dataset: str) -> Path:
        return self.restricted / dataset / "raw"

    def generations(self, dataset: str) -> Path:
        return self.restricted / dataset / "generations"

    def evidence(self, dataset: str) -> Path:
        return self.restricted / dataset / "evidence"

    def slice(self, dataset: str, pointer: Pointer) -> Slice:
        """A released generation, read from the restricted store: serving is only a copy of it."""
        assert pointer.generation
        folder = self.generations(dataset) / pointer.generation
        files = tuple(folder / data_file(number) for number in range(pointer.files))
        return Slice(pointer.partition, files, pointer.layout, pointer.rows)


_REMEDIES = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "Free some space, then run again."),
    errno.EROFS: "Make the store writable, then run again.",
}


@contextmanager
def faults() -> Iterator[None]:
    """Turn a failure of the disk into an error that says so."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        remedy = _REMEDIES.get(error.errno or 0, "Mend that, then run again.")
        raise GateError(f"{error.strerror or error}{place}. {remedy}") from error
