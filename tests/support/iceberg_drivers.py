"""The conformance suite's drivers for Iceberg: a SQL catalog on disk, and SeaweedFS's REST catalog."""

from contextlib import contextmanager

import pyarrow as pa
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import Table

from gate_pipeline.serving.iceberg.warehouse import Warehouse
from tests.support.proxy import REPLY, Proxy
from tests.support.services import HOST
from tests.support.targets import ExternalDriver, table_name


class IcebergDriver(ExternalDriver):
    def __init__(self, site, request, monkeypatch, fixture="lake"):
        super().__init__(site, request, monkeypatch)
        self.lake = request.getfixturevalue(fixture)

    def name(self, dataset, audience=None):
        return f"B\"I's é.Our {table_name(dataset, audience)}"

    def entry(self, dataset, audience=None):
        return {"catalog": "lake", "table": self.name(dataset, audience)}

    def rows(self, dataset, audience=None):
        name = self.name(dataset, audience)
        return self.lake.frame(name).to_arrow().to_pylist() if self.lake.catalog.table_exists(name) else []

    def change_a_row(self, dataset):
        table = self.lake.table(self.name(dataset))
        row = table.scan(limit=1).to_arrow()
        table.overwrite(row.set_column(0, "id", [["forged"]]), f"id = '{row['id'][0]}'")

    def create_foreign(self, dataset):
        theirs = pa.table({"id": ["theirs"]})
        self.lake.catalog.create_namespace(self.name(dataset).partition(".")[0])
        self.lake.catalog.create_table(self.name(dataset), theirs.schema).append(theirs)

    @contextmanager
    def down(self):
        self.lake.configure(uri=f"sqlite:///{self.site.root}/absent/catalog.db")
        yield
        self.lake.configure(**self.lake.settings)

    @staticmethod
    def writes():
        # The gate flushes each manifest as it finishes it.
        return [(Warehouse, "copy_exact"), (Warehouse, "flush"), (Table, "_do_commit")]

    @staticmethod
    def commit():
        return Table, "_do_commit"

    def lose_next_reply(self):
        original, lost = SqlCatalog.commit_table, []

        def unanswered(*given):
            response = original(*given)
            if not lost:
                lost.append(response)
                raise ConnectionResetError
            return response

        self.lake.monkeypatch.setattr(SqlCatalog, "commit_table", unanswered)
        return lambda: bool(lost)


class RestIcebergDriver(IcebergDriver):
    """The gate reaches the catalog through a line that can be cut."""

    def __init__(self, site, request, monkeypatch):
        super().__init__(site, request, monkeypatch, "rest_lake")
        self.line = Proxy(request.getfixturevalue("rest_server").rest_port).__enter__()
        request.addfinalizer(self.line.__exit__)
        self.lake.configure(uri=f"http://{HOST}:{self.line.port}")

    def name(self, dataset, audience=None):
        return f"shop.{table_name(dataset, audience)}"  # SeaweedFS takes only plain names.

    @contextmanager
    def down(self):
        self.line.down = True
        yield
        self.line.down = False

    def lose_next_reply(self):
        self.line.once(b"add-snapshot", REPLY)
        return lambda: self.line.lost == 1
