"""Which delivery is current follows its bytes and the ledger's order, never its route or a clock."""

import time

import pytest

from gate_pipeline import UsageError, operations
from gate_pipeline.contract.origin import Origin
from tests.support.pending import pending_runs
from tests.support.project import DAY, PAYMENTS, payments
from tests.support.stores import SIGNED


@pytest.fixture
def gate(project):
    project.contract(PAYMENTS, "volume: {max_shrink: 100%}")
    return project.gate


def pending(project):
    return pending_runs(project.gate.store, project.gate.contract("payments"), 0, time.time() + 9)


def test_a_rolled_back_file_does_not_return_by_another_route_or_name(project, gate):
    project.run(payments("good"))
    bad = project.deliver(payments("bad"))
    gate.run("payments", DAY, bad)
    operations.rollback(gate, "payments", DAY, **SIGNED)
    assert (gate.run("payments", DAY).outcome, pending(project)) == ("rolled_back", [])

    bad.rename(bad.with_name("renamed.csv"))
    for correction in (False, True):
        report = gate.run("payments", DAY, correction=correction)
        assert (report.outcome, project.served()) == ("rolled_back", ["good"])
    assert operations.rollback(gate, "payments", DAY, to=report.generation, owner="ops", reason="it was right").ok
    assert project.served() == ["bad"]


@pytest.mark.parametrize("how", ["rolled back", "corrected by hand"])
def test_a_file_that_was_taken_out_does_not_return_beside_a_new_one(project, gate, how):
    project.run(payments("good"), name="1.csv")
    project.run(payments("bad"), name="2.csv")
    if how == "rolled back":
        operations.rollback(gate, "payments", DAY, **SIGNED)
    else:
        gate.run("payments", DAY, project.write("fix.csv", payments("good")))
    report = project.run(payments("late"), name="3.csv")
    assert (report.outcome, project.served()) == ("blocked", ["good"])
    assert f"of landing 2, which was {how}" in report.reason and "--correction" in report.next_step

    assert gate.run("payments", DAY, correction=True).outcome == "published"
    assert project.run(payments("later"), name="4.csv").outcome == "published"


def test_replacing_the_bad_file_is_a_new_delivery(project, gate):
    project.run(payments("good"), name="1.csv")
    project.run(payments("bad"), name="2.csv")
    operations.rollback(gate, "payments", DAY, **SIGNED)
    assert (project.run(payments("fixed"), name="2.csv").outcome, project.served()) == ("published", ["fixed", "good"])


def test_a_stale_source_does_not_undo_a_fix_however_it_first_came(project, gate):
    stale = project.deliver(payments("stale"))
    gate.run("payments", DAY, stale)
    gate.run("payments", DAY, project.write("fix.csv", payments("fixed")))
    for _ in range(2):
        assert (gate.run("payments", DAY).outcome, pending(project)) == ("unchanged", [])
        stale = stale.rename(stale.with_name("again.csv"))
    assert project.served() == ["fixed"]


def test_files_that_expire_are_no_delivery_unless_someone_says_so(project, gate):
    files = [project.deliver(payments(name), name=f"{name}/part.csv") for name in "abc"]
    gate.run("payments", DAY)
    for file in files[:2]:
        file.unlink()
        report = gate.run("payments", DAY)
        assert (report.outcome, "--correction" in report.reason, pending(project)) == ("unchanged", True, [])
    assert project.served() == ["a", "b", "c"]
    assert (gate.run("payments", DAY, correction=True).outcome, project.served()) == ("published", ["c"])


def test_removing_a_refused_file_counts_when_the_partition_is_asked_for(project, gate):
    project.deliver(payments("a"), name="1.csv")
    project.run(payments("a"), name="2.csv")
    (project.root / f"incoming/payments/{DAY}/2.csv").unlink()
    assert [report.outcome for report in operations.backfill(gate, "payments", DAY, DAY)] == ["blocked"]
    assert [report.outcome for report in operations.backfill(gate, "payments", quarantined=True)] == ["published"]


def test_a_rollback_goes_only_to_what_was_served(project, gate):
    project.run(payments("a"))
    project.run(payments("b"))
    project.deliver(payments("never"))
    never = gate.build(gate.land("payments", DAY))
    with pytest.raises(UsageError, match="never served"):
        operations.rollback(gate, "payments", DAY, to=never.id, **SIGNED)

    operations.rollback(gate, "payments", DAY, **SIGNED)
    [barred] = operations.backfill(gate, "payments", DAY, DAY, correction=True)
    assert (barred.outcome, barred.next_step.endswith("--correction")) == ("rolled_back", True)
    assert (gate.run("payments", DAY, correction=True).outcome, project.served()) == ("published", ["never"])


def test_a_clock_that_ran_fast_once_stops_no_later_edit_or_waiver(project, gate):
    early = gate.contract("payments").with_origin(Origin(read_ns=time.time_ns() + 10**15))
    project.deliver(payments("a"))
    gate.run(early, DAY)
    project.contract(PAYMENTS, "volume: {max_shrink: 100%}", "samples: 5")
    assert project.run(payments("b")).outcome == "published"
    assert gate.run(early, DAY).outcome != "published"


@pytest.mark.parametrize("how", ["rolled back", "corrected by hand"])
def test_one_of_several_files_that_were_taken_out_does_not_return(project, gate, how):
    project.run(payments("good"), name="1.csv")
    project.deliver(payments("bad"), name="2.csv")
    project.run(payments("worse"), name="3.csv")
    if how == "rolled back":
        operations.rollback(gate, "payments", DAY, **SIGNED)
    else:
        gate.run("payments", DAY, project.write("fix.csv", payments("good")))
    report = project.run(payments("fixed"), name="3.csv")
    assert (report.outcome, project.served()) == ("blocked", ["good"])
    assert "still holds 2.csv" in report.reason


def test_refusing_another_delivery_does_not_let_expired_files_erode_the_table(project, gate):
    first, _ = (project.deliver(payments(name), name=f"{name}.csv") for name in "ab")
    gate.run("payments", DAY)
    assert gate.run("payments", DAY, project.write("bad.csv", payments("x", "x"))).outcome == "blocked"
    first.unlink()
    assert (gate.run("payments", DAY).outcome, project.served()) == ("blocked", ["a", "b"])


def test_a_delivery_that_lost_one_file_and_gained_another_says_so(project, gate):
    first, _ = (project.deliver(payments(name), name=f"{name}.csv") for name in "ab")
    gate.run("payments", DAY)
    first.unlink()
    project.deliver(payments("c"), name="c.csv")
    assert "this delivery lacks a.csv of landing 1" in project.cli("run", "payments").out
