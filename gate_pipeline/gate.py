"""The `Gate` class: the four steps in `steps/`, on one folder of contracts and one store."""

from collections.abc import Sequence
from datetime import UTC, datetime

from gate_pipeline.catalog.folder import Catalog
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import partition_key
from gate_pipeline.errors import MissingDelivery
from gate_pipeline.records.report import Report
from gate_pipeline.release.decision import Decision
from gate_pipeline.settings import PathLike, Settings
from gate_pipeline.sources.paths import Data
from gate_pipeline.steps import audit, build, decision_log, land, publish
from gate_pipeline.store.generations import Generation, Rollback
from gate_pipeline.store.landings import Landing
from gate_pipeline.store.store import Clock, Store


class Gate:
    """The contracts and the store. Settings that are not given come from the environment.

    Every step can be killed and run again. Wherever a dataset is named, a loaded contract may be given.
    """

    def __init__(
        self,
        contracts: PathLike | None = None,
        store: PathLike | None = None,
        ledger: PathLike | None = None,
        *,
        clock: Clock | None = None,
    ) -> None:
        self.settings = Settings.resolve(contracts, store, ledger)
        self.catalog = Catalog(self.settings.contracts)
        self.store = Store(self.settings, lambda: (clock() if clock else datetime.now(UTC)).astimezone(UTC))

    def contract(self, dataset: str | Contract) -> Contract:
        return dataset if isinstance(dataset, Contract) else self.catalog.get(dataset)

    def run(
        self, dataset: str | Contract, partition: str | None = None, data: Data = None, *, correction: bool = False
    ) -> Report:
        """Run all four steps for one partition, from the contract's source or from `data`: paths or a frame."""
        contract = self.contract(dataset)
        try:
            landing = self.land(contract, partition, data, correction=correction)
        except MissingDelivery as cause:
            return self.missing(contract, partition_key(contract, partition), cause)
        return self.publish(self.build(landing))

    def land(
        self, dataset: str | Contract, partition: str | None = None, data: Data = None, *, correction: bool = False
    ) -> Landing:
        """Store the delivery unchanged, if it is new, and return the partition's latest landing.

        When the source has nothing, that is the landing retained from before. With none, raises `MissingDelivery`.
        """
        contract = self.contract(dataset)
        key = partition_key(contract, partition, self.store.now())
        return land.land(self.store, land.Request(contract, key, correction, named=True), data)

    def build(self, landing: Landing) -> Generation:
        """Type the landed rows, and set aside those that fail a quarantine rule. An existing generation is reused."""
        return build.build(self.store, landing)

    def audit(self, generation: Generation) -> Report:
        """Measure every rule and say what `publish` would decide now. A refusal is recorded; nothing moves."""
        return audit.audit(self.store, generation)

    def publish(self, generation: Generation) -> Report:
        """Release the generation if current evidence allows it, auditing first when there is none."""
        return self.publish_together([generation])[0]

    def publish_together(
        self, candidates: Sequence[Generation], *, held_by: Sequence[str] = (), sync_later: bool = False
    ) -> list[Report]:
        """Release several partitions of one dataset in one commit, or none of them.

        `held_by` names partitions that belong with them but have no candidate. Then none is released.
        If the contract retypes a column or changes an audience, what is served is rebuilt from raw and joins them.
        With `sync_later` the release is only recorded, and readers get it with the dataset's next run.
        """
        return publish.publish(self.store, candidates, held_by, sync_later)

    def withdraw(self, contract: Contract, request: Rollback) -> None:
        """Serve nothing for a partition. `operations.rollback` makes the request."""
        publish.withdraw(self.store, contract, request)

    def missing(self, contract: Contract, partition: str, cause: MissingDelivery) -> Report:
        """The report of a partition that has nothing to land."""
        return decision_log.report_missing(self.store, contract, partition, cause)

    def report(self, contract: Contract, decision: Decision) -> Report:
        """The report of a decision, with what is served now."""
        return decision_log.report(self.store, contract, decision)
