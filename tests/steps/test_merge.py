"""A change feed through the four steps: what is judged, what is held, and what readers get."""

import pytest

from gate_pipeline import operations
from tests.support.changes import ACCOUNTS, SKIPPING, changes, deliver, ids, merge, outcomes, withdraw
from tests.support.contract_edits import approved
from tests.support.project import failed
from tests.support.sites import SIGNED


@pytest.fixture(autouse=True)
def _accounts(project):
    project.contract(ACCOUNTS, name="accounts")


def test_a_late_change_neither_overwrites_a_newer_one_nor_revives_a_deleted_key(project):
    merge(project, "b.csv", "u,1,20,new", "d,2,21")
    report = merge(project, "a.csv", "u,1,10,old", "u,2,11,gone", "u,3,12,cy")
    assert (report.outcome, report.delivery, report.serving.rows) == ("published", "a.csv", 2)
    assert project.served("id, handle", "accounts") == [(1, "new"), (3, "cy")]


def test_a_conflict_names_both_lines_even_if_a_later_change_has_won(project):
    merge(project, "a.csv", "u,2,1,bob", "u,1,1,ann", "u,1,2,anne")
    assert merge(project, "again.csv", "u,2,1,bob", "u,1,1,ann", "u,1,2,anne").ok
    report = merge(project, "b.csv", "u,1,1,other")
    assert failed(report) == ["merge.conflict"]
    assert report.rule("merge.conflict").message.endswith("b.csv:2 differs from a.csv:3")
    assert operations.failing_rows(project.gate, "accounts", delivery="b.csv").read_all()["_line"].to_pylist() == [2]


def test_unique_judges_the_merged_table_before_it_is_visible(project):
    merge(project, "a.csv", "u,1,1,ann", "u,2,2,bob")
    report = merge(project, "b.csv", "u,4,3,dee", "u,3,3,ann")
    assert [(each.file, each.line) for each in report.rule("handle.unique").samples] == [("a.csv", 2), ("b.csv", 3)]
    assert ids(project) == [1, 2]
    assert operations.failing_rows(project.gate, "accounts", delivery="b.csv").read_all()["id"].to_pylist() == ["3"]
    assert merge(project, "b.csv", "u,3,3,ann", "d,1,4").ok
    assert ids(project) == [2, 3]


def test_references_and_sql_judge_the_merged_table(project):
    project.contract("name: handles", "owner: {team: t}", "schema: [{name: handle, type: string}]", name="handles")
    project.gate.run("handles", data=project.write("handles.csv", "handle\nann\nbob\n"))
    rule = "rules: [{id: credit, metric: SELECT sum(credit) FROM accounts, maximum: 10}]"
    project.contract(SKIPPING.replace("unique: true", "references: handles"), rule, name="accounts")
    assert merge(project, "a.csv", "u,1,1,unknown,99", "u,1,2,ann,6").ok
    assert failed(merge(project, "b.csv", "u,2,3,bob,6")) == ["credit"]
    assert failed(merge(project, "c.csv", "u,2,4,eve,1")) == ["handle.references"]


def test_too_many_deletes_need_a_waiver_and_then_the_held_deliveries_follow(project):
    merge(project, "a.csv", "u,1,1,ann", "u,2,2,bob", "u,3,3,cy")
    deliver(project, "b.csv", "d,1,4", "d,2,5")
    deliver(project, "c.csv", "u,4,6,dee")
    refused, held = operations.backfill(project.gate, "accounts")
    assert (failed(refused), failed(held), held.outcome) == (["volume.shrink"], [], "blocked")
    assert "waits for b.csv" in held.reason
    project.wait(hours=2)
    operations.gc(project.gate)  # The table that the refusal saw is gone.
    operations.waive(project.gate, "accounts", delivery="b.csv", rule="volume.shrink", expires="2999-01-01", **SIGNED)
    assert outcomes(project, quarantined=True) == {"b.csv": "published", "c.csv": "published"}
    assert ids(project) == [3, 4]


@pytest.mark.parametrize("remedy", ["corrected", "withdrawn"])
def test_a_refusal_holds_only_what_comes_after_it(project, remedy):
    deliver(project, "b.csv", "u,2,2,bob,-1")
    deliver(project, "c.csv", "u,3,3,cy")
    assert outcomes(project) == {"b.csv": "blocked", "c.csv": "blocked"}
    deliver(project, "a.csv", "u,1,1,ann")
    assert outcomes(project) == {"a.csv": "published"}
    by_hand = project.gate.run("accounts", data=project.write("0.csv", changes("u,4,4,dee")))
    assert "waits for b.csv" in by_hand.reason
    if remedy == "corrected":
        deliver(project, "b.csv", "u,2,2,bob")
    else:
        withdraw(project, "b.csv")
    assert set(outcomes(project).values()) == {"published"}
    assert ids(project) == ([1, 2, 3, 4] if remedy == "corrected" else [1, 3, 4])


