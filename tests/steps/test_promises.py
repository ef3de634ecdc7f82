"""The promises of docs/guarantees.md, by number."""

import hashlib
import threading
from dataclasses import replace

import duckdb
import polars as pl
import pytest

from gate_pipeline import operations
from gate_pipeline.errors import GateError
from gate_pipeline.ledger.ledger import chain_hash
from gate_pipeline.release.decision import decide
from gate_pipeline.steps import audit, publish
from gate_pipeline.steps.decision_log import read_state
from gate_pipeline.store import attempts, generations
from tests.support.contract_edits import approved
from tests.support.contracts import (
    COUNTRY,
    candidate,
    ids_under_serving,
    outcomes,
    overwrite,
    read_everywhere,
    with_columns,
)
from tests.support.project import DAY, DAY2, PAYMENTS, failed, payments


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("a.parquet", b"PAR1\x00\xffbroken", "file.readable"), ("a.csv", b"", "file.readable")],
)
def test_promise_1_raw_first(project, name, content, cause):
    project.contract()
    source = project.deliver(content, name=name)
    landing = project.gate.land("payments", DAY)
    source.unlink()
    assert (project.store / "restricted/payments/raw" / hashlib.sha256(content).hexdigest()).read_bytes() == content
    report = project.gate.publish(project.gate.build(landing))
    assert (report.outcome, failed(report)[0]) == ("blocked", cause)


def test_promise_2_nothing_is_silently_changed_or_lost(project):
    project.contract(with_columns("{name: n, type: integer, severity: quarantine}"), "max_quarantined: 50%")
    rounded = project.run("id,amount,n\na,1.005,1\n")
    assert failed(rounded) == ["amount.type"]
    assert rounded.rule("amount.type").samples[0].values == {"amount": "1.005"}
    report = project.run("id,amount,n\n007,1.10,1\nb,2,1.5\n c,3,\n")
    assert report.rows.model_dump() == {"landed": 3, "accepted": 2, "quarantined": 1}
    assert project.served("id, amount::TEXT, n") == [(" c", "3.00", None), ("007", "1.10", 1)]


def test_promise_3_the_bytes_audited_are_the_bytes_served(project, monkeypatch):
    project.contract()
    gate = project.gate
    bad = (candidate(project, payments("x", "x"), DAY2).folder / "data/part-00000.parquet").read_bytes()
    generation = candidate(project, payments("a", "b"))
    part = generation.folder / "data/part-00000.parquet"
    audited = part.read_bytes()
    assert gate.audit(generation).outcome == "passed"

    overwrite(part, bad)
    for step in (gate.audit, gate.publish):
        with pytest.raises(GateError, match="has changed since it was built"):
            step(generation)
    assert project.events("released") == []

    overwrite(part, audited)
    sync = publish.sync
    with monkeypatch.context() as patch, pytest.raises(GateError, match="has changed since it was audited"):
        patch.setattr(publish, "sync", lambda *given: (overwrite(part, bad), sync(*given)))
        gate.publish(generation)
    assert ids_under_serving(project) == set()

    generation.folder.rename(project.root / "damaged")
    gate.run("payments", DAY)
    [served] = (project.store / "serving").rglob("*.parquet")
    assert served.read_bytes() == audited
    assert not served.samefile(part)


def test_promise_4_evidence_belongs_to_one_generation_and_one_contract(project):
    project.contract(with_columns("{name: note, type: string}"))
    gate = project.gate
    good = candidate(project, "id,amount,note\na,5,long\n")
    evidence = attempts.read_evidence(gate.store, "payments", gate.audit(good).attempt)
    bad = candidate(project, payments("b", "b"))
    assert decide(bad.contract, bad.event, evidence, read_state(gate.store, bad), project.now).outcome == "blocked"
    assert gate.publish(bad).outcome == "blocked"

    # A generation handed on by its id meets whatever the contract has become.
    for note, outcome in (("string, max_length: 2", "blocked"), ("integer", "superseded")):
        project.contract(with_columns(f"{{name: note, type: {note}}}"))
        gate.land("payments", DAY)
        report = gate.publish(generations.find_by_id(gate.store, gate.contract("payments"), good.id))
        assert (report.outcome, report.attempt != evidence.attempt) == (outcome, True)
    assert project.served() == []


@pytest.mark.parametrize("severity", ["block", "waivable", "warn", "block, warn_until: 2024-12-31"])
def test_promise_5_fail_closed_when_a_rule_errors(project, severity):
    project.contract(PAYMENTS, f"rules: [{{id: odd, assert: 'CAST(id AS INTEGER) > 0', severity: {severity}}}]")
    report = project.run(payments("a"))
    assert (report.outcome, report.rule("odd").status, failed(report)) == ("blocked", "errored", ["odd"])
    assert project.served() == []


def test_promise_5_fail_closed_when_a_rule_times_out(project):
    endless = "SELECT sum(hash(i)) FROM range(1000000000000) AS numbers(i)"
    project.contract(PAYMENTS, f"timeout_seconds: 1\nrules: [{{id: slow, metric: '{endless}', minimum: 0}}]")
    report = project.run(payments("a"))
    assert (report.outcome, report.rule("slow").status) == ("blocked", "errored")
    assert "timeout_seconds" in report.rule("slow").message


