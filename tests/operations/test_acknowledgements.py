import pytest

from gate_pipeline import operations
from gate_pipeline.errors import UsageError
from tests.support.changes import ACCOUNTS, merge
from tests.support.project import DAY, DAY2, PAYMENTS, payments


def seen_by(project):
    return operations.status(project.gate)[0].blocked[0].acknowledged_by


def test_an_acknowledgement_lasts_as_long_as_its_incident(project):
    project.contract()
    project.run(payments("a", "a"))
    for _ in range(2):
        assert project.cli("ack", "payments", "--partition", DAY, "--owner", "eng").code == 0
    assert len(project.events("acknowledged")) == 1
    project.run(payments("b", "b"))
    assert "acknowledged by eng" in project.cli("status").out
    project.run(payments("a"))
    project.run(payments("c", "c"))
    assert (seen_by(project), project.served()) == (None, ["a"])


def test_only_a_false_rejection_can_be_recorded_afterwards(project):
    project.contract()
    refused = project.run(payments("a", "a"))
    project.run(payments("a"))
    with pytest.raises(UsageError, match="is not blocked, failing or late"):
        operations.acknowledge(project.gate, "payments", DAY, owner="eng")
    with pytest.raises(UsageError, match="has never been refused"):
        operations.acknowledge(project.gate, "payments", DAY2, owner="eng", false_rejection=True)
    event = operations.acknowledge(project.gate, "payments", DAY, owner="eng", false_rejection=True)
    assert event.attempt == refused.attempt


def test_lateness_is_acknowledged_even_while_the_contract_is_broken(project):
    project.contract(PAYMENTS, 'freshness: {available_by: "09:00"}')
    project.run(payments("a"))
    project.contract("name: payments\nschema: 1")
    event = operations.acknowledge(project.gate, "payments", DAY2, owner="eng")
    assert (event.attempt, event.since.isoformat()) == (None, "2024-03-03T09:00:00+00:00")


def test_commands_alert_and_status_says_who_would_not_hear(project, hook):
    project.contract(PAYMENTS, "consumers: [{name: dashboard, team: finance}]")
    project.deliver(payments("a", "a"))
    project.deliver(payments("b", "b"), DAY2)
    assert project.cli("run", "payments").code == 1
    assert hook.titles == ["payments: 2 partitions BLOCKED"]
    assert project.cli("alert").err == "No alert is due.\n"
    hook.down = True
    project.deliver(payments("a"))
    ran = project.cli("run", "payments")
    assert (ran.code, "could not tell payments-eng" in ran.err) == (0, True)
    status = project.cli("status").out
    assert "none for finance: GATE_ALERTS_FINANCE is not set" in status
    assert "was not delivered: the service answered HTTP 503" in status


def test_a_held_delivery_is_said_to_wait(project):
    project.contract(ACCOUNTS, name="accounts")
    merge(project, "a.csv", "u,1,1,ann,-1")
    assert merge(project, "b.csv", "u,2,2,bob").outcome == "blocked"
    with pytest.raises(UsageError, match=r"b\.csv only waits for another delivery"):
        operations.acknowledge(project.gate, "accounts", delivery="b.csv", owner="eng")
