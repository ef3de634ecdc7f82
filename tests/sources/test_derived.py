"""Datasets whose delivery is a query over others."""

import io
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gate_pipeline import operations
from gate_pipeline.engines.duckdb import DuckDB
from gate_pipeline.errors import UsageError
from gate_pipeline.sources.derived import DerivedSource
from gate_pipeline.store import attempts
from tests.support.project import DAY, DAY2, DAY3, payments

TOTALS = """
    name: totals
    owner: {team: finance}
    source:
      sql: SELECT sum(amount) AS total FROM payments WHERE partition_key = $partition
    partition: {grain: daily, start: 2024-03-01}
    schema:
      - {name: total, type: "decimal(12,2)", required: true}
"""


def refresh(project):
    return {report.partition: report.outcome for report in operations.backfill(project.gate, "totals")}


def test_a_derived_dataset_follows_what_its_input_serves_and_then_rests(project):
    project.contract()
    project.contract(TOTALS, name="totals")
    assert project.gate.run("totals", DAY).reason == "its input payments serves nothing yet"
    project.run(payments("a", "b"))
    project.run(payments("c"), DAY2)
    project.run(payments("x", "x"), DAY3)
    assert refresh(project) == {DAY: "published", DAY2: "published"}
    assert project.gate.run("totals", DAY3).reason == f"its input payments does not serve {DAY3} yet"

    project.run(payments("c", amount="7.25"), DAY2)
    assert refresh(project) == {DAY: "unchanged", DAY2: "published"}
    assert refresh(project) == {}
    assert project.served("total", "totals") == [Decimal("7.25"), Decimal("10.00")]
    attempt = operations.show(project.gate, "totals", DAY2).attempt
    assert attempts.read_evidence(project.gate.store, "totals", attempt).inputs == {"payments": 3}
    assert operations.replay(project.gate, "totals", attempt).same


def test_a_query_that_fails_on_one_day_stops_no_other(project):
    project.contract()
    project.contract(TOTALS.replace("sum(amount)", "sum(CAST(id AS INTEGER))"), name="totals")
    project.run(payments("secret"))
    project.run(payments("4"), DAY2)
    with pytest.raises(UsageError, match=f"{DAY}: source.sql of totals failed") as raised:
        refresh(project)
    assert "secret" not in str(raised.value)
    assert project.served("total", "totals") == [4]


def derive(project, expression, type_="string"):
    source = f'source: {{sql: "SELECT {expression} AS v FROM payments"}}'
    project.contract("name: odd\nowner: {team: t}", source, f"schema: [{{name: v, type: {type_}}}]", name="odd")
    contract = project.gate.contract("odd")
    return DerivedSource(project.gate.store, contract).fetch("", project.root / "scratch").delivery.files[0].path


def test_a_result_lands_as_the_query_shows_it_or_its_column_is_named(project):
    project.contract()
    project.run(payments("a"))
    shown = {"INTERVAL 36 HOURS": "36:00:00", "['12:00:00+05'::TIMETZ]": ["12:00:00+05"], "'101'::BIT": "101"}
    for expression, value in shown.items():
        assert pq.read_table(derive(project, expression)).to_pylist() == [{"v": value}]
    for expression in ("union_value(n := id)", "TIME '24:00:00'", f"'{2**128 - 1}'::UHUGEINT", "id::VARIANT"):
        with pytest.raises(UsageError, match=r"Column 'v' of source\.sql of odd"):
            derive(project, f"id, {expression}")


def test_an_ordinary_result_is_written_as_duckdb_exports_it(project):
    """Any other bytes would make every derived partition land again after an upgrade."""
    project.contract()
    project.run(payments("b", "a"))
    columns = "id, [id] AS l, 7::UHUGEINT AS u, TIMESTAMP_NS '2024-03-01' AS t, 1::HUGEINT"
    plain = io.BytesIO()
    with DuckDB([]) as engine:
        rows = engine.table(f"SELECT {columns} AS v FROM (VALUES ('a'), ('b')) AS payments(id)")
    pq.write_table(rows, plain)
    assert derive(project, columns).read_bytes() == plain.getvalue()


def test_a_derived_dataset_warns_of_inputs_that_are_refused_or_withdrawn(project):
    days = "partition: {grain: daily, start: 2024-03-01}"
    project.contract("name: a", "owner: {team: t}", days, "schema: [{name: n, type: integer, minimum: 0}]", name="a")
    total = "schema: [{name: total, type: integer}]"
    query = "SELECT sum(n)::BIGINT AS total FROM a"
    project.contract("name: whole", "owner: {team: t}", f"source: {{sql: {query}}}", total, name="whole")
    daily = f"source: {{sql: {query} WHERE partition_key = $partition}}"
    project.contract("name: daily", "owner: {team: t}", days, daily, total, name="daily")

    def deliver(day, n):
        project.gate.run("a", day, pa.table({"n": [n]}))

    def result(report):
        return next(rule for rule in report.rules if rule.id == "inputs.complete")

    for day, n in {"2024-03-01": 1, "2024-03-02": -1, "2024-03-03": 3}.items():
        deliver(day, n)
    operations.rollback(project.gate, "a", "2024-03-03", withdraw=True, owner="o", reason="r")
    report = project.gate.run("whole")
    assert report.outcome == "published"
    assert result(report).message == "a 2024-03-02 is refused, a 2024-03-03 is withdrawn"
    assert result(project.gate.run("daily", partition="2024-03-01")).status == "passed"
    deliver("2024-03-02", 2)
    deliver("2024-03-03", 4)
    assert result(project.gate.run("whole")).status == "passed"
    assert operations.replay(project.gate, "whole", report.attempt).same
