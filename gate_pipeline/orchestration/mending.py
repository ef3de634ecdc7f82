"""Compares what Dagster shows of a dataset with what `screen.py` says that it should, and writes the difference.

It remembers nothing, so it can be cut short or repeated. It materializes only what has really changed.
"""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from functools import cached_property
from typing import Any

import dagster as dg

from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import key_order
from gate_pipeline.errors import GateError, UsageError, translate_os_errors
from gate_pipeline.files.digests import digest
from gate_pipeline.ledger.database import LockBusy
from gate_pipeline.ledger.recent import Decisions, decisions_by_partition
from gate_pipeline.operations.monitoring.status import DatasetStatus, dataset_status, known_contracts
from gate_pipeline.operations.monitoring.targets import TargetStatus
from gate_pipeline.orchestration import event_log, events, status_checks
from gate_pipeline.orchestration.event_log import Key, Writer
from gate_pipeline.orchestration.failures import JUDGED_TAG
from gate_pipeline.orchestration.partitions import dagster_key, gate_key
from gate_pipeline.orchestration.scope import DATASET_TAG, is_live
from gate_pipeline.orchestration.screen import Dataset, ExpectedPartition, expected_screen
from gate_pipeline.orchestration.target_assets import target_metadata, target_version
from gate_pipeline.records.events import Built, Decided, Landed
from gate_pipeline.records.report import Report
from gate_pipeline.reports.markdown import escape
from gate_pipeline.reports.wording import subject

#: Marks an observation as a note of the gate's, and says of which state.
_STAMP_TAG = "gate/state"
_MISSING = "missing"
_ENDED = "no longer"


def mend_if_moved(
    dataset: Dataset, instance: dg.DagsterInstance, status: DatasetStatus, agreed: str | None, deadline: float
) -> str | None:
    """Mend a dataset, unless neither it nor Dagster has moved since they agreed. Returns `agreed` for the next call."""
    name = dataset.contract.dataset
    checks = [*_standing_keys(dataset), dg.AssetCheckKey(dataset.keys.candidate, events.SUMMARY)]
    shown = event_log.position(instance, [*dataset.keys, *dataset.target_keys.values()], checks)
    facts = status.model_dump_json(exclude={"timeliness": {"attainment"}})
    position = digest([dataset.gate.store.ledger.head(name), facts, shown])[:16]
    if position == agreed:
        return agreed
    with suppress(LockBusy), dataset.gate.store.ledger.lock(_lock(name), wait=False):
        mender = _Mender(dataset, _writer(dataset, instance), None, deadline)
        mender.mend(with_checks=True)
        if mender.complete and not mender.writer.written:
            return position
    return None


def mend_from_step(dataset: Dataset, context: dg.OpExecutionContext, partition: str | None, failing: bool) -> None:
    """Mend one partition, or with None all, as the last act of a step. What it cannot do is left to the sensor."""
    writer = _writer(dataset, context.instance)
    writer.run_id = context.run.run_id
    writer.step = context.get_step_execution_context().step.key
    writer.failing = failing
    try:
        with translate_os_errors(), dataset.gate.store.ledger.lock(_lock(dataset.contract.dataset)):
            # After a partition's publication, the standing checks are a step of their own.
            _Mender(dataset, writer, partition, math.inf).mend(with_checks=failing or partition is None)
    except GateError as error:
        context.log.warning(f"The assets may not show this yet: {dataset.hints.text(str(error))}")


def mend_stand_in(instance: dg.DagsterInstance, asset: dg.AssetKey, status: DatasetStatus) -> None:
    """Mend the one check of the asset that stands in for a broken contract."""
    results = {status_checks.CONTRACT_LOADS: status_checks.contract_loads(status)}
    for evaluation in _outdated_checks(instance, asset, results):
        instance.report_runless_asset_event(evaluation)


def missing_observations(dataset: Dataset, report: Report) -> Iterator[dg.AssetObservation]:
    """That a run found nothing to land. Only that run knows: the ledger has no event for it."""
    report = dataset.hints.report(report)
    metadata = {"outcome": f"nothing was delivered: {report.reason}"}
    description = escape(f"Nothing was delivered: {report.reason}. Next: {report.next_step}.")
    partition = dagster_key(dataset.contract, report.partition)
    if partition or not dataset.contract.partition:
        yield dg.AssetObservation(dataset.keys.raw, description, metadata, partition)
        yield dg.AssetObservation(dataset.keys.served, description, metadata, partition, {_STAMP_TAG: _MISSING})


