"""A file or a folder, on local disk or in S3."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from gate_pipeline.errors import UsageError
from gate_pipeline.files.s3 import SCHEME, S3Path, S3Stat

Place = Path | S3Path
Status = os.stat_result | S3Stat
P = TypeVar("P", bound=Place)


def place(given: str | os.PathLike[str] | S3Path) -> Place:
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


def relative(path: Place, folder: Place) -> str:
    """Its path within a folder that holds it, with slashes."""
    if isinstance(path, S3Path):
        return path.relative_to(folder).as_posix()
    return path.relative_to(str(folder)).as_posix()


def within(path: Place, folder: Place) -> bool:
    if isinstance(path, S3Path):
        return path.is_relative_to(folder)
    return isinstance(folder, Path) and path.is_relative_to(folder)


def afresh(path: Place) -> Place:
    """The same place, forgetting what a listing saw there."""
    return replace(path, seen=None) if isinstance(path, S3Path) else path


def sealed(path: Place, digests: Mapping[str, str]) -> Place:
    """The same place, knowing what a local copy of each file below it must be. A file's own name is ""."""
    return replace(path, digests=digests) if isinstance(path, S3Path) else path
