"""Rows come back from quarantine: the round trip, and what an amendment means to every other operation."""

import io
import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gate_pipeline import operations
from gate_pipeline.errors import GateError, UsageError
from tests.support import shop
from tests.support.amendments import ADDRESSES, THREE_ROWS, amend, correct, edit, export
from tests.support.databases import query_contract
from tests.support.messages import message_file
from tests.support.project import DAY, DAY2, DAY3, failed
from tests.support.sites import SIGNED

DE, FR = {"country": "DE"}, {"country": "FR"}
TEXTS = ["01239", "=1+1", "'q", "''", "'", "", None, " a ", "a\r\nb\nc", "a\x07b", "_x0041_", "1.10", "Łódź", "TRUE"]
#: The longer histories run with the proofs, which keeps `make test` quick.
longer = pytest.mark.proof


@pytest.fixture
def rows(project):
    """The export of a served day with two rows set aside."""
    project.contract(ADDRESSES)
    project.run(THREE_ROWS)
    return export(project)


def countries(project):
    return dict(project.served("id, country"))


@pytest.mark.parametrize(
    "ending", ["csv", "xlsx", *(pytest.param(each, marks=longer) for each in ("jsonl", "parquet"))]
)
def test_every_format_makes_the_round_trip_exactly(project, ending):
    columns = """
      - {name: big, type: "decimal(38,18)"}
      - {name: at, type: timestamp}
      - {name: tags, type: list, items: {type: string}}
      - {name: n, type: integer, severity: quarantine, coerce: true}
    """
    project.contract(ADDRESSES + columns.lstrip("\n"))
    big, at = Decimal("12345678901234567890.123456789012345678"), datetime(2024, 3, 1, 1, 2, 3, 4, UTC)
    same = {"big": big, "at": at, "tags": ["007", None, ""], "country": "XX", "n": "x"}
    sent = [{"id": f"r{at:02}", "postcode": text, **same} for at, text in enumerate(TEXTS)]
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(sent), file)
    project.run(file.getvalue(), name="a.parquet")
    path = export(project, name=f"rows.{ending}")

    # A value that did not parse, and was left alone, still does not.
    [report] = amend(project, edit(path, lambda row: DE if row["id"] == "r00" else {**DE, "n": "7"}))
    assert (report.outcome, report.rows.quarantined, failed(report)) == ("published", 1, ["n.type"])
    [report] = amend(project, correct(path, r00={"n": "7"}))
    assert project.served('id, postcode, big, epoch_us("at"), tags, n') == [
        (row["id"], row["postcode"], big, 1709254923000004, same["tags"], 7) for row in sent
    ]
    assert {name for each in report.amendments for name in each.columns} == {"country", "n"}

    empty = "'" if ending in ("csv", "xlsx") else ""
    nested = {"postcode": empty, "tags": '["0"]', "at": "2024-03-01T12:00:00+02:00"}
    amend(project, correct(path, r00=nested, r01={"postcode": None}))
    first, second = project.served('id, postcode, tags, epoch("at")')[:2]
    assert (first, second[1]) == (("r00", "", ["0"], 1709287200), None)


def test_an_amendment_is_recorded_and_lasts_beside_the_next_file(project, rows):
    ran = project.cli("amend", "payments", "--file", correct(rows, b=DE), "--owner", "ana", "--reason", "phoned")
    assert (ran.code, project.served("id, postcode")) == (0, [("a", "10115"), ("b", "01239")])
    told = "ana amended country in 1 row (payments.csv:3): phoned"
    assert all(told in text for text in (ran.out, *(project.cli(c, "payments").out for c in ("show", "history"))))
    assert operations.status(project.gate, "payments")[0].quarantined_rows == 1
    [file] = project.events("landed")[-1].files
    assert (project.gate.store.raw("payments") / file.sha256).read_text() == THREE_ROWS
    assert [report.outcome for report in amend(project, rows)] == ["unchanged"]
    assert project.gate.run("payments", DAY).outcome == "unchanged"

    report = project.run("id,postcode,country\nd,1,FR\n", name="more.csv")
    assert (project.served(), len(report.amendments)) == (["a", "b", "d"], 1)
    assert operations.replay(project.gate, "payments", report.attempt).same_bytes
    amend(project, correct(rows, c=FR))  # The export is still of a file that is delivered.
    assert project.served() == ["a", "b", "c", "d"]

    assert not project.run(THREE_ROWS + "e,2,DE\n").amendments
    assert project.served() == ["a", "d", "e"]
    with pytest.raises(UsageError, match="is stale"):
        amend(project, rows)


