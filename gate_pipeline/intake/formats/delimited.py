"""CSV, TSV and other delimited text."""

import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gate_pipeline.common.parallel import map_in_threads
from gate_pipeline.intake.arrays import (
    Bytes,
    Flags,
    Ints,
    contents,
    flags,
    matches,
    only,
    pieces,
    present,
    strings,
    take,
)
from gate_pipeline.intake.batches import TypedBatch
from gate_pipeline.intake.decoding import Undecodable, text_blocks
from gate_pipeline.intake.flaws import MOST_FLAWS, Unreadable, over_limit, row_bytes
from gate_pipeline.intake.formats.csv_dialect import Dialect, find_dialect
from gate_pipeline.intake.formats.csv_rows import QUOTE, Rows, find_rows
from gate_pipeline.intake.header import adopt
from gate_pipeline.intake.lines import LF, line_ends
from gate_pipeline.intake.streams import Source
from gate_pipeline.intake.table import Table
from gate_pipeline.intake.values.cells import Cells, Kind

HEAD_BYTES = 1 << 20
# Arrow splits on one byte, so a wider delimiter is swapped for this one.
_STAND_IN = 0x1F


def read(source: Source, table: Table) -> Iterator[TypedBatch]:
    with closing(text_blocks(source, table)) as blocks:
        head, stopped = _head(blocks)
        try:
            dialect = find_dialect(head[:HEAD_BYTES].decode(errors="ignore"), len(head) < HEAD_BYTES, table)
        except Unreadable:
            if stopped:
                raise Unreadable(stopped.message, len(line_ends(head)) + 1) from None
            raise
        reader = _Reader(dialect, table)
        with closing(map_in_threads(reader.split, reader.blocks(head, stopped, blocks))) as split:
            for block in split:
                yield from reader.batches(block)
        yield from reader.finish()


def _head(blocks: Iterator[bytes]) -> tuple[bytes, Undecodable | None]:
    head = b""
    try:
        while len(head) < HEAD_BYTES and (block := next(blocks, None)):
            head += block
    except Undecodable as error:
        return head, error
    return head, None


@dataclass(frozen=True)
class _Block:
    rows: Rows
    lines: Ints
    #: The fields of all the rows, unless some row is not of full width.
    columns: list[pa.Array] | None = None


