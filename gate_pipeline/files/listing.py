"""Finding the files that a pattern names."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import overload

from gate_pipeline.files.locations import Location, relative
from gate_pipeline.files.s3.objects import SCHEME, S3Path

# What editors, browsers and upload tools leave beside a file that is not ready.
_UNFINISHED = re.compile(
    r"^(\.|~\$|_SUCCESS$|_started_|_committed_|_(common_)?metadata$|thumbs\.db$|desktop\.ini$)"
    r"|(~|\.(tmp|temp|part|partial|filepart|crdownload|download|inprogress|uploading|lock|lck|swp|crc|_COPYING_))$",
    re.IGNORECASE,
)


def is_unfinished(name: str) -> bool:
    """Hidden, lock, marker and partial files are never part of a delivery."""
    return bool(_UNFINISHED.search(name))


def join(folder: Location, path: str) -> Location:
    """A path or a pattern that is given relative to `folder`, or in full."""
    if path.startswith(SCHEME):
        return S3Path.parse(path)
    return Path(os.path.normpath(folder / path)) if isinstance(folder, Path) else folder / path


def glob_locations(folder: Location, pattern: str) -> list[Location]:
    """What `pattern` names below `folder`. Only `*`, `**` and `?` are special: `d[1].csv` is a name."""
    if pattern.startswith(SCHEME):
        whole = S3Path.parse(pattern)
        folder, pattern = S3Path(whole.bucket), whole.key
    if isinstance(folder, S3Path):
        return [*sorted(set(_matching_keys(folder, pattern.split("/") if pattern else ["*"])), key=sort_key)]
    paths = glob.glob(pattern.replace("[", "[[]"), root_dir=folder, recursive=True)  # noqa: PTH207
    return [*sorted({Path(os.path.normpath(folder / path)) for path in paths})]


def _matching_keys(folder: S3Path, names: list[str]) -> Iterator[S3Path]:
    """A folder at a time, so that what the pattern rules out is never listed. As on disk, wildcards pass over dots."""
    name, *rest = names
    start, *wild = re.split(r"([*?])", name)
    if rest and not wild:
        yield from _matching_keys(folder / name, rest)
        return
    if name == "**" and rest:
        yield from _matching_keys(folder, rest)
    expression = "".join({"*": ".*", "?": "."}.get(token) or re.escape(token) for token in (start, *wild))
    for child in folder.children(start):
        if re.fullmatch(expression, child.name, re.DOTALL) and (start or not child.name.startswith(".")):
            if not rest:
                yield child
            elif child.is_dir():
                yield from _matching_keys(child, names if name == "**" else rest)


def sort_key(path: Location) -> tuple[str, ...]:
    """A sort key that puts the files of a delivery in one order, wherever they lie."""
    return path.parts


def files_below(folder: Location) -> list[Location]:
    """Every file at any depth, in order. Empty if there is no such folder."""
    paths = folder.files() if isinstance(folder, S3Path) else (p for p in folder.rglob("*") if not p.is_dir())
    return sorted(paths, key=sort_key)


def list_entries(folder: Location, start: str = "") -> Iterator[Location]:
    """The files and folders directly in a folder whose names begin with `start`, hidden or not."""
    if isinstance(folder, S3Path):
        return folder.children(start)
    return folder.glob(f"{glob.escape(start)}*")


@overload
def files_in(path: Path) -> list[Path]: ...
@overload
def files_in(path: Location) -> list[Location]: ...
def files_in(path: Location) -> Sequence[Location]:
    """The file itself, or the finished files anywhere below a folder."""
    if not path.is_dir():
        return [path]
    return [file for file in files_below(path) if not any(map(is_unfinished, relative(file, path).split("/")))]


def literal_glob(path: Path) -> str:
    """A path spelled so that a reader which expands globs, as DuckDB does, finds just that file."""
    return glob.escape(str(path))


def display_path(path: Location) -> str:
    """A path as short as the working directory allows."""
    here = Path.cwd()
    return str(path.relative_to(here) if isinstance(path, Path) and path.is_relative_to(here) else path)
