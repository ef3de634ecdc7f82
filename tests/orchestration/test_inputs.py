"""A downstream asset takes the served rows as its input."""

import json
from datetime import timedelta
from decimal import Decimal

import dagster as dg
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from gate_pipeline import operations
from gate_pipeline.orchestration import GateResource
from tests.support import regions
from tests.support.own_project import OWN, Untouchable, failure
from tests.support.project import DAY, DAY2, DAY3, PAYMENTS, payments

DAILY = dg.DailyPartitionsDefinition(DAY)


def read(project, kind=pa.Table, partition=None, key="payments", **asset_in):
    """What an asset gets that takes the dataset, in a project with an IO manager of its own. Or why it failed."""
    got = []

    def reader(rows):
        got.append(rows)

    reader.__annotations__ = {"rows": kind, "return": None}
    own = dg.asset(reader, ins={"rows": dg.AssetIn(key, **asset_in)}, partitions_def=DAILY if partition else None)
    gated = GateResource(contracts=project.root / "contracts", store=project.store).build_definitions()
    result = dg.materialize(
        [*gated.assets, own],
        selection=[own],
        partition_key=partition,
        resources={"io_manager": Untouchable()},
        raise_on_error=False,
    )
    return got[0] if result.success else failure(result)


def ids(table):
    return table["id"].to_pylist()


@pytest.fixture
def served(project):
    """Two days are served, and the third is refused."""
    project.contract()
    project.run(payments("a", "b"))
    project.run(payments("c"), DAY2)
    assert not project.run(payments("d", "d"), DAY3).ok
    return project


def test_an_input_follows_the_partition_mapping_and_raises_for_what_is_not_served(served):
    assert ids(read(served, partition=DAY2)) == ["c"]
    assert ids(read(served)) == ["a", "b", "c"]
    assert ids(read(served, partition=DAY3, partition_mapping=dg.AllPartitionMapping())) == ["a", "b", "c"]
    assert ids(read(served, partition_mapping=dg.SpecificPartitionsPartitionMapping([DAY]))) == ["a", "b"]
    two_days = dg.TimeWindowPartitionMapping(start_offset=-1)
    assert ids(read(served, partition=DAY2, partition_mapping=two_days)) == ["a", "b", "c"]
    assert f"does not serve {DAY3} (refused)" in read(served, partition=DAY3, partition_mapping=two_days)
    lenient = {"allow_missing_partitions": True}
    assert ids(read(served, partition=DAY3, partition_mapping=two_days, metadata=lenient)) == ["c"]
    assert "2024-03-04 (not published)" in read(served, partition="2024-03-04")
    operations.rollback(served.gate, "payments", partition=DAY2, owner="o", reason="r", withdraw=True)
    assert f"{DAY2} (withdrawn)" in read(served, partition=DAY2)


@pytest.mark.proof
def test_each_annotation_gets_the_exact_values(project):
    project.contract(PAYMENTS.rstrip() + "\n      - {name: n, type: integer}")
    project.run(f"id,amount,n\na,0.10,{2**62 + 1}\nb,7.00,\n")
    expected = [
        {"id": "a", "amount": Decimal("0.10"), "n": 2**62 + 1, "partition_key": DAY},
        {"id": "b", "amount": Decimal("7.00"), "n": None, "partition_key": DAY},
    ]
    assert read(project, pl.DataFrame, DAY).to_dicts() == expected
    assert read(project, pd.DataFrame, DAY).to_dict("records") == expected
    assert read(project, pa.RecordBatchReader, DAY).read_all().to_pylist() == expected
    assert "Annotate the input as polars.DataFrame" in read(project, list, DAY)


@pytest.mark.proof
def test_a_lazy_frame_keeps_the_release_that_it_was_given(served):
    lazy = read(served, pl.LazyFrame)
    assert served.run(payments("x"), DAY2).outcome == "published"
    assert lazy.collect()["id"].to_list() == ["a", "b", "c"]
    assert lazy.filter(pl.col("partition_key") == DAY2, pl.col("amount") > 1).collect()["id"].to_list() == ["c"]


