"""Reading a file that has no contract yet: the same readers, handing over each column as it was sent."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gate_pipeline.common.progress import Advance
from gate_pipeline.contract.model import Column, Contract, Source
from gate_pipeline.intake.arrays import Ints
from gate_pipeline.intake.batches import Findings, TypedBatch
from gate_pipeline.intake.flaws import Unreadable
from gate_pipeline.intake.header import PERIOD, is_value
from gate_pipeline.intake.names import NameMatcher
from gate_pipeline.intake.reader import read_file
from gate_pipeline.intake.table import Layout, RawColumns, TableReader

# What is left when a line is split at the wrong delimiter.
_UNSPLIT = re.compile(r"[;\t|]")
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
        return len(set(sent) - {""})


class _SurveyTable(TableReader):
    expects_names = False

    def __init__(self, on_batch: Callable[[SurveyBatch], None], contract: Contract, findings: Findings) -> None:
        super().__init__(contract, findings)
        self.names = _AnyNames(())
        self._on_batch = on_batch

    def choose_header(self, rows: Iterable[Sequence[str]]) -> tuple[int, int] | None:
        """With no names to look for, the header is the first wide row that reads like names, if no data is above it."""
        trimmed = [[cell.strip() for cell in row] for row in rows]
        counts = [sum(map(bool, row)) for row in trimmed]
        widths = Counter(len(row) for row, count in zip(trimmed, counts, strict=True) if count > 1)
        usual_width = max(widths, key=lambda width: (widths[width], width), default=1)
        most = max((count for row, count in zip(trimmed, counts, strict=True) if len(row) == usual_width), default=1)
        # pandas leaves the cell above its index empty.
        wide = [
            index for index, row in enumerate(trimmed) if counts[index] and 2 * (counts[index] + (not row[0])) > most
        ]
        table = [trimmed[index] for index in wide]
        at = next((at for at in range(min(len(table), _MAX_TITLE_ROWS)) if _reads_as_names(table, at)), None)
        if at is None or (most == 1 and _is_unsplit([row[0] for row in table[at:]])):
            return None
        # A row of words that is narrower than the next row of words is a title, if that one is shown to be a header.
        while at + 1 < len(table) and counts[wide[at + 1]] > counts[wide[at]] and _reads_as_names(table, at + 1):
            ragged = self.findings.detected["format"] != "xlsx" and len(table[at]) < usual_width
            if ragged or _has_values_below(table, at + 1):
                at += 1
            elif all(table[at][1:]) and len(table[at]) == usual_width:
                break
            else:
                return None
        full_above = [index for index in wide[:at] if counts[index] >= counts[wide[at]]]
        if full_above and (counts[wide[at]] > 2 or not _has_values_below(table, at)):
            return None
        return wide[at], counts[wide[at]]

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

    def no_header_error(self, searched: int, advice: str) -> Unreadable:
        if self.contract.source.header is not None:
            return Unreadable(
                "There is no row where source.header says. "
                "Put the header there (or, in the contract, correct that setting)."
            )
        return Unreadable(
            f"No header was found for certain in the first {searched} rows. Start with a row of the columns' names "
            f"(or, in the contract, set source.header to its line, or to false if there is none, or {advice})."
        )

    def batches_by_name(self, declared: RawColumns, undeclared: RawColumns, lines: Ints) -> Iterator[TypedBatch]:
        self._record_columns(declared, undeclared)
        self._on_batch(SurveyBatch(undeclared, len(lines), self.point_may_group))
        return iter(())

    def finish(self) -> None:
        self.findings.extra = list(self._extra)


def _reads_as_names(table: Sequence[Sequence[str]], at: int) -> bool:
    """Whether a row holds no value, and no cell that is of a kind with the cells below it."""
    row = table[at]
    below = [other for other in table[at + 1 : at + 21] if other != row]
    periods = sum(bool(PERIOD.fullmatch(cell)) for cell in row)
    for position, cell in enumerate(row):
        column = [other[position] for other in below if position < len(other) and other[position]]
        if is_value(cell) or _UNSPLIT.search(cell) or cell in column:
            return False
        if not column:
            continue
        if PERIOD.fullmatch(cell):
            if all(map(PERIOD.fullmatch, column)) or (periods == 1 and cell.isdigit() and column[0].isdigit()):
                return False
        elif re.search(r"\d", cell) and _outline(cell) == _outline(column[0]):
            return False
    return True


def _is_unsplit(lines: Sequence[str]) -> bool:
    """Whether what looks like one column is rather whole rows, split at a delimiter that they do not use."""
    texts = [line for line in lines[1:] if not is_value(line)]
    regular = (
        len(texts) > 1 and len({text.count(mark) for text in texts}) == 1 and mark in texts[0] for mark in ",;\t|"
    )
    return "," in lines[0] or any(regular)


def _outline(cell: str) -> str:
    return re.sub(r"\d", "9", cell)


def _has_values_below(table: Sequence[Sequence[str]], at: int) -> bool:
    """Whether some word in a row heads a column of nothing but numbers or dates."""
    for position, cell in enumerate(table[at]):
        column = [other[position] for other in table[at + 1 :] if position < len(other) and other[position]]
        if cell and column and all(is_value(value) or PERIOD.fullmatch(value) for value in column):
            return True
    return False
