"""Finding the header among the first rows of a sheet or a delimited file, and judging the rows left out."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from gate_pipeline.common.text import plural
from gate_pipeline.contract.types import NUMERIC
from gate_pipeline.intake.arrays import from_strings
from gate_pipeline.intake.batches import DoubtfulFooter
from gate_pipeline.intake.flaws import Unreadable
from gate_pipeline.intake.table import Layout, TableReader
from gate_pipeline.intake.values.cells import Cells, Kind
from gate_pipeline.intake.values.conversion import Converted

SEARCHED_ROWS = 100
#: A year, a month or a day, which may head a column of a wide table.
PERIOD = re.compile(r"(?:19|20)\d\d(?:[-/.]\d\d?){0,2}|\d\d?[-/.](?:\d\d?[-/.])?(?:19|20)\d\d|\d\d?/\d\d?/\d\d")
# A number with or without a currency sign, a time, or an address. Digits after a zero are a code, as a name can be.
_VALUE = re.compile(r"(?!0\d+$)[-+(\s$£€¥]*\d[\d\s.,'()%$£€¥]*|\S*\s?\d{1,2}:\d\d.*|[^\s@]+@\S+\.\S+")


@dataclass(frozen=True)
class Row:
    line: int
    last_line: int
    cells: Sequence[str]

    @property
    def filled(self) -> dict[int, str]:
        return {position: cell for position, cell in enumerate(self.cells) if cell.strip()}


@dataclass(frozen=True)
class Header:
    #: With `source.header: false`, a row of blanks on line 0.
    row: Row
    #: How many declared columns it names. With no header, whether the first row is as wide as they are.
    score: int
    above: Sequence[Row]
    #: The columns that are found by their place, from 0.
    placed: dict[str, int]


def is_value(cell: str) -> bool:
    """Whether a cell reads as a value, and not as a column's name."""
    cell = cell.strip()
    return bool(_VALUE.fullmatch(cell[:200])) and not PERIOD.fullmatch(cell)


def find_header(rows: Iterable[Row], table: TableReader) -> Header | None:
    line = table.contract.source.header
    if line is False:
        return _absent_header(rows, table)
    if line:
        return _header_at(line, rows, table)
    seen: list[Row] = []

    def cells() -> Iterator[Sequence[str]]:
        for row in islice(rows, SEARCHED_ROWS):
            seen.append(row)
            yield row.cells

    if found := table.choose_header(cells()):
        position, score = found
        return Header(seen[position], score, tuple(seen[:position]), table.positions)
    return None


def _header_at(line: int, rows: Iterable[Row], table: TableReader) -> Header | None:
    above: list[Row] = []
    for row in rows:
        if row.line >= line:
            score = table.names.count(row.cells)
            all_placed = not table.sought_by_name
            found = row.line == line and row.filled and (score or all_placed)
            return Header(row, score, above, table.positions) if found else None
        above.append(row)
    return None


def _absent_header(rows: Iterable[Row], table: TableReader) -> Header | None:
    first = next((row for row in rows if row.filled), None)
    if first is None:
        return None
    placed = table.positions_without_header(len(first.cells))
    width = max(placed.values(), default=0) + 1
    fits = len(first.cells) >= width
    if table.positions or not table.expects_names:
        width = max(width, len(first.cells))
    elif any(first.cells[width:]):
        fits = False
    if table.expects_names and 2 * table.names.count(first.cells) > len(first.filled):
        advice = "Remove the row (or, in the contract, that setting)."
        raise Unreadable(f"This row names the columns, but source.header is false. {advice}", first.line)
    return Header(Row(0, 0, [""] * width), int(fits), (), placed)


def use_header(header: Header, table: TableReader) -> Layout:
    """Use this row as the header, and report the rows above it."""
    row = header.row
    searched = table.contract.source.header is None
    if searched and table.expects_names and not _is_convincing(header, table):
        raise Unreadable(
            "No header was found: this row names one declared column, but may be data. "
            "Start with a row of all the columns' names "
            "(or, in the contract, set source.header to this line if it is the header, or to false if there is none).",
            row.line,
        )
    table.findings.detected["header_line"] = str(row.line or "none")
    table.add_count("title_rows", sum(bool(above.filled) for above in header.above))
    layout = table.match_header(row.cells, row.line or None, header.placed)
    if searched and table.expects_names and not _report_earlier_table(header, table):
        _report_data_above(header, layout, table)
    return layout


