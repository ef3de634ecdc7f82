"""A location on another server, with the part of pathlib's interface that reading a source needs."""

import errno
import io
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Literal, TypeVar

from gate_pipeline.files.remote.backend import Backend, Entry
from gate_pipeline.files.remote.origins import Origin, split_url
from gate_pipeline.files.remote.servers import server_of
from gate_pipeline.files.s3.client import Changed
from gate_pipeline.files.urls import RemoteStat, UrlPath

T = TypeVar("T")

# A little more than the second in which SFTP and HTTP tell a file's time.
_TICK_SECONDS = 1.1
# No server's clock, even in the wrong zone, is further than this behind ours.
_SKEW_SECONDS = 26 * 3600


@dataclass(unsafe_hash=True, order=True, repr=False)
class RemotePath(UrlPath):
    """A file or a folder. It holds no credentials, only the name of the connection that has them."""

    origin: Origin
    key: str = ""
    connection: str | None = field(default=None, compare=False)
    #: What the server said of it first. Like `os.DirEntry` it then answers from that, and reads only that version.
    seen: Entry | None = field(default=None, compare=False)

    @classmethod
    def parse(cls, url: str, connection: str | None = None) -> "RemotePath":
        origin, path = split_url(url)
        return cls(origin, "", connection) / path

    def __truediv__(self, name: str | PurePath) -> "RemotePath":
        names = [each for each in f"{self.key}/{name}".split("/") if each not in ("", ".")]
        return RemotePath(self.origin, "/".join(names), self.connection)

    @property
    def root(self) -> str:
        return self.origin.text

    @property
    def parent(self) -> "RemotePath":
        return RemotePath(self.origin, self.key.rpartition("/")[0], self.connection)

    @property
    def is_on_web(self) -> bool:
        """A web server need not list its folders, and may deny access to what it does not have."""
        return self.origin.scheme == "https"

    def stat(self) -> RemoteStat:
        if not isinstance(entry := self._entry(), RemoteStat):
            raise FileNotFoundError(errno.ENOENT, "No such file", str(self))
        return entry

    def exists(self) -> bool:
        return self._entry() is not None

    def is_file(self) -> bool:
        return isinstance(self._entry(), RemoteStat)

    def is_dir(self) -> bool:
        if (entry := self._entry()) == "broken":
            raise OSError(errno.ENOLINK, "This leads to no file or folder, so files may be missing", str(self))
        return entry in ("folder", "link")

    def children(self, start: str = "") -> Iterator["RemotePath"]:
        """The files and folders directly in it whose names begin with `start`, by name."""
        try:
            entries = self._request(lambda backend: backend.entries(self.key, start))
        except FileNotFoundError:
            return
        for name in sorted(entries):
            if name.startswith(start) and name not in ("", ".", "..") and "/" not in name:
                yield RemotePath(self.origin, (self / name).key, self.connection, entries[name])

    def open(self, mode: Literal["rb"]) -> io.BufferedReader:
        """Open a local copy, which is downloaded unless there is one."""
        from gate_pipeline.files.cache import open_download  # Which imports this module.

        return open_download(self)

    def read_bytes(self) -> bytes:
        with self.open("rb") as reader:
            return reader.read()

    def download(self, target: Path) -> None:
        """Write the whole of the version that `stat` tells of to `target`, or raise `Changed`."""
        status = self.stat()
        if not status.is_exact and status.st_mtime > time.time() - _SKEW_SECONDS:
            # Once the file's second is over on the server's clock, any further write gives it another time.
            time.sleep(max(status.seen_at + _TICK_SECONDS - time.monotonic(), 0))

        def send(backend: Backend) -> None:
            backend.download(self.key, status, target)
            if backend.look(self.key) != status:
                raise FileNotFoundError
            if (size := target.stat().st_size) != status.st_size:
                raise ConnectionError(f"it sent {size:,} of the {status.st_size:,} bytes of a file")

        try:
            self._request(send)
        except FileNotFoundError:
            raise Changed(errno.ESTALE, "The file has just changed", str(self)) from None

    def _entry(self) -> Entry | None:
        try:
            self.seen = self.seen or self._request(lambda backend: backend.look(self.key))
        except FileNotFoundError:
            return None
        return self.seen

    def _request(self, send: Callable[[Backend], T]) -> T:
        return server_of(self.origin, self.connection).request(self, send)
