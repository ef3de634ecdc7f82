"""Replacing a table's Delta log without letting its version fall.

Readers such as Trino keep a snapshot and apply later commits to it, so a version that is used twice gives them a mix
of releases. A new log therefore begins with a checkpoint above every version of the old one, and skips a version:
no commit follows an old snapshot, and its reader must load the checkpoint, as after any clean-up of a Delta log.
"""

import json
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from gate_pipeline.files import durable
from gate_pipeline.files.cache import temporary_folder
from gate_pipeline.files.listing import files_below, list_entries
from gate_pipeline.files.locations import Location, relative
from gate_pipeline.serving.delta.erasure import LAST_CHECKPOINT
from gate_pipeline.serving.delta.log import LOG, RESTART, ServedFile, ServedTable
from gate_pipeline.serving.tables import Table


@dataclass(frozen=True)
class LogRestarts:
    """The restarts of one dataset's logs. What they leave lies in `private`, which outlives the tables."""

    private: Location

    @property
    def replaced_logs(self) -> Location:
        return self.private / "replaced-logs"

    def has_record(self, folder: Location) -> bool:
        """Whether a log in that folder was replaced or deleted by the gate before."""
        return self._record(folder).is_file()

    def any_since(self, moment: datetime) -> bool:
        """Whether the gate has replaced or deleted a log since then."""
        return any(record.stat().st_mtime >= moment.timestamp() for record in list_entries(self._records))

    def record_version(self, folder: Location) -> None:
        """Note how far a log has got, before its table is deleted."""
        if versions := _versions(folder):
            self._write_record(folder, max(versions))

    def restart(self, table: Table, files: Sequence[ServedFile], release: int, metadata: Mapping[str, str]) -> None:
        """Give the table a new log that serves these files, and set the old one aside."""
        log = table.folder / LOG
        old = files_below(log)
        # Commits may be lost. Since the recorded version, the gate has made at most one for each release.
        version = max([self._recorded_version(table.folder) + release, *_versions(table.folder)]) + 2
        new = _new_log(table, files, release, metadata, version)
        aside = self.replaced_logs / f"{table.folder.name}-{secrets.token_hex(4)}"
        for file in old:
            durable.write(aside / relative(file, log), file.read_bytes())
        self._write_record(table.folder, version)
        # The old log goes last, so that the version does not fall even if this is cut short.
        for name, content in new.items():
            durable.write(log / name, content)
        for file in old:
            if relative(file, log) not in new:
                durable.remove(file)
        durable.flush(log)

    @property
    def _records(self) -> Location:
        return self.private / "log-versions"

    def _record(self, folder: Location) -> Location:
        return self._records / folder.name

    def _write_record(self, folder: Location, version: int) -> None:
        durable.write(self._record(folder), str(version).encode())

    def _recorded_version(self, folder: Location) -> int:
        text = self._record(folder).read_bytes() if self.has_record(folder) else b""
        return int(text) if text.isdigit() else 0


def _versions(folder: Location) -> list[int]:
    """The versions for which the log has a file of any kind."""
    return [int(path.name[:20]) for path in list_entries(folder / LOG, "0") if re.match(r"\d{20}\.", path.name)]


def _new_log(
    table: Table, files: Sequence[ServedFile], release: int, metadata: Mapping[str, str], version: int
) -> dict[str, bytes]:
    """The files of a log that begins at that version, by name, in the order to write them.

    deltalake begins every log at 0. Only a file's name holds its version, so they are made elsewhere and renamed.
    """
    with temporary_folder() as folder:
        ServedTable(folder).commit(table, files, None, release, {**metadata, RESTART: str(version)})
        ServedTable(folder).checkpoint()
        log = folder / LOG
        hint = json.loads((log / LAST_CHECKPOINT).read_bytes())
        return {
            f"{version:020}.checkpoint.parquet": (log / f"{0:020}.checkpoint.parquet").read_bytes(),
            f"{version:020}.json": (log / f"{0:020}.json").read_bytes(),
            LAST_CHECKPOINT: json.dumps({"version": version, "size": hint["size"]}).encode(),
        }
