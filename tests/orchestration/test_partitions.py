from datetime import UTC, datetime

import dagster as dg
import pytest

from gate_pipeline.contract.partitions import partitioning_of
from gate_pipeline.orchestration import build_definitions
from gate_pipeline.orchestration.jobs import job_name
from gate_pipeline.orchestration.partitions import dagster_key, gate_key, partition_mapping, partitions_def
from tests.support.deployment import Daemon
from tests.support.regions import ALONE, DAILY, orders

DAYS = "grain: daily, start: 2024-03-01, end: 2024-03-02"
BOTH = f"{{{DAYS}, by: {{region: [eu, us]}}}}"
# Dagster puts this dimension before `date`.
BY_BRAND = f"{{{DAYS}, by: {{brand: [a, b]}}}}"


def load(project, partition, name="orders", more=""):
    text = "\n".join(line for line in orders(partition, name=name).splitlines() if "source" not in line)
    project.contract(text, more, name=name)
    return project.gate.contract(name)


@pytest.mark.parametrize("partition", [BOTH, BY_BRAND, ALONE, f"{{{DAYS}}}"])
def test_keys_translate_both_ways(project, partition):
    contract = load(project, partition)
    ours = [each.key for each in partitioning_of(contract).between(None, None, project.now)]
    theirs = partitions_def(contract).get_partition_keys()
    assert sorted(dagster_key(contract, key) for key in ours) == sorted(theirs)
    assert sorted(gate_key(contract, str(key)) for key in theirs) == ours


@pytest.mark.parametrize(
    ("child", "parent", "key", "read"),
    [
        (BOTH, BOTH, "2024-03-02|eu", "2024-03-02|eu"),
        (BOTH, BOTH.replace("us]", "us, apac]"), "2024-03-02|eu", "2024-03-02|eu"),
        (BY_BRAND, BOTH, "2024-03-02|a", "2024-03-02|eu 2024-03-02|us"),
        (f"{{{DAYS}}}", BY_BRAND, "2024-03-02", "2024-03-02|a 2024-03-02|b"),
        (BOTH, f"{{{DAYS}}}", "2024-03-02|eu", "2024-03-02"),
        (BOTH, ALONE, "2024-03-02|eu", "eu"),
        (BOTH, ALONE.replace("us]", "us, apac]"), "2024-03-02|eu", "apac eu us"),
        (ALONE, BOTH, "us", "2024-03-01|us 2024-03-02|us"),
        (ALONE, ALONE.replace("us]", "us, apac]"), "us", "us"),
        (ALONE, f"{{{DAYS}}}", "us", "2024-03-01 2024-03-02"),
    ],
)
def test_a_partition_depends_on_those_that_share_its_time_and_value(project, child, parent, key, read):
    child, parent = load(project, child, "child"), load(project, parent, "parent")
    ours, theirs, mapping = partitions_def(child), partitions_def(parent), partition_mapping(child, parent)
    mapping.validate_partition_mapping(theirs, ours)
    subset = ours.subset_with_partition_keys([dagster_key(child, key)])
    upstream = mapping.get_upstream_mapped_partitions_result_for_partitions(subset, ours, theirs).partitions_subset
    assert sorted(gate_key(parent, each) for each in upstream.get_partition_keys()) == read.split()


@pytest.mark.parametrize(
    ("partition", "keys"),
    [
        (DAILY, ["2024-03-04|eu", "2024-03-04|us"]),
        (DAILY[:-1] + ", owed_from: {us: 2024-03-05}}", ["2024-03-04|eu"]),
        (ALONE, ["eu", "us"]),
    ],
)
def test_a_schedule_runs_each_value_that_is_owed(project, partition, keys):

    project.contract(orders(partition), 'schedule: "0 6 * * *"', name="orders")
    repository = build_definitions(project.root / "contracts", project.store).get_repository_def()
    at = datetime(2024, 3, 5, 6, tzinfo=UTC)
    with dg.build_schedule_context(scheduled_execution_time=at, repository_def=repository) as context:
        requests = repository.get_schedule_def("orders_schedule").evaluate_tick(context).run_requests
    assert [request.partition_key for request in requests] == keys


@pytest.mark.parametrize(("partition", "key"), [(BY_BRAND, "2024-03-02|b"), (ALONE, "us")])
@pytest.mark.proof
def test_a_run_in_dagster_publishes_its_own_partition(project, partition, key):

    path = "../in/{brand}/{partition}.csv" if "|" in key else "../in/{region}.csv"
    project.contract(orders(partition, path), name="orders")
    project.write("in/b/2024-03-02.csv" if "|" in key else "in/us.csv", "id,amount\na,1\n")
    job = build_definitions(project.root / "contracts", project.store).resolve_job_def(job_name("orders"))
    assert job.execute_in_process(partition_key=dagster_key(project.gate.contract("orders"), key)).success
    assert project.served("id, partition_key", "orders") == [("a", key)]


@pytest.mark.proof
def test_the_sensor_runs_each_value_whose_files_have_come(project, deployment, monkeypatch):
    project.contract(orders(BY_BRAND, "../in/{brand}/{partition}.csv"), name="orders")
    daemon = Daemon(deployment, monkeypatch)
    project.write("in/a/2024-03-02.csv", "id,amount\na,1\n")
    project.write("in/b/2024-03-02.csv", "id,amount\nb,0\n")
    assert daemon.work() == [("orders_gate", "a|2024-03-02"), ("orders_gate", "b|2024-03-02")]
    assert daemon.work() == []
    assert project.served("id, brand", "orders") == [("a", "a")]
