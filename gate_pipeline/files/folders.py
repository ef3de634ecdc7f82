"""Whole folders: building, installing, moving and deleting them, on disk and in S3."""

import secrets
import stat
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from gate_pipeline.errors import GateError
from gate_pipeline.files import durable
from gate_pipeline.files.digests import file_digest
from gate_pipeline.files.fencing import require_locks
from gate_pipeline.files.listing import files_below
from gate_pipeline.files.locations import FileStatus, Location, relative, writable
from gate_pipeline.files.s3 import uploads
from gate_pipeline.files.s3.objects import S3Path

#: A source, its target, and the SHA-256 that the source must have.
Transfer = tuple[Location, Location, str]
#: Runs a function on each transfer, perhaps on other hosts, and returns the results.
TransferRunner = Callable[[Callable[[Transfer], bool], list[Transfer]], list[bool]]


def make_private(folder: Location) -> None:
    """Create the folder for its owner alone. In S3 that is up to the bucket's policy."""
    if isinstance(folder, Path):
        mode = durable.make_folder(folder, 0o700).stat().st_mode
        if mode & stat.S_IRWXO:  # Made by hand, or copied without its mode. A grant to a group alone is deliberate.
            folder.chmod(0o700)


@contextmanager
def local_stand_in(folder: Location) -> Iterator[Path]:
    """A local folder in which to write the files of `folder`: itself, if it is on disk. Finish with `upload_files`."""
    if isinstance(folder, Path):
        yield folder
    else:
        with durable.scratch(folder) as local:
            yield local


def seal(file: Location) -> str:
    """Make a finished file read-only and durable, and return its SHA-256."""
    if isinstance(file, Path):
        file.chmod(0o400)
        durable.flush(file)
    return file_digest(file)


def install(temporary: Location, folder: Location, digests: Mapping[str, str], run: TransferRunner) -> None:
    """Make `folder` hold exactly the sealed files of `temporary`, replacing whatever a killed run left there."""
    if isinstance(folder, Path):
        assert isinstance(temporary, Path)
        durable.remove(folder)
        durable.commit(temporary, folder)
        return
    for file in files_below(folder):
        if relative(file, folder) not in digests:
            durable.remove(file)
    if not all(run(_copy, [(temporary / name, folder / name, sha256) for name, sha256 in digests.items()])):
        raise GateError(f"A file in {temporary} changed while it was being stored. Run again.")


def _copy(transfer: Transfer) -> bool:
    return durable.copy_exact(*transfer)


def is_installed(folder: Location, names: Collection[str]) -> bool:
    """Whether `install` has finished and `uninstall` has not begun. In S3 a kill can leave either half done."""
    if isinstance(folder, Path):
        return folder.is_dir()
    return set(names) <= {relative(file, folder) for file in files_below(folder)}


def uninstall(path: Location) -> None:
    """Delete a file or a folder. On disk a folder is renamed first, so that it is whole or gone."""
    if isinstance(path, Path) and path.is_dir():
        require_locks()
        path = path.rename(path.with_name(f"{durable.SCRATCH_PREFIX}{secrets.token_hex(8)}"))
    durable.remove(path)


def upload_files(local: Path, folder: Location) -> dict[str, str]:
    """Give `folder` the files of its local stand-in, and return what `move_files` must know of each, by name."""
    files = {relative(file, local): file for file in files_below(local)}
    if folder == local:
        return dict.fromkeys(files, "")  # A rename needs no digest.
    return {name: durable.upload(file, folder / name) for name, file in files.items()}


def move_files(transfers: list[Transfer], run: TransferRunner) -> None:
    """Move files out of a scratch folder: by rename on disk, and by the server's own copy in S3."""
    if all(isinstance(source, Path) for source, _, _ in transfers):
        for transfer in transfers:
            _move(transfer)
    else:
        run(_move, transfers)


def _move(transfer: Transfer) -> bool:
    source, target, sha256 = transfer
    source = writable(source)
    if isinstance(source, Path):
        assert isinstance(target, Path)
        target.parent.mkdir(exist_ok=True)
        source.rename(target)
    elif not (isinstance(target, S3Path) and uploads.copy(source.pinned(), target, sha256)):
        raise GateError(f"{source} was removed while the generation was being built. Run again.")
    return True


def statuses(path: Location) -> list[FileStatus]:
    """The status of a file, or of a folder and all that is in it."""
    path = writable(path)
    if isinstance(path, S3Path):
        return [file.stat() for file in ([path] if path.is_file() else path.files())]
    return [entry.lstat() for entry in (path, *path.rglob("*"))]


def scratch_entries(folder: Location, recursive: bool) -> list[Path]:
    """What `durable.scratch` has in a folder now, or left there when its process died. In S3 it leaves nothing."""
    if not isinstance(folder, Path):
        return []
    pattern = f"{durable.SCRATCH_PREFIX}*"
    return list(folder.rglob(pattern) if recursive else folder.glob(pattern))
