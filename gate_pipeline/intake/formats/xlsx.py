"""Excel workbooks."""

import math
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
from openpyxl.utils import get_column_letter

from gate_pipeline.contract.columns import Column
from gate_pipeline.contract.types import NUMERIC, TEMPORAL
from gate_pipeline.errors import did_you_mean
from gate_pipeline.intake.batches import TypedBatch
from gate_pipeline.intake.flaws import Unreadable, max_row_bytes, over_limit
from gate_pipeline.intake.formats.workbook import Cell, Range, SheetRow, Workbook
from gate_pipeline.intake.header import REPEATED_HEADER, Header, Row, find_header, skip_footer, use_header
from gate_pipeline.intake.streams import ByteSource
from gate_pipeline.intake.table import BATCH_BYTES, MAX_CELLS, Layout, TableReader
from gate_pipeline.intake.values.cells import Cells, Kind

_BATCH_CELLS = 500_000
# Excel keeps 15 digits of a number, and writes zeros for the rest.
_EXACT_BELOW = 10**15
_MONEY_PLACES = 4
_DIGIT_FORMAT = re.compile(r'0(?:0|[- ]|\\.|"[^"0]*")*')


def read(source: ByteSource, table: TableReader) -> Iterator[TypedBatch]:
    with source.open_seekable() as stream:
        book = Workbook(stream)
        if book.missing:
            lost = table.quote(book.missing[:1])
            raise Unreadable(f"The workbook has lost its sheet {lost}. Ask for it to be sent again.")
        title, header = _choose_sheet(book, table)
        table.findings.detected["sheet"] = title
        # A sheet stores nothing for a blank cell at the end of its header.
        blanks = [""] * (max(header.placed.values(), default=0) + 1 - len(header.row.cells))
        layout = use_header(replace(header, row=replace(header.row, cells=[*header.row.cells, *blanks])), table)
        width = len(header.row.cells) + len(blanks)
        merged = book.merged_ranges(title)
        below = _rows_below(book.rows(title), header.row.line)
        rows = _without_footer(_below_whole_header(below, header, merged, table), layout, table)
        rows = _data_rows(rows, header, book.totals_rows(title, header.row.line), table)
        last_line = 0
        for chunk in _chunks(rows, width, table):
            last_line = chunk[-1][0]
            yield from _batches(chunk, layout, width, book.day_offset, table)
        for block in merged:
            if header.row.line < block.rows.start <= last_line:
                message = "Cells are merged here, and only the first holds the value. Unmerge them."
                table.add_suspicious(message, block.rows.start)


def _choose_sheet(book: Workbook, table: TableReader) -> tuple[str, Header]:
    titles = book.titles
    wanted = table.contract.source.sheet
    if wanted:
        titles = [title for title in titles if title.strip().casefold() == wanted.strip().casefold()]
        if not titles:
            raise Unreadable(
                f"There is no sheet '{wanted}', which source.sheet names.{did_you_mean(wanted, book.titles)}"
            )
    elif not table.expects_names or table.contract.source.header is False:
        titles = [title for title in titles if not book.is_hidden(title)] or titles
    headers = {title: header for title in titles if (header := find_header(_header_rows(book, title), table))}
    if not headers:
        raise table.no_header_error("set source.sheet")
    best = max(header.score for header in headers.values())
    chosen = [title for title, header in headers.items() if header.score == best]
    rivals = [title for title, header in headers.items() if 2 * header.score > best]
    visible = [title for title in chosen if not book.is_hidden(title)]
    # A hidden sheet is often an old copy, so it does not win over a visible one just by having more columns.
    chosen = visible or list(dict.fromkeys(chosen + [title for title in rivals if not book.is_hidden(title)]))
    if len(chosen) > 1:
        raise Unreadable(
            f"Several sheets have the declared columns: {table.quote(chosen)}. "
            "Send one of them (or, in the contract, set source.sheet)."
        )
    if not visible and not wanted:
        table.add_suspicious(
            "The sheet that was read is hidden. "
            "If it is the right one, unhide it (or, in the contract, set source.sheet)."
        )
    for title in rivals:
        if title != chosen[0]:
            table.add_suspicious(
                f"Sheet {table.quote([title])} also has most of the declared columns, and was not read. "
                "Send one sheet (or, in the contract, set source.sheet)."
            )
    return chosen[0], headers[chosen[0]]