@pytest.mark.proof
def test_a_release_that_the_table_lags_behind_is_read_all_the_same(served):
    served.deliver(payments("x"), DAY2)
    gate = served.gate
    gate.publish_together([gate.build(gate.land("payments", DAY2))], sync_later=True)
    assert "x" not in served.served()
    assert ids(read(served, partition=DAY2)) == ["x"]


def test_rows_that_have_not_passed_are_no_input(project):
    project.contract()
    assert "payments serves nothing" in read(project)
    assert "has not passed the gate" in read(project, key="payments_candidate")
    assert "has not passed the gate" in read(project, key="payments_raw")


def test_a_partition_served_with_no_rows_is_an_empty_frame_with_its_columns(project):
    project.contract(PAYMENTS, "volume: {min_rows: 0}")
    assert project.run(payments()).outcome == "published"
    empty = read(project, pl.DataFrame, DAY)
    assert (empty.height, empty.columns) == (0, ["id", "amount", "partition_key"])


@pytest.mark.proof
def test_a_snapshot_that_was_replaced_is_not_read_as_its_successor(project):
    project.contract(PAYMENTS.replace("grain: daily", "grain: daily, serve: latest"))
    project.run(payments("a"))
    project.run(payments("b"), DAY2)
    assert f"serves only its latest, {DAY2}" in read(project, partition=DAY)
    assert ids(read(project)) == ["b"]


@pytest.mark.proof
def test_each_region_has_a_latest_snapshot_of_its_own(project):
    project.contract(regions.orders(regions.SNAPSHOTS), name="orders")
    for key in (f"{DAY}|eu", f"{DAY}|us", f"{DAY2}|eu"):
        regions.run(project, key, regions.rows(key))
    assert f"serve {DAY}|eu (it serves only its latest, {DAY2}|eu). " in read(project, partition=DAY, key="orders")
    assert ids(read(project, key="orders")) == [f"{DAY}|us", f"{DAY2}|eu"]


@pytest.mark.proof
def test_an_audience_gets_its_own_table(project):
    project.contract(PAYMENTS, "audiences: {analysts: {columns: [id], masks: {id: last4}}}")
    project.run(payments("secret-1234"))
    masked = read(project, partition=DAY, metadata={"audience": "analysts"})
    assert masked.column_names == ["id", "partition_key"]
    assert ids(masked) == project.served(dataset="payments__analysts") != ["secret-1234"]
    assert "Did you mean 'analysts'" in read(project, metadata={"audience": "analyst"})


@pytest.mark.proof
def test_a_value_can_be_loaded_outside_a_run(served):
    definitions = GateResource(contracts=served.root / "contracts", store=served.store).build_definitions()
    assert ids(definitions.load_asset_value("payments", partition_key=DAY2)) == ["c"]
    assert definitions.load_asset_value("payments", python_type=pl.DataFrame).height == 3


@pytest.mark.proof
def test_a_table_is_not_read_as_one_partition_when_its_contract_has_gained_partitions(project):
    project.contract(OWN.replace("partition: {grain: daily, start: 2024-03-01}", ""))
    project.gate.run("payments", data=project.write("all.csv", payments("a")))
    project.contract(OWN)
    assert "Only one of" in read(project, partition=DAY)
    project.contract(OWN, "nonsense: 1")
    assert ids(read(project)) == ["a"]


@pytest.mark.proof
def test_ranges_graphs_and_checks_take_the_rows_too(served):
    got = {}

    @dg.asset(partitions_def=DAILY, backfill_policy=dg.BackfillPolicy.single_run())
    def ranged(payments: pa.Table) -> None:
        got["range"] = ids(payments)

    @dg.op
    def inner(rows: pa.Table):
        got["graph"] = ids(rows)

    @dg.graph_asset(partitions_def=DAILY)
    def graph(payments):
        return inner(payments)

    @dg.asset_check(asset="payments")
    def counted(payments: pa.Table):
        got["check"] = ids(payments)
        return dg.AssetCheckResult(passed=True)

    gated = GateResource(contracts=served.root / "contracts", store=served.store).build_definitions().assets
    days = {"dagster/asset_partition_range_start": DAY, "dagster/asset_partition_range_end": DAY2}
    dg.materialize([*gated, ranged], selection=[ranged], tags=days)
    dg.materialize_to_memory([*gated, graph], selection=[graph], partition_key=DAY2)
    dg.materialize([*gated, counted], selection=dg.AssetSelection.checks(counted))
    assert got == {"range": ["a", "b", "c"], "graph": ["c"], "check": ["a", "b", "c"]}


