"""What must hold alike on local disk with SQLite, and in S3 with PostgreSQL."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal

import dagster as dg
import pyarrow as pa
import pytest

from gate_pipeline import operations
from gate_pipeline.errors import GateError
from gate_pipeline.files import durable
from gate_pipeline.files.digests import file_digest
from gate_pipeline.files.listing import files_below
from gate_pipeline.ledger import recent
from gate_pipeline.orchestration import build_definitions
from gate_pipeline.records.events import Requeried
from gate_pipeline.records.upkeep_events import Unpinned
from gate_pipeline.serving.delta.log import ServedTable
from gate_pipeline.store import raw
from tests.support.feeds import EVENTS, events
from tests.support.pending import pending_runs
from tests.support.project import DAY, DAY2, DAY3, PAYMENTS, failed, payments
from tests.support.receivers import webhook
from tests.support.sites import AUDIENCE, SIGNATURE, SIGNED

WAIVABLE = PAYMENTS.replace("minimum: 0.01", "minimum: 0.01, severity: waivable")
RESTRICTED = "restricted/payments"


@pytest.mark.proof
def test_every_command(site, monkeypatch):
    site.contract(WAIVABLE, AUDIENCE)
    site.deliver(payments("a"))
    site.deliver(payments("b", amount="-1"), DAY2)
    ran = site.ok("run", "payments", "--format", "json", code=1).objects
    assert [each["outcome"] for each in ran] == ["published", "blocked"]
    assert "amount.minimum" in site.ok("show", "payments", "--partition", DAY2, "--rows", "rows.csv").out
    assert "b,-1" in (site.root / "rows.csv").read_text().replace('"', "")
    with webhook() as hook, monkeypatch.context() as setting:
        setting.setenv("GATE_ALERTS_DEFAULT", hook.url)
        site.ok("alert")
        assert any(DAY2 in title for title in hook.titles)
    site.ok("ack", "payments", "--partition", DAY2, "--owner", "ops")
    site.ok("waive", "payments", "--partition", DAY2, "--rule", "amount.minimum", "--expires", "2999-01-01", *SIGNATURE)
    site.ok("run", "payments", "--quarantined")
    site.ok("pin", "payments", *SIGNATURE)
    before = datetime.now(UTC).isoformat()
    site.ok("run", "payments", "--partition", DAY, "--file", site.deliver(payments("c"), None, "fixes"))
    assert site.served() == site.served(dataset="payments__team") == ["b", "c"]

    def query(*more):
        return json.loads(site.ok("query", "SELECT id FROM payments ORDER BY id", "--format", "json", *more).out)

    assert (query(), query("--as-of", before)) == ([{"id": "b"}, {"id": "c"}], [{"id": "a"}, {"id": "b"}])
    assert "Served: payments, payments__team." in site.ok("query", "SELECT * FROM nope", code=2).err
    assert "byte for byte" in site.ok("replay", "payments", "--attempt", ran[0]["attempt"]).out
    site.ok("audit", "payments")
    assert "REFUSED 1 of 3 landings" in site.ok("audit", "payments", "--dry-run", code=1).out
    site.ok("rollback", "payments", "--partition", DAY, *SIGNATURE)
    assert site.served() == ["a", "b"]
    assert not [name for name in site.files("serving") if "release-000003" in name]
    assert "rolledback" in site.ok("history", "payments").out
    assert site.ok("status", "--format", "json").objects[0]["synced"]
    site.ok("report", "--out", "report.html")
    assert "payments" in (site.root / "report.html").read_text()
    assert "name: amount" in site.ok("infer", "payments").out
    site.contract(WAIVABLE.replace("0.01", "0.02"), AUDIENCE)
    assert "amount.minimum" in site.ok("approve", "--all", *SIGNATURE).out
    for command in ("gc", "verify", "repair"):
        site.ok(command)


def test_a_dagster_run(site):
    site.contract()
    site.deliver(payments("a"))
    job = build_definitions(site.root / "contracts").resolve_job_def("payments_gate")
    with dg.DagsterInstance.ephemeral() as instance:
        result = job.execute_in_process(instance=instance, partition_key=DAY)
        assert "hush" not in "".join(map(dg.serialize_value, instance.all_logs(result.run_id)))
    [materialized] = result.asset_materializations_for_node("payments")
    assert (materialized.metadata["dagster/uri"].value, site.served()) == (str(site.store / "serving/payments"), ["a"])


def test_a_delivery_settles_and_waits_for_its_marker_and_is_checked_where_it_lies(site):
    folder = "../incoming/payments/{partition}"
    source = f'source: {{path: "{folder}/*", control: "{folder}/control.json"'
    rule = "rules: [{id: total, metric: SELECT sum(amount) FROM landed, equals: SELECT total FROM control}]"
    terms = PAYMENTS.replace('source: {path: "../incoming/payments/{partition}/*"', source)
    site.contract(terms, rule)
    for name, content in {"a ü+.csv": payments("a"), "more/b.csv": payments("b"), "c.csv.part": "half"}.items():
        site.deliver(content, name=name)
    site.deliver('{"total": 10}', name="control.json")

    def kinds(ahead):
        return [
            each.kind for each in pending_runs(site.gate.store, site.gate.contract("payments"), 30, time.time() + ahead)
        ]

    assert (kinds(0), kinds(60)) == (["settling"], ["files"])
    for options in (("--contract", "payments"), ()):
        [checked] = site.ok("check", site.incoming / f"payments/{DAY}", "--format", "json", *options).objects
        assert (checked["partition"], checked["rows"]["accepted"]) == (DAY, 2)
        assert {rule["id"]: rule["status"] for rule in checked["rules"]}["total"] == "passed"
    site.contract(terms.replace('control.json"', 'control.json", ready: DONE'), rule)
    assert "DONE exists" in site.gate.run("payments", DAY).reason
    site.deliver("", name="DONE")
    assert [file.name for file in site.gate.run("payments", DAY).files] == ["a ü+.csv", "more/b.csv"]
    assert (kinds(60), site.gate.run("payments", DAY).outcome) == ([], "unchanged")
    assert failed(site.run(payments("z", amount="6"), name="a ü+.csv")) == ["total"]


def test_values_are_served_and_queried_as_they_were_sent(site):
    rows = {
        "string": ["a\0'b", None],
        "decimal(12,2)": [Decimal("0.10"), Decimal("-3.00")],
        "date": [date(1, 1, 1), None],
        "timestamp": [datetime(2024, 3, 1, 0, 0, 0, 1, UTC), None],
        "timestamp_local": [datetime(2024, 3, 1, 12), None],
        "list, items: integer": [[1, 2], None],
        "struct, fields: [{name: a, type: integer}]": [{"a": 1}, None],
    }
    columns = (f"{{name: c{at}, type: {kind}}}" for at, kind in enumerate(rows))
    schema = f"schema: [{', '.join(columns)}]".replace("decimal(12,2)", '"decimal(12,2)"')
    site.contract("name: payments\nowner: {team: a}\npartition: {grain: hourly, start: 2024-03-01}", schema)
    sent = pa.table({f"c{at}": values for at, values in enumerate(rows.values())})
    assert site.gate.run("payments", f"{DAY}-05:00", sent).outcome == "published"
    found = operations.query(site.gate, f"FROM payments WHERE partition_key = '{DAY}-05:00' ORDER BY c1 DESC")
    assert found.drop_columns("partition_key").to_pylist() == sent.to_pylist()
    for where in ("c1 > 0.095", "c3 > TIMESTAMPTZ '2024-03-01 00:00:00Z'", "c2 IS NULL", "c6.a = 1", "c0 <> 'a'"):
        assert operations.query(site.gate, f"FROM payments WHERE {where}").num_rows == 1, where
    assert site.problems() == []


def test_rules_and_derived_datasets_read_what_is_served(site):
    engines = "rules: [{id: same, reconcile: {query: SELECT count(*) FROM batch, engines: [duckdb, datafusion]}}]"
    site.contract(PAYMENTS, engines)
    total = 'schema: [{name: rows, type: integer}]\nsource: {sql: "SELECT count(*) AS rows FROM payments"}'
    site.contract("name: totals\nowner: {team: a}", total, name="totals")
    assert site.run(payments("a", "b")).outcome == "published"
    assert failed(site.run(payments("b"), DAY2)) == ["id.unique"]
    assert (site.gate.run("totals").outcome, site.served("rows", "totals")) == ("published", [2])


def test_one_file_is_split_and_a_new_column_reads_as_null_in_older_days(site):
    terms = PAYMENTS.replace("start: 2024-03-01", "start: 2024-03-01, column: day")
    terms += "      - {name: day, type: date}"
    site.contract(terms)
    history = site.deliver(f"id,amount,day\na,1,{DAY}\nb,2,{DAY2}\n", None, "history")
    site.ok("run", "payments", "--split", "--atomic", "--file", history)
    site.contract(terms + "\n      - {name: note, type: string}")
    site.run(f"id,amount,day,note\nc,3,{DAY3},hi\n", DAY3)
    found = operations.query(site.gate, "SELECT note FROM payments ORDER BY id")
    assert found["note"].to_pylist() == [
        None,
        None,
        "hi",
    ]


def test_only_the_audited_bytes_reach_serving(site, monkeypatch):
    site.contract()
    site.run(payments("old"))
    site.deliver(payments("new"))
    generation = site.gate.build(site.gate.land("payments", DAY))
    data, copy, before = generation.folder / "data/part-00000.parquet", durable.copy_exact, site.files("serving")
    with monkeypatch.context() as patch, pytest.raises(GateError, match="has changed since it was audited"):
        patch.setattr(durable, "copy_exact", lambda *given: site.put(data) or copy(*given))
        site.gate.publish(generation)
    assert (site.served(), site.files("serving")) == (["old"], before)
    assert "BEHIND" in site.ok("status").out
    site.ok("repair")
    [*_, served] = files_below(site.store / f"serving/payments/partition_key={DAY}")
    assert (site.served(), file_digest(served)) == (["new"], generation.event.digests["data/part-00000.parquet"])


def test_repair_mends_a_served_file_a_generation_and_the_log(site):
    site.contract()
    site.run(payments("a"))
    second = site.run(payments("b"), DAY2)
    site.put(files_below(site.store / f"serving/payments/partition_key={DAY}")[0])
    durable.remove(site.store / f"{RESTRICTED}/generations/{second.generation}")
    site.put(site.store / f"serving/payments/_delta_log/{1:020}.json", b"{torn")
    found = site.ok("verify", code=1).out
    assert all(words in found for words in ("has changed", "is missing", "is torn"))
    site.ok("repair")
    assert (site.problems(), site.served(), len(site.files(f"{RESTRICTED}/replaced-logs"))) == ([], ["a", "b"], 2)


def test_clean_up_gives_readers_an_hour_and_writers_a_day(site):
    site.contract(PAYMENTS, "retention: {superseded_days: 2}")
    first = site.run(payments("a"))
    site.run(payments("b"))
    site.put(site.store / f"{RESTRICTED}/generations/.tmp-died/data/part-00000.parquet")

    def removed(**span):
        site.wait(**span)
        return sorted(each.kind for each in operations.gc(site.gate))

    assert (removed(minutes=55), removed(minutes=10), removed(days=1)) == ([], ["replaced copy"], ["leftover"])
    assert (removed(days=1), removed(days=1)) == (["generation", "raw", "samples"], [])
    assert not [name for name in site.files(RESTRICTED) if first.generation in name]
    assert (site.served(), site.problems()) == (["b"], [])


def test_a_release_whose_run_died_is_served_by_the_next_and_only_once(site, monkeypatch):
    site.contract()
    site.run(payments("old"))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(ServedTable, "commit", lambda *_: 1 / 0)
        site.run(payments("new"))
    assert site.served() == ["old"]
    assert site.gate.run("payments", DAY).outcome == "unchanged"
    assert (site.served(), len(site.events("released")), site.problems()) == (["new"], 2, [])


def test_of_runs_that_start_together_on_an_empty_ledger_with_one_key_one_gets_through(site):
    site.contract()
    days, start = (DAY, DAY2, DAY3), threading.Barrier(3)
    for day in days:
        site.deliver(payments("same"), day)

    def run(day):
        gate = site.another_gate()
        start.wait()
        return gate.run("payments", day).outcome

    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(run, days)) == ["blocked", "blocked", "published"]
    assert (site.served(), site.problems()) == (["same"], [])


@pytest.mark.parametrize("kind", ["transaction", "lock"])
def test_a_transaction_or_a_lock_excludes_other_writers(site, kind):
    def count(_):
        ledger = site.another_gate().store.ledger
        for _ in range(10):
            with ledger.transaction() if kind == "transaction" else ledger.lock("d"):
                seen = ledger.head("d")[0]
                time.sleep(0.002)
                ledger.append("d", Unpinned(at=site.now, id=str(seen)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(4)))
    assert [event.id for event in site.events(dataset="d")] == list(map(str, range(40)))


def test_a_failed_transaction_leaves_nothing(site):
    ledger = site.gate.store.ledger
    with pytest.raises(ZeroDivisionError), ledger.lock("d"), ledger.transaction():
        ledger.append("d", Unpinned(at=site.now, id="1"))
        raise ZeroDivisionError
    ledger.append("d", Unpinned(at=site.now, id="2"))
    assert [event.id for event in site.events(dataset="d")] == ["2"]


def test_keys_sort_by_their_bytes_and_text_may_hold_anything(site):
    ledger = site.gate.store.ledger
    keys = ["2024-10-27-02:00+0200", "2024-10-27-02:00-0100", "2024-10-27-02:00+0100", "a", "B", "a\0b", "a\1", "a'%"]
    for key in keys:
        ledger.append("d", Requeried(at=site.now, partition=key, landing=1, query=key, inputs={}))
    assert recent.partitions(ledger, "d", Requeried) == sorted(keys)
    assert [ledger.last("d", Requeried, partition=key).query for key in keys] == keys


def test_an_audience_that_is_taken_away_leaves_serving(site):
    site.contract(PAYMENTS, AUDIENCE)
    site.run(payments("a"))
    site.contract(PAYMENTS, "version: 2")
    operations.approve(site.gate, "payments", **SIGNED)
    assert site.run(payments("b"), DAY2).outcome == "published"
    assert ([name for name in site.files("serving") if "__team" in name], site.problems()) == ([], [])


@pytest.mark.parametrize("copied", [False, True])
@pytest.mark.parametrize("cause", ["changed", "vanished"])
def test_a_delivery_that_moves_while_it_is_copied_is_not_landed(site, monkeypatch, cause, copied):
    site.contract()
    source, copy = site.deliver(payments("a")), raw._stage_one

    def meddled(*given):
        digest = copy(*given) if copied else None
        site.deliver(payments("a", "b")) if cause == "changed" else durable.remove(source)
        return digest or copy(*given)

    monkeypatch.setattr(raw, "_stage_one", meddled)
    report = site.gate.run("payments", DAY)
    assert (report.outcome, site.events("landed")) == ("missing", [])
    assert f"payments.csv {cause} while it was being copied" in report.reason


def test_deliveries_are_appended_replaced_and_withdrawn(site):
    def deliver(name, content):
        site.deliver(content, None, "events", name)
        return site.cli("run", "events").code

    site.contract(EVENTS, AUDIENCE, name="events")
    assert (deliver("a.csv", events("a1", "a2")), deliver("b c.csv", events("b1"))) == (0, 0)
    assert deliver("c.csv", events("b1")) == 1
    site.contract(EVENTS + "      - {name: note, type: string}", AUDIENCE, name="events")
    assert deliver("a.csv", events("x1", "x3")) == 0
    assert site.served(dataset="events") == site.served(dataset="events__team") == ["b1", "x1", "x3"]
    site.ok("rollback", "events", "--delivery", "b c.csv", "--withdraw", *SIGNATURE)
    site.ok("gc")
    assert (site.served(dataset="events"), site.problems()) == (["x1", "x3"], [])
