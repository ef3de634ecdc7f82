"""What every `Target` must do. A new kind adds its driver to `EXTERNAL`."""

import json
import os
import shutil
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from gate_pipeline import Gate, GateError, operations
from gate_pipeline.errors import TargetBehind
from gate_pipeline.serving.registry import targets_of
from tests.serving.test_readers import TYPES
from tests.support import changes, processes
from tests.support.contract_edits import VERSION_2, approve, approved
from tests.support.contracts import with_columns
from tests.support.feeds import EVENTS, UNPARTITIONED_EVENTS, events
from tests.support.iceberg_drivers import IcebergDriver, RestIcebergDriver
from tests.support.lakes import lake, rest_lake, rest_server  # noqa: F401  # Fixtures.
from tests.support.project import DAY, DAY2, DAY3, PAYMENTS, payments
from tests.support.sites import SIGNATURE, SIGNED, Site
from tests.support.targets import DeltaDriver, PostgresDriver, delta_rows

DRIVERS = {"postgres": PostgresDriver, "iceberg_sql": IcebergDriver}
if os.environ.get("PROOF_REST"):  # It is slow, and tests/serving/test_iceberg.py has what is particular to REST.
    DRIVERS["iceberg_rest"] = RestIcebergDriver
EXTERNAL = [pytest.param(kind, id=name, marks=pytest.mark.services) for name, kind in DRIVERS.items()]
EVERY = [pytest.param(DeltaDriver, id="delta"), *EXTERNAL]
each_target = pytest.mark.parametrize("driver", EVERY, indirect=True)
each_external = pytest.mark.parametrize("driver", EXTERNAL, indirect=True)

SHRINKS = "volume: {max_shrink: 100%, min_rows: 0}"
#: More types, each with its declaration and a value: the ends of ranges, and names that need quoting.
EDGES = {
    'Say "hi"; --': ("string", '\'\\ "é😀"\n\t\\N'),
    "select": ("string", "NULL"),
    "50% $1 a.b": ("integer", -(2**63)),
    "tiny": ("number", 5e-324),
    "huge": ("number", -1.7976931348623157e308),
    "share": ("'decimal(2,2)'", "-0.05"),
    "fine": ("'decimal(38,37)'", "0.0000000000000000000000000000000000001"),
    "round": ("'decimal(38,0)'", "-1" + "0" * 37),
    "first": ("date", "0001-01-01"),
    "last": ("timestamp", "9999-12-31T23:59:59.999999Z"),
    "early": ("timestamp_local", "1500-06-01T00:00:00.000001"),
    "late": ("time", "23:59:59.5"),
    "doc": ("object", {"b": [1, None], "a": "\0é"}),
    "deep": (
        "list, items: {type: struct, fields: [{name: 'p\"q', type: 'decimal(38,38)'}, {name: at, type: timestamp},"
        " {name: raw, type: binary}, {name: by, type: map, keys: integer, values: {type: list, items: number}}]}",
        [{'p"q': "0." + "9" * 38, "at": "2024-03-01T10:00:00Z", "raw": "AP8=", "by": {"7": [0.1, None]}}, None, {}],
    ),
    "none": ("list, items: string", []),
}


@pytest.fixture
def site(tmp_path, monkeypatch):
    """On disk, unless the test has asked for the servers first."""
    monkeypatch.chdir(tmp_path)
    return Site(tmp_path, tmp_path / "incoming")


@pytest.fixture
def driver(request, monkeypatch):
    site = request.getfixturevalue("shared" if "shared" in request.fixturenames else "site")
    return request.param(site, request, monkeypatch)


def release_only(site, day, *ids):
    site.deliver(payments(*ids), day)
    site.gate.publish_together([site.gate.build(site.gate.land("payments", day))], sync_later=True)


def agreed(driver, dataset="payments", audience=None):
    """The target's rows, which must be those that deltalake reads, and which the gate must find in order."""
    contract = driver.site.gate.contract(dataset)
    kinds = {column.name: column.kind for column in contract.columns}
    kinds |= dict.fromkeys(contract.audiences[audience].masks if audience else (), "string")
    expected = [
        {name: None if value is None else driver.as_read(value, kinds.get(name)) for name, value in row.items()}
        for row in delta_rows(driver.site, dataset, audience)
    ]
    found = driver.rows(dataset, audience)
    assert len(found) == len(expected)
    assert all(found.count(row) == expected.count(row) for row in expected), (found, expected)
    assert driver.target(dataset).compare().differences == []
    return found


