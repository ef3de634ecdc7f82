"""Contracts to Dagster definitions."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import dagster as dg

from gate_pipeline import settings
from gate_pipeline.catalog.folder import in_dependency_order, problem_at
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.rules import datasets_read
from gate_pipeline.errors import ContractError, UsageError
from gate_pipeline.gate import Gate
from gate_pipeline.orchestration import assets, jobs, schedules, status_checks
from gate_pipeline.orchestration.delivery_sensor import deliveries
from gate_pipeline.orchestration.failures import final_failure
from gate_pipeline.orchestration.keys import asset_name
from gate_pipeline.orchestration.operator_jobs import operator_jobs
from gate_pipeline.orchestration.scope import Scope
from gate_pipeline.orchestration.specs import Specs, ignore_preview_warnings, specs_of
from gate_pipeline.orchestration.watch_sensor import watch
from gate_pipeline.reports.markdown import code_block
from gate_pipeline.settings import PathLike


def build_definitions(
    contracts: PathLike | None = None,
    store: PathLike | None = None,
    ledger: PathLike | None = None,
    *,
    prefix: str = "gate",
    automate: bool = True,
) -> dg.Definitions:
    """The assets, checks, jobs, schedules and sensors for a folder of contracts, or for one file.

    `prefix` starts the names of the sensors and operator jobs; two sets in one code location need different
    ones. With `automate=False` the schedules and sensors wait to be started in the UI.
    """
    return definitions_of(Gate(contracts, store, ledger), prefix, automate)


def definitions_of(gate: Gate, prefix: str, automate: bool, dataset: str | None = None) -> dg.Definitions:
    """The definitions of every contract, or of one dataset and those that it reads."""
    loaded, broken = (_with_parents(gate, dataset), {}) if dataset else gate.catalog.load()
    contracts = {contract.dataset: contract for contract in in_dependency_order(loaded)}
    return assemble(Scope(gate, contracts, broken, prefix, automate))


def _with_parents(gate: Gate, dataset: str) -> dict[str, Contract]:
    contracts = {dataset: gate.contract(dataset)}
    pending = [dataset]
    while pending:
        for name in datasets_read(contracts[pending.pop()]) - contracts.keys():
            with suppress(UsageError):  # As in the full definitions, a parent that does not load is not linked.
                contracts[name] = gate.contract(name)
                pending.append(name)
    return contracts


@ignore_preview_warnings()
def assemble(scope: Scope, raw: dg.AssetsDefinition | None = None) -> dg.Definitions:
    """The definitions of a scope. `raw` is a user's own asset that delivers the scope's one dataset."""
    parts = []
    usable: dict[str, Contract] = {}
    broken = dict(scope.broken)
    for name, contract in scope.contracts.items():
        try:
            parts.append(_for_dataset(scope, contract, specs_of(contract, usable, scope.asset_keys), raw))
            usable[name] = contract
        except dg.DagsterInvalidDefinitionError as error:
            broken[name] = ContractError([problem_at(contract, (), f"Dagster cannot use this contract: {error}")])
    rejected = {name: contract for name, contract in scope.contracts.items() if name not in usable}
    scope = replace(scope, contracts=usable, broken=broken, rejected=rejected)
    operators = operator_jobs(scope)
    targets = [*(job for part in parts for job in part.jobs or ()), operators["backfill"]]
    sensors = [_sensor(scope, deliveries, targets), _sensor(scope, watch)]
    parts += [_for_broken_contract(name, error) for name, error in scope.broken.items()]
    gc_schedule = schedules.gc_schedule(operators["gc"], scope.automate)
    shared = dg.Definitions(jobs=list(operators.values()), sensors=sensors, schedules=[gc_schedule])
    return dg.Definitions.merge(dg.Definitions(), shared, *parts)


def _for_dataset(scope: Scope, contract: Contract, specs: Specs, raw: dg.AssetsDefinition | None) -> dg.Definitions:
    keys = scope.asset_keys(contract.dataset)
    steps = assets.Steps(scope.gate, contract, keys)
    raw = raw or assets.raw_asset(steps, specs)
    chain = [raw, assets.candidate_asset(steps, specs), assets.served_asset(steps, specs)]
    return dg.Definitions(
        assets=chain,
        asset_checks=[assets.audit_checks(steps, specs), status_checks.definition(scope.gate, contract, keys.served)],
        jobs=[jobs.gate_job(contract.dataset, chain)],
        schedules=[schedules.dataset_schedule(contract, scope.automate)] if contract.schedule else [],
    )


def _sensor(scope: Scope, evaluate: Callable[..., Any], targets: list[Any] | None = None) -> dg.SensorDefinition:
    """A sensor named for the function and described by its docstring."""
    return dg.SensorDefinition(
        f"{scope.prefix}_{evaluate.__name__}",
        evaluation_fn=lambda context: evaluate(scope, context),
        description=inspect.getdoc(evaluate),
        jobs=targets,
        minimum_interval_seconds=settings.SENSOR_SECONDS.read(),
        default_status=dg.DefaultSensorStatus.RUNNING if scope.automate else dg.DefaultSensorStatus.STOPPED,
    )


def _for_broken_contract(dataset: str, error: ContractError) -> dg.Definitions:
    """A placeholder asset that says what is wrong, so that whatever depends on the dataset still loads."""
    name = asset_name(dataset)
    description = f"**BROKEN CONTRACT**: nothing is published until it is fixed.\n\n{code_block(str(error))}"
    # The output is not named for the asset, as Dagster refuses words such as `input` there.
    out = dg.AssetOut(key=name, description=description, group_name="broken_contracts", kinds={"broken"})

    @dg.multi_asset(
        name=f"{name}__broken", outs={"served": out}, check_specs=status_checks.status_specs(dg.AssetKey(name), None)
    )
    def broken(context: dg.AssetExecutionContext):  # type: ignore[no-untyped-def]  # Dagster would hold an annotation to the outputs.
        raise final_failure(context, str(error))

    return dg.Definitions(assets=[broken], jobs=[jobs.gate_job(name, [broken])])
