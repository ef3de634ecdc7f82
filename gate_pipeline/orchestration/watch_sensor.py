"""The sensor that keeps Dagster, serving and the teams up to date with the ledger. It launches no run."""

import json
import time
from contextlib import suppress
from typing import Any

import dagster as dg

from gate_pipeline.alerts.send import alerts_lock, send_alerts
from gate_pipeline.common.backlog import raise_behind_last
from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import GateError, translate_os_errors
from gate_pipeline.gate import Gate
from gate_pipeline.ledger.database import LockBusy
from gate_pipeline.operations.monitoring.status import DatasetStatus, dataset_status
from gate_pipeline.orchestration.display.checks import refresh_stand_in
from gate_pipeline.orchestration.display.refresh import refresh_if_moved
from gate_pipeline.orchestration.scope import Dataset, Scope
from gate_pipeline.serving.sync import sync
from gate_pipeline.settings import has_alert_routes
from gate_pipeline.store import groups
from gate_pipeline.store.store import Store

# Dagster ends a tick after a minute. What is left over is done by the next.
_TICK_SECONDS = 20
# Alerts wait for a dataset's runs, so that a backfill is one digest; but not for a run that hangs.
_ALERT_WAIT_SECONDS = 1800

#: One dataset's part of the cursor.
State = dict[str, Any]


def watch(scope: Scope, context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """Keeps partitions, row counts and checks in agreement with the ledger, whoever did the work. It also sends
    alerts, and finishes a publication that was cut short."""
    cursor: dict[str, State] = json.loads(context.cursor or "{}")
    contracts, broken = scope.on_disk()
    errors = {name: str(error) for name, error in broken.items()}
    errors |= {name: "its contract was removed" for name in scope.contracts if name not in {*contracts, *broken}}
    busy = scope.active_runs(context.instance, time.time())
    deadline = time.monotonic() + _TICK_SECONDS
    # Longest unseen first, so that every dataset gets its turn.
    for name in sorted([*contracts, *errors], key=lambda name: cursor.get(name, {}).get("seen", 0)):
        if time.monotonic() > deadline:
            break
        state = cursor.setdefault(name, {})
        state["seen"] = time.time()
        contract = contracts.get(name) or scope.contracts.get(name)
        try:
            with translate_os_errors(), raise_behind_last():
                status = _read_and_sync(scope.gate.store, name, contract, errors.get(name))
                for target in (each for each in status.targets if each.problem):
                    context.log.error(f"{name}: {target.label} is BEHIND. {target.problem}")
                state["agreed"] = _show(scope, context.instance, name, status, state.get("agreed"), deadline)
                if not _hold_alerts(state, name in busy):
                    for line in _send_alerts(scope.gate, name):
                        context.log.info(line)
        except GateError as error:
            context.log.error(f"{name}: {error}")
    return dg.SensorResult(skip_reason="It only watches.", cursor=json.dumps(cursor))


def _show(
    scope: Scope, instance: dg.DagsterInstance, name: str, status: DatasetStatus, agreed: str | None, deadline: float
) -> str | None:
    # The assets are those of the contract as it was loaded, whatever is on disk now.
    if contract := scope.contracts.get(name):
        return refresh_if_moved(Dataset.of(scope, contract), instance, status, agreed, deadline)
    refresh_stand_in(instance, scope.asset_keys(name).served, status)
    return None


def _hold_alerts(state: State, busy: bool) -> bool:
    if busy and time.time() - state.setdefault("busy", time.time()) < _ALERT_WAIT_SECONDS:
        return True
    state.pop("busy", None)
    return False


def _read_and_sync(store: Store, name: str, contract: Contract | None, error: str | None) -> DatasetStatus:
    """Read the dataset's status, and finish a publication that it shows was cut short."""
    status = dataset_status(store, contract, error) if contract else DatasetStatus(dataset=name, contract_error=error)
    # A target that has just failed to answer would only hold up the tick.
    if not status.synced or any(target.behind and not target.problem for target in status.targets):
        # Its holder may be publishing, or verifying for an hour. A later tick does what is then left.
        with suppress(LockBusy), groups.locked(store, name, wait=False):
            sync(store, name)
    return status


def _send_alerts(gate: Gate, name: str) -> list[str]:
    """Send the dataset's alerts, unless another process is sending them."""
    if has_alert_routes():
        with suppress(LockBusy), gate.store.ledger.lock(alerts_lock(name), wait=False):
            return send_alerts(gate, name)
    return []
