"""Contracts to Dagster definitions."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import dagster as dg

from gate_pipeline.catalog.folder import parents_first, problem_at
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.rules import datasets_read
from gate_pipeline.errors import ContractError, UsageError
from gate_pipeline.gate import Gate
from gate_pipeline.orchestration import assets, jobs, status_checks, upkeep_jobs
from gate_pipeline.orchestration.broken import stand_in
from gate_pipeline.orchestration.delivery_sensor import deliveries_sensor
from gate_pipeline.orchestration.operator_jobs import operator_jobs
from gate_pipeline.orchestration.scope import Scope
from gate_pipeline.orchestration.specs import quietly, specs_of
from gate_pipeline.orchestration.watch_sensor import watch_sensor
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
    """Of every contract, or of one dataset and those that it reads."""
    loaded, broken = (_with_parents(gate, dataset), {}) if dataset else gate.catalog.load()
    with quietly():
        return assemble(Scope(gate, {each.dataset: each for each in parents_first(loaded)}, broken, prefix), automate)


def _with_parents(gate: Gate, dataset: str) -> dict[str, Contract]:
    found, pending = {dataset: gate.contract(dataset)}, [dataset]
    while pending:
        for name in datasets_read(found[pending.pop()]) - found.keys():
            with suppress(UsageError):  # As in the whole, one that does not load is not linked.
                found[name] = gate.contract(name)
                pending.append(name)
    return found


def assemble(scope: Scope, automate: bool, raw: dg.AssetsDefinition | None = None) -> dg.Definitions:
    """`raw` is a user's own asset that delivers the scope's one dataset."""
    parts, parents, broken, unfit = [], dict[str, Contract](), dict(scope.broken), dict[str, Contract]()
    endings = (jobs.job_name(""), "_op", *(f"_{action}" for action in operator_jobs(scope)))
    for name, contract in scope.contracts.items():
        try:
            parts.append(_dataset(scope.gate, contract, parents, automate, raw, endings))
            parents[name] = contract
        except dg.DagsterInvalidDefinitionError as error:
            broken[name] = ContractError([problem_at(contract, (), f"Dagster cannot use this contract: {error}")])
            unfit[name] = contract
    scope = replace(scope, contracts=parents, broken=broken, unfit=unfit)
    operators = operator_jobs(scope)
    targets = [*(job for part in parts for job in part.jobs or ()), operators["backfill"]]
    sensors = [deliveries_sensor(scope, targets, automate), watch_sensor(scope, automate)]
    parts += [stand_in(name, error) for name, error in scope.broken.items()]
    schedules = [upkeep_jobs.gc_schedule(operators["gc"], automate)]
    shared = dg.Definitions(jobs=list(operators.values()), sensors=sensors, schedules=schedules)
    return dg.Definitions.merge(dg.Definitions(), shared, *parts)


def _dataset(
    gate: Gate,
    contract: Contract,
    parents: Mapping[str, Contract],
    automate: bool,
    raw: dg.AssetsDefinition | None,
    job_endings: tuple[str, ...],
) -> dg.Definitions:
    steps, specs = assets.Steps(gate, contract), specs_of(contract, parents)
    chain = [
        raw or assets.raw_asset(steps, specs),
        assets.candidate_asset(steps, specs),
        assets.served_asset(steps, specs, job_endings),
    ]
    return dg.Definitions(
        assets=chain,
        asset_checks=[assets.checks(steps, specs), status_checks.standing_checks(gate, contract)],
        jobs=[jobs.gate_job(contract.dataset, chain)],
        schedules=[jobs.schedule(contract, automate)] if contract.schedule else [],
    )
