"""Finding the header among the first rows of a sheet or a delimited file, and judging the rows left out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from gate_pipeline.common.text import plural
from gate_pipeline.contract.total_labels import is_total_label
from gate_pipeline.contract.types import NUMERIC
from gate_pipeline.intake.arrays import from_strings
from gate_pipeline.intake.batches import DoubtfulFooter
from gate_pipeline.intake.flaws import Unreadable
from gate_pipeline.intake.header_signs import (
    COMPARED_ROWS,
    NULL_WORDS,
    columns_below,
    could_be_names,
    has_digit,
    heads_values,
    is_value,
    stands_apart,
)
from gate_pipeline.intake.table import SEARCHED_ROWS, Layout, TableReader
from gate_pipeline.intake.values.cells import Cells, Kind
from gate_pipeline.intake.values.conversion import Converted

REPEATED_HEADER = "The header is repeated here, and was skipped. Check for rows sent twice."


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
    #: The cells of the next rows, if it was searched for.
    below: Sequence[Sequence[str]] = ()


def find_header(rows: Iterator[Row], table: TableReader) -> Header | None:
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
        following = islice(chain(seen[position + 1 :], rows), COMPARED_ROWS)
        below = [row.cells for row in following if row.filled]
        return Header(seen[position], score, tuple(seen[:position]), table.positions, below)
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
    if searched and not _is_convincing(header, table):
        advice = (
            "Start with one row of all the columns' names "
            "(or, in the contract, set source.header to the header's line, or to false if there is none)."
        )
        if table.expects_names:
            message = f"No header was found: this row names one declared column, but may be data. {advice}"
            raise Unreadable(message, row.line)
        table.add_suspicious(f"The rows below do not show whether this row is the header. {advice}", row.line)
    table.findings.detected["header_line"] = str(row.line or "none")
    table.add_count("title_rows", sum(bool(above.filled) for above in header.above))
    layout = table.match_header(row.cells, row.line or None, header.placed)
    if searched and table.expects_names:
        _report_rows_above(header, layout, table)
    return layout


def _is_convincing(header: Header, table: TableReader) -> bool:
    """Two declared names in a row are no accident. One may be a value, as ID is Idaho, so it needs more."""
    row = header.row.cells
    below = header.below
    if not table.expects_names:
        second_header = below and could_be_names(below[0], below[1:]) and heads_values(below[0], below[1:])
        return not below or (stands_apart(row, below) and not second_header)
    filled = header.row.filled
    if header.score > 1 or len(filled) == 1:
        return True
    position, name = next((at, name) for at, cell in filled.items() if (name := table.names.declared(cell)))
    column = table.columns[name]
    if column.kind != "string":
        return True  # The rows below prove it, or fail their type.
    if table.sought_by_name == 1:
        if row[position].strip() in (column.name, *column.aliases):
            return True
        row = row[:position]  # It names all that is sought, and a wide table may go on with sizes or ages.
    data_above = any(len(above.filled) >= len(filled) > 2 for above in header.above)
    return could_be_names(row, below) and not data_above


def _report_rows_above(header: Header, layout: Layout, table: TableReader) -> None:
    """Report the rows above the header that are no titles."""
    above = [row for row in header.above if row.filled]
    for index, row in enumerate(above):
        if _starts_table(row, above[index + 1 :], table):
            message = (
                f"Another table starts here, above the header on line {header.row.line}, and its rows were not read. "
                "Deliver each table as a file of its own (or, in the contract, set source.header)."
            )
            if table.names.count(row.cells) > 1:
                table.add_broken(message, row.line)
                return
            table.add_suspicious(message, row.line)
        _report_data_above(row, header, layout, table)


def _starts_table(row: Row, following: Sequence[Row], table: TableReader) -> bool:
    """Whether a row is another header with rows of its own, as when two exports are joined."""
    score = table.names.count(row.cells)
    if 2 * score <= len(row.filled):
        return False
    return bool(following) if score > 1 else sum(len(other.cells) == len(row.cells) for other in following) > 1


def _report_data_above(row: Row, header: Header, layout: Layout, table: TableReader) -> None:
    width = len(layout.declared) + len(layout.undeclared)
    filled = row.filled
    full = len(filled) >= width
    wide = 2 * len(filled) > width
    like_a_row = len(filled) > 1 and any(Row(0, 0, cells).filled.keys() == filled.keys() for cells in header.below)
    if not (wide or like_a_row or (len(filled) > 1 and is_value(row.cells[0]))):
        return
    typed = _typed_cells(row, layout, table)
    fitting = [layout.declared[name] for name, cell in typed.items() if not cell.failed[0]]
    fits = len(fitting) == len(typed)
    advice = "Put the header first (or, in the contract, set source.header)."
    # Two cells are also what a title such as "Exported,2026-10-01" has.
    if fitting and wide and (len(filled) > 2 or len(fitting) == width) and not _has_words_over_numbers(row, header):
        table.add_broken(f"This row looks like data, but it is above the header. {advice}", row.line)
    elif (fitting and full) or 0 in fitting or (fits and (full or like_a_row or len(filled) > 2)):
        message = f"This row was skipped as a title above the header, but it may be data. {advice}"
        table.add_suspicious(message, row.line)


def _has_words_over_numbers(row: Row, header: Header) -> bool:
    """Whether a row is unlike the table's. Declared types are not asked, or declaring one could lift a refusal."""
    return any(
        column and not has_digit(cell) and cell not in NULL_WORDS and all(map(is_value, column))
        for cell, column in columns_below(row.cells, header.below)
    )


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
    sparse = 2 * len(filled) < len(layout.declared) + len(layout.undeclared)
    if sparse or not filled.keys() >= set(needed) or any(map(is_total_label, filled.values())):
        return
    typed = _typed_cells(first, layout, table)
    # One text alone is a note.
    if (typed or len(filled) > 1) and not any(cell.failed[0] for cell in typed.values()):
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
