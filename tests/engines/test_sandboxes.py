"""A database that is used again shows nothing of its last use, and keeps its limits."""

import os
import shutil
import subprocess
import sys

import pytest

from gate_pipeline.engines.duckdb import DuckDB, EngineError
from gate_pipeline.files import cache


def test_the_next_user_finds_no_table_or_view_of_the_last(tmp_path):
    with DuckDB([tmp_path]) as engine:
        engine.define("seen", "SELECT 1")
        engine.materialize("kept", "SELECT 2")
        engine.attach("given", engine.table("SELECT 3"))
    with DuckDB([tmp_path]) as engine:
        assert engine.rows("SHOW ALL TABLES") == []


def test_each_user_has_the_limits_that_it_asked_for(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/rows.csv").write_text("n\n1\n")
    read = f"FROM read_csv('{tmp_path}/a/rows.csv')"
    for _ in range(2):
        with DuckDB([tmp_path / "a"], "Asia/Tokyo") as engine:
            assert engine.rows(f"SELECT n, current_setting('TimeZone') {read}") == [(1, "Asia/Tokyo")]
        with DuckDB([tmp_path / "b"], "Asia/Tokyo") as engine, pytest.raises(EngineError):
            engine.rows(read)
        with DuckDB([], seconds=0.05) as engine, pytest.raises(EngineError, match="ran for more than"):
            engine.rows("SELECT sum(hash(range)) FROM range(100000000000)")


def test_what_a_killed_process_spilled_is_private_and_is_deleted_by_the_next(tmp_path, monkeypatch):
    script = """
import os
from gate_pipeline.engines.duckdb import DuckDB
from gate_pipeline.files.cache import temporary_folder
with DuckDB([]) as engine, temporary_folder() as folder:
    (folder / "rows").touch()
    engine.materialize("large", "SELECT range AS a, range AS b, range AS c, range AS d FROM range(5000000)")
    os._exit(0)"""
    environment = os.environ | {"TMPDIR": str(tmp_path), "GATE_MEMORY_LIMIT": "128MB", "GATE_THREADS": "1"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    [left] = tmp_path.iterdir()
    assert left.stat().st_mode & 0o77 == 0
    assert list(left.rglob("duckdb_temp*")) and list(left.rglob("rows"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    cache.remove_abandoned_folders()
    assert list(tmp_path.iterdir()) == []


def test_a_process_outlives_the_clearing_of_temporary_files():
    shutil.rmtree(cache.private_folder())
    with cache.temporary_folder() as folder:
        assert folder.is_dir()
