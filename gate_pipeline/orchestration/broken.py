"""A placeholder asset for a contract that cannot be used, so that it is visible and stops no other."""

import re

import dagster as dg

from gate_pipeline.errors import ContractError
from gate_pipeline.files.digests import digest
from gate_pipeline.orchestration import jobs, status_checks
from gate_pipeline.reports.markup import fenced


def asset_name(dataset: str) -> str:
    """A safe asset name. A broken contract may be named for its file, which Dagster could refuse or find taken."""
    if re.fullmatch(r"[a-z][a-z0-9_]*", dataset) and not re.search(r"__|_raw$|_candidate$", dataset):
        return dataset
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', dataset)}__{digest(dataset)[:6]}"


def placeholder(dataset: str, error: ContractError) -> dg.Definitions:
    """The dataset stays in the graph, so that what depends on it still loads, and says what is wrong."""
    name = asset_name(dataset)
    description = f"**BROKEN CONTRACT**: nothing is published until it is fixed.\n\n{fenced(str(error))}"
    # The output is not named for the asset, as Dagster refuses words such as `input` there.
    out = dg.AssetOut(key=name, description=description, group_name="broken_contracts", kinds={"broken"})

    @dg.multi_asset(name=f"{name}__broken", outs={"served": out}, check_specs=status_checks.status_specs(name, None))
    def broken():  # type: ignore[no-untyped-def]  # Dagster would hold an annotation to the outputs.
        raise dg.Failure(str(error), allow_retries=False)

    return dg.Definitions(assets=[broken], jobs=[jobs.gate_job(name, [broken])])