def _is_convincing(header: Header, table: TableReader) -> bool:
    """Two declared names in a row are no accident. One may be a value, as ID is Idaho, so it needs more."""
    cells = list(header.row.filled.values())
    if header.score > 1 or len(cells) == 1:
        return True
    sent, column = next((cell, table.columns[name]) for cell in cells if (name := table.names.declared(cell)))
    if column.kind != "string":
        return True  # The rows below prove it, or fail their type.
    wanted = table.sought_by_name
    exact = sent.strip() in (column.name, *column.aliases)
    if exact and wanted == 1:
        return True
    if any(map(is_value, cells)) or any(len(row.filled) >= len(cells) > 2 for row in header.above):
        return False
    return exact or min(len(cells), wanted) <= 2


def _report_earlier_table(header: Header, table: TableReader) -> bool:
    """Report another header above this one that has rows of its own, as when two exports are joined."""
    above = [row for row in header.above if row.filled]
    for index, row in enumerate(above[:-1]):
        score = table.names.count(row.cells)
        below = sum(len(other.cells) == len(row.cells) for other in above[index + 1 :])
        if 2 * score <= len(row.filled) or (score == 1 and below < 2):
            continue
        message = (
            f"Another table starts here, above the header on line {header.row.line}, and its rows were not read. "
            "Deliver each table as a file of its own (or, in the contract, set source.header)."
        )
        if 2 * score > header.score or score == len(row.filled) > 1:
            table.add_broken(message, row.line)
        else:
            table.add_suspicious(message, row.line)
        return True
    return False


def _report_data_above(header: Header, layout: Layout, table: TableReader) -> None:
    width = len(layout.declared) + len(layout.undeclared)
    for row in header.above:
        filled = row.filled
        if 2 * len(filled) <= width and (len(filled) < 2 or not is_value(row.cells[0])):
            continue
        typed = _typed_cells(row, layout, table)
        fitting = [layout.declared[name] for name, cell in typed.items() if not cell.failed[0]]
        fits = len(fitting) == len(typed)
        # Two cells are also what a title such as "Exported,2026-10-01" has.
        if typed and fits and 2 * len(filled) > width and (len(filled) > 2 or len(typed) == width):
            message = (
                "This row looks like data, but it is above the header. "
                "Put the header first (or, in the contract, set source.header)."
            )
            table.add_broken(message, row.line)
        elif (len(filled) >= width and (fits or fitting)) or 0 in fitting or (fits and len(filled) > 2):
            message = (
                "This row was skipped as a title above the header, but it may be data. "
                "Put the header first (or, in the contract, set source.header)."
            )
            table.add_suspicious(message, row.line)


def skip_footer(rows: Sequence[Row], layout: Layout, table: TableReader) -> None:
    """Count the rows that `source.footer` leaves out, and note if the first of them could be data."""
    wanted = table.contract.source.footer or 0
    if len(rows) < wanted:
        raise Unreadable(
            f"source.footer is {wanted}, but the table has only {plural(len(rows), 'row')}. "
            "Check that the file is whole."
        )
    table.add_count("footer_rows", len(rows))
    if not rows:
        return
    first = rows[0]
    filled = first.filled
    needed = [position for name, position in layout.declared.items() if table.columns[name].required]
    if 2 * len(filled) <= len(layout.declared) + len(layout.undeclared) or not filled.keys() >= set(needed):
        return
    typed = _typed_cells(first, layout, table)
    if typed and not any(cell.failed[0] for cell in typed.values()):
        numbers = {name: cell.values[0].as_py() for name, cell in typed.items() if table.columns[name].kind in NUMERIC}
        message = "This row was left out by source.footer, but it may be data. Check that the file has its footer."
        flaw = DoubtfulFooter(message, first.line, {name: float(number or 0) for name, number in numbers.items()})
        table.findings.suspicious.append(flaw)


def _typed_cells(row: Row, layout: Layout, table: TableReader) -> dict[str, Converted]:
    """The row's cells in the columns that are not text, each converted to its column's type."""
    filled = row.filled
    return {
        name: table.convert(name, Cells(from_strings([filled[position]]), Kind.TEXT), on_trial=True)
        for name, position in layout.declared.items()
        if position in filled and table.columns[name].kind != "string"
    }
