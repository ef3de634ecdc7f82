"""Erasure: nothing of the value is left, nothing else is lost, and it does not come back."""

import io
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import fastavro
import pytest

from gate_pipeline import GateError, operations
from gate_pipeline.contract.source import Source
from gate_pipeline.errors import UsageError
from gate_pipeline.intake.formats import parquet_columns
from gate_pipeline.intake.text_search import Phrases, texts_of
from gate_pipeline.ledger.ledger import chain_hash
from gate_pipeline.operations import erasure, retention
from gate_pipeline.steps import build
from gate_pipeline.store import compactions
from tests.support import avro, changes, intake
from tests.support.changes import ACCOUNTS, merge, withdraw
from tests.support.contract_edits import approve, approved
from tests.support.erasure import (
    CANARY,
    DAILY,
    FORMATS,
    KEY,
    SIGNED,
    as_csv,
    contract,
    erase,
    fill_appended,
    fill_merged,
    fill_replaced,
    holds,
    rows,
    table,
    traces,
    without_canary,
)
from tests.support.messages import message_file
from tests.support.project import DAY, DAY2, DAY3, failed

SOURCE = 'source: {path: "../incoming/people/{partition}/*"}'


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv("GATE_HASH_KEY", KEY)


@pytest.fixture
def people(project):
    contract(project, "people", DAILY, SOURCE)
    assert run(project, as_csv(rows("a"))).outcome == "published"
    return project


def run(project, content, day=DAY, name="a.csv"):
    return project.run(content, day, "people", name)


def as_avro(who):
    """A record without the header that names its schema. The number after the text is the letter P."""
    content = io.BytesIO()
    fastavro.schemaless_writer(content, avro.record_of(n="long", who="string", m="long"), {"n": 1, "who": who, "m": 40})
    return content.getvalue()


def is_sound(project):
    return [problem for result in operations.verify(project.gate) for problem in result.problems] == []


@pytest.mark.parametrize("name", FORMATS)
def test_the_search_of_the_tests_sees_the_canary_in_every_format(name):
    content = FORMATS[name](rows("a"))
    assert holds(content if isinstance(content, bytes) else content.encode())


@pytest.mark.proof
def test_nothing_is_left_of_any_format_or_operation_and_all_else_is_served_and_can_be_rebuilt(project):
    fill_replaced(project)
    names = ("people", "people__analysts", "visits")
    before = {name: table(project, name) for name in names}
    [touched] = {each.attempt for each in project.events("audited", "people") if each.partition == DAY}
    found, history = traces(project.store), project.events(None, "people")
    planned = erase(project, dry_run=True)
    assert (traces(project.store), project.events(None, "people")) == (found, history)

    result = erase(project)

    assert traces(project.store) == []
    assert {name: table(project, name) for name in names} == {name: without_canary(before[name]) for name in names}
    own, derived = result.datasets
    assert (own.whole_files, derived.columns, len(own.overridden_pins)) == (2, ("person",), 1)
    assert planned.datasets[0] == own.model_copy(update={"release": None})
    assert is_sound(project)
    with pytest.raises(UsageError, match="an erasure removed rows that it judged"):
        operations.replay(project.gate, "people", touched)
    for pointer in project.gate.store.ledger.served("people"):
        replayed = operations.replay(project.gate, "people", pointer.attempt)
        assert (replayed.differences, replayed.same_bytes) == ((), True)
    assert project.gate.run("people", DAY).outcome == "unchanged"
    assert project.gate.run("people", DAY2).outcome == "blocked"
    assert operations.failing_rows(project.gate, "people", DAY3).read_all()["id"].to_pylist() == ["q0"]
    operations.gc(project.gate)
    assert (traces(project.store), is_sound(project)) == ([], True)


