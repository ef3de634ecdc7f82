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

from gate_pipeline.contract.model import Limits
from gate_pipeline.intake.flaws import Unreadable, over_limit, parsing
from gate_pipeline.intake.streams import Source

_COMPRESSIONS = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "bzip2": rb"BZh\d(?:1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\x00",
}
ZIP = rb"PK(?:\x03\x04|\x05\x06)"
_MOST_LAYERS = 3
_NOTES = re.compile(r"(?i)(readme|licen[cs]e)(\.(txt|md|pdf))?")


@dataclass(frozen=True)
class Unpacked:
    source: Source
    detected: dict[str, str]
    #: Why it could not be unpacked any further.
    problem: Unreadable | None = None


class Unpacker:
    """Unpacks one stored file, holding everything in it to one limit."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._unpacked = 0

    def tables(self, source: Source, layers: tuple[str, ...] = (), skipped: str = "") -> Iterator[Unpacked]:
        """Always at least one."""
        detected = {"compression": ", ".join(layers), "skipped_members": skipped}
        detected = {key: value for key, value in detected.items() if value}
        with ExitStack() as stack:
            try:
                inner, packing, notes = self._inside(source, stack)
                if inner and len(layers) == _MOST_LAYERS:
                    raise Unreadable(f"The file is packed more than {_MOST_LAYERS} times over. Pack it once.")
            except Unreadable as problem:
                yield Unpacked(source, detected, problem)
                return
            if not inner:
                yield Unpacked(source, detected)
            for part in inner:
                yield from self.tables(part, (*layers, packing), notes or skipped)

    def _inside(self, source: Source, stack: ExitStack) -> tuple[list[Source], str, str]:
        head = source.head()
        for compression, magic in _COMPRESSIONS.items():
            if re.match(magic, head):
                opener = partial(_decompressed, source, compression)
                return [Source(source.name, opener, self._spend, compression)], compression, ""
        if not re.match(ZIP, head):
            return [], "", ""
        stream = stack.enter_context(source.open_seekable())
        with parsing("workbook" if source.name.lower().endswith(".xlsx") else "zip file"):
            archive = stack.enter_context(zipfile.ZipFile(stream))
        entries = sorted(archive.infolist(), key=lambda entry: entry.filename)
        # zipfile never yields more than an entry declares, so this refuses a bomb before unpacking it.
        if sum(entry.file_size for entry in entries) > self._limits.unpacked_bytes:
            raise self._too_large()
        names = {entry.filename for entry in entries}
        if "xl/workbook.bin" in names or {"mimetype", "content.xml"} <= names:
            raise Unreadable("This is an xlsb or OpenDocument file, which cannot be read. Save it as xlsx or CSV.")
        if "[Content_Types].xml" in names:
            return [], "", ""
        files = [entry for entry in entries if not entry.filename.endswith("/") and not _hidden(entry.filename)]
        notes = [entry.filename for entry in files if _NOTES.fullmatch(PurePosixPath(entry.filename).name)]
        members = [
            Source(f"{source.name}/{entry.filename}", partial(_member, archive, entry), self._spend, "zip")
            for entry in files
            if entry.filename not in notes
        ]
        if not members:
            raise Unreadable("The zip file is empty: it holds no data files. Ask for it to be sent again.")
        return members, "zip", ", ".join(notes)

    def _spend(self, count: int) -> None:
        self._unpacked += count
        if self._unpacked > self._limits.unpacked_bytes:
            raise self._too_large()

    def _too_large(self) -> Unreadable:
        return over_limit("The file unpacks to more bytes", self._limits, "unpacked_bytes")


def _hidden(name: str) -> bool:
    parts = PurePosixPath(name).parts
    litter = ("__MACOSX", "Thumbs.db", "desktop.ini", "_SUCCESS")
    return any(part in litter or (part.startswith((".", "~$")) and part != "..") for part in parts)


@contextmanager
def _member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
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
def _decompressed(source: Source, compression: str) -> Iterator[IO[bytes]]:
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
