"""The served Delta Lake table. Existing files are committed as they are; nothing is rewritten."""

import json
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Schema, TableFeatures, Transaction
from deltalake.exceptions import DeltaError
from deltalake.transaction import AddAction, create_table_with_add_actions

from gate_pipeline.contract.model import PARTITION_KEY
from gate_pipeline.errors import GateError, Interrupted, Unavailable, UsageError
from gate_pipeline.files import durable
from gate_pipeline.files.fencing import require_locks
from gate_pipeline.files.listing import entries, sort_key
from gate_pipeline.files.locations import Location
from gate_pipeline.files.s3.objects import S3Path
from gate_pipeline.serving import s3_access

APP_ID = "gate-pipeline"
LOG = "_delta_log"

T = TypeVar("T")

_TRIES = 4


@dataclass(frozen=True)
class ServedFile:
    path: str
    partition: str
    rows: int
    bytes: int


def _commits(folder: Location) -> Iterator[Location]:
    log = folder / LOG
    found = log.children("0") if isinstance(log, S3Path) else log.glob("0*")
    return (path for path in found if re.fullmatch(r"\d{20}\.json", path.name))


def _patiently(folder: Location, work: Callable[[bool], T]) -> T:
    """Call deltalake, and explain its failure. In S3 `work` is tried again, and is told so."""
    for tried in range(_TRIES):
        try:
            return work(tried > 0)
        except (DeltaError, OSError) as error:
            if isinstance(folder, Path) and isinstance(error, OSError):
                raise
            cause = " ".join(re.sub(r"\x1b\[[\d;]*m|↳", "", str(error)).split())[:300]
        if isinstance(folder, Path):
            break
        next(_commits(folder), None)  # Our own request waits out an outage, and can name a refusal.
    if isinstance(folder, S3Path) and re.search(r"S3 error|Error performing|HTTP error|privileges", cause):
        raise Unavailable(f"S3 failed deltalake on {folder}: {cause}. Fix that, then run again.")
    raise GateError(f"The served table {folder} cannot be used: {cause}. If it is damaged, run: gate repair")


def removed_since(folder: Location, moment: datetime) -> set[str]:
    """The files that commits have taken out of the table since then."""
    recent = (path.read_bytes() for path in _commits(folder) if path.stat().st_mtime >= moment.timestamp())
    actions = (json.loads(line) for commit in recent for line in commit.splitlines())
    return {unquote(action["remove"]["path"]) for action in actions if "remove" in action}


