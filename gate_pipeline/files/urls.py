"""What locations in S3 and on other servers share."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Self


@dataclass(frozen=True)
class RemoteStat:
    st_size: int
    #: In whole seconds, by the server's clock. 0 if it tells none.
    st_mtime: int
    etag: str = ""
    #: Whether every write changes `etag`. Otherwise two writes within a second may look alike.
    is_exact: bool = False
    #: When the server had said so, by `time.monotonic`.
    seen_at: float = field(default_factory=time.monotonic, compare=False)

    @property
    def st_ctime(self) -> int:
        return self.st_mtime


class UrlPath(ABC):
    """The part of pathlib's interface that needs no request."""

    #: Its path below the root, with slashes.
    key: str

    @property
    @abstractmethod
    def root(self) -> str:
        """The URL of its bucket or server."""

    @property
    @abstractmethod
    def parent(self) -> Self: ...

    def __str__(self) -> str:
        return f"{self.root}/{self.key}" if self.key else self.root

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parts(self) -> tuple[str, ...]:
        return (self.root, *(self.key.split("/") if self.key else ()))

    @property
    def parents(self) -> list[Self]:
        return [self.parent, *self.parent.parents] if self.key else []

    def is_relative_to(self, other: object) -> bool:
        return isinstance(other, UrlPath) and f"{self}/".startswith(f"{other}/")

    def relative_to(self, other: object) -> PurePosixPath:
        if not self.is_relative_to(other):
            raise ValueError(f"{self} is not in {other}")
        return PurePosixPath(str(self).removeprefix(str(other)).lstrip("/"))
