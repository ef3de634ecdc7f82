"""One set of definitions, as its jobs and sensors see it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import dagster as dg

from gate_pipeline.contract.fingerprints import fingerprint
from gate_pipeline.contract.model import Contract, dataset_name
from gate_pipeline.errors import ContractError, GateError, UsageError, did_you_mean
from gate_pipeline.gate import Gate
from gate_pipeline.store.store import current_run

DATASET_TAG = "gate/dataset"
#: Set on a run once the gate has given its answer, even a refusal. A run without it broke, and is retried.
JUDGED_TAG = "gate/judged"

_UNDER_WAY = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED")]
# A run whose process was killed stays started for ever, unless the deployment monitors its runs.
_PRESUMED_DEAD = 2 * 3600


@dataclass(frozen=True)
class Scope:
    gate: Gate
    #: The contracts as they were when the definitions were loaded, parents first.
    contracts: Mapping[str, Contract]
    broken: Mapping[str, ContractError]
    #: What the names of its sensors and operator jobs start with.
    prefix: str
    #: Those of the broken that the gate loads but Dagster refused.
    unfit: Mapping[str, Contract] = field(default_factory=dict)

    def contract(self, name: str) -> Contract:
        """The dataset's contract as it is on disk now."""
        known = [*self.contracts, *self.broken]
        if dataset_name(name) not in known:
            raise UsageError(f"No dataset here is named '{name}'.{did_you_mean(name, known)}")
        return self.gate.contract(name)

    def outdated(self) -> list[str]:
        """The datasets whose contracts were added or edited since the definitions were loaded."""
        before = {name: fingerprint(each) for name, each in {**self.contracts, **self.unfit}.items()}
        loaded, broken = self.gate.catalog.load()
        edited = (name for name, each in loaded.items() if before.get(name) != fingerprint(each))
        return sorted({*edited, *(broken.keys() - before.keys() - self.broken.keys())})

    def on_disk(self) -> tuple[dict[str, Contract], dict[str, ContractError]]:
        """Its datasets' contracts as they are now, parents first, and the errors of those that do not load."""
        loaded, broken = self.gate.catalog.load()
        for name, contract in self.unfit.items():
            if name in loaded and fingerprint(loaded[name]) == fingerprint(contract):
                del loaded[name]
                broken[name] = self.broken[name]
        known = [*self.contracts, *self.broken]
        return {name: loaded[name] for name in known if name in loaded}, {n: broken[n] for n in known if n in broken}


@contextmanager
def step(context: dg.OpExecutionContext, last: bool = False) -> Iterator[None]:
    """Call the gate from a step: the ledger learns the run, and an error fails it with the gate's own message."""
    token = current_run.set(context.run.run_id)
    try:
        yield
    except GateError as error:
        # Only a fault of the gate itself is worth a retry.
        if error.exit_code != 3:
            judged(context)
        raise dg.Failure(str(error), allow_retries=error.exit_code == 3) from None
    finally:
        current_run.reset(token)
    if last:
        judged(context)


def judged(context: dg.OpExecutionContext) -> None:
    context.instance.add_run_tags(context.run.run_id, {JUDGED_TAG: "true"})


def under_way(instance: dg.DagsterInstance, now: float) -> dict[str, list[dg.RunRecord]]:
    """By dataset, the runs that have not ended, however they were launched."""
    found: dict[str, list[dg.RunRecord]] = {}
    for record in instance.get_run_records(dg.RunsFilter(statuses=_UNDER_WAY)):
        run, since = record.dagster_run, record.start_time or record.update_timestamp.timestamp()
        if run.status != dg.DagsterRunStatus.QUEUED and now - since > _PRESUMED_DEAD:
            continue
        keys = {key.path[-1].removesuffix("_raw").removesuffix("_candidate") for key in run.asset_selection or ()}
        for dataset in keys | set(filter(None, [run.tags.get(DATASET_TAG)])):
            found.setdefault(dataset, []).append(record)
    return found
