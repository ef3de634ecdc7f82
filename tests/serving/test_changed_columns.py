from datetime import date

import pytest
from deltalake import DeltaTable

from gate_pipeline import operations
from tests.support.contract_edits import VERSION_2, approved
from tests.support.contracts import candidate, outcomes, read_everywhere, with_columns
from tests.support.project import DAY, DAY2, DAY3, PAYMENTS, failed, payments


def typed(kind, more=""):
    return with_columns(f"{{name: n, type: {kind}{more}}}")


def rows(**values):
    return "id,amount,n\n" + "".join(f"{key},1,{value}\n" for key, value in values.items())


def read(project):
    return {row["id"]: row.get("n", "gone") for row in read_everywhere(project.store)}


def commits(project):
    return DeltaTable(project.store / "serving/payments").version()


def two_days(project, first="1", second="2"):
    project.contract(typed("string"))
    assert outcomes([project.run(rows(a=first)), project.run(rows(b=second), DAY2)]) == ["published"] * 2


def test_earlier_partitions_stay_through_an_addition_a_tightening_and_a_removal(project):
    project.contract()
    project.run(payments("a"))
    project.contract(typed("integer"))
    project.run(rows(b=2), DAY2)
    assert read(project) == {"a": None, "b": 2}
    approved(project, typed("integer", ", minimum: 3, required: true"))
    project.run(rows(c=3), DAY3)
    assert read(project) == {"a": None, "b": 2, "c": 3}
    approved(project, PAYMENTS, VERSION_2)
    project.run(payments("d"), "2024-03-04")
    assert read(project) == dict.fromkeys("abcd", "gone")
    assert [len(each.pointers) for each in project.events("released")] == [1] * 4


def test_a_type_change_rebuilds_what_is_served_and_switches_in_one_commit(project):
    two_days(project)
    old = operations.show(project.gate, "payments", DAY)
    assert project.run(rows(a=5, b=5)).outcome == "blocked"  # A later, refused delivery is not what gets rebuilt.
    before = commits(project)
    approved(project, typed("integer"), VERSION_2)
    generation = candidate(project, rows(c=3), DAY3)
    assert (project.gate.audit(generation).outcome, read(project)) == ("passed", {"a": "1", "b": "2"})
    audits = len(project.events("audited"))
    report = project.gate.publish(generation)
    assert (report.outcome, read(project), commits(project)) == ("published", {"a": 1, "b": 2, "c": 3}, before + 1)
    assert len(project.events("audited")) == audits
    assert [each.partition for each in operations.status(project.gate)[0].blocked] == [DAY]
    for attempt in (old.attempt, *(each.attempt for each in project.events("released")[-1].pointers)):
        assert operations.replay(project.gate, "payments", attempt).same


def test_a_type_change_that_fails_moves_nothing_and_names_the_partitions(project):
    two_days(project, "x", "y")
    approved(project, typed("integer"), VERSION_2)
    assert list(map(failed, operations.audit_served(project.gate, "payments"))) == [["n.type"]] * 2
    held = project.run(rows(c=3), DAY3)
    assert (held.outcome, read(project)) == ("blocked", {"a": "x", "b": "y"})
    assert f"{DAY} (n.type), {DAY2} (n.type)" in held.reason and "--quarantined --atomic" in held.next_step
    project.deliver(rows(a=1))
    project.deliver(rows(b=2), DAY2)
    assert outcomes(operations.backfill(project.gate, "payments", quarantined=True, atomic=True)) == ["published"] * 3
    assert read(project) == {"a": 1, "b": 2, "c": 3}


def test_a_refused_batch_moves_no_rebuilt_partition_and_a_plain_run_then_does(project):
    two_days(project)
    approved(project, typed("integer"), VERSION_2)
    assert (project.run(rows(c="x"), DAY3).outcome, read(project)) == ("blocked", {"a": "1", "b": "2"})
    assert [each.partition for each in operations.status(project.gate)[0].blocked] == [DAY3]
    assert outcomes(operations.backfill(project.gate, "payments")) == ["published"]
    assert (read(project), operations.backfill(project.gate, "payments")) == ({"a": 1, "b": 2}, [])


def test_rebuilt_partitions_are_audited_together(project):
    project.contract()
    project.run(payments("1"))
    project.run(payments("01"), DAY2)
    approved(project, PAYMENTS.replace("type: string", "type: integer"), VERSION_2)
    assert f"{DAY} (id.unique)" in project.run(payments("3"), DAY3).reason
    assert project.served() == ["01", "1"]


def test_a_type_that_is_stored_alike_is_still_audited_again(project):
    two_days(project, "10:00:00", "late")
    approved(project, typed("time"), VERSION_2)
    assert f"fail: {DAY2} (n.type)" in project.gate.run("payments", DAY).reason


@pytest.mark.parametrize(("column", "values"), [("n, type: integer", [1, 2, None, 4]), ("N, type: string", "12 4")])
def test_a_column_that_comes_back_changed_is_rebuilt_where_old_files_hold_it(project, column, values):
    two_days(project)
    approved(project, PAYMENTS, VERSION_2)
    project.run(payments("c"), DAY3)
    approved(project, with_columns(f"{{name: {column}}}"), VERSION_2)
    assert project.run(rows(d=4), "2024-03-04").outcome == "published"
    assert [row[column[0]] or " " for row in read_everywhere(project.store)] == [each or " " for each in values]
    assert len(project.events("released")[-1].pointers) == 3


def test_split_landings_and_rows_set_aside_are_rebuilt_too(project):
    def contract(kind):
        columns = ("{name: day, type: date}", f"{{name: n, type: {kind}, severity: quarantine}}")
        return with_columns(*columns).replace("daily,", "daily, column: day,"), "max_quarantined: 1"

    project.contract(*contract("integer"))
    history = f"id,amount,day,n\na,1,{DAY},1\nb,1,{DAY},1.5\nc,1,{DAY2},2\n"
    operations.split(project.gate, "payments", [project.write("history.csv", history)])
    assert read(project) == {"a": 1, "c": 2}
    project.contract(*contract("boolean"))
    assert project.gate.run("payments", DAY).outcome == "blocked"
    approved(project, *contract("number"), VERSION_2)
    assert project.gate.run("payments", DAY2).outcome == "published"
    assert read(project) == {"a": 1.0, "b": 1.5, "c": 2.0}


def test_a_snapshot_is_retyped_by_a_plain_run(project):
    latest = ("grain: daily", "grain: daily, serve: latest")
    project.contract(typed("string").replace(*latest))
    project.run(rows(a=DAY))
    approved(project, typed("date").replace(*latest), VERSION_2)
    assert outcomes(operations.backfill(project.gate, "payments")) == ["published"]
    assert read(project) == {"a": date(2024, 3, 1)}
