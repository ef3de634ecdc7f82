"""The served tables as a dbt source, and dbt-duckdb reading them through the plugin."""

import json

import duckdb
import pytest
import yaml

from gate_pipeline.orchestration import build_definitions
from tests.support.dbt import dbt
from tests.support.project import DAY, DAY2

CONTRACT = """
    name: card-payments
    description: Written as {{ text }}
    owner: {team: pay}
    dagster: {key_prefix: [lake, "2024"]}
    source: {path: "../incoming/card_payments/{partition}/*"}
    partition: {grain: daily, start: 2024-03-01}
    schema:
      - {name: Order Id, type: integer, required: true}
      - {name: group, type: string, classification: personal}
      - {name: amount, type: "decimal(38,2)", minimum: 0, description: "In {% cents %}"}
      - {name: at, type: timestamp}
      - {name: opens, type: time}
      - {name: token, type: uuid}
    audiences:
      data-science: {columns: [amount]}
"""
LARGE = "123456789012345678901234567890123456.78"
PROFILE = """
shop:
  target: dev
  outputs:
    dev: {type: duckdb, path: shop.duckdb, threads: 4, plugins: [{module: gate_pipeline.dbt_plugin}]}
"""


def deliver(project, amount, day):
    return project.run(f"Order Id,group,amount,at,opens,token\n1,a,{amount},,,\n", day, "card_payments").outcome


def export(project):
    ran = project.cli("convert", project.contract(CONTRACT, name="card_payments"), "--to", "dbt-source")
    assert (ran.code, ran.err) == (0, "")
    project.write("models/gate.yml", ran.out)
    [source] = yaml.safe_load(ran.out)["sources"]
    return source["tables"]


def test_each_table_has_the_columns_that_are_served_and_the_served_assets_key(project):
    tables = export(project)
    assert deliver(project, 5, DAY) == "published"
    assert {table["name"] for table in tables} == {file.stem for file in project.store.glob("serving/*.duckdb")}
    keys = build_definitions(project.root / "contracts", project.store).resolve_all_asset_keys()
    [served_key] = [list(key.path) for key in keys if key.path[-1] == "card_payments"]
    for table in tables:
        assert table["config"]["meta"]["dagster"]["asset_key"] == served_key
        with duckdb.connect(project.store / f"serving/{table['name']}.duckdb", read_only=True) as connection:
            view = connection.table(table["name"])
            listed = [(column["name"], connection.type(column["data_type"])) for column in table["columns"]]
            assert listed == list(zip(view.columns, view.types, strict=True))


def test_a_personal_column_is_marked(project):
    marked = [column for column in export(project)[0]["columns"] if "config" in column]
    assert [(column["name"], column["config"]["meta"]["pii"]) for column in marked] == [("group", True)]


@pytest.mark.dbt
def test_dbt_reads_what_is_served_and_works_before_anything_is(project):
    export(project)
    project.write("dbt_project.yml", "{name: shop, profile: shop}")
    project.write("profiles.yml", PROFILE)
    project.write("models/unrelated.sql", "select 1 as one")
    project.write("models/staged.sql", "select * from {{ source('gate', 'card_payments') }}")
    table = "{{ config(materialized='table') }} select amount::text as amount from "
    project.write("models/mart.sql", table + "{{ ref('staged') }}")
    project.write("models/shared.sql", table + "{{ source('gate', 'card_payments__data_science') }}")

    def built(model):
        with duckdb.connect(project.root / "shop.duckdb", read_only=True) as connection:
            return [amount for (amount,) in connection.execute(f"FROM {model} ORDER BY ALL").fetchall()]

    early = dbt(project, "build", "--select", "unrelated")
    assert (early.returncode, "Nothing is served" in early.stdout) == (0, True), early.stdout

    assert [deliver(project, LARGE, DAY), deliver(project, -1, DAY2)] == ["published", "blocked"]
    ran = dbt(project, "build")
    assert ran.returncode == 0, ran.stdout
    assert built("mart") == built("shared") == [LARGE]

    # A view that an earlier command made reads the new release.
    assert deliver(project, 7, DAY2) == "published"
    assert dbt(project, "build", "--select", "mart").returncode == 0
    assert built("mart") == [LARGE, "7.00"]

    manifest = json.loads((project.root / "target/manifest.json").read_text())
    source = manifest["sources"]["source.shop.gate.card_payments"]
    assert source["description"] == "Written as {{ text }}"
    assert source["columns"]["amount"]["description"] == "In {% cents %}"
    assert source["config"]["meta"]["dagster"]["asset_key"] == ["lake", "2024", "card_payments"]

    remote = dbt(project, "build", GATE_STORE="s3://bucket/store")
    assert (remote.returncode, "needs a store on disk" in remote.stdout) == (2, True), remote.stdout
