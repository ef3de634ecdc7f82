import gc
import os
from functools import cache

import pytest
import typer.main
from hypothesis import HealthCheck, settings

from tests.support.alert_fixtures import hook, others  # noqa: F401
from tests.support.databases import mariadb  # noqa: F401
from tests.support.kafka import broker, registry  # noqa: F401
from tests.support.project import Project
from tests.support.remote_servers import azurite, certificate, gcs_emulator, loopback_only  # noqa: F401
from tests.support.services import ledger_url, postgres, s3, seaweed  # noqa: F401  # Fixtures.
from tests.support.site_fixtures import ledger_line, s3_line, shared, site  # noqa: F401

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# With Dagster and every test loaded, Python's garbage collector would take a tenth of the time.
gc.set_threshold(50_000)


# Typer builds every command anew on each call, which only a process that runs many would notice.
typer.main.get_command = cache(typer.main.get_command)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("GATE_", "DAGSTER_", "PYICEBERG_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("PYICEBERG_HOME", ".")  # So that a test's own file comes before the one in the home folder.


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)
