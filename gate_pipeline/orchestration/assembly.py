"""Contracts to Dagster definitions."""

from collections.abc import Mapping

import dagster as dg

from gate_pipeline.contract.catalog import parents_first
from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import ContractError
from gate_pipeline.gate import Gate
from gate_pipeline.orchestration import assets, jobs, standing
from gate_pipeline.orchestration.deliveries import deliveries_sensor
from gate_pipeline.orchestration.operator_jobs import operator_jobs
from gate_pipeline.orchestration.scope import Scope
from gate_pipeline.orchestration.specs import quietly, specs_of
from gate_pipeline.orchestration.watching import watch_sensor
from gate_pipeline.reports.markup import fenced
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
    gate = Gate(contracts, store, ledger)
    loaded, broken = gate.catalog.load()
    with quietly():
        return assemble(Scope(gate, {each.dataset: each for each in parents_first(loaded)}, broken, prefix), automate)


def assemble(scope: Scope, automate: bool, raw: dg.AssetsDefinition | None = None) -> dg.Definitions:
    """`raw` is a user's own asset that delivers the scope's one dataset."""
    parts, parents = [], dict[str, Contract]()
    for name, contract in scope.contracts.items():
        parts.append(_dataset(scope.gate, contract, parents, automate, raw))
        parents[name] = contract
    operators = operator_jobs(scope)
    targets = [*(job for part in parts for job in part.jobs or ()), operators["backfill"]]
    sensors = [deliveries_sensor(scope, targets, automate), watch_sensor(scope, automate)]
    parts += [_broken(name, error) for name, error in scope.broken.items()]
    return dg.Definitions.merge(
        dg.Definitions(), dg.Definitions(jobs=list(operators.values()), sensors=sensors), *parts
    )


def _dataset(
    gate: Gate, contract: Contract, parents: Mapping[str, Contract], automate: bool, raw: dg.AssetsDefinition | None
) -> dg.Definitions:
    steps, specs = assets.Steps(gate, contract), specs_of(contract, parents)
    chain = [
        raw or assets.raw_asset(steps, specs),
        assets.candidate_asset(steps, specs),
        assets.served_asset(steps, specs),
    ]
    return dg.Definitions(
        assets=chain,
        asset_checks=[assets.checks(steps, specs), standing.standing_checks(gate, contract)],
        jobs=[jobs.gate_job(contract.dataset, chain)],
        schedules=[jobs.schedule(contract, automate)] if contract.schedule else [],
    )


def _broken(dataset: str, error: ContractError) -> dg.Definitions:
    """The dataset stays in the graph, so that what depends on it still loads, and says what is wrong."""
    description = f"**BROKEN CONTRACT**: nothing is published until it is mended.\n\n{fenced(str(error))}"
    spec = dg.AssetSpec(dataset, description=description, group_name="broken_contracts", kinds={"broken"})

    @dg.multi_asset(name=dataset, specs=[spec], check_specs=standing.standing_specs(dataset, None))
    def broken():  # type: ignore[no-untyped-def]  # Dagster would hold an annotation to the outputs.
        raise dg.Failure(str(error), allow_retries=False)

    return dg.Definitions(assets=[broken], jobs=[jobs.gate_job(dataset, [broken])])
