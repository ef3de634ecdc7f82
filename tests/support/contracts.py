"""Contracts and shortcuts that the gate's tests share."""

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, QueryBuilder

from tests.support.project import DAY, PAYMENTS

CUSTOMERS = """
    name: customers
    owner: {team: crm}
    source: {path: "../incoming/customers/*"}
    schema:
      - {name: id, type: string, required: true, unique: true}
"""
COUNTRY = "{name: country, type: string, enum: [US, GB], severity: waivable}"


def with_columns(*columns):
    """The PAYMENTS contract with more columns."""
    return PAYMENTS.rstrip() + "".join(f"\n      - {column}" for column in columns)


def candidate(project, content, partition=DAY):
    project.deliver(content, partition)
    return project.gate.build(project.gate.land("payments", partition))


def run_customers(project, *ids):
    return project.run("id\n" + "".join(f"{each}\n" for each in ids), None, "customers")


def outcomes(reports):
    return [report.outcome for report in reports]


def read_everywhere(store, dataset="payments"):
    """The served rows, after checking that Polars, deltalake and the DuckDB view agree on them."""
    folder = store / "serving" / dataset
    with duckdb.connect(folder.with_suffix(".duckdb"), read_only=True) as connection:
        connection.execute("SET TimeZone = 'UTC'")
        view = connection.sql(f"FROM {dataset}").to_arrow_table()
    delta = pa.table(QueryBuilder().register("t", DeltaTable(folder)).execute("SELECT * FROM t").read_all())
    frame = pl.read_delta(str(folder))
    assert view.column_names == delta.column_names == frame.columns
    rows = [sorted(each.to_dicts(), key=str) for each in (pl.from_arrow(view), pl.from_arrow(delta), frame)]
    assert rows[0] == rows[1] == rows[2]
    return rows[0]


def ids_under_serving(project):
    """Every id in any file under serving/, whether or not the table lists the file."""
    files = (project.store / "serving").rglob("*.parquet")
    return {each for file in files for each in pq.ParquetFile(file).read()["id"].to_pylist()}


def overwrite(path, content):
    path.chmod(0o600)
    path.write_bytes(content)
