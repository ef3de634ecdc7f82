"""Ten days arrive under a real `dg dev`, and nobody runs anything."""

import json
import re
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from gate_pipeline.orchestration.instance import environment
from tests.support.dagster_server import browser_page, eventually, screenshot, serving
from tests.support.project import PAYMENTS, payments
from tests.support.receivers import smtp, webhook

pytestmark = pytest.mark.ui

DAYS = [f"2024-03-{day:02}" for day in range(1, 11)]
REPAIRED, WAIVED = [DAYS[2], DAYS[5]], DAYS[7]


def test_ten_days_arrive_three_are_refused_and_all_are_recovered(project):
    contract = PAYMENTS.replace("minimum: 0.01", "minimum: 0.01, severity: {minimum: waivable}")
    project.contract(contract.replace("start: 2024-03-01", f"start: {DAYS[0]}, end: {DAYS[-1]}"))
    project.write("workspace.yaml", (Path(__file__).parents[2] / "workspace.yaml").read_text())
    command = [Path(sys.executable).with_name("dg"), "dev", "--workspace", "workspace.yaml", "--host", "127.0.0.1"]
    with webhook() as hook, smtp() as mail:
        settings = environment(project.gate.settings) | {"GATE_SENSOR_SECONDS": "5", "GATE_SETTLE_SECONDS": "2"}
        settings["DAGSTER_DG_UPDATE_CHECK_ENABLED"] = "0"
        settings["GATE_ALERTS_PAYMENTS_ENG"] = f"{hook.url} {mail.url}"
        with serving(command, project.root, **settings) as server, browser_page() as page:
            for day in DAYS:
                ids = [day, day] if day in REPAIRED else [day]
                project.deliver(payments(*ids, amount="-1" if day == WAIVED else "5"), day)
            eventually(lambda: server.partitions("payments") == (7, 3), "seven days are served and three have failed")
            eventually(lambda: hook.messages and mail.messages, "the producer is told")
            for [digest] in (hook.messages, mail.messages):
                assert [day for day in DAYS if day in digest] == [*REPAIRED, WAIVED]
            page.goto(f"{server.url}/assets/payments?view=checks&checkDetail=nothing_blocked")
            expect(page.get_by_text(f"{WAIVED} was refused")).to_be_visible(timeout=60_000)
            screenshot(page, "nothing-blocked")

            for day in REPAIRED:
                project.deliver(payments(day), day)
            waiver = {"dataset": "payments", "partition": WAIVED, "rule": "amount.minimum", "expires": "2999-01-01"}
            page.goto(f"{server.url}/locations/gate_pipeline.definitions/jobs/gate_waive/playground")
            page.locator(".CodeMirror").first.click()
            page.keyboard.press("ControlOrMeta+A")
            page.keyboard.insert_text(json.dumps(waiver | {"owner": "payments-eng", "reason": "A refund."}))
            launch = page.get_by_role("button", name=re.compile("Launch run", re.IGNORECASE))
            expect(launch).to_be_enabled(timeout=60_000)
            screenshot(page, "launchpad")
            launch.click()

            eventually(lambda: server.partitions("payments") == (10, 0), "all ten days are served")
            assert project.served() == DAYS
            eventually(lambda: len(hook.messages) > 1 and len(mail.messages) > 1, "the producer hears of the recovery")
            page.goto(f"{server.url}/assets/payments?view=partitions")
            expect(page.get_by_text(DAYS[-1]).first).to_be_visible(timeout=60_000)
            screenshot(page, "all-served")
            assert len(server.runs()) == 10 + 1 + 3
