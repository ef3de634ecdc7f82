"""The served Delta Lake table. Existing files are committed as they are; nothing is rewritten."""

import json
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar
from urllib.parse import unquote

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Schema, TableFeatures, Transaction
from deltalake.exceptions import DeltaError
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from gate_pipeline.common.retry import ATTEMPTS
from gate_pipeline.contract.model import PARTITION_KEY
from gate_pipeline.errors import GateError, Interrupted, Unavailable, UsageError
from gate_pipeline.files import durable
from gate_pipeline.files.fencing import require_locks
from gate_pipeline.files.listing import list_entries, sort_key
from gate_pipeline.files.locations import Location, is_local
from gate_pipeline.files.s3 import libraries
from gate_pipeline.serving.delta.erasure import DESCRIBED, LAST_CHECKPOINT, erase_undescribed
from gate_pipeline.serving.delta.schema_commits import commit_with_schema
from gate_pipeline.serving.tables import Table

APP_ID = "gate-pipeline"
LOG = "_delta_log"
#: In the first commit of a log that replaced another.
RESTART = "gate.restart"

T = TypeVar("T")


@dataclass(frozen=True)
class ServedFile:
    path: str
    partition: str
    #: Its rows and the bounds of its columns, as JSON.
    statistics: str
    bytes: int

    def add_action(self, partitioned: bool, same_rows: bool) -> AddAction:
        values = {PARTITION_KEY: self.partition} if partitioned else {}
        return AddAction(self.path, self.bytes, values, time.time_ns() // 10**6, not same_rows, self.statistics)


def _commits(folder: Location) -> Iterator[Location]:
    return (path for path in list_entries(folder / LOG, "0") if re.fullmatch(r"\d{20}\.json", path.name))


def has_commits(folder: Location) -> bool:
    return next(_commits(folder), None) is not None


def _call_deltalake(folder: Location, work: Callable[[bool], T]) -> T:
    """Run `work`, and explain its failure. In S3 it is tried again, and is told whether this is a retry."""
    for attempt in range(ATTEMPTS):
        try:
            return work(attempt > 0)
        except (DeltaError, OSError) as error:
            cause = " ".join(re.sub(r"\x1b\[[\d;]*m|↳", "", str(error)).split())[:300]
            if is_local(folder):
                if isinstance(error, OSError):
                    raise
                break
        has_commits(folder)  # Our own request waits out an outage, and can name a refusal.
    else:
        if re.search(r"S3 error|Error performing|HTTP error|privileges", cause):
            raise Unavailable(f"S3 failed deltalake on {folder}: {cause}. Fix that, then run again.")
    raise GateError(f"The served table {folder} cannot be used: {cause}. If it is damaged, run: gate repair")


def removed_since(folder: Location, moment: datetime) -> set[str]:
    """The files that commits have taken out of the table since then."""
    removed = set()
    for path in _commits(folder):
        if path.stat().st_mtime >= moment.timestamp():
            with suppress(ValueError):  # A torn commit is for `log_problems` to report.
                actions = map(json.loads, path.read_bytes().splitlines())
                removed |= {unquote(action["remove"]["path"]) for action in actions if "remove" in action}
    return removed


def _first_version(commits: Sequence[Location]) -> int:
    """The version at which the log should begin: 0, unless the gate restarted it at a checkpoint."""
    if not commits:
        return 0
    first = commits[0]
    version = first.name.removesuffix(".json")
    if int(version) and (first.parent / f"{version}.checkpoint.parquet").is_file():
        return int(version) if f'"{RESTART}"'.encode() in first.read_bytes() else 0
    return 0


def log_problems(folder: Location) -> list[str]:
    """Commits that are missing, torn, or not the gate's. deltalake itself would pass over a torn last one."""
    problems: list[str] = []
    commits = sorted(_commits(folder), key=sort_key)
    if not commits and any("checkpoint" in path.name for path in list_entries(folder / LOG)):
        return ["every commit is missing from its Delta log"]
    for version, path in enumerate(commits, _first_version(commits)):
        if int(path.name.removesuffix(".json")) != version:
            return [*problems, f"commit {version} is missing from its Delta log"]
        try:
            actions = [json.loads(line) for line in path.read_bytes().splitlines()]
            kinds = {kind for action in actions for kind in action}
            info = next(action["commitInfo"] for action in actions if "commitInfo" in action)
        except (ValueError, TypeError, StopIteration):
            problems.append(f"commit {version} of its Delta log is torn")
            continue
        if "gate.release" in info and "txn" not in kinds:
            problems.append(f"commit {version} of its Delta log is torn")
        elif not info.keys() & {"gate.release", "gate.protocol"}:
            problems.append(f"commit {version} ({info.get('operation', 'unnamed')}) did not come through the gate")
    return problems


def _release_of(table: DeltaTable | None) -> int:
    return (table and table.transaction_version(APP_ID)) or 0


class ServedTable:
    """One version of the table. Open it again after each commit."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder
        # deltalake decodes an escape twice, and DuckDB cuts a database's path at a question mark.
        if found := re.search(r"%[0-9A-Fa-f]{2}|\?", str(folder)):
            raise UsageError(
                f"Readers would take the '{found[0]}' in {folder} for part of a URL. Give the store a path without it."
            )
        self._table = _call_deltalake(folder, lambda _: self._open())

    def _open(self) -> DeltaTable | None:
        return libraries.open_delta(self.folder) if has_commits(self.folder) else None

    @property
    def release(self) -> int:
        """The release that it serves; 0 for none."""
        return _call_deltalake(self.folder, lambda _: _release_of(self._table))

    @property
    def version(self) -> int | None:
        return None if self._table is None else self._table.version()

    def last_commit(self) -> bytes | None:
        """The commit that made this version, for as long as the log ends with it."""
        if self._table is None:
            return None
        own, following = (self.folder / LOG / f"{self._table.version() + step:020}.json" for step in (0, 1))
        return own.read_bytes() if own.is_file() and not following.is_file() else None

    def files(self) -> dict[str, str]:
        """The partition of each file that it serves, by path."""
        if (table := self._table) is None:
            return {}
        adds = _call_deltalake(self.folder, lambda _: pa.table(table.get_add_actions(flatten=True)).to_pylist())
        return {unquote(add["path"]): add.get(f"partition.{PARTITION_KEY}") or "" for add in adds}

    def dataset(self) -> Any:
        """Its rows as a pyarrow dataset, which reads only the files and columns that a query needs."""
        table, folder = self._table, self.folder
        return table and _call_deltalake(
            folder, lambda _: table.to_pyarrow_dataset(filesystem=libraries.filesystem(folder))
        )

    def holds(self, files: Mapping[str, str], schema: pa.Schema) -> bool:
        same_columns = self._table is not None and self._table.schema() == Schema.from_arrow(schema)
        return same_columns and self.files() == files

    def partitioned_unlike(self, table: Table) -> bool:
        """Whether its partition columns are wrong. Readers take such a column from the log, not from the files."""
        return self._table is not None and self._table.metadata().partition_columns != table.partition_columns

    def checkpoint(self) -> None:
        if (table := self._table) is not None:
            _call_deltalake(self.folder, lambda _: table.create_checkpoint())

    def commit(
        self,
        served: Table,
        files: Sequence[ServedFile],
        replacing: Sequence[str] | None,
        release: int,
        metadata: Mapping[str, str],
    ) -> None:
        """In one commit, swap the files of the partitions in `replacing`, or of the whole table if None."""
        filters = [(PARTITION_KEY, "in", list(replacing))] if replacing is not None else None

        def overwrite(table: DeltaTable, adds: list[AddAction], schema: Schema, properties: CommitProperties) -> None:
            partition_by = served.partition_columns or None
            table.create_write_transaction(
                [*adds], "overwrite", schema, partition_by, filters, commit_properties=properties
            )

        self._commit(served, files, release, metadata, overwrite)

    def commit_files(
        self,
        served: Table,
        files: Sequence[ServedFile],
        removed: Mapping[str, str],
        release: int,
        metadata: Mapping[str, str],
        same_rows: bool = False,
    ) -> None:
        """In one commit, add files and remove others. `removed` has the partition of each, by path.

        With `same_rows`, the commit tells readers that follow the log that no row has changed.
        """
        partition_by = served.partition_columns or None
        now = time.time_ns() // 10**6
        removes = [
            RemoveAction(path, not same_rows, now, None, {PARTITION_KEY: partition} if partition_by else {})
            for path, partition in removed.items()
        ]

        def swap(table: DeltaTable, adds: list[AddAction], schema: Schema, properties: CommitProperties) -> None:
            if table.schema() == schema:
                table.create_write_transaction(
                    [*adds, *removes], "append", schema, partition_by, commit_properties=properties
                )
            else:
                info = properties.custom_metadata or {}
                content = commit_with_schema(table, schema, adds, removes, Transaction(APP_ID, release), info)
                self._create_commit(table.version() + 1, content)

        self._commit(served, files, release, metadata, swap, same_rows)

    def _overtaken(self) -> Interrupted:
        return Interrupted(f"Another run has just committed to {self.folder}. Run this one again.")

    def _create_commit(self, version: int, content: bytes) -> None:
        file = self.folder / LOG / f"{version:020}.json"
        durable.create(file, content)
        if file.read_bytes() != content:
            raise self._overtaken()

    def _commit(
        self,
        served: Table,
        files: Sequence[ServedFile],
        release: int,
        metadata: Mapping[str, str],
        change: Callable[[DeltaTable, list[AddAction], Schema, CommitProperties], None],
        same_rows: bool = False,
    ) -> None:
        """Create the table with the files or, if it is there, make the `change`."""
        partition_by = served.partition_columns or None
        adds = [file.add_action(bool(partition_by), same_rows) for file in files]
        # With no retries a commit is a true compare-and-swap.
        properties = CommitProperties(
            custom_metadata={**metadata, DESCRIBED: json.dumps(served.described)},
            max_commit_retries=0,
            app_transactions=[Transaction(APP_ID, release)],
        )
        delta_schema = Schema.from_arrow(served.schema)
        before = self.release
        if self._table and erase_undescribed(self.folder / LOG, self._table.version(), served.described):
            self._table = _call_deltalake(self.folder, lambda _: self._open())
            if self.release != before:
                raise self._overtaken()

        def send(again: bool) -> None:
            if again:  # The last try may have gone through with its reply lost.
                self._table = self._open()
                if (current := _release_of(self._table)) == release:
                    return
                if current != before:
                    raise self._overtaken()
            require_locks()
            if self._table is None:
                create_table_with_add_actions(
                    str(durable.make_folder(self.folder)),
                    delta_schema,
                    adds,
                    partition_by=partition_by,
                    configuration={"delta.enableExpiredLogCleanup": "false"},  # Or history would vanish.
                    storage_options=libraries.delta_options(self.folder),
                    commit_properties=properties,
                )
            else:
                change(self._enable_features(self._table, delta_schema), adds, delta_schema, properties)

        _call_deltalake(self.folder, send)
        self.flush()

    def _enable_features(self, table: DeltaTable, schema: Schema) -> DeltaTable:
        """A table's first wall-clock timestamp needs a protocol feature, which is a commit of its own."""
        if '"timestamp_ntz"' not in schema.to_json() or "timestampNtz" in (table.protocol().reader_features or ()):
            return table
        ours = CommitProperties(custom_metadata={"gate.protocol": "timestampNtz"})
        feature = TableFeatures.TimestampWithoutTimezone
        table.alter.add_feature(feature, allow_protocol_versions_increase=True, commit_properties=ours)
        return libraries.open_delta(self.folder)

    def flush(self) -> None:
        """Force this version, and any commit made from it, to disk: deltalake syncs nothing."""
        log = self.folder / LOG
        first = self._table.version() if self._table else 0
        names = [f"{first + step:020}.{suffix}" for step in range(3) for suffix in ("json", "checkpoint.parquet")]
        for name in (*names, LAST_CHECKPOINT):
            with suppress(FileNotFoundError):
                durable.flush(log / name)
        durable.flush(log)
        durable.flush(self.folder)