def column(driver, name="id", dataset="payments", audience=None):
    return sorted(row[name] for row in agreed(driver, dataset, audience))


def run(site, dataset, name, content):
    report = site.gate.run(dataset, data=site.write(name, content))
    assert report.outcome == "published", report


def withdraw(site, dataset, delivery):
    assert operations.rollback(site.gate, dataset, delivery=delivery, withdraw=True, **SIGNED).ok


@each_target
def test_it_follows_the_ledger_from_any_release_and_does_nothing_twice(site, driver):
    site.contract(PAYMENTS, driver.serve_to())
    release_only(site, DAY, "a")
    release_only(site, DAY2, "b")
    release_only(site, DAY, "c")
    target = driver.target()
    assert (target.shows(3), driver.ids()) == (False, [])
    assert target.compare().differences

    for _ in range(2):
        target.catch_up()
        assert (target.shows(3), target.compare().differences, driver.ids()) == (True, [], ["b", "c"])
    operations.rollback(site.gate, "payments", DAY, **SIGNED)
    assert (target.shows(4), column(driver)) == (True, ["a", "b"])
    for day, left in ((DAY2, ["a"]), (DAY, [])):
        operations.rollback(site.gate, "payments", day, withdraw=True, **SIGNED)
        assert column(driver) == left


@each_target
def test_it_holds_every_type_under_any_name(site, driver):
    declared = TYPES | EDGES
    columns = (f"{{name: {json.dumps(name, ensure_ascii=False)}, type: {each[0]}}}" for name, each in declared.items())
    site.contract(with_columns(*columns), driver.serve_to())
    rows = [{"id": "full", "amount": 1} | {name: each[1] for name, each in declared.items()}, {"id": "no", "amount": 1}]
    assert site.run("".join(json.dumps(row) + "\n" for row in rows), name="p.jsonl").outcome == "published"
    full, empty = sorted(agreed(driver), key=lambda row: row["id"])
    assert [name for name in declared if full[name] is None or empty[name] is not None] == []


@each_target
@pytest.mark.parametrize("partition", ["", "partition: {grain: daily, start: 2024-03-01, serve: latest}"])
def test_a_delivery_replaces_the_whole_table_or_the_last_snapshot(site, driver, partition):
    site.contract("name: payments\nowner: {team: a}\nschema: [{name: id, type: string}]", partition, driver.serve_to())
    for day, id in ((DAY, "a"), (DAY2, "b")):
        site.gate.run("payments", day if partition else None, site.write("p.csv", f"id\n{id}\n"))
        assert column(driver) == [id]


@each_target
@pytest.mark.parametrize("contract", [EVENTS, UNPARTITIONED_EVENTS], ids=["daily", "whole"])
def test_appended_deliveries_are_replaced_and_withdrawn_also_after_a_compaction(site, driver, contract):
    site.contract(contract, SHRINKS, driver.serve_to("events"), name="events")
    for name, rows in {"a.csv": ["a1", "a2"], "b.csv": ["b1"], "c.csv": ["c1", "c2"]}.items():
        run(site, "events", name, events(*rows))
    assert operations.compact(site.gate, "events")[0].joined
    assert column(driver, dataset="events") == ["a1", "a2", "b1", "c1", "c2"]
    run(site, "events", "a.csv", events("d2", "d3"))
    withdraw(site, "events", "b.csv")
    assert column(driver, dataset="events") == ["c1", "c2", "d2", "d3"]


