import re
from datetime import timedelta
from pathlib import Path

from gate_pipeline import operations
from gate_pipeline.operations.monitoring.figures import figures
from gate_pipeline.reports import metrics
from gate_pipeline.reports.page import page_html
from tests.support.project import DAY, DAY2, DAY3, PAYMENTS, payments

SMALL = "rules: [{id: small, assert: amount < 10, severity: waivable, owner: finance}]"


def test_the_figures_of_a_story(project):
    gate = project.gate
    project.contract(PAYMENTS, SMALL)
    project.run(payments("a", "a"))
    project.wait(hours=2)
    operations.acknowledge(gate, "payments", DAY, owner="eng")
    project.wait(hours=1)
    project.run(payments("a"))
    operations.acknowledge(gate, "payments", DAY, owner="eng", false_rejection=True)
    project.run(payments("b", amount="50.00"), DAY2)
    operations.waive(gate, "payments", DAY2, rule="small", owner="finance", reason="real", expires="2024-06-03")
    gate.run("payments", DAY2)
    project.run(payments("c", "c", "d"), DAY3)
    project.wait(days=1)
    project.run(payments("c", "c", "d"), DAY3)
    [found] = figures(gate).datasets
    assert (found.deliveries, found.refused_deliveries, len(found.false_rejections)) == (4, 3, 1)
    assert [(str(each.day), each.rule, each.count) for each in found.rejections] == [
        ("2024-06-01", "id.unique", 2),
        ("2024-06-01", "small", 1),
    ]
    assert [day.verdict.state for day in found.days] == ["refused_earlier", "waived", "blocked"]
    text = metrics.prometheus_text(figures(gate))
    values = dict(re.findall(r'^gate_(\w+)\{dataset="payments",producer="payments-eng"\} (\S+)$', text, re.M))
    expected = {"blocked_rows": "3", "blocked_age_seconds": "86400", "acknowledgement_median_seconds": "7200"}
    assert values | expected | {"waivers_expiring": "1"} == values
    project.wait(days=5)
    [later] = figures(gate, days=2).datasets
    assert (later.deliveries, later.quarantine.batches, [day.day for day in later.days]) == (0, 1, [DAY2, DAY3])


def test_the_mode_and_since_when(project):
    def standing():
        found = figures(project.gate).datasets[0].enforcement
        return found.mode, found.since

    start = project.now
    lenient = PAYMENTS.replace("required: true,", "required: true, warn_until: 2024-06-03,")
    project.contract(lenient, "status: draft")
    assert standing() == ("draft", None)
    for extra in ("status: draft", "version: 1", "version: 2"):
        project.contract(lenient, extra)
        project.run(payments("a"))
        project.wait(hours=1)
    assert standing() == ("warn_only", start + timedelta(hours=1))
    project.wait(days=3)
    assert standing() == ("enforcing", start + timedelta(hours=60))


def test_the_page_escapes_data_and_every_link_stays_inside_it(project):
    hostile = "<img src=x>"
    project.contract(PAYMENTS.replace("payments-eng", f"'{hostile}\"'"))
    project.contract(f"'{hostile}': 1", name="<img broken")
    project.run(payments(hostile, hostile), name=f"{hostile}.csv")
    project.run(payments("b", "b"), DAY2)
    project.run(payments("b"), DAY2)
    operations.acknowledge(project.gate, "payments", DAY, owner=hostile, false_rejection=True, reason=hostile)
    html = page_html(project.gate, figures(project.gate))
    assert "<img" not in html and "&lt;img src=x&gt;.csv:2" in html
    links = set(re.findall(r'href="([^"]*)"', html))
    assert links <= {f"#{name}" for name in re.findall(r' id="([^"]*)"', html)}
    assert sum(link.startswith("#e-") for link in links) == 2
    assert 'producer="<img src=x>\\""' in metrics.prometheus_text(figures(project.gate))


def test_the_command_writes_each_format(project):
    project.contract(PAYMENTS.replace("partition: {grain: daily, start: 2024-03-01}", "").replace("{partition}/", ""))
    assert "Nothing has been audited yet" in project.cli("report").out
    project.run(payments("a", "a"), None)
    [day] = project.cli("report", "--format", "json").objects[0]["datasets"][0]["days"]
    assert (day["day"], day["rules"]["id.unique"]["state"]) == ("2024-06-01", "blocked")
    assert "enforcing" in project.cli("report", "payments", "--format", "text").out
    assert project.cli("report", "--out", "out/gate.prom").code == 0
    assert (project.root / "out/gate.prom").read_text().startswith("# HELP gate_mode ")
    assert project.cli("report", "--days", "0").code == 2


def test_every_metric_is_documented():
    page = (Path(__file__).parents[2] / "docs/reference/alerts.md").read_text()
    assert [name for name in metrics._HELP if f"`{name}`" not in page] == []


def test_the_page_shows_rollbacks_and_withdrawals_until_a_new_delivery_passes(project):
    gate = project.gate
    project.contract(PAYMENTS)
    project.run(payments("a"))
    project.run(payments("a", "b"))
    project.run(payments("c"), DAY2)
    operations.rollback(gate, "payments", DAY, owner="eng", reason="b is a test order")
    operations.rollback(gate, "payments", DAY2, owner="legal", reason="<sent in error>", withdraw=True)

    def shown():
        found = figures(gate)
        attention, _, rest = page_html(gate, found).partition('id="gates"')
        return [day.verdict.state for day in found.datasets[0].days], attention, rest

    states, attention, _ = shown()
    assert states == ["rolled_back", "withdrawn"]
    assert re.search(r"WITHDRAWN.*legal.*&lt;sent in error&gt;.*ROLLED BACK.*eng.*b is a test order", attention, re.S)
    project.run(payments("d"), DAY2)
    states, attention, rest = shown()
    assert states == ["rolled_back", "passed"]
    assert "WITHDRAWN" not in attention and "withdrawn by legal" in rest
