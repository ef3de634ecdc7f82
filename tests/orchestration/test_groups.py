"""A release group in Dagster: one run for all its members."""

import re

import pytest

from gate_pipeline import UsageError, operations
from gate_pipeline.orchestration import GateResource
from gate_pipeline.orchestration.assembly import Assembly
from gate_pipeline.orchestration.display.expected import expected_state
from gate_pipeline.orchestration.scope import Dataset
from tests.support.deployment import Daemon
from tests.support.project import DAY
from tests.support.shop import open_shop


@pytest.mark.proof
def test_the_sensor_runs_a_group_once_and_again_only_when_its_holder_delivers(project, deployment, monkeypatch):
    shop = open_shop(project)
    daemon = Daemon(deployment, monkeypatch)
    shop.orders("ab")
    assert daemon.work() == [("orders_gate", DAY)]
    assert operations.status(shop.gate, "orders")[0].blocked[0].held_by == ("lines",)
    assert daemon.work(after=86400) == []
    shop.deliver("abc")
    assert [partition for _, partition in daemon.work()] == [DAY]
    assert shop.served() == ("abc", "abc")
    assert (deployment.materialized("orders"), deployment.materialized("lines")) == ([DAY], [DAY])
    assert daemon.work(after=86400) == []


@pytest.mark.proof
def test_one_members_assets_run_the_group_even_after_a_rollback(project, deployment):
    shop = open_shop(project)
    shop.publish("a")
    shop.publish("b")
    operations.rollback(shop.gate, "lines", DAY, owner="ana", reason="wrong")
    # The orders take part with what they serve, so that is the candidate whose refusal is shown.
    shop.lines("x")
    refused = shop.gate.run("orders", DAY)
    orders = Dataset.of(Assembly(shop.gate, "gate", False).scope_of("orders"), shop.gate.contract("orders"))
    shown = expected_state(orders, *operations.status(shop.gate, "orders")).partitions[DAY].decided
    assert (shown.outcome, shown.generation) == ("blocked", refused.generation)
    shop.lines("aa")
    assert deployment.materialize(["orders_raw", "orders_candidate", "orders"]).success
    assert shop.served() == ("a", "aa")


@pytest.mark.proof
def test_a_members_job_calls_every_function_before_it_audits(project, deployment):
    shop = open_shop(project, lambda text: re.sub(r" *(source|partition): .*\n", "", text))
    gate = GateResource(contracts=str(project.root / "contracts"), store=str(project.store))

    @gate.asset("orders")
    def orders():
        return [{"id": "a", "total": 1}]

    @gate.asset("lines")
    def lines():
        return [{"order_id": "a", "quantity": 1}]

    job = gate.build_definitions().resolve_job_def("lines_gate")
    assert job.execute_in_process(instance=deployment.instance).success
    assert shop.served() == ("a", "a")


@pytest.mark.parametrize("asset", ["orders", "orders_candidate"])
def test_a_function_that_waits_for_a_sibling_is_told_what_to_do(project, asset):
    open_shop(project, lambda text: re.sub(r" *source: .*\n", "", text))
    gate = GateResource(contracts=str(project.root / "contracts"), store=str(project.store))
    gate.asset("lines", deps=[asset])(lambda: [])
    with pytest.raises(UsageError, match="lines cannot depend on orders, which waits for it in the release group shop"):
        gate.build_definitions()
