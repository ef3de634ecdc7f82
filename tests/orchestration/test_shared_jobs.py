"""Gated assets in a project's own jobs, and under its automation conditions."""

import time
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import dagster as dg
import polars as pl
import pytest

from gate_pipeline.orchestration import GateResource
from tests.support import regions
from tests.support.own_project import OWN, Untouchable, failure
from tests.support.project import DAY, PAYMENTS, payments

ROW = {"id": "a", "amount": "5.00"}
DAILY = dg.DailyPartitionsDefinition(DAY)
REGIONS = dg.StaticPartitionsDefinition(["eu", "us"])
EAGER = dg.AutomationCondition.eager()


@pytest.fixture
def gate(project):
    return GateResource(contracts=project.root / "contracts", store=project.store)


def partitioned(text):
    return OWN.replace("partition: {grain: daily, start: 2024-03-01}", text)


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("{grain: daily, start: 2024-03-01}", DAILY),
        ("{grain: daily, start: 2024-03-01, end: 2024-03-04}", dg.DailyPartitionsDefinition(DAY, "2024-03-05")),
        ("{grain: hourly, start: 2024-03-01}", dg.HourlyPartitionsDefinition("2024-03-01-00:00")),
        ("{grain: weekly, start: 2024-03-04}", dg.WeeklyPartitionsDefinition("2024-03-04", day_offset=1)),
        ("{grain: monthly, start: 2024-03-01}", dg.MonthlyPartitionsDefinition("2024-03", fmt="%Y-%m")),
        (regions.ALONE, REGIONS),
        (regions.DAILY, dg.MultiPartitionsDefinition({"date": DAILY, "region": REGIONS})),
        (
            "{grain: daily, start: 2024-03-01}\n    timezone: Europe/Berlin",
            dg.DailyPartitionsDefinition(DAY, timezone="Europe/Berlin"),
        ),
    ],
)
def test_a_job_takes_a_gated_asset_beside_one_with_plain_partitions(project, gate, text, plain):
    project.contract(partitioned(f"partition: {text}"))
    own = dg.asset(lambda: None, name="own", partitions_def=plain, backfill_policy=dg.BackfillPolicy.single_run())
    added = dg.Definitions([own], jobs=[dg.define_asset_job("both")])
    job = dg.Definitions.merge(gate.build_definitions(), added).resolve_job_def("both")
    assert (job.partitions_def, job.backfill_policy.max_partitions_per_run) == (plain, 1)


@pytest.mark.parametrize(
    ("own", "difference"),
    [
        (dg.DailyPartitionsDefinition(DAY, end_offset=1), None),
        (dg.DailyPartitionsDefinition("2024-01-01"), "first partition 2024-01-01, but the contract has 2024-03-01"),
        (dg.DailyPartitionsDefinition(DAY, timezone="Asia/Tokyo"), "timezone Asia/Tokyo"),
        (dg.DailyPartitionsDefinition(DAY, hour_offset=6), "cron_schedule 0 6 * * *"),
        (dg.StaticPartitionsDefinition([DAY]), "type StaticPartitionsDefinition"),
    ],
)
def test_a_projects_own_partitions_are_used_if_they_agree_with_the_contract(project, gate, own, difference):
    project.contract()
    spec = gate.dataset("payments", partitions_def=own).get_asset_spec()
    dg.Definitions.validate_loadable(gate.build_definitions())
    assert spec.partitions_def == own == gate.partitions_def("payments")
    assert difference in spec.description if difference else "Broken" not in spec.description


@pytest.mark.proof
def test_a_dataset_without_partitions_runs_in_a_partitioned_job_beside_an_asset_of_its_name(project, gate):
    project.contract(partitioned(""))
    gated = gate.asset("payments", key_prefix="lake")(lambda: [ROW])
    read = []

    @dg.asset(name="payments", partitions_def=DAILY, ins={"rows": dg.AssetIn(gated.key)})
    def own(rows: pl.DataFrame) -> None:
        read.append(rows.height)

    added = dg.Definitions([own], jobs=[dg.define_asset_job("both")], resources={"io_manager": Untouchable()})
    job = dg.Definitions.merge(gate.build_definitions(), added).resolve_job_def("both")
    assert failure(job.execute_in_process(partition_key=DAY, raise_on_error=False)) == ""
    assert read == [1]


@pytest.mark.parametrize("by", ["region", "area"], ids=["after date", "before date"])
@pytest.mark.proof
def test_a_day_by_region_job_reads_its_own_region_and_a_daily_asset_needs_them_all(project, gate, by):
    project.contract(partitioned(f"partition: {regions.DAILY.replace('region', by)}"))
    both = dg.MultiPartitionsDefinition({"date": DAILY, by: dg.StaticPartitionsDefinition(["us", "eu"])})
    read = []

    @gate.asset(partitions_def=both)
    def payments(context):
        return [{**ROW, "id": context.partition_key.keys_by_dimension[by]}]

    @dg.asset(partitions_def=both)
    def regional(payments: pl.DataFrame) -> None:
        read.append(payments.select("id", by).rows())

    @dg.asset(partitions_def=DAILY)
    def total(payments: pl.DataFrame) -> None:
        read.append(payments["id"].to_list())

    jobs = [dg.define_asset_job("each", "*regional"), dg.define_asset_job("all", [total])]
    definitions = dg.Definitions.merge(gate.build_definitions(), dg.Definitions([regional, total], jobs=jobs))
    each, all_ = map(definitions.resolve_job_def, ("each", "all"))
    each.execute_in_process(partition_key=dg.MultiPartitionKey({"date": DAY, by: "eu"}))
    assert f"{DAY}|us (not published)" in failure(all_.execute_in_process(partition_key=DAY, raise_on_error=False))
    each.execute_in_process(partition_key=dg.MultiPartitionKey({"date": DAY, by: "us"}))
    all_.execute_in_process(partition_key=DAY)
    assert read == [[("eu", "eu")], [("us", "us")], ["eu", "us"]]


