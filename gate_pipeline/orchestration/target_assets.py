"""An asset for each target of `serve_to`, downstream of the served one.

It has no partitions, since a target switches as a whole. Nor is it in the dataset's job, where a refused delivery would
fail it although its table is up to date. Publishing syncs the target, and a refresh shows what its server then says.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import dagster as dg

from gate_pipeline.contract.targets import TargetSettings
from gate_pipeline.ledger.database import LockBusy
from gate_pipeline.operations.monitoring.targets import TargetStatus, target_statuses
from gate_pipeline.orchestration import event_log
from gate_pipeline.orchestration.display.comparison import Comparison
from gate_pipeline.orchestration.failures import gate_step
from gate_pipeline.orchestration.scope import Dataset
from gate_pipeline.serving.sync import sync_target
from gate_pipeline.store import groups
from gate_pipeline.store.active_contract import activate

_PRODUCTS = {"postgres": "PostgreSQL", "iceberg": "Iceberg"}


def target_assets(dataset: Dataset, served: dg.AssetSpec) -> list[dg.AssetsDefinition]:
    return [_target_asset(dataset, served, target) for target in dataset.contract.serve_to]


def refresh_target(comparison: Comparison, target: TargetStatus) -> None:
    """A target's asset is red exactly while its server is not known to show the last release."""
    dataset, writer = comparison.dataset, comparison.writer
    if (asset := dataset.target_keys.get(target.label)) is None:
        return  # It was added since the definitions were loaded.
    bar = comparison.target_bars[asset]
    planner = bar.planned.get(None)
    is_next_step = planner == writer.run_id and not writer.failing
    if is_next_step or comparison.is_under_way(planner):
        return
    if target.behind and not target.problem and _is_being_synced(comparison):
        comparison.complete = False
        return
    metadata = _metadata(target, comparison.expected.status.release)
    metadata["state"] = dataset.hints.text(metadata["state"])
    is_red = None in bar.red or comparison.is_own_failure(planner)
    version = "" if target.behind else _version(dataset, target)
    if version and version != bar.versions.get(None):
        writer.materialize(dg.AssetMaterialization(asset, None, metadata, None, {event_log.VERSION_TAG: version}))
        is_red = comparison.still_says_failed(asset, None)
    elif event_log.latest_values(comparison.instance, asset).get("state") != metadata["state"]:
        writer.observe(dg.AssetObservation(asset, metadata=metadata))
    if target.behind and not is_red:
        writer.turn_red(asset, None, f"{target.label} is {metadata['state']}")
    elif is_red and not target.behind:
        writer.clear_red(asset, None)


def _is_being_synced(comparison: Comparison) -> bool:
    """Whether a release may be on its way to the targets, which is no failure."""
    dataset = comparison.dataset
    with suppress(LockBusy), dataset.gate.store.ledger.lock(dataset.contract.dataset, wait=False):
        return not comparison.expected.status.synced
    return True


def _version(dataset: Dataset, status: TargetStatus) -> str:
    """The data version of a target that is not behind."""
    link = dataset.gate.store.ledger.release_hash(dataset.contract.dataset, status.release or 0)
    return f"{link[:16]} {status.audience or ''}".strip()


def _metadata(status: TargetStatus, last_release: int) -> dict[str, Any]:
    """What the asset's page says. It merges observations, so each one gives every label."""
    state = "up to date"
    if status.behind:
        cause = status.problem or status.unfinished
        state = f"BEHIND: {cause or f'it does not show release {last_release} yet. gate verify says more.'}"
    return {"state": state, "release": "unknown" if status.release is None else status.release}


def _target_asset(dataset: Dataset, served: dg.AssetSpec, target: TargetSettings) -> dg.AssetsDefinition:
    key = dataset.target_keys[target.label]
    rows = f"the rows of the audience {target.audience}" if target.audience else "the served rows"
    spec = dg.AssetSpec(
        key,
        deps=[served.key],
        kinds={target.kind},
        description=f"The {_PRODUCTS[target.kind]} table that follows each release with {rows}.",
        metadata={"dagster/table_name": target.table, "server": target.server},
        group_name=served.group_name,
        owners=served.owners,
        tags={name: value for name, value in served.tags.items() if not name.startswith("dagster/kind/")},
        skippable=True,
    )

    @dg.multi_asset(name=key.to_python_identifier(), specs=[spec])
    def catch_up(context: dg.AssetExecutionContext) -> Iterator[Any]:
        store, name = dataset.gate.store, dataset.contract.dataset
        with gate_step(context, dataset.hints):
            activate(store, dataset.contract)
            with groups.locked(store, name):  # So that no release comes between the sync and the question.
                sync_target(store, name, target.label)
                release = store.ledger.release(name)
                status = next(
                    (each for each in target_statuses(store, name, release) if each.label == target.label), None
                )
        if status is None:
            context.log.warning(f"{target.label} is not filled: nothing is released yet, or it awaits approval.")
        elif status.behind:
            raise dg.Failure(dataset.hints.text(f"{target.label} is {_metadata(status, release)['state']}"))
        else:
            version = dg.DataVersion(_version(dataset, status))
            yield dg.MaterializeResult(metadata=_metadata(status, release), data_version=version)

    return catch_up
