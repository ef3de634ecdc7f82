"""Datasets whose delivery is a query over others."""

from decimal import Decimal

import pytest

from gate_pipeline import operations
from gate_pipeline.errors import UsageError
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
