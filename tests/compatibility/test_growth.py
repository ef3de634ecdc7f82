"""The changes that later versions will make, each tried on a store that was written before it."""

import sqlite3
from contextlib import closing

import pyarrow.parquet as pq
import pytest

from gate_pipeline import GateError, operations
from gate_pipeline.builder import parquet_options
from gate_pipeline.contract import checks, rules
from gate_pipeline.ledger import migrations
from gate_pipeline.records.events import Decided
from gate_pipeline.records.manifest import WriterSettings
from gate_pipeline.release import outcomes
from gate_pipeline.release.decision import Decision
from gate_pipeline.store import attempts
from tests.support.project import DAY, DAY2, PAYMENTS, Project, failed, payments
from tests.support.stores import overwrite, problems


def sql(project, statement):
    with closing(sqlite3.connect(project.store / "ledger.sqlite")) as ledger, ledger:
        return ledger.execute(statement).fetchall()


def store_format(project):
    return int(sql(project, "SELECT value FROM gate_about WHERE key = 'format'")[0][0])


def add_implied_rule(monkeypatch):
    compiled, extra = rules._compile, rules.Rule("later.rule", checks.Readable(), "something new", "block", "team")
    monkeypatch.setattr(rules, "_compile", lambda contract: (*compiled(contract), extra))


def test_a_rule_that_the_gate_gains_is_absent_from_old_reports_and_measured_before_a_release(project, monkeypatch):
    project.contract()
    served = project.run(payments("a"))
    project.deliver(payments("b"), DAY2)
    audited = project.gate.audit(project.gate.build(project.gate.land("payments", DAY2)))
    add_implied_rule(monkeypatch)

    assert operations.show(project.gate, "payments", DAY).rules == served.rules
    again = project.gate.run("payments", DAY)
    assert (again.outcome, failed(again)) == ("unchanged", [])
    assert operations.replay(project.gate, "payments", served.attempt).same
    published = project.gate.run("payments", DAY2)
    assert (published.outcome, published.rule("later.rule").status) == ("published", "passed")
    assert published.attempt != audited.attempt


def test_ordinary_work_leaves_the_store_readable_by_format_1(project):
    project.contract()
    project.run(payments("a"))
    project.run(payments("b", "b"), DAY2)
    assert store_format(project) == 1
    bodies = "".join(body for (body,) in sql(project, "SELECT body FROM gate_events"))
    evidence = "".join(file.read_text() for file in project.gate.store.evidence("payments").iterdir())
    assert "reason_code" not in bodies and "writer" not in bodies + evidence


def test_a_reworded_reason_is_stored_with_its_code(project):
    project.contract()
    evidence = attempts.read_evidence(project.gate.store, "payments", project.run(payments("a")).attempt)
    results = operations.show(project.gate, "payments", DAY).rules
    for reason, format in (("the contract has changed since this run read it", 1), ("other words", 2)):
        decision = Decision(evidence, "superseded", results, reason, "contract_changed")
        project.gate.store.ledger.append("payments", outcomes.decided_event(decision, project.now, None))
        assert project.gate.store.ledger.last("payments", Decided).code == "contract_changed"
        assert store_format(project) == format


def test_a_generation_is_rebuilt_with_the_writer_settings_that_it_was_built_with(project, monkeypatch):
    project.contract(PAYMENTS, "audiences: {team: {columns: [id]}}")
    old = project.run(payments("a"))
    monkeypatch.setattr(
        parquet_options, "CURRENT_WRITER", WriterSettings(compression="zstd", decimals_as_integers=False)
    )
    project.run(payments("b"), DAY2)
    assert store_format(project) == 2
    monkeypatch.setattr(parquet_options, "CURRENT_WRITER", WriterSettings(compression="gzip"))

    for file in project.store.rglob("*.parquet"):
        overwrite(file)
    assert (project.cli("repair").code, problems(project), project.served()) == (0, [], ["a", "b"])
    files = sorted((project.store / "serving/payments").rglob("*.parquet"))
    assert [pq.read_metadata(file).row_group(0).column(0).compression for file in files] == ["SNAPPY", "ZSTD"]
    assert operations.replay(project.gate, "payments", old.attempt).same_bytes


def test_the_number_of_threads_shapes_no_file(tmp_path, monkeypatch):
    delivery = payments(*range(300_000))
    digests = []
    for threads in ("1", "5"):
        monkeypatch.setenv("GATE_THREADS", threads)
        project = Project(tmp_path / threads)
        project.contract(PAYMENTS, "audiences: {all: {columns: [id]}, some: {columns: [id], rows: \"id > '2'\"}}")
        project.deliver(delivery)
        digests.append(project.gate.build(project.gate.land("payments", DAY)).event.digests)
    assert digests[0] == digests[1]


def test_a_newer_store_says_to_upgrade_and_is_not_touched(project):
    project.contract()
    project.run(payments("a"))
    sql(project, "UPDATE gate_about SET value = '99' WHERE key = 'format'")
    for command in (["run", "payments"], ["migrate"]):
        ran = project.cli(*command)
        assert (ran.code, "has format 99" in ran.err, "Upgrade gate-pipeline" in ran.err) == (3, True, True)


@pytest.mark.parametrize("change", ["kind = 'later'", "body = json_set(body, '$.later', 1)"])
def test_a_running_process_that_meets_a_newer_event_says_to_upgrade(project, change):
    project.contract()
    project.run(payments("a"))
    sql(project, f"UPDATE gate_events SET {change} WHERE kind = 'landed'")
    with pytest.raises(GateError, match="upgrade this one"):
        project.events()


def test_an_older_store_says_to_migrate_and_takes_each_migration_in_order_or_none(project, monkeypatch):
    project.contract()
    project.run(payments("a"))
    assert "needs no migration" in project.cli("migrate").out
    newest = migrations.newest_format()

    def later(*statements):
        added = [
            migrations.Migration(
                newest + step, "a test", lambda connection, text=text: connection.exec_driver_sql(text)
            )
            for step, text in enumerate(statements, 1)
        ]
        monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS[: newest - 1], *added])

    later("CREATE TABLE later (a)", "not SQL")
    ran = project.cli("status")
    assert (ran.code, "older format 1" in ran.err, "run: gate migrate" in ran.err) == (3, True, True)
    assert (project.cli("migrate").code, store_format(project)) == (3, 1)

    later("CREATE TABLE later (a)", "ALTER TABLE later ADD COLUMN b")
    [result] = project.cli("migrate", "--format", "json").objects
    assert (result["format"], len(result["applied"])) == (newest + 2, newest + 1)
    assert (sql(project, "SELECT a, b FROM later"), project.cli("verify").code) == ([], 0)
