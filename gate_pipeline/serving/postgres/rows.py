"""The audited rows of a release in their Arrow form, and which of them differ from an earlier release's.

Each row has a part, a number by which it can be deleted. The rows of one served file share theirs. A merge rewrites
whole files to change a few rows, so in a merged table the part is a hash of the row itself.
"""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

import pyarrow as pa

from gate_pipeline.contract.model import PARTITION_KEY
from gate_pipeline.contract.quoting import quoted
from gate_pipeline.engines import relations
from gate_pipeline.engines.duckdb import DuckDB
from gate_pipeline.errors import GateError
from gate_pipeline.files.cache import local_copy
from gate_pipeline.files.digests import digest, file_digest
from gate_pipeline.files.locations import Location
from gate_pipeline.records.manifest import layout_of
from gate_pipeline.serving.contents import Originals
from gate_pipeline.serving.postgres.columns import PART, PART_COLUMN, columns_of, conform, row_hash
from gate_pipeline.serving.tables import Copy, Table
from gate_pipeline.store.store import Store

#: In a difference: how many more times the row is there afterwards.
GAIN = "__gate_gain"


class Unreadable(GateError):
    """An audited file is missing, or has changed."""


def part_of(copy: Copy) -> int:
    return int(digest([copy.path, copy.source])[:15], 16)


class ReleaseRows:
    """One served table at one release."""

    def __init__(self, store: Store, table: Table, release: int) -> None:
        self._dataset = table.contract.dataset
        self._originals = Originals(store, self._dataset)
        self._checked: set[Copy] = set()
        self.layout = layout_of(table.contract)
        self.is_partitioned = bool(table.partition_columns)
        self.is_merged = table.contract.delivery.merges
        self.visible = columns_of(table)
        self.columns = [*self.visible, PART_COLUMN]
        #: Each delivery's own files, so that a compaction changes nothing here.
        self.files = [
            copy for pointer in reversed(store.ledger.served(self._dataset, release)) for copy in table.copies(pointer)
        ]

    def batches(self, engine: DuckDB, files: Sequence[Copy], with_part: bool = True) -> Iterator[pa.RecordBatch]:
        """The rows of these files. Raises `Unreadable` at once, so that another thread may fetch them."""
        if not files:
            return iter(())
        select = self._select(files, with_part and not self.is_merged)
        if with_part and self.is_merged:
            select = f"SELECT *, {row_hash(self.visible)} FROM ({select})"
        return conform(engine.stream(select), self.columns if with_part else self.visible)

    def difference(self, engine: DuckDB, earlier: "ReleaseRows") -> Iterator[pa.RecordBatch]:
        """Of two merged tables with the same columns: each row that has a `GAIN`, once, with its part.

        Raises `Unreadable`, before it gives any row, if a file of either is gone.
        """
        names = ", ".join(quoted(column.name) for column in self.visible)
        # A float is grouped by its text too, since -0.0 equals 0.0.
        floats = [f"CAST({quoted(each.name)} AS VARCHAR)" for each in self.visible if each.arrow == pa.float64()]

        def net(selects: list[str]) -> str:
            return (
                f"SELECT {names}, CAST(sum({GAIN}) AS BIGINT) AS {GAIN} FROM ({' UNION ALL '.join(selects)}) AS signed"
                f" GROUP BY {', '.join([names, *floats])} HAVING sum(signed.{GAIN}) <> 0"
            )

        # A merge keeps the order of rows. So most cancel within a pair of files, which fits in memory.
        pairs = []
        for index, (old, new) in enumerate(zip_longest(earlier._files_not_in(self), self._files_not_in(earlier))):
            sides = [(earlier, old, -1), (self, new, 1)]
            signed = [f"SELECT *, {gain} AS {GAIN} FROM ({rows._select([file])})" for rows, file, gain in sides if file]
            engine.materialize(f"pair{index}", net(signed))
            pairs.append(f"SELECT * FROM pair{index}")
        select = f"SELECT {names}, {row_hash(self.visible)} AS {PART}, {GAIN} FROM ({net(pairs)})"
        return filter(len, engine.stream(select)) if pairs else iter(())

    def _files_not_in(self, other: "ReleaseRows") -> list[Copy]:
        """The files whose bytes the other table does not have as often."""
        theirs = [self._originals.digest(copy) for copy in other.files]
        own = []
        for copy in self.files:
            if (sha256 := self._originals.digest(copy)) in theirs:
                theirs.remove(sha256)
            else:
                own.append(copy)
        return own

    def _select(self, files: Sequence[Copy], with_part: bool = False) -> str:
        def extra(copies: list[Copy]) -> str:
            part = f", {relations.key_by_file([part_of(copy) for copy in copies])} AS {PART}"
            key = f", {relations.key_by_file([copy.partition for copy in copies])} AS {PARTITION_KEY}"
            return part + key if self.is_partitioned else part

        rows = relations.scan_keyed(((self._audited(copy), copy.layout, copy) for copy in files), self.layout, extra)
        sent = (f"{each.sent} AS {quoted(each.name)}" for each in (self.columns if with_part else self.visible))
        return f"SELECT {', '.join(sent)} FROM ({rows})"

    def _audited(self, copy: Copy) -> Location:
        """Where the file is, once its bytes are known to be those that were audited."""
        file = self._originals.file(copy)
        if copy not in self._checked:
            try:
                is_intact = file_digest(local_copy(file)) == self._originals.digest(copy)
            except FileNotFoundError:
                raise Unreadable(f"{file} is missing. Run: gate repair {self._dataset}") from None
            if not is_intact:
                raise Unreadable(f"{file} has changed since its audit. Run: gate repair {self._dataset}")
            self._checked.add(copy)
        return file
