import re
from textwrap import dedent, indent

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate_pipeline import load_contract
from gate_pipeline.catalog.dialects.patterns import anchored, as_full_match
from gate_pipeline.errors import ContractError
from tests.support.project import failed

HEAD = "apiVersion: v3.1.0\nkind: DataContract\nid: x\nversion: 1.10\nteam: {name: depot}\n"


def odcs(project, *properties, table="", top=""):
    listed = "".join(f"      - {{{each}}}\n" for each in properties)
    body = f"schema:\n  - name: payments\n    properties:\n{listed}{indent(dedent(table), '    ')}\n"
    return project.write("contracts/payments.yaml", HEAD + body + dedent(top))


def failing(project, *rows, header="v"):
    return failed(project.check(f"{header},pad\n" + "".join(f"{row},x\n" for row in rows)))


PAD = "name: pad, logicalType: string"


@pytest.mark.parametrize(
    ("kind", "options", "good", "bad", "rule"),
    [
        ("string", "pattern: 'B[0-9]'", "AB12", "AB", "v.pattern"),
        ("string", "pattern: '^a|b$'", "ax", "xa", "v.pattern"),
        ("string", r"pattern: '^\u00e9$'", "é", "e", "v.pattern"),
        ("string", "format: ipv4", "10.0.0.255", "10.0.0.256", "v_format"),
        ("integer", "exclusiveMaximum: 100", "99", "100", "v_exclusive_maximum"),
        ("number", "minimum: 0, exclusiveMinimum: true", "0.001", "0", "v_exclusive_minimum"),
        ("number", "multipleOf: 0.01", "0.07", "0.075", "v_multiple_of"),
        ("integer", "format: u8", "255", "256", "v_format"),
        ("date", "format: dd/MM/yyyy, exclusiveMinimum: 2020-02-01", "02/02/2020", "01/02/2020", "v_exclusive_minimum"),
        (
            "timestamp",
            "defaultTimezone: Europe/Oslo, exclusiveMaximum: '2024-01-01 12:00:00'",
            "2024-01-01T10:59:59Z",
            "2024-01-01T11:00:00Z",
            "v_exclusive_maximum",
        ),
    ],
)
def test_options_hold_at_their_edges_and_pass_null(project, kind, options, good, bad, rule):
    odcs(project, f"name: v, logicalType: {kind}, logicalTypeOptions: {{{options}}}", PAD)
    assert failing(project, good, "") == []
    assert failing(project, good, bad) == [rule]


@pytest.mark.parametrize(
    ("quality", "passes"),
    [
        ("metric: nullValues, mustBe: 0", False),
        ("metric: nullValues, mustBe: 1", True),
        ("metric: nullValues, mustBe: 2", False),
        ("metric: nullValues, mustBeLessThan: 1", False),
        ("metric: nullValues, mustBeLessOrEqualTo: 25, unit: percent", True),
        ("metric: nullValues, mustBeLessThan: 25, unit: percent", False),
        ("metric: missingValues, arguments: {missingValues: [null, n/a, 9]}, mustBe: 2", True),
        ("metric: invalidValues, arguments: {validValues: [1]}, mustBe: 1", True),
        ("metric: duplicateValues, mustBe: 0", False),
        ("rule: duplicateCount, mustBeLessThan: 2", True),
        ("metric: rowCount, mustBeBetween: [3, 5]", True),
        ("metric: rowCount, mustBeBetween: [4, 9]", False),
        ("metric: rowCount, mustNotBeBetween: [3, 5]", False),
        ("type: sql, query: 'SELECT max({property}) FROM {object};', mustBeGreaterThan: 8.5", True),
        ("type: sql, query: 'SELECT max(${column}) FROM ${table}', mustNotBe: 9", False),
        ("type: sql, query: 'SELECT min(v) > 0 FROM payments', mustBe: true", True),
        ("type: sql, query: 'SELECT max(v) FROM {object} WHERE v > 9', mustBeLessThan: 5", False),
    ],
)
def test_quality_operators(project, quality, passes):
    odcs(project, f"name: v, logicalType: integer, quality: [{{{quality}}}]", PAD)
    assert (failing(project, 1, 1, 9, "") == []) is passes


def test_conditions_reach_into_lists(project):
    item = "logicalType: object, properties: [{name: n, logicalType: integer, logicalTypeOptions: {multipleOf: 2}}]"
    odcs(project, f"name: v, logicalType: array, logicalTypeOptions: {{uniqueItems: true}}, items: {{{item}}}")
    assert failed(project.check('{"v": [{"n": 2}, {"n": null}]}\n{"v": null}\n', name="a.jsonl")) == []
    twice = project.check('{"v": [{"n": 3}, {"n": 3}]}\n', name="a.jsonl")
    assert failed(twice) == ["v_unique_items", "v_items_n_multiple_of"]


def test_physical_names_and_types(project):
    path = odcs(
        project,
        "name: amount, physicalName: amt, logicalType: number, physicalType: 'NUMERIC(20,2)'",
        "name: code, logicalType: string, physicalType: varchar(2)",
        table="physicalName: pay_v1\nquality: [{id: sum, query: SELECT sum(amt) FROM pay_v1, mustBeLessOrEqualTo: 5}]",
    )
    assert load_contract(path).columns[0].type == "decimal(20,2)"
    assert failed(project.check("amt,code\n5.00,NO\n")) == []
    assert failed(project.check("amt,code\n5.01,NOR\n")) == ["code.max_length", "sum"]


