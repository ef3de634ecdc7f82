"""A dataset's Delta tables and their views, as a `Target`."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from weakref import WeakKeyDictionary

from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.units import is_delivery
from gate_pipeline.errors import GateError, Unavailable
from gate_pipeline.files import durable, folders
from gate_pipeline.files.locations import Location, relative
from gate_pipeline.records.events import Pointer
from gate_pipeline.records.upkeep_events import Compacted
from gate_pipeline.serving.contents import table_contents
from gate_pipeline.serving.delta import inventory
from gate_pipeline.serving.delta.copies import copy_files
from gate_pipeline.serving.delta.erasure import erase_replaced
from gate_pipeline.serving.delta.log import LOG, ServedTable, has_commits
from gate_pipeline.serving.delta.restarts import LogRestarts
from gate_pipeline.serving.delta.view import View, can_exist, view_of, view_path
from gate_pipeline.serving.history import commit_metadata
from gate_pipeline.serving.tables import Copy, Table
from gate_pipeline.serving.target import Comparison, Target
from gate_pipeline.store.store import Store

#: The table that was last checked, and its last commit. Opening takes long with many files, and a sync follows.
_checked: WeakKeyDictionary[Store, tuple[ServedTable, bytes | None]] = WeakKeyDictionary()


class DeltaTarget(Target):
    def shows(self, release: int) -> bool:
        """The view answers, since it is swapped in last. Where there is none, the table does."""
        folder = self.store.serving / self.dataset
        if can_exist(folder):
            return View(folder, release).file.is_current()
        try:
            return ServedTable(folder).release == release
        except Unavailable:
            raise
        except GateError:
            return False

    def require_not_ahead(self) -> None:
        """Raise if it serves a release that the ledger lacks, since the next one would then pass for served."""
        _checked.pop(self.store, None)
        table = self._open(self.store.serving / self.dataset)
        _checked[self.store] = (table, table.last_commit())

    def catch_up(self) -> None:
        with self.catching_up():
            pass

    @contextmanager
    def catching_up(self) -> Iterator[None]:
        """Move the tables now, and remove what was rolled back only afterwards: a group's views may still read it."""
        store, dataset = self.store, self.dataset
        tables = inventory.released_tables(store, dataset)
        if not tables:
            self.require_not_ahead()
            yield
            return
        for path in inventory.retired_paths(store, dataset, tables):
            self._restarts.record_version(path)  # An audience of that name may come back.
            _delete(path)
        for table in tables:
            self._catch_up_table(table)
        yield
        for table in tables:
            for path in inventory.barred_paths(store, dataset, table):
                _delete(path)

    def compare(self) -> Comparison:
        tables = inventory.expected_tables(self.store, self.dataset)
        differences = [text for table in tables for text in table.differences()]
        for path in inventory.forbidden_paths(self.store, self.dataset):
            differences.append(f"no release allows {relative(path, self.store.root)}")
        return Comparison(differences, sum(len(table.copies) for table in tables))

    def repair(self) -> None:
        tables = inventory.expected_tables(self.store, self.dataset)
        # A table that cannot be made whole keeps its log: readers may still be getting good rows from it.
        whole = [expected for expected in tables if expected.restore_files()]
        for expected in whole:
            if expected.log_differences() or not has_commits(expected.table.folder):
                self._restart_log(expected.table)
            self._catch_up_table(expected.table)
            if not expected.view_file.is_current():
                expected.view_file.replace()
        if tables and whole == tables:
            self.catch_up()

    def forget_history(self) -> None:
        for path in [*self.replaced_files(datetime.max.replace(tzinfo=UTC)), *self.unfinished_files()]:
            durable.remove(path)
        for table in inventory.released_tables(self.store, self.dataset):
            erase_replaced(table.folder / LOG, ServedTable(table.folder).files())
        durable.remove(self._restarts.replaced_logs)  # In place, so that a second try finds what a kill left.

    def copies_of(self, generation: str) -> Iterator[tuple[str, Location]]:
        for expected in inventory.expected_tables(self.store, self.dataset):
            for copy in expected.copies:
                if copy.generation == generation:
                    yield copy.name, expected.table.folder / copy.path

    def unfinished_files(self) -> list[Location]:
        found: list[Location] = [*folders.scratch_entries(self.store.serving, recursive=False)]
        for table in inventory.released_tables(self.store, self.dataset):
            found += folders.scratch_entries(table.folder, recursive=True)
        return found

    def replaced_files(self, before: datetime) -> list[Location]:
        if self._restarts.any_since(before):
            return []  # A new log does not say when they were replaced.
        return inventory.unserved_files(self.store, self.dataset, before)

    def _open(self, folder: Location) -> ServedTable:
        table = self._take_checked(folder) or ServedTable(folder)
        synced = table.release
        release = self.store.ledger.release(self.dataset)
        if synced > release:
            raise GateError(
                f"{folder} serves release {synced}, but the ledger ends at release {release}. Use the ledger "
                f"that belongs to this store. If it was restored from a backup, run: gate repair {self.dataset}"
            )
        return table

    def _take_checked(self, folder: Location) -> ServedTable | None:
        table, commit = _checked.get(self.store, (None, None))
        if table is None or table.folder != folder:
            return None
        # Of two threads, only one gets it.
        return table if _checked.pop(self.store, None) and commit and table.last_commit() == commit else None

    def _catch_up_table(self, table: Table) -> None:
        ledger, dataset = self.store.ledger, self.dataset
        delta = self._open(table.folder)
        synced = delta.release
        release = ledger.release(dataset)
        if delta.partitioned_unlike(table) or (not synced and self._had_log(table.folder)):
            self._restart_log(table)
            return
        if synced == release:
            if not View(table.folder, release).file.is_current():
                delta.flush()  # The run that made the last commit may have died before it could.
                view_of(table, table_contents(self.store, dataset, table, release), release).file.replace()
            return
        moved = ledger.moved_since(dataset, synced)
        contents = table_contents(self.store, dataset, table, release)
        # Where deliveries share a partition, a commit must name the files that go.
        by_file = mode_of(table.contract).by_delivery or any(is_delivery(pointer.unit) for pointer in moved)
        change = self._change_by_file(table, delta, moved, contents) if by_file else None
        added, removed = change or ([copy for pointer in moved for copy in table.copies(pointer)], None)
        files = copy_files(self.store, dataset, added, table)
        metadata = commit_metadata(release, moved)
        # A full disk must not leave the table on one release and the view on another.
        with view_of(table, contents, release).file.replacing():
            if removed is None:
                replacing = [pointer.partition for pointer in moved] if table.contract.partition else None
                delta.commit(table, files, replacing, release, metadata)
            else:
                delta.commit_files(table, files, removed, release, metadata, same_rows=not moved)

    def _change_by_file(
        self, table: Table, delta: ServedTable, moved: list[Pointer], contents: list[Copy]
    ) -> tuple[list[Copy], dict[str, str]]:
        """The files to add, and the partition of each to remove, by path."""
        ledger, dataset, synced = self.store.ledger, self.dataset, delta.release
        only_adds = ledger.released_contract(dataset, synced) is ledger.released_contract(dataset)
        compacted = ledger.last(dataset, Compacted)
        only_adds &= compacted is None or compacted.release <= synced
        if only_adds and all(
            is_delivery(each.unit) and not ledger.pointer(dataset, each.unit, synced) for each in moved
        ):
            return [copy for pointer in moved for copy in table.copies(pointer)], {}  # The log need not be listed.
        present = delta.files()
        wanted = {copy.path for copy in contents}
        added = [copy for copy in contents if copy.path not in present]
        return added, {path: partition for path, partition in present.items() if path not in wanted}

    @property
    def _restarts(self) -> LogRestarts:
        return LogRestarts(self.store.restricted / self.dataset)

    def _had_log(self, folder: Location) -> bool:
        # A view is swapped in only after a commit.
        return view_path(folder).is_file() or self._restarts.has_record(folder)

    def _restart_log(self, table: Table) -> None:
        ledger, dataset = self.store.ledger, self.dataset
        release = ledger.release(dataset)
        moved = ledger.moved_since(dataset, 0)
        contents = table_contents(self.store, dataset, table, release)
        files = copy_files(self.store, dataset, contents, table)
        with view_of(table, contents, release).file.replacing():
            self._restarts.restart(table, files, release, commit_metadata(release, moved))


def _delete(path: Location) -> None:
    durable.remove(path)
    durable.flush(path.parent)
