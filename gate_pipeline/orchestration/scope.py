"""One set of definitions, and each dataset in it, as its jobs and sensors see them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

import dagster as dg

from gate_pipeline.contract.dagster_settings import DagsterSettings
from gate_pipeline.contract.fingerprints import fingerprint
from gate_pipeline.contract.model import Contract, dataset_name
from gate_pipeline.errors import ContractError, UsageError, did_you_mean
from gate_pipeline.gate import Gate
from gate_pipeline.operations.inspection import decision_of
from gate_pipeline.operations.monitoring.status import Refusal
from gate_pipeline.orchestration.hints import Hints
from gate_pipeline.orchestration.inputs import ServedRows
from gate_pipeline.orchestration.keys import AssetKeys, target_keys
from gate_pipeline.orchestration.partitions import partitions_def
from gate_pipeline.orchestration.placement import Options, Placement, placement_of
from gate_pipeline.orchestration.salvage import last_active, salvage_partitioning, salvage_settings
from gate_pipeline.records.events import Decided
from gate_pipeline.records.report import Report
from gate_pipeline.reports.links import report_for

DATASET_TAG = "gate/dataset"

_ACTIVE_STATUSES = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED")]
# A run whose process was killed stays started for ever, unless the deployment monitors its runs.
_PRESUMED_DEAD_SECONDS = 2 * 3600


@dataclass(frozen=True)
class Scope:
    gate: Gate
    #: The contracts as they were when the definitions were loaded, parents first.
    contracts: Mapping[str, Contract]
    broken: Mapping[str, ContractError]
    #: What the names of its sensors and operator jobs start with.
    prefix: str
    #: Whether its schedules and sensors start by themselves.
    automate: bool
    served_rows: ServedRows
    #: Whether the partition that has not ended is among a dataset's partitions, unless code gives it others.
    open_partition: bool = True
    #: The datasets that code has named, and what it says about them.
    options: Mapping[str, Options] = field(default_factory=dict)
    #: The broken contracts that the gate loads but Dagster rejected.
    rejected: Mapping[str, Contract] = field(default_factory=dict)
    _placements: dict[str, Placement] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def datasets(self) -> list[str]:
        return [*self.contracts, *self.broken]

    def asset_keys(self, dataset: str) -> AssetKeys:
        return self.placement(dataset).keys

    def partitions_def(self, dataset: str) -> dg.PartitionsDefinition[str] | None:
        """The partitions of the dataset's assets. They may lack the open one, which the gate can still run."""
        return self.placement(dataset).partitions_def

    @property
    def hints(self) -> Hints:
        return Hints(self.prefix, frozenset(name for name, options in self.options.items() if options.has_function))

    def placement(self, dataset: str) -> Placement:
        if dataset not in self._placements:
            contract = self.contracts.get(dataset) or self.rejected.get(dataset)
            settings = contract.dagster if contract else DagsterSettings()
            if contract is None and dataset in self.broken:
                earlier = last_active(self.gate, dataset)
                settings = salvage_settings(self.broken[dataset], earlier)
                contract = earlier or salvage_partitioning(self.broken[dataset])
            partitions = partitions_def(contract, self.open_partition) if contract else None
            options = self.options.get(dataset, Options())
            self._placements[dataset] = placement_of(dataset, settings, options, partitions)
        return self._placements[dataset]

    def job_members(self, dataset: str) -> list[str]:
        """The datasets in a dataset's job: its release group, as far as that is loaded and has its partitions."""
        own = self.contracts.get(dataset)
        if own is None or own.release_group is None:
            return [dataset]
        members = (name for name, contract in self.contracts.items() if contract.release_group == own.release_group)
        return [name for name in members if self.partitions_def(name) == self.partitions_def(dataset)]

    def was_known(self, dataset: str) -> bool:
        """Whether a project may already name the assets of this dataset, whose contract is broken."""
        return dataset in self.options or last_active(self.gate, dataset) is not None

    def active_runs(self, instance: dg.DagsterInstance, now: float) -> dict[str, list[dg.DagsterRun]]:
        """The runs that have not ended, by dataset, however they were launched."""
        datasets = {key: name for name in self.datasets for key in self.asset_keys(name)}
        runs: dict[str, list[dg.DagsterRun]] = {}
        records = instance.get_run_records(dg.RunsFilter(statuses=_ACTIVE_STATUSES))
        for run in (record.dagster_run for record in records if is_live(record, now)):
            names = {datasets[key] for key in _planned_assets(instance, run) if key in datasets}
            for name in names | ({run.tags.get(DATASET_TAG, "")} & set(self.datasets)):
                runs.setdefault(name, []).append(run)
        return runs

    def contract(self, name: str) -> Contract:
        """The dataset's contract as it is on disk now."""
        if dataset_name(name) not in self.datasets:
            raise UsageError(f"No dataset here is named '{name}'.{did_you_mean(name, self.datasets)}")
        return self.gate.contract(name)

    def outdated(self) -> list[str]:
        """The datasets whose contracts were added or edited since the definitions were loaded."""
        before = {name: fingerprint(contract) for name, contract in {**self.contracts, **self.rejected}.items()}
        loaded, broken = self.gate.catalog.load()
        edited = (name for name, contract in loaded.items() if before.get(name) != fingerprint(contract))
        return sorted({*edited, *(broken.keys() - before.keys() - self.broken.keys())})

    def on_disk(self) -> tuple[dict[str, Contract], dict[str, ContractError]]:
        """The scope's contracts as they are on disk, parents first, and the errors of those that do not load."""
        loaded, broken = self.gate.catalog.load()
        for name, contract in self.rejected.items():
            if name in loaded and fingerprint(loaded[name]) == fingerprint(contract):
                del loaded[name]
                broken[name] = self.broken[name]
        contracts = {name: loaded[name] for name in self.datasets if name in loaded}
        return contracts, {name: broken[name] for name in self.datasets if name in broken}


