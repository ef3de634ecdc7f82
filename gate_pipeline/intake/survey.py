"""Reading a file that has no contract yet: the same readers, handing over each column as it was sent."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gate_pipeline.common.progress import Advance
from gate_pipeline.contract.model import Column, Contract, Source
from gate_pipeline.intake.arrays import Ints
from gate_pipeline.intake.batches import Findings, TypedBatch
from gate_pipeline.intake.flaws import Unreadable
from gate_pipeline.intake.names import NameMatcher
from gate_pipeline.intake.reader import read_file
from gate_pipeline.intake.table import RawColumns, TableReader

# A number, date or time, an address, or what is left when a line is split at the wrong delimiter.
_NOT_A_NAME = re.compile(r"[-+(]?\d[\d\s.,:/TZ+()-]*|\S+@\S+\.\S+|.*[;\t|].*", re.DOTALL)
# Years and dates can head a wide table's columns, but these never do.
_ONLY_A_VALUE = re.compile(r"-?\d+[.,]\d+|.*\d:\d\d.*|\S+@\S+\.\S+|\+?[\d ()]{7,}")
_MAX_TITLE_ROWS = 20


@dataclass(frozen=True)
class SurveyBatch:
    """Consecutive rows of one table."""

    columns: RawColumns
    rows: int
    #: Whether `1.234` may mean 1234 here.
    point_may_group: bool


def columnless_contract(source: Source) -> Contract:
    """A contract that says only how to read. It must have a column, so it has one that no file can."""
    column = Column(name="\0", type="string")
    return Contract.model_validate({"name": "survey", "owner": {"team": "none"}, "source": source, "schema": [column]})


def survey(
    path: Path, source: Source, on_batch: Callable[[SurveyBatch], None], advance: Advance | None = None
) -> Iterator[tuple[str, Findings]]:
    """Pass every row to `on_batch`. Yields each table's name and findings, whose `extra` lists its columns."""
    for reading in read_file(path, path.name, columnless_contract(source), advance, partial(_SurveyTable, on_batch)):
        for _ in reading.batches:
            pass
        yield reading.name, reading.findings


class _AnyNames(NameMatcher):
    def count(self, sent: Sequence[str]) -> int:
        return len(set(sent))


class _SurveyTable(TableReader):
    def __init__(self, on_batch: Callable[[SurveyBatch], None], contract: Contract, findings: Findings) -> None:
        super().__init__(contract, findings)
        self.names = _AnyNames(())
        self._on_batch = on_batch

    def choose_header(self, rows: Iterable[Sequence[str]]) -> tuple[int, int] | None:
        """With no names to look for, the header is the first row that is as wide as the table and reads like names."""
        trimmed = [[cell.strip() for cell in row] for row in rows]
        filled = [[cell for cell in row if cell] for row in trimmed]
        widths = Counter(len(row) for row, cells in zip(trimmed, filled, strict=True) if len(cells) > 1)
        usual_width = max(widths, key=lambda width: (widths[width], width), default=None)
        usual_rows = [cells for row, cells in zip(trimmed, filled, strict=True) if len(row) == usual_width]
        max_filled = max(map(len, usual_rows), default=1)
        name_counts = [len({cell for cell in cells if not _NOT_A_NAME.fullmatch(cell)}) for cells in filled]
        candidates = [index for index, cells in enumerate(filled) if 2 * len(cells) > max_filled][:_MAX_TITLE_ROWS]
        all_names = [index for index in candidates if name_counts[index] == len(filled[index])]
        # pandas leaves the cell above its index empty.
        full_rows = [index for index in candidates if len(filled[index]) + int(not trimmed[index][0]) >= max_filled]
        # A row of words just below a full row may be the header under a title; further down, it is data.
        likely = [index for index in full_rows[:2] if index in all_names]
        above_full_rows = [index for index in all_names if not full_rows or index < full_rows[0]]
        for index in likely + above_full_rows + full_rows[:1]:
            if name_counts[index] and not any(map(_ONLY_A_VALUE.fullmatch, filled[index])):
                return index, name_counts[index]
        return None

    def no_header_error(self, searched: int, advice: str) -> Unreadable:
        return Unreadable(f"No header was found in the first {searched} rows. Add a row of column names, or {advice}.")

    def batches_by_name(self, declared: RawColumns, undeclared: RawColumns, lines: Ints) -> Iterator[TypedBatch]:
        self._record_columns(declared, undeclared)
        self._on_batch(SurveyBatch(undeclared, len(lines), self.point_may_group))
        return iter(())

    def finish(self) -> None:
        self.findings.extra = list(self._extra)