def test_nothing_is_dropped_and_lint_says_what_will_block(project):
    odcs(
        project,
        "name: v, logicalType: string, logicalTypeOptions: {pattern: '(?=a)b'}",
        table="""\
        quality:
          - {id: kind, type: text, description: Customers are asked first.}
          - {id: soda, type: custom, engine: soda, implementation: {type: freshness}, severity: warning}
          - {id: tsql, type: sql, query: 'SELECT getdate() FROM {object}', mustBe: 0}""",
        top="slaProperties: [{property: retention, value: 3, unit: y}]",
    )
    report = project.check("v\nb\n")
    statuses = {rule.id: rule.status for rule in report.rules}
    assert [statuses[name] for name in ("kind", "sla_retention")] == ["skipped"] * 2
    assert (report.outcome, failed(report)) == ("blocked", ["v_pattern", "soda", "tsql"])
    ran = project.cli("lint")
    assert ran.code == 1
    assert "payments.yaml:11: skipped: kind" in ran.out
    assert "payments.yaml:12: blocks: soda" in ran.out
    assert "blocked by 3 rules" in ran.out


SHOP = """\
schema:
  - name: Orders
    customProperties: [{property: gate.source.path, value: ../orders.csv}]
    properties:
      - {name: id, logicalType: integer, primaryKey: true}
      - {name: line, logicalType: integer, primaryKey: true}
      - {name: shop, logicalType: string, relationships: [{to: schema/s/properties/k}]}
  - id: s
    name: shops
    customProperties: [{property: gate, value: {source: {path: ../shops.csv}}}]
    properties:
      - {id: k, name: code, logicalType: string, primaryKey: true}
      - {name: seen, logicalType: timestamp}
slaProperties: [{property: latency, value: 2, unit: d, element: shops.seen}]
"""


def test_each_object_is_a_dataset_that_publishes(project):
    path = project.write("contracts/shop.odcs.yaml", HEAD + SHOP)
    project.write("shops.csv", "code,seen\nNO,2024-05-01 00:00:00\n")
    assert failed(project.gate.run("shops")) == ["freshness.sla"]
    project.write("shops.csv", "code,seen\nNO,2024-05-31 00:00:00\n")
    assert project.gate.run("shops").outcome == "published"
    project.write("orders.csv", "id,line,shop\n1,1,NO\n1,1,SE\n")
    assert failed(project.gate.run("orders")) == ["shop.references", "primary_key"]
    project.write("orders.csv", "id,line,shop\n1,1,NO\n1,2,NO\n")
    project.gate.run("orders")
    assert project.served("line", "orders") == [1, 2]
    assert load_contract(f"{path}#Orders").freshness is None
    assert project.cli("check", "orders.csv", "--contract", f"{path}#orders").code == 0
    with pytest.raises(ContractError, match="several datasets: orders, shops"):
        load_contract(path)
    with pytest.raises(ContractError, match="Did you mean 'shops'"):
        load_contract(f"{path}#shop")


def test_a_broken_object_stops_only_itself_and_broken_yaml_stops_all_by_name(project):
    project.write("contracts/shop.yaml", HEAD + SHOP.replace("name: line,", "name: line, nulable: no,"))
    assert [list(each) for each in project.gate.catalog.load()] == [["shops"], ["orders"]]
    project.write("contracts/shop.yaml", HEAD + SHOP + "tags: [\n")
    assert [list(each) for each in project.gate.catalog.load()] == [[], ["orders", "shops"]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("logicalType: string, requried: true", "Did you mean 'required'"),
        ("logicalType: string, logicalTypeOptions: {minimum: 1}", "Unknown key 'minimum'"),
        ("logicalType: integer, logicalTypeOptions: {minimum: null}", "has no value"),
        ("logicalType: integer, logicalTypeOptions: {minimum: x}", "not a value of type integer"),
        ("logicalType: string, quality: [{metric: nullValues}]", "compares its result with nothing"),
        ("logicalType: string, quality: [{description: d, mustBe: 0}]", "Unknown key 'mustBe'"),
        ("logicalType: string, quality: [{metric: rowCount, mustBe: 1, severity: dire}]", "cannot be 'dire'"),
        ("logicalType: date, logicalTypeOptions: {format: yyyy-ww}", "cannot read 'ww'"),
        (
            "logicalType: string, required: true, customProperties: [{property: gate.required, value: no}]",
            "contradicts",
        ),
        (
            "logicalType: string, customProperties: [{property: gate, value: {sevrity: warn}}]",
            "Did you mean 'severity'",
        ),
        ("logicalType: timestamp", "one zone"),
    ],
)
def test_errors_name_the_line_of_the_source(project, keys, message):
    zoned = "name: at, logicalType: timestamp, logicalTypeOptions: {defaultTimezone: Asia/Tokyo}"
    with pytest.raises(ContractError, match=f"payments.yaml:10: .*{message}"):
        load_contract(odcs(project, zoned, f"name: v, {keys}"))


@settings(max_examples=60)
@given(st.lists(st.sampled_from(["a", "b", "|", "^", "$", r"\$", "[|$]", "(a|b)", "(?:ab)", "b*"]), max_size=5))
def test_a_search_pattern_keeps_its_meaning(parts):
    pattern = "".join(parts)
    for value in ("", "a", "ab", "ba", "xab", "a$", "|", "abb"):
        assert bool(re.fullmatch(as_full_match(pattern), value)) == bool(re.search(pattern, value))
    assert as_full_match(anchored(pattern)) == pattern


@pytest.mark.parametrize("layout", ["yyyy-mm-dd", "yyyy-mm-dd HH:MM:ss", "yyyy-MM-dd HH:mm:SS", "yyyy-DD"])
def test_a_date_pattern_that_would_misread_values_is_refused(project, layout):
    path = odcs(project, f"name: v, logicalType: timestamp, logicalTypeOptions: {{format: '{layout}'}}")
    with pytest.raises(ContractError, match=r"payments.yaml:9: .* would misread values"):
        load_contract(path)