def _header_rows(book: Workbook, title: str) -> Iterator[Row]:
    """The rows as text. A cell that is merged downwards is in each of its rows, as it is on the screen."""
    last_rows = {(block.rows.start, block.columns.start): block.rows[-1] for block in book.merged_ranges(title)}
    carried: dict[int, tuple[int, Cell]] = {}
    for line, cells in book.rows(title):
        carried = {position: entry for position, entry in carried.items() if entry[0] >= line}
        yield Row(line, line, _row_text({position: cell for position, (_, cell) in carried.items()} | cells))
        carried |= {at: (last_rows[line, at], cell) for at, cell in cells.items() if (line, at) in last_rows}


def _row_text(cells: dict[int, Cell]) -> list[str]:
    return [_cell_text(cells.get(position), None)[0] or "" for position in range(max(cells) + 1)]


def _rows_below(rows: Iterator[SheetRow], header_line: int) -> Iterator[SheetRow]:
    """The rows below the header that are not blank."""
    past_header = False
    for line, cells in rows:
        past_header |= line == header_line
        if all(isinstance(cell.value, str) and cell.value.isspace() for cell in cells.values()):
            continue
        if line > header_line:
            yield line, cells
        elif past_header and line < header_line:
            message = (
                "This row is above the header, but is stored after it. Open the workbook in a spreadsheet and save it."
            )
            raise Unreadable(message, line)


def _below_whole_header(
    rows: Iterator[SheetRow], header: Header, merged: Sequence[Range], table: TableReader
) -> Iterator[SheetRow]:
    """Pass the rows on, unless merged cells show that the first of them is the header's second row."""
    first = next(rows, None)
    if first is None:
        return
    line, cells = first
    blocks = [block for block in merged if header.row.line in block.rows]
    advice = (
        f"Make the header one row (or, in the contract, set source.header to {line}, "
        "and give a position to each column whose name there is blank or repeated)."
    )
    if any(line in block.rows for block in blocks):
        raise Unreadable(f"The header takes rows {header.row.line} and {line}. {advice}", header.row.line)
    all_text = all(isinstance(cell.value, str) for cell in cells.values())
    split = any(len(block.columns) > 1 and all(at in cells for at in block.columns) for block in blocks)
    if all_text and split and table.contract.source.header is None:
        message = f"The header has merged cells, and row {line} may be its second row. {advice}"
        (table.add_suspicious if table.expects_names else table.add_broken)(message, header.row.line)
    yield first
    yield from rows


def _without_footer(rows: Iterator[SheetRow], layout: Layout, table: TableReader) -> Iterator[SheetRow]:
    held: deque[SheetRow] = deque()
    for row in rows:
        held.append(row)
        if len(held) > (table.contract.source.footer or 0):
            yield held.popleft()
    skip_footer([Row(line, line, _row_text(cells)) for line, cells in held], layout, table)


def _data_rows(rows: Iterator[SheetRow], header: Header, totals: set[int], table: TableReader) -> Iterator[SheetRow]:
    names = header.row.cells
    start = min(header.row.filled, default=-1)
    for line, cells in rows:
        if line in totals:
            table.add_count("totals_rows", 1)
            continue
        for position in (position for position, cell in cells.items() if cell.uncalculated):
            table.add_broken(
                f"The formula in {get_column_letter(position + 1)}{line} has no stored result. "
                "Open the workbook in a spreadsheet and save it, or write values.",
                line,
            )
        if len(cells) > 1 and start in cells and cells[start].value == names[start] and _row_text(cells) == names:
            table.add_suspicious(REPEATED_HEADER, line)
            continue
        yield line, cells


def _chunks(rows: Iterator[SheetRow], width: int, table: TableReader) -> Iterator[list[SheetRow]]:
    """Group rows by cells and by bytes: a text that the workbook stores once may be in every row."""
    chunk: list[SheetRow] = []
    chunk_bytes = 0
    used: set[int] = set()
    for row in rows:
        texts = [cell.value for cell in row[1].values() if isinstance(cell.value, str)]
        row_bytes = sum(len(text) if text.isascii() else len(text.encode(errors="replace")) for text in texts)
        if row_bytes > max_row_bytes(table.limits):
            raise over_limit("A row has more bytes", table.limits, "field_bytes", row[0])
        table.add_unpacked(row_bytes)
        chunk.append(row)
        chunk_bytes += row_bytes
        used.update(row[1])
        if len(chunk) >= _BATCH_CELLS // width or len(chunk) * len(used) > MAX_CELLS or 2 * chunk_bytes >= BATCH_BYTES:
            yield chunk
            chunk = []
            chunk_bytes = 0
            used = set()
    if chunk:
        yield chunk


