"""What Dagster neither waits for nor tries again."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import dagster as dg
import pytest

from gate_pipeline.alerts.send import alerts_lock
from gate_pipeline.errors import Unavailable
from gate_pipeline.gate import Gate
from tests.support.deployment import Daemon, Deployment
from tests.support.project import DAY2, payments


@pytest.mark.proof
def test_the_watch_leaves_what_is_locked_to_a_later_tick(project, deployment, hook, monkeypatch):
    project.contract()
    project.run(payments("a"))
    project.run(payments("b", "b"), DAY2)
    shutil.rmtree(project.store / "serving")
    daemon = Daemon(deployment, monkeypatch)
    ledger = project.gate.store.ledger
    with ThreadPoolExecutor(1) as elsewhere, ledger.lock("payments"), ledger.lock(alerts_lock("payments")):
        elsewhere.submit(daemon.tick, "gate_watch").result(60)
    assert (project.served(), hook.titles) == ([], [])
    daemon.tick("gate_watch")
    assert (project.served(), hook.titles) == (["a"], [f"payments {DAY2} BLOCKED"])


@pytest.mark.proof
def test_run_retries_rerun_an_outage_but_no_refusal(project, monkeypatch):
    def outage(*_, **__):
        raise Unavailable("S3 is down.")

    project.contract()
    project.deliver(payments("a", "a"))
    with dg.instance_for_test({"run_retries": {"enabled": True, "max_retries": 2}}) as instance:
        deployment = Deployment(project, instance)
        results = [deployment.operate("backfill", dataset="payments", partitions=[DAY2])]
        results += [deployment.run(), deployment.run(DAY2)]  # Refused, and missing.
        monkeypatch.setattr(Gate, "build", outage)
        results.append(deployment.run())
        retried = [instance.get_run_by_id(result.run_id).tags["dagster/will_retry"] for result in results]
    assert retried == ["false", "false", "false", "true"]
