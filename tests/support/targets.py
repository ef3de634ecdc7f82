"""How the conformance suite reaches each kind of target: as its consumers do, and never through the gate."""

import json
import os
import secrets
from abc import ABC, abstractmethod
from base64 import b64encode
from contextlib import contextmanager
from datetime import date, time
from decimal import Decimal
from uuid import UUID

import polars as pl
import psycopg
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder
from deltalake.exceptions import DeltaError
from psycopg.rows import dict_row
from psycopg.types.json import set_json_loads

from gate_pipeline.files.listing import files_below
from gate_pipeline.serving.delta.target import DeltaTarget
from gate_pipeline.serving.postgres.session import Session
from gate_pipeline.serving.postgres.table import PostgresTable
from gate_pipeline.serving.registry import external_targets
from tests.support.proxy import REPLY, Proxy


class Driver(ABC):
    """One kind of target, set up for one test. A dataset's own table and each audience's have a name of their own."""

    def __init__(self, site, request, monkeypatch):
        """`request` gives it other fixtures and finalizers, and `monkeypatch` sets its environment."""
        self.site = site

    @abstractmethod
    def rows(self, dataset, audience=None):
        """What a consumer reads, as dicts in any order. Empty if there is no table."""

    @abstractmethod
    def change_a_row(self, dataset):
        """Behind the gate's back, give one served row another `id`, which is text."""

    @staticmethod
    @abstractmethod
    def writes():
        """The functions by which the gate writes to it, each as its owner and its name. The suite kills at each."""

    @staticmethod
    @abstractmethod
    def commit():
        """The owner and name of the function that commits a release. Until it is called, another writer can get in."""

    @abstractmethod
    def lose_next_reply(self):
        """Let the next commit succeed, while the gate hears that it failed. Returns a test of whether that happened."""

    @abstractmethod
    def serve_to(self, dataset="payments", audiences=(None,)):
        """The contract's key, as YAML."""

    @abstractmethod
    def target(self, dataset="payments"):
        """The gate's own `Target`."""

    def as_read(self, value, kind):
        """How `rows` gives a value that deltalake reads so, in a column of that type."""
        return value

    def ids(self, dataset="payments", audience=None):
        return sorted(row["id"] for row in self.rows(dataset, audience))


class ExternalDriver(Driver):
    """A target that a contract lists under `serve_to`."""

    @abstractmethod
    def entry(self, dataset, audience=None):
        """The table's entry under `serve_to`, as a dict without `audience`."""

    @abstractmethod
    def create_foreign(self, dataset):
        """Create the dataset's table as someone else would, with the one row {"id": "theirs"}."""

    @abstractmethod
    def down(self):
        """A context in which the gate cannot reach it. The suite does not read it meanwhile."""

    def serve_to(self, dataset="payments", audiences=(None,)):
        entries = [self.entry(dataset, name) | ({"audience": name} if name else {}) for name in audiences]
        return f"serve_to: {json.dumps(entries, ensure_ascii=False)}"

    def target(self, dataset="payments"):
        return external_targets(self.site.gate.store, dataset)[0]


def table_name(dataset, audience):
    return f"{dataset}__{audience}" if audience else dataset


def delta_rows(site, dataset, audience=None):
    folder = site.store / "serving" / table_name(dataset, audience)
    if not (folder / "_delta_log").is_dir():
        return []
    return pa.table(
        QueryBuilder().register("t", DeltaTable(str(folder))).execute("SELECT * FROM t").read_all()
    ).to_pylist()


