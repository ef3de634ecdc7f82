"""Keeping an Iceberg table on the ledger's last release."""

import json
from collections.abc import Collection
from datetime import datetime

from pyiceberg.catalog import Catalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
from pyiceberg.table.snapshots import Snapshot

from gate_pipeline.errors import GateError
from gate_pipeline.records.upkeep_events import RolledBack
from gate_pipeline.serving.external import ExternalTarget
from gate_pipeline.serving.history import commit_metadata, is_barred
from gate_pipeline.serving.iceberg.contents import Contents
from gate_pipeline.serving.iceberg.inspection import inspect
from gate_pipeline.serving.iceberg.manifests import Change, write_snapshot
from gate_pipeline.serving.iceberg.pins import sync_tags
from gate_pipeline.serving.iceberg.table import (
    DESCRIBED,
    DROPPED_AT,
    MARK,
    PARTITION,
    SERVED_AT,
    SWEEP,
    ServedTable,
    create_table,
    release_of,
    summary_value,
)
from gate_pipeline.serving.target import READERS_GRACE, Comparison


class Follower:
    """The work of an `IcebergTarget` on an open catalog."""

    def __init__(self, target: ExternalTarget, catalog: Catalog) -> None:
        self._target, self._catalog = target, catalog
        self._store, self._dataset = target.store, target.dataset

    def read(self) -> ServedTable | None:
        if served := self._open():
            self._require_sealed(served)
        return served

    def catch_up(self) -> None:
        served = self._open() or self._create()
        self._target.require_follows(served.mark)
        self._require_sealed(served)
        self._follow(served)

    def compare(self) -> Comparison:
        target, release = self._target, self._release
        if (served := self._open()) is None:
            return Comparison(target.describe_lag(None, release), 0)
        target.require_follows(mark := served.mark)
        found = inspect(target, served)
        differences = [*found.metadata, *found.pending]
        differences += [f"{served.warehouse.name(url)} is missing or has changed" for url in found.damaged]
        return Comparison([*differences, *target.describe_lag(mark, release)], len(found.checked))

    def repair(self) -> None:
        target = self._target
        served = self._open() or self._create()
        target.require_own(mark := served.mark)
        if target.is_on_ledger(mark) and not (found := inspect(target, served)).metadata:
            restored = [contents.restore(url) for url, contents in found.damaged.items()]
            if all(restored):
                self._follow(served)
                return
        self._follow(served, trusted=False)

    def forget_history(self) -> None:
        """Write every manifest again, since an old one has bounds, and drop every earlier snapshot with its files."""
        if served := self._open():
            self._target.require_follows(served.mark)
            self._follow(served, trusted=False)

    def clean_up(self, dry_run: bool) -> dict[str, int]:
        if (served := self._open()) is None:
            return {}
        self._target.require_follows(served.mark)
        self._require_sealed(served)
        before = self._store.now() - READERS_GRACE
        if served.get(DROPPED_AT) and datetime.fromisoformat(served.get(DROPPED_AT)) >= before:
            return {}
        expired = served.replaced_before(before)
        unneeded = self._unneeded(served, expired, with_data=True)
        if not dry_run:
            if expired:
                served.drop(expired)
            for url in unneeded:
                served.warehouse.delete(url)
        return {served.warehouse.name(url): size for url, size in sorted(unneeded.items())}

    @property
    def _release(self) -> int:
        return self._store.ledger.release(self._dataset)

    def _open(self) -> ServedTable | None:
        try:
            table = self._catalog.load_table(self._target.name_parts)
        except (NoSuchTableError, NoSuchNamespaceError):
            return None
        if MARK not in table.properties:
            raise self._target.not_ours()
        return ServedTable(table)

    def _create(self) -> ServedTable:
        target = self._target
        table, mark = target.table_at(self._release), target.mark_of(0)
        return ServedTable(create_table(self._catalog, target.name_parts, table.schema, table.partition_columns, mark))

    def _require_sealed(self, served: ServedTable) -> None:
        if not served.is_sealed():
            raise GateError(f"Someone else has changed the table. To undo that, run: gate repair {self._dataset}")

    def _follow(self, served: ServedTable, trusted: bool = True) -> None:
        """Serve the last release, and tag the pins. Unless `trusted`, nothing that the table holds is relied on."""
        if not trusted or served.mark != self._target.mark_of(self._release):
            self._serve(served, trusted)
        try:
            sync_tags(self._target, served)  # First, since a new tag may use files that would be deleted.
        finally:
            self._sweep(served)

    def _serve(self, served: ServedTable, trusted: bool) -> None:
        target, release, now = self._target, self._release, self._store.now()
        mark, wanted = served.mark, target.mark_of(release)
        # Rows of another audience, or of another definition of this one, are no base to build on.
        same_audience = mark.audience == wanted.audience == target.mark_of(mark.release).audience
        synced = mark.release if trusted and same_audience else 0
        old = self._contents(served, synced).files
        new = self._contents(served, release)
        added = [url for url in new.files if url not in old]
        new.upload(added)

        columns = served.columns()
        columns.declare(new.dropped_columns(added))
        schema = served.numbered(columns.declare(new.table.schema))
        described = new.table.described
        # A bound is a value. Once a column may have none, every manifest is written again.
        keeps_manifests = synced and json.loads(served.get(DESCRIBED)).items() <= described.items()
        moved = self._store.ledger.moved_since(self._dataset, synced)
        if keeps_manifests:
            removed = {url: copy.partition for url, copy in old.items() if url not in new.files}
            files = [new.data_file(url, schema, described) for url in added]
            change = Change(files, removed, served.head, same_rows=not moved)
        else:
            change = Change([new.data_file(url, schema, described) for url in new.files])
        summary = {**commit_metadata(release, moved), SERVED_AT: now.isoformat()}
        parent = served.head.snapshot_id if served.head else None
        snapshot = write_snapshot(served.iceberg, schema, served.spec, change, parent, summary)

        properties = {MARK: wanted.model_dump_json(), DESCRIBED: json.dumps(described)}
        rollbacks = [each for each in self._store.ledger.find(self._dataset, RolledBack) if each.release > synced]
        if keeps_manifests and not columns.has_remapped:
            dropped = self._outdated(served, rollbacks)
        else:
            dropped = served.iceberg.snapshots()
            if dropped:
                properties |= {DROPPED_AT: now.isoformat(), SWEEP: served.get(SWEEP) or "manifests"}
        # A first try that was cut short may have left such files, with no snapshot to show for it.
        if rollbacks or not trusted or not same_audience:
            properties[SWEEP] = "files"
        served.serve(snapshot, schema, columns, dropped, properties)

    def _contents(self, served: ServedTable, release: int) -> Contents:
        target = self._target
        return Contents(target, served.warehouse, target.table_at(release), target.contents(release))

    def _outdated(self, served: ServedTable, rollbacks: list[RolledBack]) -> list[Snapshot]:
        """The snapshots that nobody needs, and those by which time travel would bring rolled-back rows back."""
        outdated = served.replaced_before(self._store.now() - READERS_GRACE)
        for snapshot in served.iceberg.snapshots() if rollbacks else ():
            release, only = release_of(snapshot), summary_value(snapshot, PARTITION)
            if not release or is_barred(self._store, self._dataset, release, only, rollbacks):
                outdated.append(snapshot)
        return outdated

    def _sweep(self, served: ServedTable) -> None:
        """Delete what a commit has left to be deleted. A property says so until it is done, so a kill loses nothing."""
        if what := served.get(SWEEP):
            for url in self._unneeded(served, [], with_data=what == "files"):
                served.warehouse.delete(url)
            served.set_property(SWEEP, "")

    @staticmethod
    def _unneeded(served: ServedTable, expired: Collection[Snapshot], with_data: bool) -> dict[str, int]:
        """The size of each of the gate's files that only the `expired` snapshots name, or none, by URL."""
        files = served.warehouse.own_manifests() | (served.warehouse.own_data_files() if with_data else {})
        gone = {snapshot.snapshot_id for snapshot in expired}
        needed = served.named_files(each for each in served.iceberg.snapshots() if each.snapshot_id not in gone)
        return {url: size for url, size in files.items() if url not in needed}
