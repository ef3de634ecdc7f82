"""Excel workbooks."""

import re
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from itertools import islice

import numpy as np
import pyarrow as pa
from openpyxl.utils import get_column_letter

from gate_pipeline.contract.model import Column
from gate_pipeline.contract.types import NUMERIC, TEMPORAL
from gate_pipeline.errors import did_you_mean
from gate_pipeline.intake.batches import TypedBatch
from gate_pipeline.intake.flaws import Unreadable, over_limit
from gate_pipeline.intake.formats.workbook import Cell, SheetRow, Workbook
from gate_pipeline.intake.header import SEARCHED_ROWS, Header, Row, find_header, use_header
from gate_pipeline.intake.streams import ByteSource
from gate_pipeline.intake.table import Layout, TableReader
from gate_pipeline.intake.values.cells import Cells, Kind

_BATCH_CELLS = 500_000
# Excel keeps 15 digits of a number, and writes zeros for the rest.
_EXACT_BELOW = 10**15
_DIGIT_FORMAT = re.compile(r'0(?:0|[- ]|\\.|"[^"0]*")*')


def read(source: ByteSource, table: TableReader) -> Iterator[TypedBatch]:
    with source.open_seekable() as stream:
        book = Workbook(stream)
        if book.missing:
            raise Unreadable(f"The workbook has lost its sheet '{book.missing[0]}'. Ask for it to be sent again.")
        title, header = _choose_sheet(book, table)
        table.findings.detected["sheet"] = title
        layout = use_header(header, table)
        rows = _data_rows(book.rows(title), header, table)
        while chunk := list(islice(rows, max(1, _BATCH_CELLS // len(header.row.cells)))):
            yield from _batches(chunk, layout, len(header.row.cells), table)
        for first, last in book.merged_ranges:
            if last > header.row.line:
                table.add_suspicious("Cells are merged here, and only the first holds the value. Unmerge them.", first)


def _choose_sheet(book: Workbook, table: TableReader) -> tuple[str, Header]:
    titles = book.titles
    if wanted := table.contract.source.sheet:
        titles = [title for title in titles if title.strip().casefold() == wanted.strip().casefold()]
        if not titles:
            raise Unreadable(
                f"There is no sheet '{wanted}', which source.sheet names.{did_you_mean(wanted, book.titles)}"
            )
    headers = {}
    for title in titles:
        if header := find_header((Row(line, line, _row_text(cells)) for line, cells in book.rows(title)), table):
            headers[title] = header
    if not headers:
        raise table.no_header_error(SEARCHED_ROWS, "set source.sheet")
    best = max(header.score for header in headers.values())
    chosen = [title for title, header in headers.items() if header.score == best]
    chosen = [title for title in chosen if not book.is_hidden(title)] or chosen
    if len(chosen) > 1:
        listed = ", ".join(f"'{title}'" for title in chosen)
        raise Unreadable(f"Several sheets have the declared columns: {listed}. Set source.sheet.")
    for title, header in headers.items():
        if title != chosen[0] and 2 * header.score > best:
            table.add_suspicious(
                f"Sheet '{title}' also has most of the declared columns, and was not read. Set source.sheet."
            )
    return chosen[0], headers[chosen[0]]


def _row_text(cells: dict[int, Cell]) -> list[str]:
    return [_cell_text(cells.get(position), None)[0] or "" for position in range(max(cells) + 1)]


def _data_rows(rows: Iterator[SheetRow], header: Header, table: TableReader) -> Iterator[SheetRow]:
    names = header.row.cells
    start = next(position for position, name in enumerate(names) if name)
    for line, cells in rows:
        if line <= header.row.line:
            continue
        uncalculated = [position for position, cell in cells.items() if cell.uncalculated]
        for position in uncalculated:
            table.add_broken(
                f"The formula in {get_column_letter(position + 1)}{line} has no stored result. "
                "Open the workbook in a spreadsheet and save it, or write values.",
                line,
            )
        if all(isinstance(cell.value, str) and cell.value.isspace() for cell in cells.values()):
            continue
        if len(cells) > 1 and start in cells and cells[start].value == names[start] and _row_text(cells) == names:
            table.add_suspicious("The header is repeated here, and was skipped. Check for rows sent twice.", line)
            continue
        yield line, cells


def _batches(rows: Sequence[SheetRow], layout: Layout, width: int, table: TableReader) -> Iterator[TypedBatch]:
    used = {position for _, cells in rows for position in cells}
    if len(used) > table.limits.columns:
        raise over_limit("The sheet has more columns", table.limits, "columns")
    beyond = sorted(position for position in used if position >= width)
    declared = {position: table.contract.column(name) for name, position in layout.declared.items()}
    nulls = table.contract.source.null_values
    columns = [Cells(pa.nulls(len(rows), pa.string()), Kind.TEXT)] * max(width, max(used) + 1)
    for position in used:
        sent = [_cell_text(cells.get(position), declared.get(position)) for _, cells in rows]
        sent = [(None, Kind.NULL) if text in nulls else (text, kind) for text, kind in sent]
        texts, kinds = zip(*sent, strict=True)
        columns[position] = Cells(pa.array(texts, pa.string()), np.array(kinds, np.uint8))
    wider = Layout(layout.declared, layout.undeclared, layout.unnamed + beyond)
    return table.batches_by_position(wider, columns, np.array([line for line, _ in rows]))


def _cell_text(cell: Cell | None, column: Column | None) -> tuple[str | None, Kind]:
    """A cell as text, written the way that its column's type needs."""
    if cell is None or cell.uncalculated:
        return None, Kind.NULL
    value = cell.value
    wanted = column.kind if column else "string"
    if isinstance(value, str):
        return value, Kind.ERROR if cell.error else Kind.TEXT
    if isinstance(value, bool):
        return str(value).upper(), Kind.TEXT if wanted == "string" else Kind.BOOLEAN
    if isinstance(value, timedelta):
        hours, rest = divmod(value, timedelta(hours=1))
        return f"{hours:02}{str(rest)[1:]}", Kind.TEMPORAL
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, date | time):
        return str(value), Kind.TEMPORAL
    return _number_text(value, cell.number_format, column)


def _number_text(value: float, number_format: str, column: Column | None) -> tuple[str, Kind]:
    wanted = column.kind if column else "string"
    if wanted == "number":
        return repr(value), Kind.NUMBER
    if abs(value) >= _EXACT_BELOW:
        return repr(value), Kind.SHORTENED
    # Digits past the fifteenth are the noise of binary arithmetic, which Excel never shows.
    text = f"{value:.15g}"
    if wanted in NUMERIC or wanted == "boolean":
        return text, Kind.NUMBER
    if wanted in TEMPORAL:  # 20261001 is a date; 46296 is refused as a bare number.
        return text, Kind.TEXT
    if number_format in ("General", "@"):
        return text, Kind.TEXT
    if text.isdigit() and _DIGIT_FORMAT.fullmatch(number_format):
        return _apply_digit_format(text, number_format), Kind.TEXT
    return text, Kind.NUMBER


def _apply_digit_format(digits: str, number_format: str) -> str:
    """A whole number as a format such as 00000 or 000-00-0000 shows it."""
    tokens = re.findall(r'\\.|"[^"]*"|.', number_format)
    places = tokens.count("0")
    digits = digits.zfill(places)
    overflow = len(digits) - places
    remaining = iter(digits[overflow:])
    shown = (next(remaining) if token == "0" else token.removeprefix("\\").strip('"') for token in tokens)
    return digits[:overflow] + "".join(shown)
