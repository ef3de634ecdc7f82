"""The `Gate` class: the four steps in `steps/`, on one folder of contracts and one store."""

from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime

from gate_pipeline.catalog.folder import Catalog
from gate_pipeline.common.backlog import raise_behind_last
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import UNPARTITIONED, partition_key
from gate_pipeline.contract.units import delivery_unit
from gate_pipeline.errors import MissingDelivery, UsageError, translate_os_errors
from gate_pipeline.records.report import Report
from gate_pipeline.release.decision import Decision
from gate_pipeline.settings import PathLike, Settings
from gate_pipeline.sources.paths import Data
from gate_pipeline.steps import audit, build, decision_log, land, members, publish, withdraw
from gate_pipeline.steps.planning import Proposal
from gate_pipeline.store.delivery_names import require_deliveries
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

    @raise_behind_last()
    def run(
        self,
        dataset: str | Contract,
        partition: str | None = None,
        data: Data = None,
        *,
        correction: bool = False,
        delivery: str | None = None,
    ) -> Report:
        """Run all four steps for one partition, from the contract's source or from `data`: paths or a frame.

        In modes append and merge it runs the `delivery` of that name, or else each that is given or new. Of several
        reports it returns the first refusal, or the last; `operations.run_deliveries` gives them all, and also runs
        the deliveries that were held behind these.
        A member of a release group runs all members, whose reports are in `Report.siblings`.
        """
        contract = self.contract(dataset)
        key = self._key(contract, partition, delivery)
        if contract.release_group:
            corrected = [contract.dataset] if correction else []
            [report] = self.run_together(contract, [key], corrected=corrected, named=True, data=data)
            return report
        reports = []
        try:
            for landing in self._landings(contract, key, data, correction, delivery):
                reports.append(self.publish(self.build(landing)))
        except MissingDelivery as cause:
            reports.append(self.missing(contract, delivery_unit(delivery) if delivery else key, cause))
        land.finish_run(self.store, contract)
        return next((report for report in reports if not report.ok), reports[-1])

    def run_together(
        self,
        contract: Contract,
        keys: Sequence[str],
        *,
        corrected: Collection[str] = (),
        named: bool = False,
        data: Data = None,
    ) -> list[Report]:
        """Land these partitions of every member of the contract's group, and release all or none.

        `data` stands in for that one member's source. `operations.run_group` chooses the partitions for you.
        """
        declared = self._declared_beside(contract)
        with translate_os_errors():
            group = members.activate_members(self.store, contract, declared)
        # A member that only the ledger knows has no folder, so nothing says where its source lies.
        to_land = [member for member in group if member in declared]
        landings: dict[tuple[str, str], Landing | MissingDelivery] = {}
        for key in keys:
            landings |= members.land_members(self.store, to_land, key, corrected, named, {contract.dataset: data})
        return publish.publish(self.store, Proposal(contract, tuple(keys), declared=declared, landings=landings))

    def members(self, dataset: str | Contract) -> list[Contract]:
        """The dataset's contract, and then those on disk of the other members of its release group."""
        contract = self.contract(dataset)
        declared = self._declared_beside(contract)
        return [
            contract,
            *(each for each in declared if each is not contract and each.release_group == contract.release_group),
        ]

    @translate_os_errors()
    def _declared_beside(self, contract: Contract) -> tuple[Contract, ...]:
        return members.declared_beside(self.store, self.catalog, contract)

    def _propose(self, candidates: Sequence[Generation], missing: Sequence[str] = ()) -> Proposal:
        contract = candidates[0].contract
        units = tuple(candidate.event.partition for candidate in candidates)
        if len(set(units)) < len(units) or any(candidate.contract != contract for candidate in candidates):
            raise UsageError("Generations published together must be of different partitions under one contract.")
        # A rollback cannot wait for a sibling's file to be mended or approved, so it takes their active contracts.
        declared = () if candidates[0].rollback else self._declared_beside(contract)
        return Proposal(contract, units, tuple(candidates), tuple(missing), declared)

    def land(
        self,
        dataset: str | Contract,
        partition: str | None = None,
        data: Data = None,
        *,
        correction: bool = False,
        delivery: str | None = None,
    ) -> Landing:
        """Store the delivery unchanged, if it is new, and return the latest landing of its partition or name.

        When the source has nothing, that is the landing retained from before. With none, raises `MissingDelivery`.
        """
        contract = self.contract(dataset)
        [landing] = self._landings(contract, self._key(contract, partition, delivery), data, correction, delivery, True)
        return landing

    def _key(self, contract: Contract, partition: str | None, delivery: str | None) -> str:
        if delivery is not None:
            require_deliveries(contract)
        if mode_of(contract).by_delivery and not partition:
            return UNPARTITIONED
        return partition_key(contract, partition, self.store.now())

    def _landings(
        self, contract: Contract, key: str, data: Data, correction: bool, delivery: str | None, single: bool = False
    ) -> Iterator[Landing]:
        if not mode_of(contract).by_delivery:
            yield land.land(self.store, land.Request(contract, key, correction, named=True), data)
            return
        with land.offered(self.store, contract, key or None, data, delivery) as chosen:
            if single and len(chosen) > 1:
                raise UsageError(f"These are {len(chosen):,} deliveries. Name one with delivery=, or use run.")
            for offer in chosen:
                yield land.land_delivery(self.store, contract, offer, correction, named=True)

    def build(self, landing: Landing) -> Generation:
        """Type the landed rows, and set aside those that fail a quarantine rule. An existing generation is reused."""
        return build.build(self.store, landing)

    def audit(self, generation: Generation) -> Report:
        """Measure every rule and say what `publish` would decide now. A refusal is recorded; nothing moves."""
        return audit.audit(self.store, self._propose([generation]))[0]

    def publish(self, generation: Generation) -> Report:
        """Release the generation if current evidence allows it, auditing first when there is none.

        In a release group, the latest landing of each other member is decided and released with it.
        """
        return self.publish_together([generation])[0]

    def publish_together(
        self, candidates: Sequence[Generation], *, held_by: Sequence[str] = (), sync_later: bool = False
    ) -> list[Report]:
        """Release several partitions of one dataset in one commit, or none of them.

        `held_by` names partitions that belong with them but have no candidate. Then none is released.
        If the contract retypes a column or changes an audience, what is served is rebuilt from raw and joins them.
        With `sync_later` the release is only recorded, and readers get it with the dataset's next run.
        """
        return publish.publish(self.store, self._propose(candidates, held_by), sync_later) if candidates else []

    def withdraw(self, contract: Contract, request: Rollback) -> Report | None:
        """Serve nothing for a partition or delivery. `operations.rollback` makes the request.

        In mode merge it returns the report of the table that is left, and nothing moves unless that passes.
        """
        return withdraw.withdraw(self.store, contract, request)

    def missing(self, contract: Contract, partition: str, cause: MissingDelivery) -> Report:
        """The report of a partition that has nothing to land."""
        return decision_log.report_missing(self.store, contract, partition, cause)

    def report(self, contract: Contract, decision: Decision) -> Report:
        """The report of a decision, with what is served now."""
        return decision_log.report(self.store, contract, decision)
