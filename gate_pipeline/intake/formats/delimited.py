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
from gate_pipeline.intake import arrays
from gate_pipeline.intake.arrays import Bytes, Ints, Mask
from gate_pipeline.intake.batches import TypedBatch
from gate_pipeline.intake.charsets import Undecodable, text_blocks
from gate_pipeline.intake.decoded_size import slices_within
from gate_pipeline.intake.flaws import MAX_FLAWS, Unreadable, max_row_bytes, over_limit
from gate_pipeline.intake.formats.csv_dialect import Dialect, find_dialect, parse_rows
from gate_pipeline.intake.formats.csv_rows import QUOTE, Rows, find_rows
from gate_pipeline.intake.header import REPEATED_HEADER, Row, skip_footer, use_header
from gate_pipeline.intake.lines import LF, line_ends
from gate_pipeline.intake.streams import ByteSource
from gate_pipeline.intake.table import MAX_CELLS, TableReader
from gate_pipeline.intake.values.cells import Cells, Kind

HEAD_BYTES = 1 << 20
# Arrow splits on one byte, so a wider delimiter is swapped for this one.
_SUBSTITUTE = 0x1F
_MAX_PADDING = 4 * MAX_CELLS


def read(source: ByteSource, table: TableReader) -> Iterator[TypedBatch]:
    with closing(text_blocks(source, table)) as blocks:
        head, decode_error = _read_head(blocks)
        try:
            dialect = find_dialect(head[:HEAD_BYTES].decode(errors="ignore"), len(head) < HEAD_BYTES, table)
        except Unreadable:
            if decode_error:
                raise Unreadable(decode_error.message, len(line_ends(head)) + 1) from None
            raise
        reader = _Reader(dialect, table)
        with closing(map_in_threads(reader.split, reader.blocks(head, decode_error, blocks))) as split:
            for block in split:
                yield from reader.batches(block)
        yield from reader.finish()


