"""What consumers can get out of serving/, by any means."""

from contextlib import suppress

import polars as pl
from deltalake import DeltaTable


def delta(project, table="payments", column="id"):
    return sorted(pl.read_delta(project.store / "serving" / table)[column])


def reachable(project, table="payments", column="id"):
    """Every value that time travel, or reading the files themselves, can still bring back."""
    folder = project.store / "serving" / table
    files = [path for path in folder.rglob("*.parquet") if "_delta_log" not in path.parts]
    found = {value for path in files for value in pl.read_parquet(path)[column]}
    for version in range(DeltaTable(folder).version() + 1):
        with suppress(FileNotFoundError):
            found.update(pl.read_delta(folder, version=version)[column])
    return found
