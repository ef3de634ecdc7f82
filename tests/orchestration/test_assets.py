from datetime import UTC, datetime

import dagster as dg
import pytest

from gate_pipeline.contract.periods import Calendar
from gate_pipeline.orchestration.partitions import partitions_def
from tests.support.deployment import CUSTOMERS, values
from tests.support.project import DAY, DAY2, PAYMENTS, payments


def test_the_asset_graph(project, deployment):
    project.contract(CUSTOMERS, name="customers")
    project.contract(
        PAYMENTS.replace("unique: true", "unique: true, references: customers.id"), 'schedule: "0 6 * * *"'
    )
    project.contract(
        """
        name: daily-totals
        owner: {team: finance analytics, email: finance@example.com}
        source: {sql: SELECT sum(amount) AS total FROM payments WHERE partition_key = $partition}
        partition: {grain: daily, start: 2024-03-01}
        schema: [{name: total, type: "decimal(18,2)", description: The day's sum.}]
        """,
        name="totals",
    )
    definitions = deployment.definitions
    dg.Definitions.validate_loadable(definitions)
    specs = {spec.key.to_user_string(): spec for spec in definitions.resolve_all_asset_specs()}
    assert {key: sorted(dep.asset_key.to_user_string() for dep in spec.deps) for key, spec in specs.items()} == {
        "customers_raw": [],
        "customers_candidate": ["customers_raw"],
        "customers": ["customers_candidate"],
        "payments_raw": [],
        "payments_candidate": ["customers", "payments_raw"],
        "payments": ["payments_candidate"],
        "daily_totals_raw": ["payments"],
        "daily_totals_candidate": ["daily_totals_raw"],
        "daily_totals": ["daily_totals_candidate"],
    }
    totals = specs["daily_totals"]
    assert (totals.group_name, totals.kinds) == ("daily_totals", {"deltalake"})
    assert list(totals.owners) == ["team:finance_analytics", "finance@example.com"]
    assert [(c.name, c.type) for c in totals.metadata["dagster/column_schema"].columns] == [
        ("total", "decimal(18,2)"),
        ("partition_key", "string"),
    ]
    assert [each.name for each in definitions.schedules] == ["gate_gc__daily", "payments_schedule"]


def test_a_good_day_is_published_and_a_bad_one_shows_its_rows(project, deployment):
    project.contract()
    project.deliver(payments("a", "b"))
    good = deployment.run()
    assert good.success and all(check.passed for check in deployment.checks(good).values())
    [served] = good.asset_materializations_for_node("payments")
    assert (values(served)["dagster/partition_row_count"], values(served)["release"]) == (2, 1)

    project.deliver(payments("c", "c"), DAY2)
    bad = deployment.run(DAY2)
    checks, report = deployment.checks(bad), project.cli("show", "payments", "--format", "json").objects[0]
    assert sorted(checks) == sorted(["_summary", *(rule["id"] for rule in report["rules"])])
    assert [name for name, check in checks.items() if not check.passed] == ["_summary", "id.unique"]
    unique = values(checks["id.unique"])
    assert (unique["generation"], unique["attempt"], unique["failed rows"]) == (
        report["generation"],
        report["attempt"],
        2,
    )
    assert [list(row.data.values()) for row in unique["samples"].records] == [
        ["payments.csv:2", "c"],
        ["payments.csv:3", "c"],
    ]
    assert "2 rows share 1 key" in checks["_summary"].description
    assert "gate_backfill with {dataset: payments, quarantined: true}" in values(checks["_summary"])["next step"]
    assert "payments 2024-03-02  BLOCKED" in deployment.failure(bad)
    assert (project.served(), deployment.materialized()) == (["a", "b"], [DAY])


def test_a_missing_delivery_says_where_it_looked_and_an_unreadable_one_says_why(project, deployment):
    project.contract()
    assert f"no files at incoming/payments/{DAY}/*" in deployment.failure(deployment.run())
    project.deliver("")
    checks = deployment.checks(deployment.run())
    errors = [name for name, check in checks.items() if not check.passed and check.severity.value == "ERROR"]
    assert errors == ["_summary", "file.readable"]
    assert "empty" in checks["file.readable"].description


def test_a_waiver_from_the_launchpad_shows_with_its_count(project, deployment):
    project.contract(PAYMENTS.replace("minimum: 0.01", "minimum: 0.01, severity: waivable"))
    project.deliver(payments("a", amount="-1"))
    waiver = {"dataset": "payments", "partition": DAY, "owner": "ops", "reason": "a refund", "expires": "2999-01-01"}
    assert not deployment.run().success
    assert "cannot be waived" in deployment.failure(deployment.operate("waive", rule="id.unique", **waiver))
    assert deployment.operate("waive", rule="amount.minimum", **waiver).success
    assert deployment.operate("revoke", id=project.events("waived")[0].id, owner="ops", reason="too soon").success
    assert not deployment.run().success
    assert deployment.operate("waive", rule="amount.minimum", **waiver).success
    check = deployment.checks(deployment.run())["amount.minimum"]
    assert (check.passed, values(check)["status"], values(check)["failed rows"]) == (True, "waived", 1)
    assert project.served() == ["a"]
    assert deployment.operate("replay", dataset="payments", attempt=values(check)["attempt"]).success


