"""A file or a folder, on local disk, in S3 or, as a source only, on another server."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeGuard, TypeVar

from gate_pipeline.errors import UsageError
from gate_pipeline.files.remote import origins
from gate_pipeline.files.remote.paths import RemotePath
from gate_pipeline.files.s3.objects import SCHEME, S3Path
from gate_pipeline.files.urls import RemoteStat

Location = Path | S3Path | RemotePath
FileStatus = os.stat_result | RemoteStat
P = TypeVar("P", bound=Location)

KINDS = "a local path or a location in s3://, sftp://, https://, abfss:// or gs://"


def parse_location(given: str | os.PathLike[str] | Location) -> Location:
    """What a user named: a full local path, or a URL."""
    if isinstance(given, S3Path | RemotePath):
        return given
    text = os.fspath(given)
    if text.startswith(SCHEME):
        return S3Path.parse(text)
    if text.startswith(origins.SCHEMES):
        if problem := origins.url_problem(text):
            raise UsageError(f"That location cannot be used. {problem}")
        return RemotePath.parse(text)
    scheme, url, _ = text.partition("://")
    if url and scheme.isalnum():
        raise UsageError(f"Give {KINDS}, not a {scheme}:// URL.")
    return Path(os.path.normpath(Path(text).absolute()))


def is_local(location: Location) -> TypeGuard[Path]:
    """Whether a location is on local disk. Ask only for what S3 cannot do at all; `files` hides other differences."""
    return isinstance(location, Path)


def is_reachable_from(location: Location, store: Location) -> bool:
    """Whether every host that can read the store can read the location. Only this one has a remote one's login."""
    return isinstance(location, S3Path) or (is_local(location) and is_local(store))


def writable(location: Location) -> Path | S3Path:
    """The location as a part of a store. A remote folder is only ever read."""
    assert not isinstance(location, RemotePath)
    return location


def as_url(location: Location) -> str:
    """The location as another program's file system layer names it."""
    return f"file://{location}" if isinstance(location, Path) else str(location)


def relative(path: Location, folder: Location) -> str:
    """The path within a folder that holds it, with slashes."""
    if not isinstance(path, Path):
        return path.relative_to(folder).as_posix()
    return path.relative_to(str(folder)).as_posix()


def is_within(path: Location, folder: Location) -> bool:
    if not isinstance(path, Path):
        return path.is_relative_to(folder)
    return isinstance(folder, Path) and path.is_relative_to(folder)


def uncached(path: Location) -> Location:
    """The same place, forgetting what a listing saw there."""
    return path if isinstance(path, Path) else replace(path, seen=None)


def with_digests(path: Location, digests: Mapping[str, str] | Callable[[], Mapping[str, str]]) -> Location:
    """The location, knowing the SHA-256 that a local copy of each file below it must have. Its own name is "".

    A local path is never copied, so for one `digests` is not called.
    """
    if not isinstance(path, S3Path):
        return path
    return replace(path, digests=digests() if callable(digests) else digests)
