import shutil

import dagster as dg
import pytest

from gate_pipeline import operations
from gate_pipeline.errors import GateError
from gate_pipeline.orchestration import build_definitions
from tests.support.project import DAY, DAY2, DAY3, PAYMENTS, payments
from tests.support.stores import SIGNATURE, SIGNED, age, contents, delta_ids, kept, overwrite, problems, raw_texts

RETENTION = "retention: {superseded_days: 10, quarantine_days: 20}"
CUSTOMERS = """
    name: customers
    owner: {team: crm}
    source: {path: "../incoming/customers/*"}
    schema:
      - {name: id, type: string, required: true}
"""


def collected(project, **span):
    project.wait(**span)
    removals = operations.gc(project.gate)
    assert problems(project) == []
    return removals


def test_retention_takes_what_is_due_and_the_store_goes_on_working(project):
    project.contract(PAYMENTS.replace(", unique: true", ""), RETENTION)
    gate = project.gate
    first = project.run(payments("a"))
    shared = project.run(payments("a"), DAY2)
    second = project.run(payments("b"))
    refused = project.run(payments("secret", amount="-1"), DAY2)
    project.deliver(payments("waiting"), DAY3)
    waiting = gate.build(gate.land("payments", DAY3))
    assert collected(project, days=9) == []

    project.wait(days=2)
    before, events = contents(project.store), project.events()
    planned = operations.gc(gate, dry_run=True)
    assert (contents(project.store), project.events()) == (before, events)
    assert collected(project) == planned
    assert [each.kind for each in planned] == ["generation", "samples"]  # Its raw file is the other day's too.
    assert kept(project) == {shared.generation, second.generation, refused.generation, waiting.id}
    assert operations.replay(gate, "payments", first.attempt).same

    collected(project, days=10)
    assert kept(project) == {shared.generation, second.generation, waiting.id}
    assert not any(b"secret" in path.read_bytes() for path in project.store.glob("restricted/*/[re]*/*"))
    assert collected(project, days=100) == []
    assert len(project.events("removed")) == 2
    assert "amount.minimum" in project.cli("show", "payments", "--partition", DAY2).out
    for command in (["replay"], ["show", "--rows", "rows.csv"]):
        ran = project.cli(*command, "payments", "--attempt", refused.attempt)
        assert ran.code and "gone" in ran.err and "retention" in ran.err
    late = project.cli("pin", "payments", "--release", 1, *SIGNATURE)
    assert (late.code, "retention has removed" in late.err) == (2, True)

    assert gate.publish(waiting).outcome == "published"
    assert operations.rollback(gate, "payments", DAY, **SIGNED).ok
    assert gate.run("payments", DAY2).outcome == "blocked"
    assert project.run(payments("c"), DAY2).outcome == "published"
    assert project.served() == delta_ids(project) == ["a", "c", "waiting"]
    assert problems(project) == []


def test_a_stale_source_does_not_bring_back_what_retention_took(project):
    project.contract(PAYMENTS, RETENTION)
    project.run(payments("stale"))
    project.gate.run("payments", DAY, project.write("fix.csv", payments("fixed")))
    collected(project, days=11)
    assert project.gate.run("payments", DAY).outcome == "unchanged"
    assert raw_texts(project) == {payments("fixed")}


def test_a_waived_candidate_waits_for_its_run_and_a_file_that_came_back_is_missed(project):
    project.contract(PAYMENTS.replace("minimum: 0.01", "minimum: 0.01, severity: {minimum: waivable}"), RETENTION)
    project.run(payments("a", amount="0"))
    collected(project, days=21)
    assert kept(project) == raw_texts(project) == set()
    refused = project.gate.run("payments", DAY)
    operations.waive(project.gate, "payments", DAY, rule="amount.minimum", expires="2025-01-01", **SIGNED)
    collected(project, days=21)
    assert kept(project) == {refused.generation}
    assert project.gate.run("payments", DAY).outcome == "published"
    [raw] = project.gate.store.raw("payments").iterdir()
    raw.unlink()
    assert problems(project) == [f"restricted/payments/raw/{raw.name} is missing"]


def test_a_split_file_goes_with_the_last_day_that_came_from_it(project):
    contract = PAYMENTS.replace("start: 2024-03-01", "start: 2024-03-01, column: day")
    project.contract(contract + "      - {name: day, type: date, required: true}", "retention: {superseded_days: 1}")
    whole = f"id,amount,day\na,1,{DAY}\nb,1,{DAY2}\n"
    operations.split(project.gate, "payments", project.write("all.csv", whole))
    for day, still in ((DAY, True), (DAY2, False)):
        project.run(f"id,amount,day\n{day},1,{day}\n", day)
        collected(project, days=2)
        assert (whole in raw_texts(project)) == still


def test_a_pin_keeps_its_rows_and_its_basis_in_another_dataset(project):
    project.contract(CUSTOMERS, RETENTION, name="customers")
    project.contract(PAYMENTS.replace("unique: true", "references: customers.id"), RETENTION)
    project.run("id\na\nb\n", None, "customers")
    pinned, other = project.run(payments("a")), project.run(payments("b"), DAY2)
    [pin] = project.cli("pin", "payments", "--partition", DAY, *SIGNATURE, "--format", "json").objects
    assert pin["id"] in project.cli("status").out
    project.wait(hours=1)
    project.run("id\na\nb\nc\n", None, "customers")
    project.run(payments("c"))
    project.run(payments("c"), DAY2)
    project.run("id\na\nb\nc\nd\n", None, "customers")
    collected(project, days=11)
    assert pinned.generation in kept(project) and other.generation not in kept(project)
    assert len(kept(project, "customers")) == 2
    assert operations.replay(project.gate, "payments", pinned.attempt).same

    too_late = project.cli("pin", "payments", "--partition", DAY2, *SIGNATURE)
    assert (too_late.code, "release 2 of customers" in too_late.err) == (0, True)
    assert [project.cli("unpin", each).code for each in (pin["id"], pin["id"], "p-0")] == [0, 0, 2]
    collected(project)
    assert pinned.generation not in kept(project) and len(kept(project, "customers")) == 1


