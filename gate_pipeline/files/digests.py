"""SHA-256 of files and of plain values."""

import hashlib
import json
from collections.abc import Callable
from typing import BinaryIO

from gate_pipeline.files.locations import Location


def file_digest(path: Location) -> str:
    with path.open("rb") as reader:
        return hashlib.file_digest(reader, "sha256").hexdigest()


def stream_digest(reader: BinaryIO, write: Callable[[bytes], object] | None = None) -> str:
    """The SHA-256 of what is read, which `write` is given too. Reads are large, since each may be a request."""
    sha = hashlib.sha256()
    while chunk := reader.read(4 << 20):
        sha.update(chunk)
        if write:
            write(chunk)
    return sha.hexdigest()


def digest_if_exists(path: Location) -> str | None:
    """The file's SHA-256, or None if there is no such file."""
    try:
        return file_digest(path)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return None


def digest(value: object) -> str:
    canonical = json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(canonical.encode()).hexdigest()
