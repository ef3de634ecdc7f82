from datetime import UTC, datetime

import pytest

from gate_pipeline import operations
from gate_pipeline.operations.monitoring.figures import figures
from gate_pipeline.reports.page import page_html
from gate_pipeline.sample import write_sample
from tests.support.dagster_server import browser_page, screenshot

pytestmark = pytest.mark.ui


def test_a_blocked_cell_leads_to_its_evidence_in_light_and_dark(project):
    gate = project.gate
    write_sample(project.root)
    gate.run("customers")
    for day in range(1, 8):
        project.now = datetime(2026, 10, day + 1, 6, tzinfo=UTC)
        gate.run("payments", f"2026-10-0{day}")
    operations.acknowledge(gate, "payments", "2026-10-05", owner="payments-eng")
    waiver = {"rule": "country.enum", "owner": "payments-eng", "reason": "Sweden launched early"}
    operations.waive(gate, "payments", "2026-10-06", expires="2026-10-10", **waiver)
    gate.run("payments", "2026-10-06")
    project.wait(days=1, hours=5)
    file = project.write("report.html", page_html(gate, figures(gate)))
    requested, backgrounds = [], set()
    for scheme in ("light", "dark"):
        with browser_page(scheme) as page:
            page.on("request", lambda request: requested.append(request.url))
            page.goto(file.as_uri())
            assert "payments-eng" in page.locator("#attention tr", has_text="payment_id.unique").inner_text()
            assert page.locator(".evidence:visible").count() == 0
            page.get_by_label("payment_id.unique on 2026-10-03: blocked").click()
            assert "payments.csv:18" in page.locator(".evidence:visible").inner_text()
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
            screenshot(page, f"report-{scheme}", full_page=True)
    assert (set(requested), len(backgrounds)) == ({file.as_uri()}, 2)