def _lock(dataset: str) -> str:
    return f".screen.{dataset}"


def _writer(dataset: Dataset, instance: dg.DagsterInstance) -> Writer:
    tags = {DATASET_TAG: dataset.contract.dataset, JUDGED_TAG: "true"}
    return Writer(instance, f"{dataset.hints.prefix}_watch", tags)


def _standing_keys(dataset: Dataset) -> list[dg.AssetCheckKey]:
    return [spec.key for spec in status_checks.status_specs(dataset.keys.served, dataset.contract)]


def _outdated_checks(
    instance: dg.DagsterInstance, asset: dg.AssetKey, results: Mapping[str, dg.AssetCheckResult]
) -> Iterator[dg.AssetCheckEvaluation]:
    """The evaluations of those standing checks that show something else."""
    executions = event_log.latest_executions(instance, [dg.AssetCheckKey(asset, name) for name in results])
    latest = event_log.latest(instance, asset, None)
    target = latest.target if latest else None
    for name, result in results.items():
        shown = executions[name].evaluation if name in executions else None
        if shown and (shown.passed, shown.description) == (result.passed, result.description):
            # A result counts only for the materialization that it points at, so a new one needs it again.
            pointed_at = shown.target_materialization_data
            if target is None or (pointed_at and pointed_at.storage_id == target.storage_id):
                continue
        yield dg.AssetCheckEvaluation(
            asset_key=asset,
            check_name=name,
            passed=result.passed,
            metadata=result.metadata,
            description=result.description,
            severity=result.severity,
            target_materialization_data=target,
        )


