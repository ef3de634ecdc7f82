import dagster as dg
import pytest

from gate_pipeline.orchestration import unattended
from gate_pipeline.orchestration.scope import DATASET_TAG
from tests.support.deployment import CUSTOMERS, Daemon, latest_checks, values
from tests.support.project import DAY, DAY2, DAY3, PAYMENTS, payments
from tests.support.receivers import webhook

pytestmark = pytest.mark.proof

WAIVABLE = PAYMENTS.replace("minimum: 0.01", "minimum: 0.01, severity: waivable")


@pytest.fixture
def daemon(deployment, monkeypatch):
    return lambda: Daemon(deployment, monkeypatch)


def test_files_run_once_they_have_settled_and_a_refusal_only_when_something_changes(project, daemon):
    project.contract(WAIVABLE)
    daemon = daemon()
    project.deliver(payments("a"))
    project.deliver(payments("b", "b"), DAY2)
    project.deliver(payments("c", amount="-1"), DAY3)
    assert daemon.work(after=0) == []
    assert daemon.work() == [("payments_gate", day) for day in (DAY, DAY2, DAY3)]
    assert daemon.work(after=86400) == [] and project.served() == ["a"]
    project.deliver(payments("b"), DAY2)
    assert project.cli(
        "waive", "payments", "--partition", DAY3, "--rule", "amount.minimum", "--owner", "o", "--reason", "r",
        "--expires", "2999-01-01",
    ).code == 0  # fmt: skip
    assert daemon.work() == [("payments_gate", DAY2), ("payments_gate", DAY3)]
    assert daemon.work(after=86400) == [] and project.served() == ["a", "b", "c"]


def test_a_parent_goes_first_and_its_release_unblocks_a_child(project, daemon):
    project.contract(CUSTOMERS, name="customers")
    project.contract(PAYMENTS.replace("unique: true", "references: customers.id"))
    daemon = daemon()
    project.deliver(payments("b"))
    project.deliver("id\na\n", None, "customers")
    assert [daemon.work() for _ in range(3)] == [[("customers_gate", None)], [("payments_gate", DAY)], []]
    project.deliver("id\na\nb\n", None, "customers")
    assert [job for job, _ in daemon.work() + daemon.work()] == ["customers_gate", "payments_gate"]
    assert project.served() == ["b"]


def test_an_edited_contract_runs_a_refusal_again_without_a_reload_and_a_broken_one_stops_no_other(project, daemon):
    project.contract()
    project.contract(CUSTOMERS, name="customers")
    daemon = daemon()
    project.contract("name: customers\nnonsense: 1", name="customers")
    project.deliver(payments("a", "a"))
    assert daemon.work() == [("payments_gate", DAY)]
    assert daemon.work() == [] and "The contract of customers is broken" in daemon.skipped
    project.contract(PAYMENTS.replace(", unique: true", ""))
    assert daemon.work() == [("gate_backfill", [DAY])]
    assert (project.served(), daemon.deployment.materialized()) == (["a", "a"], [DAY])


def test_an_error_is_retried_with_backoff(project, daemon):
    project.contract()
    daemon = daemon()
    project.deliver(payments("a"))
    obstacle = project.write("data/store/restricted/payments", "a file where a folder must go")
    assert [len(daemon.work(after)) for after in (60, 30, 40, 70, 60)] == [1, 0, 1, 0, 1]
    obstacle.unlink()
    assert len(daemon.work(after=250)) == 1 and project.served() == ["a"]


def test_a_derived_dataset_is_rebuilt_when_its_input_changes(project, daemon):
    project.contract()
    totals = "name: totals\nowner: {team: t}\nsource: {sql: SELECT count(*) AS n FROM payments}"
    project.contract(totals, "schema: [{name: n, type: integer}]", name="totals")
    daemon = daemon()
    for day, served in ((DAY, [1]), (DAY2, [2])):
        project.run(payments(day), day)
        assert [job for job, _ in daemon.work() + daemon.work()] == ["totals_gate"]
        assert project.served("n", "totals") == served


def test_files_that_the_contract_kept_from_landing_run_once_it_is_mended(project, daemon):
    project.contract()
    daemon = daemon()
    project.run(payments("a"))
    project.contract(PAYMENTS.replace("grain: daily", "grain: weekly"))
    project.deliver(payments("b"), "2024-03-08")
    assert daemon.work() and project.served() == ["a"]
    assert daemon.work(after=86400) == []
    project.contract()
    assert daemon.work() == [("payments_gate", "2024-03-08")] and project.served() == ["a", "b"]


def test_a_run_whose_process_died_does_not_hold_its_dataset_for_ever(project, deployment, daemon):
    project.contract()
    daemon = daemon()
    job, started = daemon.repository.get_job("gate_audit"), dg.DagsterRunStatus.STARTED
    dead = deployment.instance.create_run_for_job(job, status=started, tags={DATASET_TAG: "payments"})
    project.deliver(payments("a"))
    assert daemon.work() == [] and dead.run_id[:8] in daemon.skipped
    assert daemon.work(after=3 * 3600) == [("payments_gate", DAY)]


def test_a_scheduled_run_does_not_publish_half_an_upload(project, deployment, daemon, monkeypatch):
    project.contract()
    daemon, scheduled = daemon(), {"dagster/schedule_name": "payments_schedule"}

    def finish(_):
        project.deliver(payments("a", "b"))
        daemon.ahead += 60

    monkeypatch.setattr(unattended, "sleep", finish)
    project.deliver(payments("a"))
    assert deployment.run(tags=scheduled).success
    assert project.served() == ["a", "b"] and len(project.events("landed")) == 1


