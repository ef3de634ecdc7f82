"""A blocking check only orders steps inside one run. Every way around it must still publish nothing."""

import os
import threading

import dagster as dg
import pytest

from gate_pipeline.orchestration import build_definitions
from tests.support.project import DAY, payments

pytestmark = pytest.mark.proof

CHAIN = ["payments_raw", "payments_candidate", "payments"]


@pytest.fixture
def refused(project, deployment):
    """A good generation is served, and a bad one has been delivered. Afterwards, that must still be so."""
    project.contract()
    project.run(payments("good"))
    project.deliver(payments("bad", "bad"))
    yield
    assert (project.served(), len(project.events("released")), deployment.materialized()) == (["good"], 1, [])
    assert project.events("decided")[-1].outcome == "blocked"


def without_checks(*keys):
    return dg.AssetSelection.assets(*keys).without_checks()


def test_materializing_the_served_asset_alone(refused, deployment):
    assert not deployment.run().success
    result = deployment.materialize(["payments"])
    assert "2 rows share 1 key" in deployment.failure(result)


def test_an_empty_check_selection(refused, deployment):
    result = deployment.materialize(without_checks(*CHAIN))
    assert [event.step_key for event in result.get_step_failure_events()] == ["payments"]
    assert not deployment.checks(result)["id.unique"].passed


def test_each_asset_in_a_run_of_its_own(refused, deployment):
    """What an asset backfill launches when backfill policies differ, or when it is re-executed from failure."""
    assert [deployment.materialize(without_checks(key)).success for key in CHAIN] == [True, True, False]


def test_promise_4_checks_point_at_no_materialization_of_another_generation(project, deployment):
    project.contract()
    project.deliver(payments("good"))
    assert deployment.run().success
    project.run(payments("bad", "bad"))
    checks = deployment.checks(deployment.materialize(["payments"]))
    assert (checks["id.unique"].passed, checks["id.unique"].target_materialization_data) == (False, None)


def impostor(project, can_subset, results):
    """The real assets, with checks that leave the failing result out or lie about it."""
    real = build_definitions(project.root / "contracts", project.store)
    specs = [spec for checks in real.asset_checks for spec in checks.check_specs if spec.asset_key.path == CHAIN[1:2]]

    @dg.multi_asset_check(specs=specs, can_subset=can_subset)
    def lenient():
        yield from (dg.AssetCheckResult(check_name=spec.name, passed=True) for spec in specs if results(spec))

    return [*real.assets, lenient]


@pytest.mark.parametrize("can_subset", [True, False], ids=["a result left out", "green checks that nobody earned"])
def test_checks_that_do_not_report_the_failure(refused, project, deployment, can_subset):
    chain = impostor(project, can_subset, lambda spec: not can_subset or spec.name not in ("id.unique", "_summary"))
    result = dg.materialize(chain, partition_key=DAY, instance=deployment.instance, raise_on_error=False)
    assert [event.step_key for event in result.get_step_failure_events()] == ["payments"]


def test_checks_and_publishing_in_one_op(refused, project, deployment):
    spec = dg.AssetCheckSpec("gate", asset="both", blocking=True)

    @dg.asset(check_specs=[spec], output_required=False)
    def both():
        generation = project.gate.build(project.gate.land("payments", DAY))
        passed = project.gate.audit(generation).ok
        yield dg.MaterializeResult(metadata={"outcome": project.gate.publish(generation).outcome})
        yield dg.AssetCheckResult(passed=passed)

    result = dg.materialize([both], instance=deployment.instance, raise_on_error=False)
    assert result.asset_materializations_for_node("both")[0].metadata["outcome"].value == "blocked"


def job_here():
    return build_definitions(os.environ["GATE_CONTRACTS"], os.environ["GATE_STORE"]).resolve_job_def("payments_gate")


def test_re_executing_from_failure_judges_that_runs_own_candidate(project, monkeypatch):
    project.contract()
    for name, value in project.gate.settings.environment().items():
        monkeypatch.setenv(name, value)
    job = dg.build_reconstructable_job("tests.orchestration.test_routes", "job_here")
    with dg.instance_for_test() as instance:
        project.deliver(payments("bad", "bad"))
        with dg.execute_job(job, instance, tags={"dagster/partition": DAY}) as first:
            assert not first.success
        project.deliver(payments("later"))
        project.gate.build(project.gate.land("payments", DAY))
        options = dg.ReexecutionOptions.from_failure(first.run_id, instance)
        with dg.execute_job(job, instance, tags={"dagster/partition": DAY}, reexecution_options=options) as again:
            assert [event.step_key for event in again.get_step_failure_events()] == ["payments__audit"]
            assert {e.metadata["generation"].value for e in again.get_asset_check_evaluations()} == {
                project.events("built")[0].generation
            }
    assert project.served() == []


@pytest.mark.parametrize(
    ("slow", "fast", "served", "slow_outcome"),
    [
        (["slow", "slow"], ["fast"], ["fast"], "superseded"),
        (["slow"], ["fast", "fast"], ["slow"], "published"),
        (["slow"], ["fast"], ["fast"], "superseded"),
    ],
)
def test_overlapping_runs_each_publish_or_refuse_their_own_generation(project, slow, fast, served, slow_outcome):
    project.contract()
    definitions = build_definitions(project.root / "contracts", project.store)
    built, overtaken, results = threading.Event(), threading.Event(), {}

    @dg.success_hook
    def pause(context):
        if context.step_key == "payments_candidate":
            built.set()
            assert overtaken.wait(120)

    def run(name, ids, instance, hooks):
        job = definitions.resolve_job_def("payments_gate").with_hooks(hooks)
        config = {"ops": {"payments_raw": {"config": {"files": [str(project.write(f"{name}.csv", payments(*ids)))]}}}}
        results[name] = job.execute_in_process(config, instance, DAY, raise_on_error=False)

    with dg.instance_for_test() as instance:
        first = threading.Thread(target=run, args=("slow", slow, instance, {pause}))
        first.start()
        assert built.wait(120)
        run("fast", fast, instance, set())
        overtaken.set()
        first.join()
        candidates = instance.fetch_materializations(dg.AssetKey("payments_candidate"), limit=9).records
    for name, ids in (("slow", slow), ("fast", fast)):
        [own] = [record for record in candidates if record.run_id == results[name].run_id]
        evaluations = results[name].get_asset_check_evaluations()
        checks = {each.check_name: each for each in evaluations if each.asset_key.path == ["payments_candidate"]}
        assert {each.target_materialization_data.storage_id for each in checks.values()} == {own.storage_id}
        generation = own.asset_materialization.metadata["generation"].value
        assert {each.metadata["generation"].value for each in checks.values()} == {generation}
        assert checks["id.unique"].passed == (len(ids) == 1)
    assert project.served() == served
    assert [event.outcome for event in project.events("decided") if event.landing == 1] == [slow_outcome]
