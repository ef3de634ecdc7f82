"""The same SQL on DuckDB and on Spark gives the same names, types and values."""

import os
import time
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gate_pipeline.contract import sql
from gate_pipeline.engines import relations
from gate_pipeline.engines.duckdb import DuckDB, EngineError
from gate_pipeline.engines.spark import engine as spark_engine
from gate_pipeline.engines.spark.engine import Spark
from tests.support.sql_cases import ERRORS, EXPRESSIONS, QUERIES, ROWS

pytestmark = [pytest.mark.spark, pytest.mark.usefixtures("spark")]
ZONE = "Europe/Oslo"


@pytest.fixture
def file(tmp_path):
    pq.write_table(ROWS, path := tmp_path / "rows.parquet", row_group_size=3)
    return path


@contextmanager
def opened(engine, file):
    with engine:
        engine.define("batch", f"SELECT * FROM {relations.read_parquet_sql([file])}")
        yield engine


def both(file, ask):
    with opened(DuckDB([file.parent], ZONE), file) as ours:
        expected = ask(ours)
    with opened(Spark(ZONE), file) as theirs:
        return ask(theirs), expected


def exactly(column):
    """As text, which tells 0.0 from -0.0 and 2.5 from 2.50, and in which NaN equals itself."""
    column = column.cast(pa.decimal128(20, 0)) if column.type == pa.uint64() else column
    counted = {32: pa.int32(), 64: pa.int64()}
    plain = column.cast(counted[column.type.bit_width]) if pa.types.is_temporal(column.type) else column
    kind = "instant" if getattr(column.type, "tz", None) else column.type.id
    return [f"{value!r} ({kind})" if value is not None else None for value in plain.to_pylist()]


@pytest.mark.parametrize("subject", EXPRESSIONS)
def test_expressions_agree(file, subject):
    cases = EXPRESSIONS[subject]
    select = f"SELECT {', '.join(f'{case} AS e{at}' for at, case in enumerate(cases))} FROM batch ORDER BY id"
    found, expected = both(file, lambda engine: [exactly(each) for each in engine.table(select).columns])
    assert dict(zip(cases, found, strict=True)) == dict(zip(cases, expected, strict=True))


@pytest.mark.parametrize("query", QUERIES, ids=range(len(QUERIES)))
def test_queries_agree(file, query):
    def ask(engine):
        table = engine.table(f"SELECT * FROM ({query})" if not ordered else query)
        rows = list(zip(*map(exactly, table.columns), strict=True))
        return rows if ordered else (table.column_names, sorted(rows, key=str))

    ordered = any(each["type"] == "ORDER_MODIFIER" for each in sql.parse(query)["modifiers"])
    found, expected = both(file, ask)
    assert found == expected


@pytest.mark.parametrize("query", ERRORS)
def test_errors_agree(file, query):
    def ask(engine):
        with pytest.raises(EngineError) as raised:
            engine.rows(query)
        return raised.value.transient, raised.value.quotes_data

    found, expected = both(file, ask)
    assert found == expected


def test_a_file_that_is_divided_among_tasks_keeps_its_row_numbers(file, monkeypatch):
    monkeypatch.setattr(spark_engine, "TASK_ROWS", 1)
    select = "SELECT file_index, file_row_number, id FROM {} ORDER BY ALL"
    found, expected = both(file, lambda engine: engine.rows(select.format(relations.read_parquet_sql([file, file]))))
    assert found == expected == [(index, row, row + 1) for index in (0, 1) for row in range(8)]


@pytest.mark.parametrize("connect", [False, True])
def test_a_query_that_never_ends_is_cancelled_and_the_next_one_runs(file, cluster, monkeypatch, connect):
    if connect:
        monkeypatch.setenv("GATE_SPARK", cluster)
    many = "(SELECT unnest(range(id * 0, 300000)) AS n FROM batch)"
    with opened(Spark(ZONE, seconds=4), file) as engine:
        started = time.monotonic()
        with pytest.raises(EngineError, match="raise timeout_seconds") as raised:
            engine.rows(f"SELECT count(*) FROM {many} a, {many} b WHERE a.n + b.n < 0")
        assert raised.value.transient
        assert time.monotonic() - started < 30
    with opened(Spark(ZONE, seconds=60), file) as engine:
        assert engine.rows("SELECT count(*) FROM batch") == [(8,)]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT java_method('java.lang.System', 'getProperty', 'user.dir')",
        "SELECT reflect('java.lang.System', 'getProperty', 'user.dir')",
        'SELECT * FROM parquet."{file}"',
        "SELECT * FROM read_parquet(['{file}.other'])",
        "SELECT * FROM read_csv('{file}')",
        "DROP VIEW batch",
    ],
)
def test_the_engine_itself_reaches_no_file_and_no_java(file, query):
    os.link(file, f"{file}.other")
    with opened(Spark(ZONE), file) as engine, pytest.raises(EngineError) as raised:
        engine.rows(query.format(file=file))
    assert "Spark Error" not in str(raised.value)  # It was never sent.
