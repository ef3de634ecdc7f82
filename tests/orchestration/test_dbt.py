"""Keys, lineage and warnings of dbt models beside gated datasets, as `dg` lists them."""

import importlib
import json
import sys

import pytest

from tests.docs.examples import DOCS, ROOT, code_blocks
from tests.support.dbt import run_beside_dbt

SCHEMA = "owner: {team: shop}\nschema: [{name: id, type: string}]"
CONTRACTS = {
    "orders": "",
    "sales": "",
    "events": "",
    "stock": "",
    "payments": "source: {path: ../in/*.csv}\naudiences: {analysts: {columns: [id]}}",
    "refunds": "",
}
MODELS = {
    "orders": "select 'a' as id",
    "direct": "from {{ ref('orders') }}",
    "inlined": "{{ config(materialized='ephemeral') }} from {{ ref('orders') }}",
    "indirect": "from {{ ref('inlined') }}",
    "second_hand": "from {{ ref('direct') }}",
    "gated": "from {{ source('gate', 'orders') }}",
    "fct_sales": "{{ config(meta={'gate': {'name': 'sales'}}) }} select 'a' as id",
    "renamed": "from {{ ref('fct_sales') }}",
    # Staging models, named for the datasets that they read.
    "payments": "from {{ source('gate', 'payments') }}",
    "payments_raw": "from {{ source('gate', 'payments__analysts') }}",
    "events": "from {{ source('gate', 'events') }}",
    "staged": "from {{ ref('payments') }}, {{ ref('events') }}",
    # Code gives this dataset a prefix that its exported source lacks.
    "stock": "from {{ source('gate', 'stock') }}",
    # This dataset's contract is broken.
    "refunds": "from {{ source('gate', 'refunds') }}",
}
LINEAGE = {
    "orders_dbt": [],
    "orders_raw": ["orders_dbt"],
    "direct": ["orders_dbt"],
    "indirect": ["orders_dbt"],
    "second_hand": ["direct"],
    "gated": ["orders"],
    "fct_sales": [],
    "renamed": ["fct_sales"],
    "payments_dbt": ["payments"],
    "payments_raw_dbt": ["payments"],
    "events_dbt": ["events"],
    "staged": ["events_dbt", "payments_dbt"],
    "stock": ["lake/stock"],
    "refunds_dbt": ["refunds"],
}
PROJECT = """
from gate_pipeline.orchestration import GateResource

gate = GateResource(contracts="contracts", store="data/store")
gate.asset("stock", key_prefix=["lake"])(lambda: [])
gate.asset("orders", deps=["orders_dbt"])(lambda: [])
"""
DEFINITIONS = """
from pathlib import Path
import dagster as dg
from shop.project import gate

@dg.definitions
def defs():
    return dg.Definitions.merge(dg.load_from_defs_folder(path_within_project=Path(__file__)), gate.build_definitions())
"""
DECORATOR = """
from dagster_dbt import DbtProject, dbt_assets
from gate_pipeline.orchestration.dbt import GateDbtTranslator
from shop.project import gate

project = DbtProject("dbt")
project.prepare_if_dev()

@dbt_assets(manifest=project.manifest_path, dagster_dbt_translator=GateDbtTranslator(gate))
def models(): ...
"""
COMPONENT = """
type: shop.gated_dbt.GatedDbt
attributes:
  project: "{{ project_root }}/dbt"
  translation_settings: {enable_duplicate_source_asset_keys: true}
"""


def write_project(project):
    for name, keys in CONTRACTS.items():
        contract = project.contract(f"name: {name}", SCHEMA, keys, name=name)
        project.write(f"dbt/models/gate_{name}.yml", project.cli("convert", contract, "--to", "dbt-source").out)
    project.contract("name: refunds", SCHEMA, "misspelt: 1", name="refunds")
    for name, select in MODELS.items():
        project.write(f"dbt/models/{name}.sql", select)
    project.write("dbt/models/tests.yml", "models: [{name: orders, columns: [{name: id, data_tests: [not_null]}]}]")
    for name in ("pyproject.toml", "dbt/dbt_project.yml", "dbt/profiles.yml"):
        project.write(name, (ROOT / "examples/shop" / name).read_text())
    project.write("shop/__init__.py", "")
    project.write("shop/defs/__init__.py", "")
    project.write("shop/project.py", PROJECT)
    project.write("shop/definitions.py", DEFINITIONS)


@pytest.mark.dbt
@pytest.mark.parametrize("style", ["decorator", "component"])
def test_keys_never_clash_sources_are_served_assets_and_a_ref_round_the_gate_is_warned_of(project, style):
    write_project(project)
    if style == "decorator":
        project.write("shop/defs/models.py", DECORATOR)
    else:
        project.write("shop/gated_dbt.py", code_blocks(DOCS / "guides/gate-a-dbt-project.md", "python")[-1])
        project.write("shop/defs/models/defs.yaml", COMPONENT)
    ran = run_beside_dbt(project.root, "dg", "list", "defs", "--json")
    assert ran.returncode == 0, ran.stdout + ran.stderr
    listed = json.loads(ran.stdout[ran.stdout.index("{\n") :])
    assets = {asset["asset_key"]: asset for asset in listed["assets"]}
    assert {key: sorted(assets[key]["dependency_keys"]) for key in LINEAGE} == LINEAGE
    assert "orders_dbt:not_null_orders_id" in {check["key"] for check in listed["asset_checks"]}

    marked = {key for key, asset in assets.items() if asset.get("description", "").startswith("Not gated")}
    assert marked == {"direct", "indirect", "renamed"}
    assert {name for name in MODELS if f"The dbt model {name} reads" in ran.stderr} == marked
    assert "reads ref('fct_sales'), which also holds rows that the gate refuses. Read source('gate', 'sales')" in (
        ran.stderr
    )


def test_without_dagster_dbt_the_import_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "dagster_dbt", None)
    monkeypatch.delitem(sys.modules, "gate_pipeline.orchestration.dbt", raising=False)
    with pytest.raises(ModuleNotFoundError, match="Install gate-pipeline with its extra 'dbt'"):
        importlib.import_module("gate_pipeline.orchestration.dbt")
