"""Bytes that can be opened again and again: a stored file, or what is packed in one."""

import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import IO, Any

from gate_pipeline.intake.flaws import parsing

Opener = Callable[[], AbstractContextManager[IO[bytes]]]
HEAD_BYTES = 4096
_LARGE_READ = 16 << 20


@dataclass
class ByteSource:
    name: str
    opener: Opener
    #: Called with the number of new bytes whenever a pass gets further than any before it.
    on_read: Callable[[int], None] = lambda _: None
    #: The compression or archive format that held these bytes, named when reading fails.
    packing: str | None = None
    _furthest: int = 0

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self.opener() as stream:
            yield _CountingStream(stream, self)  # type: ignore[misc]

    @contextmanager
    def open_seekable(self) -> Iterator[IO[bytes]]:
        """Open for a format that keeps its index at the end. Packed bytes go through a temporary file."""
        with self.open() as stream:
            if self.packing is None:
                yield stream
                return
            with tempfile.TemporaryFile() as spool:
                shutil.copyfileobj(stream, spool, 1 << 20)
                spool.seek(0)
                yield _CountingStream(spool, ByteSource(self.name, self.opener))  # type: ignore[misc]

    def head(self) -> bytes:
        with self.open() as stream:
            return stream.read(HEAD_BYTES)

    def record_progress(self, count: int) -> None:
        if count > self._furthest:
            new_bytes = count - self._furthest
            self._furthest = count
            self.on_read(new_bytes)


class _CountingStream(io.BufferedIOBase):
    def __init__(self, stream: IO[bytes], source: ByteSource) -> None:
        self._stream = stream
        self._source = source
        self._count = 0

    def read(self, size: int | None = -1) -> bytes:
        if size and size > _LARGE_READ and self.seekable():
            # Python allocates what is asked for, so a corrupt length would look like a lack of memory.
            size = min(size, max(0, os.fstat(self._stream.fileno()).st_size - self.tell()))
        with parsing(f"{self._source.packing or 'stored'} file"):
            data = self._stream.read(-1 if size is None else size)
        self._count += len(data)
        self._source.record_progress(self._count)
        return data

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._source.packing is None

    def seek(self, offset: int, whence: Any = io.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def tell(self) -> int:
        return self._stream.tell()
