import dagster as dg

from tests.support.deployment import Daemon
from tests.support.project import DAY, DAY2, PAYMENTS, payments

LATEST = PAYMENTS.replace("start: 2024-03-01", "start: 2024-03-01, serve: latest")


def test_the_job_shows_the_restored_snapshot_once_and_no_run_undoes_it(project, deployment, monkeypatch):
    project.contract(LATEST, "audiences: {few: {columns: [id], rows: id <> 'b'}}")
    project.run(payments("a", "b"))
    project.run(payments("c"), DAY2)
    daemon, request = Daemon(deployment, monkeypatch), {"dataset": "payments", "owner": "ana", "reason": "wrong"}
    daemon.tick("gate_watch")
    assert deployment.operate("rollback", partition=DAY2, **request).success
    shown = deployment.instance.get_latest_materialization_event(dg.AssetKey("payments")).asset_materialization
    [table, *_] = observed = deployment.instance.fetch_observations(dg.AssetKey("payments"), limit=9).records
    counts = table.asset_observation.metadata
    [audience] = counts["audience tables"].records
    assert (shown.partition, counts["dagster/row_count"].value, audience.data["rows"]) == (DAY, 2, "1")
    daemon.tick("gate_watch")
    assert deployment.instance.fetch_observations(dg.AssetKey("payments"), limit=9).records == observed
    deployment.run(DAY2)
    assert (daemon.work(), project.served()) == ([], ["a", "b"])
    assert "no earlier delivery" in deployment.failure(deployment.operate("rollback", partition=DAY, **request))