@longer
def test_a_refused_range_is_amended_from_one_file_and_still_passes_the_gate(project):
    project.contract(ADDRESSES.replace(", severity: quarantine", ""))
    for day in (DAY, DAY2, DAY3):
        project.run(THREE_ROWS, day)
    path = export(project, "--from", DAY, "--to", DAY2, name="rows.xlsx")
    edit(path, lambda row: DE if row["_batch"] == DAY or row["id"] == "b" else {"country": "ZZ"})
    with pytest.raises(UsageError, match=f"has rows of {DAY2}"):
        amend(project, path, partition=DAY)
    assert [(each.partition, each.outcome) for each in amend(project, path)] == [(DAY, "published"), (DAY2, "blocked")]
    [left] = operations.failing_rows(project.gate, "payments", first=DAY, last=DAY2).read_all().to_pylist()
    assert (left["_batch"], left["country"]) == (DAY2, "ZZ")


def test_a_correction_that_was_rolled_back_can_be_made_to_another_file(project, rows):
    amend(project, correct(rows, b=FR))
    operations.rollback(project.gate, "payments", DAY, **SIGNED)
    project.run(THREE_ROWS.replace("b,", "d,"))
    amend(project, correct(export(project), d=FR))
    assert countries(project) == {"a": "DE", "d": "FR"}


@longer
def test_a_wrong_amendment_is_replaced_put_back_or_rolled_back(project, rows):
    amend(project, correct(rows, b=FR))
    amend(project, correct(rows, b=DE, c=FR))
    assert countries(project) == {"a": "DE", "b": "DE", "c": "FR"}
    [report] = amend(project, correct(rows, c={"country": "YY"}))
    assert (report.amendments[-1].restored, project.served()) == (1, ["a", "b"])
    amend(project, correct(rows, c=DE))
    operations.rollback(project.gate, "payments", DAY, **SIGNED)
    with pytest.raises(UsageError, match="were rolled back"):
        amend(project, rows)
    project.run("id,postcode,country\nd,1,FR\n", name="more.csv")
    assert countries(project) == {"a": "DE", "b": "DE", "d": "FR"}


@longer
def test_a_withdrawn_amendment_can_be_followed_by_a_right_one_but_a_withdrawn_file_cannot(project, rows):
    amend(project, correct(rows, b=FR))
    operations.rollback(project.gate, "payments", DAY, withdraw=True, **SIGNED)
    amend(project, correct(rows, b=DE))
    assert countries(project) == {"a": "DE", "b": "DE"}
    project.run(THREE_ROWS, DAY2)
    path = correct(export(project, "--partition", DAY2), b=DE)
    operations.rollback(project.gate, "payments", DAY2, withdraw=True, **SIGNED)
    with pytest.raises(UsageError, match="taken out of service"):
        amend(project, path)


@longer
def test_retention_verify_and_repair_know_amendments(project, rows):
    project.contract(ADDRESSES, "retention: {superseded_days: 1, quarantine_days: 1}")
    assert project.cli("approve", "payments", "--owner", "ana", "--reason", "costs").code == 0
    [report] = amend(project, correct(rows, b=DE))
    stored = project.gate.store.raw("payments") / report.amendments[0].file.sha256
    project.wait(days=400)
    operations.gc(project.gate)
    (project.gate.store.generations("payments") / report.generation / "data/part-00000.parquet").unlink()
    assert project.cli("repair", "payments").code == project.cli("verify").code == 0
    kept = stored.read_bytes()
    stored.unlink()
    assert stored.name in project.cli("verify").out
    with pytest.raises(GateError, match="is gone"):
        project.run("id,postcode,country\nd,1,FR\n", name="more.csv")
    stored.write_bytes(kept)
    project.run("id,postcode,country\ne,1,FR\n")
    project.wait(days=400)
    operations.gc(project.gate)
    assert (stored.exists(), project.cli("verify").code) == (False, 0)


