"""The assets of a dataset whose contract is broken. They keep its place, so that whatever names it still loads."""

import textwrap
from typing import Any

import dagster as dg

from gate_pipeline.errors import ContractError
from gate_pipeline.orchestration.display import status_checks
from gate_pipeline.orchestration.failures import final_failure
from gate_pipeline.orchestration.keys import target_keys
from gate_pipeline.orchestration.salvage import last_active
from gate_pipeline.orchestration.scope import Scope

_SUMMARY = "Broken contract: nothing is published until it is fixed."


def served_stand_in(scope: Scope, dataset: str, error: ContractError) -> dg.AssetsDefinition:
    keys = scope.asset_keys(dataset)
    return _stand_in(
        scope,
        dataset,
        error,
        keys.served,
        deps=[keys.candidate] if scope.was_known(dataset) else [],
        group_name=scope.placement(dataset).group or "broken_contracts",
        # Indented, the error is a code block on the asset's page and plain text in the asset list.
        description=f"{_SUMMARY}\n\n{textwrap.indent(str(error), '    ')}",
        check_specs=status_checks.status_specs(keys.served, None),
    )


def upstream_stand_ins(scope: Scope, dataset: str, error: ContractError) -> list[dg.AssetsDefinition]:
    """The raw and candidate assets, which a project's own jobs may name."""
    if not scope.was_known(dataset):
        return []
    keys = scope.asset_keys(dataset)
    shared = {"group_name": scope.placement(dataset).group or keys.served.path[-1], "description": _SUMMARY}
    return [
        _stand_in(scope, dataset, error, keys.raw, **shared),
        _stand_in(scope, dataset, error, keys.candidate, deps=[keys.raw], **shared),
    ]


def target_stand_ins(scope: Scope, dataset: str, error: ContractError) -> list[dg.AssetsDefinition]:
    """The assets of the targets that the dataset last had."""
    earlier, served = last_active(scope.gate, dataset), scope.asset_keys(dataset).served
    group = scope.placement(dataset).group or served.path[-1]
    keys = target_keys(served, earlier.serve_to if earlier else ()).values()
    return [_stand_in(scope, dataset, error, key, group, _SUMMARY, deps=[served], partitions_def=None) for key in keys]


def _stand_in(
    scope: Scope,
    dataset: str,
    error: ContractError,
    key: dg.AssetKey,
    group_name: str,
    description: str,
    **arguments: Any,
) -> dg.AssetsDefinition:
    placement = scope.placement(dataset)
    # The output is not named for the asset, as Dagster refuses words such as `input` there.
    out = dg.AssetOut(
        key=key,
        description=description,
        group_name=group_name,
        tags=placement.tags,
        kinds={"broken"},
        io_manager_key=scope.served_rows.key,
    )
    name = f"{key.to_python_identifier()}__broken"
    arguments.setdefault("partitions_def", placement.partitions_def)

    @dg.multi_asset(name=name, outs={"served": out}, **arguments)
    def broken(context: dg.AssetExecutionContext):  # type: ignore[no-untyped-def]  # Dagster would hold an annotation to the outputs.
        raise final_failure(context, str(error))

    return scope.served_rows.attach(broken)