def test_a_new_contract_asks_for_a_reload(project, daemon):
    project.contract()
    daemon = daemon()
    assert daemon.work() == [] and daemon.skipped == "Nothing is new."
    project.contract(CUSTOMERS, name="customers")
    assert daemon.work() == [] and "Reload the definitions: customers" in daemon.skipped


@pytest.mark.parametrize(
    ("partition", "extra", "keys", "served"),
    [
        ("hourly", "", ["2024-03-01-01:00"], ["0"]),
        ("monthly", "status: draft", ["2024-03"], []),
        ("daily, serve: latest", "", [DAY2, DAY], ["0"]),
    ],
    ids=["hourly", "monthly draft", "superseded"],
)
def test_a_delivery_runs_once_even_if_its_file_is_touched(project, daemon, partition, extra, keys, served):
    project.contract(PAYMENTS.replace("daily", partition), extra)
    daemon = daemon()
    for index, key in enumerate(keys):
        file = project.deliver(payments(index), key)
        assert daemon.work() == [("payments_gate", key)]
        file.touch()
        assert daemon.work(after=86400) == []
    assert project.served() == served


def test_the_watch_shows_work_done_elsewhere_absence_and_a_broken_contract(project, deployment, daemon):
    contract = PAYMENTS.replace("start: 2024-03-01", f"start: {DAY}, end: {DAY3}"), 'freshness: {available_by: "09:00"}'
    project.contract(*contract)
    daemon = daemon()
    project.deliver(payments("a"))
    project.deliver(payments("b", "b"), DAY2)
    assert project.cli("run", "payments").code == 1
    for _ in range(2):
        daemon.tick("gate_watch")
        assert deployment.materialized() == [DAY]
        assert sorted(deployment.materialized("payments_candidate")) == [DAY, DAY2]
    checks = latest_checks(deployment.instance, "payments")
    assert {name: check.passed for name, check in checks.items()} == {
        "contract_loads": True,
        "nothing_blocked": False,
        "on_time": False,
    }
    assert (
        "id.unique (owner payments-eng): 2 rows share 1 key, at payments.csv:2" in checks["nothing_blocked"].description
    )
    assert values(checks["on_time"])["late"] == 2

    for day, ids in ((DAY2, "b"), (DAY3, "c")):
        project.deliver(payments(ids), day)
        assert deployment.run(day).success
    daemon.tick("gate_watch")
    assert deployment.materialized() == [DAY, DAY2, DAY3]
    assert all(check.passed for check in latest_checks(deployment.instance, "payments").values())
    project.contract(*contract, "nonsense: 1")
    daemon.tick("gate_watch")
    assert "Unknown key 'nonsense'" in latest_checks(deployment.instance, "payments")["contract_loads"].description


def test_alerts_wait_for_a_backfill_and_come_as_one_digest_with_links(project, deployment, daemon, monkeypatch):
    project.contract()
    daemon = daemon()
    with webhook() as hook:
        monkeypatch.setenv("GATE_ALERTS_PAYMENTS_ENG", hook.url)
        monkeypatch.setenv("GATE_DAGSTER_URL", "http://127.0.0.1:3000")
        job = daemon.repository.get_job("gate_audit")
        rest = deployment.instance.create_run_for_job(job, tags={DATASET_TAG: "payments"})
        for day in (DAY, DAY2):
            project.deliver(payments("x", "x"), day)
            last = deployment.run(day)
            daemon.tick("gate_watch")
        assert hook.messages == []
        deployment.instance.report_run_failed(rest)
        daemon.tick("gate_watch")
        daemon.tick("gate_watch")
        [digest] = hook.messages
    assert DAY in digest and DAY2 in digest and f"/runs/{last.run_id}" in digest


def test_the_bulk_job_gives_each_day_its_own_result(project, deployment):
    project.contract()
    for day, ids in ((DAY, "a"), (DAY2, "bb"), (DAY3, "c")):
        project.deliver(payments(*ids), day)
    result = deployment.operate("backfill", dataset="payments", first=DAY, last=DAY3)
    assert "1 of 3 partitions were not published" in deployment.failure(result)
    assert deployment.materialized() == [DAY, DAY3]
    logged = deployment.instance.all_logs(result.run_id, dg.DagsterEventType.ASSET_CHECK_EVALUATION)
    evaluations = sorted((entry.asset_check_evaluation for entry in logged), key=lambda each: each.partition)
    unique = [each for each in evaluations if each.check_name == "id.unique"]
    assert [(each.partition, each.passed) for each in unique] == [(DAY, True), (DAY2, False), (DAY3, True)]
    assert len({each.target_materialization_data.storage_id for each in unique}) == 3
    assert deployment.operate("acknowledge", dataset="payments", partition=DAY2, owner="payments-eng").success
    assert project.events("acknowledged")[0].partition == DAY2
    project.deliver(payments("b"), DAY2)
    assert deployment.operate("backfill", dataset="payments", quarantined=True).success
    assert (deployment.materialized(), project.served()) == ([DAY, DAY3, DAY2], ["a", "b", "c"])


def test_the_watch_shows_that_a_contract_was_removed(project, deployment, daemon):
    file = project.contract()
    project.run(payments("a"))
    daemon = daemon()
    file.unlink()
    daemon.tick("gate_watch")
    assert not latest_checks(deployment.instance, "payments")["contract_loads"].passed