@pytest.mark.proof
@pytest.mark.parametrize(("fill", "name"), [(fill_appended, "events"), (fill_merged, "accounts")])
def test_feeds_lose_only_the_erased_rows_and_go_on(project, fill, name):
    fill(project)
    before = table(project, name)
    erase(project, name)
    assert (traces(project.store), table(project, name)) == ([], without_canary(before))
    report = project.gate.run(name, data=project.write("later.csv", as_csv(rows("z", "zoe", n=9))))
    assert (report.outcome, report.rows.erased) == ("published", 1)
    assert table(project, name) == sorted([*without_canary(before), ("z0", "zoe", 9, "x")])
    operations.gc(project.gate)
    assert (traces(project.store), is_sound(project)) == ([], True)


def test_a_later_delivery_is_counted_never_served_and_leaves_raw_at_the_next_gc(people):
    erase(people)
    people.deliver(as_csv(rows("b")), DAY2, "people", "a.csv")
    assert "2 rows, 1 left out as erased" in people.cli("run", "people", "--partition", DAY2).out
    assert run(people, f'id,who,n,note\nb,{CANARY},1,"open\n', DAY3).outcome == "blocked"
    assert traces(people.store / "serving") == []
    operations.gc(people.gate)
    assert traces(people.store) == []
    landings = people.events("landed", "people")
    outcomes = [people.gate.run("people", day).outcome for day in (DAY, DAY2, DAY3)]
    assert outcomes == ["unchanged", "unchanged", "blocked"]
    assert (people.events("landed", "people"), traces(people.store), is_sound(people)) == (landings, [], True)
    attempt = people.gate.store.ledger.pointer("people", DAY2).attempt
    assert operations.replay(people.gate, "people", attempt).same_bytes


def test_no_dictionary_of_a_large_delivery_keeps_an_erased_value(people, monkeypatch):
    erase(people)
    monkeypatch.setattr(build, "LARGE_BYTES", 0)
    monkeypatch.setattr(parquet_columns, "MIN_GROUP_ROWS", 1)
    assert run(people, FORMATS["a.parquet"](rows("b")), DAY2, "a.parquet").rows.erased == 1
    assert traces(people.store / "serving") == []


@pytest.mark.proof
def test_promise_6_without_the_secret_no_merged_table_is_released_by_a_withdrawal(project, monkeypatch):
    project.contract(changes.ACCOUNTS, name="accounts")
    changes.merge(project, "a.csv", "u,1,1,ann")
    changes.merge(project, "b.csv", "u,2,2,bob")
    erase(project, "accounts", "31337", "id")
    monkeypatch.delenv("GATE_HASH_KEY")
    with pytest.raises(UsageError, match="GATE_HASH_KEY is not set"):
        changes.withdraw(project, "b.csv")
    assert changes.ids(project) == [1, 2]


@pytest.mark.parametrize("key", ["", "another secret of sufficient length"])
def test_without_the_secret_nothing_is_published(people, monkeypatch, key):
    people.deliver(as_csv([("b", "bob", 1, "x")]), DAY2, "people", "a.csv")
    built = people.gate.build(people.gate.land("people", DAY2))
    erase(people)
    monkeypatch.setenv("GATE_HASH_KEY", key)
    for attempt in (lambda: people.gate.publish(built), lambda: run(people, as_csv(rows("c")), DAY3)):
        with pytest.raises(UsageError, match="GATE_HASH_KEY is not"):
            attempt()
    assert people.served("id", "people") == ["a0", "a1"]


def test_what_was_built_before_or_during_an_erasure_is_not_published(people, monkeypatch):
    people.deliver(as_csv(rows("b")), DAY2, "people", "a.csv")
    earlier = people.gate.build(people.gate.land("people", DAY2))
    people.deliver(as_csv(rows("c")), DAY3, "people", "a.csv")
    real = build.build_landing

    def overtaken(*arguments, **options):
        monkeypatch.setattr(build, "build_landing", real)
        manifest = real(*arguments, **options)
        with monkeypatch.context() as patch:  # As in S3, where the folder to build in is on another host.
            patch.setattr(erasure, "remove_erased", lambda *_: None)
            erase(people)
        return manifest

    monkeypatch.setattr(build, "build_landing", overtaken)
    with pytest.raises(GateError, match="while this was being built"):
        people.gate.run("people", DAY3)
    with pytest.raises(GateError, match="An erasure has barred"):
        people.gate.publish(earlier)
    assert [people.gate.run("people", day).rows.erased for day in (DAY2, DAY3)] == [1, 1]


