import json
from decimal import Decimal

import pytest

from gate_pipeline import check
from gate_pipeline.intake.control_file import ControlError, read_control
from tests.support.project import DAY, DAY2, Project, failed
from tests.support.rule_cases import DAILY, HEAD, statuses

SCHEMA = "schema: [{name: kind, type: string}, {name: amount, type: 'decimal(12,2)'}]"
ROWS = "kind,amount\na,0.30\na,\nb,-0.30\n,0\n"


def rules(cases):
    return "rules: " + json.dumps([{"id": f"r{at}", **case} for at, case in enumerate(cases)])


def results(report, cases):
    return statuses(report, *(f"r{at}" for at in range(len(cases))))


TOTAL = "SELECT sum(amount) FROM batch"
# A rule, its status on ROWS, and its status on an empty batch that is allowed.
QUERIES = [
    ({"metric": TOTAL, "equals": 0}, "passed", "skipped"),
    ({"metric": TOTAL, "minimum": 0, "maximum": 0}, "passed", "skipped"),
    ({"metric": TOTAL, "minimum": 0.01}, "failed", "skipped"),
    ({"metric": TOTAL, "equals": 0.01, "tolerance": "0.01"}, "passed", "skipped"),
    ({"metric": "SELECT count(*) FROM batch", "maximum": 0}, "failed", "passed"),
    ({"metric": "SELECT count(*) FROM batch", "equals": "SELECT 5", "tolerance": "20%"}, "passed", "failed"),
    ({"metric": f"{TOTAL} WHERE amount IS NULL", "minimum": 0}, "errored", "skipped"),
    ({"metric": "SELECT 1 / 0", "minimum": 0}, "errored", "errored"),
    ({"metric": "SELECT 'nan'::DOUBLE", "minimum": 0}, "errored", "errored"),
    ({"metric": "SELECT amount FROM batch", "minimum": -1}, "errored", "skipped"),
    ({"violations": "FROM batch WHERE amount < 0"}, "failed", "passed"),
    ({"violations": "FROM batch WHERE amount < 0", "tolerance": "25%"}, "passed", "passed"),
    ({"violations": "SELECT kind, kind FROM batch WHERE kind IS NULL"}, "failed", "passed"),
    ({"violations": "FROM batch WHERE amount > 1; -- none"}, "passed", "passed"),
    ({"violations": "SELECT 1 WHERE $end - $start <> INTERVAL 1 DAY OR $now < $end"}, "passed", "passed"),
    (
        {"reconcile": {"query": "SELECT kind, count(*), sum(amount), avg(amount) FROM batch GROUP BY kind"}},
        "passed",
        "passed",
    ),
    ({"reconcile": {"query": "SELECT count(*), max(amount), max($start) FROM payments"}}, "passed", "passed"),
    ({"reconcile": {"query": "SELECT count(*) / 3 FROM batch"}}, "failed", "passed"),
    ({"reconcile": {"query": "SELECT count(*) / 3 FROM batch"}, "tolerance": "30%"}, "passed", "passed"),
    ({"reconcile": {"query": TOTAL, "engines": ["duckdb", "trino"]}}, "errored", "errored"),
    ({"reconcile": {"query": "SELECT entropy(kind) FROM batch"}}, "errored", "errored"),
]


@pytest.mark.parametrize(("content", "at"), [(ROWS, 1), ("kind,amount\n", 2)])
def test_each_query_rule_on_rows_and_on_none(project, content, at):
    project.contract(DAILY, SCHEMA, "volume: {min_rows: 0}", rules(case[0] for case in QUERIES))
    assert results(project.check(content, DAY), QUERIES) == [case[at] for case in QUERIES]


def test_a_metric_of_a_refused_empty_batch_names_the_real_cause(project):
    project.contract(HEAD, SCHEMA, rules([{"metric": TOTAL, "minimum": 0}]))
    report = project.check("kind,amount\n")
    assert (failed(report), report.rule("r0").cause) == (["volume.min_rows"], "volume.min_rows")


def test_a_disagreement_between_engines_names_the_group(project):
    # DuckDB divides whole numbers exactly, and DataFusion rounds down.
    query = "SELECT kind, count(*) / 2 AS half FROM batch WHERE kind IS NOT NULL GROUP BY kind"
    project.contract(DAILY, SCHEMA, rules([{"reconcile": {"query": query}}]))
    report = project.run(ROWS)
    [sample] = report.rule("r0").samples
    assert (report.outcome, sample.values) == ("blocked", {"kind": "b", "half": "0.5 vs 0"})


