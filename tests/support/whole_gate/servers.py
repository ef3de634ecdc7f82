"""The targets' servers: PostgreSQL, and an Iceberg catalog in the project's folder."""

from contextlib import contextmanager

import psycopg

from tests.support.lakes import sql_lake
from tests.support.services import PASSWORD


class Servers:
    def __init__(self, postgres, monkeypatch, root, schema):
        self.schema = schema
        self.monkeypatch, self.url, self.root = monkeypatch, postgres.url(), root
        self.postgres = psycopg.connect(self.url, autocommit=True)
        self.lake = sql_lake(monkeypatch, root / "lake")
        self.catalog = self.lake.catalog
        monkeypatch.setenv("GATE_CONNECTION_BI", self.url)

    def close(self):
        self.postgres.execute(f"DROP SCHEMA IF EXISTS {self.schema} CASCADE")
        self.postgres.close()
        self.catalog.close()

    @contextmanager
    def down(self):
        """A context in which both turn the gate away."""
        with self.monkeypatch.context() as patch:
            patch.setenv("GATE_CONNECTION_BI", self.url.replace(PASSWORD, f"{PASSWORD}-expired"))
            patch.setenv("PYICEBERG_CATALOG__LAKE__URI", f"sqlite:///{self.root}/absent/catalog.db")
            yield