def test_a_compaction_that_an_erasure_overtakes_stores_nothing(project, monkeypatch):
    contract(project, "events", "delivery: {mode: append}")
    for name in "ab":
        project.gate.run("events", data=project.write(f"{name}.csv", as_csv(rows(name))))
    real = compactions.write_joined

    def overtaken(*arguments):
        written = real(*arguments)
        with monkeypatch.context() as patch:  # As in S3, where the folder to build in is on another host.
            patch.setattr(retention._Plan, "_strays", lambda _: [])
            erase(project, "events")
        return written

    monkeypatch.setattr(compactions, "write_joined", overtaken)
    assert operations.compact(project.gate, "events")[0].release is None
    assert traces(project.store) == []


def test_an_erasure_does_not_pass_overwritten_rows_off_as_judged_by_a_newer_rule(project):
    project.contract(ACCOUNTS, name="accounts")
    merge(project, "a.csv", "u,1,1,ann,9", "u,7001,2,bob,1")
    approved(project, ACCOUNTS, "rules: [{id: small, assert: credit < 5}]", name="accounts")
    merge(project, "b.csv", "u,1,3,ann,1")
    erase(project, "accounts", 7001, "id")
    result = withdraw(project, "b.csv")
    assert (failed(result.report), project.served("id, credit", "accounts")) == (["merge.revived"], [(1, 1)])


def test_a_merged_deliverys_rows_are_exported_from_a_new_audit_after_an_erasure(project):
    project.contract(ACCOUNTS, "rules: [{id: small, assert: credit < 5, severity: warn}]", name="accounts")
    merge(project, "a.csv", "u,7001,1,bob,1")
    merge(project, "b.csv", "u,1,2,ann,9")
    erase(project, "accounts", 7001, "id")
    with pytest.raises(UsageError, match="held rows that were erased"):
        operations.failing_rows(project.gate, "accounts", delivery="b.csv")
    *_, report = operations.audit_served(project.gate, "accounts")
    exported = operations.failing_rows(project.gate, "accounts", attempt=report.attempt)
    assert exported.read_all()["id"].to_pylist() == ["1"]


def test_an_erasure_hides_neither_a_waiver_in_use_nor_a_failed_audit(project):
    waivable = "{id: few, metric: SELECT count(*) FROM batch, maximum: 1, severity: waivable}"
    contract(project, "people", DAILY, SOURCE, f"rules: [{waivable}]")
    run(project, as_csv(rows("a")))
    operations.waive(project.gate, "people", DAY, rule="few", expires="2024-06-02", **SIGNED)
    assert project.gate.run("people", DAY).outcome == "published"
    project.wait(days=3)
    assert failed(operations.audit_served(project.gate, "people")[0]) == ["few"]
    project.wait(hours=1)
    erase(project)
    [status] = operations.status(project.gate)
    assert ([each.served for each in status.waivers], [each.partition for each in status.failing]) == ([True], [DAY])


def test_an_erasure_leaves_a_refusal_of_served_rows_until_they_pass(project):
    contract(project, "people", DAILY, SOURCE)
    run(project, as_csv(rows("a", "ann", "bob")))
    rule = "rules: [{id: few, metric: SELECT count(*) FROM batch, maximum: 1}]"
    contract(project, "people", DAILY, SOURCE, rule, "version: 2")
    operations.approve(project.gate, "people", **SIGNED)
    assert project.gate.run("people", DAY).outcome == "blocked"
    [before] = operations.status(project.gate)[0].blocked
    project.wait(hours=1)
    erase(project)
    [after] = operations.status(project.gate)[0].blocked
    assert (after.since, after.rules, traces(project.store)) == (before.since, before.rules, [])
    erase(project, value="ann")
    assert [report.outcome for report in operations.backfill(project.gate, "people", quarantined=True)] == ["unchanged"]
    assert operations.status(project.gate)[0].blocked == ()