def test_a_refused_replacement_holds_the_next_delivery_while_a_rebuild_is_pending(project):
    merge(project, "a.csv", "u,1,1,ann")
    assert merge(project, "a.csv", "u,1,1,ann,-1").outcome == "blocked"
    retyped = ACCOUNTS.replace("name: credit, type: integer", "name: credit, type: number")
    project.contract(retyped, "version: 2", name="accounts")
    operations.approve(project.gate, "accounts", **SIGNED)
    assert "waits for a.csv" in merge(project, "b.csv", "u,2,2,bob").reason
    assert ids(project) == [1]
    deliver(project, "a.csv", "u,1,1,ann,1")
    assert outcomes(project) == {"a.csv": "published", "b.csv": "published"}


def test_a_feed_can_begin_with_a_delivery_of_no_rows(project):
    project.contract(ACCOUNTS, "volume: {min_rows: 0}", name="accounts")
    assert merge(project, "a.csv").outcome == "published"
    assert ids(project) == []
    assert merge(project, "b.csv", "u,1,1,ann").outcome == "published"
    assert withdraw(project, "b.csv").ok
    assert (ids(project), operations.verify(project.gate)[0].problems) == ([], ())


def test_skip_lets_later_deliveries_pass(project):
    project.contract(SKIPPING, name="accounts")
    deliver(project, "a.csv", "u,1,1,ann,-1")
    deliver(project, "b.csv", "u,2,2,bob")
    assert outcomes(project) == {"a.csv": "blocked", "b.csv": "published"}


def test_deliveries_that_need_each_other_pass_in_one_release(project):
    merge(project, "a.csv", "u,1,1,ann", "u,2,2,bob")
    deliver(project, "b.csv", "u,1,3,bob")
    deliver(project, "c.csv", "u,2,4,ann")
    assert set(outcomes(project).values()) == {"blocked"}
    assert outcomes(project, quarantined=True, atomic=True) == {"b.csv": "published", "c.csv": "published"}
    assert project.served("id, handle", "accounts") == [(1, "bob"), (2, "ann")]
    assert len(project.events("released", "accounts")) == 2


def test_a_row_that_is_set_aside_changes_nothing(project):
    text = ACCOUNTS.replace("minimum: 0", "minimum: 0, severity: quarantine")
    project.contract(text, "max_quarantined: 1", name="accounts")
    merge(project, "a.csv", "u,1,1,ann,5")
    report = merge(project, "b.csv", "u,1,2,ann,-1", "u,2,3,bob,1")
    assert (report.outcome, report.rows.quarantined) == ("published", 1)
    assert project.served("id, credit", "accounts") == [(1, 5), (2, 1)]


def test_a_delivery_is_audited_again_if_another_is_merged_meanwhile(project):
    project.contract(SKIPPING, name="accounts")
    gate = project.gate
    slow = gate.build(gate.land("accounts", data=project.write("slow.csv", changes("u,1,1,ann"))))
    assert gate.audit(slow).outcome == "passed"
    merge(project, "quick.csv", "u,2,2,bob")
    assert gate.publish(slow).outcome == "published"
    assert ids(project) == [1, 2]


def test_a_damaged_table_is_never_the_start_of_the_next(project):
    first = merge(project, "a.csv", "u,1,1,ann")
    file = project.store / f"restricted/accounts/generations/{first.serving.generation}/data/part-00000.parquet"
    file.unlink()
    file.write_bytes(b"damaged")
    assert merge(project, "b.csv", "u,2,2,bob").ok
    assert ids(project) == [1, 2]


def test_a_table_may_be_empty(site):
    site.contract(
        ACCOUNTS, "volume: {min_rows: 0, max_shrink: 100%}", "audiences: {team: {columns: [id]}}", name="accounts"
    )
    for name, rows, left in [("a.csv", [], []), ("b.csv", ["u,1,1,ann"], [1]), ("c.csv", ["d,1,2"], [])]:
        report = merge(site, name, *rows)
        assert (report.outcome, ids(site), ids(site, "accounts__team")) == ("published", left, left)
    assert site.problems() == []


def test_a_withdrawn_delivery_does_not_come_back_under_another_name(project):
    merge(project, "a.csv", "u,1,1,ann")
    merge(project, "b.csv", "u,2,2,bob")
    withdraw(project, "b.csv")
    assert failed(merge(project, "b (copy).csv", "u,2,2,bob")) == ["delivery.repeated"]
    assert ids(project) == [1]


def test_an_audit_fails_only_the_rows_that_are_still_served(project):
    merge(project, "a.csv", "u,1,1,ann,9", "u,2,2,bob,9")
    merge(project, "b.csv", "u,1,3,ann,9", "u,3,4,cy,9", "u,4,5,dee,1", "d,2,6")
    merge(project, "c.csv", "u,1,7,ann,1")
    approved(project, ACCOUNTS, "rules: [{id: small, assert: credit < 5}]", name="accounts")
    report = project.gate.run("accounts", delivery="a.csv")
    assert (report.outcome, failed(report)) == ("unchanged", [])
    reports = operations.audit_served(project.gate, "accounts")
    assert [failed(report) for report in reports] == [[], ["small"], []]
    assert [each.label for each in operations.status(project.gate, "accounts")[0].failing] == ["b.csv"]
    exported = operations.failing_rows(project.gate, "accounts", attempt=reports[1].attempt)
    assert exported.read_all()["id"].to_pylist() == ["3"]
    assert operations.replay(project.gate, "accounts", reports[0].attempt).same
    assert failed(withdraw(project, "b.csv").report) == ["merge.revived"]
