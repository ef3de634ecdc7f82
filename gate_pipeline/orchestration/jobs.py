"""A dataset's job."""

from collections.abc import Sequence

import dagster as dg

from gate_pipeline.orchestration.scope import DATASET_TAG


def job_name(dataset: str) -> str:
    return f"{dataset}_gate"


def gate_job(dataset: str, assets: Sequence[dg.AssetsDefinition]):  # type: ignore[no-untyped-def]  # The type is private.
    return dg.define_asset_job(
        job_name(dataset),
        selection=dg.AssetSelection.assets(*(key for asset in assets for key in asset.keys)),
        description=f"Land, build, audit and publish one partition of {dataset}.",
        # The steps are strictly in order, and a process for each would cost more than all of them.
        executor_def=dg.in_process_executor,
        tags={DATASET_TAG: dataset},
    )
