import re
import sys

import pytest
from playwright.sync_api import expect

from gate_pipeline.sample import write_sample
from tests.dagster_server import browser_page, eventually, screenshot, serving

pytestmark = pytest.mark.ui
expect.set_options(timeout=60_000)


def launch(page, server, partitions):
    """Materialize partitions of payments from the job's page, as a person would."""
    page.goto(f"{server.url}/locations/gate_pipeline.definitions/jobs/payments_gate")
    page.get_by_role("button", name=re.compile("Materialize all")).click()
    dialog = page.get_by_role("dialog")
    field = dialog.get_by_role("textbox").first
    field.wait_for()
    if (clear := dialog.get_by_role("button", name="Clear")).count():  # At first it offers only recent days.
        clear.click()
    field.fill(partitions)
    field.press("Enter")
    dialog.get_by_role("button", name=re.compile("^Launch")).click()


def test_a_bad_day_shows_its_rows_and_a_good_day_is_published(project):
    write_sample(project.root)
    command = [sys.executable, "-m", "gate_pipeline.cli", "ui"]
    with serving(command, project.root, GATE_AUTOMATE="false") as server, browser_page() as page:
        page.goto(f"{server.url}/locations/gate_pipeline.definitions/jobs/customers_gate")
        page.get_by_role("button", name=re.compile("Materialize all")).click()
        assert eventually(lambda: server.finished(1), "the customers' run ends")[0]["status"] == "SUCCESS"
        launch(page, server, "2026-10-03")
        run = eventually(lambda: server.finished(2), "the bad day's run ends")[0]
        assert run["status"] == "FAILURE" and project.served("payment_id") == []
        page.goto(f"{server.url}/runs/{run['runId']}")
        expect(page.get_by_text("Next: deliver a corrected file").last).to_be_visible()
        screenshot(page, "refused-run")

        page.goto(f"{server.url}/assets/payments_candidate?view=checks")
        expect(page.get_by_text("2 rows share 1 key").first).to_be_visible()
        screenshot(page, "refused-summary")
        page.get_by_placeholder("Filter checks").fill("unique")
        page.get_by_text("payment_id.unique", exact=True).first.click()
        expect(page.get_by_text("payments.csv:18", exact=True)).to_be_visible()
        expect(page.get_by_text("P000000003016", exact=True)).to_have_count(2)
        screenshot(page, "refused-check")

        launch(page, server, "2026-10-02")
        assert eventually(lambda: server.finished(3), "the good day's run ends")[0]["status"] == "SUCCESS"
        assert len(project.served("payment_id")) == 120 and server.partitions("payments") == (1, 1)
        page.goto(f"{server.url}/assets/payments?view=partitions&partition=2026-10-02")
        expect(page.get_by_text("published", exact=True)).to_be_visible()
        screenshot(page, "published")
