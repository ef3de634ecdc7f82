"""Checks on the served asset that say how the whole dataset stands, not how its last run went."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import dagster as dg

from gate_pipeline.common.text import percent
from gate_pipeline.contract.model import Contract
from gate_pipeline.gate import Gate
from gate_pipeline.operations.monitoring.status import DatasetStatus, dataset_status
from gate_pipeline.orchestration.scope import gate_step
from gate_pipeline.reports.markdown import code_block, escape
from gate_pipeline.reports.status import lateness_text, status_text
from gate_pipeline.reports.wording import format_time

CONTRACT_LOADS, NOTHING_BLOCKED, ON_TIME = "contract_loads", "nothing_blocked", "on_time"
_DESCRIPTIONS = {
    CONTRACT_LOADS: "The contract's file is valid. While it is not, nothing of this dataset is published.",
    NOTHING_BLOCKED: "No partition's latest delivery is refused, and nothing served has failed a later audit.",
    ON_TIME: "Everything that is due is served. This fails on absence, even when no run has failed.",
}


def status_specs(asset: dg.AssetKey, contract: Contract | None) -> list[dg.AssetCheckSpec]:
    names = [CONTRACT_LOADS, NOTHING_BLOCKED] if contract else [CONTRACT_LOADS]
    if contract and contract.freshness:
        names.append(ON_TIME)
    return [dg.AssetCheckSpec(name, asset=asset, description=_DESCRIPTIONS[name]) for name in names]


def definition(gate: Gate, contract: Contract, asset: dg.AssetKey) -> dg.AssetChecksDefinition:
    """The status checks, which run after each publication. In between, the watch sensor keeps them true."""
    specs = status_specs(asset, contract)

    @dg.multi_asset_check(name=f"{contract.dataset}__standing", specs=specs, can_subset=True)
    def standing(context: dg.AssetCheckExecutionContext) -> Iterator[Any]:
        with gate_step(context):
            checks = results(dataset_status(gate.store, contract), gate.store.now())
        for key in context.selected_asset_check_keys:
            yield checks.get(key.name) or _result(key.name, True, "A draft promises no time.", {})

    return standing


def _result(name: str, passed: bool, description: str, metadata: dict[str, Any]) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(check_name=name, passed=passed, description=description, metadata=metadata)


def results(status: DatasetStatus, now: datetime) -> dict[str, dg.AssetCheckResult]:
    """The checks' results by name. Their metadata changes only when the status does."""
    checks = [_result(CONTRACT_LOADS, True, "It loads.", {})]
    if error := status.contract_error:
        checks = [_result(CONTRACT_LOADS, False, code_block(error), {"error": error})]
    if status.lifecycle:
        refusals = [*status.blocked, *status.failing]
        owners = sorted({rule.owner for refusal in refusals for rule in refusal.rules})
        metadata: dict[str, Any] = {"blocked": len(refusals), "lifecycle": status.lifecycle}
        text = "Nothing is blocked."
        if refusals:
            text = code_block(f"As of {format_time(now)}:\n{status_text(status, now, everything=False)}")
            attempts = ", ".join(f"{refusal.partition or ''} {refusal.attempt}".strip() for refusal in refusals[-20:])
            metadata |= {"owners": ", ".join(owners), "attempts": attempts}
        checks.append(_result(NOTHING_BLOCKED, not refusals, text, metadata))
    if timeliness := status.timeliness:
        breaches = timeliness.breaches
        text = f"Late as of {format_time(now)}: {lateness_text(timeliness, now)}." if breaches else "Nothing is late."
        if timeliness.attainment is not None:
            target = f" (target {percent(timeliness.target)})" if timeliness.target is not None else ""
            text += f" On time: {percent(timeliness.attainment)}{target}."
        checks.append(_result(ON_TIME, not breaches, escape(text), {"late": len(breaches)}))
    return {check.check_name or "": check for check in checks}
