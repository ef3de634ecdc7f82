import dagster as dg
import pytest

from gate_pipeline.orchestration import build_definitions
from tests.support.project import DAY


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