def test_foreign_and_damaged_files_are_refused_whole(project, rows):
    project.contract(ADDRESSES.replace("name: payments", "name: other"), name="other")
    good = correct(rows, b=DE).read_text("utf-8-sig")
    with pytest.raises(UsageError, match="not exported from other"):
        amend(project, rows, "other")
    header, b, c = good.splitlines()
    for text, problem in [
        (THREE_ROWS, "no column _row_id"),
        (good.replace("-0-1-", "-0-0-"), "row 2: has no _row_id that an export wrote"),
        (good.replace("payments.csv,3", "payments.csv,4"), "_line that is not its own"),
        (good.replace("postcode", "zip"), "lacks the column 'postcode'"),
        (good + b.replace("DE", "FR"), "row 4: has the _row_id of row 2"),
        (good + ",,,,,,z,1,DE,,", "Rows cannot be added"),
        (good[:-45], "more or fewer cells"),
        (good.replace("YY", '"YY'), "quote"),
        (good.replace("YY", "***"), "'country' holds \\*\\*\\*"),
        (good.replace("YY", "'FR"), "starts with an apostrophe"),
        (good.replace("'01239", "1239"), "'postcode' may have lost zeros"),
        *((good.replace("YY", saved), "'country' may have") for saved in ("1240", "1.1", "03/04/24", "4-Mar", "TRUE")),
        (good.replace("'01239", "1.23457E+11"), "shortens a long number"),
        (good.replace("YY", "#N/A"), "spreadsheet's error"),
        (good.replace("YY", "é").encode("cp1252"), "not UTF-8"),
        (f"{header}\n{c}\n", "No cell"),
        (f"{header}\n", "no delivered rows"),
    ]:
        with pytest.raises(UsageError, match=problem):
            amend(project, project.write("bad.csv", text))
    for cell, problem in [(1239, "saved as a number"), (datetime(2024, 1, 2), "a date"), ("=A1", "formula")]:
        with pytest.raises(UsageError, match=f"row 2: 'postcode' .*{problem}"):
            amend(project, correct(export(project, name="rows.xlsx"), b={"postcode": cell}))
    assert len(project.events("landed")) == 1

    # As a spreadsheet saves it in Germany, sorted, with a column of notes.
    saved = f"sep=;\r\n{header},notes\r\n{c},ask\r\n\r\n{b},\r\n".replace(",", ";").replace("true", "WAHR")
    amend(project, project.write("saved.csv", saved.replace("'01239", "'11239").encode("utf-16")))
    assert project.served("id, postcode") == [("a", "10115"), ("b", "11239")]


@pytest.mark.parametrize("number", ["decimal(9,2)", pytest.param("float", marks=longer)])
def test_what_libreoffice_changes_by_itself_is_escaped_ignored_or_refused(project, number):
    project.contract(ADDRESSES + f'      - {{name: amount, type: "{number}"}}\n')
    uuid = "3f9c2a71-0000-4000-8000-00000000000a"
    project.run(f'id,postcode,country,amount\n{uuid},"Monday, March 4, 2024",XX,1.50\nb,_x005F_,XX,100.00\n')
    path = export(project)
    assert f""",{uuid},"'Monday, March 4, 2024",XX,1.50,""" in path.read_text()
    with pytest.raises(UsageError, match="'postcode' had a NUL or a code"):
        amend(project, correct(export(project, name="rows.xlsx"), b={"postcode": "_"}))
    [report] = amend(project, edit(path, lambda row: {**DE, "amount": f"{float(row['amount']):g}"}))
    assert report.amendments[0].columns == ("country",)
    amend(project, correct(path, b={"postcode": "01240", "amount": "100.25"}))
    assert project.served("postcode, amount")[0] == ("01240", 100.25)

    file = io.BytesIO()
    pq.write_table(pa.table({"id": ["'c"], "postcode": ["a\x00b"], "country": ["XX"], "amount": ["1"]}), file)
    project.run(file.getvalue(), DAY2, name="a.parquet")
    with pytest.raises(UsageError, match=r"'id' starts with an apostrophe.*\n.*'postcode' had a NUL"):
        amend(project, edit(export(project, "--partition", DAY2), lambda row: {"id": "'c", "postcode": "ab"}))


@longer
def test_an_export_from_before_an_erasure_amends_no_other_row_and_brings_none_back(project, rows, monkeypatch):
    monkeypatch.setenv("GATE_HASH_KEY", "a secret that is long enough for a test")
    operations.erase(project.gate, "payments", "id", ["b"], **SIGNED)
    with pytest.raises(UsageError, match="row 2: is no longer a row"):
        amend(project, correct(rows, b=DE, c=FR))
    header, _, c = rows.read_text().splitlines()
    amend(project, project.write("c.csv", f"{header}\n{c}\n"))
    assert project.served("id, postcode, country") == [("a", "10115", "DE"), ("c", "75001", "FR")]
    amend(project, correct(project.root / "c.csv", c={"id": "b"}))
    assert project.served() == ["a"]


