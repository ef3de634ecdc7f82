"""Exit codes, JSON and messages of the commands that use a store."""

import json
import sqlite3
from contextlib import closing

from tests.support.contracts import COUNTRY, CUSTOMERS, with_columns
from tests.support.project import DAY, DAY2, DAY3, PAYMENTS, payments

JSON = ("--format", "json")
SIGNED = ("--owner", "ana", "--reason", "launch", "--expires", "2999-01-01")


def test_a_day_on_call_in_json(project):
    project.contract(with_columns(COUNTRY))
    project.deliver(payments("a", amount="0.10"))
    project.deliver("id,amount,country\nb,1,SE\n", DAY2)
    ran = project.cli("run", "payments", "--from", DAY, "--to", DAY3, *JSON)
    good, bad, missing = ran.objects
    assert (ran.code, ran.err) == (1, "3 partitions: 1 published, 1 blocked, 1 missing.\n")
    assert (good["rows"], missing["outcome"]) == ({"landed": 1, "accepted": 1, "quarantined": 0}, "missing")
    [rule] = [each for each in bad["rules"] if each["blocking"]]
    assert (rule["id"], rule["status"], rule["failed_rows"]) == ("country.enum", "failed", 1)
    assert rule["samples"] == [{"file": "payments.csv", "line": 2, "values": {"country": "SE"}, "note": None}]

    shown = project.cli("show", "payments", "--partition", DAY2, *JSON)
    assert (shown.code, shown.objects) == (0, [bad])
    status = project.cli("status", *JSON)
    assert (status.code, status.objects[0]["blocked"][0]["attempt"]) == (0, bad["attempt"])

    waived = project.cli("waive", "payments", "--partition", DAY2, "--rule", "country.enum", *SIGNED, *JSON)
    [waiver] = waived.objects
    assert (waived.code, waiver["dataset"], waiver["generation"]) == (0, "payments", bad["generation"])
    assert project.cli(*waived.err.split()[2:]).code == 0
    assert project.cli("audit", "payments").code == 0
    [revoked] = project.cli("revoke", waiver["id"], "--owner", "bo", *JSON).objects
    assert (revoked["dataset"], revoked["partition"], revoked["owner"]) == ("payments", DAY2, "bo")
    audited = project.cli("audit", "payments", "--partition", DAY2, *JSON)
    assert (audited.code, [each["outcome"] for each in audited.objects]) == (1, ["blocked"])
    replayed = project.cli("replay", "payments", "--attempt", bad["attempt"], *JSON)
    assert (replayed.code, replayed.objects[0]["same"]) == (0, True)

    kinds = " ".join(each["kind"] for each in project.cli("history", "payments", "--partition", DAY2, *JSON).objects)
    assert kinds.startswith("activated landed built audited decided waived decided released")
    select = "SELECT id, amount, country FROM payments ORDER BY id LIMIT 1"
    assert project.cli("query", select, *JSON).out == '[{"id": "a", "amount": 0.10, "country": null}]\n'
    assert project.cli("query", select, "--format", "csv").out == "id,amount,country\na,0.10,\n"
    assert project.cli("query", select).out.splitlines()[2].split() == ["a", "0.10", "null"]
    assert json.loads(project.cli("query", "FROM payments WHERE false", *JSON).out) == []


def test_a_refusal_says_what_where_whose_and_what_next(project):
    project.contract(CUSTOMERS.replace("unique: true", "unique: true, severity: {unique: waivable}"), name="customers")
    project.deliver('id\n"\x1b[2J"\nb\n"\x1b[2J"\n', None, "customers", "c.csv")
    ran = project.cli("run", "customers")
    assert ran.out.startswith("customers  BLOCKED  still serving: nothing\n  ✗ id.unique (waivable, crm)")
    assert ("c.csv:4" in ran.out, "\x1b" in ran.out, "Next: deliver a corrected file" in ran.out) == (True, False, True)
    waived = project.cli("waive", "customers", "--rule", "id.unique", *SIGNED, *JSON)
    assert (waived.objects[0]["partition"], waived.err) == (None, "Next: gate run customers\n")
    assert project.cli("run", "customers").out.startswith("customers  PUBLISHED  3 rows, release 1\n  ~ id.unique")


