"""What Dagster shows of a dataset beside what it should show, and the state of the runs behind it."""

import time
from functools import cached_property

import dagster as dg

from gate_pipeline.contract.modes import mode_of
from gate_pipeline.errors import UsageError
from gate_pipeline.ledger.recent import Decisions, decisions_by_partition
from gate_pipeline.operations.monitoring.status import DatasetStatus, dataset_status, known_contracts
from gate_pipeline.orchestration import event_log, events
from gate_pipeline.orchestration.display.expected import expected_state
from gate_pipeline.orchestration.event_log import Key, Writer
from gate_pipeline.orchestration.failures import JUDGED_TAG
from gate_pipeline.orchestration.partitions import dagster_key, gate_key
from gate_pipeline.orchestration.scope import Dataset, is_live


class Comparison:
    """One reading of both, for all of a dataset's partitions or for one. `writer` writes what follows from it."""

    def __init__(self, dataset: Dataset, writer: Writer, partition: str | None) -> None:
        self.dataset = dataset
        self.writer = writer
        self.instance = writer.instance
        self.partition = partition
        #: False once anything was left to a run in progress, or for lack of time.
        self.complete = True
        self.only = [key] if (key := dagster_key(dataset.contract, partition)) else None
        self._runs: dict[str, dg.RunRecord | None] = {}
        # Dagster is read first. What a run shows in between is then written twice at worst, and never undone.
        definition, targets = dataset.partitions_def, dataset.target_keys.values()
        self.bars = {key: event_log.read_bar(self.instance, key, definition, self.only) for key in dataset.keys}
        self.target_bars = {key: event_log.read_bar(self.instance, key, None, None) for key in targets}
        self.notes = event_log.observations(self.instance, dataset.keys.served, bool(definition), self.only)
        self.expected = expected_state(dataset, _status_on_disk(dataset))

    @cached_property
    def decisions(self) -> dict[str, Decisions]:
        return decisions_by_partition(self.dataset.gate.store.ledger, self.dataset.contract.dataset)

    def is_newer(self, key: Key, metadata: events.Metadata) -> bool:
        """Whether a step showed this after the partition's last decision: it is on its way to the next."""
        if mode_of(self.dataset.contract).by_delivery:
            return False
        decisions = self.decisions.get(gate_key(self.dataset.contract, key))
        return decisions is not None and int(metadata.get(events.LEDGER_EVENT, 0)) >= decisions.last

    def is_planned(self, key: Key) -> bool:
        return any(self.is_under_way(bar.planned.get(key)) for bar in self.bars.values())

    def is_under_way(self, run_id: str | None) -> bool:
        """Whether another run has yet to end. If so, this comparison is not complete."""
        record = self._run(run_id) if run_id != self.writer.run_id else None
        if record is None or not is_live(record, time.time()):
            return False
        self.complete = False
        return True

    def is_own_failure(self, run_id: str | None) -> bool:
        return self.writer.failing and run_id == self.writer.run_id

    def has_failed(self, run_id: str | None) -> bool:
        record = self._run(run_id)
        return self.is_own_failure(run_id) or bool(record and record.dagster_run.is_failure)

    def has_broken(self, run_id: str | None) -> bool:
        """Whether the run failed without an answer from the gate: in an outage, or in a user's own code."""
        record = self._run(run_id)
        return record is not None and self.has_failed(run_id) and JUDGED_TAG not in record.dagster_run.tags

    def still_says_failed(self, asset: dg.AssetKey, key: Key) -> bool:
        """Even after a materialization, a page says "failed" while the last run to plan it has failed."""
        return self.has_failed(event_log.last_planner(self.instance, asset, key))

    def _run(self, run_id: str | None) -> dg.RunRecord | None:
        if run_id and run_id not in self._runs:
            self._runs[run_id] = self.instance.get_run_record_by_id(run_id)
        return self._runs.get(run_id or "")


def _status_on_disk(dataset: Dataset) -> DatasetStatus:
    """The status as `gate status` gives it: under the contract on disk, which need not be the one loaded."""
    name = dataset.contract.dataset
    try:
        contracts, errors = known_contracts(dataset.gate, name)
    except UsageError as error:
        contracts, errors = {}, {name: str(error)}
    return dataset_status(dataset.gate.store, contracts.get(name, dataset.contract), errors.get(name))
