"""What the screen says in the cases that a ledger alone does not settle, and what a refresh must leave alone."""

import dagster as dg
import pytest

from gate_pipeline import operations
from gate_pipeline.errors import Unavailable
from gate_pipeline.gate import Gate
from gate_pipeline.orchestration import watch_sensor
from gate_pipeline.orchestration.display import comparison
from tests.support import regions
from tests.support.deployment import Daemon
from tests.support.project import DAY, DAY2, DAY3, PAYMENTS, payments
from tests.support.screen import screen_of

pytestmark = pytest.mark.proof

RAW, CANDIDATE, SERVED = ["payments_raw"], ["payments_candidate"], ["payments"]
SIGNED = {"owner": "ana", "reason": "it is in cents"}
ENDING = PAYMENTS.replace("start: 2024-03-01", f"start: {DAY}, end: {DAY3}")


@pytest.fixture
def deployment(deployment_on_disk):
    return deployment_on_disk


def test_a_day_with_no_files_is_grey_and_says_so_without_a_tick(project, deployment):
    project.contract(ENDING)
    assert "Nothing was delivered" in deployment.failure(deployment.run())
    with screen_of(deployment) as screen:
        assert [screen.colours(asset) for asset in (RAW, CANDIDATE, SERVED)] == [{}, {}, {}]
        assert all(
            screen.metadata(asset, DAY)["outcome"].startswith("nothing was delivered") for asset in (RAW, SERVED)
        )
        assert {check["status"] for check in screen.checks(SERVED).values()} == {"SUCCEEDED"}
        assert {check["status"] for check in screen.checks(CANDIDATE).values()} == {"SKIPPED"}
        assert screen.check_bars(CANDIDATE) == {"SKIPPED"}


def test_running_a_withdrawn_day_fails_and_says_who_withdrew_it(project, deployment):
    project.contract(ENDING)
    project.run(payments("a"))
    operations.rollback(project.gate, "payments", DAY, withdraw=True, **SIGNED)
    failure = deployment.failure(deployment.run())
    assert "Withdrawn by ana" in failure and "because: it is in cents" in failure and "--" not in failure
    with screen_of(deployment) as screen:
        assert (screen.colours(SERVED), screen.colours(RAW)) == ({DAY: "red"}, {DAY: "green"})


def test_the_served_asset_alone_says_that_a_repaired_file_waits(project, deployment):
    project.contract()
    project.run(payments("a", "a"))
    assert "newer delivery" not in deployment.failure(deployment.materialize(["payments"]))
    project.deliver(payments("a"))
    failure = deployment.failure(deployment.materialize(["payments"]))
    assert "a newer delivery waits" in failure and "materialize payments_raw too" in failure


def test_only_new_rows_start_downstream_work_and_no_failure_sensor_is_woken(project, deployment, monkeypatch):
    def outage(*_, **__):
        raise Unavailable("S3 is down.")

    project.contract(ENDING)
    instance, daemon = deployment.instance, Daemon(deployment, monkeypatch)
    days = deployment.definitions.resolve_assets_def("payments").partitions_def
    updated = dg.AutomationCondition.any_deps_match(dg.AutomationCondition.newly_updated())
    report = dg.asset(name="report", deps=["payments"], partitions_def=days, automation_condition=updated)(lambda: None)
    definitions = dg.Definitions.merge(deployment.definitions, dg.Definitions(assets=[report]))
    cursor = None

    def requested():
        nonlocal cursor
        daemon.tick("gate_watch")
        result = dg.evaluate_automation_conditions(definitions, instance, cursor=cursor)
        cursor = result.cursor
        return result.get_requested_partitions(report.key)

    assert requested() == set()
    project.run(payments("a"))
    project.run(payments("b"), DAY2)
    assert requested() == {DAY, DAY2}
    project.run(payments("c", "c"))
    operations.acknowledge(project.gate, "payments", DAY, owner="bo")
    assert requested() == set()
    assert instance.fetch_run_status_changes(dg.DagsterEventType.RUN_FAILURE, limit=1).records == []
    with monkeypatch.context() as patch:
        patch.setattr(Gate, "build", outage)
        assert not deployment.run(DAY2).success
    assert requested() == set()
    with screen_of(deployment) as screen:
        assert screen.colours(SERVED) == {DAY: "red", DAY2: "green"}
        assert screen.colours(CANDIDATE) == {DAY: "green", DAY2: "red"}, "the step that broke stays red"
        assert screen.checks(SERVED)["contract_loads"]["status"] == "SUCCEEDED"
    operations.rollback(project.gate, "payments", DAY2, withdraw=True, **SIGNED)
    assert requested() == set()


