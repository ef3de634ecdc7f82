"""What consumers read, with Polars, deltalake and DuckDB."""

import errno
import json
import os
import shutil
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pytest
from deltalake import DeltaTable

from gate_pipeline import Gate, operations
from gate_pipeline.errors import GateError, UsageError
from gate_pipeline.steps import publish
from tests.support.contract_edits import VERSION_2, approved
from tests.support.contracts import CUSTOMERS, outcomes, read_everywhere, run_customers, with_columns
from tests.support.project import DAY, DAY2, DAY3, PAYMENTS, Project, payments

UUID = "123e4567-e89b-12d3-a456-426614174000"
# The declaration, the value as JSON gives it, and the value that readers get.
TYPES = {
    "a b,é=(x)": ("string", " 007", " 007"),
    "filename": ("integer", 2**63 - 1, 2**63 - 1),
    "n": ("number", 0.1, 0.1),
    "small": ("'decimal(4,2)'", "12.30", Decimal("12.30")),
    "wide": ("'decimal(38,10)'", "1234567890123456789012345678.0123456789", None),
    "flag": ("boolean", True, True),
    "day": ("date", "1800-01-02", date(1800, 1, 2)),
    "at": ("timestamp", "2024-03-01T10:00:00.000001+02:00", datetime(2024, 3, 1, 8, 0, 0, 1, UTC)),
    "wall": ("timestamp_local", "2024-03-01T10:00:00", datetime(2024, 3, 1, 10)),
    "clock": ("time", "10:00:00", "10:00:00"),
    "u": ("uuid", UUID, UUID),
    "bin": ("binary", "AP8=", b"\0\xff"),
    "fix": ("'fixed(2)'", "AP8=", b"\0\xff"),
    "o": ("object", {}, "{}"),
    "s": ("struct, fields: [{name: x, type: integer, required: true}]", {"x": 1}, {"x": 1}),
    "l": ("list, items: {type: date}", ["2024-03-01", None], [date(2024, 3, 1), None]),
    "m": ("map, keys: {type: string}, values: {type: integer}", {"k": 1}, None),
}


def test_every_type_reads_the_same_everywhere_even_when_added_later(project):
    project.contract()
    project.run(payments("old"))
    project.contract(with_columns(*(f"{{name: '{name}', type: {kind}}}" for name, (kind, _, _) in TYPES.items())))
    rows = [{"id": "full", "amount": 1} | {name: each[1] for name, each in TYPES.items()}, {"id": "null", "amount": 1}]
    report = project.run("".join(json.dumps(row) + "\n" for row in rows), DAY2, name="p.jsonl")
    assert report.outcome == "published"
    full, null, old = read_everywhere(project.store)
    assert full.pop("wide") == Decimal(TYPES["wide"][1])
    assert full.pop("m") in ({"k": 1}, [{"key": "k", "value": 1}])
    assert {name: full.get(name) for name in TYPES} == {name: each[2] for name, each in TYPES.items()}
    assert {row[name] for row in (null, old) for name in TYPES} == {None}
    [printed] = json.loads(project.cli("query", "FROM payments WHERE id = 'full'", "--format", "json").out)
    assert (printed["at"], printed["bin"]) == ("2024-03-01T08:00:00.000001+00:00", "AP8=")


@pytest.mark.parametrize(
    ("grain", "keys"),
    [
        ("hourly, start: 2023-10-29", ["2023-10-29-02:00", "2023-10-29-02:00+0100"]),
        ("weekly, start: 2024-03-04", ["2024-03-04", "2024-03-11"]),
        ("monthly, start: 2024-03-01", ["2024-03", "2024-04"]),
    ],
)
def test_every_grain_is_found_served_and_replaced(project, grain, keys):
    project.contract(PAYMENTS.replace("daily, start: 2024-03-01", grain), "timezone: Europe/Berlin")
    for id, key in zip("ab", keys, strict=True):
        project.deliver(payments(id), key)
    assert outcomes(operations.backfill(project.gate, "payments")) == ["published"] * 2
    project.run(payments("c"), keys[1])
    assert [(r["id"], r["partition_key"]) for r in read_everywhere(project.store)] == [("a", keys[0]), ("c", keys[1])]
    assert not [path for path in (project.store / "serving").rglob("*") if ":" in path.name]


def test_an_unpartitioned_table_is_replaced_whole_and_may_be_empty_or_retyped(project):
    loose = "volume: {min_rows: 0, max_shrink: 100%}"
    project.contract(CUSTOMERS, loose, name="customers")
    for ids in ([], ["1", "2"], [], ["3"]):
        assert run_customers(project, *ids).outcome == "published"
        assert read_everywhere(project.store, "customers") == [{"id": each} for each in ids]
    approved(project, CUSTOMERS.replace("string", "integer"), loose, VERSION_2, name="customers")
    assert project.gate.run("customers").outcome == "published"
    assert read_everywhere(project.store, "customers") == [{"id": 3}]


def test_an_empty_generation_serves_columns_and_empties_only_its_partition(project):
    project.contract(PAYMENTS, "volume: {min_rows: 0, max_shrink: 100%}")
    project.run(payments())
    assert read_everywhere(project.store) == []
    assert operations.query(project.gate, "FROM payments").column_names == ["id", "amount", "partition_key"]
    project.run(payments("a"))
    project.run(payments("b"), DAY2)
    assert project.run(payments()).outcome == "published"
    assert [row["id"] for row in read_everywhere(project.store)] == ["b"]


