"""A release group's files in serving/: one DuckDB file with each member's view, and the members' Delta versions."""

import json
from contextlib import suppress

from gate_pipeline.errors import GateError, Unavailable
from gate_pipeline.files import durable
from gate_pipeline.serving.contents import table_contents
from gate_pipeline.serving.delta import inventory
from gate_pipeline.serving.delta.log import ServedTable
from gate_pipeline.serving.delta.view import View, ViewFile, view_of, view_path
from gate_pipeline.serving.target import Comparison, Target
from gate_pipeline.store import groups
from gate_pipeline.store.store import Store


class GroupFiles(Target):
    """It is a target of every member. It follows their Delta tables, whose files its views read."""

    def __init__(self, store: Store, dataset: str, group: str) -> None:
        super().__init__(store, dataset)
        self.group = group
        self._versions_file = groups.versions_file(store, group)
        self._views_file = view_path(store.serving / group)

    def shows(self, release: int) -> bool:
        releases = self._releases()
        if releases.get(self.dataset, release) != release or groups.listed_releases(self._versions_file) != releases:
            return False
        return self._views(releases, exactly=False).is_current()

    def catch_up(self) -> None:
        self._write(exactly=False)

    def compare(self) -> Comparison:
        releases = self._releases()
        differences = []
        if not self._views(releases, exactly=True).is_current():
            differences.append(f"{self._views_file.name} does not have the views of its members' last releases")
        try:
            is_right = self._stored_versions() == self._versions(releases)
        except Unavailable:
            raise
        except GateError:  # A member's Delta table is behind or damaged, which its own comparison says.
            is_right = groups.listed_releases(self._versions_file) == releases
        if not is_right:
            differences.append(f"{self._versions_file.name} does not name the versions of its members' last releases")
        return Comparison(differences, 0)

    def repair(self) -> None:
        with suppress(GateError):  # A sibling's table may need its own repair first, which then ends here too.
            self._write(exactly=True)

    def _releases(self) -> dict[str, int]:
        releases = {name: self.store.ledger.release(name) for name in groups.members(self.store, self.group)}
        return {name: release for name, release in releases.items() if release}

    def _write(self, exactly: bool) -> None:
        releases = self._releases()
        versions = self._versions(releases)
        if not self._views(releases, exactly).is_current():
            self._views(releases, exactly=True).replace()
        if self._stored_versions() == versions:
            return
        if versions is None:
            durable.remove(self._versions_file)
        else:
            durable.write(self._versions_file, versions)

    def _versions(self, releases: dict[str, int]) -> bytes | None:
        """What the versions file should hold. None if no member serves anything."""
        members = {}
        for name, release in releases.items():
            table = ServedTable(self.store.serving / name)
            if table.release != release:
                raise GateError(f"{table.folder} does not serve release {release} yet. Run: gate repair {name}")
            members[name] = {"release": release, "delta_version": table.version}
        return json.dumps({"group": self.group, "members": members}, indent=2).encode() + b"\n" if members else None

    def _stored_versions(self) -> bytes | None:
        try:
            return self._versions_file.read_bytes()
        except FileNotFoundError:
            return None

    def _views(self, releases: dict[str, int], exactly: bool) -> ViewFile:
        """The file with the views of those releases; with `exactly`, also with their queries."""
        views = []
        for name, release in releases.items():
            if exactly:
                table = inventory.released_tables(self.store, name)[-1]
                views.append(view_of(table, table_contents(self.store, name, table, release), release))
            else:
                views.append(View(self.store.serving / name, release))
        return ViewFile(self._views_file, views)
