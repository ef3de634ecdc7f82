"""Text in any encoding to blocks of valid UTF-8."""

import codecs
import re
from collections.abc import Generator

import numpy as np
import pyarrow as pa

from gate_pipeline.intake.arrays import split_at
from gate_pipeline.intake.flaws import Unreadable
from gate_pipeline.intake.streams import HEAD_BYTES, ByteSource
from gate_pipeline.intake.table import TableReader

BLOCK_BYTES = 6 << 20
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_WESTERN = "windows-1252"
# UTF-8's accented letters and punctuation, which are nonsense in Windows-1252.
_UTF8_SEQUENCE = re.compile(
    rb"[\xc2\xc3][\x80-\xbf]|[\xc4\xc5][\x80-\x90\x98-\x9f\xa1-\xaa\xaf-\xba]|[\xe2-\xe9][\x80-\xbf]{2}|\xf0\x9f|[\xd0\xd1][\x80-\xbf][\xd0\xd1]"
)
# Other scripts are long runs of high bytes, and other Latin code pages put symbols inside words.
_NOT_WESTERN = re.compile(
    rb"([\x80-\x9f\xa1-\xff])(?!\1\1)[\x80-\x9f\xa1-\xff]{2}[\xc0-\xff]"
    rb"|(?<=[a-z])[\x82-\x84\x86-\x8c\x8e\x9b\x9f\xa1\xa3-\xa6\xa8\xaf\xb3\xb8\xb9\xbc-\xbf][a-z]"
    rb"|(?<=[a-z])[\x8e\x9f]|[\x82\x83][\x40-\xff][\x82\x83]"
)


class Undecodable(Unreadable):
    """The text stops making sense right after the last block. The format knows what line that is."""


def evident_encoding(head: bytes) -> str | None:
    """The encoding shown by a byte-order mark, or by the zero bytes of UTF-16 without one."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 8 and min(even, odd) <= max(even, odd) / 8:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _encoding(head: bytes, declared: str | None) -> str | None:
    evident = evident_encoding(head)
    if declared is None or head.startswith(tuple(mark for mark, _ in _BYTE_ORDER_MARKS)):
        return evident
    name = codecs.lookup(declared).name.removesuffix("-sig")
    return evident if name == "utf-16" and evident else name


def preview(head: bytes, declared: str | None) -> str:
    """The start of a file, decoded well enough to tell its format."""
    try:
        return head.decode(_encoding(head, declared) or "utf-8", "replace").lstrip("\ufeff")
    except UnicodeError:
        return ""


def text_blocks(source: ByteSource, table: TableReader) -> Generator[bytes]:
    """Blocks that end between characters, without a byte-order mark."""
    with source.open() as stream:
        data = stream.read(max(BLOCK_BYTES, HEAD_BYTES))
        decoder = _Decoder(_encoding(data[:HEAD_BYTES], table.contract.source.encoding))
        first = True
        while True:
            text, problem = decoder.decode(data)
            table.findings.detected["encoding"] = decoder.encoding or "utf-8"
            while first and text.startswith(codecs.BOM_UTF8):
                table.findings.detected["byte_order_mark"] = "yes"
                text = text[3:]
            if (zero := text.find(0)) >= 0:
                text = text[:zero]
                problem = "There is a zero byte here, so the file is binary or damaged. Ask for it as text."
            if text:
                yield text
            if problem:
                raise Undecodable(problem)
            if not data:
                return
            first = False
            data = stream.read(BLOCK_BYTES)


class _Decoder:
    """With no encoding given, the first block that is not ASCII decides between UTF-8 and Windows-1252."""

    def __init__(self, encoding: str | None) -> None:
        self.encoding = encoding
        self._guessing = encoding is None
        self._held = b""
        self._codec = codecs.getincrementaldecoder(encoding or "utf-8")()

    def decode(self, data: bytes) -> tuple[bytes, str | None]:
        """As much as can be decoded, and what is wrong with the rest. No data means the end."""
        if self.encoding not in (None, "utf-8") and not self._guessing:
            return self._transcode(data)
        last = not data
        data, self._held = self._held + data, b""
        if data.isascii():
            return data, None
        if not last and (partial := re.search(rb"[\xc2-\xf4][\x80-\xbf]{0,2}\Z", data[-3:])):
            data, self._held = data[: -len(partial[0])], partial[0]
            if data.isascii():
                return data, None
        if self.encoding != _WESTERN:
            invalid = _first_invalid(data)
            if invalid is None:
                self.encoding = "utf-8"
                return data, None
            if self.encoding or _UTF8_SEQUENCE.search(data):
                return data[:invalid], self._invalid("utf-8")
            self.encoding = _WESTERN
        return _from_western(data)

    def _transcode(self, data: bytes) -> tuple[bytes, str | None]:
        # These take any bytes, and would turn UTF-8 into nonsense without complaint.
        lenient = (self.encoding or "").startswith(("cp125", "iso8859", "mac-"))
        whole = data.rstrip(bytes(range(0x80, 0x100)))
        if (
            lenient
            and not whole.isascii()
            and _first_invalid(whole) is None
            and (found := _UTF8_SEQUENCE.search(whole))
        ):
            problem = f"The text here is UTF-8, not {self.encoding}. Correct or remove source.encoding."
            return self._codec.decode(data[: found.start()]).encode(), problem
        try:
            return self._codec.decode(data, not data).encode(), None
        except UnicodeDecodeError as error:
            good = error.object[: error.start].decode(self.encoding or "utf-8", "ignore")
            return good.encode(), self._invalid(self.encoding)
        except UnicodeError:
            return b"", self._invalid(self.encoding)

    @staticmethod
    def _invalid(encoding: str | None) -> str:
        return f"The text stops being {encoding} here. Save the whole file as UTF-8, or set source.encoding."


def _first_invalid(data: bytes) -> int | None:
    try:
        split_at(data, np.array([0, len(data)])).validate(full=True)  # Several times faster than decoding.
    except pa.ArrowInvalid:
        try:
            data.decode()
        except UnicodeDecodeError as error:
            return error.start
    return None


def _from_western(data: bytes) -> tuple[bytes, str | None]:
    # Only the high bytes and their neighbours are searched, as a regex over the whole block is slow.
    codes = np.frombuffer(data, np.uint8)
    high = codes > 0x7F
    near = high.copy()
    near[1:] |= high[:-1]
    near[:-1] |= high[1:]
    positions = np.flatnonzero(near)
    excerpt = codes[positions].tobytes()
    found = (re.search(pattern, excerpt) for pattern in (_NOT_WESTERN, _UTF8_SEQUENCE, rb"[\x81\x8d\x8f\x90\x9d]"))
    end = min((int(positions[match.start()]) for match in found if match), default=None)
    problem = "The text here is neither UTF-8 nor Windows-1252. Set source.encoding, or save it as UTF-8."
    return data[:end].decode(_WESTERN).encode(), None if end is None else problem