def tick(definitions, instance, sensor="gate_deliveries"):
    context = dg.build_sensor_context(instance, definitions=definitions)
    return definitions.resolve_sensor_def(sensor).evaluate_tick(context)


def test_the_sensor_runs_a_partition_that_the_assets_lack_through_the_backfill_job(project, gate, monkeypatch):
    zone = "UTC" if datetime.now(UTC).hour < 23 else "Asia/Tokyo"  # So that the day does not end during the test.
    today = datetime.now(ZoneInfo(zone)).date().isoformat()
    project.contract(PAYMENTS, f"timezone: {zone}")
    project.deliver(payments("a"))
    project.deliver(payments("b"), today)
    for module in ("delivery_sensor", "unattended"):
        monkeypatch.setattr(f"gate_pipeline.orchestration.{module}.clock", lambda: time.time() + 60)
    definitions = gate.build_definitions()
    with dg.DagsterInstance.ephemeral() as instance:
        closed, open_ = tick(definitions, instance).run_requests
        assert (closed.job_name, closed.partition_key, open_.job_name) == ("payments_gate", DAY, "gate_backfill")
        definitions.resolve_job_def(open_.job_name).execute_in_process(open_.run_config, instance)
    assert project.served() == ["b"]


def test_the_sensor_waits_for_a_projects_own_job_and_not_for_a_namesake(project, gate, monkeypatch):
    project.contract(PAYMENTS, "dagster: {key_prefix: [lake]}")
    project.deliver(payments("a"))
    monkeypatch.setattr("gate_pipeline.orchestration.delivery_sensor.clock", lambda: time.time() + 60)
    namesake = dg.asset(lambda: None, name="payments", key_prefix="other")
    added = dg.Definitions([namesake], jobs=[dg.define_asset_job("mine", gate.selection("payments"))])
    definitions = dg.Definitions.merge(gate.build_definitions(), added)
    everything = definitions.resolve_implicit_global_asset_job_def()
    with dg.DagsterInstance.ephemeral() as instance:
        only = {"asset_selection": {namesake.key}}
        instance.create_run_for_job(everything.get_subset(**only), **only)
        assert len(tick(definitions, instance).run_requests) == 1
        instance.create_run_for_job(definitions.resolve_job_def("mine"), tags={"dagster/partition": DAY})
        assert "payments waits for the run" in tick(definitions, instance).skip_message


@pytest.mark.parametrize("daily", [False, True], ids=["whole", "daily"])
@pytest.mark.proof
def test_a_condition_carries_a_delivery_to_serving_and_rests_after_a_refusal(project, gate, daily):
    # An eager condition sees only the latest partition, which must not change at midnight.
    project.contract(partitioned(f"partition: {{grain: daily, start: {DAY}, end: {DAY}}}" if daily else ""))
    key = DAY if daily else None
    partitions = gate.partitions_def("payments")
    rows, read = [ROW], []
    export = dg.asset(lambda: None, name="export", partitions_def=partitions)
    gate.asset("payments", deps=[export], automation_condition=EAGER)(lambda: rows)

    @dg.asset(partitions_def=partitions, automation_condition=EAGER)
    def revenue(payments: pl.DataFrame) -> None:
        read.append(payments.height)

    definitions = dg.Definitions.merge(gate.build_definitions(), dg.Definitions([export, revenue]))
    job = definitions.resolve_implicit_global_asset_job_def()
    cursor = None

    def work():
        nonlocal cursor
        tick(definitions, instance, "gate_watch")
        result = dg.evaluate_automation_conditions(definitions, instance, cursor=cursor)
        cursor = result.cursor
        wanted = [each for each in definitions.resolve_all_asset_keys() if result.get_num_requested(each)]
        if wanted:
            job.execute_in_process(None, instance, key, raise_on_error=False, asset_selection=wanted)
        return len(wanted)

    with dg.DagsterInstance.ephemeral() as instance:
        assert work() == 0
        for delivered in ([ROW], [ROW, ROW]):
            rows[:] = delivered
            instance.report_runless_asset_event(dg.AssetMaterialization(export.key, partition=key))
            assert [work(), work(), work()] == [4, 0, 0]
            assert read == [1]
        assert project.events("decided")[-1].outcome == "blocked"
        # Outside Dagster too, only a release wakes what is downstream.
        assert not gate.open().run("payments", key, pl.DataFrame([ROW] * 3)).ok
        assert work() == 0
        assert gate.open().run("payments", key, pl.DataFrame([ROW, {**ROW, "id": "b"}])).ok
        assert ([work(), work()], read) == ([1, 0], [1, 2])
