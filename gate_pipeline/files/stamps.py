"""Stamps: telling, without reading a file, that nobody has written to it."""

import time
from functools import lru_cache
from pathlib import Path

from gate_pipeline.files.digests import file_digest
from gate_pipeline.files.locations import FileStatus, Location
from gate_pipeline.files.s3.objects import S3Stat

# File times are coarse: a file written twice within this long may show the same ones.
_QUIET_NS = 2 * 10**9


def stamp(path: Location, status: FileStatus | None = None) -> str:
    status = status or path.stat()
    if isinstance(status, S3Stat):
        return f"{status.st_size}:{status.st_mtime}:{status.etag}"
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def is_reliable(status: FileStatus) -> bool:
    """Whether any later write would change the file's stamp."""
    return isinstance(status, S3Stat) or status.st_ctime_ns < time.time_ns() - _QUIET_NS


def proves_unchanged(path: Location, earlier_stamp: str | None) -> bool:
    """Whether the stamp is proof. An ETag changes with the bytes, which a local file's times need not."""
    return not isinstance(path, Path) and earlier_stamp == stamp(path)


def looks_unchanged(path: Location, earlier_stamp: str | None, sha256: str) -> bool:
    """Whether the file still has that digest, taking an unchanged stamp's word for it."""
    status = path.stat()
    if not is_reliable(status):
        return sha256 == file_digest(path)
    return earlier_stamp == stamp(path, status) or sha256 == _cached_digest(path, stamp(path, status))


@lru_cache(maxsize=100_000)
def _cached_digest(path: Location, stamp: str) -> str:
    """A sensor would otherwise read a file that was merely touched again on every tick."""
    return file_digest(path)
