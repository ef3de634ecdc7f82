"""Text in any encoding to blocks of valid UTF-8."""

import codecs
import math
import re
from collections.abc import Generator, Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa

from gate_pipeline.intake.arrays import split_at
from gate_pipeline.intake.batches import Flaw
from gate_pipeline.intake.flaws import Unreadable
from gate_pipeline.intake.streams import HEAD_BYTES, ByteSource
from gate_pipeline.intake.table import TableReader

BLOCK_BYTES = 6 << 20
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_WESTERN = "windows-1252"
# Never offered together: charset-normalizer takes short Western text for Chinese in UTF-16.
_LIKE_ASCII = ("utf-8", _WESTERN)
_UTF16 = ("utf-16-le", "utf-16-be")
_NOT_ASCII = bytes(range(0x80, 0x100))
# In a file joined from two, these would be read as nonsense such as `Ã©`.
_WESTERN_AS_UTF8 = re.compile(b"|".join(letter.encode() for letter in _NOT_ASCII.decode(_WESTERN, "ignore")))
_GUESSED = Flaw(
    f"The text is not UTF-8, and {_WESTERN} is a guess. If that is wrong, so are the letters outside ASCII. "
    "Save the file as UTF-8 (or, in the contract, set source.encoding)."
)


class Undecodable(Unreadable):
    """The text stops making sense right after the last block. The format knows what line that is."""


def _detect(sample: bytes, encodings: Sequence[str]) -> str | None:
    """Which of the encodings the sample is in, or None if it decodes in none."""
    from charset_normalizer import from_bytes  # An ASCII file does not pay for the import.

    # Rows of data are not prose: any threshold on how messy they look refuses good files.
    matches = from_bytes(sample, cp_isolation=list(encodings), threshold=math.inf, preemptive_behaviour=False)
    # Its ranking can put Windows-1252 above valid UTF-8, and prefer the byte order in which no line ends.
    best = max(matches, key=lambda match: (match.encoding == "utf_8", "\n" in str(match)), default=None)
    names = {codecs.lookup(name).name: name for name in encodings}
    return names[codecs.lookup(best.encoding).name] if best else None


def _initial_encoding(head: bytes, declared: str | None) -> str | None:
    """The encoding as far as the contract and the file's start settle it."""
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    name = codecs.lookup(declared).name.removesuffix("-sig") if declared else None
    if name in (None, "utf-16") and head.count(0) > len(head) / 8:
        # Up to the last zero byte, so that no character is cut in two.
        return _detect(head[: head.rfind(0) // 2 * 2 + 2], _UTF16) or name
    return name


def preview(head: bytes, declared: str | None) -> str:
    """The start of a file, decoded well enough to tell its format."""
    try:
        return head.decode(_initial_encoding(head[:HEAD_BYTES], declared) or "utf-8", "replace").lstrip("\ufeff")
    except UnicodeError:
        return ""


def text_blocks(source: ByteSource, table: TableReader) -> Generator[bytes]:
    """Blocks that end between characters, without a byte-order mark."""
    with source.open() as stream:
        for index, text in enumerate(_decode_stream(stream, table)):
            while index == 0 and text.startswith(codecs.BOM_UTF8):
                table.findings.detected["byte_order_mark"] = "yes"
                text = text[3:]
            text, zero, _ = text.partition(b"\0")
            if text:
                yield text
            if zero:
                raise Undecodable("There is a zero byte here, so the file is binary or damaged. Ask for it as text.")


def _decode_stream(stream: IO[bytes], table: TableReader) -> Iterator[bytes]:
    data = stream.read(max(BLOCK_BYTES, HEAD_BYTES))
    encoding = _initial_encoding(data[:HEAD_BYTES], table.contract.source.encoding)
    table.findings.detected["encoding"] = encoding or "utf-8"
    if encoding is None or _extends_ascii(encoding):
        # ASCII reads the same in all of these, so the question waits for the first other byte.
        while data and data.isascii():
            yield data
            data = stream.read(BLOCK_BYTES)
        if not data:
            return
        start = int((np.frombuffer(data, np.uint8) > 0x7F).argmax())
        sample_end = start + 16 * HEAD_BYTES
        if len(data) < sample_end:
            data += stream.read(sample_end - len(data))
        detected = _detect(_whole_characters(data[start:sample_end]), _LIKE_ASCII)
        if encoding and detected == "utf-8":
            yield data[:start]
            advice = f"Save the file as {encoding} (or, in the contract, correct or remove source.encoding)."
            raise Undecodable(f"The text here is UTF-8, not {encoding}. {advice}")
        if encoding is None and detected == _WESTERN and _GUESSED not in table.findings.suspicious:
            table.findings.suspicious.append(_GUESSED)
        encoding = table.findings.detected["encoding"] = encoding or detected or "utf-8"
    decoder = _StrictDecoder(encoding)
    guessed = encoding == _WESTERN and not table.contract.source.encoding
    while data:
        if guessed and (mixed := _WESTERN_AS_UTF8.search(data, 0, BLOCK_BYTES)):
            yield from decoder.decode(data[: mixed.start()])
            raise Undecodable("The text here is UTF-8, but elsewhere it is not. Save the whole file as UTF-8.")
        yield from decoder.decode(data[:BLOCK_BYTES])
        data = data[BLOCK_BYTES:] or stream.read(BLOCK_BYTES)
    yield from decoder.decode(b"")


def _extends_ascii(encoding: str) -> bool:
    """Whether it is ASCII and a letter for each other byte. Such a one turns UTF-8 into nonsense without complaint."""
    decoder = codecs.getincrementaldecoder(encoding)
    try:
        letters = [decoder("replace").decode(bytes([byte])) for byte in range(256)]
    except UnicodeError:
        return False
    return all(letters) and letters[:128] == list(map(chr, range(128)))


def _whole_characters(sample: bytes) -> bytes:
    """The sample without a last character that may be cut short, unless nothing else is left."""
    return sample.rstrip(_NOT_ASCII) or sample


class _StrictDecoder:
    """Turns blocks in one encoding into UTF-8."""

    def __init__(self, encoding: str) -> None:
        self._encoding = encoding
        self._codec = codecs.getincrementaldecoder(encoding)()

    def decode(self, data: bytes) -> Iterator[bytes]:
        """Yield as much as can be decoded, and raise `Undecodable` if that is not all. No data means the end."""
        final = not data
        valid = b""
        if self._encoding == "utf-8":
            held, _ = self._codec.getstate()
            self._codec.reset()
            data = held + data
            whole = data.rstrip(_NOT_ASCII)
            if _is_utf8(whole):
                valid, data = whole, data[len(whole) :]
        try:
            yield valid + self._codec.decode(data, final).encode()
        except UnicodeError as error:
            good = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            yield valid + good.decode(self._encoding, "ignore").encode()
            raise Undecodable(
                f"The text stops being {self._encoding} here. "
                "Save the whole file as UTF-8 (or, in the contract, set source.encoding)."
            ) from None


def _is_utf8(data: bytes) -> bool:
    try:
        split_at(data, np.array([0, len(data)])).validate(full=True)  # Several times faster than decoding.
    except pa.ArrowInvalid:
        return False
    return True
