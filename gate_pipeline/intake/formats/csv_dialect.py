"""The delimiter and the header of delimited text, found together by the contract's column names."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from gate_pipeline.intake.flaws import Unreadable
from gate_pipeline.intake.header import SEARCHED_ROWS, Header, Row, find_header
from gate_pipeline.intake.table import Table

_USUAL = ",;\t|"


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    header: Header
    #: The fewest and the most fields that a row may have.
    narrowest: int
    widest: int
    #: Whether a space after a delimiter belongs to it, as in `a, b`.
    spaced: bool


def find_dialect(head: str, whole: bool, table: Table) -> Dialect:
    """`head` is the start of the text, or the `whole` of it."""
    if not head.strip():
        raise Unreadable("The file is empty: it has only blank lines. Ask for it to be sent again.")
    hint = re.match(r'(?i)"?sep=([^\r\n])"?[,;\t]*(?:\r\n|\r|\n)', head)
    skipped = int(bool(hint))
    head = head[hint.end() :] if hint else head
    candidates = _declared(table) or (hint[1] if hint else _USUAL)
    found = []
    for mark in candidates:
        if candidate := find_header(_rows(head, mark, skipped), table):
            found.append((mark, candidate))
            if candidate.score == len(table.contract.columns) > 1:
                break  # No other delimiter could name every column too.
    if not found:
        raise table.no_header(SEARCHED_ROWS, "set source.delimiter")
    delimiter, header = max(found, key=lambda pair: (pair[1].score, len(pair[1].row.cells), -pair[1].row.line))
    cells = header.row.cells
    named = max(position for position, cell in enumerate(cells) if cell.strip()) + 1

    first_rows = list(islice(_rows(head, delimiter, skipped), 2 * SEARCHED_ROWS))
    below = [row for row in (first_rows if whole else first_rows[:-1]) if row.line > header.row.line]
    filled = [row.cells for row in below if any(row.cells)]
    widths = {len(row) for row in filled}
    before = header.row.line - skipped - 1
    lines = islice(io.StringIO(head, newline=""), before, before + SEARCHED_ROWS)
    spaced = not _declared(table) and _spaced(next(lines), "".join(lines), delimiter)
    # Only when all rows agree: one row with a spare empty field has more likely had its cells shifted.
    if len(widths) == 1 and (width := widths.pop()) > len(cells) and not any(any(row[named:]) for row in filled):
        table.suspicious(
            "The rows end in more delimiters than the header does. The empty fields were ignored; check "
            "that no cell holds an unquoted delimiter.",
            header.row.last_line + 1,
        )
        return Dialect(delimiter, header, width, width, spaced)
    return Dialect(delimiter, header, named, len(cells), spaced)


def _spaced(header: str, below: str, delimiter: str) -> bool:
    """Whether a space follows every delimiter in the header, and most of those below it."""
    pair = f"{delimiter} "
    return 0 < header.count(pair) == header.count(delimiter) and 2 * below.count(pair) >= below.count(delimiter)


def _declared(table: Table) -> str | None:
    source = table.contract.source
    if source.delimiter:
        return "\t" if source.delimiter.lower() in ("tab", "\\t") else source.delimiter
    return "\t" if source.format == "tsv" else None


def _rows(head: str, delimiter: str, skipped: int) -> Iterator[Row]:
    try:
        reader = csv.reader(io.StringIO(head, newline=""), delimiter=delimiter, skipinitialspace=delimiter != " ")
        line = 1
        for cells in reader:
            if cells:
                yield Row(skipped + line, skipped + reader.line_num, cells)
            line = reader.line_num + 1
    except (csv.Error, ValueError):
        return  # A cell too long for the csv module is no header; the rows before it have been seen.
