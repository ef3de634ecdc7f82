from gate_pipeline.alerts.send import send_alerts
from tests.support.contract_edits import LAX
from tests.support.project import PAYMENTS, payments
from tests.support.receivers import webhook


def test_a_consumer_is_told_once_even_if_the_same_edit_drops_it(project, monkeypatch):
    project.contract(PAYMENTS, "consumers: [{name: board, team: finance}]")
    project.run(payments("a"))
    project.contract(LAX)
    with webhook() as hook:
        monkeypatch.setenv("GATE_ALERTS_FINANCE", hook.url)
        assert project.cli("approve", "payments", "--owner", "ana", "--reason", "refunds").code == 0
        assert send_alerts(project.gate) == []
    assert hook.titles == ["payments has an approved change of contract"]
    assert "It affects board" in hook.messages[0] and "amount.minimum: block → warn" in hook.messages[0]
