import shutil
import sqlite3
import stat
from contextlib import closing

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake

from gate_pipeline import operations
from gate_pipeline.records.events import Released
from gate_pipeline.serving.delta.view import View
from gate_pipeline.serving.sync import sync
from tests.support.project import DAY, DAY2, DAY3, PAYMENTS, Project, payments
from tests.support.stores import SIGNED, contents, delta_ids, overwrite, problems

AUDIENCE = "audiences: {analysts: {columns: [id], rows: amount > 1}}"


@pytest.fixture
def served(project):
    project.contract(PAYMENTS, AUDIENCE)
    project.run(payments("a"))
    project.run(payments("b"), DAY2)
    return project


def one(project, pattern):
    return max(project.store.glob(pattern))


def sql(project, statement):
    with closing(sqlite3.connect(project.store / "ledger.sqlite")) as ledger, ledger:
        ledger.execute(statement)


def repairs(project, finding, ids=("a", "b")):
    found = project.cli("verify")
    assert found.code == 1 and finding in found.out, found
    repaired = project.cli("repair")
    assert repaired.code == 0 and "REPAIRED" in repaired.out, repaired
    assert project.served() == delta_ids(project) == delta_ids(project, "payments__analysts") == list(ids)


@pytest.mark.proof
def test_damage_to_serving_is_found_and_mended(served):
    table = served.store / "serving/payments"
    copies, commits = "serving/payments/*=*/release-*.parquet", "serving/payments/_delta_log/*.json"
    overwrite(one(served, copies))
    repairs(served, "has changed")
    one(served, "serving/payments__analysts/*/*/*.parquet").unlink()
    repairs(served, "is missing")
    last = one(served, commits)
    last.write_bytes(last.read_bytes()[:-20])
    repairs(served, "commit 1 of its Delta log is torn")
    rows = pl.read_delta(table).to_arrow()
    write_deltalake(table, rows, mode="append")
    repairs(served, "(WRITE) did not come through the gate")
    DeltaTable(table).delete("id = 'a'")
    DeltaTable(table).vacuum(0, dry_run=False, enforce_retention_duration=False)
    repairs(served, "(DELETE) did not come through the gate")
    DeltaTable(table).optimize.z_order(["id"])
    repairs(served, "(OPTIMIZE) did not come through the gate")
    DeltaTable(table).create_checkpoint()
    overwrite(one(served, "serving/payments/_delta_log/*.parquet"))
    repairs(served, "cannot be read")
    DeltaTable(table).create_checkpoint()
    one(served, commits).unlink()
    repairs(served, "every commit is missing")
    View(table, 2, "SELECT 'forged' AS id").file.replace()
    repairs(served, "payments.duckdb is not the view of release 2")
    shutil.rmtree(served.store / "serving")
    repairs(served, "not yet release 2")
    assert served.run(payments("c"), DAY3).outcome == "published"
    assert "nothing to repair" in served.cli("repair").out


def test_generations_and_indexes_are_mended_and_the_rest_is_named(served):
    data = "restricted/payments/generations/*/data/*"
    overwrite(one(served, data))
    repairs(served, "has changed")
    shutil.rmtree(served.store / "restricted/payments/generations")
    shutil.rmtree(served.store / "serving")
    repairs(served, "is missing")
    for edit in ("gate_pointers SET body = '{}'", "gate_events SET subject = '9' WHERE kind = 'released'"):
        sql(served, f"UPDATE {edit}")
        repairs(served, "index:")

    report = one(served, "restricted/payments/evidence/????????????????.json")
    for path in (report, one(served, "restricted/payments/raw/*")):
        original = path.read_bytes()
        overwrite(path, original + b" ")
        ran = served.cli("repair")
        assert ran.code == 1 and f"{path.name} has changed. Restore it from a backup" in ran.out
        overwrite(path, original)

    shutil.rmtree(served.store / "restricted/payments/raw")
    shutil.rmtree(served.store / "restricted/payments/generations")
    one(served, "serving/payments/*=*/*.parquet").unlink()
    ran = served.cli("repair")
    assert ran.code == 1 and "could not be rebuilt" in ran.out
    for day in (DAY, DAY2):
        served.gate.land("payments", day)
    repairs(served, "is missing")

    before = contents(served.store / "serving")
    sql(served, "UPDATE gate_events SET body = replace(body, '\"rows\":1', '\"rows\":2') WHERE kind = 'released'")
    sql(served, "DELETE FROM gate_events WHERE number = 3")
    ran = served.cli("repair")
    assert ran.code == 1 and "event 3 is missing" in ran.out and "(released) was edited" in ran.out
    assert served.cli("gc").code == 3
    assert contents(served.store / "serving") == before


