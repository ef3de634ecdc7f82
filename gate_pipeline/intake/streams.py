"""Bytes that can be opened again and again: a stored file, or what is packed in one."""

import io
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import IO, Any

from gate_pipeline.intake.flaws import parsing

Opener = Callable[[], AbstractContextManager[IO[bytes]]]
HEAD_BYTES = 4096


@dataclass
class Source:
    name: str
    opener: Opener
    #: Told of each byte the first time that a pass over the source gets that far.
    meter: Callable[[int], None]
    #: What it was unpacked from, which a failure to read is blamed on.
    packing: str | None = None
    _furthest: int = 0

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self.opener() as stream:
            yield _Metered(stream, self)  # type: ignore[misc]

    @contextmanager
    def open_seekable(self) -> Iterator[IO[bytes]]:
        """For formats that keep their index at the end. Packed bytes go through a temporary file."""
        with self.open() as stream:
            if self.packing is None:
                yield stream
                return
            with tempfile.TemporaryFile() as spool:
                shutil.copyfileobj(stream, spool, 1 << 20)
                spool.seek(0)
                yield spool

    def head(self) -> bytes:
        with self.open() as stream:
            return stream.read(HEAD_BYTES)

    def reached(self, count: int) -> None:
        if count > self._furthest:
            more, self._furthest = count - self._furthest, count
            self.meter(more)


class _Metered(io.BufferedIOBase):
    def __init__(self, stream: IO[bytes], source: Source) -> None:
        self._stream = stream
        self._source = source
        self._count = 0

    def read(self, size: int | None = -1) -> bytes:
        with parsing(f"{self._source.packing or 'stored'} file"):
            data = self._stream.read(-1 if size is None else size)
        self._count += len(data)
        self._source.reached(self._count)
        return data

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._source.packing is None

    def seek(self, offset: int, whence: Any = io.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def tell(self) -> int:
        return self._stream.tell()