def _read_head(blocks: Iterator[bytes]) -> tuple[bytes, Undecodable | None]:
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
    def __init__(self, dialect: Dialect, table: TableReader) -> None:
        self._dialect = dialect
        self._table = table
        self._delimiter_bytes = dialect.delimiter.encode()
        self._delimiter = self._delimiter_bytes[0] if len(self._delimiter_bytes) == 1 else _SUBSTITUTE
        table.findings.detected["delimiter"] = "tab" if dialect.delimiter == "\t" else dialect.delimiter
        if dialect.spaced:
            table.findings.detected["space_after_delimiter"] = "yes"
        table.point_may_group = dialect.delimiter == ";"
        self._layout = use_header(dialect.header, table)
        self._layout.unnamed.extend(range(len(dialect.header.row.cells), dialect.max_fields))
        self._header = b""
        self._footer_rows = table.contract.source.footer or 0
        #: The rows that may be the footer and the start of a row whose end is not read yet, and their first line.
        self._pending = b""
        self._line = dialect.header.row.last_line + 1
        self._last_column = arrays.from_strings([])
        #: The first blank line of a file of one column, or 0 once that has been reported.
        self._first_blank_line: int | None = None

    def blocks(self, head: bytes, decode_error: Undecodable | None, rest: Iterator[bytes]) -> Iterator[_Block]:
        """Yield the text in blocks of whole rows."""
        try:
            yield from self._feed(self._consume_header(head))
            if decode_error:
                raise decode_error
            for block in rest:
                yield from self._feed(block)
        except Undecodable as error:
            raise Unreadable(error.message, self._line + len(line_ends(self._pending))) from None

    def split(self, block: _Block) -> _Block:
        """Split a block into fields. This is the slowest step, and touches no state, so it runs in threads."""
        return replace(block, columns=self._split_fields(arrays.split_at(block.rows.data, block.rows.bounds)))

    def _consume_header(self, head: bytes) -> bytes:
        row = self._dialect.header.row
        bounds = [0, *line_ends(head[: HEAD_BYTES + 1])[: row.last_line].tolist(), len(head)]
        if not row.line:
            return head[bounds[row.last_line] :]
        if len(bounds) == row.last_line + 1 and len(head) > HEAD_BYTES:
            raise Unreadable("The header does not end within the first megabyte. Check its quotes.", row.line)
        self._header = self._swap_delimiter(head[bounds[row.line - 1] : bounds[row.last_line]]).rstrip(b"\r\n")
        quotes = find_rows(self._header, self._delimiter, self._dialect.spaced).quotes
        if quotes.unclosed is not None or (row.last_line > row.line and len(quotes.stray)):
            raise Unreadable("A quote opens in the header and is never closed. Close it.", row.line)
        if self._dialect.spaced:
            self._header = self._header.replace(b"%c " % self._delimiter, b"%c" % self._delimiter)
        return head[bounds[row.last_line] :]

    def _feed(self, block: bytes) -> Iterator[_Block]:
        block = self._swap_delimiter(block, self._pending)
        # A CR at the end may be half of a CRLF.
        rows = find_rows(block.removesuffix(b"\r"), self._delimiter, self._dialect.spaced)
        unclosed = rows.quotes.unclosed
        if self._footer_rows:
            rows = self._without_footer(rows)
        self._pending = block[rows.bounds[-1] :]
        if len(rows):
            yield self._number_rows(rows)
        if len(self._pending) > max_row_bytes(self._table.limits):
            what = "A row" if unclosed is None else "A quote is never closed, or its cell"
            raise over_limit(f"{what} has more bytes", self._table.limits, "field_bytes", self._line)

    def finish(self) -> Iterator[TypedBatch]:
        rest = self._pending.removesuffix(b"\x1a")  # The end-of-file mark of DOS.
        if not rest and not self._footer_rows:
            return
        rows = find_rows(rest + b"\n", self._delimiter, self._dialect.spaced)
        if rows.quotes.unclosed is not None:
            line = self._line + int(np.searchsorted(rows.line_ends, rows.quotes.unclosed, "right"))
            raise Unreadable("A quote opens here and is never closed: it is stray, or the file is cut short.", line)
        if self._footer_rows:
            yield from self._finish_with_footer(rows)
            return
        earlier = self._last_column
        line = self._line
        yield from self.batches(self.split(self._number_rows(rows)))
        no_line_end = not rest.endswith((b"\r", b'"')) and self._last_column is not earlier
        if no_line_end and _appears_cut(self._last_column[-1].as_py(), earlier):
            message = "The last line has no line end and looks cut short. Check that the file is whole."
            self._table.add_suspicious(message, line)

    def _without_footer(self, rows: Rows) -> Rows:
        """The rows before the last ones that hold something, as many as `source.footer` says."""
        filled = np.flatnonzero(~self._blank_rows(rows, arrays.split_at(rows.data, rows.bounds)))
        end = rows.bounds[filled[-self._footer_rows]] if len(filled) >= self._footer_rows else 0
        return find_rows(rows.data[:end].tobytes(), self._delimiter, self._dialect.spaced)

    def _finish_with_footer(self, rows: Rows) -> Iterator[TypedBatch]:
        body = self._without_footer(rows)
        if len(body):
            yield from self.batches(self.split(self._number_rows(body)))
        texts = arrays.split_at(rows.data, rows.bounds)
        footer = []
        for index in np.flatnonzero(~self._blank_rows(rows, texts)).tolist():
            if index >= len(body):
                line = self._line + int(rows.lines_before[index] - rows.lines_before[len(body)])
                parsed = parse_rows(texts[index].as_py(), chr(self._delimiter), line - 1)
                footer.append(next(parsed, Row(line, line, ())))
        skip_footer(footer, self._layout, self._table)

    def _swap_delimiter(self, block: bytes, pending: bytes = b"") -> bytes:
        if len(self._delimiter_bytes) == 1:
            return pending + block
        if _SUBSTITUTE in block:
            raise Unreadable(
                "The text holds a unit separator (0x1F). "
                "Remove it (or, in the contract, set source.delimiter to an ASCII character)."
            )
        return (pending + block).replace(self._delimiter_bytes, bytes([_SUBSTITUTE]))

    def _number_rows(self, rows: Rows) -> _Block:
        if self._dialect.spaced:
            rows = rows.strip_spaces(self._delimiter)
        lines = self._line + rows.lines_before[:-1]
        self._line += int(rows.lines_before[-1])
        return _Block(rows, lines)

    def batches(self, block: _Block) -> Iterator[TypedBatch]:
        rows, lines = block.rows, block.lines
        texts = arrays.split_at(rows.data, rows.bounds)
        blank = self._blank_rows(rows, texts)
        self._table.add_count("blank_rows", int(np.count_nonzero(blank)))
        keep = ~blank & ~self._repeated_headers(rows, texts, lines)
        if self._dialect.max_fields == 1:
            self._check_blank_lines(keep, lines)
        misquoted = rows.rows_at(rows.quotes.stray)
        message = 'Text follows a closing quote. Write a quote inside a quoted cell twice ("").'
        self._table.add_broken_rows(message, lines[misquoted])
        keep[misquoted] = False
        columns = block.columns if keep.all() else self._split_fields(arrays.filter_by(texts, keep))
        if columns is None:
            widths = rows.widths(self._delimiter)
            keep &= self._check_widths(widths, keep, lines)
        merged = keep & rows.merged_rows(self._delimiter, self._dialect.min_fields)
        message = "A quoted cell here seems to hold whole rows. Check for stray quotes."
        self._table.add_suspicious_rows(message, lines[merged])
        if not keep.any():
            return
        if columns is None:
            yield from self._padded_batches(arrays.filter_by(texts, keep), widths[keep], lines[keep])
        else:
            yield from self._typed_batches(columns, lines[keep])

    def _padded_batches(self, texts: pa.Array, widths: Ints, lines: Ints) -> Iterator[TypedBatch]:
        """Add to each row the empty fields that it leaves out at the end, which may be thousands."""
        missing = self._dialect.max_fields - widths
        for part in slices_within(_MAX_PADDING, missing.astype(np.float64)):
            padding = pc.binary_repeat(chr(self._delimiter), pa.array(missing[part]))
            padded = pc.binary_join_element_wise(pc.ascii_rtrim(texts[part], "\r\n"), padding, "\n", "")
            yield from self._typed_batches(self._split_fields(padded), lines[part])

    def _typed_batches(self, columns: list[pa.Array] | None, lines: Ints) -> Iterator[TypedBatch]:
        if columns is None or len(columns[0]) != len(lines):
            raise Unreadable("The rows from here on cannot be split into fields. Check their quotes.", int(lines[0]))
        self._last_column = columns[-1]
        return self._table.batches_by_position(self._layout, [Cells(text, Kind.TEXT) for text in columns], lines)

    def _blank_rows(self, rows: Rows, texts: pa.Array) -> Mask:
        starts = rows.bounds[:-1]
        first = rows.data[starts]
        blank: Mask = (first <= ord(" ")) | (first == self._delimiter)
        quoted_rows = np.flatnonzero(first == QUOTE)
        blank[quoted_rows] = rows.data[np.minimum(starts[quoted_rows] + 1, len(rows.data) - 1)] == QUOTE
        if blank.any():
            mark = f"\\x{self._delimiter:02x}"
            # In a file of one column, "" is how a row with no value is written.
            quoted = rf'|(?:"")?(?:{mark}(?:"")?)+[\r\n]*'
            blank[blank] = arrays.matches(arrays.filter_by(texts, blank), rf"[\s{mark}]*{quoted}")
        return blank

    def _check_blank_lines(self, keep: Mask, lines: Ints) -> None:
        """Polars and DuckDB write a null in a file of one column as a blank line."""
        if self._first_blank_line is None and not keep.all():
            self._first_blank_line = int(lines[~keep][0])
        if self._first_blank_line and (lines[keep] > self._first_blank_line).any():
            message = 'Blank lines were skipped, but may be rows. Write a null as "".'
            self._table.add_suspicious(message, self._first_blank_line)
            self._first_blank_line = 0

    def _repeated_headers(self, rows: Rows, texts: pa.Array, lines: Ints) -> Mask:
        """A mask of the rows that repeat the header, as where files were joined end to end."""
        repeated = np.zeros(len(rows), np.bool_)
        if self._dialect.min_fields < 2 or not self._header:
            return repeated
        excess = np.diff(rows.bounds) - len(self._header)
        candidates = np.flatnonzero((excess > 0) & (excess <= 5))
        first = rows.data[rows.bounds[candidates]]
        candidates = candidates[(first == self._header[0]) | (first == 0xEF)]
        if len(candidates):
            bare = pc.utf8_trim(arrays.take(texts, candidates), "\ufeff\r\n")
            repeated[candidates] = arrays.to_mask(pc.is_in(bare, arrays.from_strings([self._header.decode()])))
        self._table.add_suspicious_rows(REPEATED_HEADER, lines[repeated])
        return repeated

    def _check_widths(self, widths: Ints, keep: Mask, lines: Ints) -> Mask:
        regular: Mask = (widths >= self._dialect.min_fields) & (widths <= self._dialect.max_fields)
        for row in np.flatnonzero(keep & ~regular)[: MAX_FLAWS + 1]:
            width = widths[row]
            if width > self._dialect.max_fields:
                expected = self._dialect.max_fields
                advice = "Quote the cells that hold the delimiter (or, in the contract, set source.delimiter)."
            else:
                expected = self._dialect.min_fields
                advice = "Complete it. If it is a note or a total, remove it (or, in the contract, set source.footer)."
            noun = "field" if width == 1 else "fields"
            self._table.add_broken(f"This row has {width} {noun}, not {expected}. {advice}", lines[row])
        return regular

    def _split_fields(self, texts: pa.Array) -> list[pa.Array] | None:
        """The columns of rows, or None unless all are of full width."""
        data = _keep_byte_order_mark(arrays.text_buffers(texts)[0])
        names = [str(position) for position in range(self._dialect.max_fields)]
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
        if len(self._delimiter_bytes) > 1:
            return [pc.replace_substring(column, chr(_SUBSTITUTE), self._dialect.delimiter) for column in columns]
        return columns


def _keep_byte_order_mark(data: Bytes) -> Bytes:
    """Arrow would drop a byte-order mark from the first cell of each block, but not after a blank line."""
    return np.insert(data, 0, LF) if data[:3].tobytes() == b"\xef\xbb\xbf" else data


def _appears_cut(last: str | None, earlier: pa.Array) -> bool:
    """Whether the last value looks like only the start of a value such as those above it."""
    earlier = earlier[-1000:]
    if last is None:
        return len(earlier) > 1 and not earlier.null_count
    values = arrays.filter_by(earlier, arrays.not_null(earlier)).to_pylist()
    if not values or last in values:
        return False

    def outline(value: str) -> str:
        return re.sub(r"^-?9+", "9", re.sub(r"\d", "9", value))

    outlines = {outline(value) for value in values}
    if outline(last) not in outlines and any(other.startswith(outline(last)) for other in outlines):
        return True
    sizes = {len(value) for value in values}
    return len(values) > 1 and len(sizes) == 1 and len(last) < min(sizes)
