"""Every way in which consumers read the project, none of them through the gate, and what the model says each gets."""

import hmac
import json
from contextlib import closing
from typing import NamedTuple
from urllib.parse import unquote

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable
from pyiceberg.exceptions import NoSuchTableError

from tests.support.erasure import KEY
from tests.support.whole_gate.project import GROUP, LARGE, SUMMARY, target_table


class Reader(NamedTuple):
    #: "delta", "view", "group view", "group versions", "postgres" or "iceberg".
    kind: str
    dataset: str
    for_audience: bool = False


def hashed(value):
    return hmac.new(KEY.encode(), value.encode(), "sha256").hexdigest()


def comparable(records):
    """Rows in one order, with values as text, so that 5 and 5.00 differ."""
    cells = (((name, str(value)) for name, value in record.items() if name != "__gate_part") for record in records)
    return sorted(tuple(sorted(each)) for each in cells)


def expected(model, reader):
    if reader.dataset == SUMMARY:
        return comparable({"id": row.id, "person": row.who, "seq": row.seq} for row in model.summary or ())
    dataset, plan = model.datasets[reader.dataset], model.plan
    terms, records = dataset.released, []
    for unit, row in model.table(reader.dataset):
        record = row._asdict() | {"amount": f"{row.amount}.00" if terms.decimal else row.amount}
        if not dataset.served[unit].terms.has_note:
            record["note"] = None
        if not terms.has_note:
            del record["note"]
        if reader.for_audience:
            if not terms.audience or (terms.audience == "large" and row.amount < LARGE):
                continue
            record = {"id": row.id, "who": hashed(row.who), "amount": record["amount"]}
        if plan.partitioning != "none":
            record["partition_key"] = row.day if plan.by_delivery else unit
        if plan.partitioning in ("region", "both"):
            record["region"] = unit.split("|")[-1]
        records.append(record)
    return comparable(records)


class Readers:
    """A table that does not exist reads as empty."""

    def __init__(self, serving, schema, servers):
        self.serving, self.schema, self.servers = serving, schema, servers
        self.duckdb = duckdb.connect(config={"threads": 1})

    def close(self):
        self.duckdb.close()

    def read(self, reader):
        table = reader.dataset + ("__analysts" if reader.for_audience else "")
        target = target_table(self.schema, reader.dataset, reader.for_audience)
        ways = {
            "delta": lambda: self._delta(table),
            "view": lambda: self._view(table, table),
            "group view": lambda: self._view(GROUP, table),
            "group versions": lambda: self._group_version(table),
            "postgres": lambda: self._postgres(target),
            "iceberg": lambda: self._iceberg(target),
        }
        return comparable(ways[reader.kind]())

    def _delta(self, table, version=None):
        if not any((self.serving / table).glob("_delta_log/*.json")):
            return []
        delta = DeltaTable(self.serving / table, version=version)
        names = [column.name for column in delta.schema().fields]
        records = []
        for action in _records(delta.get_add_actions(flatten=False)):
            for record in _parquet(self.serving / table / unquote(action["path"])):
                record |= action.get("partition") or action.get("partition_values") or {}
                records.append({name: record.get(name) for name in names})
        return records

    def _view(self, file, table):
        path = self.serving / f"{file}.duckdb"
        if not path.exists():
            return []
        self.duckdb.execute(f"ATTACH '{path}' AS served (READ_ONLY)")
        try:
            return self.duckdb.sql(f"FROM served.{table}").to_arrow_table().to_pylist()
        finally:
            self.duckdb.execute("DETACH served")

    def _group_version(self, table):
        path = self.serving / f"{GROUP}.json"
        member = json.loads(path.read_text())["members"].get(table) if path.exists() else None
        return self._delta(table, member["delta_version"]) if member else []

    def _postgres(self, table):
        connection = self.servers.postgres
        if not connection.execute("SELECT to_regclass(%s)", [table]).fetchone()[0]:
            return []
        with closing(connection.execute(f"SELECT * FROM {table}", prepare=False)) as cursor:
            names = [column.name for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor]

    def _iceberg(self, table):
        try:
            return self.servers.catalog.load_table(table).scan().to_arrow().to_pylist()
        except NoSuchTableError:
            return []


def _parquet(path):
    return pq.ParquetFile(path).read(use_threads=False).to_pylist()


def _records(table):
    return pa.table(table).to_pylist()
