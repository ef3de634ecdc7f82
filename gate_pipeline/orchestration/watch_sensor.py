"""The sensor that keeps Dagster, serving and the teams up to date with the ledger. It launches no run."""

import json
import time
from typing import Any

import dagster as dg

from gate_pipeline import settings
from gate_pipeline.alerts.send import send_alerts
from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import GateError, translate_os_errors
from gate_pipeline.files.digests import digest
from gate_pipeline.operations.inspection import report_of
from gate_pipeline.operations.monitoring.status import DatasetStatus, dataset_status
from gate_pipeline.orchestration import materializations, status_checks
from gate_pipeline.orchestration.broken import asset_name
from gate_pipeline.orchestration.mirroring import mirrored, rolled_back
from gate_pipeline.orchestration.scope import Scope, under_way
from gate_pipeline.records.events import Decided
from gate_pipeline.records.upkeep_events import RolledBack
from gate_pipeline.serving.sync import sync
from gate_pipeline.store import attempts

# Dagster ends a tick after a minute. What is left over is done by the next.
_BUDGET = 20
# Alerts wait for a dataset's runs, so that a backfill is one digest; but not for a run that hangs.
_ALERT_PATIENCE = 1800


def watch_sensor(scope: Scope, running: bool) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"{scope.prefix}_watch",
        minimum_interval_seconds=settings.SENSOR_SECONDS.read(),
        default_status=dg.DefaultSensorStatus.RUNNING if running else dg.DefaultSensorStatus.STOPPED,
        description="Sends alerts, keeps the served assets' checks true, shows work done outside Dagster, and finishes "
        "a publication that was cut short.",
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        cursor: dict[str, dict[str, Any]] = json.loads(context.cursor or "{}")
        contracts, broken = scope.on_disk()
        busy, deadline = under_way(context.instance, time.time()), time.monotonic() + _BUDGET
        # Longest unseen first, so that every dataset gets its turn.
        for name in sorted([*contracts, *broken], key=lambda name: cursor.get(name, {}).get("seen", 0)):
            if time.monotonic() > deadline:
                break
            state = cursor.setdefault(name, {})
            state["seen"] = time.time()
            contract, error = contracts.get(name) or scope.contracts.get(name), broken.get(name)
            try:
                with translate_os_errors():
                    _watch(scope, context, name, contract, str(error or "") or None, state, deadline)
                    if not _held(state, name in busy):
                        for line in send_alerts(scope.gate, name):
                            context.log.info(line)
            except GateError as fault:
                context.log.error(f"{name}: {fault}")
        return dg.SensorResult(skip_reason="It only watches.", cursor=json.dumps(cursor))

    return sensor


def _held(state: dict[str, Any], busy: bool) -> bool:
    if busy and time.time() - state.setdefault("busy", time.time()) < _ALERT_PATIENCE:
        return True
    state.pop("busy", None)
    return False


def _watch(
    scope: Scope,
    context: dg.SensorEvaluationContext,
    name: str,
    contract: Contract | None,
    error: str | None,
    state: dict[str, Any],
    deadline: float,
) -> None:
    store, instance = scope.gate.store, context.instance
    status = dataset_status(store, contract, error) if contract else DatasetStatus(dataset=name, contract_error=error)
    if not status.synced:
        sync(store, name)
    if contract:
        _mirror(scope, instance, contract, state, deadline)
    # A check counts only for the materialization that it points at, so a new one needs them again.
    shown = materializations.latest(instance, name, None)
    for check, result in status_checks.results(status, store.now()).items():
        told = digest([str(result.metadata), result.passed, shown.target.storage_id if shown else 0])[:12]
        if state.get(check) != told:
            state[check] = told
            instance.report_runless_asset_event(
                dg.AssetCheckEvaluation(
                    asset_key=dg.AssetKey(asset_name(name)),
                    check_name=check,
                    passed=result.passed,
                    metadata=result.metadata,
                    description=result.description,
                    target_materialization_data=shown.target if shown else None,
                )
            )


def _mirror(
    scope: Scope, instance: dg.DagsterInstance, contract: Contract, state: dict[str, Any], deadline: float
) -> None:
    """Show each partition's last decision, unless a run of this instance made it and so showed it already."""
    gate, name = scope.gate, contract.dataset
    for entry in gate.store.ledger.history(name, after=state.get("event", 0)):
        if time.monotonic() > deadline:
            return
        event = entry.event
        if (
            type(event) is Decided
            and not (event.run and instance.has_run(event.run))
            and event == gate.store.ledger.last(name, Decided, partition=event.partition)
        ):
            state["event"] = entry.number  # Damaged evidence is reported once, and holds up nothing after it.
            for each in mirrored(
                gate, instance, contract, report_of(gate, attempts.read_evidence(gate.store, name, event.attempt))
            ):
                instance.report_runless_asset_event(each)
        elif isinstance(event, RolledBack):
            for each in rolled_back(gate, instance, contract, event):
                instance.report_runless_asset_event(each)
        state["event"] = entry.number