def log_problems(folder: Location) -> list[str]:
    """Commits that are missing, torn, or not the gate's. deltalake itself would pass over a torn last one."""
    problems: list[str] = []
    commits = sorted(_commits(folder), key=sort_key)
    if not commits and any("checkpoint" in path.name for path in entries(folder / LOG)):
        return ["every commit is missing from its Delta log"]
    for version, path in enumerate(commits):
        if int(path.stem) != version:
            return [*problems, f"commit {version} is missing from its Delta log"]
        try:
            actions = [json.loads(line) for line in path.read_bytes().splitlines()]
            kinds = {kind for action in actions for kind in action}
            about = next(action["commitInfo"] for action in actions if "commitInfo" in action)
        except (ValueError, TypeError, StopIteration):
            problems.append(f"commit {version} of its Delta log is torn")
            continue
        if "gate.release" in about and "txn" not in kinds:
            problems.append(f"commit {version} of its Delta log is torn")
        elif not about.keys() & {"gate.release", "gate.protocol"}:
            problems.append(f"commit {version} ({about.get('operation', 'unnamed')}) did not come through the gate")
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
        self._table = _patiently(folder, lambda _: self._opened())

    def _opened(self) -> DeltaTable | None:
        if next(_commits(self.folder), None) is None:
            return None
        return DeltaTable(self._location, storage_options=s3_access.delta_options(self.folder))

    @property
    def _location(self) -> Path | str:
        return self.folder if isinstance(self.folder, Path) else str(self.folder)

    @property
    def release(self) -> int:
        """The release that it serves; 0 for none."""
        return _patiently(self.folder, lambda _: _release_of(self._table))

    def files(self) -> dict[str, str]:
        """The partition of each file that it serves, by path."""
        if (table := self._table) is None:
            return {}
        adds = _patiently(self.folder, lambda _: pa.table(table.get_add_actions(flatten=True)).to_pylist())
        return {unquote(add["path"]): add.get(f"partition.{PARTITION_KEY}") or "" for add in adds}

    def dataset(self) -> Any:
        """Its rows in S3 as a pyarrow dataset, which reads only the files and columns that a query needs."""
        table, folder = self._table, self.folder
        assert isinstance(folder, S3Path)
        return table and _patiently(folder, lambda _: table.to_pyarrow_dataset(filesystem=s3_access.filesystem(folder)))

    def holds(self, files: Mapping[str, str], schema: pa.Schema) -> bool:
        same_columns = self._table is not None and self._table.schema() == Schema.from_arrow(schema)
        return same_columns and self.files() == files

    def commit(
        self,
        schema: pa.Schema,
        files: Sequence[ServedFile],
        replacing: Sequence[str] | None,
        release: int,
        metadata: Mapping[str, str],
    ) -> None:
        """In one commit, swap the files of the partitions in `replacing`, or of the whole table if None."""
        partitioned = PARTITION_KEY in schema.names and all(file.partition for file in files)
        by = [PARTITION_KEY] if partitioned else None
        adds = [self._add(file, partitioned) for file in files]
        # With no retries a commit is a true compare-and-swap.
        properties = CommitProperties(
            custom_metadata=dict(metadata),
            max_commit_retries=0,
            app_transactions=[Transaction(APP_ID, release)],
        )
        delta_schema = Schema.from_arrow(schema)
        before = self.release

        def send(again: bool) -> None:
            if again:  # The last try may have gone through with its reply lost.
                self._table = self._opened()
                if (found := _release_of(self._table)) == release:
                    return
                if found != before:
                    raise Interrupted(f"Another run has just committed to {self.folder}. Run this one again.")
            require_locks()
            if self._table is None:
                create_table_with_add_actions(
                    str(durable.make_folder(self.folder)),
                    delta_schema,
                    adds,
                    partition_by=by,
                    configuration={"delta.enableExpiredLogCleanup": "false"},  # Or history would vanish.
                    storage_options=s3_access.delta_options(self.folder),
                    commit_properties=properties,
                )
            else:
                table = self._allowing(self._table, delta_schema)
                filters = [(PARTITION_KEY, "in", list(replacing))] if replacing is not None else None
                table.create_write_transaction(
                    [*adds], "overwrite", delta_schema, by, filters, commit_properties=properties
                )

        _patiently(self.folder, send)
        self.flush()

    def _add(self, file: ServedFile, partitioned: bool) -> AddAction:
        size, values = file.bytes, {PARTITION_KEY: file.partition} if partitioned else {}
        return AddAction(file.path, size, values, time.time_ns() // 10**6, True, json.dumps({"numRecords": file.rows}))

    def _allowing(self, table: DeltaTable, schema: Schema) -> DeltaTable:
        """A table's first wall-clock timestamp needs a protocol feature, which is a commit of its own."""
        if '"timestamp_ntz"' not in schema.to_json() or "timestampNtz" in (table.protocol().reader_features or ()):
            return table
        ours = CommitProperties(custom_metadata={"gate.protocol": "timestampNtz"})
        feature = TableFeatures.TimestampWithoutTimezone
        table.alter.add_feature(feature, allow_protocol_versions_increase=True, commit_properties=ours)
        return DeltaTable(self._location, storage_options=s3_access.delta_options(self.folder))

    def flush(self) -> None:
        """Force this version, and any commit made from it, to disk: deltalake syncs nothing."""
        if not isinstance(self.folder, Path):
            return
        log, first = self.folder / LOG, self._table.version() if self._table else 0
        names = [f"{first + step:020}.{suffix}" for step in range(3) for suffix in ("json", "checkpoint.parquet")]
        for path in filter(Path.exists, (log / name for name in (*names, "_last_checkpoint"))):
            durable.flush(path)
        durable.flush(log)
        durable.flush(self.folder)