@longer
def test_a_row_that_a_cursor_reads_again_leaves_the_corrected_one_served(project, monkeypatch):
    def execute(script):
        with closing(sqlite3.connect(project.root / "shop.db")) as database:
            database.executescript(script)

    monkeypatch.setenv("GATE_CONNECTION_SHOP", f"sqlite:///{project.root}/shop.db")
    execute("CREATE TABLE t (id TEXT, country TEXT, n INTEGER); INSERT INTO t VALUES ('a', 'DE', 1), ('b', 'XX', 2)")
    country = "{name: country, type: string, enum: [DE, FR], severity: quarantine}"
    schema = f"[{{name: id, type: string}}, {country}, {{name: n, type: integer}}]"
    more = ("delivery: {mode: merge, key: [id], sequence: n}", "max_quarantined: 100%")
    query_contract(project, "SELECT * FROM t WHERE n >= $cursor", schema, *more, cursor={"column": "n", "start": 0})
    project.gate.run("shop")
    amend(project, correct(export(project, dataset="shop"), b=FR), "shop")
    assert project.cli("run", "shop").out == ""
    execute("INSERT INTO t VALUES ('c', 'DE', 3)")
    assert project.gate.run("shop").rows.quarantined == 1
    assert project.served("id, country", "shop") == [("a", "DE"), ("b", "FR"), ("c", "DE")]


@pytest.mark.services
def test_rows_are_amended_with_a_store_in_s3_and_a_ledger_in_postgresql(shared):
    shared.contract(ADDRESSES)
    shared.run(THREE_ROWS)
    amend(shared, correct(export(shared), b=DE))
    report = shared.run("id,postcode,country\nd,1,FR\n", name="more.csv")
    assert (shared.served("postcode"), shared.problems()) == (["01239", "1", "10115"], [])
    assert operations.replay(shared.another_gate(), "payments", report.attempt).same


def test_an_export_is_refused_as_a_delivery(project, rows):
    for ending in ("csv", "xlsx", "jsonl", "parquet"):
        path = correct(export(project, "--partition", DAY, "--served", name=f"rows.{ending}"), b=DE, c=FR)
        report = project.gate.run("payments", DAY, path)
        assert (report.outcome, project.served()) == ("blocked", ["a"])
        assert "Give it to gate amend" in report.model_dump_json()


@pytest.mark.parametrize("mode", ["replace", pytest.param("append", marks=longer)])
@pytest.mark.parametrize("severity", ["quarantine", "block"])
def test_the_step_that_follows_widening_an_enum_serves_the_rows(project, mode, severity):
    contract = ADDRESSES.replace("severity: quarantine", f"severity: {severity}") + f"    delivery: {{mode: {mode}}}\n"
    project.contract(contract)
    project.run("id,postcode,country\nz,1,DE\n", DAY2)
    project.run(THREE_ROWS)
    project.contract(contract.replace("[DE, FR]", "[DE, FR, XX, YY]"))
    step = project.cli("approve", "payments", "--owner", "ana", "--reason", "launched").err.split("Next: gate ")[1]
    assert (project.cli(*step.split()).code, project.served()) == (0, ["a", "b", "c", "z"])
    assert project.cli(*step.split()).out == ""


@longer
def test_an_amendment_is_not_laid_over_another_row_when_the_file_is_read_differently(project, rows):
    amend(project, correct(rows, b=DE))
    project.contract(ADDRESSES.replace('/*"}', '/*", null_values: [XX]}'))
    project.cli("approve", "payments", "--owner", "ana", "--reason", "XX is unknown")
    report = project.gate.run("payments", DAY)
    assert "amendment was not applied" in report.rule("file.suspicious").model_dump_json()


@pytest.mark.parametrize("delivery", ["{mode: append}", "{mode: merge, key: [id], sequence: postcode}"])
@longer
def test_deliveries_are_amended_without_doubling_a_row(project, delivery):
    contract = ADDRESSES.replace("{partition}/", "").replace("partition: {grain: daily, start: 2024-03-01}", "")
    contract = contract.replace("postcode, type: string", "postcode, type: integer, required: true")
    project.contract(contract, f"delivery: {delivery}")
    project.run("id,postcode,country\na,1,DE\nb,2,XX\nc,3,XX\n", None, name="1.csv")
    project.run("id,postcode,country\nc,4,FR\n", None, name="2.csv")
    [report] = amend(project, correct(export(project, "--delivery", "1.csv"), b=DE, c=DE))
    older = [("c", "DE")] if "append" in delivery else []
    assert project.served("id, country") == [("a", "DE"), ("b", "DE"), *older, ("c", "FR")]
    assert operations.replay(project.gate, "payments", report.attempt).same
    assert (project.cli("run", "payments").out, project.cli("verify").code) == ("", 0)


