import time

import dagster as dg
import pytest

from gate_pipeline.orchestration import build_definitions, delivery_sensor, unattended
from tests.support.project import DAY

CUSTOMERS = """
    name: customers
    owner: {team: crm}
    source: {path: ../incoming/customers/*}
    schema: [{name: id, type: string}]
"""


class Deployment:
    """A project's definitions on a real Dagster instance. They are loaded again for each run, as Dagster does."""

    def __init__(self, project, instance):
        self.project, self.instance = project, instance

    @property
    def definitions(self):
        return build_definitions(self.project.root / "contracts", self.project.store)

    def run(self, partition=DAY, job="payments_gate", config=None, **options):
        resolved = self.definitions.resolve_job_def(job)
        return resolved.execute_in_process(config, self.instance, partition, raise_on_error=False, **options)

    def operate(self, job, **config):
        return self.run(None, f"gate_{job}", config)

    def materialize(self, selection, partition=DAY, **options):
        definitions = self.definitions
        assets = [*definitions.assets, *definitions.asset_checks]
        return dg.materialize(
            assets,
            selection=selection,
            partition_key=partition,
            instance=self.instance,
            raise_on_error=False,
            **options,
        )

    def materialized(self, asset="payments"):
        records = self.instance.fetch_materializations(dg.AssetKey(asset), limit=1000, ascending=True).records
        return [record.partition_key for record in records]

    @staticmethod
    def checks(result):
        return {each.check_name: each for each in result.get_asset_check_evaluations()}

    @staticmethod
    def failure(result):
        return "\n".join(event.step_failure_data.error.message for event in result.get_step_failure_events())


@pytest.fixture
def deployment(project):
    with dg.DagsterInstance.ephemeral() as instance:
        yield Deployment(project, instance)


@pytest.fixture
def deployment_on_disk(project):
    """With storage as `gate ui` has it, which other threads and GraphQL can read."""
    with dg.instance_for_test() as instance:
        yield Deployment(project, instance)


class Daemon:
    """Ticks the sensors and executes their requests, with definitions that were loaded once and a clock to wind."""

    def __init__(self, deployment, monkeypatch):
        self.deployment, self.cursors, self.ahead = deployment, {}, 0
        self.repository = deployment.definitions.get_repository_def()
        for module in (delivery_sensor, unattended):
            monkeypatch.setattr(module, "clock", lambda: time.time() + self.ahead)

    def tick(self, name="gate_deliveries", after=60):
        self.ahead += after
        instance, cursor = self.deployment.instance, self.cursors.get(name)
        context = dg.build_sensor_context(instance, cursor, repository_def=self.repository)
        result = self.repository.get_sensor_def(name).evaluate_tick(context)
        self.cursors[name], self.skipped = result.cursor, result.skip_message
        return result.run_requests

    def work(self, after=60):
        """One tick and its runs. Returns each run's job, and its partitions."""
        done = []
        for request in self.tick(after=after):
            options = {"tags": request.tags, "asset_selection": request.asset_selection}
            self.deployment.run(request.partition_key, request.job_name, request.run_config, **options)
            done.append((request.job_name, request.partition_key or request.run_config.get("partitions")))
        return done


def latest_checks(instance, asset):
    keys = [dg.AssetCheckKey(dg.AssetKey(asset), name) for name in ("contract_loads", "nothing_blocked", "on_time")]
    records = instance.event_log_storage.get_latest_asset_check_execution_by_key(keys)
    return {key.name: record.evaluation for key, record in records.items()}


def values(event):
    return {name: entry.value for name, entry in event.metadata.items()}