@each_target
def test_merged_changes_reach_the_table_and_an_audience_without_the_key(site, driver):
    audience = "audiences: {team: {columns: [credit]}}"
    site.contract(changes.ACCOUNTS, SHRINKS, audience, driver.serve_to("accounts", [None, "team"]), name="accounts")

    def served():
        return column(driver, "handle", "accounts"), column(driver, "credit", "accounts", "team")

    run(site, "accounts", "1.csv", changes.changes("u,1,1,ann,5", "u,2,2,bo,5", "u,3,3,cy,5", "u,4,4,di,6"))
    run(site, "accounts", "2.csv", changes.changes("u,1,5,al,6", "d,2,6", "u,5,7,ed,6"))
    assert served() == (["al", "cy", "di", "ed"], [5, 6, 6, 6])
    run(site, "accounts", "2.csv", changes.changes("u,1,5,al,7"))  # The same key and sequence, and another value.
    assert served() == (["al", "bo", "cy", "di"], [5, 5, 6, 7])
    withdraw(site, "accounts", "1.csv")
    assert served() == (["al"], [7])
    withdraw(site, "accounts", "2.csv")
    assert served() == ([], [])


@each_target
def test_an_audience_gets_only_its_own_rows_as_it_is_now_defined(site, driver):
    targets = driver.serve_to(audiences=["team"])
    site.contract(PAYMENTS, "audiences: {team: {columns: [id, amount], rows: id <> 'b'}}", targets)
    site.run(payments("a", "b"))
    site.run(payments("c", "d"), DAY2)
    assert column(driver, audience="team") == ["a", "c", "d"]
    narrower = "audiences: {team: {columns: [id, amount], masks: {amount: redact}, rows: id <> 'b' AND id <> 'c'}}"
    site.contract(PAYMENTS, narrower, targets)
    site.ok("run", "payments")
    assert sorted((row["id"], row["amount"]) for row in agreed(driver, audience="team")) == [("a", "***"), ("d", "***")]


@each_target
def test_columns_are_added_retyped_removed_and_brought_back(site, driver):
    def served():
        return {row["id"]: row.get("n", "gone") for row in agreed(driver)}

    site.contract(PAYMENTS, driver.serve_to())
    site.run(payments("a"))
    site.contract(with_columns("{name: n, type: string}"), driver.serve_to())
    site.run("id,amount,n\nb,1,2\n", DAY2)
    assert served() == {"a": None, "b": "2"}
    approved(site, with_columns("{name: n, type: integer}"), VERSION_2, driver.serve_to())
    site.run("id,amount,n\nc,1,3\n", DAY3)
    assert served() == {"a": None, "b": 2, "c": 3}
    approved(site, PAYMENTS, "version: 3", driver.serve_to())
    site.run(payments("d"))
    assert served() == dict.fromkeys("bcd", "gone")
    approved(site, with_columns("{name: n, type: integer}"), "version: 4", driver.serve_to())
    site.run("id,amount,n\ne,1,5\n")
    assert served()["e"] == 5


@each_target
def test_verify_finds_a_changed_row_and_repair_puts_it_right(site, driver):
    site.contract(PAYMENTS, driver.serve_to())
    site.run(payments("a", "b"))
    driver.change_a_row("payments")
    site.ok("verify", code=1)
    site.ok("repair")
    assert (column(driver), site.problems()) == (["a", "b"], [])
    site.run(payments("c"), DAY2)
    assert column(driver) == ["a", "b", "c"]


@each_target
def test_it_refuses_a_ledger_that_was_restored_from_a_backup_until_it_is_repaired(site, driver):
    site.contract(PAYMENTS, driver.serve_to())
    site.run(payments("a"))
    ledger = site.gate.settings.ledger
    with sqlite3.connect(ledger) as live, sqlite3.connect(site.root / "backup") as backup:
        live.backup(backup)
        site.run(payments("b"), DAY2)
        backup.backup(live)
    site.gate = site.another_gate()
    with pytest.raises(GateError, match="serves release 2"):
        driver.target().catch_up()
    assert driver.ids() == ["a", "b"]
    site.ok("repair")
    assert column(driver) == ["a"]


def killed_at_write(root, kind, nth):
    """A job: run the dataset, and die before or after one of the target's writes, if it has so many."""
    points = count()

    def reach():
        if next(points) == nth:
            os.kill(os.getpid(), signal.SIGKILL)

    def watch(real):
        def watched(*given, **named):
            reach()
            result = real(*given, **named)
            reach()
            return result

        return watched

    gate = Gate(root / "contracts")
    for owner, name in kind.writes():
        setattr(owner, name, watch(getattr(owner, name)))
    for target in targets_of(gate.store, "payments"):
        target.catch_up()


