import re
import sys

import pytest
from playwright.sync_api import expect

from gate_pipeline.sample import write_sample
from tests.support.dagster_server import browser_page, eventually, screenshot, serving
from tests.support.deployment import CUSTOMERS
from tests.support.project import DAY, DAY2, PAYMENTS, payments

pytestmark = pytest.mark.ui
expect.set_options(timeout=60_000)


def launch(page, server, partitions, picture=None):
    """Materialize partitions of payments from their lineage, as a person would: by name, or the Failed ones."""
    page.goto(f"{server.url}/locations/gate_pipeline.definitions/asset-groups/payments")
    page.get_by_role("button", name=re.compile("Materialize all")).click()
    dialog = page.get_by_role("dialog")
    field = dialog.get_by_role("textbox").first
    field.wait_for()
    if (clear := dialog.get_by_role("button", name="Clear")).count():  # At first it offers only recent days.
        clear.click()
    if partitions == "Failed":
        dialog.get_by_role("button", name="Failed", exact=True).click()
    else:
        field.fill(partitions)
        field.press("Enter")
    for scheme in ("dark", "light") if picture else ():
        page.emulate_media(color_scheme=scheme)
        screenshot(page, f"{picture}-{scheme}")
    dialog.get_by_role("button", name=re.compile("^Launch")).click()


def backfills(server):
    """Newest first."""
    query = "{ partitionBackfillsOrError { ... on PartitionBackfills { results { id status isAssetBackfill } } } }"
    return server.graphql(query)["partitionBackfillsOrError"]["results"]


def backfilled(server, count):
    found = backfills(server)
    return found if len(found) == count and all(each["status"].startswith("COMPLETED") for each in found) else None


def test_a_bad_day_shows_its_rows_a_good_day_is_published_and_a_backfill_recovers(project):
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

        launch(page, server, "2026-10-05")
        eventually(lambda: server.finished(4), "the second bad day's run ends")
        repaired = (project.root / "data/redelivered/2026-10-03-repaired/payments.csv").read_bytes()
        project.write("data/incoming/payments/2026-10-03/payments.csv", repaired)
        launch(page, server, "Failed", picture="backfill")
        [backfill] = eventually(lambda: backfilled(server, 1), "the backfill ends")
        assert backfill["isAssetBackfill"] and server.partitions("payments") == (2, 1)

        # Re-executing it from failure materializes the served asset alone, without its checks.
        again = """mutation($id: String!) { reexecutePartitionBackfill(
            reexecutionParams: {parentRunId: $id, strategy: FROM_FAILURE}) { __typename } }"""
        assert server.graphql(again, id=backfill["id"])["reexecutePartitionBackfill"] == {
            "__typename": "LaunchBackfillSuccess"
        }
        eventually(lambda: backfilled(server, 2), "the re-execution ends")
        assert server.finished(7)[0]["status"] == "FAILURE"
        assert project.served("DISTINCT partition_key") == ["2026-10-02", "2026-10-03"]


def test_work_by_commands_and_a_new_contract_show_by_themselves(project):
    project.contract(PAYMENTS.replace("start: 2024-03-01", f"start: {DAY}, end: {DAY2}"))
    project.run(payments("a"))
    project.run(payments("b"), DAY2)
    command = [sys.executable, "-m", "gate_pipeline.cli", "ui"]
    with serving(command, project.root, GATE_SENSOR_SECONDS="5") as server, browser_page() as page:
        eventually(lambda: server.partitions("payments") == (2, 0), "both days are green")
        project.cli("run", "payments", "--partition", DAY, "--file", project.write("bad.csv", payments("c", "c")))
        project.cli("rollback", "payments", "--partition", DAY2, "--withdraw", "--owner", "ana", "--reason", "in cents")
        eventually(lambda: server.partitions("payments") == (0, 2), "both days are red")

        page.goto(f"{server.url}/assets/payments?view=partitions&partition={DAY2}")
        expect(page.get_by_text(re.compile("by ana .* because: in cents"))).to_be_visible()
        screenshot(page, "withdrawn")
        page.goto(f"{server.url}/assets/payments?view=checks&checkDetail=nothing_blocked")
        expect(page.get_by_text("id.unique (owner payments-eng): 2 rows share 1 key, at bad.csv:2")).to_be_visible()
        page.get_by_role("link", name="Open gate_acknowledge").click()
        expect(page.locator(".CodeMirror").first).to_contain_text(f'partition: "{DAY}"')

        project.contract(CUSTOMERS, name="customers")
        eventually(lambda: len(server.loaded() or ()) == 6, "the new contract has its assets")
