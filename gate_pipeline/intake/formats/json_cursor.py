"""Moving through a JSON document that need not fit in memory. It cuts values out; others check them."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.contract.model import Limits
from gate_pipeline.intake import jsontext
from gate_pipeline.intake.arrays import Bytes, Ints, lengths, spans
from gate_pipeline.intake.decoding import Undecodable
from gate_pipeline.intake.flaws import Unreadable, over_limit, row_bytes
from gate_pipeline.intake.lines import line_ends

#: Trimmed JSON texts, and the line on which each starts.
Values = tuple[pa.Array, Ints]

_FILLED = re.compile(rb"[^ \t\r\n]")
_FIRST_WINDOW = 1024


class Cursor:
    def __init__(self, blocks: Iterator[bytes], limits: Limits) -> None:
        self._blocks = blocks
        self._limits = limits
        self._buffer = b""
        self._at = 0
        self._first_line = 1
        self._line_ends = np.zeros(0, np.int64)

    @property
    def line(self) -> int:
        return self._first_line + int(np.searchsorted(self._line_ends, self._at, "right"))

    def peek(self) -> bytes:
        """The next byte that is not blank, or none at the end."""
        while not (found := _FILLED.search(self._buffer, self._at)):
            # The last byte is kept, as it may be half of a CRLF.
            self._at = max(self._at, len(self._buffer) - 1)
            if not self._fill():
                return b""
        self._at = found.start()
        return found[0]

    def expect(self, marks: bytes) -> bytes:
        found = self.peek()
        if not found:
            raise self._cut_short()
        if found not in marks:
            raise self.invalid(f"expecting {' or '.join(repr(chr(mark)) for mark in marks)}")
        self._at += 1
        return found

    def invalid(self, why: str, line: int | None = None) -> Unreadable:
        return Unreadable(f"This is not valid JSON ({why}). Correct it at the source.", line or self.line)

    def value(self) -> Values:
        """One whole key or value inside an object."""
        self.peek()
        for positions, marks, depth in self._scans():
            ends = positions[(depth < 0) | ((depth == 0) & ((marks == ord(",")) | (marks == ord(":"))))]
            if len(ends):
                return self._cut(np.array([self._at]), ends[:1])
        raise self._cut_short()

    def items(self) -> Iterator[Values]:
        """The items of the array that starts here."""
        self.expect(b"[")
        if self.peek() == b"]":
            self._at += 1
            return
        for positions, marks, depth in self._scans():
            closed = np.flatnonzero(depth < 0)[:1]
            inside = slice(closed[0] if len(closed) else None)
            commas = positions[inside][(depth[inside] == 0) & (marks[inside] == ord(","))]
            ends = np.concatenate([commas, positions[closed]])
            if len(ends):
                yield self._cut(np.concatenate([[self._at], ends[:-1] + 1]), ends)
                if self.expect(b",]") == b"]":
                    return
        raise self._cut_short()

    def sequence(self) -> Iterator[Values]:
        """Objects that follow one another to the end of the text."""
        for positions, marks, depth in self._scans():
            if (depth < 0).any():
                self._at = int(positions[depth < 0][0])
                raise self.invalid("a bracket closes that was never opened")
            ends = positions[(depth == 0) & (marks | 0x20 == ord("}"))] + 1
            if len(ends):
                yield self._cut(np.concatenate([[self._at], ends[:-1]]), ends)
        if self.peek():
            raise self._cut_short()

    def _scans(self) -> Iterator[tuple[Ints, Bytes, Ints]]:
        """The punctuation ahead of the cursor, in ever longer stretches, until the text ends."""
        window = _FIRST_WINDOW
        while True:
            data = np.frombuffer(self._buffer, np.uint8)[self._at : self._at + window]
            exhausted = self._at + window >= len(self._buffer)
            positions = jsontext.punctuation(data)
            marks = data[positions]
            yield positions + self._at, marks, jsontext.depths(marks)
            if exhausted and not self._fill():
                return
            window = min(window * 128, 1 << 40)

    def _cut(self, starts: Ints, ends: Ints) -> Values:
        padded = pc.ascii_ltrim(spans(self._buffer, starts, ends), jsontext.BLANKS)
        lines = self._first_line + np.searchsorted(self._line_ends, ends - lengths(padded), "right")
        self._at = int(ends[-1])
        return pc.ascii_rtrim(padded, jsontext.BLANKS), lines

    def _fill(self) -> bool:
        if len(self._buffer) - self._at > row_bytes(self._limits):
            what = "A quote or bracket is never closed, or a record has more bytes"
            raise over_limit(what, self._limits, "field_bytes", self.line)
        try:
            block = next(self._blocks, None)
        except Undecodable as error:
            raise Unreadable(error.message, self._first_line + len(self._line_ends)) from None
        if block is None:
            return False
        self._first_line = self.line
        self._buffer, self._at = self._buffer[self._at :] + block, 0
        self._line_ends = line_ends(self._buffer)
        return True

    def _cut_short(self) -> Unreadable:
        self.peek()
        return Unreadable(
            "The JSON ends before what starts here is complete: the file is cut short, or a quote or bracket "
            "is missing. Ask for it to be sent again.",
            self.line,
        )
