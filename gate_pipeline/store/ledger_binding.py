"""A store and its ledger belong together: with another ledger, clean-up would delete what this one needs.

A SQLite ledger lies in its store, and moves with it. A PostgreSQL ledger names its store, which holds its id.
"""

from itertools import islice
from pathlib import Path

import sqlalchemy as sa

from gate_pipeline.errors import GateError, UsageError
from gate_pipeline.files import durable
from gate_pipeline.files.listing import list_entries
from gate_pipeline.files.locations import Location, is_local, parse_location
from gate_pipeline.ledger.database import Database, about
from gate_pipeline.settings import SQLITE_FILE, LedgerUrl

MARK = "ledger.id"
_LOCK = ".store"


def require_sqlite_fits(root: Location, ledger: Path) -> None:
    require_own_sqlite(root, ledger)
    if (root / MARK).exists():
        raise GateError(
            f"The store {root} keeps its ledger in PostgreSQL. Name that in GATE_LEDGER. If gate migrate was "
            "interrupted, run it again."
        )


def require_own_sqlite(root: Location, ledger: Path) -> None:
    if not is_local(root):
        raise UsageError(
            f"The store {root} needs a ledger that every host shares: SQLite's file and locks are on one host only. "
            "Set GATE_LEDGER=postgresql://user@host/database"
        )
    if ledger.name == SQLITE_FILE and ledger.parent != root and (ledger.parent / "restricted").is_dir():
        raise GateError(
            f"The ledger {ledger} belongs to the store {ledger.parent}, not to {root}. Name that store, or leave "
            "out the ledger. To restore a ledger, copy it into the store."
        )


class LedgerBinding:
    """Checks and records that a store and a PostgreSQL ledger belong together."""

    def __init__(self, root: Location, url: LedgerUrl, database: Database) -> None:
        self._root, self._url, self._database, self._bound = root, url, database, False

    def require(self) -> None:
        """Refuse them unless they belong together, or neither belongs to anything yet. It writes nothing."""
        # In the reverse of the order in which `bind` writes, as another host may be doing so.
        used = any(
            entry.exists() for name in ("restricted", "serving") for entry in islice(list_entries(self._root / name), 9)
        )
        home, mark, ledger_id = self._read_about("store"), _read_mark(self._root), self._read_about("id")
        root, url = self._root, self._url
        if home and (home, mark) != (str(root), ledger_id):
            if mark == ledger_id:
                raise GateError(f"The ledger {url} has its store at {home}. If that moved to {root}, run: gate repair")
            if home != str(root):
                raise GateError(
                    f"The ledger {url} belongs to the store {home}, not to {root}. Name that store, or give this "
                    "one a database of its own."
                )
            if mark is None:
                raise GateError(
                    f"The ledger {url} belongs to a store at {root}, but {MARK} is not there. See that this host "
                    "reaches the same disk or S3 endpoint as the others. If the store was emptied to start again, "
                    "use an empty database too. If only that file was lost, run: gate repair"
                )
        if mark not in (None, ledger_id) or (used and mark is None):
            raise GateError(
                f"The store {root} belongs to another ledger than {url}. Name its own in GATE_LEDGER, or start "
                "with an empty store. To move a SQLite ledger there, run: gate migrate --to-ledger URL"
            )
        self._bound = bool(home)

    def bind(self) -> None:
        """Tie the store and the ledger to each other. Call it before the first write to the store."""
        if self._bound:
            return
        with self._database.lock(_LOCK):
            self.require()
            if not self._bound:
                self._claim()

    def require_free(self) -> None:
        """Refuse to move the store to this ledger if either belongs to another already."""
        home, mark = self._read_about("store"), _read_mark(self._root)
        if home not in (None, str(self._root)):
            raise UsageError(
                f"The ledger {self._url} belongs to the store {home}. Give this one a database of its own."
            )
        if mark not in (None, self._read_about("id")):
            raise UsageError(f"The store {self._root} keeps its ledger in another PostgreSQL database already.")

    def is_claimed(self) -> bool:
        return self._read_about("store") == str(self._root) and _read_mark(self._root) == self._read_about("id")

    def adopt(self) -> None:
        """Make this the ledger of a store that had a SQLite one. From then on the store refuses that."""
        with self._database.lock(_LOCK):
            self.require_free()
            self._claim()

    def follow(self) -> None:
        """Accept that the store has moved here, or write its lost mark again."""
        with self._database.unchecked():
            home, mark, ledger_id = self._read_about("store"), _read_mark(self._root), self._read_about("id")
            if home and home != str(self._root) and mark == ledger_id:
                if _read_mark(old := parse_location(home)) == ledger_id:
                    raise GateError(
                        f"{self._root} is a copy: the ledger's store is still at {home}. To move it, stop every "
                        f"writer, delete {old / MARK}, and run gate repair again."
                    )
            elif not (home == str(self._root) and mark is None and (self._root / "restricted").is_dir()):
                return
            with self._database.lock(_LOCK):
                self._claim()

    def _claim(self) -> None:
        file, ledger_id = self._root / MARK, f"{self._read_about('id')}\n".encode()
        durable.create(file, ledger_id)
        if file.read_bytes() != ledger_id:
            raise GateError(f"Another ledger than {self._url} has just taken the store {self._root}. Name that one.")
        with self._database.transaction() as connection:
            connection.execute(about.delete().where(about.c.key == "store"))
            connection.execute(about.insert(), {"key": "store", "value": str(self._root)})
        self._bound = True

    def _read_about(self, key: str) -> str | None:
        return next((row[0] for row in self._database.read(sa.select(about.c.value).where(about.c.key == key))), None)


def _read_mark(root: Location) -> str | None:
    try:
        return (root / MARK).read_bytes().decode(errors="replace").strip()
    except FileNotFoundError:
        return None
