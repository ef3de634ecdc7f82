"""Contracts to Dagster definitions."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import dagster as dg

from gate_pipeline import settings
from gate_pipeline.catalog.folder import in_dependency_order, problem_at
from gate_pipeline.contract.model import Contract, dataset_name
from gate_pipeline.contract.rules import datasets_read, inputs_of
from gate_pipeline.errors import ContractError, UsageError
from gate_pipeline.gate import Gate
from gate_pipeline.orchestration import assets, jobs
from gate_pipeline.orchestration.delivery_sensor import deliveries
from gate_pipeline.orchestration.delivery_steps import steps_of
from gate_pipeline.orchestration.inputs import ServedRows
from gate_pipeline.orchestration.keys import AssetKeys, asset_name
from gate_pipeline.orchestration.operator_jobs import operator_jobs
from gate_pipeline.orchestration.partitions import require_agreement
from gate_pipeline.orchestration.placement import Options
from gate_pipeline.orchestration.producer import Producer
from gate_pipeline.orchestration.scope import Scope
from gate_pipeline.orchestration.specs import Specs, ignore_preview_warnings, specs_of
from gate_pipeline.orchestration.stand_ins import served_stand_in, target_stand_ins, upstream_stand_ins
from gate_pipeline.orchestration.target_assets import target_assets
from gate_pipeline.orchestration.watch_sensor import watch
from gate_pipeline.settings import PathLike
from gate_pipeline.sources.registry import source_type

OWN_SOURCE = "{} has a source of its own. Remove its path, sql, query or topic, or the decorator."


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
    return Assembly(Gate(contracts, store, ledger), prefix, automate).build()


@dataclass(frozen=True)
class _Declared:
    """A dataset that code has named, and whose served asset that code already holds."""

    #: The dataset alone, with its contract as it was read then.
    scope: Scope
    producer: Producer | None
    served: dg.AssetsDefinition


class Assembly:
    """One gate's definitions: first what code declares about some datasets, then all of them, built."""

    def __init__(self, gate: Gate, prefix: str, automate: bool, open_partition: bool = True) -> None:
        self._empty = Scope(gate, {}, {}, prefix, automate, ServedRows(gate, prefix), open_partition)
        self._declared: dict[str, _Declared] = {}
        self._given_keys: dict[str, AssetKeys] = {}
        self._built = False

    def asset_keys(self, name: str) -> AssetKeys:
        """The dataset's keys, which no later declaration may move."""
        dataset = dataset_name(name)
        if dataset not in self._given_keys:
            self._given_keys[dataset] = self.scope_of(name).asset_keys(dataset)
        return self._given_keys[dataset]

    def scope_of(self, name: str) -> Scope:
        """The scope of one dataset alone."""
        dataset = dataset_name(name)
        if dataset in self._declared:
            return self._declared[dataset].scope
        try:
            return replace(self._empty, contracts={dataset: self._empty.gate.contract(name)})
        except ContractError as error:
            return replace(self._empty, broken={dataset: error})

    @ignore_preview_warnings()
    def declare(self, name: str, options: Options, producer: Producer | None) -> dg.AssetsDefinition:
        """Record a dataset's options and function, and return its served asset."""
        dataset = dataset_name(name)
        if dataset in self._declared:
            raise UsageError(f"{name} is declared twice on one gate. Keep one declaration.")
        if self._built:
            raise UsageError(
                f"{name} is declared after build_definitions() was called, which therefore lacks it. "
                "Import this module before that call."
            )
        options = replace(options, has_function=producer is not None)
        scope = replace(self.scope_of(name), options={dataset: options})
        if (given := self._given_keys.get(dataset)) and given != scope.asset_keys(dataset):
            raise UsageError(
                f"key_prefix would move {name}, whose key {given.served.to_user_string()} is already in use. "
                "Declare it before that use, or give the prefix in its contract, as dagster.key_prefix."
            )
        if contract := scope.contracts.get(dataset):
            try:
                if options.partitions_def is not None:
                    require_agreement(options.partitions_def, contract)
                if producer and source_type(contract).fetches:
                    raise dg.DagsterInvalidDefinitionError(OWN_SOURCE.format(contract.name))
                served = _served_asset(scope, contract, specs_of(contract, {}, scope))
            except dg.DagsterInvalidDefinitionError as error:
                scope = _rejecting(scope, {dataset: _rejection(contract, error)})
        if dataset in scope.broken:
            served = served_stand_in(scope, dataset, scope.broken[dataset])
        self._declared[dataset] = _Declared(scope, producer, served)
        return served

    @ignore_preview_warnings()
    def build(self, dataset: str | None = None) -> dg.Definitions:
        """The definitions of every contract, or of one dataset and those that it reads."""
        self._built = True
        scope = self._scope(dataset)
        parts = []
        usable: dict[str, Contract] = {}
        errors = {}
        for name, contract in scope.contracts.items():
            try:
                parts.append(self._for_dataset(scope, contract, usable))
                usable[name] = contract
            except dg.DagsterInvalidDefinitionError as error:
                if name in self._declared:  # Its contract was found usable, so the fault is in the code.
                    raise
                errors[name] = _rejection(contract, error)
        scope = _rejecting(scope, errors)
        operators = operator_jobs(scope)
        gate_jobs = [_gate_job(scope, contract) for contract in scope.contracts.values()]
        targets = [*gate_jobs, operators["backfill"]]
        sensors = [_sensor(scope, deliveries, targets), _sensor(scope, watch)]
        parts += [self._for_broken_contract(scope, name, error) for name, error in scope.broken.items()]
        gc_schedule = jobs.gc_schedule(operators["gc"], scope.automate)
        shared = dg.Definitions(jobs=[*operators.values(), *gate_jobs], sensors=sensors, schedules=[gc_schedule])
        return dg.Definitions.merge(dg.Definitions(), shared, *parts)

    def _scope(self, dataset: str | None) -> Scope:
        gate = self._empty.gate
        loaded: dict[str, Contract] = {}
        broken: dict[str, ContractError] = {}
        if dataset is None:
            loaded, broken = gate.catalog.load()
        elif dataset not in self._declared:
            loaded = _with_parents(gate, dataset)
        rejected: dict[str, Contract] = {}
        options = dict.fromkeys(self._given_keys, Options())
        for name, declared in self._declared.items():
            loaded.pop(name, None)
            broken.pop(name, None)
            loaded.update(declared.scope.contracts)
            broken.update(declared.scope.broken)
            rejected.update(declared.scope.rejected)
            options.update(declared.scope.options)
        contracts = {contract.dataset: contract for contract in in_dependency_order(loaded)}
        return replace(self._empty, contracts=contracts, broken=broken, rejected=rejected, options=options)

    def _for_dataset(self, scope: Scope, contract: Contract, parents: Mapping[str, Contract]) -> dg.Definitions:
        declared = self._declared.get(contract.dataset)
        specs = specs_of(contract, parents, scope)
        steps = steps_of(scope, contract)
        if declared and declared.producer:
            raw = declared.producer.raw_asset(steps, specs.raw, scope.served_rows.key)
            if steps.keys.served in raw.dependency_keys:
                raise UsageError(
                    f"{contract.name} cannot depend on itself: Dagster takes that for a cycle. "
                    "Read its earlier partitions in the function, from the served Delta table."
                )
        else:
            raw = assets.raw_asset(steps, specs)
        if declared:
            _require_no_sibling_input(scope, contract, raw)
        chain = [
            scope.served_rows.attach(raw),
            scope.served_rows.attach(assets.candidate_asset(steps, specs)),
            declared.served if declared else _served_asset(scope, contract, specs),
        ]
        return dg.Definitions(
            assets=[*chain, *target_assets(steps, specs.served)],
            asset_checks=[assets.audit_checks(steps, specs), assets.served_checks(steps)],
            schedules=[jobs.dataset_schedule(contract, scope.automate)] if contract.schedule else [],
        )

    def _for_broken_contract(self, scope: Scope, dataset: str, error: ContractError) -> dg.Definitions:
        declared = self._declared.get(dataset)
        served = declared.served if declared else served_stand_in(scope, dataset, error)
        chain = [*upstream_stand_ins(scope, dataset, error), served, *target_stand_ins(scope, dataset, error)]
        return dg.Definitions(assets=chain, jobs=[jobs.gate_job(asset_name(dataset), [*served.keys])])


