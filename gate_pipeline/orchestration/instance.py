"""The local Dagster instance that `gate demo` and `gate ui` share."""

import os
from pathlib import Path

from gate_pipeline.files import durable
from gate_pipeline.files.locations import is_local, parse_location
from gate_pipeline.settings import Settings

_CONFIG = b"""\
telemetry:
  enabled: false
nux:
  enabled: false
concurrency:
  runs:
    max_concurrent_runs: 2
"""


def environment(settings: Settings) -> dict[str, str]:
    """The variables for Dagster. Its home is DAGSTER_HOME or beside a local store, and gets a config if it has none."""
    beside = Path(settings.store).parent if is_local(parse_location(settings.store)) else Path("data")
    home = Path(os.environ.get("DAGSTER_HOME") or beside / "dagster").absolute()
    if not (home / "dagster.yaml").exists():
        durable.make_folder(home, 0o700)
        durable.write(home / "dagster.yaml", _CONFIG)
    return {**settings.environment(), "DAGSTER_HOME": str(home), "DAGSTER_DISABLE_TELEMETRY": "1"}
