"""The options of a gated asset, and the decorator that needs no `GateResource`."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import dagster as dg

from gate_pipeline.catalog.loader import load_contract
from gate_pipeline.errors import UsageError, did_you_mean
from gate_pipeline.gate import Gate
from gate_pipeline.orchestration.assembly import OWN_SOURCE, Assembly
from gate_pipeline.orchestration.keys import asset_name
from gate_pipeline.orchestration.placement import Options
from gate_pipeline.orchestration.producer import Producer
from gate_pipeline.settings import PathLike
from gate_pipeline.sources.registry import source_type

_INTERNAL = ("default_group", "raw_key_prefix", "has_function")
_PLACING = [field.name for field in fields(Options) if field.name not in _INTERNAL]
#: These go to the asset that calls the function.
_RUNNING = ["ins", "config_schema", "required_resource_keys", "resource_defs", "hooks"]
_RUNNING += ["op_tags", "retry_policy", "code_version", "pool"]
_REFUSED = {
    **dict.fromkeys(["name", "key"], "the asset is named for its dataset. Use key_prefix"),
    **dict.fromkeys(["io_manager_key", "io_manager_def", "dagster_type"], "the gate stores the rows and types them"),
    "backfill_policy": "each partition is judged in a run of its own. For one run, use the backfill job",
    "check_specs": "write a rule in the contract, or an @asset_check on the served asset",
}


def split_options(options: Mapping[str, Any], caller: str) -> tuple[Options, dict[str, Any]]:
    """The options that describe the dataset's assets, and those that say how its function runs."""
    for name in options:
        if name in _REFUSED:
            raise TypeError(f"{caller} takes no {name}: {_REFUSED[name]}.")
        if name not in (*_PLACING, *_RUNNING):
            raise TypeError(f"{caller} takes no {name}.{did_you_mean(name, [*_PLACING, *_RUNNING])}")
    placing = {name: value for name, value in options.items() if name in _PLACING}
    return Options(**placing), {name: value for name, value in options.items() if name not in placing}


def gated_asset(
    contract: PathLike,
    *,
    store: PathLike | None = None,
    ledger: PathLike | None = None,
    automate: bool = True,
    **options: Any,
) -> Callable[[Callable[..., Any]], dg.Definitions]:
    """`GateResource.asset` for one contract's file. The result is the dataset's `Definitions`, with jobs of its own.

    `group_name`, `tags`, `partitions_def` and `automation_condition` apply to all of its assets.
    Other options, `key_prefix` among them, are those of `dagster.asset` for the raw one.
    """
    gate = Gate(contract, store, ledger)
    # Raising for a broken contract would take every other asset of the code location with it.
    dataset = next(iter(gate.catalog.load()[1]), None) if Path(contract).is_file() else None
    if dataset is None:
        loaded = load_contract(contract)
        if source_type(loaded).fetches:
            raise UsageError(OWN_SOURCE.format(loaded.name))
        dataset = loaded.dataset
    shared = ["group_name", "tags", "partitions_def", "automation_condition"]
    deps = [*(options.pop("deps", None) or ()), *(options.pop("non_argument_deps", None) or ())]
    placed = Options(
        **{name: options.pop(name) for name in shared if name in options},
        deps=deps,
        raw_key_prefix=options.pop("key_prefix", None),
    )

    def decorate(function: Callable[..., Any]) -> dg.Definitions:
        described = {"description": inspect.getdoc(function)} if function.__doc__ else {}
        assembly = Assembly(gate, asset_name(dataset), automate)
        assembly.declare(dataset, placed, Producer(function, described | options))
        return assembly.build(dataset)

    return decorate
