"""What serving/ should hold according to the ledger, beside what it does hold."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from gate_pipeline.errors import GateError, Unavailable
from gate_pipeline.files import durable
from gate_pipeline.files.digests import found_digest
from gate_pipeline.files.durable import SCRATCH_PREFIX
from gate_pipeline.files.listing import files_below, sort_key
from gate_pipeline.files.locations import Location, relative
from gate_pipeline.records.events import Built
from gate_pipeline.serving import sync, view
from gate_pipeline.serving.delta import LOG, ServedTable, log_problems, removed_since
from gate_pipeline.serving.tables import Table, tables_of
from gate_pipeline.store.store import Store


@dataclass(frozen=True)
class Expected:
    """One table as the last release has it."""

    table: Table
    release: int
    #: By path in the table: the original, and its audited digest.
    files: dict[str, tuple[Location, str]]
    partitions: dict[str, str]
    select: str | None

    def intact(self, path: str) -> bool:
        return found_digest(self.table.folder / path) == self.files[path][1]

    def restore(self, path: str) -> bool:
        """Copy a file again if it needs it. False if the original is damaged too."""
        source, sha256 = self.files[path]
        return self.intact(path) or (source.is_file() and durable.copy_exact(source, self.table.folder / path, sha256))

    def file_differences(self) -> list[str]:
        folder = self.table.folder
        wrong = [path for path in self.files if not self.intact(path)]
        return [f"{folder.name}/{path} {'has changed' if (folder / path).exists() else 'is missing'}" for path in wrong]

    def log_differences(self) -> list[str]:
        """What is wrong with the Delta log, other than being behind, which a sync puts right."""
        name = self.table.folder.name
        if problems := log_problems(self.table.folder):
            return [f"{name}: {problem}" for problem in problems]
        try:
            delta = ServedTable(self.table.folder)
            if delta.release > self.release:
                return [f"{name} serves release {delta.release}, but the ledger ends at release {self.release}"]
            if delta.release == self.release and not delta.holds(self.partitions, self.table.schema):
                return [f"{name}: its Delta log names other files or columns than release {self.release}"]
        except Unavailable:
            raise
        except GateError:
            return [f"{name}: its Delta log cannot be read"]
        return []

    def view_differences(self) -> list[str]:
        folder = self.table.folder
        if self.select is None or view.shows(folder, self.release, self.select):
            return []
        return [f"{view.view_file(folder).name} is not the view of release {self.release} at this path"]

    def differences(self) -> list[str]:
        log = self.log_differences()
        if not log and (synced := ServedTable(self.table.folder).release) < self.release:
            served = f"release {synced}" if synced else "nothing"
            return [f"{self.table.folder.name} serves {served}, not yet release {self.release}"]
        return [*log, *self.file_differences(), *self.view_differences()]


def _tables(store: Store, dataset: str) -> list[Table]:
    contract = store.ledger.released_contract(dataset, store.ledger.release(dataset))
    return tables_of(store, contract) if contract else []


def expected(store: Store, dataset: str) -> Iterator[Expected]:
    release, served = store.ledger.release(dataset), store.ledger.served(dataset)
    digests = {built.generation: built.digests for built in reversed(store.ledger.find(dataset, Built))}
    for table in _tables(store, dataset):
        files, partitions = {}, {}
        for pointer in served:
            generation = pointer.generation or ""
            for path, name in table.files(pointer).items():
                files[path] = (store.generations(dataset) / generation / name, digests[generation][name])
                partitions[path] = pointer.partition
        yield Expected(table, release, files, partitions, table.select(served))


def forbidden(store: Store, dataset: str) -> list[Location]:
    """What lies in serving/ although no release allows it to."""
    if not (tables := _tables(store, dataset)):
        return [
            path for path in (store.serving / dataset, view.view_file(store.serving / dataset)) if path.exists()
        ] + sync.retired(store, dataset, [])
    return [
        *sync.retired(store, dataset, tables),
        *(path for table in tables for path in sync.barred(store, dataset, table)),
    ]


def unserved(store: Store, dataset: str, since: datetime) -> list[Location]:
    """Data files that neither the ledger nor the Delta log names any more.

    An object's time cannot be set when it is replaced, so in S3 those that the log dropped since then are left out.
    """
    served, replaced = store.ledger.served(dataset), list[Location]()
    for table in _tables(store, dataset):
        folder = table.folder
        named = {path for pointer in served for path in table.files(pointer)} | ServedTable(folder).files().keys()
        named |= set() if isinstance(folder, Path) else removed_since(folder, since)
        data = {relative(file, folder): file for file in files_below(folder) if file.name.endswith(".parquet")}
        replaced += [file for path, file in data.items() if path not in named and LOG not in path.split("/")]
    return sorted(replaced, key=sort_key)


def unfinished(store: Store, dataset: str) -> list[Path]:
    """Copies and views that are being written, or whose writer died. S3 has none."""
    if not isinstance(serving := store.serving, Path):
        return []
    pattern = f"{SCRATCH_PREFIX}*"
    return [
        *serving.glob(pattern),
        *(p for table in _tables(store, dataset) for p in (serving / table.folder.name).rglob(pattern)),
    ]
