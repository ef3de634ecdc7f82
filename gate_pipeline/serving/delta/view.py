"""DuckDB files that hold views over the served files, for readers without the Delta extension.

In S3 there are none, since DuckDB cannot read it without one. There a file counts as current, and is never written.
"""

import glob
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeGuard

import duckdb

from gate_pipeline.contract.model import PARTITION_KEY
from gate_pipeline.contract.partitions import partitioning_of
from gate_pipeline.contract.sql import short_error
from gate_pipeline.engines import relations
from gate_pipeline.errors import GateError
from gate_pipeline.files import durable
from gate_pipeline.files.cache import temporary_folder
from gate_pipeline.files.listing import literal_glob
from gate_pipeline.files.locations import Location, is_local
from gate_pipeline.records.manifest import Layout, layout_of
from gate_pipeline.serving.delta.view_files import DUCKDB_DEFAULT, PORTABLE, FileFormat, read_views, write_views
from gate_pipeline.serving.paths import key_from_path
from gate_pipeline.serving.tables import Copy, Table


class View(NamedTuple):
    table: Location
    release: int
    #: Empty if only its table and release matter.
    select: str = ""

    @property
    def label(self) -> str:
        # The view names its files by full path, so a store that has moved needs a new one.
        return f"release {self.release} of {self.table}"

    @property
    def file(self) -> "ViewFile":
        """The file beside the table, which holds this view alone."""
        return ViewFile(view_path(self.table), [self])


@dataclass(frozen=True)
class ViewFile:
    path: Location
    #: What it should hold. With none, it should not be there.
    views: Sequence[View]

    def is_current(self) -> bool:
        """Whether the file has just those views. Their queries are compared too, if they are given."""
        if not can_exist(self.path):
            return True
        if not self.views:
            return not self.path.exists()
        try:
            found = read_views(self.path)
            if [label for label, _ in found] != sorted(view.label for view in self.views):
                return False
            return not all(view.select for view in self.views) or found in self._spellings()
        except duckdb.Error:
            return False

    def replace(self) -> None:
        """Swap the file by rename: a reader sees the old views or the new ones, and never waits."""
        if self.views:
            with self.replacing():
                pass
        else:
            durable.remove(self.path)

    @contextmanager
    def replacing(self) -> Iterator[None]:
        """Write the new file now, and swap it in afterwards, which takes no space."""
        if not can_exist(self.path):
            yield
            return
        with durable.scratch(self.path.parent) as folder:
            temporary = durable.make_folder(folder) / "view.duckdb"
            try:
                self._write(temporary, PORTABLE)
            except duckdb.Error as error:
                raise GateError(f"The view {self.path} cannot be written: {short_error(error)}") from error
            durable.flush(temporary)
            yield
            durable.commit(temporary, self.path)

    def _spellings(self) -> Iterator[list[tuple[str, str]]]:
        """The views as read back from each file format that the gate has used. Those spell some types differently."""
        for file_format in (PORTABLE, DUCKDB_DEFAULT):
            with temporary_folder() as folder:
                self._write(folder / "view.duckdb", file_format)
                yield read_views(folder / "view.duckdb")

    def _write(self, file: Path, file_format: FileFormat) -> None:
        write_views(file, [(view.table.name, view.label, view.select) for view in self.views], file_format)


def view_path(table: Location) -> Location:
    return table.parent / f"{table.name}.duckdb"


def can_exist(location: Location) -> TypeGuard[Path]:
    """Whether tables there have views."""
    return is_local(location)


def view_of(table: Table, copies: Sequence[Copy], release: int) -> View:
    """The view of a table that holds these files."""
    return View(table.folder, release, _query(table, table.folder, copies) if can_exist(table.folder) else "")


def _query(table: Table, path: Path, copies: Sequence[Copy]) -> str:
    contract = table.contract
    key = key_from_path(partitioning_of(contract)) if contract.partition else None
    if not copies:
        return relations.served_table(contract, [])
    # As text, since making thousands of paths would take as long as writing the view.
    folder = literal_glob(path)
    files: defaultdict[Layout, list[str]] = defaultdict(list)
    for copy in copies:
        files[copy.layout].append(f"{folder}/{glob.escape(copy.path)}")
    extra = f", {key} AS {PARTITION_KEY}" if key else ""
    return " UNION ALL ".join(relations.scan(own, stored, layout_of(contract), extra) for stored, own in files.items())