def test_a_rule_that_the_rest_fails_stops_nothing_and_a_rollback_brings_nothing_back(project):
    contract(project, "people", DAILY, SOURCE, "rules: [{id: three, metric: SELECT count(*) FROM batch, equals: 3}]")
    run(project, as_csv(rows("a", "ann", "bob")))
    run(project, as_csv(rows("b", "ann", "bob")))
    assert erase(project).datasets[0].failing_rules == ("three",)
    assert project.served("id", "people") == ["b0", "b1"]
    assert failed(operations.rollback(project.gate, "people", DAY, **SIGNED).report) == ["three"]
    assert traces(project.store) == []


def test_a_remainder_is_typed_again_for_a_changed_contract(people):
    run(people, as_csv([(*row, "007") for row in rows("b")], ("id", "who", "n", "note", "code")))
    erase(people)
    text = (people.root / "contracts/people.yaml").read_text()
    text += "version: 2\n"
    added = "{name: note, type: string}\n  - {name: code, type: string}"
    people.contract(
        text.replace("type: integer", "type: number").replace("{name: note, type: string}", added), name="people"
    )
    approve(people, "people", give_up_notice=True)
    assert people.gate.run("people", DAY).outcome == "published"
    assert people.served("id, n::VARCHAR, code", "people") == [("b0", "1.0", "007"), ("b1", "1.0", "007")]


def test_a_split_delivery_and_an_integer_in_any_spelling(project):
    schema = "schema: [{name: who, type: integer}, {name: day, type: date}]"
    project.contract("name: people\nowner: {team: a}", DAILY.replace("}", ", column: day}"), schema, name="people")
    content = f"who,day\n007,{DAY}\n70,{DAY}\n7,{DAY2}\n8,{DAY3}\n"
    operations.split(project.gate, "people", project.write("all.csv", content))
    assert erase(project, value="07").datasets[0].rows == 2
    assert (project.served("who", "people"), is_sound(project)) == ([8, 70], True)


def test_a_value_outside_the_rows_goes_and_one_in_other_rows_or_a_name_is_reported(people):
    book = intake.xlsx([("id", "who", "n"), ("b", "bob", 1)], notes=[(f"ask {CANARY}",)])
    assert run(people, book, DAY2, "b.xlsx").outcome == "published"
    erase(people)
    assert traces(people.store) == []
    run(people, as_csv([("c", "cy", 1, f"gift for {CANARY}")]), DAY3, f"{CANARY}.csv")
    remaining = "\n".join(erase(people).remaining)
    assert "other rows have a value in note" in remaining
    assert "the name of a file has a value" in remaining
    assert people.served("id", "people") == ["a0", "a1", "b", "c"]


def test_a_masked_event_that_is_edited_still_fails_verification(people):
    operations.pin(people.gate, "people", owner="crm", reason=f"for {CANARY}")
    people.wait(days=2)
    erase(people)
    assert "had erased rows" in people.cli("query", "SELECT * FROM people", "--as-of", "2024-06-02").err
    assert is_sound(people)
    with closing(sqlite3.connect(people.store / "ledger.sqlite")) as ledger, ledger:
        ledger.execute("UPDATE gate_events SET body = replace(body, 'crm', 'eve') WHERE kind = 'pinned'")
    assert not is_sound(people)


