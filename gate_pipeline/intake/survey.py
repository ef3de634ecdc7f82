"""Reading a file that has no contract yet: the same readers, handing over each column as it was sent."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gate_pipeline.contract.model import Contract, Owner
from gate_pipeline.contract.source import Source
from gate_pipeline.intake.arrays import Ints
from gate_pipeline.intake.batches import Findings, TypedBatch
from gate_pipeline.intake.flaws import Unreadable
from gate_pipeline.intake.header_signs import Texts, columns_below, could_be_names, is_value, stands_apart
from gate_pipeline.intake.names import NameMatcher
from gate_pipeline.intake.reader import read_file
from gate_pipeline.intake.table import SEARCHED_ROWS, Layout, RawColumns, TableReader

_MAX_TITLE_ROWS = 20


@dataclass(frozen=True)
class SurveyBatch:
    """Consecutive rows of one table."""

    columns: RawColumns
    rows: int
    #: Whether `1.234` may mean 1234 here.
    point_may_group: bool


def columnless_contract(source: Source) -> Contract:
    """A contract that says only how to read. It is not validated, as a user's must have a column."""
    return Contract.model_construct(name="survey", owner=Owner(team="none"), source=source, columns=())


def survey(path: Path, source: Source, on_batch: Callable[[SurveyBatch], None]) -> Iterator[tuple[str, Findings]]:
    """Pass every row to `on_batch`. Yields each table's name and findings, whose `extra` lists its columns."""
    for reading in read_file(path, path.name, columnless_contract(source), make_table=partial(_SurveyTable, on_batch)):
        for _ in reading.batches:
            pass
        yield reading.name, reading.findings


class _AnyNames(NameMatcher):
    def count(self, sent: Sequence[str]) -> int:
        return len(set(sent) - {""})


class _SurveyTable(TableReader):
    expects_names = False

    def __init__(self, on_batch: Callable[[SurveyBatch], None], contract: Contract, findings: Findings) -> None:
        super().__init__(contract, findings)
        self.names = _AnyNames(())
        self._on_batch = on_batch

    def choose_header(self, rows: Iterable[Sequence[str]]) -> tuple[int, int] | None:
        """Put forward the row with the most names. `use_header` judges it, as it does under a contract."""
        trimmed = [[cell.strip() for cell in row] for row in rows]
        wide = _wide_rows(trimmed, ragged=self.findings.detected["format"] == "xlsx")
        table = [trimmed[index] for index in wide]
        candidates: list[int] = []
        for at, row in enumerate(table[:_MAX_TITLE_ROWS]):
            below = table[at + 1 :]
            if could_be_names(row, below) and not _is_unsplit(row, below):
                as_full = [above for above in table[:at] if _count(above) >= _count(row)]
                data_above = _count(row) > 2 and any(any(map(is_value, above)) for above in as_full)
                if not data_above and (stands_apart(row, below) or not (as_full or candidates)):
                    candidates.append(at)
        best = max(candidates, key=lambda at: (self.names.count(table[at]), _count(table[at])), default=None)
        return None if best is None else (wide[best], _count(table[best]))

    def positions_without_header(self, width: int) -> dict[str, int]:
        return {}

    def match_header(
        self, header: Sequence[str], line: int | None = None, placed: Mapping[str, int] | None = None
    ) -> Layout:
        """A name that is repeated in a row of the file counts as none, so that its column is found by position."""
        if line is not None:
            keys = [name.strip().lower() for name in header]
            first = {key: position for position, key in reversed(list(enumerate(keys)))}
            header = [name if first[keys[position]] == position else "" for position, name in enumerate(header)]
        return super().match_header(header, line, placed)

    def no_header_error(self, advice: str) -> Unreadable:
        if self.contract.source.header is not None:
            return Unreadable(
                "There is no row where source.header says. "
                "Put the header there (or, in the contract, correct that setting)."
            )
        return Unreadable(
            f"No header was found for certain in the first {SEARCHED_ROWS} rows. "
            "Start with a row of the columns' names "
            f"(or, in the contract, set source.header to its line, or to false if there is none, or {advice})."
        )

    def batches_by_name(self, declared: RawColumns, undeclared: RawColumns, lines: Ints) -> Iterator[TypedBatch]:
        self._record_columns(declared, undeclared)
        self._on_batch(SurveyBatch(undeclared, len(lines), self.point_may_group))
        return iter(())

    def finish(self) -> None:
        self.findings.extra = list(self._extra)


def _count(row: Texts) -> int:
    return sum(map(bool, row))


def _wide_rows(rows: Sequence[Texts], ragged: bool) -> list[int]:
    """The positions of the rows that fill most of the table's width. `ragged` rows end at their last value."""
    widths = Counter(len(row) for row in rows if _count(row) > 1)
    width = max(widths, key=lambda each: (widths[each], each), default=1)
    most = max((_count(row) for row in rows if len(row) == width), default=1)
    return [
        index
        for index, row in enumerate(rows)
        # pandas leaves the cell above its index empty.
        if any(row) and 2 * (_count(row) + (not row[0])) > most and (ragged or len(row) >= most)
    ]


def _is_unsplit(row: Texts, below: Sequence[Texts]) -> bool:
    """Whether the cells are what is left when lines are split at a delimiter that they do not use."""
    if len(row) > 1:
        columns = columns_below(row, below)
        return any(mark in cell and mark in "".join(column) for cell, column in columns for mark in ";\t|")
    texts = [other[0] for other in below if not is_value(other[0])]
    for mark in ",;\t|":
        counts = {text.count(mark) for text in texts}
        if mark in row[0] or (len(texts) > 1 and len(counts) == 1 and 0 not in counts):
            return True
    return False