def test_engines_agree_on_local_days_and_odd_names_in_an_odd_folder(tmp_path):
    project = Project(tmp_path / "å b [1] a=9 %20")
    query = """SELECT date_trunc('day', "At") AS day, sum("a b"), min("At"), sum(a) FROM batch GROUP BY 1"""
    schema = "schema: [{name: At, type: timestamp}, {name: a b, type: number}, {name: a, type: int, maximum: 2}]"
    project.contract(DAILY, "timezone: Europe/Oslo", schema, rules([{"reconcile": {"query": query}}]))
    project.deliver("At,a b,a\n2024-03-01T22:30:00Z,0.1,1\n2024-03-01T23:30:00Z,0.2,2\n")
    report = project.gate.audit(project.gate.build(project.gate.land("payments", DAY)))
    assert (report.rule("r0").message, report.outcome) == ("duckdb and datafusion agree on 2 groups", "passed")


def test_a_consumer_sees_the_table_as_it_would_be_served(project):
    query = "SELECT partition_key, kind FROM payments"
    consumers = "consumers: [{name: dashboard, team: finance}]"
    project.contract(
        DAILY, SCHEMA, consumers, rules([{"violations": query, "consumer": "dashboard", "tolerance": "1"}])
    )
    project.run("kind,amount\nold,1\n")
    assert project.run("kind,amount\nnew,1\n").outcome == "published"
    found = project.run("kind,amount\nnext,1\n", DAY2).rule("r0")
    assert [tuple(each.values.values()) for each in found.samples] == [(DAY, "new"), (DAY2, "next")]
    assert (found.status, found.owner) == ("failed", "finance")


def test_a_rule_that_never_ends_blocks_and_leaves_the_others(project):
    endless = "SELECT sum(hash(a.range, b.range)) FROM range(1000000000) a, range(1000000000) b"
    cases = [{"metric": endless, "minimum": 0, "severity": "warn"}, {"metric": TOTAL, "equals": 0}]
    project.contract(HEAD, SCHEMA, "timeout_seconds: 1", rules(cases))
    report = project.check(ROWS)
    assert (report.outcome, results(report, cases)) == ("blocked", ["errored", "passed"])
    assert "raise timeout_seconds" in report.rule("r0").message


CONTROLLED = DAILY.replace('*"}', '*", control: "../incoming/payments/{partition}/control.json"}')
MATCHES = rules([{"metric": "SELECT sum(amount) FROM landed", "equals": "SELECT total FROM control"}])


@pytest.mark.parametrize(
    ("control", "status", "message"),
    [
        ('{"total": 0.30}', "passed", "0.30"),
        ('{"total": "0.31"}', "failed", "0.30, below the expected 0.31 by 0.01"),
        ('{"total": null}', "errored", "'equals' is null"),
        ('{"sum": 0.3}', "errored", '"total"'),
        ('{"total": 0.3', "errored", "control.json cannot be read: it is not valid JSON at line 1"),
        (None, "errored", "no control file was delivered"),
    ],
)
def test_a_total_is_held_to_the_control_file(project, control, status, message):
    project.contract(CONTROLLED, SCHEMA, MATCHES)
    if control:
        project.deliver(control, name="control.json")
    found = project.run("kind,amount\na,0.10\nb,0.20\n").rule("r0")
    assert (found.status, message in found.message) == (status, True)


@pytest.mark.parametrize("data", ["data/{partition}.json", "data/*.json"])
def test_a_control_file_is_told_from_data_that_is_named_alike(project, data):
    source = f"source: {{path: 'x/{{partition}}/{data}', control: 'totals/{{partition}}.json'}}"
    path = project.contract(HEAD, "partition: {grain: daily, start: 2024-01-01}", source, SCHEMA, MATCHES)
    rows = project.write(f"data/{DAY}.json", '[{"kind": "a", "amount": 1}]')
    assert check(rows, path).rule("r0").status == "skipped"
    assert check([rows, project.write(f"totals/{DAY}.json", '{"total": 1}')], path).rule("r0").status == "passed"


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ('{"v": 12345678901234567890.12}', [Decimal("12345678901234567890.12")]),
        ('[{"v": 1e3}, {"v": "0.5"}, {"w": 1}]', [1000, Decimal("0.5"), None]),
        ('{"v": 0}\n{"v": 2}', [0, 2]),
        ('{"v": {"sum": 1e3}}', [{"sum": 1000}]),
        ("\ufeffv;w\r\n 1.50 ;x\r\n".encode(), [Decimal("1.5")]),
        ("v\n007\n".encode("utf-16"), ["007"]),
    ],
)
def test_control_values_are_exact(project, content, values):
    assert read_control(project.write("control", content))["v"].to_pylist() == values


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no records"),
        ("[1]", "no records"),
        ('{"v": 1, "v": 2}', "twice"),
        ('[{"v": 1}, {"V": 2}]', "twice"),
        ('[{"v": 1}, {"v": "x"}]', "'v' mixes"),
        ('{"v": 1e999999999}', "38 digits"),
        ("v,w\n1\n", "fewer fields"),
        (b"v\n\xff\n", "UTF-8"),
    ],
)
def test_a_bad_control_file_says_why(project, content, message):
    with pytest.raises(ControlError, match=message):
        read_control(project.write("control", content))