@pytest.mark.proof
@each_target
def test_a_kill_at_each_write_leaves_one_whole_release_and_the_next_run_finishes(site, driver):
    site.contract(PAYMENTS, driver.serve_to())
    site.run(payments("old"))
    site.run(payments("stays"), DAY2)
    before, seen = ["old", "stays"], set()
    for nth in count():
        after = [f"a{nth}", f"b{nth}", "stays"]
        release_only(site, DAY, *after[:2])
        job = (killed_at_write, site.root, type(driver), nth)
        if processes.finished(processes.with_environment, dict(os.environ), *job) != processes.KILLED:
            break
        assert driver.ids() in (before, after)
        seen.add(driver.ids() == after)
        site.ok("run", "payments")
        assert column(driver) == after
        before = after
    assert (seen, driver.ids(), site.problems()) == ({False, True}, after, [])


@each_target
def test_a_commit_whose_reply_is_lost_is_not_made_twice(site, driver):
    site.contract(UNPARTITIONED_EVENTS, driver.serve_to("events"), name="events")
    run(site, "events", "a.csv", events("a1"))
    was_lost = driver.lose_next_reply()
    site.cli("run", "events", "--file", site.write("b.csv", events("b1")))
    assert was_lost()
    site.ok("run", "events")
    assert column(driver, dataset="events") == ["a1", "b1"]