def test_serve_latest_serves_only_the_newest_snapshot(project):
    latest = PAYMENTS.replace("grain: daily", "grain: daily, serve: latest")
    project.contract(latest)
    assert outcomes([project.run(payments("1")), project.run(payments("1", "2"), DAY3)]) == ["published"] * 2
    assert project.run(payments("9"), DAY2).outcome == "superseded"
    assert project.run(payments("3", "3"), "2024-03-04").serving.partition == DAY3
    assert [(row["id"], row["partition_key"]) for row in read_everywhere(project.store)] == [("1", DAY3), ("2", DAY3)]
    approved(project, latest.replace("string", "integer"), VERSION_2)
    project.run(payments("3", "4"), "2024-03-04")
    assert [row["id"] for row in read_everywhere(project.store)] == [3, 4]
    assert operations.backfill(project.gate, "payments") == []


def test_a_draft_is_audited_and_published_only_once_active(project):
    project.contract(PAYMENTS, "status: draft")
    assert outcomes([project.run(payments("a")), project.run(payments("b", "b"), DAY2)]) == ["passed", "blocked"]
    assert not (project.store / "serving").exists()
    project.contract()
    assert outcomes(operations.backfill(project.gate, "payments")) == ["published"]


def test_columns_may_come_and_go_but_the_grain_may_not_change(project):
    project.contract(with_columns("{name: note, type: string}"))
    project.run("id,amount,note\na,1,hi\n")
    approved(project, with_columns("{name: n, type: integer, required: true}"), VERSION_2)
    project.run("id,amount,n\nb,1,7\n", DAY2)
    rows = read_everywhere(project.store)
    assert (list(rows[0]), [row["n"] for row in rows]) == (["id", "amount", "n", "partition_key"], [None, 7])
    with pytest.raises(UsageError, match="cannot become monthly"):
        approved(project, PAYMENTS.replace("daily", "monthly"), "version: 3")
    with pytest.raises(UsageError, match="cannot become monthly"):
        operations.backfill(project.gate, "payments", DAY, DAY2)


@pytest.mark.parametrize("folder", ["my 'store' \"é\"", "id=9", "d[1] {x}", "50% #"])
def test_any_store_path_will_do(tmp_path, folder):
    project = Project(tmp_path / folder)
    project.contract()
    assert outcomes([project.run(payments("a")), project.run(payments("a"), DAY2)]) == ["published", "blocked"]
    assert operations.query(project.gate, "SELECT id FROM payments").to_pylist() == [{"id": "a"}]
    assert DeltaTable(project.store / "serving/payments").version() == 0
    assert [row["id"] for row in read_everywhere(project.store)] == ["a"]


@pytest.mark.parametrize("folder", ["my%20store", "what?"])
def test_a_store_path_that_reads_as_a_url_is_refused_before_any_release(tmp_path, folder):
    project = Project(tmp_path / folder)
    project.contract()
    with pytest.raises(UsageError, match="for part of a URL"):
        project.run(payments("a"))
    assert project.events("released") == []


def test_each_release_is_one_commit_that_names_it_and_keeps_history(project):
    project.contract()
    reports = [project.run(payments(id)) for id in "aba"]
    table = DeltaTable(project.store / "serving/payments")
    assert table.metadata().configuration["delta.enableExpiredLogCleanup"] == "false"
    last = next(iter(table.history()))
    assert (table.version(), last["gate.release"]) == (2, "3")
    assert json.loads(last["gate.evidence"]) == {DAY: reports[2].attempt}
    log = (project.store / "serving/payments/_delta_log" / f"{2:020}.json").read_text().splitlines()
    paths = [action[kind]["path"] for action in map(json.loads, log) for kind in ("add", "remove") if kind in action]
    assert len(set(paths)) == 2
    assert not any(part.startswith("_") for path in paths for part in path.split("/"))


def test_after_a_crash_between_release_and_sync_the_next_command_finishes(project, monkeypatch):
    project.contract()
    project.run(payments("old"))

    def disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(GateError, match="No space left"):
        patch.setattr(publish, "sync", disk_full)
        project.run(payments("new"))
    assert project.served() == ["old"]
    assert "BEHIND" in project.cli("status").out
    assert project.cli("run", "payments", "--from", DAY3, "--to", DAY3).code == 1
    assert (project.served(), len(project.events("released"))) == (["new"], 2)
    with duckdb.connect(project.store / "serving/payments.duckdb", read_only=True):
        assert operations.status(project.gate)[0].synced


def test_serving_is_made_again_when_it_is_lost_or_the_store_moves(project):
    project.contract()
    project.run(payments("a"))
    project.run(payments("b"), DAY2)
    shutil.rmtree(project.store / "serving")
    moved = project.store.rename(project.root / "moved")
    for store in (moved, project.store):
        moved = moved.rename(store)
        assert operations.backfill(Gate(project.root / "contracts", store), "payments") == []
        assert [row["id"] for row in read_everywhere(store)] == ["a", "b"]


def test_another_ledger_publishes_nothing_into_the_store(project):
    project.contract()
    project.run(payments("a"))
    project.deliver(payments("b"))
    ran = project.cli("run", "payments", "--ledger", "other.sqlite")
    assert (ran.code, project.served()) == (3, ["a"])
    assert "Use the ledger that belongs to this store" in ran.err


def test_only_serving_can_be_read_by_others(project):
    before = os.umask(0o022)
    try:
        (project.store / "restricted").mkdir(parents=True)
        project.contract()
        project.run(payments("a"))
    finally:
        os.umask(before)
    assert {p.name for p in project.store.iterdir() if p.stat().st_mode & 0o077} == {"serving"}
    assert all(path.stat().st_mode & 0o004 for path in (project.store / "serving").rglob("*"))
