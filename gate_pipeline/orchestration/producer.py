"""A user's function as the raw asset of a dataset."""

import asyncio
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_type_hints

import dagster as dg

from gate_pipeline.files.cache import temporary_folder
from gate_pipeline.orchestration.assets import Steps
from gate_pipeline.sources.results import data_of


@dataclass(frozen=True)
class Producer:
    function: Callable[..., Any]
    #: Further arguments of `dagster.asset`.
    arguments: Mapping[str, Any]

    def raw_asset(self, steps: Steps, spec: dg.AssetSpec, io_manager_key: str) -> dg.AssetsDefinition:
        def deliver(*args: Any, **kwargs: Any) -> Any:
            context = dg.AssetExecutionContext.get().op_execution_context
            result = _awaited(self.function(*args, **kwargs))
            with temporary_folder() as folder:
                with steps.delivering(context):
                    data = data_of(steps.contract, result, folder)
                return steps.land(context, data)

        described = {"description": spec.description, "kinds": {"python"}, "owners": spec.owners}
        placed = {
            "key": spec.key,
            "deps": spec.deps,
            "group_name": spec.group_name,
            "tags": {name: value for name, value in spec.tags.items() if not name.startswith("dagster/kind/")},
            "partitions_def": spec.partitions_def,
            "automation_condition": spec.automation_condition,
            "io_manager_key": io_manager_key,
        }
        return dg.asset(**{**described, **self.arguments, **placed})(_with_parameters_of(self.function, deliver))  # type: ignore[no-any-return]


def _awaited(result: Any) -> Any:
    if inspect.isasyncgen(result):
        result = _gather(result)
    return asyncio.run(result) if inspect.iscoroutine(result) else result


async def _gather(items: AsyncIterator[Any]) -> list[Any]:
    return [item async for item in items]


def _with_parameters_of(function: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """Dagster reads the signature: the parameters are the user's, but nothing goes to an IO manager."""
    functools.update_wrapper(wrapper, function)
    wrapper.__annotations__ = {**function.__annotations__, "return": dg.MaterializeResult}
    with suppress(NameError):  # Postponed annotations mean something only in the user's module.
        names = getattr(inspect.unwrap(function), "__globals__", {})
        wrapper.__annotations__ = get_type_hints(wrapper, names, include_extras=True)
    parameters = [
        parameter.replace(annotation=wrapper.__annotations__.get(name, parameter.empty))
        for name, parameter in inspect.signature(function).parameters.items()
    ]
    wrapper.__signature__ = inspect.Signature(parameters, return_annotation=dg.MaterializeResult)  # type: ignore[attr-defined]
    return wrapper
