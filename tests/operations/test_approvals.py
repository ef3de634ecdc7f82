import pytest

from gate_pipeline import operations
from gate_pipeline.errors import UsageError
from tests.support.contract_edits import LAX, VERSION_2, approve, approved
from tests.support.contracts import candidate, outcomes, with_columns
from tests.support.pending import pending_runs
from tests.support.project import DAY, DAY2, DAY3, PAYMENTS, failed, payments

NEGATIVE = payments("b", amount="-1")
SIGNED = ("--owner", "ana", "--reason", "agreed")
NOTICE = "breaking_change_policy: {notice_days: 30}"
NOTED = with_columns("{name: note, type: string}")
DEPRECATED = with_columns("{name: note, type: string, deprecated: true}")


@pytest.fixture
def released(project):
    project.contract()
    project.run(payments("a"))
    return project


def lifecycle(project):
    return operations.status(project.gate, "payments")[0].lifecycle


@pytest.mark.parametrize("edit", ["freshness: {sla_hours: 3, measured_by: seen, severity: warn}", ""])
def test_promise_10_downgrading_or_deleting_a_rule_gets_no_late_batch_through(project, edit):
    timed = with_columns("{name: seen, type: timestamp}")
    project.contract(timed, "freshness: {sla_hours: 3, measured_by: seen}")
    project.run(f"id,amount,seen\na,1,{DAY}T23:00:00Z\n")
    assert failed(project.run(f"id,amount,seen\nb,1,{DAY2}T01:00:00Z\n", DAY2)) == ["freshness.sla"]
    active = project.gate.store.ledger.active("payments")
    project.contract(timed, edit)
    refused = project.gate.run("payments", DAY2)
    assert (refused.outcome, project.served(), lifecycle(project)) == ("blocked", ["a"], "awaiting approval")
    assert "freshness.sla" in refused.rule("contract.approved").message
    assert refused.next_step.startswith("gate approve payments")
    assert project.gate.store.ledger.active("payments") == active
    assert operations.backfill(project.gate, "payments") == []
    approval = approve(project)
    [report] = operations.backfill(project.gate, "payments")
    assert (report.outcome, project.served(), lifecycle(project)) == ("published", ["a", "b"], "active")
    assert report.rule("contract.approved").message == f"approved by ana ({approval.id}): agreed"
    assert operations.show(project.gate, "payments", DAY2).rules == report.rules


def test_an_approval_covers_no_other_edit_and_only_once(released):
    first = approved(released, LAX)
    assert approve(released) == first
    released.contract(PAYMENTS.replace(", minimum: 0.01", ""))
    assert failed(released.run(NEGATIVE, DAY2)) == ["contract.approved"]
    released.contract(LAX)
    assert released.gate.run("payments", DAY2).outcome == "published"
    approved(released, PAYMENTS)
    assert released.run(payments("c"), DAY3).outcome == "published"
    released.contract(LAX)
    assert outcomes(released.gate.run("payments", day) for day in (DAY2, DAY3)) == ["blocked"] * 2


def test_edits_are_free_until_the_first_release(project):
    project.contract()
    assert project.run(NEGATIVE).outcome == "blocked"
    project.contract(LAX)
    assert approve(project) is None
    assert project.gate.run("payments", DAY).outcome == "published"


def test_going_through_a_draft_launders_nothing(released):
    released.contract(PAYMENTS, "status: draft")
    assert (released.run(payments("b"), DAY2).outcome, lifecycle(released)) == ("passed", "draft")
    for status in ("draft", "active"):
        released.contract(LAX, f"status: {status}")
        assert released.run(NEGATIVE, DAY2).rule("contract.approved").blocking
    assert released.served() == ["a"]


def test_abandoning_an_edit_needs_no_approval(released):
    released.contract(PAYMENTS.replace("type: string", "type: integer"))
    refused = released.run(payments("7"), DAY2)
    assert failed(refused) == ["contract.approved"]
    released.contract()
    assert outcomes(operations.backfill(released.gate, "payments")) == ["published"]
    assert (released.served(), released.events("approved"), len(released.events("activated"))) == (["7", "a"], [], 1)
    assert operations.replay(released.gate, "payments", refused.attempt).same
    assert failed(operations.show(released.gate, "payments", attempt=refused.attempt)) == ["contract.approved"]


def test_a_change_can_be_approved_before_it_is_deployed(released):
    proposed = released.contract(LAX, "consumers: [{name: board, team: finance}]").rename(released.root / "next.yaml")
    released.contract()
    ran = released.cli("approve", "payments", "--contract", proposed, *SIGNED)
    assert (ran.code, "Affects board (finance)" in ran.out) == (0, True)
    assert failed(released.run(NEGATIVE, DAY2)) == ["amount.minimum"]
    released.contract(proposed.read_text(), "description: Reworded since. # no matter")
    assert released.gate.run("payments", DAY2).outcome == "published"
    assert "by ana: agreed (amount.minimum: block → warn)" in released.cli("history", "payments").out
    assert released.cli("approve", "other", "--contract", proposed, *SIGNED).code == 2