@pytest.mark.proof
def test_a_backup_is_restored_in_another_place_and_over_a_newer_store(served, tmp_path):
    elsewhere = Project(tmp_path / "elsewhere")
    elsewhere.contract(PAYMENTS, AUDIENCE)
    backup = elsewhere.write("data/store/ledger.sqlite", "")
    with closing(sqlite3.connect(served.store / "ledger.sqlite")) as live, closing(sqlite3.connect(backup)) as copy:
        live.backup(copy)
    older = backup.read_bytes()
    served.run(payments("c"), DAY3)
    shutil.copytree(served.store / "restricted", elsewhere.store / "restricted")
    (elsewhere.store / "restricted").chmod(0o755)
    repairs(elsewhere, "not yet release 2")
    assert not any(path.stat().st_mode & stat.S_IRWXO for path in (backup, elsewhere.store / "restricted"))

    moved = Project(tmp_path / "moved")
    moved.contract(PAYMENTS, AUDIENCE)
    shutil.copytree(served.store, moved.store, ignore=shutil.ignore_patterns("ledger.sqlite*"))
    lost = moved.cli("repair")
    assert lost.code == 1 and "Use the ledger that belongs to this store" in lost.out
    moved.write("data/store/ledger.sqlite", older)
    moved.deliver(payments("d"), DAY3)
    for command in (["run", "payments"], ["gc"], ["gc", "--dry-run"]):
        ran = moved.cli(*command)
        assert ran.code == 3 and "gate repair payments" in ran.err
    repairs(moved, "serves release 3, but the ledger ends at release 2")
    assert moved.gate.run("payments", DAY3).outcome == "published"
    assert moved.served() == delta_ids(moved) == ["a", "b", "d"]

    again = Project(tmp_path / "again")
    shutil.copytree(moved.store, again.store)
    repairs(again, "at this path", "abd")


def test_no_healthy_state_looks_like_damage(project):
    contract = """
        name: odd-one
        version: 1
        owner: {team: t}
        timezone: Europe/Oslo
        partition: {grain: hourly, start: 2024-03-01}
        volume: {min_rows: 0}
        retention: {superseded_days: 0, quarantine_days: 0}
        schema:
          - {name: id, type: integer}
          - {name: tags, type: list, items: {type: string}}
          - {name: by, type: map, keys: {type: string}, values: {type: integer}}
          - {name: at, type: struct, fields: [{name: x, type: "decimal(5,2)"}]}
          - {name: seen, type: timestamp}
    """
    row = '{"id": 1, "tags": ["a"], "by": {"k": 1}, "at": {"x": 1.5}, "seen": "2024-03-01T00:00:00Z"}\n'
    hours = ["2024-03-01T05:00+01:00", "2024-03-01T06:00+01:00"]

    def publishes(name, content, hour):
        assert project.gate.run("odd-one", hour, project.write(name, content)).outcome == "published"
        assert problems(project) == []

    project.contract(contract, name="odd")
    publishes("empty.csv", "id,tags,by,at,seen\n", hours[0])
    publishes("one.jsonl", row, hours[1])
    contract += "      - {name: wall, type: timestamp_local}\n"
    project.contract(contract, "audiences: {some: {columns: [id, wall, tags], rows: id > 1}}", name="odd")
    operations.approve(project.gate, "odd-one", **SIGNED)
    publishes("two.jsonl", row.replace("1,", "2,", 1), hours[1])
    project.contract(contract.replace("id, type: integer", "id, type: number").replace("n: 1", "n: 2"), name="odd")
    operations.approve(project.gate, "odd-one", give_up_notice=True, **SIGNED)
    publishes("one.jsonl", row, hours[0])
    assert operations.rollback(project.gate, "odd-one", hours[1], **SIGNED).ok
    # The delivery that was taken out had been served twice, before and after the change of type.
    left = {path.name[:14] for path in project.store.glob("serving/odd_one/*06h00/*.parquet")}
    assert left == {"release-000002", "release-000005"}
    for hour in hours:
        assert problems(project) == []
        operations.rollback(project.gate, "odd-one", hour, withdraw=True, **SIGNED)
    project.wait(days=10_000)
    assert operations.gc(project.gate) and problems(project) == []


@pytest.mark.proof
def test_a_log_with_checkpoints_is_healthy(project):
    project.contract()
    project.run(payments("a"))
    store = project.gate.store
    first = store.ledger.last("payments", Released)
    for release in range(2, 104):
        pointers = (first.pointers[0].model_copy(update={"release": release}),)
        store.ledger.append("payments", first.model_copy(update={"release": release, "pointers": pointers}))
        sync(store, "payments")
    assert list(project.store.glob("serving/payments/_delta_log/*.checkpoint.parquet"))
    project.wait(days=10_000)
    assert len(operations.gc(project.gate)) == 102
    assert problems(project) == [] and delta_ids(project) == ["a"]
