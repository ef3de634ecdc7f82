"""What serving/ should hold according to the ledger, beside what it does hold."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from gate_pipeline.contract.model import PARTITION_KEY
from gate_pipeline.errors import GateError, Unavailable
from gate_pipeline.files import durable
from gate_pipeline.files.digests import digest_if_exists
from gate_pipeline.files.listing import files_below, list_entries, sort_key
from gate_pipeline.files.locations import Location, relative
from gate_pipeline.records.upkeep_events import Compacted, RolledBack
from gate_pipeline.serving.contents import Originals, table_contents
from gate_pipeline.serving.delta.log import LOG, ServedTable, log_problems, removed_since
from gate_pipeline.serving.delta.view import ViewFile, view_of, view_path
from gate_pipeline.serving.history import has_merged_tables, rolled_back_pointers
from gate_pipeline.serving.paths import release_of
from gate_pipeline.serving.tables import Copy, Table, tables_of
from gate_pipeline.store.compactions import served_members
from gate_pipeline.store.store import Store


@dataclass(frozen=True)
class ExpectedTable:
    """One table as the last release has it."""

    table: Table
    release: int
    copies: list[Copy]
    originals: Originals

    @property
    def view_file(self) -> ViewFile:
        return view_of(self.table, self.copies, self.release).file

    def damaged_copies(self) -> list[Copy]:
        folder = self.table.folder
        return [copy for copy in self.copies if digest_if_exists(folder / copy.path) != self.originals.digest(copy)]

    def restore_files(self) -> bool:
        """Copy again each file that needs it. False if an original is damaged too."""
        restored = []
        for copy in self.damaged_copies():
            original, sha256 = self.originals.file(copy), self.originals.digest(copy)
            restored.append(original.is_file() and durable.copy_exact(original, self.table.folder / copy.path, sha256))
        return all(restored)

    def log_differences(self) -> list[str]:
        """What is wrong with the Delta log, other than being behind, which a sync puts right."""
        name = self.table.folder.name
        if problems := log_problems(self.table.folder):
            return [f"{name}: {problem}" for problem in problems]
        try:
            delta = ServedTable(self.table.folder)
            if delta.release > self.release:
                return [f"{name} serves release {delta.release}, but the ledger ends at release {self.release}"]
            if delta.partitioned_unlike(self.table):
                return [f"{name}: its Delta log is partitioned wrongly, so readers get a wrong {PARTITION_KEY}"]
            partitions = {copy.path: copy.partition for copy in self.copies}
            if delta.release == self.release and not delta.holds(partitions, self.table.schema):
                return [f"{name}: its Delta log names other files or columns than release {self.release}"]
        except Unavailable:
            raise
        except GateError:
            return [f"{name}: its Delta log cannot be read"]
        return []

    def differences(self) -> list[str]:
        folder = self.table.folder
        found = self.log_differences()
        if not found and (synced := ServedTable(folder).release) < self.release:
            served = f"release {synced}" if synced else "nothing"
            return [f"{folder.name} serves {served}, not yet release {self.release}"]
        for copy in self.damaged_copies():
            problem = "has changed" if (folder / copy.path).exists() else "is missing"
            found.append(f"{folder.name}/{copy.path} {problem}")
        if not self.view_file.is_current():
            found.append(f"{view_path(folder).name} is not the view of release {self.release} at this path")
        return found


def released_tables(store: Store, dataset: str) -> list[Table]:
    contract = store.ledger.released_contract(dataset)
    return tables_of(store, contract) if contract else []


def expected_tables(store: Store, dataset: str) -> list[ExpectedTable]:
    release, originals = store.ledger.release(dataset), Originals(store, dataset)
    tables = released_tables(store, dataset)
    return [ExpectedTable(each, release, table_contents(store, dataset, each, release), originals) for each in tables]


def forbidden_paths(store: Store, dataset: str) -> list[Location]:
    """What lies in serving/ although no release allows it to."""
    tables = released_tables(store, dataset)
    if not tables:
        folder = store.serving / dataset
        unreleased = [path for path in (folder, view_path(folder)) if path.exists()]
        return [*unreleased, *retired_paths(store, dataset, tables)]
    barred_files = [path for table in tables for path in barred_paths(store, dataset, table)]
    return [*retired_paths(store, dataset, tables), *barred_files]


def unserved_files(store: Store, dataset: str, before: datetime) -> list[Location]:
    """Data files that neither the ledger nor the Delta log names any more, unless the log dropped them later."""
    release = store.ledger.release(dataset)
    replaced: list[Location] = []
    for table in released_tables(store, dataset):
        folder = table.folder
        named = {copy.path for copy in table_contents(store, dataset, table, release)}
        named |= ServedTable(folder).files().keys() | removed_since(folder, before)
        data = {relative(file, folder): file for file in files_below(folder) if file.name.endswith(".parquet")}
        replaced += [file for path, file in data.items() if path not in named and LOG not in path.split("/")]
    return sorted(replaced, key=sort_key)


def retired_paths(store: Store, dataset: str, tables: list[Table]) -> list[Location]:
    """The views and tables of audiences that the contract no longer has, views first."""
    names = {table.folder.name for table in tables}
    found = (
        path for path in list_entries(store.serving, f"{dataset}__") if path.name.removesuffix(".duckdb") not in names
    )
    # The table of an audience of `a_` would begin with three underscores.
    own = (path for path in found if not path.name.startswith(f"{dataset}___") and path.exists())
    return sorted(own, key=str, reverse=True)


def barred_paths(store: Store, dataset: str, table: Table) -> Iterator[Location]:
    """What must leave serving/ at once, or Delta's time travel would bring it back: looser and rolled-back rows."""
    if table.fingerprint:
        yield from (
            p for p in list(list_entries(table.folder)) if p.name not in (LOG, table.fingerprint) and p.exists()
        )
    rollbacks = store.ledger.find(dataset, RolledBack)
    if rollbacks and has_merged_tables(store, dataset):
        newest = max((rollback.release for rollback in rollbacks if rollback.removed), default=0)
        files = list(list_entries(table.folder / table.fingerprint if table.fingerprint else table.folder))
        yield from (file for file in files if 0 < release_of(file.name) < newest)
        return
    barred = [pointer for rollback in rollbacks for pointer in rolled_back_pointers(store, dataset, rollback)]
    paths = [copy.path for pointer in barred for copy in table.copies(pointer)]
    members = served_members(barred)
    for compaction in store.ledger.find(dataset, Compacted) if barred else ():
        if not members.isdisjoint(compaction.members.items()):
            paths.append(table.joined_path(compaction))
    yield from (file for path in paths if (file := table.folder / path).is_file())