def test_publish_judges_the_approval_as_the_ledger_has_it_then(released):
    released.contract(LAX)
    generation = candidate(released, NEGATIVE, DAY2)
    assert outcomes([released.gate.audit(generation), released.gate.publish(generation)]) == ["blocked"] * 2
    approve(released)
    assert released.gate.publish(generation).outcome == "published"


def test_it_cannot_be_waived_and_is_judged_only_when_publishing(released):
    released.contract(LAX)
    released.run(NEGATIVE, DAY2)
    with pytest.raises(UsageError, match="cannot be waived"):
        operations.waive(
            released.gate, "payments", DAY2, rule="contract.approved", owner="a", reason="b", expires="2030-01-01"
        )
    for report in (released.check(payments("a")), *operations.audit_served(released.gate, "payments")):
        assert (report.outcome, report.rule("contract.approved").status) == ("passed", "skipped")
    assert "UNAPPROVED  amount.minimum: block → warn" in released.cli("status").out


def test_the_sensor_runs_a_refused_partition_again_once_it_is_approved(released):
    def reasons():
        found = pending_runs(released.gate.store, released.gate.contract("payments"), 0, 4e9)
        return [(each.partition, each.why) for each in found]

    released.contract(LAX)
    released.run(NEGATIVE, DAY2)
    assert reasons() == []
    approve(released)
    assert reasons() == [(DAY2, "the change was approved")]


def test_a_breaking_change_needs_a_version_and_its_notice(project):
    project.contract(NOTED, NOTICE)
    project.run(payments("a"))
    with pytest.raises(UsageError, match=r"(?s)needs a new version.*has not deprecated it"):
        approved(project, PAYMENTS, NOTICE)
    project.contract(DEPRECATED, NOTICE)
    assert project.run(payments("b"), DAY2).outcome == "published"
    project.wait(days=29)
    approved(project, DEPRECATED)  # Dropping the policy does not shorten the notice that was given.
    project.gate.run("payments", DAY2)
    with pytest.raises(UsageError, match="30 days of notice, which end at 2024-07-01 12:00"):
        approved(project, PAYMENTS, VERSION_2)
    project.wait(days=1)
    assert approve(project).notice_given_up == ()


def test_unmarking_a_column_starts_its_notice_again_and_giving_it_up_is_recorded(project):
    for contract in (DEPRECATED, NOTED, DEPRECATED):
        project.wait(days=40)
        project.contract(contract, NOTICE)
        assert project.run(payments("a")).ok
    with pytest.raises(UsageError, match="--give-up-notice"):
        approved(project, PAYMENTS, VERSION_2)
    assert project.cli("approve", "payments", "--give-up-notice", *SIGNED).code == 0
    assert project.run(payments("b"), DAY2).outcome == "published"
    project.contract(PAYMENTS.replace("type: string", "type: uuid"), VERSION_2, NOTICE)
    with pytest.raises(UsageError, match="another 'version' than 2"):
        approve(project, give_up_notice=True)
    project.contract(PAYMENTS.replace("type: string", "type: uuid"), "version: 3", NOTICE)
    assert "giving up the notice" in approve(project, give_up_notice=True).describe()


def test_a_column_that_changes_another_datasets_rule_needs_approval(released):
    known = "rules: [{id: known, assert: 'EXISTS (SELECT 1 FROM payments WHERE id = note)'}]"
    released.contract("name: refunds\nowner: {team: t}\nschema: [{name: note, type: string}]", known, name="refunds")
    assert failed(released.gate.run("refunds", data=released.write("r.csv", "note\nzzz\n"))) == ["known"]
    released.contract(with_columns("{name: other, type: string}"))
    assert lifecycle(released) == "active"
    released.contract(NOTED)
    assert lifecycle(released) == "awaiting approval"
    assert [change.subject for change in approve(released).changes] == ["refunds: known"]


def test_a_removed_column_returns_only_with_an_approval_unless_it_was_only_drafted(project):
    project.contract(with_columns("{name: drafted, type: string}"), "status: draft")
    project.run(payments("a"))
    project.contract(with_columns("{name: note, type: string, classification: personal}"))
    project.run("id,amount,note\na,1,secret\n")
    approved(project, PAYMENTS, VERSION_2)
    assert project.run(payments("b"), DAY2).outcome == "published"
    project.contract(with_columns("{name: drafted, type: string}"), VERSION_2)
    assert lifecycle(project) == "active"
    project.contract(NOTED, VERSION_2)
    assert lifecycle(project) == "awaiting approval"
    assert "the removed column note (personal)" in approve(project).changes[0].message
