"""Parquet files as SQL relations: a candidate with its provenance, and tables made of served slices."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from gate_pipeline.contract.model import PARTITION_KEY, Contract
from gate_pipeline.contract.quoting import quoted, sql_list, sql_value
from gate_pipeline.contract.types import NESTED
from gate_pipeline.contract.units import delivery_unit
from gate_pipeline.engines.duckdb import file_name
from gate_pipeline.files.locations import Location
from gate_pipeline.intake.batches import WHOLE_MESSAGE
from gate_pipeline.records.manifest import Layout, Manifest, Part, Share, data_file, layout_of

K = TypeVar("K")

#: Every landed row, with the hidden columns below. Contract SQL cannot name it.
ROWS = "__gate_rows"
PART, ROW, QUARANTINED, MISTYPED = "__gate_part", "__gate_row", "__gate_quarantined", "__gate_mistyped"
#: True of the mistyped cell that stands for a whole message.
UNREADABLE = f"name = {sql_value(WHOLE_MESSAGE)}"


@dataclass(frozen=True)
class Slice:
    """The rows that one generation has in one partition, as they are or would be served."""

    partition: str
    files: Sequence[Location]
    layout: Layout
    rows: int
    #: The delivery that they came in, if that is a unit of its own.
    delivery: str | None = None
    #: If this is a partition of many deliveries: their slices. Then `layout` has the columns that all of them have.
    pieces: "tuple[Slice, ...]" = ()

    @property
    def unit(self) -> str:
        return self.partition if self.delivery is None else delivery_unit(self.delivery)


def share_slice(folder: Location, share: Share, layout: Layout, delivery: str | None) -> Slice:
    files = tuple(folder / data_file(number) for number in share.files)
    return Slice(share.partition, files, layout, share.rows, delivery)


def whole_partitions(slices: Iterable[Slice]) -> list[Slice]:
    """One slice for each partition, made of all that deliveries have in it."""
    groups: defaultdict[str, list[Slice]] = defaultdict(list)
    for slice_ in slices:
        groups[slice_.partition].append(slice_)
    wholes = []
    for key, pieces in groups.items():
        layouts = {piece.layout for piece in pieces}
        common = tuple(column for column in pieces[0].layout if all(column in layout for layout in layouts))
        files = tuple(file for piece in pieces for file in piece.files)
        wholes.append(Slice(key, files, common, sum(piece.rows for piece in pieces), pieces=tuple(pieces)))
    return wholes


@dataclass(frozen=True)
class Screening:
    """What was counted of a candidate's accepted rows while they were written. It is never stored."""

    rows: int
    #: By SQL condition, the number of rows of which it is true.
    counts: Mapping[str, int]
    #: The keys that do not repeat: their columns, and the condition of the rows that count.
    distinct: frozenset[tuple[tuple[str, ...], str]]


@dataclass(frozen=True)
class Candidate:
    folder: Location
    manifest: Manifest
    #: None for files that are checked, or a delivery that came, without saying which partition they are.
    partition: str | None
    #: By rule id, how many rows passed the rule under `check` and were left out of the files.
    cleared: Mapping[str, int] = field(default_factory=dict)
    screening: Screening | None = field(default=None, kw_only=True)
    #: Its name, if it is a delivery that is a unit of its own.
    delivery: str | None = None

    @property
    def unit(self) -> str:
        return self.partition or "" if self.delivery is None else delivery_unit(self.delivery)

    @property
    def slice(self) -> Slice:
        """All its accepted rows, whichever partitions they go to."""
        files = tuple(self.folder / name for name in self.manifest.data_files)
        return Slice(self.partition or "", files, self.manifest.layout, self.manifest.rows.accepted, self.delivery)

    @property
    def slices(self) -> list[Slice]:
        """Its accepted rows by partition."""
        if self.delivery is None:
            return [self.slice]
        shares = self.manifest.shares(self.partition)
        return [share_slice(self.folder, share, self.manifest.layout, self.delivery) for share in shares]


def read_parquet_sql(files: Iterable[Location | str], options: str = "") -> str:
    """A file that is given as text must be spelled as the engine names it."""
    name = file_name.get()
    names = (file if isinstance(file, str) else name(file) for file in files)
    # A folder named a=9 would otherwise overwrite column a.
    return f"read_parquet([{sql_list(names)}], hive_partitioning = false{options})"


def flat_layout(contract: Contract) -> Layout:
    """The columns that are not nested, which are all that Spark, Trino and Snowflake reconcile."""
    pairs = zip(contract.columns, layout_of(contract), strict=True)
    return tuple(entry for column, entry in pairs if column.kind not in NESTED) or (("__gate_none", "BIGINT"),)


