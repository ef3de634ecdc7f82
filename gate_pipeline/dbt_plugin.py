"""What dbt-duckdb loads to read the served tables: `plugins: [{module: gate_pipeline.dbt_plugin}]` in a profile.

A profile's own `attach` cannot do this. It fails every dbt command until each dataset has a release, even the command
that would build the first one.
"""

import os
from typing import Any

import duckdb
from dbt.adapters.duckdb.plugins import BasePlugin
from dbt.adapters.events.logging import AdapterLogger

from gate_pipeline.catalog.dialects.dbt.source import SCHEMA, SOURCE
from gate_pipeline.contract.quoting import quoted, sql_value
from gate_pipeline.errors import UsageError
from gate_pipeline.files.locations import parse_location
from gate_pipeline.serving.delta import view
from gate_pipeline.settings import Settings


class Plugin(BasePlugin):  # type: ignore[misc]
    """Shows each served table as `gate.serving.<table>`, at the release that it had when dbt connected."""

    def initialize(self, plugin_config: dict[str, Any]) -> None:
        store = parse_location(Settings.resolve(store=plugin_config.get("store")).store)
        if not view.can_exist(store):
            raise UsageError(f"{__name__} needs a store on disk, not {store}. Read the Delta tables in its serving/.")
        self.serving = store / "serving"

    def configure_connection(self, conn: duckdb.DuckDBPyConnection) -> None:
        # Access is granted for each table, so dbt may be allowed only some of them.
        files = [file for file in sorted(self.serving.glob("*.duckdb")) if os.access(file, os.R_OK)]
        if not files:
            AdapterLogger("gate").warning(f"Nothing is served in {self.serving}. Is that the right store?")
        conn.execute(f"ATTACH IF NOT EXISTS ':memory:' AS {SOURCE}; CREATE SCHEMA IF NOT EXISTS {SOURCE}.{SCHEMA}")
        for file in files:
            table = quoted(file.stem)
            database = quoted(f"__gate_{file.stem}")
            conn.execute(f"ATTACH IF NOT EXISTS {sql_value(str(file))} AS {database} (READ_ONLY)")
            conn.execute(f"CREATE OR REPLACE VIEW {SOURCE}.{SCHEMA}.{table} AS FROM {database}.{table}")