def _batches(
    rows: Sequence[SheetRow], layout: Layout, width: int, day_offset: int, table: TableReader
) -> Iterator[TypedBatch]:
    used = {position for _, cells in rows for position in cells}
    if len(used) > table.limits.columns:
        raise over_limit("The sheet has more columns", table.limits, "columns")
    beyond = sorted(position for position in used if position >= width)
    declared = {position: table.columns[name] for name, position in layout.declared.items()}
    nulls = table.contract.source.null_values
    columns = [Cells(pa.nulls(len(rows), pa.string()), Kind.TEXT)] * max(width, max(used) + 1)
    for position in used:
        sent = [_cell_text(cells.get(position), declared.get(position), day_offset) for _, cells in rows]
        sent = [(None, Kind.NULL) if text in nulls else (text, kind) for text, kind in sent]
        texts, kinds = zip(*sent, strict=True)
        columns[position] = Cells(pa.array(texts, pa.string()), np.array(kinds, np.uint8))
    wider = Layout(layout.declared, layout.undeclared, layout.unnamed + beyond)
    return table.batches_by_position(wider, columns, np.array([line for line, _ in rows]))


def _cell_text(cell: Cell | None, column: Column | None, day_offset: int = 0) -> tuple[str | None, Kind]:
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
        hours, rest = divmod(abs(value), timedelta(hours=1))
        sign = "-" if value.days < 0 else ""
        return f"{sign}{hours:02}{str(rest)[1:]}", Kind.TEMPORAL
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, date | time):
        return str(value), Kind.TEMPORAL
    if column and column.format == "excel" and wanted in TEMPORAL:
        value += day_offset
    return _number_text(value, cell.number_format, column)


def _number_text(value: float, number_format: str, column: Column | None) -> tuple[str, Kind]:
    wanted = column.kind if column else "string"
    if wanted == "number":
        return repr(value), Kind.NUMBER
    if abs(value) >= _EXACT_BELOW:
        return repr(value), Kind.SHORTENED
    text = f"{value:.15g}"
    if float(text) != value and (places := _meant_places(value, text, column)):
        if math.ulp(value) > 10.0**-places:
            return repr(value), Kind.SHORTENED
        text = repr(value)
    if wanted in NUMERIC or wanted == "boolean":
        return text, Kind.NUMBER
    if wanted in TEMPORAL:  # 20261001 is a date; 46296 is refused as a bare number.
        return text, Kind.TEXT
    if number_format in ("General", "@"):
        return text, Kind.TEXT
    if text.isdigit() and _DIGIT_FORMAT.fullmatch(number_format):
        return _apply_digit_format(text, number_format), Kind.TEXT
    return text, Kind.NUMBER


def _meant_places(value: float, shown: str, column: Column | None) -> int:
    """The decimal places of a number whose digits past the fifteenth are meant, or 0 if they are noise.

    Excel shows 15 digits, to hide the noise of binary arithmetic. Other programs store a sixteenth on purpose.
    """
    places = -int(Decimal(repr(value)).as_tuple().exponent)
    scale = column.sizes[1] if column and column.kind == "decimal" else 0
    rounds_to_short = len(Decimal(shown).as_tuple().digits) < 14
    return places if places <= _MONEY_PLACES or (places <= scale and not rounds_to_short) else 0


def _apply_digit_format(digits: str, number_format: str) -> str:
    """A whole number as a format such as 00000 or 000-00-0000 shows it."""
    tokens = re.findall(r'\\.|"[^"]*"|.', number_format)
    places = tokens.count("0")
    digits = digits.zfill(places)
    overflow = len(digits) - places
    remaining = iter(digits[overflow:])
    shown = (next(remaining) if token == "0" else token.removeprefix("\\").strip('"') for token in tokens)
    return digits[:overflow] + "".join(shown)
