"""Many partitions in one command."""

import shutil

import pytest
from deltalake import DeltaTable

from gate_pipeline import operations
from gate_pipeline.errors import UsageError
from tests.support.contract_edits import approved
from tests.support.contracts import outcomes, with_columns
from tests.support.project import DAY, DAY2, DAY3, PAYMENTS, failed, payments

HISTORY = with_columns("{name: at, type: timestamp}", "{name: n, type: integer, severity: quarantine}").replace(
    "grain: daily", "grain: daily, column: at"
)


def backfill(project, *range, **options):
    return {
        report.partition: report.outcome for report in operations.backfill(project.gate, "payments", *range, **options)
    }


def test_a_range_recovers_from_corrected_files_and_from_retained_raw(project):
    project.contract(PAYMENTS, "rules: [{id: small, assert: amount < 9}]")
    for day, content in ((DAY, payments("a", "a")), (DAY2, payments("b")), (DAY3, payments("c", amount="10"))):
        project.deliver(content, day)
    project.deliver(payments("z"), "not-a-day")
    assert backfill(project) == {DAY: "blocked", DAY2: "published", DAY3: "blocked"}
    assert backfill(project) == {}
    assert backfill(project, DAY2, DAY3, quarantined=True) == {DAY3: "blocked"}

    shutil.rmtree(project.root / "incoming")
    project.deliver(payments("a"))
    approved(project)
    assert backfill(project, quarantined=True) == {DAY: "published", DAY3: "published"}
    assert (backfill(project, quarantined=True), project.served()) == ({}, ["a", "b", "c"])

    project.deliver(payments("d"), DAY2)
    project.gate.land("payments", DAY2)  # As if the run had died here.
    assert backfill(project) == {DAY2: "published"}


def test_nothing_is_missing_on_a_day_off_but_its_files_are_taken(project):
    project.contract(PAYMENTS.replace("grain: daily", "grain: daily, days: [mon, tue, fri], except: [2024-03-04]"))
    project.deliver(payments("saturday"), DAY2)
    assert backfill(project, DAY, "2024-03-06") == {DAY: "missing", DAY2: "published", "2024-03-05": "missing"}


@pytest.mark.parametrize("selection", [(), (DAY, DAY3)])
def test_a_day_that_cannot_be_run_stops_no_other(project, selection):
    project.contract()
    project.deliver(payments("a")).with_name("link.csv").symlink_to("nowhere")
    project.deliver(payments("b"), DAY2)
    with pytest.raises(UsageError, match=rf"1 partition could not be run:\n  {DAY}: .*link.csv"):
        backfill(project, *selection)
    assert project.served() == ["b"]


def test_an_atomic_range_is_one_commit_or_none(project):
    project.contract()
    project.deliver(payments("a"))
    project.deliver(payments("k"), DAY2)
    assert backfill(project, DAY, DAY3, atomic=True) == {DAY: "blocked", DAY2: "blocked", DAY3: "missing"}
    project.deliver(payments("k"), DAY3)
    held, *sharing = operations.backfill(project.gate, "payments", DAY, DAY3, atomic=True)
    assert [failed(report) for report in sharing] == [["id.unique"]] * 2
    assert (held.reason, project.served()) == (f"it passed, but is held back with {DAY2}, {DAY3}", [])
    project.deliver(payments("c"), DAY3)
    assert set(backfill(project, quarantined=True, atomic=True).values()) == {"published"}
    assert DeltaTable(project.store / "serving/payments").version() == 0

    # Neither day could go first alone.
    project.deliver(payments("k"))
    project.deliver(payments("a"), DAY2)
    assert backfill(project, DAY, DAY3, atomic=True) == {DAY: "published", DAY2: "published", DAY3: "unchanged"}
    assert project.served("id, partition_key") == [("a", DAY2), ("c", DAY3), ("k", DAY)]
    assert operations.replay(project.gate, "payments", operations.show(project.gate, "payments", DAY).attempt).same


def test_history_is_split_in_the_contracts_zone_with_every_row_accounted_for(project):
    project.contract(HISTORY, "timezone: America/New_York\nmax_quarantined: 50%")
    file = project.write(
        "history.csv",
        "id,amount,at,n\n"
        "a,1,2024-03-02T04:59:59Z,1\n"
        "b,1,2024-03-02T05:00:00Z,1\n"
        "d,0,2024-03-03T12:00:00,1\n"
        "c,1,2024-03-02T23:59:59,x\n",
    )
    reports = operations.split(project.gate, "payments", file)
    assert outcomes(reports) == ["published", "published", "blocked"]
    assert [(r.rows.landed, r.rows.quarantined) for r in reports] == [(1, 0), (2, 1), (1, 0)]
    assert project.served("id, partition_key") == [("a", DAY), ("b", DAY2)]
    assert outcomes(operations.split(project.gate, "payments", file)) == ["unchanged", "unchanged", "blocked"]
    assert len(list((project.store / "restricted/payments/raw").iterdir())) == 1

    file.unlink()
    [row] = operations.failing_rows(project.gate, "payments", DAY2).read_all().to_pylist()
    assert (row["_line"], row["id"], row["n"]) == (5, "c", "x")
    replayed = operations.replay(project.gate, "payments", reports[1].attempt)
    assert (replayed.same, replayed.same_bytes) == (True, True)
    approved(project, HISTORY.replace(", minimum: 0.01", ""), "timezone: America/New_York")
    assert backfill(project, quarantined=True) == {DAY3: "published"}
    assert project.served() == ["a", "b", "d"]


def test_a_split_day_is_not_rebuilt_in_a_zone_that_would_lose_its_rows(project):
    project.contract(HISTORY)
    content = "id,amount,at\na,1,2024-03-01T12:00:00Z\nb,1,2024-03-01T23:00:00Z\n"
    operations.split(project.gate, "payments", project.write("history.csv", content))
    approved(project, HISTORY, "timezone: Europe/Berlin")
    with pytest.raises(UsageError, match="Split the file again"):
        project.gate.run("payments", DAY)
    assert project.served() == ["a", "b"]
    assert outcomes(operations.split(project.gate, "payments", "history.csv", atomic=True)) == ["published"] * 2
    assert project.served("id, partition_key") == [("a", DAY), ("b", DAY2)]


def test_nothing_is_split_when_a_row_belongs_nowhere(project):
    project.contract(HISTORY)
    content = "id,amount,at\na,1,2024-03-01T12:00\nb,1,\nc,1,2024-02-01T12:00\nd,1,2024-03-03T12:00\n"
    [report] = operations.split(project.gate, "payments", project.write("history.csv", content), DAY, DAY2)
    assert (report.outcome, project.served(), len(project.events("received"))) == ("blocked", [], 1)
    for cause in ("empty or not a timestamp (first at history.csv:3)", f"before {DAY}", f"after {DAY2}"):
        assert cause in report.reason
