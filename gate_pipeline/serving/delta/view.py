"""A DuckDB file that holds one view over the served files, for readers without the Delta extension."""

import glob
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeGuard, overload

import duckdb

from gate_pipeline.contract.model import PARTITION_KEY
from gate_pipeline.contract.partitions import partitioning_of
from gate_pipeline.contract.sql import short_error
from gate_pipeline.engines import relations
from gate_pipeline.errors import GateError, Unavailable
from gate_pipeline.files import durable
from gate_pipeline.files.cache import temporary_folder
from gate_pipeline.files.listing import literal_glob
from gate_pipeline.files.locations import Location, is_local
from gate_pipeline.records.manifest import Layout, layout_of
from gate_pipeline.serving.delta.log import ServedTable
from gate_pipeline.serving.delta.view_files import DUCKDB_DEFAULT, PORTABLE, FileFormat, read_views, write_views
from gate_pipeline.serving.paths import key_from_path
from gate_pipeline.serving.tables import Copy, Table


class View(NamedTuple):
    table: Path
    release: int
    select: str | None = None


@overload
def view_file(table: Path) -> Path: ...
@overload
def view_file(table: Location) -> Location: ...
def view_file(table: Location) -> Location:
    return table.parent / f"{table.name}.duckdb"


def _label(table: Path, release: int) -> str:
    # The view names its files by full path, so a store that has moved needs a new one.
    return f"release {release} of {table}"


def can_exist(folder: Location) -> TypeGuard[Path]:
    """Whether tables there have views. In S3 they have none: DuckDB cannot read S3 without an extension."""
    return is_local(folder)


def query_of(table: Table, copies: Sequence[Copy]) -> str | None:
    """The query of a table's view, if it can have one."""
    if not can_exist(table.folder):
        return None
    contract = table.contract
    key = key_from_path(partitioning_of(contract)) if contract.partition else None
    if not copies:
        return relations.served_table(contract, [])
    # As text, since making thousands of paths would take as long as writing the view.
    folder = literal_glob(table.folder)
    files: defaultdict[Layout, list[str]] = defaultdict(list)
    for copy in copies:
        files[copy.layout].append(f"{folder}/{glob.escape(copy.path)}")
    extra = f", {key} AS {PARTITION_KEY}" if key else ""
    return " UNION ALL ".join(relations.scan(own, stored, layout_of(contract), extra) for stored, own in files.items())


def shows(table: Location, release: int, select: str | None = None) -> bool:
    """Whether the view is there and is of that release; with `select`, also that it is that very query.

    In S3 there is no view, so the Delta table answers.
    """
    if not can_exist(table):
        try:
            return ServedTable(table).release == release
        except Unavailable:
            raise
        except GateError:
            return False
    return has_all(view_file(table), [View(table, release, select)])


def has_all(file: Path, views: Sequence[View]) -> bool:
    """Whether the file has just those views. Their queries are compared too, if they are given."""
    try:
        found = read_views(file)
        if [label for label, _ in found] != sorted(_label(view.table, view.release) for view in views):
            return False
        return any(view.select is None for view in views) or found in _spellings(views)
    except duckdb.Error:
        return False


def _spellings(views: Sequence[View]) -> Iterator[list[tuple[str, str]]]:
    """The views as read back from each file format that the gate has used. Those spell some types differently."""
    for file_format in (PORTABLE, DUCKDB_DEFAULT):
        with temporary_folder() as folder:
            _write(folder / "view.duckdb", views, file_format)
            yield read_views(folder / "view.duckdb")


def _write(file: Path, views: Sequence[View], file_format: FileFormat) -> None:
    write_views(
        file, [(table.name, _label(table, release), select or "") for table, release, select in views], file_format
    )


def replace_all(file: Path, views: Sequence[View]) -> None:
    """Swap a file of several views by one rename."""
    with _replacing_file(file, views):
        pass


def replace(table: Location, select: str | None, release: int) -> None:
    """Swap the file by rename: a reader sees the old view or the new one, and never waits."""
    with replacing(table, select, release):
        pass


@contextmanager
def replacing(table: Location, select: str | None, release: int) -> Iterator[None]:
    """Write the new view now, and swap it in afterwards, which takes no space."""
    if select is None or not can_exist(table):
        yield
        return
    with _replacing_file(view_file(table), [View(table, release, select)]):
        yield


@contextmanager
def _replacing_file(file: Path, views: Sequence[View]) -> Iterator[None]:
    with durable.scratch(file.parent) as folder:
        temporary = durable.make_folder(folder) / "view.duckdb"
        try:
            _write(temporary, views, PORTABLE)
        except duckdb.Error as error:
            raise GateError(f"The view {file} cannot be written: {short_error(error)}") from error
        durable.flush(temporary)
        yield
        durable.commit(temporary, file)
