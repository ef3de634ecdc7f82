"""The sensor that runs a partition when its files have settled, or when something could unblock it."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from time import sleep
from time import time as clock
from typing import Any

import dagster as dg

from gate_pipeline import settings
from gate_pipeline.contract.fingerprints import fingerprint
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.rules import datasets_read
from gate_pipeline.errors import GateError, translate_os_errors
from gate_pipeline.files.digests import digest
from gate_pipeline.gate import Gate
from gate_pipeline.operations import selection
from gate_pipeline.operations.pending import Wanted, wanted
from gate_pipeline.orchestration import events, jobs
from gate_pipeline.orchestration.scope import DATASET_TAG, JUDGED_TAG, Scope, under_way
from gate_pipeline.sources.registry import source_type

REQUEST_TAG = "gate/request"
_PARTITION_TAG = "dagster/partition"
_SCHEDULE_TAG = "dagster/schedule_name"
_FIRST_RETRY, _LONGEST_RETRY = 60, 3600
# A parent that is always busy must not starve the datasets that read it.
_PARENT_PATIENCE = 900
# Above this many at once, one run for all is far quicker than a run for each.
_MOST_RUNS = 20
_ARRIVAL_PATIENCE, _ARRIVAL_POLL = 900, 5


def deliveries_sensor(scope: Scope, targets: list[Any], running: bool) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"{scope.prefix}_deliveries",
        jobs=targets,
        minimum_interval_seconds=settings.SENSOR_SECONDS.read(),
        default_status=dg.DefaultSensorStatus.RUNNING if running else dg.DefaultSensorStatus.STOPPED,
        description="Runs a partition when its files have arrived and settled, or when a waiver, a contract change or "
        "a parent's release could unblock it. It retries errors with backoff, and never an unchanged refusal.",
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        tick = Tick(scope, context.instance, json.loads(context.cursor or "{}"), clock())
        requests = list(tick.requests())
        for note in tick.notes:
            context.log.warning(note)
        reason = None if requests else " ".join(tick.notes[:5]) or "Nothing is new."
        return dg.SensorResult(run_requests=requests, skip_reason=reason, cursor=json.dumps(tick.remembered))

    return sensor


def await_settled(context: dg.OpExecutionContext, gate: Gate, contract: Contract, partitions: Collection[str]) -> None:
    """Hold an unattended run while its files are being written: a schedule or a queue starts it at any moment."""
    if not context.run.tags.keys() & {REQUEST_TAG, _SCHEDULE_TAG}:
        return
    settle = settings.SETTLE_SECONDS.read()
    deadline = clock() + max(_ARRIVAL_PATIENCE, 2 * settle)
    while True:
        with translate_os_errors():
            found = wanted(gate.store, contract, settle, clock())
        if not any(each.partition in partitions and each.kind == "settling" for each in found):
            return
        if clock() > deadline:
            raise GateError("Its files are still changing, so nothing was landed. The sensor runs it once they settle.")
        context.log.info("Waiting: its files are still arriving.")
        sleep(_ARRIVAL_POLL)


@dataclass
class Tick:
    scope: Scope
    instance: dg.DagsterInstance
    #: For each `dataset/partition` that was asked for: the cause, how often, when last, and the request's id.
    #: For each dataset that waits for a parent: since when.
    before: dict[str, Any]
    now: float

    def __post_init__(self) -> None:
        self.remembered: dict[str, Any] = {}
        self.notes: list[str] = []

    def requests(self) -> Iterator[dg.RunRequest]:
        contracts, broken = self.scope.on_disk()
        self.notes += [f"The contract of {name} is broken: {error}" for name, error in broken.items()]
        if outdated := self.scope.outdated():
            self.notes.append(
                f"Reload the definitions: {', '.join(outdated)} changed or is new since they were loaded."
            )
        running = under_way(self.instance, self.now)
        busy, settle = set(running), settings.SETTLE_SECONDS.read()
        for name, contract in contracts.items():
            try:
                with translate_os_errors():
                    found = wanted(self.scope.gate.store, contract, settle, self.now)
            except GateError as error:
                self.notes.append(f"{name} cannot be looked at: {error}")
                continue
            # A run that the contract stopped before it could land is worth another under an edited one.
            terms = fingerprint(contract)
            found = [replace(each, cause=digest([each.cause, terms])) for each in found]
            due = [each for each in found if self._is_due(name, each) and self._is_free(name, each, running)]
            if due or any(each.kind == "settling" for each in found):
                busy.add(name)
            if due and not self._waits(contract, busy):
                yield from self._launch(contract, due)

    def _is_due(self, dataset: str, each: Wanted) -> bool:
        slot = f"{dataset}/{each.partition}"
        if slot not in self.before:
            return each.kind != "settling"
        cause, tries, last, request = self.remembered[slot] = self.before[slot]
        if each.kind == "settling":
            return False
        if each.kind != "unfinished":
            if cause != each.cause[:16]:
                return True
            if self.instance.get_runs_count(dg.RunsFilter(tags={REQUEST_TAG: request, JUDGED_TAG: "true"})):
                return False
        return bool(self.now >= last + min(_FIRST_RETRY * 2 ** min(tries - 1, 10), _LONGEST_RETRY))

    def _is_free(self, dataset: str, each: Wanted, running: dict[str, list[dg.RunRecord]]) -> bool:
        for run in (record.dagster_run for record in running.get(dataset, ())):
            if run.tags.get(_PARTITION_TAG, "") in (each.partition, ""):
                if (note := f"{dataset} waits for the run {run.run_id[:8]}.") not in self.notes:
                    self.notes.append(note)
                return False
        return True

    def _waits(self, contract: Contract, busy: set[str]) -> bool:
        """Whether to let a dataset that this one reads be published first."""
        order = list(self.scope.contracts)
        earlier = order[: order.index(contract.dataset)] if contract.dataset in order else order
        if not (parents := datasets_read(contract) & busy & set(earlier)):
            return False
        since = self.remembered[contract.dataset] = self.before.get(contract.dataset, self.now)
        self.notes.append(f"{contract.name} waits for {', '.join(sorted(parents))}.")
        return bool(self.now - since < _PARENT_PATIENCE)

    def _launch(self, contract: Contract, due: list[Wanted]) -> Iterator[dg.RunRequest]:
        name, loaded = contract.dataset, self.scope.contracts.get(contract.dataset)
        # A dataset's job has the checks of the contract as it was loaded. The bulk job fits any contract.
        edited = loaded is None or fingerprint(loaded) != fingerprint(contract)
        rebuilds = selection.left_behind(self.scope.gate.store, contract) is not None
        in_bulk = edited or rebuilds or len(due) > _MOST_RUNS or (len(due) > 1 and due[0].kind == "inputs")
        for group in [due] if in_bulk else [[each] for each in due]:
            request = f"{name}/{group[0].partition}/{self.now:.3f}"
            for each in group:
                self._remember(f"{name}/{each.partition}", each, request)
            tags = {REQUEST_TAG: request, DATASET_TAG: name, "gate/why": group[0].why}
            if in_bulk:
                config = {"dataset": name, "partitions": [each.partition for each in group if each.partition]}
                yield dg.RunRequest(request, config, tags, f"{self.scope.prefix}_backfill")
            else:
                yield dg.RunRequest(
                    request,
                    tags=tags,
                    job_name=jobs.job_name(name),
                    partition_key=group[0].partition or None,
                    asset_selection=_without_landing(contract),
                )

    def _remember(self, slot: str, each: Wanted, request: str) -> None:
        cause, tries, *_ = self.before.get(slot, (None, 0))
        again = each.kind == "unfinished" or cause == each.cause[:16]
        self.remembered[slot] = [each.cause[:16], tries + 1 if again else 1, self.now, request]


def _without_landing(contract: Contract) -> list[dg.AssetKey] | None:
    """With no source, the raw asset is a user's own, and judging its landing again must not fetch another."""
    if source_type(contract).fetches:
        return None
    return [dg.AssetKey(events.candidate_key(contract)), dg.AssetKey(contract.dataset)]
