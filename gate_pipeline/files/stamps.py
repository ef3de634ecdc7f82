"""Stamps: telling, without reading a file, that nobody has written to it."""

import time
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from gate_pipeline.files.digests import file_digest
from gate_pipeline.files.locations import FileStatus, Location
from gate_pipeline.files.urls import RemoteStat

# File times are coarse: a file written twice within this long may show the same ones.
_QUIET_NS = 2 * 10**9


def stamp_of(status: FileStatus) -> str:
    if isinstance(status, RemoteStat):
        return f"{status.st_size}:{status.st_mtime}:{status.etag}"
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def is_reliable(status: FileStatus) -> bool:
    """Whether any later write would change the file's stamp. A download waits until that is so."""
    return isinstance(status, RemoteStat) or status.st_ctime_ns < time.time_ns() - _QUIET_NS


def proven_digest(path: Location, by_stamp: Mapping[str, str]) -> str | None:
    """The digest that the file's stamp proves. An ETag changes with the bytes, which a file's times need not."""
    if isinstance(path, Path):
        return None
    status = path.stat()
    return by_stamp.get(stamp_of(status)) if status.is_exact else None


def likely_digest(path: Location, by_stamp: Mapping[str, str]) -> str:
    """The file's digest, taking a known stamp's word for it."""
    status = path.stat()
    if not is_reliable(status):
        return file_digest(path)
    return by_stamp.get(stamp_of(status)) or _cached_digest(path, stamp_of(status))


@lru_cache(maxsize=100_000)
def _cached_digest(path: Location, stamp: str) -> str:
    """A sensor would otherwise read a file that was merely touched again on every tick."""
    return file_digest(path)
