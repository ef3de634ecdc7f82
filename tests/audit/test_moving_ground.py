"""Rules whose verdict rests on more than the delivery: other tables, other partitions, the time."""

import pytest

from gate_pipeline import operations
from tests.support.project import DAY, DAY2, failed
from tests.support.stores import SIGNED


def ids(*numbers):
    return "id\n" + "".join(f"{number}\n" for number in numbers)


def contract(project, name, *lines):
    project.contract(f"name: {name}\nowner: {{team: t}}", *lines, name=name)


def run(project, name, text, day=None):
    return project.gate.run(name, day, project.write("f.csv", text))


@pytest.mark.parametrize("where", [None, "id > 0"])
def test_a_waiver_covers_no_more_rows_than_failed_when_it_was_granted(project, where):
    contract(project, "parent", "schema: [{name: id, type: integer}]")
    contract(project, "child", "schema: [{name: id, type: integer, references: parent.id, severity: waivable}]")
    run(project, "parent", ids(1, 2))
    run(project, "child", ids(1, 2, 3))
    grant = {"rule": "id.references", "expires": "2099-01-01", "where": where, **SIGNED}
    operations.waive(project.gate, "child", **grant)
    run(project, "parent", ids(1))
    report = project.gate.run("child")
    assert (report.outcome, "granted for 1 failing row" in report.rule("id.references").message) == ("blocked", True)
    operations.waive(project.gate, "child", **grant)
    assert project.gate.run("child").outcome == "published"


@pytest.mark.parametrize(
    ("newest", "fails"), [("2024-06-01T11:00Z", False), ("2024-06-02T01:00Z", False), ("2042-06-01T11:00Z", True)]
)
def test_a_time_far_in_the_future_is_not_fresh(project, newest, fails):
    contract(project, "a", "schema: [{name: seen, type: timestamp}]", "freshness: {sla_hours: 3, measured_by: seen}")
    report = run(project, "a", f"seen\n2020-01-01T08:00Z\n{newest}\n")
    assert failed(report) == (["freshness.sla"] if fails else [])


def test_a_self_reference_counts_as_a_reference(project):
    schema = "schema: [{name: id, type: string}, {name: parent, type: string, references: a.id}]"
    contract(project, "a", "partition: {grain: daily, start: 2024-03-01}", schema)
    run(project, "a", "id,parent\n1,\n5,1\n", DAY)
    run(project, "a", "id,parent\n2,1\n", DAY2)
    assert failed(run(project, "a", "id,parent\n1,\n", DAY)) == []
    assert "1 served row of a" in run(project, "a", "id,parent\n9,\n", DAY).rule("references.dropped").message
    assert operations.rollback(project.gate, "a", DAY, withdraw=True, **SIGNED).dependents == ("a",)