@pytest.mark.proof
@pytest.mark.parametrize("snapshots", [False, True])
def test_a_distribution_keeps_its_baseline_and_a_pinned_one_outlives_the_rule(project, snapshots):
    contract = CUSTOMERS + "    partition: {grain: monthly, start: 2024-01-01, serve: latest}" * snapshots
    contract = contract.replace("customers/*", "customers/{partition}/*") if snapshots else contract
    rule = "rules: [{id: mix, distribution: {column: id, max_shift: 90%, baseline: 2}}]"
    project.contract(contract, RETENTION, rule, name="customers")

    def run(month, extra=""):
        report = project.run(f"id\na\nb\n{month}{extra}\n", f"2024-0{month}" if snapshots else None, "customers")
        assert report.outcome == "published"
        return report

    for month in (1, 2, 3, 4):
        run(month)
    assert collected(project, days=11)
    last = run(4, "again")
    assert next(each.status for each in last.rules if each.id == "mix") == "passed"
    operations.pin(project.gate, "customers", **SIGNED)
    project.contract(contract, RETENTION, name="customers")
    operations.approve(project.gate, "customers", **SIGNED)
    run(5)
    collected(project, days=11)
    assert operations.replay(project.gate, "customers", last.attempt).same


def test_a_new_delta_log_does_not_cut_the_readers_hour_short(project):
    project.contract()
    project.run(payments("a"))
    [replaced] = project.store.glob("serving/payments/*/*.parquet")
    age(project, replaced, days=5)
    project.run(payments("b"))
    project.write(f"data/store/serving/payments/_delta_log/{1:020}.json", "{torn")
    operations.repair(project.gate)
    assert operations.gc(project.gate) == []
    age(project, *project.store.rglob("*"), minutes=61)
    assert [each.kind for each in collected(project)] == ["replaced copy"]


def test_sweeping_gives_readers_an_hour_and_writers_a_day(project):
    project.contract()
    project.contract(CUSTOMERS, name="customers")
    project.run("id\na\n", None, "customers")
    project.run(payments("a"))
    [replaced] = project.store.glob("serving/payments/*/*.parquet")
    age(project, replaced, days=5)
    project.run(payments("b"))
    assert operations.gc(project.gate) == []
    names = ["restricted/payments/raw/.tmp-1", "restricted/payments/evidence/0.json", "serving/.tmp-2/view.duckdb"]
    strays = [project.write(f"data/store/{name}", "x") for name in names]
    age(project, *project.store.rglob("*"), minutes=59)
    assert collected(project) == []
    assert [each.kind for each in collected(project, minutes=2)] == ["replaced copy"]
    project.wait(days=1)
    planned = project.cli("gc", "--dry-run")
    assert (planned.out.count("leftover"), planned.err) == (3, "Would remove 3 items, 3 B.\n")
    assert project.cli("gc").out == planned.out
    assert not any(path.exists() for path in (*strays, replaced))
    assert project.served() == delta_ids(project) == ["b"] and len(kept(project)) == 2


def test_damage_stops_the_clean_up_of_its_own_dataset_and_a_loss_ends_with_retention(project):
    project.contract(PAYMENTS, RETENTION)
    project.contract(CUSTOMERS, RETENTION, name="customers")
    for name in "ab":
        project.run(f"id\n{name}\n", None, "customers")
    lost = project.run(payments("a"))
    project.run(payments("b"))
    shutil.rmtree(project.gate.store.generations("payments") / lost.generation)
    with project.gate.store.ledger.transaction() as connection:
        connection.exec_driver_sql("DELETE FROM gate_pointers WHERE dataset = 'customers'")
    project.wait(days=11)
    with pytest.raises(GateError, match=r"Clean-up of customers stopped.*gate verify customers"):
        operations.gc(project.gate)
    assert len(kept(project, "customers")) == 2
    assert operations.verify(project.gate, "payments")[0].ok


@pytest.mark.proof
def test_the_jobs_collect_and_verify(project):
    project.contract(PAYMENTS, RETENTION)
    project.run(payments("a"))
    project.run(payments("b"))
    definitions = build_definitions(project.root / "contracts", project.store)
    with dg.DagsterInstance.ephemeral() as instance:

        def succeeds(job, **config):
            resolved = definitions.resolve_job_def(job)
            return resolved.execute_in_process(config or None, instance, raise_on_error=False).success

        assert succeeds("gate_gc", dry_run=True) and len(kept(project)) == 2
        assert succeeds("gate_gc") and len(kept(project)) == 1
        assert succeeds("gate_verify")
        overwrite(next(project.gate.store.raw("payments").iterdir()))
        assert not succeeds("gate_verify")


def test_a_slow_runs_candidate_stays_although_a_later_delivery_has_landed(project):
    project.contract(PAYMENTS, "retention: {superseded_days: 0, quarantine_days: 0}")
    gate = project.gate
    built = gate.build(gate.land("payments", DAY, project.write("slow.csv", payments("slow"))))
    landed = gate.land("payments", DAY, project.write("slower.csv", payments("slower")))
    assert project.run(payments("bad", "bad")).outcome == "blocked"
    project.wait(hours=2)
    assert sorted(each.kind for each in operations.gc(gate)) == ["generation", "raw", "samples"]
    assert [gate.publish(each).outcome for each in (built, gate.build(landed))] == ["published", "published"]