@dataclass(frozen=True)
class Dataset:
    """A dataset as Dagster has loaded it."""

    gate: Gate
    contract: Contract
    keys: AssetKeys
    #: It may lack partitions that the ledger has: the open one, or those before a start that was moved.
    partitions_def: dg.PartitionsDefinition[str] | None
    hints: Hints

    @classmethod
    def of(cls, scope: Scope, contract: Contract) -> Self:
        name = contract.dataset
        return cls(scope.gate, contract, scope.asset_keys(name), scope.partitions_def(name), scope.hints)

    @property
    def target_keys(self) -> dict[str, dg.AssetKey]:
        return target_keys(self.keys.served, self.contract.serve_to)

    def report(self, decided: Decided) -> Report | None:
        """A decision's report, with no sample that the active contract has since classified."""
        active = self.gate.store.ledger.active_contract(self.contract.dataset)
        return report_for(self.gate, active or self.contract, decided)

    def refusal_report(self, refusal: Refusal) -> Report | None:
        decided = decision_of(self.gate, self.contract.dataset, refusal.attempt)
        return self.report(decided) if decided else None


def is_live(record: dg.RunRecord, now: float) -> bool:
    status = record.dagster_run.status
    since = record.start_time or record.update_timestamp.timestamp()
    return status == dg.DagsterRunStatus.QUEUED or (
        status in _ACTIVE_STATUSES and now - since <= _PRESUMED_DEAD_SECONDS
    )


def _planned_assets(instance: dg.DagsterInstance, run: dg.DagsterRun) -> Iterable[dg.AssetKey]:
    if run.asset_selection is not None:
        return run.asset_selection
    # A whole job names its assets only in its plan.
    snapshot = run.execution_plan_snapshot_id
    plan = instance.get_execution_plan_snapshot(snapshot) if snapshot else None
    return plan.asset_selection if plan else ()
