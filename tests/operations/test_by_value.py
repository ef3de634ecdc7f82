"""Datasets that are partitioned by a value, through each command."""

import re
import shlex

import pyarrow as pa
import pytest
from deltalake import DeltaTable

from gate_pipeline import check, operations
from gate_pipeline.alerts.send import send_alerts
from gate_pipeline.errors import UsageError
from gate_pipeline.operations.monitoring.figures import figures
from tests.support import regions
from tests.support.project import DAY, DAY2, DAY3, failed
from tests.support.regions import ALONE, DAILY, SNAPSHOTS, deliver, orders, rows, run

EU, US, EU2, US2 = f"{DAY}|eu", f"{DAY}|us", f"{DAY2}|eu", f"{DAY2}|us"
SIGNED = {"owner": "me", "reason": "why"}


def write(project, *more, partition=DAILY, path=None):
    project.contract(orders(partition, path), *more, name="orders")


def outcomes(reports):
    return {report.partition: report.outcome for report in reports}


def test_every_table_has_the_column_and_survives_repair_and_replay(project):
    write(project, "audiences: {analysts: {columns: [id]}}")
    report = run(project, EU, rows("a"))
    assert failed(report) == []
    run(project, US, "id,amount,Region\nb,1,us\nc,1,\n")
    expected = [("a", "eu", EU), ("b", "us", US), ("c", "us", US)]
    next(project.store.glob("serving/orders/*/*.parquet")).unlink()
    assert [project.cli(command).code for command in ("verify", "repair", "verify")] == [1, 0, 0]
    for table in ("orders", "orders__analysts"):
        assert project.served("id, region, partition_key", table) == expected
        delta = DeltaTable(project.store / "serving" / table).to_pyarrow_dataset().to_table().sort_by("id")
        assert [(row["id"], row["region"], row["partition_key"]) for row in delta.to_pylist()] == expected
    replayed = operations.replay(project.gate, "orders", report.attempt)
    assert replayed.same
    assert replayed.same_bytes


@pytest.mark.parametrize("other", ["us", "EU"])
def test_a_row_of_another_value_is_refused(project, other):
    write(project)
    report = run(project, EU, f"id,amount,region\na,1,eu\nb,1,{other}\n")
    assert (report.outcome, failed(report)) == ("blocked", ["partition.value"])
    assert [sample.line for rule in report.rules for sample in rule.samples] == [3]


def test_a_file_without_a_header_need_not_have_the_column(project):
    project.contract(orders().replace('csv"}', 'csv", header: false}'), name="orders")
    run(project, EU, "a,1\n")
    run(project, US, "b,2,us\n")
    assert project.served("id, amount, region", "orders") == [("a", 1, "eu"), ("b", 2, "us")]


@pytest.mark.proof
def test_a_range_covers_every_value_unless_it_is_narrowed(project):
    write(project)
    for key in (EU, US, EU2):
        deliver(project, key, rows(key))
    ran = project.cli("run", "orders", "--from", DAY, "--to", DAY2, "--by", "region=eu", "--format", "json")
    assert [each["partition"] for each in ran.objects] == [EU, EU2]
    assert outcomes(operations.backfill(project.gate, "orders", by={"region": "eu"})) == {}
    everything = operations.backfill(project.gate, "orders", DAY, DAY2)
    assert outcomes(everything) == {EU: "unchanged", US: "published", EU2: "unchanged", US2: "missing"}
    assert list(outcomes(operations.audit_served(project.gate, "orders", by={"region": ["us"]}))) == [US]
    assert [
        each["partition"] for each in project.cli("audit", "orders", "--partition", EU, "--format", "json").objects
    ] == [EU]
    assert project.cli("run", "orders", "--partition", DAY, "--by", "region=us").code == 0


@pytest.mark.parametrize(
    ("partition", "arguments", "message"),
    [
        (DAILY, ["--partition", DAY], f"like --partition '{EU}'. To run every region of a period, use --from and --to"),
        (DAILY, ["--partition", "eu"], "partitioned by time and region"),
        (DAILY, ["--partition", f"{DAY}|EU"], "has no region 'EU'"),
        (DAILY, ["--partition", EU, "--by", "region=us"], "names both eu and us"),
        (DAILY, ["--by", "country=eu"], "partitioned by region, not by 'country'"),
        (DAILY, ["--by", "eu"], "like region=eu"),
        (DAILY, ["--by", "region="], "has no region ''"),
        (ALONE, ["--from", DAY], "not partitioned by time, so it has no range. Choose with --by region=eu"),
    ],
)
def test_a_wrong_selection_says_what_is_right(project, partition, arguments, message):
    write(project, partition=partition)
    ran = project.cli("run", "orders", *arguments)
    assert ran.code == 2
    assert message in " ".join(ran.err.split())


