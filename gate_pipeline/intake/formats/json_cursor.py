"""A cursor over a JSON document that need not fit in memory. It extracts values without validating them."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.contract.source import Limits
from gate_pipeline.intake import json_punctuation, jsontext
from gate_pipeline.intake.arrays import Bytes, Ints, byte_lengths, substrings
from gate_pipeline.intake.charsets import Undecodable
from gate_pipeline.intake.flaws import Unreadable, max_row_bytes, over_limit
from gate_pipeline.intake.lines import line_ends

#: Trimmed JSON texts, and the line on which each starts.
Values = tuple[pa.Array, Ints]

_NOT_BLANK = re.compile(rb"[^ \t\r\n]")
_FIRST_WINDOW = 1024


class Cursor:
    def __init__(self, blocks: Iterator[bytes], limits: Limits) -> None:
        self._blocks = blocks
        self._limits = limits
        self._buffer = b""
        self._position = 0
        self._first_line = 1
        self._line_ends = np.zeros(0, np.int64)

    @property
    def line(self) -> int:
        return self._first_line + int(np.searchsorted(self._line_ends, self._position, "right"))

    def peek(self) -> bytes:
        """The next byte that is not blank, or no bytes at the end."""
        while not (match := _NOT_BLANK.search(self._buffer, self._position)):
            # The last byte is kept, as it may be half of a CRLF.
            self._position = max(self._position, len(self._buffer) - 1)
            if not self._read_block():
                return b""
        self._position = match.start()
        return match[0]

    def expect(self, allowed: bytes) -> bytes:
        byte = self.peek()
        if not byte:
            raise self._truncated_error()
        if byte not in allowed:
            raise self.syntax_error(f"expecting {' or '.join(repr(chr(code)) for code in allowed)}")
        self._position += 1
        return byte

    def syntax_error(self, why: str, line: int | None = None) -> Unreadable:
        return Unreadable(f"This is not valid JSON ({why}). Correct it at the source.", line or self.line)

    def value(self) -> Values:
        """One whole key or value inside an object."""
        self.peek()
        for positions, marks, depth in self._scan_ahead():
            ends = positions[(depth < 0) | ((depth == 0) & ((marks == ord(",")) | (marks == ord(":"))))]
            if len(ends):
                return self._take_values(np.array([self._position]), ends[:1])
        raise self._truncated_error()

    def items(self) -> Iterator[Values]:
        """The items of the array that starts here."""
        self.expect(b"[")
        if self.peek() == b"]":
            self._position += 1
            return
        for positions, marks, depth in self._scan_ahead():
            closed = np.flatnonzero(depth < 0)[:1]
            inside = slice(closed[0] if len(closed) else None)
            commas = positions[inside][(depth[inside] == 0) & (marks[inside] == ord(","))]
            ends = np.concatenate([commas, positions[closed]])
            if len(ends):
                yield self._take_values(np.concatenate([[self._position], ends[:-1] + 1]), ends)
                if self.expect(b",]") == b"]":
                    return
        raise self._truncated_error()

    def concatenated_objects(self) -> Iterator[Values]:
        """Objects that follow one another to the end of the text."""
        for positions, marks, depth in self._scan_ahead():
            if (depth < 0).any():
                self._position = int(positions[depth < 0][0])
                raise self.syntax_error("a bracket closes that was never opened")
            ends = positions[(depth == 0) & (marks | 0x20 == ord("}"))] + 1
            if len(ends):
                yield self._take_values(np.concatenate([[self._position], ends[:-1]]), ends)
        if self.peek():
            raise self._truncated_error()

    def _scan_ahead(self) -> Iterator[tuple[Ints, Bytes, Ints]]:
        """The punctuation ahead of the cursor, in ever longer stretches, until the text ends."""
        window = _FIRST_WINDOW
        while True:
            data = np.frombuffer(self._buffer, np.uint8)[self._position : self._position + window]
            exhausted = self._position + window >= len(self._buffer)
            positions = json_punctuation.punctuation(data)
            marks = data[positions]
            yield positions + self._position, marks, json_punctuation.depths(marks)
            if exhausted and not self._read_block():
                return
            window = min(window * 128, 1 << 40)

    def _take_values(self, starts: Ints, ends: Ints) -> Values:
        padded = pc.ascii_ltrim(substrings(self._buffer, starts, ends), jsontext.BLANKS)
        lines = self._first_line + np.searchsorted(self._line_ends, ends - byte_lengths(padded), "right")
        self._position = int(ends[-1])
        return pc.ascii_rtrim(padded, jsontext.BLANKS), lines

    def _read_block(self) -> bool:
        if len(self._buffer) - self._position > max_row_bytes(self._limits):
            what = "A quote or bracket is never closed, or a record has more bytes"
            raise over_limit(what, self._limits, "field_bytes", self.line)
        try:
            block = next(self._blocks, None)
        except Undecodable as error:
            raise Unreadable(error.message, self._first_line + len(self._line_ends)) from None
        if block is None:
            return False
        self._first_line = self.line
        self._buffer = self._buffer[self._position :] + block
        self._position = 0
        self._line_ends = line_ends(self._buffer)
        return True

    def _truncated_error(self) -> Unreadable:
        self.peek()
        return Unreadable(
            "The JSON ends before what starts here is complete: the file is cut short, or a quote or bracket "
            "is missing. Ask for it to be sent again.",
            self.line,
        )
