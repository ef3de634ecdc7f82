import json
from importlib.resources import files

import jsonschema
import pytest
import yaml

from gate_pipeline import check, load_contract
from gate_pipeline.catalog.dialects.export import export
from gate_pipeline.contract.model import Contract
from gate_pipeline.sample import sample_files
from tests.support.project import failed

EVERYTHING = r"""
name: card-payments
version: 1.10
status: draft
description: "Two\nlines"
owner: {team: pay, oncall: "#pay"}
consumers: [{name: board, team: finance}]
source: {path: "in/{partition}/*", control: "in/{partition}/c.json", null_values: [NULL, NA]}
partition: {grain: daily, start: 2024-03-01, column: paid, except: [2024-12-25]}
timezone: Europe/Oslo
schedule: "0 6 * * *"
schema:
  - {name: id, type: string, required: true, unique: true, pattern: 'P\d+|Q$', aliases: [ID no], max_length: 9}
  - {name: amount, type: "decimal(38,2)", minimum: 0.10, maximum: 123456789012345678901234567890.01}
  - {name: rate, type: number, maximum: 1e3, enum: [1, 1.0], round: true}
  - {name: land, type: string, enum: [NO, "null", 012, 1e3], severity: {enum: waivable}, references: lands.code}
  - {name: n, type: integer, unique: partition, references: counts, tolerance: {references: 2}}
  - {name: paid, type: timestamp, minimum: "2024-01-01 00:00:00", format: "%d/%m/%Y %H:%M"}
  - {name: wall, type: timestamp_local}
  - {name: day, type: date, maximum: 2030-01-01, deprecated: true}
  - {name: clock, type: time, pattern: "0.*"}
  - {name: key, type: uuid, classification: personal}
  - {name: raw, type: fixed(4), format: hex}
  - {name: blob, type: binary, max_length: 8}
  - {name: ok, type: boolean, enum: ["true"]}
  - {name: label, type: object, required_keys: [a]}
  - {name: tags, type: map, keys: string, values: {type: integer, minimum: 0}, max_length: 3}
  - {name: lines, type: list, min_length: 1, items: {type: struct, fields: [{name: q, type: integer, required: true}]}}
freshness: {sla_hours: 2.5, measured_by: max(paid), available_by: "09:00"}
breaking_change_policy: {notice_days: 30}
retention: {quarantine_days: 45}
audiences: {analysts: {columns: [id, amount], rows: "land <> 'GB'"}}
volume: {min_rows: 0, max_rows: 10, max_deviation: 20%}
rules:
  - {id: a, assert: (n > 0) AND (n < 9), where: (ok) AND (n > 1), severity: warn, description: Why.}
  - {id: b, assert: (n > 0) AND (n < 9), severity: quarantine}
  - {id: c, assert: n > 0, tolerance: 1%}
  - {id: d, unique: [id, n], scope: partition, consumer: board}
  - {id: e, references: {columns: land, dataset: lands, except: [XX]}}
  - {id: f, metric: SELECT sum(amount) FROM landed, equals: SELECT total FROM control}
  - {id: g, metric: SELECT count(*) FROM batch, minimum: 2}
  - {id: h, violations: SELECT id FROM batch WHERE land = 'FROM batch', warn_until: 2024-05-01}
  - {id: i, distribution: {column: land, max_shift: 5%}}
  - {id: j, reconcile: {query: SELECT count(*) FROM batch}}
  - {id: k, prose: Cards are never stored., description: Policy.}
  - {id: l, unsupported: A Soda scan.}
"""
SMALL = """
name: payments
owner: {team: pay}
schema:
  - {name: id, type: string, required: true, unique: true, pattern: 'P[0-9]'}
  - {name: n, type: integer, minimum: 1, enum: [1, 2], severity: {minimum: warn}}
rules:
  - {id: small, assert: n < 2}
  - {id: total, metric: SELECT sum(n) FROM batch, maximum: 9}
"""
NATIVE = [EVERYTHING, SMALL, *(text for name, text in sample_files().items() if name.endswith(".yaml"))]