def test_a_message_that_could_not_be_read_is_amended_by_its_columns(project):
    contract = ADDRESSES.replace("partition: {grain: daily, start: 2024-03-01}", "delivery: {mode: append}")
    project.contract(contract.replace('path: "../incoming/payments/{partition}/*"', "connection: events, topic: t"))
    messages = [b'{"id": "b"', {"id": "a", "country": "XX"}, b"\xff"]
    assert project.cli("run", "payments", "--file", project.write("batch", message_file(messages))).code == 0
    path = export(project, name="rows.jsonl")
    with pytest.raises(UsageError, match="edited _value"):
        amend(project, edit(export(project), lambda row: {"_value": "{}"}))
    [report] = amend(project, edit(path, lambda row: {1: {"id": "b"}, 2: DE}.get(row["_line"])))
    assert (countries(project), report.rows.quarantined) == ({"a": "DE", "b": None}, 1)


@longer
def test_rows_of_a_query_stay_amended_while_it_gives_the_same_rows(project, monkeypatch):
    with closing(sqlite3.connect(project.root / "shop.db")) as database:
        database.executescript("CREATE TABLE t AS SELECT 'b' AS id, '01239' AS postcode, 'XX' AS country")
    monkeypatch.setenv("GATE_CONNECTION_SHOP", f"sqlite:///{project.root}/shop.db")
    source = 'connection: shop, query: "SELECT * FROM t"'
    contract = ADDRESSES.replace("partition: {grain: daily, start: 2024-03-01}", "")
    project.contract(contract.replace('path: "../incoming/payments/{partition}/*"', source))
    project.gate.run("payments")
    amend(project, correct(export(project), b=DE))
    assert (project.gate.run("payments").outcome, project.served("id, postcode")) == ("unchanged", [("b", "01239")])


@longer
def test_amending_one_member_releases_its_group(project):
    project.contract(shop.ORDERS, name="orders")
    project.contract(shop.LINES, name="lines")
    project.deliver("id,total\no1,5\n", dataset="orders")
    assert project.run("order_id,quantity\no1,0\n", dataset="lines").outcome == "blocked"
    reports = amend(project, correct(export(project, dataset="lines"), "order_id", o1={"quantity": "2"}), "lines")
    assert {each.dataset: each.outcome for each in reports} == {"lines": "published", "orders": "published"}
    assert (project.served("quantity", "lines"), project.served("id", "orders")) == ([2], ["o1"])


@longer
def test_a_row_of_a_split_file_is_amended_but_cannot_change_its_day(project):
    project.contract(ADDRESSES.replace("03-01}", "03-01, column: day}") + "      - {name: day, type: date}\n")
    file = project.write("all.csv", f"id,postcode,country,day\na,1,DE,{DAY}\nb,2,XX,{DAY2}\n")
    operations.split(project.gate, "payments", file)
    path = export(project, "--from", DAY, name="rows.jsonl")
    with pytest.raises(UsageError, match="'day' chose the row's partition"):
        amend(project, correct(path, b={**DE, "day": DAY}))
    amend(project, correct(path, b={"day": DAY2}))
    assert project.served("id, partition_key") == [("a", DAY), ("b", DAY2)]


def test_no_corrected_value_is_in_the_ledger_or_the_evidence(project):
    project.contract(ADDRESSES.replace("postcode, type: string", "postcode, type: string, classification: personal"))
    project.run(THREE_ROWS)
    [report] = amend(project, correct(export(project), b={"postcode": "canary"}))
    recorded = [report.model_dump_json(), *(event.body() for event in project.events())]
    recorded += [path.read_text() for path in project.gate.store.evidence("payments").rglob("*.json")]
    assert "canary" not in json.dumps(recorded)
    assert "canary" in export(project).read_text()


@longer
def test_appended_rows_are_exported_by_range_and_an_amendment_makes_them_no_later(project):
    spec = "start: 2024-03-01, column: day, late_days: 100}"
    contract = ADDRESSES.replace("start: 2024-03-01}", spec).replace("{partition}/", "")
    project.contract(contract + "      - {name: day, type: date}\n", "delivery: {mode: append}")
    for name, day in [("1.csv", DAY), ("2.csv", DAY3)]:
        project.run(f"id,postcode,country,day\na{name},1,DE,{day}\nb{name},2,XX,{day}\n", None, name=name)
    path = export(project, "--to", DAY2)
    project.wait(days=200)
    [report] = amend(project, edit(path, lambda row: DE))
    assert (report.delivery, project.served()) == ("1.csv", ["a1.csv", "a2.csv", "b1.csv"])