@pytest.mark.proof
def test_hours_nested_values_and_a_column_added_later_read_as_the_view_shows_them(project):
    hourly = """
        name: payments
        owner: {team: t}
        timezone: Europe/Berlin
        partition: {grain: hourly, start: 2024-10-27}
        schema:
          - {name: id, type: string}
          - {name: at, type: timestamp}
          - {name: tags, type: list, items: {type: integer}}
    """
    row = {"id": "a", "at": "2024-10-27T00:30:00.000001Z", "tags": [1, None]}
    gate = GateResource(contracts=project.root / "contracts", store=project.store)

    project.contract(hourly)
    partitions = gate.partitions_def("payments")
    keys = partitions.get_partition_keys(partitions.start + timedelta(days=1))[2:4]  # Clocks go back between these.
    assert gate.open().run("payments", keys[0], project.write("a.json", json.dumps([row]))).ok
    project.contract(hourly.rstrip() + "\n          - {name: note, type: string}")
    operations.approve(gate.open(), "payments", owner="o", reason="r")
    assert gate.open().run("payments", keys[1], project.write("b.json", json.dumps([{**row, "note": "n"}]))).ok
    definitions = gate.build_definitions()
    got = [definitions.load_asset_value("payments", partition_key=key).to_pylist() for key in keys]
    shown = operations.query(gate.open(), "SELECT * FROM payments ORDER BY note NULLS FIRST").to_pylist()
    assert got == [[each] for each in shown]


@pytest.mark.services
def test_a_store_in_s3_with_a_ledger_in_postgresql_is_read_the_same(shared):
    shared.contract()
    shared.run(payments("a"))
    shared.run(payments("b"), DAY2)
    definitions = GateResource(contracts=shared.root / "contracts").build_definitions()
    assert ids(definitions.load_asset_value("payments", partition_key=DAY2)) == ["b"]
    assert definitions.load_asset_value("payments", python_type=pl.LazyFrame).collect()["id"].to_list() == ["a", "b"]


@pytest.fixture
def masked(project):
    project.contract(PAYMENTS, "audiences: {analysts: {columns: [id]}}")
    project.run(payments("a"))
    return project


def test_a_misspelt_audience_is_an_error_and_not_the_whole_table(masked):
    assert "Write 'audience'" in read(masked, metadata={"audiance": "analysts"})
    table = read(masked, pa.Table | None, metadata={"audience": dg.MetadataValue.text("analysts"), "owner": "me"})
    assert "amount" not in table.column_names


@pytest.mark.parametrize(
    ("metadata", "columns"), [({}, None), ({"audience": "analysts"}, ["id"]), ({"audience": None}, ["id", "amount"])]
)
def test_an_op_in_a_graph_must_say_which_table_it_reads(masked, metadata, columns):
    got = []

    @dg.op(ins={"rows": dg.In(metadata=metadata)})
    def reader(rows):
        got.append(rows.drop_columns("partition_key").column_names)

    @dg.graph_asset(ins={"rows": dg.AssetIn("payments", metadata={"audience": "analysts"})})
    def own(rows):
        return reader(rows)

    gated = GateResource(contracts=masked.root / "contracts", store=masked.store).build_definitions()
    result = dg.materialize_to_memory([*gated.assets, own], selection=[own], raise_on_error=False)
    assert got == ([columns] if columns else [])
    assert columns or "Dagster drops the metadata" in failure(result)


def test_a_job_of_ops_with_other_partitions_does_not_get_one_day_for_its_week(served):
    table = GateResource(contracts=served.root / "contracts", store=served.store).dataset("payments")

    @dg.op
    def reader(rows):
        return ids(rows)

    def run(partitions):
        @dg.job(partitions_def=partitions, resource_defs=table.resource_defs)
        def own():
            reader(table)

        return own.execute_in_process(partition_key=DAY, raise_on_error=False)

    assert run(DAILY).output_for_node("reader") == ["a", "b"]
    assert "only assets can map between them" in failure(run(dg.WeeklyPartitionsDefinition(DAY, day_offset=5)))