def _require_no_sibling_input(scope: Scope, contract: Contract, raw: dg.AssetsDefinition) -> None:
    """A `source.sql` that reads a sibling is the contract's fault, and stops only the runs of its group."""
    for name in set(scope.job_members(contract.dataset)) - {contract.dataset, *inputs_of(contract)}:
        keys = scope.asset_keys(name)
        if {keys.candidate, keys.served}.intersection(raw.dependency_keys):
            raise UsageError(
                f"{contract.name} cannot depend on {name}, which waits for it in the release group "
                f"{contract.release_group}. Compute both from one upstream asset, or take one out of the group."
            )


def _gate_job(scope: Scope, contract: Contract) -> Any:
    keys = [key for name in scope.job_members(contract.dataset) for key in scope.asset_keys(name)]
    return jobs.gate_job(contract.dataset, keys, contract.release_group)


def _served_asset(scope: Scope, contract: Contract, specs: Specs) -> dg.AssetsDefinition:
    return scope.served_rows.attach(assets.served_asset(steps_of(scope, contract), specs))


def _rejection(contract: Contract, error: Exception) -> ContractError:
    return ContractError([problem_at(contract, (), f"Dagster cannot use this contract: {error}")])


def _rejecting(scope: Scope, errors: Mapping[str, ContractError]) -> Scope:
    """The scope with these of its contracts counted as broken."""
    return replace(
        scope,
        contracts={name: contract for name, contract in scope.contracts.items() if name not in errors},
        broken={**scope.broken, **errors},
        rejected={**scope.rejected, **{name: scope.contracts[name] for name in errors}},
    )


def _with_parents(gate: Gate, dataset: str) -> dict[str, Contract]:
    contracts = {dataset: gate.contract(dataset)}
    pending = [dataset]
    while pending:
        for name in datasets_read(contracts[pending.pop()]) - contracts.keys():
            with suppress(UsageError):  # As in the full definitions, a parent that does not load is not linked.
                contracts[name] = gate.contract(name)
                pending.append(name)
    return contracts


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
