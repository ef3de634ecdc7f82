"""What a reader that keeps a snapshot, or has an older DuckDB, gets from a served table."""

import shutil

import polars as pl
import pytest
from deltalake import DeltaTable

from gate_pipeline import operations
from gate_pipeline.serving.delta.view import View
from gate_pipeline.serving.tables import Table
from tests.support.contract_edits import approved
from tests.support.project import DAY2, PAYMENTS, payments
from tests.support.stores import delta_ids, problems


@pytest.mark.proof
def test_the_version_rises_through_every_kind_of_repair(project):
    project.contract()
    for name in "ab":
        project.run(payments(name))
    table = project.store / "serving/payments"
    log = table / "_delta_log"
    damages = [
        lambda: DeltaTable(table).delete("id = 'b'"),
        lambda: max(log.glob("*.json")).write_text("{"),
        lambda: max(log.glob("*.checkpoint.parquet")).unlink(),
        lambda: shutil.rmtree(project.store / "serving"),
    ]
    for damage in damages:
        reader = DeltaTable(table)
        before = reader.version()
        damage()
        (repair,) = operations.repair(project.gate)
        assert repair.mended and not repair.remaining
        reader.update_incremental()
        assert reader.version() > before + 1 and pl.read_delta(reader)["id"].to_list() == ["b"]
    before = DeltaTable(table).version()
    project.run(payments("c"), DAY2)
    assert (DeltaTable(table).version(), delta_ids(project), problems(project)) == (before + 1, ["b", "c"], [])
    shutil.rmtree(log)
    project.run(payments("d"), DAY2)
    assert DeltaTable(table).version() > before + 1 and delta_ids(project) == ["b", "d"]


@pytest.mark.proof
def test_an_audience_that_comes_back_goes_on_from_its_old_version(project):
    audience = "audiences: {some: {columns: [id]}}"
    table = project.store / "serving/payments__some"
    project.contract(PAYMENTS, audience)
    for name in "ab":
        project.run(payments(name))
    for name, parts in (("c", [PAYMENTS]), ("d", [PAYMENTS, audience])):
        approved(project, *parts, f"version: {name}")
        project.run(payments(name))
        assert table.exists() == (audience in parts)
    assert DeltaTable(table).version() > 2
    assert (delta_ids(project, "payments__some"), problems(project)) == (["d"], [])


@pytest.mark.parametrize("cure", ["none needed", "repair", "the next release"])
def test_an_unpartitioned_table_may_have_a_column_named_partition_key(project, monkeypatch, cure):
    schema = "schema: [{name: partition_key, type: string}, {name: n, type: integer}]"
    project.contract("name: keys", "owner: {team: t}", "volume: {min_rows: 0}", schema, name="keys")

    def publish(rows):
        file = project.write("keys.csv", f"partition_key,n\n{rows}")
        assert project.gate.run("keys", None, file).outcome == "published"

    with monkeypatch.context() as patch:
        if cure != "none needed":
            patch.setattr(Table, "partition_columns", ["partition_key"])
        publish("")
        if cure == "repair":
            publish("x,1\n")
    if cure == "repair":
        assert "partitioned wrongly" in project.cli("verify").out
        operations.repair(project.gate)
    else:
        publish("x,1\n")
    assert (DeltaTable(project.store / "serving/keys").version() > 1) == (cure != "none needed")
    assert pl.read_delta(project.store / "serving/keys").rows() == [("x", 1)] and problems(project) == []


def test_the_view_has_the_storage_version_of_duckdb_1(tmp_path):
    View(tmp_path / "table", 1, "SELECT 1 AS id").file.replace()
    assert int.from_bytes((tmp_path / "table.duckdb").read_bytes()[12:20], "little") == 64
