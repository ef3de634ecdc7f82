import time
from pathlib import Path

import dagster as dg
import pytest

from gate_pipeline import Gate, operations
from gate_pipeline.sample import sample_files, write_sample
from tests.support.pending import pending_runs
from tests.support.project import failed

ROOT = Path(__file__).parents[2]


def test_the_committed_sample_is_what_the_script_writes():
    folders = ("contracts", "data/incoming", "data/redelivered")
    committed = {str(path.relative_to(ROOT)) for folder in folders for path in (ROOT / folder).rglob("*.*")}
    assert {name: (ROOT / name).read_text() for name in committed} == sample_files()


def test_the_samples_days_fail_for_different_reasons(project):
    write_sample(project.root)
    project.wait(days=3650)
    assert project.gate.run("customers").outcome == "published"
    reports = operations.backfill(project.gate, "payments")
    assert {each.partition[-2:]: (each.outcome, failed(each)) for each in reports} == {
        "01": ("published", []),
        "02": ("published", []),
        "03": ("blocked", ["payment_id.unique"]),
        "04": ("published", ["note.max_length"]),
        "05": ("blocked", ["total_matches_control"]),
        "06": ("blocked", ["country.enum"]),
        "07": ("blocked", ["customer_id.references", "amount.type"]),
        "08": ("published", []),
    }


@pytest.mark.proof
def test_the_demo_tells_its_story_in_dagster_and_leaves_a_users_project_alone(project):
    project.contract()
    demo = project.process("demo")
    out, err = demo.communicate()
    assert (demo.returncode, err) == (0, "")
    outcomes = [line.split()[2] for line in out.splitlines() if line.startswith("   payments ")]
    assert outcomes[:7] == ["PUBLISHED", "BLOCKED", "PUBLISHED", "PUBLISHED", "BLOCKED", "BLOCKED", "PUBLISHED"]
    assert outcomes[7:] == ["PUBLISHED", "BLOCKED", "BLOCKED", "BLOCKED", "PUBLISHED", "PUBLISHED", "PUBLISHED"]
    gate = Gate(project.root / "gate-demo/contracts", project.root / "gate-demo/data/store")
    [status] = operations.status(gate, "payments")
    assert ([each.partition for each in status.blocked], status.served_partitions) == (["2026-10-03"], 7)
    for name in ("customers", "payments", "clicks", "accounts", "orders", "order_lines"):  # What a sensor would run.
        assert pending_runs(gate.store, gate.contract(name), 0, time.time()) == []
    assert [line.split(": ")[1].split()[0] for line in out.splitlines() if "A reader's" in line] == [
        "120",
        "120",
        "125",
    ]
    clicks = [line.split()[2] for line in out.splitlines() if line.startswith("   clicks ")]
    assert clicks == ["PUBLISHED", "BLOCKED", "PUBLISHED", "PUBLISHED", "PUBLISHED"]
    accounts = [line.split()[2] for line in out.splitlines() if line.startswith("   accounts ")]
    assert accounts == ["PUBLISHED", "PUBLISHED", "BLOCKED", "BLOCKED", "PUBLISHED"]
    orders = [line.split()[2] for line in out.splitlines() if line.startswith("   orders ")]
    assert orders == ["BLOCKED", "PUBLISHED"]
    assert operations.show(gate, "accounts", delivery="0004.csv").outcome == "published"
    assert sorted(path.name for path in project.root.iterdir()) == ["contracts", "gate-demo"]
    with dg.DagsterInstance.from_config(str(project.root / "gate-demo/data/dagster")) as instance:
        assert (instance.get_runs_count(), instance.telemetry_enabled) == (20, False)


def test_what_the_demo_writes_is_ignored_by_git():
    written = ["data/store/ledger.sqlite", "data/dagster/dagster.yaml", "gate-demo/contracts/payments.yaml"]
    patterns = (ROOT / ".gitignore").read_text().split()
    assert all(any(f"/{path}".startswith(pattern) for pattern in patterns) for path in written)
