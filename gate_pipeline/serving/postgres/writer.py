"""Move one table to a release within the session's transaction, writing no more rows than it must."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gate_pipeline.common.parallel import read_ahead
from gate_pipeline.engines.duckdb import DuckDB
from gate_pipeline.errors import GateError
from gate_pipeline.intake.arrays import from_numpy, to_ints
from gate_pipeline.serving.external import Mark
from gate_pipeline.serving.postgres.columns import PART, Column, arrow_schema, conform
from gate_pipeline.serving.postgres.comparison import compare_rows
from gate_pipeline.serving.postgres.rows import GAIN, ReleaseRows, Unreadable, part_of
from gate_pipeline.serving.postgres.table import PostgresTable, State
from gate_pipeline.serving.tables import Copy


@dataclass(frozen=True)
class Move:
    table: PostgresTable
    state: State
    mark: Mark
    rows: ReleaseRows
    #: What the table holds now. None if that is not to be relied on, so that every row is loaded again.
    earlier: ReleaseRows | None
    #: The columns that someone else has added, and that must go. Only a repair has any.
    foreign: Sequence[str]

    @property
    def dropped(self) -> list[str]:
        wanted = {column.name for column in self.rows.columns}
        return [name for name in self.state.made if name in self.state.types and name not in wanted]

    @property
    def added(self) -> list[Column]:
        return [column for column in self.rows.columns if self.state.mark and column.name not in self.state.types]

    @property
    def retyped(self) -> list[Column]:
        return [column for column in self.rows.columns if self.state.types.get(column.name, column.type) != column.type]

    def prepare(self) -> bool:
        """Do what would lock others out throughout the load. No row changes. True if it must be committed first."""
        if self.dropped:
            self.table.require_droppable(self.dropped)  # Or the load would be in vain.
        if self.foreign:
            self.table.drop_columns(self.foreign)  # One that is NOT NULL would refuse the load.
        if self.state.mark is None:
            self.table.create_releases()
        elif self.added and not self.retyped:
            self.table.add_columns(self.added)
        else:
            return bool(self.foreign)
        return True

    def apply(self, engine: DuckDB) -> None:
        table, rows = self.table, self.rows
        table.claim(self.state, self.mark, rows.columns)
        if self.state.mark is None:
            table.create(self.mark, rows.columns)
        elif self.retyped:
            table.retype(self.retyped)
            if self.added:
                table.add_columns(self.added)
        elif self._apply_changes(engine):
            return
        else:
            table.delete_all()
        self._load_files(engine, rows.files)
        if self.state.mark is None:
            table.create_index()

    def finish(self) -> None:
        """Drop columns just before the commit, since readers wait from then on."""
        if self.dropped:
            self.table.drop_columns(self.dropped)

    def _apply_changes(self, engine: DuckDB) -> bool:
        """Write only what differs from the earlier release. False if all must be loaded instead."""
        earlier = self.earlier
        if earlier is None or earlier.is_merged != self.rows.is_merged:
            return False
        if any((column.name in self.state.made) != (column.name in self.state.types) for column in self.rows.columns):
            return False  # Someone dropped it with its values, or may have added it with theirs.
        # The planner's statistics know nothing of these parts, and must not make it read the whole table.
        self.table.session.configure({"enable_seqscan": "off"})
        done = self._apply_rows(engine, earlier) if self.rows.is_merged else self._apply_files(engine, earlier)
        self.table.session.configure({"enable_seqscan": "on"})
        return done

    def _apply_files(self, engine: DuckDB, earlier: ReleaseRows) -> bool:
        before, after = set(earlier.files), set(self.rows.files)
        staying = before & after
        gained = {name for name, _ in self.rows.layout} - {name for name, _ in earlier.layout}
        # Old files still have the values of a column that was removed, and has now come back.
        if not staying or any(name in gained for layout in {copy.layout for copy in staying} for name, _ in layout):
            return False
        if (gone := before - after) and not self.table.delete_parts(map(part_of, gone)):
            return False
        if new := sorted(after - before, key=part_of):  # In the order in which the index gives them back.
            self._load_files(engine, new, [part_of(copy) for copy in new])
        return True

    def _apply_rows(self, engine: DuckDB, earlier: ReleaseRows) -> bool:
        if earlier.layout != self.rows.layout or not earlier.files:
            return False
        try:
            batches = self.rows.difference(engine, earlier)
        except Unreadable:
            return False  # Clean-up removes a merged table soon after it is replaced.
        for batch in batches:
            parts, gains = to_ints(batch.column(PART)), to_ints(batch.column(GAIN))
            lost, won = gains < 0, gains > 0
            if lost.any() and not self.table.delete_some(parts[lost].tolist(), (-gains[lost]).tolist()):
                return False
            if won.any():
                places = np.repeat(np.flatnonzero(won), gains[won])  # An audience may get equal rows.
                new = batch.drop_columns(GAIN).take(from_numpy(places))
                self._append(conform([new], self.rows.columns))
                self._read_back(conform([new.drop_columns(PART)], self.rows.visible), parts[won].tolist())
        return True

    def _load_files(self, engine: DuckDB, files: Sequence[Copy], parts: Sequence[int] | None = None) -> None:
        self._append(self.rows.batches(engine, files))
        self._read_back(self.rows.batches(engine, files, with_part=False), parts)

    def _append(self, batches: Iterator[pa.RecordBatch]) -> None:
        with closing(read_ahead(batches)) as ahead:
            self.table.append(arrow_schema(self.rows.columns), ahead)

    def _read_back(self, audited: Iterator[pa.RecordBatch], parts: Sequence[int] | None) -> None:
        """Compare what readers will get: the new rows of `parts`, or else the whole table."""
        if compare_rows(self.table, self.rows.visible, audited, parts):
            raise GateError(
                "The rows did not read back as they were audited, so nothing was committed. "
                "Remove any trigger or rule that changes, hides or keeps the table's rows."
            )
