"""Private local copies of objects in S3 and of remote files. A local path is its own copy."""

import atexit
import hashlib
import io
import os
import re
import secrets
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from gate_pipeline import settings
from gate_pipeline.errors import GateError
from gate_pipeline.files.digests import digest, stream_digest
from gate_pipeline.files.locations import Location
from gate_pipeline.files.remote.paths import RemotePath
from gate_pipeline.files.s3.objects import S3Path
from gate_pipeline.files.urls import RemoteStat

_PREFIX = "gate-copies-"

_lock = threading.RLock()
#: The digest and size of each copy that is kept, the longest unused first.
_copies: dict[Path, tuple[str, int]] = {}
_readers = 0


def private_folder() -> Path:
    """This process's owner-only folder. It is deleted at exit or, after a kill, by the next process."""
    with _lock:
        if not _create_folder(os.getpid()).is_dir():  # The system clears out old temporary files.
            _create_folder.cache_clear()
        return _create_folder(os.getpid())


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """An empty folder for the block. It lies in the private one, so that a kill does not leave its rows for good."""
    with tempfile.TemporaryDirectory(dir=private_folder()) as name:
        yield Path(name)


def remove_abandoned_folders() -> None:
    """Delete the private folders of the processes that were killed."""
    for other in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError), (other / "alive").open("rb") as mark:
            if _try_lock(mark.fileno()):
                shutil.rmtree(other)


@cache
def _create_folder(process: int) -> Path:
    remove_abandoned_folders()
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
    # Locked before it has the name that others look for, and for as long as the process lives.
    if _try_lock(os.open(folder / "starting", os.O_CREAT | os.O_WRONLY, 0o600)):
        (folder / "starting").rename(folder / "alive")
    atexit.register(lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == process else None)
    return folder


def _try_lock(descriptor: int) -> bool:
    try:
        import fcntl  # Not on Windows, where local files can still be checked.

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (ImportError, OSError):
        return False
    return True


@contextmanager
def temporary_copy(file: Location) -> Iterator[Path]:
    """A copy that is read once, and deleted at the end of the block."""
    if isinstance(file, Path):
        yield file
        return
    path = private_folder() / secrets.token_hex(8)
    try:
        if isinstance(file, RemotePath):
            file.download(path)
        else:
            _download(file, path)
        yield path
    finally:
        path.unlink(missing_ok=True)


def copy_path(path: Location) -> Path:
    """Where `local_copy` puts its copy. Nothing is fetched."""
    if isinstance(path, Path):
        return path
    return private_folder().joinpath("mirror", *map(_safe_name, path.parts))


def _safe_name(name: str) -> str:
    """A key may hold anything, such as `..`, or a name too long for a disk."""
    return name if re.fullmatch(r"\w[\w.=-]{0,99}", name, re.ASCII) else hashlib.sha256(name.encode()).hexdigest()


def local_copy(path: Location) -> Path:
    """A copy of a sealed file or folder, fetched unless there is one. Call it, and read it, within `keep_copies`."""
    if isinstance(path, Path):
        return path
    assert isinstance(path, S3Path)
    for name in path.digests or [""]:
        file = path / name if name else path
        copy = copy_path(file)
        with _lock:
            known = _copies.pop(copy, None)
            if not (known and known[0] == file.digests.get("") and copy.exists()):
                copy.parent.mkdir(parents=True, exist_ok=True)
                with temporary_copy(file) as fresh:
                    known = (file.digests.get("", ""), fresh.replace(copy).stat().st_size)
            _copies[copy] = known
    return copy_path(path)


def open_download(file: RemotePath) -> io.BufferedReader:
    """Open a copy of a remote file, so that hashing it and landing it take one download."""
    copy = _download_path(file)
    with keep_copies():
        if not copy.exists():
            with temporary_copy(file) as fresh, _lock:
                _copies[copy] = ("", fresh.replace(copy).stat().st_size)
        return copy.open("rb")


@contextmanager
def keep_downloads(files: Iterable[Location]) -> Iterator[None]:
    """Keep the copies of remote files for this block, however large, and delete them after it."""
    with keep_copies():
        try:
            yield
        finally:
            for file in files:
                if isinstance(file, RemotePath) and isinstance(file.seen, RemoteStat):
                    with _lock:
                        _copies.pop(_download_path(file), None)
                        _download_path(file).unlink(missing_ok=True)


def _download_path(file: RemotePath) -> Path:
    """Named by a digest, so that no remote name is read as a path here."""
    status = file.stat()
    return private_folder() / digest([str(file), file.connection, status.st_size, status.st_mtime, status.etag])


@contextmanager
def keep_copies() -> Iterator[None]:
    """No copy is deleted while anyone is in such a block. Afterwards they are cut down to GATE_CACHE_MB."""
    global _readers
    with _lock:
        _readers += 1
    try:
        yield
    finally:
        with _lock:
            _readers -= 1
            if _copies and not _readers:
                _trim()


def _trim() -> None:
    excess = sum(size for _, size in _copies.values()) - (settings.CACHE_MB.read() << 20)
    for copy in list(_copies):
        if excess <= 0:
            return
        excess -= _copies.pop(copy)[1]
        if copy.is_relative_to(private_folder()):  # After a fork, the others are the parent's.
            copy.unlink(missing_ok=True)


def _download(file: S3Path, path: Path) -> None:
    try:
        with file.open("rb") as reader, path.open("wb") as writer:
            sha256 = stream_digest(reader, writer.write)
    except OSError as error:
        if file.digests and isinstance(error, FileNotFoundError):
            raise GateError(f"{file} is gone. Unless retention removed it, run: gate repair") from None
        error.filename = error.filename or str(path.parent)  # A full disk names no file by itself.
        raise
    if file.digests.get("") not in (None, sha256):
        raise GateError(f"{file} has changed since it was stored, so it was not read. Run: gate repair")
