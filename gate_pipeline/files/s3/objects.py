"""An s3:// location with the part of pathlib's interface that the gate uses.

It holds no connection and no credentials, so it can be sent to another host. It is not `os.PathLike`: whatever
would take it for a local path fails at once.
"""

import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Literal

from gate_pipeline.errors import UsageError
from gate_pipeline.files.s3.client import request, request_change
from gate_pipeline.files.urls import RemoteStat, UrlPath

if TYPE_CHECKING:
    from types_boto3_s3 import S3Client

SCHEME = "s3://"
PAGE_KEYS = 1000


@dataclass(frozen=True, order=True, repr=False)
class S3Path(UrlPath):
    """An object, or the folder of all objects whose keys start with its own and a slash."""

    bucket: str
    key: str = ""
    #: What a listing or `pinned` saw. Like `os.DirEntry` it then answers from that, and it reads only that version.
    seen: RemoteStat | Literal["folder"] | None = field(default=None, compare=False)
    #: The SHA-256 that each file below it must have, or under "" its own. Local copies are checked against them.
    digests: Mapping[str, str] = field(default_factory=dict, compare=False)

    @classmethod
    def parse(cls, url: str) -> "S3Path":
        bucket, _, key = url.removeprefix(SCHEME).partition("/")
        if not re.fullmatch(r"[\w.-]+", bucket, re.ASCII):  # Not quoted, since it may be a key and its secret.
            raise UsageError("Write an S3 location as s3://bucket/path, with no credentials, port or wildcard bucket.")
        return cls(bucket, key.rstrip("/"))

    def __truediv__(self, name: str | PurePath) -> "S3Path":
        name = name if isinstance(name, str) else name.as_posix()
        if name in self.digests:
            below = {"": self.digests[name]}
        else:
            below = {path[len(name) + 1 :]: sha for path, sha in self.digests.items() if path.startswith(f"{name}/")}
        return S3Path(self.bucket, self._prefix + name, digests=below)

    @property
    def _prefix(self) -> str:
        return f"{self.key}/" if self.key else ""

    @property
    def root(self) -> str:
        return SCHEME + self.bucket

    @property
    def parent(self) -> "S3Path":
        return S3Path(self.bucket, self.key.rpartition("/")[0])

    def stat(self) -> RemoteStat:
        if isinstance(self.seen, RemoteStat):
            return self.seen
        response = request(self, lambda s3: s3.head_object(Bucket=self.bucket, Key=self.key))
        return _status(response["ContentLength"], response)

    def pinned(self) -> "S3Path":
        """The object as it is now. Reading or copying it raises `Changed` once it has been replaced."""
        return S3Path(self.bucket, self.key, S3Path(self.bucket, self.key).stat(), self.digests)

    def is_file(self) -> bool:
        if self.seen == "folder" or not self.key:
            return False
        try:
            self.stat()
        except FileNotFoundError:
            return False
        return True

    def is_dir(self) -> bool:
        return self.seen == "folder" if self.seen else self._has_files()

    def exists(self) -> bool:
        # Some servers go on listing a folder for a while after its last object is gone.
        return self.is_file() or self._has_files()

    def _has_files(self) -> bool:
        return next(self._list(self._prefix, page=8), None) is not None

    def files(self, start: str = "", after: str = "") -> Iterator["S3Path"]:
        """Every object below it, at any depth, whose path from here begins with `start` and follows `after`."""
        options: dict[str, Any] = {"StartAfter": self._prefix + after} if after else {}
        return self._list(self._prefix + start, **options)

    def children(self, start: str = "") -> Iterator["S3Path"]:
        """The objects and folders directly in it whose names begin with `start`."""
        return self._list(self._prefix + start, Delimiter="/")

    def _list(self, prefix: str, page: int | None = None, **options: Any) -> Iterator["S3Path"]:
        options.update(Bucket=self.bucket, Prefix=prefix, MaxKeys=page or PAGE_KEYS)
        while True:
            response = request(self, lambda s3: s3.list_objects_v2(**options))
            for item in response.get("Contents", ()):
                # Consoles and Hadoop mark a folder with an empty object.
                if item["Size"] or not item["Key"].endswith(("/", "_$folder$")):
                    yield S3Path(self.bucket, item["Key"], _status(item["Size"], item))
            for folder in response.get("CommonPrefixes", ()):
                yield S3Path(self.bucket, folder["Prefix"][:-1], "folder")
            if not response.get("IsTruncated"):
                return
            options.pop("StartAfter", None)
            options.update(ContinuationToken=response["NextContinuationToken"], MaxKeys=PAGE_KEYS)

    def open(self, mode: Literal["rb"]) -> io.BufferedReader:
        """Open a seekable reader of one version of the object, however often the connection breaks."""
        return io.BufferedReader(_Reader(self, self.stat()), 1 << 18)

    def read_bytes(self) -> bytes:
        return request(self, lambda s3: s3.get_object(Bucket=self.bucket, Key=self.key)["Body"].read())

    def unlink(self, missing_ok: Literal[True]) -> None:
        request_change(self, lambda s3: s3.delete_object(Bucket=self.bucket, Key=self.key))


def _status(size: int, described: Mapping[str, Any]) -> RemoteStat:
    # In whole seconds, on which a listing and the object itself agree.
    return RemoteStat(size, int(described["LastModified"].timestamp()), described["ETag"], is_exact=True)


class _Reader(io.RawIOBase):
    def __init__(self, path: S3Path, status: RemoteStat) -> None:
        self._path, self._status, self._position = path, status, 0
        self._body: Any = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._status.st_size)[whence]
        if position < 0:
            raise OSError(f"negative position in {self._path}")
        if position != self._position:
            self._close_body()
        self._position = position
        return position

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(4 << 20), b""))

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self._status.st_size - self._position)
        if count <= 0:
            return 0

        def send(s3: "S3Client") -> bytes:
            body, self._body = self._body, None  # After a failure, the next try asks for the rest.
            if body is None:
                where: dict[str, Any] = {"Bucket": self._path.bucket, "Key": self._path.key}
                body = s3.get_object(**where, IfMatch=self._status.etag, Range=f"bytes={self._position}-")["Body"]
            data: bytes = body.read(count)
            self._body = body
            return data

        data = request(self._path, send)
        if not data:
            raise OSError(f"S3 sent less of {self._path} than it holds")
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _close_body(self) -> None:
        if self._body is not None and self._position < self._status.st_size:
            self._body.close()
        self._body = None

    def close(self) -> None:
        self._close_body()
        super().close()
