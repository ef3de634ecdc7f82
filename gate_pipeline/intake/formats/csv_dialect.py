"""The delimiter and the header of delimited text, found together by the contract's column names."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from gate_pipeline.intake.flaws import Unreadable
from gate_pipeline.intake.header import Header, Row, find_header
from gate_pipeline.intake.table import SEARCHED_ROWS, TableReader

_USUAL_DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    header: Header
    #: The fewest and the most fields that a row may have.
    min_fields: int
    max_fields: int
    #: Whether a space after a delimiter belongs to it, as in `a, b`.
    spaced: bool


def find_dialect(head: str, whole: bool, table: TableReader) -> Dialect:
    """Find the delimiter and header in `head`, the start of the text. `whole` says that it is all of the text."""
    if not head.strip():
        raise Unreadable("The file is empty: it has only blank lines. Ask for it to be sent again.")
    sep_line = re.match(r'(?i)"?sep=([^\r\n])"?[,;\t]*(?:\r\n|\r|\n)', head)
    skipped = 0
    candidates = _USUAL_DELIMITERS
    if sep_line:
        skipped = 1
        head = head[sep_line.end() :]
        candidates = sep_line[1]
    headers = []
    for mark in _declared_delimiter(table) or candidates:
        if candidate := find_header(parse_rows(head, mark, skipped), table):
            headers.append((mark, candidate))
            if candidate.row.line and candidate.score == len(table.contract.columns) > 1:
                break  # No other delimiter could name every column too.
    if not headers:
        raise table.no_header_error("set source.delimiter")
    delimiter, header = max(headers, key=lambda pair: _rank(pair[1]))
    if not header.row.line:
        _check_one_delimiter([mark for mark, other in headers if _rank(other) == _rank(header)], header)
        header = replace(header, row=replace(header.row, last_line=skipped))
    cells = header.row.cells
    placed = [position for position in header.placed.values() if position < len(cells)]
    named_width = max([*header.row.filled, *placed], default=len(cells) - 1) + 1

    below = (row for row in parse_rows(head, delimiter, skipped) if row.line > header.row.line and any(row.cells))
    footer = table.contract.source.footer or 0
    first_rows = list(islice(below, 2 * SEARCHED_ROWS + footer))
    left_out = footer if whole else footer + 1  # The last row may be cut short.
    filled = [row.cells for row in first_rows[: max(0, len(first_rows) - left_out)]]
    widths = {len(row) for row in filled}
    before = max(0, header.row.line - skipped - 1)
    lines = islice(io.StringIO(head, newline=""), before, before + SEARCHED_ROWS)
    spaced = not _declared_delimiter(table) and _is_spaced(next(lines), "".join(lines), delimiter)
    # Only when all rows agree: one row with a spare empty field has more likely had its cells shifted.
    width = widths.pop() if len(widths) == 1 else 0
    if width > len(cells) and not any(any(row[named_width:]) for row in filled):
        table.add_suspicious(
            "The rows end in more delimiters than the header does. The empty fields were ignored; check "
            "that no cell holds an unquoted delimiter.",
            header.row.last_line + 1,
        )
        return Dialect(delimiter, header, width, width, spaced)
    return Dialect(delimiter, header, named_width, len(cells), spaced)


def _rank(header: Header) -> tuple[int, int, int]:
    return header.score, len(header.row.cells), -header.row.line


def _check_one_delimiter(fitting: list[str], header: Header) -> None:
    """With no names to go by, two delimiters that split the first row equally well cannot be told apart."""
    if header.score and len(fitting) > 1 and len(header.row.cells) > 1:
        raise Unreadable(
            "The first row can be split at more than one delimiter. "
            "Quote the columns' names (or, in the contract, set source.delimiter)."
        )


def _is_spaced(header: str, below: str, delimiter: str) -> bool:
    """Whether a space follows every delimiter in the header, and most of those below it."""
    pair = f"{delimiter} "
    return 0 < header.count(pair) == header.count(delimiter) and 2 * below.count(pair) >= below.count(delimiter)


def _declared_delimiter(table: TableReader) -> str | None:
    source = table.contract.source
    if source.delimiter:
        return "\t" if source.delimiter.lower() in ("tab", "\\t") else source.delimiter
    return "\t" if source.format == "tsv" else None


def parse_rows(head: str, delimiter: str, skipped: int) -> Iterator[Row]:
    try:
        reader = csv.reader(io.StringIO(head, newline=""), delimiter=delimiter, skipinitialspace=delimiter != " ")
        line = 1
        for cells in reader:
            if cells:
                yield Row(skipped + line, skipped + reader.line_num, cells)
            line = reader.line_num + 1
    except (csv.Error, ValueError):
        return  # A cell too long for the csv module is no header; the rows before it have been seen.
