"""Finding the files that a pattern names."""

import glob
import os
import re
from pathlib import Path

# What editors, browsers and upload tools leave beside a file that is not ready.
_UNFINISHED = re.compile(
    r"^(\.|~\$|_SUCCESS$|_started_|_committed_|_(common_)?metadata$|thumbs\.db$|desktop\.ini$)"
    r"|(~|\.(tmp|temp|part|partial|filepart|crdownload|download|inprogress|uploading|lock|lck|swp|crc|_COPYING_))$",
    re.IGNORECASE,
)


def is_unfinished(name: str) -> bool:
    """Hidden, lock, marker and partial files are never part of a delivery."""
    return bool(_UNFINISHED.search(name))


def matching(folder: Path, pattern: str) -> list[Path]:
    """What `pattern` names below `folder`. Only `*`, `**` and `?` are special: `d[1].csv` is a name."""
    found = glob.glob(pattern.replace("[", "[[]"), root_dir=folder, recursive=True)  # noqa: PTH207
    return sorted({Path(os.path.normpath(folder / path)) for path in found})


def files_in(path: Path) -> list[Path]:
    """The file itself, or the finished files anywhere below a folder."""
    if not path.is_dir():
        return [path]
    return [
        found
        for found in sorted(path.rglob("*"))
        if not found.is_dir() and not any(map(is_unfinished, found.relative_to(path).parts))
    ]


def literal_glob(path: Path) -> str:
    """A path spelled so that a reader which expands globs, as DuckDB does, finds just that file."""
    return glob.escape(str(path))


def display_path(path: Path) -> str:
    """A path as short as the working directory allows."""
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)