def test_promise_5_fail_closed_without_a_result_or_with_an_unknown_key(project, monkeypatch):
    project.contract()
    measure = audit.measure
    monkeypatch.setattr(audit, "measure", lambda context: [m for m in measure(context) if m.id != "id.unique"])
    report = project.run(payments("a"))
    assert (report.outcome, failed(report)) == ("blocked", ["id.unique"])
    project.contract(PAYMENTS, "volumne: {min_rows: 5}")
    assert project.cli("run", "payments").code == 2
    assert project.served() == []


def test_promise_6_publish_is_the_gate(project):
    project.contract()
    gate = project.gate
    bad = candidate(project, payments("a", "a"))
    refused = gate.publish(bad)
    assert refused.outcome == "blocked"

    evidence = attempts.evidence_file(gate.store, "payments", refused.attempt)
    overwrite(evidence, evidence.read_bytes().replace(b'"failed"', b'"passed"'))
    again = gate.publish(bad)
    assert (again.outcome, again.attempt != refused.attempt) == ("blocked", True)

    first, second = candidate(project, payments("k")), candidate(project, payments("k"), DAY2)
    audits = [gate.audit(first), gate.audit(second)]
    assert outcomes(audits) == ["passed", "passed"]
    assert project.served() == []
    assert gate.publish(first).attempt == audits[0].attempt
    assert failed(gate.publish(second)) == ["id.unique"]


def test_promise_7_readers_see_a_whole_release_and_no_refused_row(project):
    project.contract(with_columns("{name: n, type: integer, severity: quarantine}"), "max_quarantined: 50%")
    project.run("id,amount,n\na0,1,1\naside,1,x\n")
    project.run(payments("b0"), DAY2)
    project.run(payments("refused", "refused"), DAY2)
    assert ids_under_serving(project) == {"a0", "b0"}

    view, seen, done = project.store / "serving/payments.duckdb", set(), threading.Event()

    def read():
        with duckdb.connect() as connection:
            while not done.wait(0.005):
                try:
                    connection.execute(f"ATTACH '{view}' AS s (READ_ONLY)")
                    seen.add(tuple(row[0] for row in connection.sql("SELECT id FROM s.payments ORDER BY 1").fetchall()))
                    connection.execute("DETACH s")
                except duckdb.Error as error:
                    seen.add(str(error))

    reader = threading.Thread(target=read)
    reader.start()
    try:
        for n in (1, 2, 3):
            project.deliver(payments(f"a{n}"))
            project.deliver(payments(f"b{n}"), DAY2)
            operations.backfill(project.gate, "payments", DAY, DAY2, atomic=True)
    finally:
        done.set()
        reader.join()
    assert seen
    assert seen <= {(f"a{n}", f"b{n}") for n in range(4)}
    table = project.store / "serving/payments"
    versions = [pl.read_delta(str(table), version=n)["id"] for n in (1, 2, 3, 4)]
    assert [sorted(ids) for ids in versions] == [[f"a{n}", f"b{n}"] for n in range(4)]
    with project.gate.store.ledger.lock("payments"), project.gate.store.ledger.transaction():
        assert [row["id"] for row in read_everywhere(project.store)] == ["a3", "b3"]


def test_promise_8_the_same_inputs_give_the_same_generation_and_no_second_release(project):
    project.contract()
    first = project.run(payments("a"))
    events = project.events()
    again = project.run(payments("a"))
    assert (again.outcome, again.generation, project.events()) == ("unchanged", first.generation, events)
    approved(project, PAYMENTS, "rules: [{id: small, assert: amount < 9}]")
    judged = project.gate.run("payments", DAY)
    assert (judged.outcome, judged.generation) == ("unchanged", first.generation)
    assert len(project.events("released")) == 1


def test_promise_8_a_refusal_that_is_run_again_is_recorded_once(project):
    project.contract()
    assert outcomes([project.run(payments("a", "a")), project.gate.run("payments", DAY)]) == ["blocked", "blocked"]
    assert len(project.events("decided")) == 1


def test_promise_9_nothing_moves_backwards(project):
    project.contract()
    gate = project.gate
    slow = candidate(project, payments("old"))
    project.run(payments("new"))
    assert gate.publish(slow).outcome == "superseded"

    lax = candidate(project, payments("big", amount="99"), DAY2)
    approved(project, PAYMENTS, "rules: [{id: small, assert: amount < 9}]")
    gate.run("payments", DAY)
    report = gate.publish(replace(lax, landing=gate.land(lax.contract, DAY2)))
    assert (report.outcome, project.served()) == ("superseded", ["new"])
    assert f"gate run payments --partition {DAY2}" in report.next_step
    assert outcomes(operations.backfill(gate, "payments")) == ["blocked"]


def test_promise_10_weakening_the_gate_is_a_recorded_decision(project):
    project.contract(with_columns(COUNTRY))
    project.run("id,amount,country\na,1,SE\nb,1,SE\n")
    [waiver] = operations.waive(
        project.gate, "payments", DAY, rule="country.enum", owner="ana", reason="launch", expires="2024-06-02"
    )
    result = project.gate.run("payments", DAY).rule("country.enum")
    assert (result.status, result.failed_rows, result.waivers[0].owner) == ("waived", 2, "ana")
    assert project.events("waived") == [waiver]
    assert project.events("released")[0].pointers[0].waivers == (waiver.id,)
    link = ""
    for entry in project.gate.store.ledger.history("payments"):
        link = chain_hash(link, "payments", entry.number, entry.event.kind, entry.event.body())
        assert entry.hash == link
