"""What the targets of `serve_to` share: which table they follow, and how one says whose it is and what it holds."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Self

from gate_pipeline.catalog.validation.serving import table_name_problem
from gate_pipeline.common.model import Model
from gate_pipeline.contract import locations
from gate_pipeline.contract.audiences import audience_fingerprint
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.targets import TargetSettings
from gate_pipeline.errors import GateError, UsageError
from gate_pipeline.serving.contents import table_contents
from gate_pipeline.serving.tables import Copy, Table, tables_of
from gate_pipeline.serving.target import Target
from gate_pipeline.settings import Variable
from gate_pipeline.store.active_contract import contracts_since_first_release
from gate_pipeline.store.store import Store

#: How long a server may take to accept a connection, or to say which release it serves.
ANSWER_SECONDS = 5


class Mark(Model):
    """What a table records about itself, in the same commit as its rows."""

    dataset: str
    #: The hash of the dataset's first event, which no other store's ledger has.
    origin: str
    release: int
    #: The hash of the release's event. A ledger that was restored from a backup gives the number to another release.
    link: str
    #: The name and fingerprint of the audience whose rows it holds. Empty for the dataset's own.
    audience: str = ""


class ExternalTarget(Target):
    """A table on a server, which may be down. Making one connects to nothing.

    Every failure is a `GateError` with no secret in it, and `Unavailable` if the server did not answer.
    """

    def __init__(self, store: Store, contract: Contract, settings: TargetSettings) -> None:
        super().__init__(store, contract.dataset)
        #: The active contract, which lists the target. The table's columns are those of the last release.
        self.contract = contract
        self.settings = settings
        self.label = settings.label

    @abstractmethod
    def read_mark(self) -> Mark | None:
        """The table's mark, or None if there is no table. Raise `not_ours()` for a table without a mark."""

    def unfinished(self) -> str | None:
        """What a sync had yet to do after the release's commit, when `read_mark` was last called."""
        return None

    @classmethod
    def catch_up_together(cls, targets: Sequence[Self]) -> Iterator[tuple[Self, GateError]]:
        """Catch up the targets of several datasets on one server, and yield each that failed.

        A kind that can switch several tables in one commit overrides this.
        """
        for target in targets:
            try:
                target.catch_up()
            except GateError as error:
                yield target, error

    def clean_up(self, dry_run: bool) -> dict[str, int]:
        """Delete the files outside the store that no release, pin or reader needs. Returns their sizes by name."""
        return {}

    def shows(self, release: int) -> bool:
        return self.read_mark() == self.mark_of(release)

    @cached_property
    def name_parts(self) -> tuple[str, ...]:
        """The table's schema or namespace and then its name, with `${NAME}` read from the environment."""

        def read(name: str) -> str:
            if value := Variable(name).read():
                return value
            raise UsageError(f"Its table reads ${{{name}}}, which is not set. Set that environment variable.")

        name = locations.expand(self.contract, self.settings.table, read)
        if problem := table_name_problem(self.settings, name):
            raise UsageError(f"Check the variables that its table reads. {problem}")
        return tuple(name.split("."))

    def table_at(self, release: int) -> Table:
        """The served table that it follows. Until its audience has been released, that is one without rows."""
        released = self.store.ledger.released_contract(self.dataset, release)
        audience = self.settings.audience
        if released is None or (audience and not self._may_get(released, audience)):
            released = self.contract
        return next(table for table in tables_of(self.store, released) if table.audience == audience)

    def _may_get(self, released: Contract, audience: str) -> bool:
        """Whether this target was ever approved for the audience as a release defines it."""
        if audience not in released.audiences:
            return False
        definition = audience_fingerprint(released, audience)
        if definition == audience_fingerprint(self.contract, audience):
            return True
        return any(
            self.settings in each.serve_to and audience_fingerprint(each, audience) == definition
            for each in contracts_since_first_release(self.store, self.dataset)
        )

    def contents(self, release: int) -> list[Copy]:
        """The audited files whose rows it holds at a release."""
        return table_contents(self.store, self.dataset, self.table_at(release), release)

    def mark_of(self, release: int) -> Mark:
        """The mark of this target at a release."""
        ledger, table = self.store.ledger, self.table_at(release)
        return Mark(
            dataset=self.dataset,
            origin=ledger.first_hash(self.dataset),
            release=release,
            link=ledger.release_hash(self.dataset, release),
            audience=f"{table.audience} {table.fingerprint}" if table.audience else "",
        )

    def require_own(self, mark: Mark | None) -> None:
        """Raise if the table belongs to another dataset, store or entry. Not even a repair may touch it then."""
        if mark and mark.dataset != self.dataset:
            raise GateError(f"The table serves the dataset {mark.dataset}, so it was not touched. {_OTHER_TABLE}")
        if mark and mark.origin != self.store.ledger.first_hash(self.dataset):
            raise GateError(f"The table is served from another store, so it was not touched. {_OTHER_TABLE}")
        if mark and (twin := self._other_writer(mark.audience.partition(" ")[0] or None)):
            raise GateError(f"The table has the rows of {twin.label}, so it was not touched. {_OTHER_TABLE}")

    def _other_writer(self, audience: str | None) -> TargetSettings | None:
        """The entry that gave the table this audience, if two lead to it. They would swap its rows at every sync."""
        if audience == self.settings.audience:
            return None
        earlier = (each for one in contracts_since_first_release(self.store, self.dataset) for each in one.serve_to)
        if any((each.label, each.audience) == (self.label, audience) for each in earlier):
            return None
        kin = (each for each in self.contract.serve_to if each.kind == self.settings.kind)
        return next((each for each in kin if each.audience == audience), None)

    def is_on_ledger(self, mark: Mark) -> bool:
        return mark.link == self.store.ledger.release_hash(self.dataset, mark.release)

    def describe_lag(self, mark: Mark | None, release: int) -> list[str]:
        """How a table with that mark is behind the release, as differences. Empty if it is not."""
        if mark == self.mark_of(release):
            return []
        if mark and mark.release == release:
            return ["it still serves the rows of another audience"]
        served = f"release {mark.release}" if mark and mark.release else "nothing"
        return [f"it serves {served}, not yet release {release}"]

    def require_follows(self, mark: Mark | None) -> None:
        """Raise unless the table is this dataset's, and at a release that the ledger has."""
        self.require_own(mark)
        if mark and not self.is_on_ledger(mark):
            raise GateError(
                f"The table serves release {mark.release}, but this ledger has no such release, or another one of "
                f"that number. If the ledger was restored from a backup, run: gate repair {self.dataset}"
            )

    @staticmethod
    def not_ours() -> GateError:
        return GateError(f"The table exists, and the gate did not create it, so it was not touched. {_OTHER_TABLE}")


_OTHER_TABLE = "Name another table in serve_to, or drop that one."
