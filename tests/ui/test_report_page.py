from datetime import UTC, datetime

import pytest

from gate_pipeline import operations
from gate_pipeline.operations.monitoring.figures import figures
from gate_pipeline.reports.page import page_html
from gate_pipeline.sample import write_sample
from tests.support.dagster_server import browser_page, screenshot

pytestmark = pytest.mark.ui


#: The texts that reach past the right edge of the screen, outside the grid, which is made to scroll.
OFF_SCREEN = """() => [...document.querySelectorAll("td, dd, p, h1, h2, h3")]
    .filter(each => !each.closest(".grid") && each.getBoundingClientRect().right > innerWidth)
    .map(each => each.innerText)"""
#: The rules' names that take more than one line.
BROKEN_NAMES = """() => [...document.querySelectorAll("code.rule, .grid code")]
    .filter(each => each.getBoundingClientRect().height > 24).map(each => each.innerText)"""


@pytest.fixture
def operations_page(project):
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
    operations.rollback(gate, "payments", "2026-10-02", owner="finance", reason="Sent from staging", withdraw=True)
    customers = project.root / "data/incoming/customers/customers.csv"
    customers.write_text(customers.read_text().replace("@example.com", "@example.org"))
    gate.run("customers")
    operations.rollback(gate, "customers", owner="crm", reason="The addresses have the wrong domain")
    project.wait(days=1, hours=5)
    return project.write("report.html", page_html(gate, figures(gate)))


@pytest.fixture
def supplier_page(project):
    write_sample(project.root)
    first = project.root / "data/incoming/payments/2026-10-01/payments.csv"
    lines = first.read_text().splitlines()
    first.write_text("".join(f"{line},x\n" if number in (3, 5) else f"{line}\n" for number, line in enumerate(lines)))
    days = [f"data/incoming/payments/2026-10-0{day}/payments.csv" for day in (1, 6, 7)]
    project.cli("check", *days, "--report", "supplier.html")
    return project.root / "supplier.html"


@pytest.mark.parametrize("name", ["operations_page", "supplier_page"])
def test_a_page_fits_a_phone_and_a_desktop(request, name):
    file = request.getfixturevalue(name)
    for scheme in ("light", "dark"):
        with browser_page(scheme) as page:
            page.goto(file.as_uri())
            for width in (390, 1280):
                page.set_viewport_size({"width": width, "height": 900})
                screenshot(page, f"{name}-{width}-{scheme}", full_page=True)
                assert page.evaluate(OFF_SCREEN) == []
                assert page.evaluate(BROKEN_NAMES) == []


def test_a_blocked_cell_leads_to_its_evidence_in_light_and_dark(operations_page):
    file = operations_page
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
    assert (set(requested), len(backgrounds)) == ({file.as_uri()}, 2)
