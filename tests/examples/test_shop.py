"""The project in examples/shop: its README's commands, run on a copy with real dg and dbt."""

import json
import re
import shutil
from decimal import Decimal
from pathlib import Path

import duckdb
import pytest

from tests.docs.examples import DOCS, ROOT, code_blocks, matches
from tests.support.dbt import run_beside_dbt

SHOP = ROOT / "examples/shop"
GUIDE = DOCS / "guides/gate-a-dbt-project.md"
EU, US = ("eu", Decimal("59.90")), ("us", Decimal("87.50"))


@pytest.fixture
def shop(project):
    left_by_runs = shutil.ignore_patterns(".*", "data", "target", "logs", "*.duckdb")
    shutil.copytree(SHOP, project.root, ignore=left_by_runs, dirs_exist_ok=True)
    return project


def run_session(shop, session):
    """Run a console block, and give the dbt models that it built."""
    for results in shop.root.glob("dbt/target/*/run_results.json"):
        results.unlink()
    for entry in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
        command, _, shown = entry.partition("\n")
        ran = run_beside_dbt(shop.root, "sh", "-c", command)
        assert ran.returncode == int(command.endswith("# fails")), f"{command}\n{ran.stdout}\n{ran.stderr[-5000:]}"
        assert not shown or matches(shown, ran.stdout), f"{command} printed:\n{ran.stdout}"
    runs = [json.loads(file.read_text()) for file in shop.root.glob("dbt/target/*/run_results.json")]
    return sorted(result["unique_id"].removeprefix("model.shop.") for run in runs for result in run["results"])


def warehouse(shop, table):
    with duckdb.connect(shop.root / "dbt/warehouse.duckdb", read_only=True) as connection:
        return connection.execute(f"SELECT region, total FROM {table} ORDER BY ALL").fetchall()


def reports(shop):
    """Everything that the project's IO manager holds."""
    folder = shop.root / "data/reports"
    return {str(file.relative_to(folder)): json.loads(file.read_text()) for file in folder.rglob("*.json")}


@pytest.mark.dbt
def test_dbt_and_reports_follow_each_release_and_do_not_run_on_a_refusal(shop):
    check, good, bad, repaired, refund = code_blocks(SHOP / "README.md", "console")
    # What the project's IO manager would load, if it were asked for a gated table.
    decoy = [{"order_id": "decoy", "amount": "999", "total": "999"}]
    decoys = {"revenue.json": decoy, "lake/orders/2026-10-01|eu.json": decoy}
    for name in decoys:
        shop.write(f"data/reports/{name}", json.dumps(decoy))

    assert run_session(shop, check) == []

    assert run_session(shop, good) == ["revenue", "revenue_by_region"]
    assert shop.served("order_id, region", "orders") == [("E-1", "eu"), ("E-2", "eu")]
    assert shop.served("region, total", "revenue") == warehouse(shop, "revenue_by_region") == [EU]
    first = reports(shop)
    assert first == decoys | {
        "largest_order/2026-10-01|eu.json": [{"order_id": "E-1", "amount": "40.00"}],
        "best_day.json": [{"day": "2026-10-01", "region": "eu", "total": "59.90"}],
    }

    assert run_session(shop, bad) == []
    assert shop.served("order_id", "orders") == ["E-1", "E-2"]
    assert reports(shop) == first

    assert run_session(shop, repaired) == ["revenue", "revenue_by_region"]
    assert shop.served("region, total", "revenue") == warehouse(shop, "revenue_by_region") == [EU, US]
    assert reports(shop)["largest_order/2026-10-01|us.json"] == [{"order_id": "U-1", "amount": "75.00"}]

    assert run_session(shop, refund) == ["revenue"]
    assert warehouse(shop, "revenue") == [("eu", Decimal("-3975.00")), EU, US]
    assert shop.served("region, total", "revenue") == warehouse(shop, "revenue_by_region") == [EU, US]
    assert reports(shop)["largest_order/2026-10-02|eu.json"] == [{"order_id": "E-3", "amount": "25.00"}]


@pytest.mark.dbt
def test_automation_requests_the_models_after_a_release_and_not_after_a_refusal(shop):
    script = Path(__file__).with_name("automation.py")
    ran = run_beside_dbt(shop.root, "python", script, PYTHONPATH=str(shop.root), DAGSTER_IS_DEV_CLI="1")
    assert ran.returncode == 0, ran.stderr[-5000:]
    requested = json.loads((shop.root / "requested.json").read_text())
    assert requested["bad"] == requested["bad again"] == []
    assert {"revenue_dbt", "revenue_raw", "revenue", "revenue_by_region", "best_day"} <= set(requested["repaired"])


@pytest.mark.parametrize("dataset", ["orders", "revenue"])
def test_the_sources_are_what_the_guides_command_writes(shop, dataset):
    [command] = [block for block in code_blocks(GUIDE, "sh") if block.startswith("gate ")]
    _, *arguments, _, target = command.replace("orders", dataset).split()
    assert shop.cli(*arguments).out == (SHOP / target).read_text()


def test_the_guide_shows_the_examples_files():
    shown = dict(re.findall(r"`([\w/.]+)`:\n\n```\w+\n(.*?)^```", GUIDE.read_text(), re.MULTILINE | re.DOTALL))
    del shown["shop/gated_dbt.py"]  # tests/orchestration/test_dbt.py loads it.
    assert len(shown) == 3
    assert shown == {name: (SHOP / name).read_text() for name in shown}
