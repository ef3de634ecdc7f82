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
from gate_pipeline.intake.names import Names
from gate_pipeline.intake.reading import read_file
from gate_pipeline.intake.table import Sent, Table

# A number, date or time, an address, or what is left when a line is split at the wrong delimiter.
_NOT_A_NAME = re.compile(r"[-+(]?\d[\d\s.,:/TZ+()-]*|\S+@\S+\.\S+|.*[;\t|].*", re.DOTALL)
# Years and dates can head a wide table's columns, but these never do.
_ONLY_A_VALUE = re.compile(r"-?\d+[.,]\d+|.*\d:\d\d.*|\S+@\S+\.\S+|\+?[\d ()]{7,}")
_MOST_TITLES = 20


@dataclass(frozen=True)
class Surveyed:
    """Consecutive rows of one table."""

    columns: Mapping[str, Sent]
    rows: int
    #: Whether `1.234` may mean 1234 here.
    point_may_group: bool


def without_columns(source: Source) -> Contract:
    """A contract that says only how to read. It must have a column, so it has one that no file can."""
    column = Column(name="\0", type="string")
    return Contract.model_validate({"name": "survey", "owner": {"team": "none"}, "source": source, "schema": [column]})


def survey(
    path: Path, source: Source, see: Callable[[Surveyed], None], advance: Advance | None = None
) -> Iterator[tuple[str, Findings]]:
    """Show `see` every row of the file. Yields each table's name and findings; its columns are their `extra`."""
    for reading in read_file(path, path.name, without_columns(source), advance, partial(_Survey, see)):
        for _ in reading.batches:
            pass
        yield reading.name, reading.findings


class _AnyNames(Names):
    def count(self, sent: Sequence[str]) -> int:
        return len(set(sent))


class _Survey(Table):
    def __init__(self, see: Callable[[Surveyed], None], contract: Contract, findings: Findings) -> None:
        super().__init__(contract, findings)
        self.names = _AnyNames(())
        self._see = see

    def header_among(self, rows: Iterable[Sequence[str]]) -> tuple[int, int] | None:
        """With no names to look for, the header is the first row that is as wide as the table and reads like names."""
        trimmed = [[cell.strip() for cell in row] for row in rows]
        filled = [[cell for cell in row if cell] for row in trimmed]
        widths = Counter(len(row) for row, cells in zip(trimmed, filled, strict=True) if len(cells) > 1)
        usual = max(widths, key=lambda width: (widths[width], width), default=None)
        full = max((len(cells) for row, cells in zip(trimmed, filled, strict=True) if len(row) == usual), default=1)
        names = [len({cell for cell in cells if not _NOT_A_NAME.fullmatch(cell)}) for cells in filled]
        first = [at for at, cells in enumerate(filled) if 2 * len(cells) > full][:_MOST_TITLES]
        worded = [at for at in first if names[at] == len(filled[at])]
        # pandas leaves the cell above its index empty.
        whole = [at for at in first if len(filled[at]) + (not trimmed[at][0]) >= full]
        # A row of words just below a whole row may be the header under a title; further down, it is data.
        likely = [at for at in whole[:2] if at in worded]
        for at in (*likely, *(at for at in worded if not whole or at < whole[0]), *whole[:1]):
            if names[at] and not any(map(_ONLY_A_VALUE.fullmatch, filled[at])):
                return at, names[at]
        return None

    def no_header(self, searched: int, advice: str) -> Unreadable:
        return Unreadable(f"No header was found in the first {searched} rows. Add a row of column names, or {advice}.")

    def named(self, declared: Mapping[str, Sent], undeclared: Mapping[str, Sent], lines: Ints) -> Iterator[TypedBatch]:
        self._saw(declared, undeclared)
        self._see(Surveyed(undeclared, len(lines), self.point_may_group))
        return iter(())

    def finish(self) -> None:
        self.findings.extra = list(self._extra)