class _Mender:
    """One comparison of a dataset's partitions, or of one of them, and the writing that follows from it."""

    def __init__(self, dataset: Dataset, writer: Writer, partition: str | None, deadline: float) -> None:
        self.dataset = dataset
        self.writer = writer
        self.partition = partition
        self.deadline = deadline
        #: False once anything was left to a run in progress, or for lack of time.
        self.complete = True
        self.instance = writer.instance
        self.keys = dataset.keys
        self.definition = dataset.partitions_def
        self.only = [key] if (key := dagster_key(dataset.contract, partition)) else None
        self._runs: dict[str, dg.RunRecord | None] = {}
        # Dagster is read first. What a run shows in between is then written twice at worst, and never undone.
        self.bars = {key: event_log.read_bar(self.instance, key, self.definition, self.only) for key in self.keys}
        targets = dataset.target_keys.values()
        self.target_bars = {key: event_log.read_bar(self.instance, key, None, None) for key in targets}
        self.notes = event_log.observations(self.instance, self.keys.served, bool(self.definition), self.only)
        self.screen = expected_screen(dataset, self._status())

    def _status(self) -> DatasetStatus:
        """The status as `gate status` gives it: under the contract on disk, which need not be the one loaded."""
        gate, name = self.dataset.gate, self.dataset.contract.dataset
        try:
            contracts, errors = known_contracts(gate, name)
        except UsageError as error:
            contracts, errors = {}, {name: str(error)}
        return dataset_status(gate.store, contracts.get(name, self.dataset.contract), errors.get(name))

    def mend(self, with_checks: bool) -> None:
        with closing(self.writer):
            self._mend(with_checks)

    def _mend(self, with_checks: bool) -> None:
        partitions = self._partitions()
        for key, expected in self._in_time(partitions):
            self._mend_partition(key, expected)
        self._mend_table()
        for target in self.screen.status.targets:
            self._mend_target(target)
        if with_checks:
            self._mend_standing_checks()
        # Last, because a result for each rule of each partition takes longer than all the rest.
        summary = dg.AssetCheckKey(self.keys.candidate, events.SUMMARY)
        verdicts = event_log.verdicts(self.instance, summary, self.only)
        # A check's page opens on its latest result, which should be the one to act on.
        order = sorted(partitions, key=lambda key: (partitions[key].refusal is not None, self._order(key)))
        for key, expected in self._in_time({key: partitions[key] for key in order}):
            self._mend_rules(key, expected, verdicts.get(key))

    def _partitions(self) -> dict[Key, ExpectedPartition]:
        """The partitions that the ledger or Dagster knows and that no run is at, the eventful first."""
        contract = self.dataset.contract
        expected = {dagster_key(contract, key): partition for key, partition in self.screen.partitions.items()}
        for bar in self.bars.values():
            for key in (*bar.red, *bar.planned):
                expected.setdefault(key, ExpectedPartition())
        if self.partition is not None:
            key = dagster_key(contract, self.partition)
            expected = {key: expected.get(key, ExpectedPartition())}
        # A contract's start may have moved past what the ledger holds.
        known = self.definition.filter_valid_partition_keys(set(filter(None, expected))) if self.definition else {None}
        free = [key for key in expected if key in known and not self._is_planned(key)]
        return {
            key: expected[key] for key in sorted(free, key=lambda key: (not expected[key].eventful, self._order(key)))
        }

    def _order(self, key: Key) -> Any:
        return key_order(gate_key(self.dataset.contract, key))

    def _in_time(self, partitions: dict[Key, ExpectedPartition]) -> Iterator[tuple[Key, ExpectedPartition]]:
        """The partitions until time is up. Each call may write something first, so that every tick gains ground."""
        written = self.writer.written
        for item in partitions.items():
            if self.writer.written > written and time.monotonic() > self.deadline:
                self.complete = False
                return
            yield item

    def _is_planned(self, key: Key) -> bool:
        return any(self._is_under_way(bar.planned.get(key)) for bar in self.bars.values())

    def _is_under_way(self, run_id: str | None) -> bool:
        """Whether another run has yet to end. If so, this comparison is not complete."""
        record = self._run(run_id) if run_id != self.writer.run_id else None
        if record is None or not is_live(record, time.time()):
            return False
        self.complete = False
        return True

    def _run(self, run_id: str | None) -> dg.RunRecord | None:
        if run_id and run_id not in self._runs:
            self._runs[run_id] = self.instance.get_run_record_by_id(run_id)
        return self._runs.get(run_id or "")

    def _has_failed(self, run_id: str | None) -> bool:
        record = self._run(run_id)
        return self._is_own_failure(run_id) or bool(record and record.dagster_run.is_failure)

    def _has_broken(self, run_id: str | None) -> bool:
        """Whether the run failed without an answer from the gate: in an outage, or in a user's own code."""
        record = self._run(run_id)
        return record is not None and self._has_failed(run_id) and JUDGED_TAG not in record.dagster_run.tags

    def _mend_partition(self, key: Key, expected: ExpectedPartition) -> None:
        # A partition's own run has materialized what it made. If it is refused, it must not seem to have published.
        news = list(self._materializations(key, expected)) if self.partition is None else []
        if news and self._has_moved(key, expected):
            self.complete = False
            return
        for event in news:
            self.writer.materialize(event)
        renewed = {event.asset_key for event in news}
        note = self.notes.get(key)
        stamp = note.tags.get(_STAMP_TAG) if note else None
        # What Dagster shows as published, or as anything else by an earlier note, must be contradicted.
        contradicts = stamp is not None or (expected.served is None and key in self.bars[self.keys.served].versions)
        if stamp == _MISSING and expected.landed is None:
            contradicts = False
        if (expected.eventful or contradicts) and stamp != expected.stamp:
            self._observe(key, expected)
        for asset in self.keys:
            if asset == self.keys.served and expected.red:
                same_cause = stamp is not None and stamp.startswith(expected.cause)
                self._make_red(key, expected, asset in renewed, same_cause)
            else:
                self._clear_red(asset, key, asset in renewed)

    def _has_moved(self, key: Key, expected: ExpectedPartition) -> bool:
        """Whether a run or a command has come to the partition since it was read, which a long range makes likely."""
        if self._is_under_way(event_log.last_planner(self.instance, self.keys.served, key)):
            return True
        if mode_of(self.dataset.contract).by_delivery:
            return False  # A busy feed has always moved. Only mending shows it, so nothing newer can be undone.
        ledger, name = self.dataset.gate.store.ledger, self.dataset.contract.dataset
        partition = gate_key(self.dataset.contract, key)
        pointer = ledger.pointer(name, partition)
        return ledger.last(name, Landed, partition=partition) != expected.landed or (
            pointer if pointer and pointer.generation else None
        ) != (expected.served and expected.served.newest)

    def _materializations(self, key: Key, expected: ExpectedPartition) -> Iterator[dg.AssetMaterialization]:
        gate, contract, keys = self.dataset.gate, self.dataset.contract, self.keys

        def event(asset: dg.AssetKey, version: str, metadata: events.Metadata) -> dg.AssetMaterialization:
            return dg.AssetMaterialization(asset, None, metadata, key, {event_log.VERSION_TAG: version})

        if landed := expected.landed:
            version = events.landed_version(landed)
            if not self._shows(keys.raw, key, version, events.landing_identity(landed)):
                yield event(keys.raw, version, events.landed_metadata(landed))
        if decided := expected.decided:
            version = decided.generation
            if not self._shows(keys.candidate, key, version, {"generation": version}):
                built = gate.store.ledger.last(contract.dataset, Built, subject=version)
                assert built
                yield event(keys.candidate, version, events.built_metadata(built))
        if expected.served:
            version, pointer = expected.served_version, expected.served.newest
            # The newest delivery does not tell which others have left.
            identity = None if expected.is_appended else {"generation": pointer.generation, "release": pointer.release}
            if not self._shows(keys.served, key, version, identity):
                yield event(keys.served, version, self.screen.served_metadata(expected, expected.how_served))

    def _shows(self, asset: dg.AssetKey, key: Key, version: str, identity: events.Metadata | None) -> bool:
        """Whether the partition's latest materialization is this one, or a run's from after the last decision."""
        if self.bars[asset].versions.get(key) == version:
            return True
        # Read anew: a run may have shown it meanwhile, and an earlier version gave other data versions.
        shown = event_log.latest(self.instance, asset, key)
        if shown is None or identity is None:
            return False
        return identity.items() <= shown.metadata.items() or self._is_newer(key, shown.metadata)

    def _is_newer(self, key: Key, metadata: events.Metadata) -> bool:
        """Whether a step showed this after the partition's last decision: it is on its way to the next."""
        if mode_of(self.dataset.contract).by_delivery:
            return False
        decisions = self._decisions.get(gate_key(self.dataset.contract, key))
        return decisions is not None and int(metadata.get(events.LEDGER_EVENT, 0)) >= decisions.last

    @cached_property
    def _decisions(self) -> dict[str, Decisions]:
        return decisions_by_partition(self.dataset.gate.store.ledger, self.dataset.contract.dataset)

    def _observe(self, key: Key, expected: ExpectedPartition) -> None:
        description, metadata = self.screen.note(expected)
        # A partition's page merges its observations, so what an earlier one said stands until it is taken back.
        note = self.notes.get(key)
        earlier = event_log.values(note) if note and _STAMP_TAG in note.tags else {}
        metadata |= {label: _ENDED for label in earlier if label not in metadata and earlier[label] != _ENDED}
        self.writer.observe(
            dg.AssetObservation(self.keys.served, description, metadata, key, {_STAMP_TAG: expected.stamp})
        )

    def _make_red(self, key: Key, expected: ExpectedPartition, renewed: bool, same_cause: bool) -> None:
        """Another cause replaces the failed run. Where nothing was served, the partition's page links only to that."""
        bar = self.bars[self.keys.served]
        if not renewed and (self._is_own_failure(bar.planned.get(key)) or (key in bar.red and same_cause)):
            return
        about = subject(self.dataset.contract.name, gate_key(self.dataset.contract, key))
        _, facts = self.screen.note(expected)
        lines = [f"  {label}: {text}" for label, text in facts.items() if isinstance(text, str)]
        self.writer.turn_red(self.keys.served, key, "\n".join([about, *lines]), apart=renewed)

    def _clear_red(self, asset: dg.AssetKey, key: Key, renewed: bool) -> None:
        bar = self.bars[asset]
        planner = bar.planned.get(key)
        if renewed:
            # A page says "failed" while the last run to plan it has failed and is not its latest materialization's.
            stale = self._has_failed(event_log.last_planner(self.instance, asset, key))
        else:
            red = key in bar.red or self._is_own_failure(planner)
            # The ledger knows nothing of a run that broke. The red of the steps that it broke in is its only trace.
            stale = red and (asset == self.keys.served or not self._has_broken(planner))
        if stale:
            self.writer.clear_red(asset, key)

    def _is_own_failure(self, run_id: str | None) -> bool:
        return self.writer.failing and run_id == self.writer.run_id

    def _mend_table(self) -> None:
        """Dagster takes the table's row count from its latest observation."""
        table = self.screen.table
        last = event_log.latest_observation(self.instance, self.keys.served)
        shown = event_log.values(last).get(events.ROW_COUNT) if last else None
        if shown == table[events.ROW_COUNT] or not self.screen.status.release:
            return
        if self.definition:
            self.writer.observe(dg.AssetObservation(self.keys.served, "The counts of the whole table.", table))
        elif not self._is_planned(None):
            self._observe(None, self.screen.partitions.get("", ExpectedPartition()))

    def _mend_target(self, target: TargetStatus) -> None:
        """A target's asset is red exactly while its server is not known to show the last release."""
        if (asset := self.dataset.target_keys.get(target.label)) is None:
            return  # It was added since the definitions were loaded.
        bar = self.target_bars[asset]
        planner = bar.planned.get(None)
        is_next_step = planner == self.writer.run_id and not self.writer.failing
        if is_next_step or self._is_under_way(planner):
            return
        if target.behind and not target.problem and self._is_being_synced():
            self.complete = False
            return
        metadata = target_metadata(target, self.screen.status.release)
        metadata["state"] = self.dataset.hints.text(metadata["state"])
        is_red = None in bar.red or self._is_own_failure(planner)
        version = "" if target.behind else target_version(self.dataset, target)
        if version and version != bar.versions.get(None):
            tags = {event_log.VERSION_TAG: version}
            self.writer.materialize(dg.AssetMaterialization(asset, None, metadata, None, tags))
            is_red = self._has_failed(event_log.last_planner(self.instance, asset, None))
        elif event_log.latest_values(self.instance, asset).get("state") != metadata["state"]:
            self.writer.observe(dg.AssetObservation(asset, metadata=metadata))
        if target.behind and not is_red:
            self.writer.turn_red(asset, None, f"{target.label} is {metadata['state']}")
        elif is_red and not target.behind:
            self.writer.clear_red(asset, None)

    def _is_being_synced(self) -> bool:
        """Whether a release may be on its way to the targets, which is no failure."""
        with suppress(LockBusy), self.dataset.gate.store.ledger.lock(self.dataset.contract.dataset, wait=False):
            return not self.screen.status.synced
        return True

    def _mend_standing_checks(self) -> None:
        keys = _standing_keys(self.dataset)
        executions = event_log.latest_executions(self.instance, keys)
        due = {name for name, each in executions.items() if not each.evaluation and self._is_under_way(each.run_id)}
        results = {key.name: self.screen.checks[key.name] for key in keys if key.name not in due}
        for evaluation in _outdated_checks(self.instance, self.keys.served, results):
            self.writer.evaluate(evaluation)

    def _mend_rules(self, key: Key, expected: ExpectedPartition, verdict: event_log.Verdict | None) -> None:
        """Show the candidate's checks as they were last decided."""
        contract, candidate, decided = self.dataset.contract, self.keys.candidate, expected.decided
        if verdict and verdict.passed is None and self._is_under_way(verdict.run_id):
            return
        if decided is None:
            if (
                verdict
                and verdict.passed is None
                and self._has_failed(verdict.run_id)
                and not self._has_broken(verdict.run_id)
            ):
                names = [events.SUMMARY, *events.check_names(contract).values()]
                self.writer.skip([dg.AssetCheckKey(candidate, name) for name in names], self.definition, key)
            return
        if verdict and verdict.passed is not None and self._shows_rules(key, decided, verdict):
            return
        shown = event_log.latest(self.instance, candidate, key)
        if (
            shown
            and shown.metadata.get("generation") == decided.generation
            and (report := self.dataset.report(decided))
        ):
            head = self._decisions[decided.partition].last - 1
            for evaluation in events.evaluations(
                contract, candidate, report, shown.target, self.dataset.hints, blocking=False, head=head, partition=key
            ):
                self.writer.evaluate(evaluation)

    def _shows_rules(self, key: Key, decided: Decided, verdict: event_log.Verdict) -> bool:
        passed = decided.outcome in ("published", "unchanged", "passed")
        if verdict.current and verdict.passed == passed and self._decisions[decided.partition].count == 1:
            return True
        summary = dg.AssetCheckKey(self.keys.candidate, events.SUMMARY)
        execution = event_log.latest_executions(self.instance, [summary], key).get(events.SUMMARY)
        if execution is None or execution.evaluation is None or not verdict.current:
            return False
        metadata = event_log.values(execution.evaluation)
        return (metadata.get("attempt"), verdict.passed) == (decided.attempt, passed) or self._is_newer(key, metadata)