def positional_names(layout: Layout) -> dict[str, str]:
    """For each column, a name that any engine can spell: c0, c1 and so on."""
    return {name: f"c{index}" for index, (name, _) in enumerate(layout)}


def scan(files: Sequence[Location | str], stored: Layout, wanted: Layout, extra: str = "") -> str:
    """The files' rows with the wanted columns, null where the files lack one.

    Columns are renamed by position, so that none can hide DuckDB's `filename` or `file_row_number`.
    """
    aliases = positional_names(stored)
    columns = ", ".join(f"{aliases.get(name) or f'CAST(NULL AS {kind})'} AS {quoted(name)}" for name, kind in wanted)
    return f"SELECT {columns}{extra} FROM {read_parquet_sql(files)} AS stored({', '.join(aliases.values())})"


def key_by_file(keys: Sequence[str | int]) -> str:
    """SQL for the key of the file that a row came from, given one key for each file."""
    return f"[{sql_list(keys)}][CAST(file_index AS BIGINT) + 1]"


def scan_keyed(files: Iterable[tuple[Location, Layout, K]], wanted: Layout, extra: Callable[[list[K]], str]) -> str:
    """The rows of files that each have a layout and a key, or "" if there are no files.

    Files of one layout share a scan. `extra` is given their keys, and returns the SQL of further columns.
    """
    groups: defaultdict[Layout, dict[Location, K]] = defaultdict(dict)
    for file, layout, key in files:
        groups[layout].setdefault(file, key)
    scans = (scan(list(keys), stored, wanted, extra(list(keys.values()))) for stored, keys in groups.items())
    return " UNION ALL ".join(scans)


def table(slices: Iterable[Slice], wanted: Layout, key_name: str | None = None) -> str:
    """The slices as one table. With `key_name`, a last column of that name holds each row's partition."""
    files = (
        (file, piece.layout, slice_.partition)
        for slice_ in slices
        for piece in slice_.pieces or (slice_,)
        for file in piece.files
    )
    rows = scan_keyed(files, wanted, lambda keys: f", {key_by_file(keys)} AS {key_name}" if key_name else "")
    return rows or empty_table(wanted, f", '' AS {key_name}" if key_name else "")


def served_table(contract: Contract, slices: Iterable[Slice]) -> str:
    """The slices with the columns that readers see."""
    return table(slices, layout_of(contract), PARTITION_KEY if contract.partition else None)


def landed_rows_sql(candidate: Candidate, wanted: Layout) -> str:
    """The query behind ROWS."""
    manifest = candidate.manifest
    selects = []
    for quarantined in (False, True):
        parts = {i: part for i, part in enumerate(manifest.parts) if part.quarantined == quarantined}
        if parts:
            hidden = f", {key_by_file(list(parts))} AS {PART}, file_row_number AS {ROW}"
            hidden += f", {sql_value(quarantined)} AS {QUARANTINED}"
            files = [candidate.folder / part.data for part in parts.values()]
            selects.append(scan(files, manifest.layout, wanted, hidden))
    rows = " UNION ALL ".join(selects) or empty_table(wanted, f", 0 AS {PART}, 0 AS {ROW}, FALSE AS {QUARANTINED}")
    mistyped = cells_sql(candidate, lambda part: part.mistyped)
    if mistyped is None:
        return rows
    by_row = f"SELECT {PART}, {ROW}, list(name) AS {MISTYPED} FROM ({mistyped}) GROUP BY ALL"
    return f"SELECT * FROM ({rows}) LEFT JOIN ({by_row}) USING ({PART}, {ROW})"


def cells_sql(candidate: Candidate, file_of: Callable[[Part], str | None]) -> str | None:
    """The mistyped or the undeclared values, each with its part, row and column `name`; None if none."""
    files = {i: name for i, part in enumerate(candidate.manifest.parts) if (name := file_of(part))}
    if not files:
        return None
    source = read_parquet_sql(candidate.folder / name for name in files.values())
    return f"SELECT {key_by_file(list(files))} AS {PART}, position AS {ROW}, * EXCLUDE (position) FROM {source}"


def empty_table(wanted: Layout, extra: str) -> str:
    """A query with these columns and no rows."""
    columns = ", ".join(f"CAST(NULL AS {kind}) AS {quoted(name)}" for name, kind in wanted)
    return f"SELECT {columns}{extra} WHERE FALSE"