def test_bad_usage_exits_with_2_and_says_what_to_do(project):
    project.contract()
    assert project.cli("status").code == 0
    assert project.cli("history", "payments").code == 2
    assert not project.store.exists()
    assert project.cli("run", "payments").code == 1
    project.run(payments("a"))
    for command, message in {
        "run paymnts": "Did you mean 'payments'",
        "run payments --partition 1/3/2024": "Write it like",
        "run payments --partition 2999-01-01": "has not begun",
        "run payments --file x.csv": "Say which one",
        f"run payments --file x.csv --partition {DAY}": "There is no file x.csv",
        f"run payments --from {DAY2} --to {DAY}": "runs backwards",
        f"run payments --partition {DAY} --quarantined": "Leave it out",
        "run payments --split --file x.csv": "needs partition.column",
        f"audit payments --partition {DAY} --to {DAY3}": "Leave it out",
        f"show payments --partition {DAY3}": "has not been audited",
        "replay payments --attempt zz": "no attempt 'zz'",
        "revoke w-0": "There is no waiver w-0",
    }.items():
        ran = project.cli(*command.split())
        assert (ran.code, ran.out, message in ran.err) == (2, "", True), (command, ran.err)
    for sql, message in {
        "DELETE FROM payments": "read-only",
        "SELECT DATE 'infinity'": "Cast it to VARCHAR",
        "FROM paymnts": "Served: payments",
        "FROM read_text('data/store/restricted/payments/raw/*')": "Permission",
    }.items():
        ran = project.cli("query", sql)
        assert (ran.code, message in ran.err) == (2, True), ran.err


def test_status_outlives_a_broken_contract(project):
    project.contract()
    project.run(payments("a"))
    project.contract(PAYMENTS, "volumne: 1")
    out = project.cli("status").out
    assert "BROKEN CONTRACT" in out
    assert "serving  1 row in 1 partition" in out


def test_a_store_that_cannot_be_used_exits_with_3(project):
    project.contract()
    project.run(payments("a"))
    project.write("junk", "not a database, though long enough to be taken for one" * 9)
    with closing(sqlite3.connect(project.store / "ledger.sqlite")) as ledger, ledger:
        ledger.execute("UPDATE gate_about SET value = '999'")
    for options, message in (
        ((), "Upgrade gate-pipeline"),
        (("--ledger", "junk"), "The ledger cannot be used"),
        (("--store", "junk/store"), "junk"),
    ):
        ran = project.cli("run", "payments", *options)
        assert (ran.code, message in ran.err, "Traceback" in ran.err) == (3, True, False), ran.err


def test_a_status_of_all_datasets_says_how_many_rollbacks_and_unapproved_edits_it_leaves_out(project, monkeypatch):
    monkeypatch.setattr("gate_pipeline.reports.status._MAX_LISTED", 1)
    project.contract()
    for day in (DAY, DAY2):
        project.run(payments(day), day)
        assert project.cli("rollback", "payments", "--partition", day, "--withdraw", *SIGNED[:4]).code == 0
    project.contract(PAYMENTS.replace("minimum: 0.01", "minimum: 0").replace("unique: true", "unique: false"))
    short, whole = project.cli("status").out, project.cli("status", "payments").out
    assert "WITHDRAWN  … and 1 earlier. See all with  gate status payments" in short
    assert "UNAPPROVED  … and 1 more. See all with  gate status payments" in short
    assert (whole.count("WITHDRAWN"), whole.count("UNAPPROVED"), whole.count("See all")) == (2, 2, 0)