class DeltaDriver(Driver):
    """The Delta table is always served, so it has no entry, cannot be down, and cannot be someone else's."""

    def serve_to(self, dataset="payments", audiences=(None,)):
        return ""

    def target(self, dataset="payments"):
        return DeltaTarget(self.site.gate.store, dataset)

    def rows(self, dataset, audience=None):
        folder = self.site.store / "serving" / table_name(dataset, audience)
        if not (folder / "_delta_log").is_dir():
            return []
        options = {"allow_http": "true"} if str(folder).startswith("s3:") else None
        return pl.read_delta(str(folder), storage_options=options).to_arrow().to_pylist()

    def change_a_row(self, dataset):
        self.site.put(
            next(file for file in files_below(self.site.store / "serving" / dataset) if "release-" in file.name)
        )

    @staticmethod
    def writes():
        return [(DeltaTable, "create_write_transaction"), (os, "replace")]

    @staticmethod
    def commit():
        return DeltaTable, "create_write_transaction"

    def lose_next_reply(self):
        original, lost = DeltaTable.create_write_transaction, []

        def unanswered(*given, **named):
            DeltaTable.create_write_transaction = original
            lost.append(original(*given, **named))
            raise DeltaError("The connection was reset.")

        DeltaTable.create_write_transaction = unanswered
        return lambda: bool(lost)


class PostgresDriver(ExternalDriver):
    """Each test has a schema of its own, whose name needs quoting. The gate connects through a line that can be cut."""

    def __init__(self, site, request, monkeypatch):
        super().__init__(site, request, monkeypatch)
        self.server = request.getfixturevalue("postgres")
        self.schema = f"B\"I's \\ é {secrets.token_hex(4)}"
        self.line = Proxy(self.server.port).__enter__()
        request.addfinalizer(self.line.__exit__)
        monkeypatch.setenv("GATE_CONNECTION_BI", self.server.url(port=self.line.port))

    def entry(self, dataset, audience=None):
        return {"connection": "bi", "table": f"{self.schema}.Our {table_name(dataset, audience)}"}

    def name(self, table="Our payments"):
        """A table of the test's schema, as SQL."""
        return ".".join('"' + part.replace('"', '""') + '"' for part in (self.schema, table))

    def sql(self, statement, dataset="payments"):
        """Run a statement, in which TABLE_ stands for the dataset's table."""
        return self.server.execute(statement.replace("TABLE_", self.name(f"Our {dataset}")))

    def connect(self, **options):
        return psycopg.connect(self.server.url(), **options)

    def rows(self, dataset, audience=None):
        with self.connect(row_factory=dict_row, options="-c TimeZone=UTC") as connection:
            set_json_loads(lambda text: json.loads(text, parse_float=Decimal), connection)
            try:
                found = connection.execute(f"SELECT * FROM {self.name(f'Our {table_name(dataset, audience)}')}")
            except psycopg.errors.UndefinedTable:
                return []
            return [{name: value for name, value in row.items() if name != "__gate_part"} for row in found]

    def as_read(self, value, kind):
        if kind in ("struct", "list", "map"):
            return _as_json(value)
        if kind == "object":
            return json.loads(value, parse_float=Decimal)
        return {"uuid": UUID, "time": time.fromisoformat}.get(kind, lambda same: same)(value)

    def change_a_row(self, dataset):
        self.sql("UPDATE TABLE_ SET id = 'forged' WHERE id = (SELECT min(id) FROM TABLE_)", dataset)

    def create_foreign(self, dataset):
        self.sql(f"CREATE SCHEMA IF NOT EXISTS {self.name().partition('.')[0]}")
        self.sql("CREATE TABLE TABLE_ AS SELECT text 'theirs' AS id", dataset)

    @contextmanager
    def down(self):
        self.line.down = True
        try:
            yield
        finally:
            self.line.down = False

    @staticmethod
    def writes():
        return [(PostgresTable, "claim"), (PostgresTable, "delete_parts"), (Session, "append"), (Session, "commit")]

    @staticmethod
    def commit():
        return PostgresTable, "claim"  # From then on, another writer waits.

    def lose_next_reply(self):
        sent = []

        def lose(data):
            sent.append(b"COPY" in data)
            return REPLY if any(sent) and b"COMMIT" in data and not self.line.lost else None

        self.line.lose = lose
        return lambda: self.line.lost == 1


def _as_json(value):
    """A nested value as the reference says that it is written in JSON."""
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], tuple):
        return {str(key): _as_json(item) for key, item in value}
    if isinstance(value, list):
        return list(map(_as_json, value))
    if isinstance(value, date):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, bytes):
        return b64encode(value).decode()
    return Decimal(repr(value)) if isinstance(value, float) else value
