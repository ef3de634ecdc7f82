"""The gate as a resource of a Dagster project."""

import inspect
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, overload

import dagster as dg
from pydantic import Field, PrivateAttr

from gate_pipeline.contract.model import dataset_name
from gate_pipeline.errors import UsageError
from gate_pipeline.gate import Gate
from gate_pipeline.orchestration.assembly import Assembly
from gate_pipeline.orchestration.decorator import split_options
from gate_pipeline.orchestration.keys import AssetKeys
from gate_pipeline.orchestration.producer import Producer


class GateResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """A folder of contracts and the store that they publish to."""

    contracts: str | None = Field(default=None, description="A folder, or one file. Default: GATE_CONTRACTS.")
    store: str | None = Field(default=None, description="A folder, or s3://. Default: GATE_STORE, or data/store.")
    ledger: str | None = Field(default=None, repr=False, description="Default: GATE_LEDGER, or SQLite in the store.")
    prefix: str = Field(default="gate", description="Starts the names of its sensors and operator jobs.")
    automate: bool = Field(default=True, description="Whether its schedules and sensors start by themselves.")
    open_partition: bool = Field(default=False, description="Whether Dagster lists the partition that has not ended.")

    _started: list[Assembly] = PrivateAttr(default_factory=list)

    def __init__(self, **settings: Any) -> None:
        paths = {name: os.fspath(value) for name, value in settings.items() if isinstance(value, os.PathLike)}
        if unknown := sorted(settings.keys() - type(self).model_fields.keys()):
            raise TypeError(f"GateResource takes {', '.join(type(self).model_fields)}, not {unknown[0]}.")
        super().__init__(**{**settings, **paths})

    def open(self) -> Gate:
        """The `Gate` on these settings, for the Python API."""
        return Gate(*map(_resolve, (self.contracts, self.store, self.ledger)))

    @overload
    def asset(self, name: Callable[..., Any], /) -> dg.AssetsDefinition: ...

    @overload
    def asset(self, name: str | None = None, **options: Any) -> Callable[[Callable[..., Any]], dg.AssetsDefinition]: ...

    def asset(self, name: Any = None, **options: Any) -> Any:
        """Make a function deliver the dataset of that name, by default its own. The result is the served asset.

        The function takes what any asset's may. It returns a frame or paths, or returns or yields records or
        pages of bytes. `options` are those of `dagster.asset`.
        """
        if callable(name):
            return self.asset(**options)(name)
        placed, arguments = split_options(options, "@gate.asset")

        def decorate(function: Callable[..., Any]) -> dg.AssetsDefinition:
            # As for any asset, the default group lets a parameter's bare name find a prefixed key.
            own = replace(placed, description=placed.description or inspect.getdoc(function), default_group="default")
            return self._assembly.declare(name or function.__name__, own, Producer(function, arguments))

        return decorate

    def dataset(self, name: str, **options: Any) -> dg.AssetsDefinition:
        """The served asset of a dataset that no function delivers, with the options that describe an asset."""
        placed, arguments = split_options(options, "gate.dataset()")
        if arguments:
            raise TypeError(f"gate.dataset() has no function that {next(iter(arguments))} could apply to.")
        return self._assembly.declare(name, placed, None)

    def partitions_def(self, name: str) -> dg.PartitionsDefinition[str] | None:
        """The dataset's partitions, for assets that share a job with it."""
        return self._assembly.scope_of(name).partitions_def(dataset_name(name))

    def selection(self, *names: str) -> dg.AssetSelection:
        """Every step of these datasets, from landing to serving, for a job or a sensor."""
        return dg.AssetSelection.assets(*(key for name in names for key in self.asset_keys(name)))

    def asset_keys(self, name: str) -> AssetKeys:
        """The keys of the dataset's `raw`, `candidate` and `served` assets."""
        return self._assembly.asset_keys(name)

    def build_definitions(self) -> dg.Definitions:
        """The assets and checks of every contract, with one set of jobs, schedules and sensors."""
        return self._assembly.build()

    @property
    def _assembly(self) -> Assembly:
        if not self._started:
            self._started.append(Assembly(self.open(), _resolve(self.prefix), self.automate, self.open_partition))
        return self._started[0]


def _resolve(setting: Any) -> Any:
    """A setting's value. Contracts shape the definitions, so a variable is needed as soon as they load."""
    if not isinstance(setting, dg.EnvVar):
        return setting
    if value := setting.get_value():
        return value
    raise UsageError(f"GateResource reads the environment variable {setting.env_var_name}, which is not set. Set it.")