@pytest.mark.services
@each_target
def test_a_writer_that_lost_its_lock_does_not_undo_a_later_release(shared, driver, postgres, monkeypatch):
    shared.contract(PAYMENTS, driver.serve_to())
    shared.run(payments("good"))
    owner, name = driver.commit()
    original = getattr(owner, name)

    def overtaken(*given, **named):
        monkeypatch.setattr(owner, name, original)
        ledger = str(shared.gate.settings.ledger).rpartition("/")[2]
        postgres.execute(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{ledger}'")
        with ThreadPoolExecutor(1) as elsewhere:
            elsewhere.submit(operations.rollback, shared.another_gate(), "payments", DAY, **SIGNED).result(120)
        return original(*given, **named)

    monkeypatch.setattr(owner, name, overtaken)
    shared.run(payments("bad"))
    assert (len(shared.events("released")), driver.ids(), shared.problems()) == (3, ["good"], [])


@each_external
def test_while_it_is_down_releases_stand_and_the_next_run_catches_up(site, driver):
    site.contract(PAYMENTS, driver.serve_to())
    site.run(payments("a"))
    label = driver.target().label
    with driver.down():
        site.deliver(payments("b"), DAY2)
        site.deliver(payments("c"), DAY3)
        ran = site.ok("run", "payments", "--from", DAY2, "--to", DAY3, "--format", "json", code=3)
        assert [report["outcome"] for report in ran.objects] == ["published"] * 2
        assert f"{label} is BEHIND" in ran.err
        site.ok("rollback", "payments", "--partition", DAY, "--withdraw", *SIGNATURE, code=3)
        with pytest.raises(TargetBehind):
            site.gate.run("payments", DAY2)
        assert site.served() == ["b", "c"]
        assert f"BEHIND   {label}" in site.cli("status").out
        assert behind_metric(site) == ["1"]
        assert [problem for problem in site.problems() if not problem.startswith(f"{label}: not compared")] == []
        assert "gate repair" not in site.ok("verify", code=3).out
        site.ok("repair", code=3)
    assert driver.ids() == ["a"]
    assert f"BEHIND   {label} has release 1, not release 4" in site.cli("status").out
    site.ok("run", "payments")
    assert (column(driver), behind_metric(site)) == (["b", "c"], ["0"])
    assert "BEHIND" not in site.cli("status").out


def behind_metric(site):
    lines = site.cli("report", "--format", "prometheus").out.splitlines()
    return [line.split()[-1] for line in lines if line.startswith("gate_target_behind")]


@each_external
def test_a_new_target_is_filled_once_approved_and_a_removed_one_is_left_alone(site, driver):
    site.contract()
    site.run(payments("a"))
    site.run(payments("b"), DAY2)
    site.contract(PAYMENTS, driver.serve_to())
    site.cli("run", "payments")
    assert driver.ids() == []
    approve(site)
    site.ok("run", "payments")
    assert (column(driver), len(site.events("released"))) == (["a", "b"], 2)

    approved(site, PAYMENTS, VERSION_2)
    with driver.down():
        assert site.run(payments("c")).outcome == "published"
        withdrawn = site.ok("rollback", "payments", "--partition", DAY2, "--withdraw", *SIGNATURE)
    assert f"{driver.entry('payments')['table']} was removed from serve_to" in withdrawn.out
    assert driver.ids() == ["a", "b"]
    approved(site, PAYMENTS, VERSION_2, driver.serve_to())
    site.ok("run", "payments")
    assert column(driver) == ["c"]
    assert operations.rollback(site.gate, "payments", DAY, **SIGNED).former_targets == ()


@each_external
def test_two_entries_that_lead_to_one_table_do_not_swap_its_rows(site, driver, monkeypatch):
    entry = driver.entry("payments")
    monkeypatch.setenv("TABLE", entry["table"])
    entries = [entry | {"audience": "team"}, entry | {"table": "${TABLE}"}]
    audience = "audiences: {team: {columns: [id], rows: id <> 'b'}}"
    site.contract(PAYMENTS, audience, f"serve_to: {json.dumps(entries, ensure_ascii=False)}")
    site.deliver(payments("a", "b"))
    assert "${TABLE} is BEHIND. The table has the rows of" in site.ok("run", "payments", code=3).err
    site.ok("repair", code=1)
    assert driver.rows("payments") == [{"id": "a", "partition_key": DAY}]


@each_external
def test_a_table_that_is_given_an_audience_loses_the_other_rows_without_a_release(site, driver):
    audience = "audiences: {team: {columns: [id], rows: id <> 'b'}}"
    site.contract(PAYMENTS, audience, driver.serve_to())
    site.run(payments("a", "b"))
    entry = driver.entry("payments") | {"audience": "team"}
    approved(site, PAYMENTS, VERSION_2, audience, f"serve_to: {json.dumps([entry], ensure_ascii=False)}")
    site.ok("run", "payments")
    assert driver.rows("payments") == [{"id": "a", "partition_key": DAY}]


@each_external
def test_a_table_that_the_gate_did_not_create_is_never_touched(site, driver):
    driver.create_foreign("payments")
    site.contract(PAYMENTS, "audiences: {team: {columns: [id]}}", driver.serve_to(audiences=[None, "team"]))
    site.deliver(payments("a"))
    assert "the gate did not create it" in site.ok("run", "payments", code=3).err
    assert site.cli("repair").code != 0
    assert (driver.rows("payments"), driver.ids(audience="team")) == ([{"id": "theirs"}], ["a"])


@each_external
def test_nor_is_that_of_another_dataset_or_store(site, driver):
    site.contract(PAYMENTS, driver.serve_to())
    site.run(payments("a"))
    site.contract(PAYMENTS.replace("payments", "refunds"), driver.serve_to(), name="refunds")
    site.deliver(payments("r"), dataset="refunds")
    assert "serves the dataset payments" in site.ok("run", "refunds", code=3).err
    assert site.cli("repair", "refunds").code != 0
    site.deliver(payments("x"))
    elsewhere = ("payments", "--store", site.root / "other")
    assert "another store" in site.ok("run", *elsewhere, code=3).err
    assert site.cli("repair", *elsewhere).code != 0
    assert column(driver) == ["a"]


@each_external
def test_a_copy_of_the_store_cannot_pass_its_own_release_off_as_served(site, driver):
    site.contract(PAYMENTS, driver.serve_to())
    site.run(payments("a"))
    shutil.copytree(site.store, site.root / "copy")
    site.run(payments("b"))
    site.deliver(payments("c"))
    assert "serves release 2" in site.ok("run", "payments", "--store", site.root / "copy", code=3).err
    assert column(driver) == ["b"]