def test_a_masked_event_is_shown_by_verify_and_still_protects_the_events_before_it(people):
    operations.pin(people.gate, "people", owner="crm", reason="honest")
    people.wait(days=1)
    operations.pin(people.gate, "people", owner="crm", reason=f"for {CANARY}")
    erase(people)
    [result] = operations.verify(people.gate)
    assert "1 event changed by an erasure" in people.cli("verify").out
    number = result.masked[0] - 1
    with closing(sqlite3.connect(people.store / "ledger.sqlite")) as ledger, ledger:
        read = "SELECT hash, body FROM gate_events WHERE number IN (?, ?) ORDER BY number"
        (previous, _), (_, body) = ledger.execute(read, (number - 1, number))
        body = body.replace("honest", "forged")
        link = chain_hash(previous, "people", number, "pinned", body)
        ledger.execute("UPDATE gate_events SET body = ?, hash = ? WHERE number = ?", (body, link, number))
    assert not is_sound(people)


def test_the_column_is_renamed_only_with_an_alias_that_keeps_the_rows_out(people):
    erase(people)
    text = (people.root / "contracts/people.yaml").read_text() + "version: 2\n"
    people.contract(text.replace("name: who", "name: person"), name="people")
    with pytest.raises(UsageError, match=r"aliases: \[who\]"):
        approve(people, "people", give_up_notice=True)
    people.contract(text.replace("name: who", "name: person, aliases: [who]"), name="people")
    approve(people, "people", give_up_notice=True)
    assert run(people, as_csv(rows("b"), ("id", "person", "n", "note")), DAY2).rows.erased == 1


def test_a_refused_file_that_has_the_value_under_another_heading_goes_at_the_next_gc(people):
    erase(people)
    header = ("id", "customer", "n", "note")
    assert run(people, as_csv(rows("b"), header), DAY2).outcome == "blocked"
    assert run(people, as_csv([("c", "innocent", 1, "x")], header), DAY3).outcome == "blocked"
    operations.gc(people.gate)
    assert traces(people.store) == []
    assert any(b"innocent" in file.read_bytes() for file in people.store.glob("restricted/people/raw/*"))


@pytest.mark.parametrize(
    ("value", "sent", "encoding"),
    [
        ("é/😀@x", rb'{"who": "\u00E9\/\ud83d\ude00\u0040x"', None),
        ("o'hara & co", b"<t>o&apos;hara &amp; co</t>", None),
        ("ann@x.example", b"?who=ann%40x.example", None),
        ('the "ox"', b'a,"the ""ox""",1', None),
        ("Иван", "a,Иван,1".encode("cp1251"), "cp1251"),
        ("ann", "a,ann,1".encode("utf-32"), None),
    ],
)
def test_the_bytes_of_a_file_are_searched_in_other_spellings(tmp_path, value, sent, encoding):
    (tmp_path / "a").write_bytes(sent)
    texts = list(texts_of(tmp_path / "a", "a", Source(encoding=encoding)))
    assert any(map(Phrases([value]).found_in, texts))
    assert not any(map(Phrases(["bob"]).found_in, texts))


@pytest.mark.parametrize("padding", [0, 11, 60])
def test_a_message_that_cannot_be_read_goes_also_if_it_is_binary_or_escaped(project, monkeypatch, padding):
    monkeypatch.setenv("GATE_CONNECTION_BUS", "kafka://127.0.0.1:1")
    contract(project, "events", "delivery: {mode: append}", "source: {connection: bus, topic: events}")
    value = CANARY + "x" * padding
    sent = [as_avro(who) for who in (value, "bob")]
    sent.append(b'{"who": "' + value.replace("-", "\\u002d").encode() + b'", ')
    file = project.write("a.messages.arrow", message_file([(None, each) for each in sent]))
    project.gate.run("events", data=file)
    assert erase(project, "events", value).datasets[0].rows == 2
    assert traces(project.store) == []


def test_a_dataset_that_was_once_derived_is_named(people):
    schema = "name: visits\nowner: {team: bi}\nschema: [{name: who, type: string}]"
    people.contract(schema, 'source: {sql: "SELECT who FROM people"}', name="visits")
    people.gate.run("visits")
    people.contract(schema, name="visits")
    approve(people, "visits")
    people.gate.run("visits", data=people.write("v.csv", "who\nann\nbob\ncy\n"))
    assert any("visits was once derived from people" in place for place in erase(people, dry_run=True).remaining)


