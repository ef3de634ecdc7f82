"""What the modules in defs/ share."""

from pathlib import Path

import dagster as dg
from dagster_dbt import DbtProject

from gate_pipeline.orchestration import GateResource

ROOT = Path(__file__).parents[1]

gate = GateResource(contracts=ROOT / "contracts", store=ROOT / "data/store")

dbt_project = DbtProject(ROOT / "dbt")
dbt_project.prepare_if_dev()

# Plain eager() would wait until every day of every region is served.
on_release = dg.AutomationCondition.eager().without(~dg.AutomationCondition.any_deps_missing())
