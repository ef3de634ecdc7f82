"""Writes that are whole or absent after a crash, and on disk before the ledger names them."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gate_pipeline.progress import Advance

_CHUNK = 4 << 20
SCRATCH_PREFIX = ".tmp-"


def flush(path: Path) -> None:
    """Force a file, or a folder's list of names, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(path: Path, mode: int = 0o777) -> Path:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode, exist_ok=True)
        flush(path.parent)
    return path


@contextmanager
def scratch(folder: Path) -> Iterator[Path]:
    """An unused hidden name in `folder`. Whatever still has that name afterwards is deleted."""
    path = make_folder(folder) / f"{SCRATCH_PREFIX}{secrets.token_hex(8)}"
    try:
        yield path
    except OSError as error:
        # A failed write, as on a full disk, names no file by itself.
        if error.errno and not error.filename:
            error.filename = str(folder)
        raise
    finally:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            with suppress(OSError):  # It must not hide the error that brought us here.
                path.unlink()


def commit(temporary: Path, target: Path) -> None:
    """Give a finished file or folder its real name."""
    if temporary.is_dir():
        for path in temporary.rglob("*"):
            flush(path)
    flush(temporary)
    temporary.replace(target)
    flush(target.parent)


def write(target: Path, content: bytes) -> str:
    """Write `content` and return its SHA-256."""
    with scratch(target.parent) as temporary:
        temporary.write_bytes(content)
        commit(temporary, target)
    return hashlib.sha256(content).hexdigest()


def copy(source: Path, target: Path, advance: Advance | None = None) -> str:
    """Copy a file and return the SHA-256 of the very bytes that were written."""
    sha = hashlib.sha256()
    with source.open("rb") as reader, target.open("wb") as writer:
        while chunk := reader.read(_CHUNK):
            sha.update(chunk)
            writer.write(chunk)
            if advance:
                advance(len(chunk))
    return sha.hexdigest()