class _Reader:
    def __init__(self, dialect: Dialect, table: Table) -> None:
        self._dialect = dialect
        self._table = table
        self._mark = dialect.delimiter.encode()
        self._delimiter = self._mark[0] if len(self._mark) == 1 else _STAND_IN
        table.findings.detected["delimiter"] = "tab" if dialect.delimiter == "\t" else dialect.delimiter
        if dialect.spaced:
            table.findings.detected["space_after_delimiter"] = "yes"
        table.point_may_group = dialect.delimiter == ";"
        layout = adopt(dialect.header, table)
        layout.unnamed.extend(range(len(dialect.header.row.cells), dialect.widest))
        self._layout = layout
        self._header = b""
        #: The start of a row whose end has not been read yet, and the line that it is on.
        self._held = b""
        self._line = dialect.header.row.last_line + 1
        self._last_column = strings([])
        #: The first blank line of a file of one column, or 0 once that has been reported.
        self._gap: int | None = None

    def blocks(self, head: bytes, stopped: Undecodable | None, rest: Iterator[bytes]) -> Iterator[_Block]:
        """The whole rows of the text."""
        try:
            yield from self._feed(self._after_header(head))
            if stopped:
                raise stopped
            for block in rest:
                yield from self._feed(block)
        except Undecodable as error:
            raise Unreadable(error.message, self._line + len(line_ends(self._held))) from None

    def split(self, block: _Block) -> _Block:
        """The slowest step. It touches no state, so it runs beside the others."""
        return replace(block, columns=self._split(pieces(block.rows.data, block.rows.bounds)))

    def _after_header(self, head: bytes) -> bytes:
        row = self._dialect.header.row
        bounds = [0, *line_ends(head[: HEAD_BYTES + 1])[: row.last_line].tolist(), len(head)]
        if len(bounds) == row.last_line + 1 and len(head) > HEAD_BYTES:
            raise Unreadable("The header does not end within the first megabyte. Check its quotes.", row.line)
        self._header = self._swapped(head[bounds[row.line - 1] : bounds[row.last_line]]).rstrip(b"\r\n")
        quotes = find_rows(self._header, self._delimiter, self._dialect.spaced).quotes
        if quotes.unclosed is not None or (row.last_line > row.line and len(quotes.stray)):
            raise Unreadable("A quote opens in the header and is never closed. Close it.", row.line)
        if self._dialect.spaced:
            self._header = self._header.replace(self._mark + b" ", self._mark)
        return head[bounds[row.last_line] :]

    def _feed(self, block: bytes) -> Iterator[_Block]:
        block = self._swapped(block, self._held)
        # A CR at the end may be half of a CRLF.
        rows = find_rows(block[:-1] if block.endswith(b"\r") else block, self._delimiter, self._dialect.spaced)
        self._held = block[rows.bounds[-1] :]
        if len(rows):
            yield self._numbered(rows)
        if len(self._held) > row_bytes(self._table.limits):
            what = "A row" if rows.quotes.unclosed is None else "A quote is never closed, or its cell"
            raise over_limit(f"{what} has more bytes", self._table.limits, "field_bytes", self._line)

    def finish(self) -> Iterator[TypedBatch]:
        rest = self._held.removesuffix(b"\x1a")  # The end-of-file mark of DOS.
        if not rest:
            return
        rows = find_rows(rest + b"\n", self._delimiter, self._dialect.spaced)
        if rows.quotes.unclosed is not None:
            line = self._line + int(np.searchsorted(rows.line_ends, rows.quotes.unclosed, "right"))
            raise Unreadable("A quote opens here and is never closed: it is stray, or the file is cut short.", line)
        earlier, line = self._last_column, self._line
        yield from self.batches(self.split(self._numbered(rows)))
        unended = not rest.endswith((b"\r", b'"')) and self._last_column is not earlier
        if unended and _appears_cut(self._last_column[-1].as_py(), earlier):
            message = "The last line has no line end and looks cut short. Check that the file is whole."
            self._table.suspicious(message, line)

    def _swapped(self, block: bytes, held: bytes = b"") -> bytes:
        if len(self._mark) == 1:
            return held + block
        if _STAND_IN in block:
            raise Unreadable("The text holds a unit separator (0x1F). Set source.delimiter to an ASCII character.")
        return (held + block).replace(self._mark, bytes([_STAND_IN]))

    def _numbered(self, rows: Rows) -> _Block:
        if self._dialect.spaced:
            rows = rows.unspaced(self._delimiter)
        lines = self._line + rows.lines_before[:-1]
        self._line += int(rows.lines_before[-1])
        return _Block(rows, lines)

    def batches(self, block: _Block) -> Iterator[TypedBatch]:
        rows, lines = block.rows, block.lines
        texts = pieces(rows.data, rows.bounds)
        keep = ~self._blank(rows, texts) & ~self._repeated_headers(rows, texts, lines)
        if self._dialect.widest == 1:
            self._mind_gaps(keep, lines)
        misquoted = rows.rows_at(rows.quotes.stray)
        for line in lines[misquoted][: MOST_FLAWS + 1]:
            self._table.broken('Text follows a closing quote. Write a quote inside a quoted cell twice ("").', line)
        keep[misquoted] = False
        columns = block.columns if keep.all() else self._split(only(texts, keep))
        if columns is None:
            widths = rows.widths(self._delimiter)
            keep &= self._regular(widths, keep, lines)
            columns = self._split(self._padded(only(texts, keep), widths[keep]))
        for line in lines[keep & rows.merged(self._delimiter, self._dialect.narrowest)][: MOST_FLAWS + 1]:
            self._table.suspicious("A quoted cell here seems to hold whole rows. Check for stray quotes.", line)
        if not keep.any():
            return
        if columns is None or len(columns[0]) != np.count_nonzero(keep):
            raise Unreadable("The rows from here on cannot be split into fields. Check their quotes.", int(lines[0]))
        self._last_column = columns[-1]
        yield from self._table.positional(self._layout, [Cells(text, Kind.WRITTEN) for text in columns], lines[keep])

    def _blank(self, rows: Rows, texts: pa.Array) -> Flags:
        starts = rows.bounds[:-1]
        first, second = rows.data[starts], rows.data[np.minimum(starts + 1, len(rows.data) - 1)]
        blank: Flags = (first <= ord(" ")) | (first == self._delimiter) | ((first == QUOTE) & (second == QUOTE))
        if blank.any():
            mark = f"\\x{self._delimiter:02x}"
            # In a file of one column, "" is how a row with no value is written.
            quoted = rf'|(?:"")?(?:{mark}(?:"")?)+[\r\n]*'
            blank[blank] = matches(only(texts, blank), rf"[\s{mark}]*{quoted}")
            self._table.count("blank_rows", int(np.count_nonzero(blank)))
        return blank

    def _mind_gaps(self, keep: Flags, lines: Ints) -> None:
        """Polars and DuckDB write a null in a file of one column as a blank line."""
        if self._gap is None and not keep.all():
            self._gap = int(lines[~keep][0])
        if self._gap and (lines[keep] > self._gap).any():
            self._table.suspicious('Blank lines were skipped, but may be rows. Write a null as "".', self._gap)
            self._gap = 0

    def _repeated_headers(self, rows: Rows, texts: pa.Array, lines: Ints) -> Flags:
        """Where files were joined end to end."""
        repeated = np.zeros(len(rows), np.bool_)
        if self._dialect.narrowest < 2:
            return repeated
        spare = np.diff(rows.bounds) - len(self._header)
        first = rows.data[rows.bounds[:-1]]
        alike = np.flatnonzero((spare > 0) & (spare <= 5) & ((first == self._header[0]) | (first == 0xEF)))
        if len(alike):
            bare = pc.utf8_trim(take(texts, alike), "\ufeff\r\n")
            repeated[alike] = flags(pc.is_in(bare, strings([self._header.decode()])))
        for line in lines[repeated][: MOST_FLAWS + 1]:
            self._table.suspicious("The header is repeated here, and was skipped. Check for rows sent twice.", line)
        return repeated

    def _regular(self, widths: Ints, keep: Flags, lines: Ints) -> Flags:
        narrowest, widest = self._dialect.narrowest, self._dialect.widest
        regular: Flags = (widths >= narrowest) & (widths <= widest)
        for row in np.flatnonzero(keep & ~regular)[: MOST_FLAWS + 1]:
            width = widths[row]
            if width > widest:
                expected, advice = widest, "Quote the cells that hold the delimiter, or set source.delimiter."
            else:
                expected, advice = narrowest, "Complete it, or remove it if it is a note or a total."
            self._table.broken(
                f"This row has {width} field{'s' * int(width != 1)}, not {expected}. {advice}", lines[row]
            )
        return regular

    def _padded(self, texts: pa.Array, widths: Ints) -> pa.Array:
        """Rows with the empty columns that they leave out at the end."""
        missing = self._dialect.widest - widths
        if not missing.any():
            return texts
        padding = pc.binary_repeat(chr(self._delimiter), pa.array(missing))
        return pc.binary_join_element_wise(pc.ascii_rtrim(texts, "\r\n"), padding, "\n", "")

    def _split(self, texts: pa.Array) -> list[pa.Array] | None:
        """The columns of rows, or None unless all are of full width."""
        data = _shielded(contents(texts)[0])
        names = [str(position) for position in range(self._dialect.widest)]
        try:
            parsed = csv.read_csv(
                pa.BufferReader(pa.py_buffer(data)),
                csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                csv.ParseOptions(delimiter=chr(self._delimiter)),
                csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=["", *self._table.contract.source.null_values],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in parsed.columns]
        if len(self._mark) > 1:
            return [pc.replace_substring(column, chr(_STAND_IN), self._dialect.delimiter) for column in columns]
        return columns


def _shielded(data: Bytes) -> Bytes:
    """Arrow would drop a byte-order mark from the first cell of each block, but not after a blank line."""
    return np.insert(data, 0, LF) if data[:3].tobytes() == b"\xef\xbb\xbf" else data


def _appears_cut(last: str | None, earlier: pa.Array) -> bool:
    """Whether a value is unlike those above it in the way that the start of one would be."""
    earlier = earlier[-1000:]
    if last is None:
        return len(earlier) > 1 and not earlier.null_count
    values = only(earlier, present(earlier)).to_pylist()
    if not values or last in values:
        return False

    def outline(value: str) -> str:
        return re.sub(r"^-?9+", "9", re.sub(r"\d", "9", value))

    outlines = {outline(value) for value in values}
    if outline(last) not in outlines and any(other.startswith(outline(last)) for other in outlines):
        return True
    sizes = {len(value) for value in values}
    return len(values) > 1 and len(sizes) == 1 and len(last) < min(sizes)
