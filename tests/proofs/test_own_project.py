"""A project's own assets beside gated ones, under a real daemon and under the multiprocess executor."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.examples import ROOT
from tests.support.dagster_server import eventually, serving

pytestmark = pytest.mark.proof

# The partitions end with LAST. An eager condition sees only the latest one, which must not change at midnight.
FIRST, LAST, END = "2024-03-01", "2024-03-02", "2024-03-03"
DAGSTER = Path(sys.executable).with_name("dagster")
COLUMNS = """
    owner: {team: shop}
    schema: [{name: id, type: string}, {name: n, type: integer, minimum: 1, severity: waivable}]
"""
DEFINITIONS = f"""
from pathlib import Path

import dagster as dg
import polars as pl

from gate_pipeline.orchestration import GateResource

gate = GateResource(contracts="contracts", store=dg.EnvVar("SHOP_STORE"))
daily = dg.DailyPartitionsDefinition("{FIRST}", "{END}")
eager = dg.AutomationCondition.eager()


class Files(dg.IOManager):
    def handle_output(self, context, obj):
        Path("own", "-".join([*context.asset_key.path, *context.asset_partition_keys])).write_text(str(obj))

    def load_input(self, context):
        return Path("own", "-".join([*context.asset_key.path, *context.asset_partition_keys])).read_text()


@dg.asset(partitions_def=daily)
def export(context):
    return 0 if context.partition_key == "{LAST}" else 3


@gate.asset(key_prefix="lake")
def rates():
    return [{{"id": "eur", "n": 2}}]


@gate.asset(key_prefix="lake", automation_condition=eager)
def orders(export):
    return [{{"id": "a", "n": int(export)}}]


@dg.asset(partitions_def=daily, automation_condition=eager)
def revenue(orders: pl.DataFrame, rates: pl.DataFrame):
    return orders["n"].sum() * rates["n"].sum()


automation = dg.AutomationConditionSensorDefinition(
    "automation", target="*", minimum_interval_seconds=5, default_status=dg.DefaultSensorStatus.RUNNING
)
defs = dg.Definitions.merge(
    gate.build_definitions(),
    dg.Definitions(
        [export, revenue],
        jobs=[dg.define_asset_job("nightly", "*revenue", executor_def=dg.multiprocess_executor)],
        sensors=[automation],
        resources={{"io_manager": Files()}},
        executor=dg.in_process_executor,
    ),
)
"""
BACKFILL = """mutation($keys: [AssetKeyInput!], $days: [String!]) {
    launchPartitionBackfill(backfillParams: {assetSelection: $keys, partitionNames: $days}) {
        ... on LaunchBackfillSuccess { backfillId } ... on PythonError { message } } }"""
STATUS = """query($id: String!) { partitionBackfillOrError(backfillId: $id) { ... on PartitionBackfill { status } } }"""


def backfill(server, keys, days):
    """Launch an asset backfill, as the Materialize button does, and return how it ended."""
    launched = server.graphql(BACKFILL, keys=[{"path": key.split("/")} for key in keys], days=days)
    name = launched["launchPartitionBackfill"]["backfillId"]

    def ended():
        status = server.graphql(STATUS, id=name)["partitionBackfillOrError"]["status"]
        return status if status != "REQUESTED" else None

    return eventually(ended, "the backfill ends", 600)


@pytest.fixture
def environment(project):
    project.contract(
        "name: orders", f"partition: {{grain: daily, start: {FIRST}, end: {LAST}}}", COLUMNS, name="orders"
    )
    project.contract("name: rates", COLUMNS, name="rates")
    project.write("shop.py", DEFINITIONS)
    project.write("home/dagster.yaml", "telemetry: {enabled: false}\n")
    (project.root / "own").mkdir()
    return {"DAGSTER_HOME": str(project.root / "home"), "SHOP_STORE": str(project.store), "PYTHONPATH": str(ROOT)}


def stored():
    """All that the project's IO manager was given."""
    return {path.name: path.read_text() for path in Path("own").iterdir()}


def test_one_job_runs_them_all_with_a_process_for_each_step(environment):
    command = [
        DAGSTER,
        "job",
        "execute",
        "-f",
        "shop.py",
        "-j",
        "nightly",
        "--tags",
        json.dumps({"dagster/partition": FIRST}),
    ]
    ran = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr[-3000:]
    assert 'Launching subprocess for "revenue"' in ran.stderr
    assert stored() == {f"export-{FIRST}": "3", f"revenue-{FIRST}": "6"}


def test_a_backfill_and_conditions_span_gated_assets_and_a_projects_own(project, environment):
    command = [DAGSTER, "dev", "-f", "shop.py", "--host", "127.0.0.1"]
    with serving(command, project.root, GATE_SENSOR_SECONDS="10", **environment) as server:
        gated = [f"lake/{name}{step}" for name in ("orders", "rates") for step in ("_raw", "_candidate", "")]
        assert backfill(server, ["export", *gated, "revenue"], [FIRST, LAST]) == "COMPLETED_FAILED"
        assert stored() == {f"export-{FIRST}": "3", f"export-{LAST}": "0", f"revenue-{FIRST}": "6"}
        assert project.served("partition_key", "orders") == [FIRST]

        # The upstream asset alone: its condition brings the delivery to the checks, which refuse it again.
        assert backfill(server, ["export"], [LAST]) == "COMPLETED_SUCCESS"

        def automated():
            tag = {"key": "dagster/sensor_name", "value": "automation"}
            return [run["status"] for run in server.finished(1) or () if tag in run["tags"]]

        assert eventually(automated, "the condition has run") == ["FAILURE"]
        assert f"revenue-{LAST}" not in stored()

        waiver = ["--rule", "n.minimum", "--owner", "o", "--reason", "r", "--expires", "2999-01-01"]
        assert project.cli("waive", "orders", "--partition", LAST, *waiver).code == 0
        assert eventually(lambda: stored().get(f"revenue-{LAST}"), "the waived day reaches revenue", 600) == "0"
        assert eventually(automated, "every run has ended") == ["SUCCESS", "FAILURE"]
