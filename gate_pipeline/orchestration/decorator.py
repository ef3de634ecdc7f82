"""The gate behind a user's own asset."""

import asyncio
import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, get_type_hints

import dagster as dg

from gate_pipeline.catalog.loader import load_contract
from gate_pipeline.errors import UsageError
from gate_pipeline.gate import Gate
from gate_pipeline.orchestration import assembly, assets
from gate_pipeline.orchestration.keys import asset_name
from gate_pipeline.orchestration.scope import Scope
from gate_pipeline.orchestration.specs import ignore_preview_warnings, specs_of
from gate_pipeline.settings import PathLike
from gate_pipeline.sources.registry import source_type


def gated_asset(
    contract: PathLike,
    *,
    store: PathLike | None = None,
    ledger: PathLike | None = None,
    automate: bool = True,
    **options: Any,
) -> Callable[[Callable[..., Any]], dg.Definitions]:
    """Make a function the raw asset of a contract's dataset. It returns an Arrow, pandas or Polars frame, or paths.

    The function takes what any asset's may: context, config, resources and upstream assets. `options` go to
    `dagster.asset`. The result is the dataset's `Definitions`, to merge with the project's own.
    """
    gate = Gate(contract, store, ledger)
    if Path(contract).is_file() and (broken := gate.catalog.load()[1]):
        # Raising would take every other asset of the code location with it.
        return lambda _: assembly.assemble(Scope(gate, {}, broken, asset_name(next(iter(broken))), automate))
    loaded = load_contract(contract)
    if source_type(loaded).fetches:
        raise UsageError(f"{loaded.name} has a source of its own. Remove source.path and source.sql, or the decorator.")

    scope = Scope(gate, {loaded.dataset: loaded}, {}, loaded.dataset, automate)
    steps = assets.Steps(gate, loaded, scope.asset_keys(loaded.dataset))

    def decorate(function: Callable[..., Any]) -> dg.Definitions:
        @functools.wraps(function)
        def deliver(*args: Any, **kwargs: Any) -> Any:
            data = function(*args, **kwargs)
            if inspect.iscoroutine(data):
                data = asyncio.run(data)
            if data is None:
                raise dg.Failure(f"{function.__name__} returned nothing. Return a frame, or file paths.")
            return steps.land(dg.AssetExecutionContext.get().op_execution_context, data)

        # Dagster reads the signature: the parameters are the user's, but nothing goes to an IO manager.
        deliver.__annotations__ = {**function.__annotations__, "return": dg.MaterializeResult}
        with suppress(NameError):  # Postponed annotations mean something only in the user's module.
            names = getattr(inspect.unwrap(function), "__globals__", {})
            deliver.__annotations__ = get_type_hints(deliver, names, include_extras=True)
        parameters = [
            parameter.replace(annotation=deliver.__annotations__.get(name, parameter.empty))
            for name, parameter in inspect.signature(function).parameters.items()
        ]
        deliver.__signature__ = inspect.Signature(parameters, return_annotation=dg.MaterializeResult)  # type: ignore[attr-defined]
        with ignore_preview_warnings():
            spec = specs_of(loaded, {}, scope.asset_keys).raw
            defaults = {"description": function.__doc__ or spec.description, "kinds": {"python"}, "owners": spec.owners}
            fixed = {"key": spec.key, "group_name": spec.group_name, "partitions_def": spec.partitions_def}
            raw = dg.asset(**(defaults | options), **fixed)(deliver)  # type: ignore[call-overload]
        return assembly.assemble(scope, raw)

    return decorate