def test_hints_survive_a_shell(project):
    write(project, "volume: {min_rows: 2, severity: waivable}")
    report = run(project, EU, rows("a"))
    hints = re.findall(r"gate (?:waive|run|show) .*?(?=  |$)", f"{report.next_step}\n{project.cli('status').out}", re.M)
    codes = []
    for hint in hints:
        words = list(shlex.shlex(hint.replace("DATE", "2999-01-01"), posix=True, punctuation_chars=True))
        assert EU in words
        codes.append(project.cli(*words[1:]).code)
    assert codes == [0, 0, 0]
    assert project.served("id", "orders") == ["a"]


@pytest.mark.proof
def test_a_waiver_by_value_leaves_the_others_refused(project):
    write(project, "volume: {min_rows: 2, severity: waivable}")
    for key in (EU, US, EU2):
        run(project, key, rows(key))
    by = {"region": "eu"}
    operations.waive(project.gate, "orders", rule="volume.min_rows", expires="2999-01-01", by=by, **SIGNED)
    reports = operations.backfill(project.gate, "orders", quarantined=True)
    assert outcomes(reports) == {EU: "published", US: "blocked", EU2: "published"}


def test_markers_and_control_files_are_found_by_value(project):
    source = '*.csv", ready: "../done/{region}-{partition}", control: "../totals/{region}/{partition}.json"}'
    rule = "rules: [{id: total, metric: SELECT count(*) FROM batch, equals: SELECT n FROM control}]"
    project.contract(orders().replace('*.csv"}', source), rule, name="orders")
    project.write(f"totals/eu/{DAY}.json", '{"n": 1}')
    project.write(f"totals/us/{DAY}.json", '{"n": 7}')
    project.write(f"done/eu-{DAY}", "")
    assert [run(project, key, rows(key)).outcome for key in (EU, US)] == ["published", "missing"]
    project.write(f"done/us-{DAY}", "")
    assert failed(project.gate.run("orders", US)) == ["total"]


def test_a_file_that_two_values_would_take_is_an_error(project):
    write(project, partition="{by: {region: [eu, eu_west]}}", path="../in/{region}_*.csv")
    project.write("in/eu_west_1.csv", rows("a"))
    with pytest.raises(UsageError, match="to both eu and eu_west"):
        project.gate.run("orders", "eu")


def test_rules_see_the_value_and_the_whole_table(project):
    rules = """
        rules:
          - {id: once, unique: [id]}
          - {id: small, assert: "amount < 9", where: "region = 'us' AND $region = 'us'", severity: quarantine}
        max_quarantined: 1
    """
    write(project, rules, partition=SNAPSHOTS)
    assert run(project, EU, rows("a", amount=9)).outcome == "published"
    assert failed(run(project, US, rows("a"))) == ["once"]
    assert run(project, US, "id,amount\nb,1\nc,9\n").rows.quarantined == 1
    # The snapshot that it replaces is no duplicate.
    assert run(project, EU2, rows("a")).outcome == "published"
    assert project.served("id, partition_key", "orders") == [("a", EU2), ("b", US)]


def test_check_finds_the_partition_or_skips_what_needs_it(project):
    write(project, "rules: [{id: small, assert: amount < 9, where: region = 'us'}]")
    contract = project.gate.contract("orders")
    report = check(deliver(project, US, rows("a", amount=9)), contract)
    assert (report.partition, failed(report)) == (US, ["small"])
    loose = check(project.write("loose.csv", rows("a", amount=9)), contract)
    assert failed(loose) == []
    assert {"small", "partition.value"} <= {rule.id for rule in loose.rules if rule.status == "skipped"}
    deliver(project, EU, rows("a", amount=9))
    ran = project.cli("check", "incoming", "--contracts", "contracts", "--format", "json")
    assert {each["partition"]: each["outcome"] for each in ran.objects} == {EU: "passed", US: "blocked"}