def test_bad_requests_record_nothing_and_never_repeat_the_value(people, monkeypatch):
    line = ["erase", "people", "--owner", "privacy", "--reason", "asked"]
    refusals = {
        "no such column": ["--column", "whom", "--value", CANARY],
        "either --value or --values": ["--column", "who"],
        "no value to erase": ["--column", "who", "--values", people.write("empty.txt", "\n \n")],
        "cannot be read": ["--column", "who", "--values", "absent.txt"],
        "Reword it": ["--column", "who", "--value", CANARY, "--reason", f"{CANARY} asked"],
    }
    for message, arguments in refusals.items():
        ran = people.cli(*line, *arguments)
        assert (ran.code, message in ran.err, CANARY in ran.err) == (2, True, False)
    with monkeypatch.context() as patch:
        patch.delenv("GATE_HASH_KEY")
        assert "at least 16 characters" in people.cli(*line, "--column", "who", "--value", CANARY).err
    assert people.events("erased", "people") == []
    values = people.write("values.txt", f"\ufeffann\r\n{CANARY}\r\n")
    ran = people.cli(*line, "--column", "who", "--values", values, "--format", "json")
    assert (ran.objects[0]["datasets"][0]["rows"], CANARY in ran.out) == (2, False)


def test_a_change_feed_is_erased_only_by_its_key(project):
    contract(project, "accounts", "delivery: {mode: merge, key: who, sequence: n}")
    project.gate.run("accounts", data=project.write("a.csv", as_csv(rows("a"))))
    with pytest.raises(UsageError, match="would be served again"):
        erase(project, "accounts", column="note")


def test_a_second_erasure_works_on_the_remainder_and_on_what_another_dataset_quoted(people):
    rule = "rules: [{id: strangers, severity: warn, violations: SELECT who FROM people}]"
    people.contract("name: tally\nowner: {team: a}\nschema: [{name: n, type: integer}]", rule, name="tally")
    people.gate.run("tally", data=people.write("n.csv", "n\n1\n"))
    assert traces(people.store / "restricted/tally")
    erase(people, value="ann")
    erase(people)
    assert (people.served("who", "people"), traces(people.store), is_sound(people)) == (["bob"], [], True)
    for line in ("status", "history people", f"show people --partition {DAY}"):
        assert people.cli(*line.split()).err == ""
    tried = operations.trial(people.gate, "people")
    assert [(each.outcome, each.rows.accepted, each.rows.erased) for each in tried.landings] == [("passed", 1, 2)]


def test_a_query_that_still_gives_the_rows_is_not_landed_again(project, monkeypatch):
    with closing(sqlite3.connect(project.root / "shop.db")) as database, database:
        database.execute(f"CREATE TABLE t AS SELECT 'ann' AS who UNION SELECT '{CANARY}'")
    monkeypatch.setenv("GATE_CONNECTION_SHOP", f"sqlite:///{project.root}/shop.db")
    source = "source: {connection: shop, query: SELECT who FROM t}"
    project.contract("name: people\nowner: {team: a}\nschema: [{name: who, type: string}]", source, name="people")
    assert project.gate.run("people").outcome == "published"
    erase(project)
    assert project.gate.run("people").outcome == "unchanged"
    assert (len(project.events("landed", "people")), traces(project.store)) == (1, [])


def test_replaced_delta_logs_go_even_if_deleting_them_is_cut_short(people, monkeypatch):
    people.write("data/store/restricted/people/replaced-logs/people-0/0.json", CANARY)
    real = shutil.rmtree

    def stop_at_the_logs(folder, **options):
        if Path(folder, "people-0").exists():
            raise KeyboardInterrupt
        real(folder, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "rmtree", stop_at_the_logs)
        erase(people)
    erase(people)
    assert traces(people.store) == []