def test_the_audit_job_finds_orphans_and_moves_nothing(project, deployment):
    project.contract(CUSTOMERS, name="customers")
    project.contract(PAYMENTS.replace("unique: true", "references: customers.id"))
    project.run("id\na\nb\n", None, "customers")
    project.run(payments("a"))
    assert deployment.operate("audit").success
    project.run("id\nb\n", None, "customers")
    assert "1 of 2 served partitions would be refused" in deployment.failure(deployment.operate("audit"))
    assert project.served() == ["a"]


def test_the_audit_of_everything_goes_past_a_broken_contract_and_names_it(project, deployment):
    project.contract()
    project.contract(CUSTOMERS, name="customers")
    project.run(payments("a"))
    job = deployment.definitions.resolve_job_def("gate_audit")
    project.contract(CUSTOMERS, "nonsense: 1", name="customers")
    for result in (job.execute_in_process({}, raise_on_error=False), deployment.operate("audit")):
        assert "customers was not audited" in deployment.failure(result)
        assert [each.partition for each in result.asset_observations_for_node("gate_audit_op")] == [DAY]


def test_no_event_holds_a_personal_value_or_live_markdown(project, deployment):
    project.contract(
        """
        name: payments
        status: draft
        owner: {team: payments-eng}
        source: {path: ../incoming/payments/*}
        schema:
          - {name: "full name", type: string, classification: personal, max_length: 3}
          - {name: full_name.x, type: string, max_length: 3}
          - {name: full-name-x, type: string, max_length: 3}
        """
    )
    image = "![](http://127.0.0.1/x.png)"
    project.deliver(f"full name,full_name.x,full-name-x,{image}\nQuux Zorp,quux@example.com,``` {image},1\n", None)
    result = deployment.run(None)
    logged = repr(deployment.instance.all_logs(result.run_id))
    assert "max_length" in logged and "Zorp" not in logged and "quux@" not in logged
    checks = deployment.checks(result)
    assert "![]" not in checks["schema.extra_columns"].description
    assert checks["_summary"].description.startswith("````text\n")
    assert sum(not check.passed for name, check in checks.items() if "max_length" in name) == 3


def test_a_draft_is_audited_and_never_materializes_the_served_asset(project, deployment):
    project.contract(PAYMENTS, "status: draft")
    project.deliver(payments("a"))
    assert deployment.run().success
    assert (deployment.materialized("payments_candidate"), deployment.materialized()) == ([DAY], [])


def test_one_broken_contract_is_visible_and_stops_no_other(project, deployment):
    project.contract()
    project.contract(CUSTOMERS.replace("type:", "typ:"), name="customers")
    project.deliver(payments("a"))
    assert deployment.run().success
    assert "Broken contract" in deployment.definitions.resolve_assets_def("customers").get_asset_spec().description
    assert "customers.yaml:4: Unknown key 'typ'" in deployment.failure(deployment.run(None, "customers_gate"))


@pytest.mark.parametrize(
    ("grain", "start", "end"),
    [
        ("hourly", "2024-10-27", "2024-10-27"),
        ("hourly", "2024-03-31", "2024-03-31-05:00"),
        ("daily", "2024-10-25", "2024-10-29"),
        ("weekly", "2024-10-07", "2024-11-04"),
        ("monthly", "2024-01", "2024-12"),
    ],
)
def test_dagster_and_the_gate_have_the_same_keys(project, grain, start, end):
    partition = f"partition: {{grain: {grain}, start: {start}, end: '{end}'}}"
    project.contract(CUSTOMERS.replace("source: {path: ../incoming/customers/*}", partition), "timezone: Europe/Oslo")
    contract = project.gate.contract("customers")
    ours = [each.key for each in Calendar(contract).between(None, None, datetime.now(UTC))]
    assert len(ours) > 3 and partitions_def(contract).get_partition_keys() == ours


def test_the_schedule_runs_the_newest_complete_partition_in_the_contracts_zone(project, deployment):
    days = "start: 2024-03-01, days: [mon, tue, wed, thu, fri], except: [2024-03-06]"
    project.contract(PAYMENTS.replace("start: 2024-03-01", days), 'schedule: "0 6 * * *"\ntimezone: Asia/Tokyo')
    repository = deployment.definitions.get_repository_def()
    schedule = repository.get_schedule_def("payments_schedule")

    def requested(day):
        six_in_tokyo = datetime(2024, 3, day - 1, 21, tzinfo=UTC)
        context = dg.build_schedule_context(scheduled_execution_time=six_in_tokyo, repository_def=repository)
        return [request.partition_key for request in schedule.evaluate_tick(context).run_requests]

    assert schedule.execution_timezone == "Asia/Tokyo"
    assert [requested(day) for day in (2, 3, 6, 7)] == [["2024-03-01"], [], ["2024-03-05"], []]