def test_a_split_divides_by_time_and_value(project):
    project.contract(orders(DAILY[:-1] + ", column: day}") + "      - {name: day, type: date}", name="orders")
    frame = pa.table({"id": ["a", "b", "c"], "day": [DAY, DAY, DAY2], "region": ["eu", "us", "eu"]})
    [refused] = operations.split(project.gate, "orders", frame, by={"region": "eu"})
    assert "1 row where region is not among the values" in refused.reason
    [refused] = operations.split(project.gate, "orders", frame.drop_columns("region"))
    assert "region is empty" in refused.reason
    reports = operations.split(project.gate, "orders", frame)
    assert project.served("id, partition_key", "orders") == [("a", EU), ("b", US), ("c", EU2)]
    assert operations.replay(project.gate, "orders", reports[1].attempt).same_bytes


def test_a_split_by_value_alone_needs_no_time(project):
    write(project, partition=ALONE)
    operations.split(project.gate, "orders", pa.table({"id": ["a", "b"], "region": ["us", "eu"]}))
    assert project.served("id, partition_key", "orders") == [("a", "us"), ("b", "eu")]


def derive(project, name, partition, query):
    contract = f"""
        name: {name}
        owner: {{team: bi}}
        source: {{sql: "{query}"}}
        partition: {partition}
        schema: [{{name: n, type: integer}}]
    """
    project.contract(contract, name=name)


@pytest.mark.proof
def test_a_derived_partition_waits_only_for_the_values_that_it_reads(project):
    write(project)
    derive(project, "regional", DAILY, "SELECT count(*) AS n FROM orders WHERE partition_key = $partition")
    derive(project, "overall", ALONE, "SELECT count(*) AS n FROM orders WHERE region = $region")
    derive(project, "daily", "{grain: daily, start: 2024-03-01}", "SELECT count(*) AS n FROM orders")
    run(project, EU, rows("a", "b"))
    run(project, US, rows("c", amount=0))
    [report] = operations.backfill(project.gate, "regional")
    assert (report.partition, failed(report)) == (EU, [])
    assert outcomes(operations.backfill(project.gate, "overall")) == {"eu": "published", "us": "missing"}
    assert f"does not serve {US} yet" in project.gate.run("daily", DAY).reason
    run(project, US, rows("c"))
    operations.backfill(project.gate, "overall")
    assert project.served("region, n", "overall") == [("eu", 2), ("us", 1)]
    assert project.gate.run("daily", DAY).outcome == "published"


def test_lint_warns_of_keys_that_cannot_be_equal(project):
    write(project)
    query = "SELECT count(*) AS n FROM orders WHERE partition_key = $partition"
    derive(project, "daily", "{grain: daily, start: 2024-03-01}", query)
    assert "No partition_key of orders equals $partition" in project.cli("lint").out


def late(project):
    [status] = operations.status(project.gate, "orders")
    return [breach.partition for breach in status.timeliness.breaches]


def test_a_new_value_is_free_and_need_not_owe_its_past(project):
    due = "freshness: {available_by: '06:00'}"
    partition = "{grain: daily, start: 2024-03-01, end: 2024-03-02, by: {region: [%s]}%s}"
    write(project, due, partition=partition % ("eu", ""))
    run(project, EU, rows("a"))
    write(project, due, partition=partition % ("eu, us", ""))
    assert late(project) == [US, EU2, US2]
    write(project, due, partition=partition % ("eu, us", ", owed_from: {us: 2024-03-02}"))
    assert late(project) == [EU2, US2]
    assert run(project, US, rows("b")).outcome == "published"


@pytest.mark.proof
def test_a_removed_value_needs_approval_and_can_still_be_withdrawn(project):
    write(project)
    run(project, US, rows("a"))
    write(project, partition=DAILY.replace("eu, us", "eu"))
    assert failed(run(project, EU, rows("b"))) == ["contract.approved"]
    operations.approve(project.gate, "orders", **SIGNED)
    project.gate.run("orders", EU)
    assert project.served("id", "orders") == ["a", "b"]
    operations.rollback(project.gate, "orders", US, withdraw=True, **SIGNED)
    assert project.served("id", "orders") == ["b"]


def test_by_can_be_added_only_before_the_first_release(project):
    plain = {"partition": "{grain: daily, start: 2024-03-01}", "path": "../incoming/orders/{partition}/*.csv"}
    write(project, **plain)
    assert run(project, DAY, rows("a", amount=0)).outcome == "blocked"
    write(project)
    assert run(project, EU, rows("a")).outcome == "published"
    assert operations.status(project.gate, "orders")[0].blocked == ()
    write(project, **plain)
    with pytest.raises(UsageError, match="released as daily by region, so it cannot become daily"):
        project.gate.run("orders", DAY)


