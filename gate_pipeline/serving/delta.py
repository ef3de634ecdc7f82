"""The served Delta Lake table. Existing files are committed as they are; nothing is rewritten."""

import json
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Schema, TableFeatures, Transaction
from deltalake.exceptions import DeltaError
from deltalake.transaction import AddAction, create_table_with_add_actions

from gate_pipeline.contract.model import PARTITION_KEY
from gate_pipeline.errors import GateError, UsageError
from gate_pipeline.files import durable

APP_ID = "gate-pipeline"
LOG = "_delta_log"


@dataclass(frozen=True)
class ServedFile:
    path: str
    partition: str
    rows: int


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except DeltaError as error:
        cause = " ".join(str(error).split())[:300]
        raise GateError(
            f"The served table {folder} cannot be used: {cause}. If it is damaged, run: gate repair"
        ) from error


def log_problems(folder: Path) -> list[str]:
    """Commits that are missing, torn, or not the gate's. deltalake itself would pass over a torn last one."""
    problems: list[str] = []
    commits = sorted((folder / LOG).glob("[0-9]" * 20 + ".json"))
    if not commits and any((folder / LOG).glob("*checkpoint*")):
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


class ServedTable:
    """One version of the table. Open it again after each commit."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # deltalake decodes an escape twice, and DuckDB cuts a database's path at a question mark.
        if found := re.search(r"%[0-9A-Fa-f]{2}|\?", str(folder)):
            raise UsageError(
                f"Readers would take the '{found[0]}' in {folder} for part of a URL. Give the store a path without it."
            )
        with _explained(folder):
            exists = next((folder / LOG).glob("[0-9]*.json"), None) is not None
            self._table = DeltaTable(folder) if exists else None

    @property
    def release(self) -> int:
        """The release that it serves; 0 for none."""
        with _explained(self.folder):
            return (self._table and self._table.transaction_version(APP_ID)) or 0

    def files(self) -> dict[str, str]:
        """The partition of each file that it serves, by path."""
        if self._table is None:
            return {}
        with _explained(self.folder):
            adds = pa.table(self._table.get_add_actions(flatten=True)).to_pylist()
        return {unquote(add["path"]): add.get(f"partition.{PARTITION_KEY}") or "" for add in adds}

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
        with _explained(self.folder):
            if self._table is None:
                durable.make_folder(self.folder)
                keep_history = {"delta.enableExpiredLogCleanup": "false"}
                create_table_with_add_actions(
                    str(self.folder),
                    delta_schema,
                    adds,
                    partition_by=by,
                    configuration=keep_history,
                    commit_properties=properties,
                )
            else:
                table = self._allowing(self._table, delta_schema)
                filters = [(PARTITION_KEY, "in", list(replacing))] if replacing is not None else None
                table.create_write_transaction(
                    [*adds], "overwrite", delta_schema, by, filters, commit_properties=properties
                )
        self.flush()

    def _add(self, file: ServedFile, partitioned: bool) -> AddAction:
        size, values = (
            (self.folder / file.path).stat().st_size,
            {PARTITION_KEY: file.partition} if partitioned else {},
        )
        return AddAction(file.path, size, values, time.time_ns() // 10**6, True, json.dumps({"numRecords": file.rows}))

    def _allowing(self, table: DeltaTable, schema: Schema) -> DeltaTable:
        """A table's first wall-clock timestamp needs a protocol feature, which is a commit of its own."""
        if '"timestamp_ntz"' not in schema.to_json() or "timestampNtz" in (table.protocol().reader_features or ()):
            return table
        ours = CommitProperties(custom_metadata={"gate.protocol": "timestampNtz"})
        feature = TableFeatures.TimestampWithoutTimezone
        table.alter.add_feature(feature, allow_protocol_versions_increase=True, commit_properties=ours)
        return DeltaTable(self.folder)

    def flush(self) -> None:
        """Force this version, and any commit made from it, to disk: deltalake syncs nothing."""
        log, first = self.folder / LOG, self._table.version() if self._table else 0
        names = [f"{first + step:020}.{suffix}" for step in range(3) for suffix in ("json", "checkpoint.parquet")]
        for path in filter(Path.exists, (log / name for name in (*names, "_last_checkpoint"))):
            durable.flush(path)
        durable.flush(log)
        durable.flush(self.folder)