def test_a_partition_is_left_to_its_run_until_that_ends(project, deployment, monkeypatch):
    project.contract(ENDING)
    daemon = Daemon(deployment, monkeypatch)
    meanwhile = []

    @dg.success_hook
    def work_elsewhere(context):
        if context.step_key == "payments_raw":
            project.gate.run("payments", DAY)
            project.run(payments("b"), DAY2)
            daemon.tick("gate_watch")
            meanwhile.extend(deployment.materialized())

    project.deliver(payments("a"))
    job = deployment.definitions.resolve_job_def("payments_gate").with_hooks({work_elsewhere})
    assert job.execute_in_process(instance=deployment.instance, partition_key=DAY).success
    daemon.tick("gate_watch")
    assert (meanwhile, deployment.materialized()) == ([DAY2], [DAY2, DAY])


def test_ticks_with_no_time_gain_ground_and_an_idle_one_compares_nothing(project, deployment, monkeypatch):
    project.contract(ENDING)
    for day, ids in ((DAY, "a"), (DAY2, "b"), (DAY3, "cc")):
        project.run(payments(*ids), day)
    daemon = Daemon(deployment, monkeypatch)
    in_time = watch_sensor.refresh_if_moved
    monkeypatch.setattr(watch_sensor, "refresh_if_moved", lambda *arguments: in_time(*arguments[:-1], 0))
    with screen_of(deployment) as screen:
        daemon.tick("gate_watch")
        assert screen.colours(SERVED) == {DAY3: "red"}
        for _ in range(5):
            daemon.tick("gate_watch")
        assert screen.colours(SERVED) == {DAY: "green", DAY2: "green", DAY3: "red"}
        with monkeypatch.context() as patch:
            patch.delattr(comparison, "expected_state")
            daemon.tick("gate_watch")
        deployment.instance.wipe_assets([dg.AssetKey(SERVED)])
        daemon.tick("gate_watch")
        assert screen.colours(SERVED) == {DAY3: "red"}


def test_what_an_earlier_version_showed_is_not_materialized_again(project, deployment, monkeypatch):
    project.contract()
    report = project.run(payments("a"))
    metadata = {"release": 1, "generation": report.generation}
    deployment.instance.report_runless_asset_event(dg.AssetMaterialization("payments", None, metadata, DAY))
    Daemon(deployment, monkeypatch).tick("gate_watch")
    assert (deployment.materialized(), deployment.materialized("payments_raw")) == ([DAY], [DAY])


def test_a_refresh_shows_no_classified_value_and_no_live_markdown(project, deployment, monkeypatch):
    project.contract(PAYMENTS)
    project.run(payments("Zorp", "Zorp"))
    project.contract(PAYMENTS.replace("unique: true", "unique: true, classification: personal"))
    project.run(payments("Quux", "Quux"), DAY2)
    operations.acknowledge(project.gate, "payments", DAY, owner="![](http://127.0.0.1/x.png)")
    Daemon(deployment, monkeypatch).tick("gate_watch")
    instance = deployment.instance
    logged = [entry for run in ["", *instance.get_run_ids()] for entry in instance.all_logs(run)]
    assert "payments.csv:3" in repr(logged) and "Zorp" not in repr(logged) and "Quux" not in repr(logged)
    shown = [entry.asset_observation or entry.asset_check_evaluation for entry in logged]
    descriptions = "".join(each.description for each in shown if each)
    assert "x.png" in descriptions and "![]" not in descriptions


def test_the_operator_jobs_take_a_region(project, deployment):
    project.contract(regions.orders(), name="orders")
    project.contract()
    project.run(payments("a"))
    for region in ("eu", "us"):
        regions.deliver(project, f"{DAY}|{region}", regions.rows(region))
    assert deployment.operate("backfill", dataset="orders", first=DAY, last=DAY, by={"region": ["us"]}).success
    assert project.served(dataset="orders") == ["us"]
    assert deployment.operate("audit", by={"region": ["eu"]}).success
    assert (len(project.events("rechecked")), project.events("rechecked", "orders")) == (1, [])


def test_a_red_day_links_to_its_latest_reason_and_a_repair_by_command_leaves_no_banner(
    project, deployment, monkeypatch
):
    project.contract(ENDING)
    daemon = Daemon(deployment, monkeypatch)
    project.deliver(payments("a", "a"))
    assert not deployment.run().success
    project.run(payments("a", amount="-1"))
    daemon.tick("gate_watch")
    plan = deployment.instance.get_latest_planned_materialization_info(dg.AssetKey(SERVED), DAY)
    assert "amount.minimum (owner payments-eng)" in deployment.instance.all_logs(plan.run_id)[-1].message
    with screen_of(deployment) as screen:
        assert [screen.says_failed(asset, DAY) for asset in (RAW, CANDIDATE, SERVED)] == [False, False, True]
        project.run(payments("a"))
        daemon.tick("gate_watch")
        assert (screen.colours(SERVED), screen.says_failed(SERVED, DAY)) == ({DAY: "green"}, False)
