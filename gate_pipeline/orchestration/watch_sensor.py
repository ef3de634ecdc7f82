"""The sensor that keeps Dagster, serving and the teams up to date with the ledger. It launches no run."""

import json
import time
from contextlib import suppress
from typing import Any

import dagster as dg

from gate_pipeline.alerts.send import alerts_lock, send_alerts
from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import GateError, translate_os_errors
from gate_pipeline.files.digests import digest
from gate_pipeline.gate import Gate
from gate_pipeline.ledger.database import LockBusy
from gate_pipeline.operations.inspection import report_of
from gate_pipeline.operations.monitoring.status import DatasetStatus, dataset_status
from gate_pipeline.orchestration import materializations, status_checks
from gate_pipeline.orchestration.ledger_mirror import report_events, rollback_events
from gate_pipeline.orchestration.scope import Scope, active_runs
from gate_pipeline.records.events import Decided
from gate_pipeline.records.upkeep_events import RolledBack
from gate_pipeline.serving.sync import sync
from gate_pipeline.settings import has_alert_routes
from gate_pipeline.store import attempts
from gate_pipeline.store.store import Store

# Dagster ends a tick after a minute. What is left over is done by the next.
_TICK_SECONDS = 20
# Alerts wait for a dataset's runs, so that a backfill is one digest; but not for a run that hangs.
_ALERT_WAIT_SECONDS = 1800

#: One dataset's part of the cursor.
State = dict[str, Any]


def watch(scope: Scope, context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """Sends alerts, keeps the served assets' checks true, shows work done outside Dagster, and finishes
    a publication that was cut short."""
    cursor: dict[str, State] = json.loads(context.cursor or "{}")
    contracts, broken = scope.on_disk()
    busy = active_runs(context.instance, time.time())
    deadline = time.monotonic() + _TICK_SECONDS
    # Longest unseen first, so that every dataset gets its turn.
    for name in sorted([*contracts, *broken], key=lambda name: cursor.get(name, {}).get("seen", 0)):
        if time.monotonic() > deadline:
            break
        state = cursor.setdefault(name, {})
        state["seen"] = time.time()
        contract = contracts.get(name) or scope.contracts.get(name)
        try:
            with translate_os_errors():
                status = _read_and_sync(scope.gate.store, name, contract, str(broken.get(name, "")) or None)
                if contract:
                    _mirror(scope, context.instance, contract, state, deadline)
                _show_checks(
                    context.instance,
                    scope.asset_keys(name).served,
                    status_checks.results(status, scope.gate.store.now()),
                    state,
                )
                if not _hold_alerts(state, name in busy):
                    for line in _send_alerts(scope.gate, name):
                        context.log.info(line)
        except GateError as error:
            context.log.error(f"{name}: {error}")
    return dg.SensorResult(skip_reason="It only watches.", cursor=json.dumps(cursor))


def _hold_alerts(state: State, busy: bool) -> bool:
    if busy and time.time() - state.setdefault("busy", time.time()) < _ALERT_WAIT_SECONDS:
        return True
    state.pop("busy", None)
    return False


def _read_and_sync(store: Store, name: str, contract: Contract | None, error: str | None) -> DatasetStatus:
    """Read the dataset's status, and finish a publication that it shows was cut short."""
    status = dataset_status(store, contract, error) if contract else DatasetStatus(dataset=name, contract_error=error)
    if not status.synced:
        # Its holder may be publishing, or verifying for an hour. A later tick does what is then left.
        with suppress(LockBusy), store.ledger.lock(name, wait=False):
            sync(store, name)
    return status


def _send_alerts(gate: Gate, name: str) -> list[str]:
    """Send the dataset's alerts, unless another process is sending them."""
    if has_alert_routes():
        with suppress(LockBusy), gate.store.ledger.lock(alerts_lock(name), wait=False):
            return send_alerts(gate, name)
    return []


def _show_checks(
    instance: dg.DagsterInstance, asset: dg.AssetKey, results: dict[str, dg.AssetCheckResult], state: State
) -> None:
    # A check counts only for the materialization that it points at, so a new one needs them again.
    shown = materializations.latest(instance, asset, None)
    for check, result in results.items():
        signature = digest([str(result.metadata), result.passed, shown.target.storage_id if shown else 0])[:12]
        if state.get(check) != signature:
            state[check] = signature
            evaluation = dg.AssetCheckEvaluation(
                asset_key=asset,
                check_name=check,
                passed=result.passed,
                metadata=result.metadata,
                description=result.description,
                target_materialization_data=shown.target if shown else None,
            )
            instance.report_runless_asset_event(evaluation)


def _mirror(scope: Scope, instance: dg.DagsterInstance, contract: Contract, state: State, deadline: float) -> None:
    """Show each partition's last decision, unless a run of this instance made it and so showed it already."""
    gate = scope.gate
    name = contract.dataset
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
            report = report_of(gate, attempts.read_evidence(gate.store, name, event.attempt))
            for asset_event in report_events(scope, instance, contract, report):
                instance.report_runless_asset_event(asset_event)
        elif isinstance(event, RolledBack):
            for asset_event in rollback_events(scope, instance, contract, event):
                instance.report_runless_asset_event(asset_event)
        state["event"] = entry.number
