"""One set of definitions, as its jobs and sensors see it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import dagster as dg

from gate_pipeline.contract.fingerprints import fingerprint
from gate_pipeline.contract.model import Contract, dataset_name
from gate_pipeline.errors import ContractError, GateError, UsageError, did_you_mean
from gate_pipeline.gate import Gate
from gate_pipeline.orchestration.failures import final_failure
from gate_pipeline.orchestration.keys import AssetKeys, asset_keys
from gate_pipeline.records.report import Report
from gate_pipeline.reports.text import report_text
from gate_pipeline.store.store import current_run

DATASET_TAG = "gate/dataset"
#: Set on a run once the gate has given its answer, even a refusal. A run without it broke, and is retried.
JUDGED_TAG = "gate/judged"

_ACTIVE_STATUSES = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED")]
# A run whose process was killed stays started for ever, unless the deployment monitors its runs.
_PRESUMED_DEAD_SECONDS = 2 * 3600

Context = dg.OpExecutionContext | dg.AssetExecutionContext | dg.AssetCheckExecutionContext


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
    #: The broken contracts that the gate loads but Dagster rejected.
    rejected: Mapping[str, Contract] = field(default_factory=dict)

    @property
    def datasets(self) -> list[str]:
        return [*self.contracts, *self.broken]

    def asset_keys(self, dataset: str) -> AssetKeys:
        contract = self.contracts.get(dataset) or self.rejected.get(dataset)
        return asset_keys(dataset, contract.dagster.key_prefix if contract else ())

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


@contextmanager
def gate_step(context: Context, last: bool = False) -> Iterator[None]:
    """Call the gate from a step: the ledger learns the run, and an error fails it with the gate's own message."""
    token = current_run.set(context.run.run_id)
    try:
        yield
    except GateError as error:
        # Only a fault of the gate itself is worth a retry.
        if error.exit_code == 3:
            raise dg.Failure(str(error)) from None
        mark_judged(context)
        raise final_failure(context, str(error)) from None
    finally:
        current_run.reset(token)
    if last:
        mark_judged(context)


def mark_judged(context: Context) -> None:
    context.instance.add_run_tags(context.run.run_id, {JUDGED_TAG: "true"})


def log_report(context: Context, report: Report) -> None:
    (context.log.info if report.ok else context.log.warning)(report_text(report))


def active_runs(instance: dg.DagsterInstance, now: float) -> dict[str, list[dg.DagsterRun]]:
    """The runs that have not ended, by dataset, however they were launched."""
    runs: dict[str, list[dg.DagsterRun]] = {}
    for record in instance.get_run_records(dg.RunsFilter(statuses=_ACTIVE_STATUSES)):
        run = record.dagster_run
        since = record.start_time or record.update_timestamp.timestamp()
        if run.status != dg.DagsterRunStatus.QUEUED and now - since > _PRESUMED_DEAD_SECONDS:
            continue
        datasets = {key.path[-1].removesuffix("_raw").removesuffix("_candidate") for key in run.asset_selection or ()}
        for dataset in datasets | set(filter(None, [run.tags.get(DATASET_TAG)])):
            runs.setdefault(dataset, []).append(run)
    return runs
