"""Looking for given values in text, and the text of a file that is not read as a table."""

import html
import json
import re
import zipfile
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.common.redaction import MASK
from gate_pipeline.contract.source import Source
from gate_pipeline.intake.archives import MAX_LAYERS, ZIP, compression_of, open_decompressed, open_member
from gate_pipeline.intake.flaws import Unreadable, parsing, too_large_unpacked
from gate_pipeline.intake.formats.message_files import SUFFIX, MessageFile
from gate_pipeline.intake.streams import ByteSource

_CHUNK = 4 << 20
#: Chunks overlap by this much, so that no value is cut in two.
_OVERLAP = 4096
_VALUES_PER_PATTERN = 500
_LONGEST_COUNTED = 320
_JSON_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


class Phrases:
    """Some values, each found wherever no letter or digit joins it to its neighbours."""

    def __init__(self, values: Iterable[str]) -> None:
        spellings = {each for value in values for each in (value, json.dumps(value)[1:-1])}
        self._values = sorted(spellings, key=lambda each: (-len(each), each))
        quoted = [r"\Q" + value.replace(r"\E", r"\E\\E\Q") + r"\E" for value in self._values]
        groups = (quoted[at : at + _VALUES_PER_PATTERN] for at in range(0, len(quoted), _VALUES_PER_PATTERN))
        self._patterns = [f"(^|[^0-9A-Za-z])({'|'.join(group)})($|[^0-9A-Za-z])" for group in groups]

    def count_in(self, texts: pa.Array) -> int:
        """How many of the texts hold a value."""
        return sum(pc.match_substring_regex(texts, pattern).true_count for pattern in self._patterns)

    def found_in(self, text: str) -> bool:
        if len(self._values) <= _VALUES_PER_PATTERN and not any(value in text for value in self._values):
            return False
        return bool(self.count_in(pa.array([text], pa.large_string())))

    def masked(self, text: str) -> str:
        for value in self._values:
            if value in text:
                text = re.sub(f"(?<![0-9A-Za-z]){re.escape(value)}(?![0-9A-Za-z])", MASK, text)
        return text


def unescaped_forms(text: str) -> set[str]:
    """The text as it is, and with the escapes of JSON, XML, a URL or CSV undone."""
    from_json = _JSON_ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), text).encode(errors="replace").decode()
    return {text, from_json, html.unescape(text), unquote(text), text.replace('""', '"')}


def counted_strings(content: bytes) -> Iterator[str]:
    """Each text that follows its own length, as Avro writes it. Nothing else sets such a text off."""
    for at, byte in enumerate(content):
        if byte % 2 == 0:  # The length is doubled, and takes a second byte from 64 on.
            doubled, start = (
                (byte, at + 1) if byte < 128 else (byte - 128 + 128 * sum(content[at + 1 : at + 2]), at + 2)
            )
            if doubled // 2 <= _LONGEST_COUNTED:
                yield content[start : start + doubled // 2].decode(errors="replace")


def texts_of(path: Path, name: str, settings: Source) -> Iterator[str]:
    """All the bytes of a file, unpacked, in each form that they may have. Raises `Unreadable` if it cannot."""
    source = ByteSource(name, lambda: path.open("rb"))
    size = 0
    for chunk in _message_bytes(source) if name.endswith(SUFFIX) else _chunks(source, MAX_LAYERS + 1):
        size += len(chunk)
        if size > 2 * settings.limits.unpacked_bytes:
            raise too_large_unpacked(settings.limits)
        encodings = {"utf-8", settings.encoding or "utf-8"}
        if not chunk.isascii():
            encodings.add("cp1252")
        if b"\0" in chunk:
            encodings |= {"utf-16-le", "utf-16-be"}
        if b"\0\0\0" in chunk:
            encodings |= {"utf-32-le", "utf-32-be"}
        for encoding in encodings:
            yield from unescaped_forms(chunk.decode(encoding, "replace"))


def _chunks(source: ByteSource, layers: int) -> Iterator[bytes]:
    head = source.head()
    compression = compression_of(head)
    if not layers and (compression or re.match(ZIP, head)):
        raise Unreadable("The file is packed too many times over.")
    if compression:
        opener = partial(open_decompressed, source, compression)
        yield from _chunks(ByteSource(source.name, opener, packing=compression), layers - 1)
    elif re.match(ZIP, head):
        with source.open_seekable() as stream, parsing("zip file"), zipfile.ZipFile(stream) as archive:
            for entry in archive.infolist():
                yield entry.filename.encode()
                member = ByteSource(entry.filename, partial(open_member, archive, entry), packing="zip")
                yield from _chunks(member, layers - 1)
    else:
        with source.open() as stream:
            before = b""
            while chunk := stream.read(_CHUNK):
                yield before + chunk
                before = chunk[-_OVERLAP:]


def _message_bytes(source: ByteSource) -> Iterator[bytes]:
    with source.open_seekable() as stream, parsing("file of messages"):
        for batch in MessageFile(stream).batches():
            for column in (batch["key"], batch["value"], batch["headers"].flatten().field("value")):
                yield b"\n".join(column.drop_null().to_pylist())
