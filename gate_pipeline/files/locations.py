"""A file or a folder, on local disk or in S3."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeGuard, TypeVar

from gate_pipeline.errors import UsageError
from gate_pipeline.files.s3.objects import SCHEME, S3Path, S3Stat

Location = Path | S3Path
FileStatus = os.stat_result | S3Stat
P = TypeVar("P", bound=Location)


def parse_location(given: str | os.PathLike[str] | S3Path) -> Location:
    """What a user named: a full local path, or an s3:// location."""
    if isinstance(given, S3Path):
        return given
    text = os.fspath(given)
    if text.startswith(SCHEME):
        return S3Path.parse(text)
    scheme, url, _ = text.partition("://")
    if url and scheme.isalnum():
        raise UsageError(f"Give a local path or an s3:// location, not a {scheme}:// URL.")
    return Path(os.path.normpath(Path(text).absolute()))


def is_local(location: Location) -> TypeGuard[Path]:
    """Whether a location is on local disk. Ask only for what S3 cannot do at all; `files` hides other differences."""
    return isinstance(location, Path)


def as_url(location: Location) -> str:
    """The location as another program's file system layer names it."""
    return f"file://{location}" if isinstance(location, Path) else str(location)


def relative(path: Location, folder: Location) -> str:
    """The path within a folder that holds it, with slashes."""
    if isinstance(path, S3Path):
        return path.relative_to(folder).as_posix()
    return path.relative_to(str(folder)).as_posix()


def is_within(path: Location, folder: Location) -> bool:
    if isinstance(path, S3Path):
        return path.is_relative_to(folder)
    return isinstance(folder, Path) and path.is_relative_to(folder)


def uncached(path: Location) -> Location:
    """The same place, forgetting what a listing saw there."""
    return replace(path, seen=None) if isinstance(path, S3Path) else path


def with_digests(path: Location, digests: Mapping[str, str] | Callable[[], Mapping[str, str]]) -> Location:
    """The location, knowing the SHA-256 that a local copy of each file below it must have. Its own name is "".

    A local path is never copied, so for one `digests` is not called.
    """
    if isinstance(path, Path):
        return path
    return replace(path, digests=digests() if callable(digests) else digests)
