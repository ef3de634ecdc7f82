"""Refreshes the results of checks: the served asset's, on the whole dataset, and the candidate's, one for each rule."""

from collections.abc import Iterator, Mapping

import dagster as dg

from gate_pipeline.operations.monitoring.status import DatasetStatus
from gate_pipeline.orchestration import event_log, events
from gate_pipeline.orchestration.display import status_checks
from gate_pipeline.orchestration.display.comparison import Comparison
from gate_pipeline.orchestration.event_log import Key
from gate_pipeline.orchestration.scope import Dataset
from gate_pipeline.records.events import Decided


def status_check_keys(dataset: Dataset) -> list[dg.AssetCheckKey]:
    return [spec.key for spec in status_checks.status_specs(dataset.keys.served, dataset.contract)]


def refresh_status_checks(comparison: Comparison) -> None:
    keys = status_check_keys(comparison.dataset)
    executions = event_log.latest_executions(comparison.instance, keys)
    due = {name for name, each in executions.items() if not each.evaluation and comparison.is_under_way(each.run_id)}
    results = {key.name: comparison.expected.checks[key.name] for key in keys if key.name not in due}
    for evaluation in _outdated_checks(comparison.instance, comparison.dataset.keys.served, results):
        comparison.writer.evaluate(evaluation)


def refresh_stand_in(instance: dg.DagsterInstance, asset: dg.AssetKey, status: DatasetStatus) -> None:
    """Refresh the one check of the asset that stands in for a broken contract."""
    results = {status_checks.CONTRACT_LOADS: status_checks.contract_loads(status)}
    for evaluation in _outdated_checks(instance, asset, results):
        instance.report_runless_asset_event(evaluation)


def _outdated_checks(
    instance: dg.DagsterInstance, asset: dg.AssetKey, results: Mapping[str, dg.AssetCheckResult]
) -> Iterator[dg.AssetCheckEvaluation]:
    """The evaluations of those status checks that show something else."""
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


def refresh_rules(comparison: Comparison, key: Key, decided: Decided | None, verdict: event_log.Verdict | None) -> None:
    """Show the candidate's checks as they were last decided. `verdict` is what its summary check shows."""
    dataset, candidate = comparison.dataset, comparison.dataset.keys.candidate
    planner = verdict.run_id if verdict and verdict.passed is None else None
    if comparison.is_under_way(planner):
        return
    if decided is None:
        if comparison.has_failed(planner) and not comparison.has_broken(planner):
            names = [events.SUMMARY, *events.check_names(dataset.contract).values()]
            comparison.writer.skip([dg.AssetCheckKey(candidate, name) for name in names], dataset.partitions_def, key)
        return
    if verdict and verdict.passed is not None and _shows_rules(comparison, key, decided, verdict):
        return
    shown = event_log.latest(comparison.instance, candidate, key)
    if shown and shown.metadata.get("generation") == decided.generation and (report := dataset.report(decided)):
        head = comparison.decisions[decided.partition].last - 1
        for evaluation in events.evaluations(
            dataset.contract, candidate, report, shown.target, dataset.hints, blocking=False, head=head, partition=key
        ):
            comparison.writer.evaluate(evaluation)


def _shows_rules(comparison: Comparison, key: Key, decided: Decided, verdict: event_log.Verdict) -> bool:
    passed = decided.outcome in ("published", "unchanged", "passed")
    if not verdict.current:
        return False
    if verdict.passed == passed and comparison.decisions[decided.partition].count == 1:
        return True
    summary = dg.AssetCheckKey(comparison.dataset.keys.candidate, events.SUMMARY)
    execution = event_log.latest_executions(comparison.instance, [summary], key).get(events.SUMMARY)
    if execution is None or execution.evaluation is None:
        return False
    shown = event_log.values(execution.evaluation)
    return (shown.get("attempt"), verdict.passed) == (decided.attempt, passed) or comparison.is_newer(key, shown)
