"""The dbt models, and the dataset that one of them produces."""

import dagster as dg
import duckdb
import pyarrow as pa
from dagster_dbt import DbtCliResource, dbt_assets, get_asset_key_for_model

from gate_pipeline.orchestration.dbt import GateDbtTranslator
from shop.project import ROOT, dbt_project, gate, on_release


class Translator(GateDbtTranslator):
    def get_automation_condition(self, dbt_resource_props):
        return on_release


@dbt_assets(manifest=dbt_project.manifest_path, dagster_dbt_translator=Translator(gate))
def models(context: dg.AssetExecutionContext, dbt: DbtCliResource):
    yield from dbt.cli(["build"], context=context).stream()


@gate.asset(deps=[get_asset_key_for_model([models], "revenue")], automation_condition=on_release)
def revenue() -> pa.Table:
    with duckdb.connect(ROOT / "dbt/warehouse.duckdb", read_only=True) as warehouse:
        return warehouse.table("revenue").to_arrow_table()
