"""The local Dagster instance that `gate demo` and `gate ui` share."""

import os
from pathlib import Path

from gate_pipeline.files import durable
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


def dagster_home(settings: Settings) -> Path:
    """DAGSTER_HOME, or a folder beside a local store. It is given settings only if it has none."""
    beside = settings.store.parent if isinstance(settings.store, Path) else Path("data")
    home = Path(os.environ.get("DAGSTER_HOME") or beside / "dagster").absolute()
    if not (home / "dagster.yaml").exists():
        durable.make_folder(home, 0o700)
        durable.write(home / "dagster.yaml", _CONFIG)
    return home


def environment(settings: Settings) -> dict[str, str]:
    return {**settings.environment(), "DAGSTER_HOME": str(dagster_home(settings)), "DAGSTER_DISABLE_TELEMETRY": "1"}
