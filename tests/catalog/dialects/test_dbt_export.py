"""The dbt export, read back by the gate and run by dbt itself."""

import json

import pytest
import yaml
from jinja2 import Template

from gate_pipeline import check, load_contract
from gate_pipeline.contract.quoting import sql_value
from tests.support.dbt import dbt
from tests.support.project import failed

CONTRACT = """
name: payments
description: Written as {{ text }} {% here %}
owner: {team: pay}
schema:
  - {name: Order Id, type: integer, required: true, unique: true, minimum: 1}
  - {name: group, type: string, required: true, enum: ["Côte d'Ivoire", "007", "a''b"]}
  - {name: end, type: date, maximum: 2030-01-01}
  - {name: from, type: integer, references: payments.Order Id}
  - {name: template, type: string, enum: ["{{ a }}"]}
rules:
  - {id: pair, unique: [group, end]}
  - {id: parent, references: {columns: [from], dataset: payments, to: [Order Id]}}
  - {id: small, assert: '"Order Id" < 100', where: "\\"group\\" <> 'it''s'"}
"""
GOOD = [(1, "Côte d'Ivoire", "2024-01-01", 1), (2, "007", None, None), (3, "007", None, 1), (4, "a''b", None, 1)]
BAD = [(0, "7", "2031-01-01", 9), (0, "7", "2031-01-01", 9), (None, None, None, None), (100, "007", None, None)]
# dbt_utils comes from dbt's hub, which a test may not reach. Like it, these put their arguments into SQL as they are.
STAND_INS = """
{% test accepted_range(model, column_name, min_value=none, max_value=none) %}
  select 1 from {{ model }}
  where {{ column_name }} {% if min_value is none %} > {{ max_value }} {% else %} < {{ min_value }} {% endif %}
{% endtest %}
{% test expression_is_true(model, expression) %} select 1 from {{ model }} where not ({{ expression }}) {% endtest %}
{% test unique_combination_of_columns(model, combination_of_columns) %}
  select 1 from {{ model }} group by {{ combination_of_columns | join(", ") }} having count(*) > 1
{% endtest %}
"""


def export(project):
    ran = project.cli("convert", project.write("native.yaml", CONTRACT), "--to", "dbt")
    assert (ran.code, ran.err) == (0, "Not carried to dbt: template.enum\n")
    return project.write("models/schema.yml", ran.out)


def test_quotes_in_names_and_values_survive_the_round_trip(project):
    contract = load_contract(export(project))
    assert contract.column("group").enum == ("Côte d'Ivoire", "007", "a''b")
    assert [rule.id for rule in contract.rules if rule.unsupported] == []


def test_dbt_renders_no_name_as_jinja(project):
    field, column, team = "{% a %}", "{{ env_var('HOME') }}", "{# pay #}"
    schema = [{"name": column, "type": "struct", "fields": [{"name": field, "type": "string"}]}]
    contract = project.write("odd.yaml", json.dumps({"name": "odd", "owner": {"team": team}, "schema": schema}))
    [model] = yaml.safe_load(project.cli("convert", contract, "--to", "dbt").out)["models"]
    written = model["columns"][0]["name"], model["columns"][0]["data_type"], model["config"]["meta"]["owner"]
    assert [Template(text).render() for text in written] == [column, f'STRUCT("{field}" VARCHAR)', team]


def build(project, rows):
    """Build the model from these rows, and give the status of each of its tests."""
    values = ", ".join(f"({', '.join(map(sql_value, row))})" for row in rows)
    select = 'select a as "Order Id", b as "group", c::date as "end", d as "from", null::text as template'
    project.write("models/payments.sql", f"{select} from (values {values}) as t(a, b, c, d)")
    ran = dbt(project, "build")
    assert "Done." in ran.stdout, ran.stdout + ran.stderr
    results = json.loads((project.root / "target/run_results.json").read_text())["results"]
    return [result["status"] for result in results if result["unique_id"].startswith("test.")]


@pytest.mark.dbt
def test_dbt_runs_the_export_and_the_gate_reads_its_catalog(project):
    export(project)
    project.write("dbt_project.yml", "{name: shop, profile: shop}")
    project.write("profiles.yml", "shop: {target: dev, outputs: {dev: {type: duckdb, path: shop.duckdb}}}")
    project.write("dbt_packages/dbt_utils/dbt_project.yml", "{name: dbt_utils}")
    project.write("dbt_packages/dbt_utils/macros/tests.sql", STAND_INS)
    assert build(project, GOOD) == ["pass"] * 10
    assert build(project, BAD) == ["fail"] * 10

    assert dbt(project, "docs", "generate").returncode == 0
    manifest = json.loads((project.root / "target/manifest.json").read_text())
    assert manifest["nodes"]["model.shop.payments"]["description"] == "Written as {{ text }} {% here %}"
    untyped = "models: [{name: payments, meta: {gate: {catalog: target/catalog.json}}, columns: [{name: end}]}]"
    assert failed(check(project.write("a.csv", "end\nsoon\n"), project.write("untyped.yml", untyped))) == ["end.type"]