@pytest.mark.proof
def test_without_periods_each_value_grows_old_by_itself(project):
    write(project, "freshness: {sla_hours: 24}", partition=ALONE)
    run(project, "eu", rows("a"))
    project.wait(hours=20)
    run(project, "us", rows("b"))
    project.wait(hours=5)
    write(project, "freshness: {sla_hours: 24}", partition=ALONE.replace("us", "us, apac"))
    assert late(project) == ["eu"]
    run(project, "eu", rows("c"))
    project.wait(hours=20)
    assert late(project) == ["us"]
    assert [day.day for day in figures(project.gate).datasets[0].days] == [
        "2024-06-01",
        "2024-06-02",
        "2024-06-03",
    ]


@pytest.mark.proof
def test_status_metrics_the_page_and_alerts_tell_the_values_apart(project, others):
    write(project, "freshness: {available_by: '06:00'}", partition=DAILY[:-1] + ", end: 2024-03-02}")
    run(project, EU, rows("a"))
    run(project, EU2, rows("b"))
    run(project, US, rows("c"))
    run(project, US2, rows("d", amount=0))
    status = project.cli("status").out
    assert f"region eu: 2 rows, the newest {EU2}\n" in status
    assert f"region us: 1 row, the newest {US}, 1 blocked, 1 late\n" in status
    assert 'by="region",value="us"} 1' in project.cli("report", "--format", "prometheus").out
    day = figures(project.gate).datasets[0].days[-1]
    assert {value: cell.state for value, cell in day.values.items()} == {"eu": "passed", "us": "blocked"}
    project.cli("report", "--out", "page.html")
    assert f"us on {DAY2}" in (project.root / "page.html").read_text()
    send_alerts(project.gate)
    assert sorted(others.titles) == [f"orders {US2} BLOCKED", f"orders {US2} LATE"]
    text = "".join(others.messages)
    assert f"The newest that readers see of us: {US}," in text
    assert f"gate ack orders --partition '{US2}'" in text
    assert project.cli("ack", "orders", "--partition", US2, "--owner", "me").code == 0


def test_the_refusal_of_a_removed_value_ends(project):
    write(project)
    run(project, US, rows("a", amount=0))
    write(project, partition=DAILY.replace("eu, us", "eu"))
    run(project, EU, rows("b"))
    assert operations.status(project.gate, "orders")[0].blocked == ()


@pytest.mark.proof
def test_a_change_of_type_rebuilds_the_other_values_snapshots_only(project):
    write(project, partition=SNAPSHOTS)
    run(project, EU, rows("not a number"))
    run(project, US, rows("2"))
    project.contract(orders(SNAPSHOTS).replace("id, type: string", "id, type: integer"), "version: 2", name="orders")
    operations.approve(project.gate, "orders", **SIGNED)
    assert run(project, EU2, rows("1")).outcome == "published"
    assert project.served("id, partition_key", "orders") == [(1, EU2), (2, US)]


@pytest.mark.proof
def test_unique_sees_the_days_that_another_value_still_serves_after_serve_changes(project):
    rule = "rules: [{id: once, unique: [id]}]"
    write(project, rule)
    run(project, US, rows("a"))
    run(project, US2, rows("b"))
    write(project, rule, "version: 2", partition=SNAPSHOTS)
    operations.approve(project.gate, "orders", **SIGNED)
    assert failed(run(project, EU, rows("a"))) == ["once"]
    deliver(project, f"{DAY3}|us", rows("c"))
    keys = (EU, f"{DAY3}|us")
    project.gate.publish_together([project.gate.build(project.gate.land("orders", key)) for key in keys])
    assert project.served("id, region", "orders") == [("a", "eu"), ("c", "us")]


def test_a_folder_beside_those_of_the_values_is_not_listed(project):
    write(project)
    deliver(project, EU, rows("a"))
    (project.root / "incoming/orders/archive").symlink_to("nowhere")
    assert outcomes(operations.backfill(project.gate, "orders")) == {EU: "published"}


def test_a_key_may_start_with_its_value_as_dagster_may_spell_it(project):
    project.contract(regions.orders(), name="orders")
    regions.deliver(project, EU, regions.rows("a"))
    assert project.gate.run("orders", f"eu|{DAY}").partition == EU
    assert operations.show(project.gate, "orders", f"eu|{DAY}").partition == EU
