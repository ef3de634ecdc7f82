from pathlib import Path

import dagster as dg
from dagster_dbt import DbtCliResource

from shop.project import ROOT, dbt_project, gate
from shop.storage import JsonIOManager


@dg.definitions
def defs() -> dg.Definitions:
    own = dg.load_from_defs_folder(path_within_project=Path(__file__).parent)
    resources = {"dbt": DbtCliResource(dbt_project), "io_manager": JsonIOManager(folder=str(ROOT / "data/reports"))}
    # The gate comes last, once defs/ has declared its gated assets. One process is quickest, and DuckDB allows no more.
    shared = dg.Definitions(resources=resources, executor=dg.in_process_executor)
    return dg.Definitions.merge(own, shared, gate.build_definitions())
