import pytest

from gate_pipeline import operations
from gate_pipeline.errors import UsageError
from tests.support.consumers import delta, reachable
from tests.support.contract_edits import LAX, VERSION_2, approved
from tests.support.pending import pending_runs
from tests.support.project import DAY, DAY2, DAY3, PAYMENTS, failed, payments

LATEST = PAYMENTS.replace("start: 2024-03-01", "start: 2024-03-01, serve: latest")
WHOLE = PAYMENTS.replace("partition: {grain: daily, start: 2024-03-01}", "").replace("{partition}/", "")


def back(project, *more, partition=DAY, reason="wrong"):
    chosen = ["--partition", partition] if partition else []
    return project.cli("rollback", "payments", *chosen, "--owner", "ana", "--reason", reason, *more)


def test_each_rollback_goes_one_step_back_and_only_a_new_delivery_undoes_it(project):
    project.contract()
    gate, (first, _, third) = project.gate, [project.run(payments(each)) for each in "123"]
    project.deliver(payments("4"))
    slow = gate.build(gate.land("payments", DAY))
    assert gate.audit(slow).outcome == "passed"
    assert "ROLLED BACK" in back(project).out
    assert (gate.publish(slow).outcome, delta(project), reachable(project)) == ("rolled_back", ["2"], {"1", "2"})
    again = back(project)
    assert (again.code, "done already" in again.out, project.served()) == (0, True, ["2"])
    assert (back(project, reason="also wrong").code, project.served(), reachable(project)) == (0, ["1"], {"1"})
    assert "no earlier delivery" in back(project, reason="and this").err
    for selection in ([], ["--quarantined"], ["--partition", DAY], ["--from", DAY, "--to", DAY, "--atomic"]):
        project.cli("run", "payments", *selection)
    assert (project.served(), pending_runs(gate.store, gate.contract("payments"), 0, 2e9)) == (["1"], [])

    approved(project, PAYMENTS.replace("type: string", "type: integer"), VERSION_2)
    assert (project.cli("run", "payments").code, project.served()) == (0, [1])
    assert "done already" in back(project, reason="also wrong").out
    assert "the one that is served" in back(project, "--to", first.generation).err
    assert "WITHDRAWN" in back(project, "--withdraw").out
    assert (gate.run("payments", DAY).outcome, delta(project)) == ("rolled_back", [])
    assert "WITHDRAWN" in project.cli("status").out
    assert (back(project, "--to", third.generation).code, project.served()) == (0, [3])
    assert "done already" in back(project, "--to", third.generation).out
    assert (project.run(payments("5")).outcome, operations.status(gate)[0].rollbacks) == ("published", ())
    assert operations.verify(gate)[0].problems == ()


def test_no_snapshot_that_was_passed_over_or_withdrawn_comes_back(project):
    project.contract(LATEST)
    gate, first = project.gate, project.run(payments("a"))
    project.run(payments("b"), DAY2)
    project.run(payments("c"), DAY3)
    assert f"served is {DAY3}" in back(project, "--to", first.generation).err
    assert "Nothing is served there" in project.cli("show", "payments", "--partition", DAY, "--served").err
    assert back(project, "--to", first.generation, partition=DAY3).code == 0
    assert [each.outcome for each in operations.backfill(gate, "payments", DAY2, DAY3)] == ["rolled_back"] * 2
    project.run(payments("d"), DAY2)
    project.run(payments("e"), DAY3)
    assert (back(project, partition=DAY3).code, project.served()) == (0, ["d"])
    assert (back(project, "--withdraw", partition=DAY2).code, project.served()) == (0, [])
    assert [each.outcome for each in operations.backfill(gate, "payments", DAY, DAY3)] == ["rolled_back"] * 3
    assert (project.run(payments("f"), "2024-03-04").outcome, delta(project)) == ("published", ["f"])
    assert (operations.status(gate)[0].rollbacks, operations.verify(gate)[0].problems) == ((), ())


def test_the_target_is_as_fresh_as_it_was_and_may_be_smaller_whatever_state_the_contract_is_in(project):
    fresh = "freshness: {sla_hours: 3}"
    project.contract(WHOLE, fresh)
    for ids in ("a", "bcd", "efg", "hij"):
        assert project.run(payments(*ids), None).outcome == "published"
        project.wait(days=1)
    shrunk = project.run(payments("k"), None)
    assert "was never served" in back(project, "--to", shrunk.generation, partition=None).err
    for edit, ids in (((WHOLE, "oops: ["), "efg"), ((WHOLE,), "bcd"), ((WHOLE, fresh, "status: draft"), "a")):
        project.contract(*edit)
        assert (back(project, partition=None, reason=ids).code, project.served()) == (0, list(ids))
    attempt = operations.show(project.gate, "payments", served=True).attempt
    assert project.cli("replay", "payments", "--attempt", attempt).code == 0


def test_a_target_that_fails_today_moves_nothing_and_a_waiver_counts_while_it_lasts(project):
    project.contract(LAX.replace("warn", "waivable"))
    gate, signed = project.gate, {"owner": "ana", "reason": "refunds"}
    project.run(payments("a", amount="0"))
    operations.waive(gate, "payments", DAY, rule="amount.minimum", expires="2024-06-02", **signed)
    waived = gate.run("payments", DAY)
    project.run(payments("b"))
    assert (operations.rollback(gate, "payments", DAY, **signed).ok, project.served()) == (True, ["a"])
    project.run(payments("c"))
    project.wait(days=3)
    refused = operations.rollback(gate, "payments", DAY, **signed)
    assert (refused.ok, failed(refused.report), project.served()) == (False, ["amount.minimum"], ["c"])
    told = back(project, "--to", waived.generation)
    assert (told.code, "has expired" in told.out, "--withdraw" in told.out) == (1, True, True)
    assert (operations.status(gate)[0].blocked, gate.run("payments", DAY).outcome) == ((), "unchanged")
    project.contract(LAX.replace("warn", "waivable").replace("start: 2024-03-01", "start: 2024-03-02"))
    assert (back(project, "--withdraw").code, project.served()) == (0, [])


def test_the_past_can_be_queried_and_what_is_served_leads_back_to_its_bytes(project):
    project.contract(PAYMENTS, "audiences: {few: {columns: [id], rows: id <> 'b'}}")
    project.run(payments("a"))
    project.wait(days=1)
    project.run(payments("b", "c"))
    project.wait(days=1)
    operations.rollback(project.gate, "payments", DAY, owner="ana", reason="wrong")

    def then(when, table="payments"):
        return operations.query(project.gate, f"FROM {table} ORDER BY id", as_of=when)["id"].to_pylist()

    assert [then(f"2024-06-0{day}") for day in "123"] == [["a"], ["b", "c"], ["a"]]
    assert (then("2024-06-02T13:00+02:00"), then("2024-06-02", "payments__few")) == (["a"], ["c"])
    for when, problem in (("2024-05-31", "no release yet"), ("yesterday", "not a date"), ("", "not a date")):
        with pytest.raises(UsageError, match=problem):
            then(when)
    [shown] = project.cli("show", "payments", "--partition", DAY, "--served", "--format", "json").objects
    [sha256] = shown["raw"].values()
    assert (shown["serving"]["release"], (project.root / shown["kept"] / sha256).read_text()) == (3, payments("a"))