def converted(project, text, to):
    ran = project.cli("convert", project.write("native.yaml", text), "--to", to)
    assert ran.code == 0, ran.err
    return project.write(f"converted.{to}.yaml", ran.out), ran


@pytest.mark.parametrize("to", ["odcs", "native"])
@pytest.mark.parametrize("text", NATIVE, ids=range(len(NATIVE)))
def test_a_contract_comes_back_the_same(project, text, to):
    path, ran = converted(project, text, to)
    before = load_contract("native.yaml").document()
    assert load_contract(path).document() == ({"version": "0"} if to == "odcs" else {}) | before
    assert ran.err == ""


def test_odcs_is_valid_against_the_official_schema_and_uses_its_own_places(project):
    official = json.loads(files("open_data_contract_standard").joinpath("schema.json").read_text())
    small = yaml.safe_load(converted(project, SMALL, "odcs")[1].out)
    wide = yaml.safe_load(converted(project, EVERYTHING, "odcs")[1].out)
    validator = jsonschema.Draft201909Validator(official)
    assert [error.message for each in (small, wide) for error in validator.iter_errors(each)] == []
    [table] = small["schema"]
    assert table["properties"][0]["logicalTypeOptions"] == {"pattern": "^(?:P[0-9])$"}
    assert [rule["type"] for rule in table["quality"]] == ["sql", "sql"]


def test_a_key_that_the_exporter_has_never_heard_of_is_carried(project):
    class Later(Contract):
        escrow: dict[str, str]

    contract = Later.model_validate(load_contract(project.contract(SMALL)).document() | {"escrow": {"days": "3"}})
    [table] = yaml.safe_load(export(contract, "odcs")[0])["schema"]
    assert table["customProperties"] == [{"property": "gate", "value": {"escrow": {"days": "3"}}}]
    assert "escrow" in export(contract, "dbt")[1]
    assert "escrow" in export(contract, "jsonschema")[1]


def test_dbt_keeps_what_it_can_and_names_the_rest(project):
    path, ran = converted(project, SMALL, "dbt")
    assert ran.err.splitlines() == ["Not carried to dbt: id.pattern", "Not carried to dbt: the rule total"]
    report = check(project.write("a.csv", "id,n\nP1,0\nP1,\n"), path)
    assert failed(report) == ["id.unique", "n.enum", "dbt_utils_accepted_range_n", "small"]
    wide = load_contract(converted(project, EVERYTHING, "dbt")[0])
    assert wide.arrow_schema == load_contract("native.yaml").arrow_schema


def test_a_personal_column_stays_personal_in_dbt(project):
    text = "name: people\nowner: {team: hr}\nschema: [{name: surname, type: string, classification: personal}]\n"
    path, ran = converted(project, text, "dbt")
    assert (load_contract(path).columns[0].classification, ran.err) == ("personal", "")


def test_json_schema_judges_a_row_and_names_the_rest(project):
    _, ran = converted(project, SMALL, "jsonschema")
    rows = [{"id": "P1", "n": None}, {"id": "xP1"}, {"id": None}, {"id": "P1", "n": 3}]
    validator = jsonschema.Draft202012Validator(json.loads(ran.out))
    assert [validator.is_valid(row) for row in rows] == [True, False, False, False]
    assert all(lost in ran.err for lost in ("id.unique", "n.severity", "the rule small", "the rule total"))
    _, ran = converted(project, EVERYTHING, "jsonschema")
    jsonschema.Draft202012Validator.check_schema(json.loads(ran.out))
    assert "amount.maximum" in ran.err


def test_the_editor_schema_takes_what_loads_and_refuses_a_misspelling(project):
    validator = jsonschema.Draft202012Validator(json.loads(project.cli("schema").out))

    def errors(text):
        seen = json.loads(json.dumps(yaml.safe_load(text), default=str))
        return [error.message for error in validator.iter_errors(seen)]

    assert [errors(text) for text in NATIVE] == [[]] * len(NATIVE)
    assert "'requird' was unexpected" in errors(SMALL.replace("required", "requird"))[0]
