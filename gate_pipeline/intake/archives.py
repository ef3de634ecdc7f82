"""Taking compression and zip archives off a file, down to its tables."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import IO

import pyarrow as pa

from gate_pipeline.contract.source import Limits
from gate_pipeline.intake.flaws import Unreadable, parsing, too_large_unpacked
from gate_pipeline.intake.streams import ByteSource

_COMPRESSIONS = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "bzip2": rb"BZh\d(?:1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\x00",
}
ZIP = rb"PK(?:\x03\x04|\x05\x06)"
MAX_LAYERS = 3
_NOTES = re.compile(r"(?i)(readme|licen[cs]e)(\.(txt|md|pdf))?")


@dataclass(frozen=True)
class Unpacked:
    source: ByteSource
    detected: dict[str, str]
    #: Why it could not be unpacked any further.
    problem: Unreadable | None = None


class Unpacker:
    """Unpacks one stored file. Everything in it counts towards one limit on unpacked bytes."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._unpacked_bytes = 0

    def tables(self, source: ByteSource, layers: tuple[str, ...] = (), skipped: str = "") -> Iterator[Unpacked]:
        """Yield each table inside the source, and always at least one."""
        detected = {"compression": ", ".join(layers), "skipped_members": skipped}
        detected = {key: value for key, value in detected.items() if value}
        with ExitStack() as stack:
            try:
                inner, packing, notes = self._unpack_layer(source, stack)
                if inner and len(layers) == MAX_LAYERS:
                    raise Unreadable(f"The file is packed more than {MAX_LAYERS} times over. Pack it once.")
            except Unreadable as problem:
                yield Unpacked(source, detected, problem)
                return
            if not inner:
                yield Unpacked(source, detected)
            for part in inner:
                yield from self.tables(part, (*layers, packing), notes or skipped)

    def _unpack_layer(self, source: ByteSource, stack: ExitStack) -> tuple[list[ByteSource], str, str]:
        """The sources one layer down (none if not packed), the kind of packing, and the skipped members."""
        head = source.head()
        if compression := compression_of(head):
            opener = partial(open_decompressed, source, compression)
            return [ByteSource(source.name, opener, self._add_bytes, compression)], compression, ""
        if not re.match(ZIP, head):
            return [], "", ""
        stream = stack.enter_context(source.open_seekable())
        with parsing("workbook" if source.name.lower().endswith(".xlsx") else "zip file"):
            archive = stack.enter_context(zipfile.ZipFile(stream))
        entries = sorted(archive.infolist(), key=lambda entry: entry.filename)
        # zipfile never yields more than an entry declares, so this refuses a bomb before unpacking it.
        if sum(entry.file_size for entry in entries) > self._limits.unpacked_bytes:
            raise too_large_unpacked(self._limits)
        names = {entry.filename for entry in entries}
        if "xl/workbook.bin" in names or {"mimetype", "content.xml"} <= names:
            raise Unreadable("This is an xlsb or OpenDocument file, which cannot be read. Save it as xlsx or CSV.")
        if "[Content_Types].xml" in names:
            return [], "", ""
        files = [entry for entry in entries if not entry.filename.endswith("/") and not _is_hidden(entry.filename)]
        notes = [entry.filename for entry in files if _NOTES.fullmatch(PurePosixPath(entry.filename).name)]
        members = [
            ByteSource(f"{source.name}/{entry.filename}", partial(open_member, archive, entry), self._add_bytes, "zip")
            for entry in files
            if entry.filename not in notes
        ]
        if not members:
            raise Unreadable("The zip file is empty: it holds no data files. Ask for it to be sent again.")
        return members, "zip", ", ".join(notes)

    def _add_bytes(self, count: int) -> None:
        self._unpacked_bytes += count
        if self._unpacked_bytes > self._limits.unpacked_bytes:
            raise too_large_unpacked(self._limits)


def compression_of(head: bytes) -> str | None:
    return next((name for name, magic in _COMPRESSIONS.items() if re.match(magic, head)), None)


def _is_hidden(name: str) -> bool:
    parts = PurePosixPath(name).parts
    system_files = ("__MACOSX", "Thumbs.db", "desktop.ini", "_SUCCESS")
    return any(part in system_files or (part.startswith((".", "~$")) and part != "..") for part in parts)


@contextmanager
def open_member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    if entry.flag_bits & 1:
        raise Unreadable("The zip file needs a password. Send it without one.")
    with parsing("zip file"):
        try:
            stream = archive.open(entry)
        except NotImplementedError:
            raise Unreadable("The zip file uses a method that cannot be read. Pack it with deflate.") from None
    with stream:
        yield stream


@contextmanager
def open_decompressed(source: ByteSource, compression: str) -> Iterator[IO[bytes]]:
    import bz2
    import gzip
    import lzma

    with source.open() as packed:
        if compression == "zstd":
            stream = pa.CompressedInputStream(packed, "zstd")
        else:
            stream = {"gzip": gzip, "bzip2": bz2, "xz": lzma}[compression].open(packed)
        with stream:
            yield stream
