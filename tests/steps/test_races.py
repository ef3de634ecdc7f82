"""Two runs at once."""

import multiprocessing
import sqlite3
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from gate_pipeline import GateError
from gate_pipeline.ledger.database import LockBusy
from gate_pipeline.steps import amended_landings, land
from gate_pipeline.steps import audit as audit_step
from gate_pipeline.store.active_contract import activate
from gate_pipeline.store.generations import Rollback
from tests.support import amendments, feeds, shop
from tests.support.contract_edits import LAX, VERSION_2, approve
from tests.support.contracts import CUSTOMERS, candidate, read_everywhere, run_customers, with_columns
from tests.support.project import DAY, DAY2, PAYMENTS, Project, failed, payments

TRIALS = 15


def _publisher(root, day, barrier, results):
    gate = Project(Path(root)).gate
    for trial in range(TRIALS):
        file = Path(root) / f"{day}.csv"
        file.write_text(payments(f"k{trial}"))
        generation = gate.build(gate.land("payments", day, file))
        if trial % 2:
            gate.audit(generation)  # Both then hold evidence that passed.
        barrier.wait(120)
        results.put((trial, day, gate.publish(generation).outcome))
        barrier.wait(120)


@pytest.mark.proof
def test_of_two_processes_publishing_the_same_key_exactly_one_gets_through(project):
    project.contract()
    context = multiprocessing.get_context("spawn")
    barrier, results = context.Barrier(2), context.Queue()
    workers = [context.Process(target=_publisher, args=(str(project.root), d, barrier, results)) for d in (DAY, DAY2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0]
    found = sorted(results.get() for _ in range(2 * TRIALS))
    for trial in range(TRIALS):
        assert sorted(outcome for at, _, outcome in found if at == trial) == ["blocked", "published"]
    last = {day: f"k{trial}" for trial, day, outcome in found if outcome == "published"}
    assert {row["partition_key"]: row["id"] for row in read_everywhere(project.store)} == last


@pytest.fixture
def after_each_audit(monkeypatch):
    """Have something happen between each of the next audits of payments and its decision."""
    audit, waiting = audit_step.run_attempt, []

    def interrupted(store, generation, *rest):
        evidence = audit(store, generation, *rest)
        if waiting and (generation.contract.name, generation.event.partition) == ("payments", DAY):
            waiting.pop(0)()
        return evidence

    monkeypatch.setattr(audit_step, "run_attempt", interrupted)
    return waiting


def test_references_hold_at_the_moment_of_publishing(project, after_each_audit):
    project.contract(CUSTOMERS, name="customers")
    project.contract(with_columns("{name: customer, type: string, references: customers.id}"))
    generation = candidate(project, "id,amount,customer\na,1,c1\n")
    assert "customers serves nothing yet" in project.gate.publish(generation).rule("customer.references").message
    run_customers(project, "c1")
    after_each_audit.append(lambda: run_customers(project, "c2"))
    assert failed(project.gate.publish(generation)) == ["customer.references"]
    run_customers(project, "c1", "c2")
    assert project.gate.publish(generation).outcome == "published"


def test_after_three_conflicts_the_audit_holds_the_lock(project, after_each_audit):
    project.contract()
    generation, held = candidate(project, payments("a")), []
    after_each_audit += [lambda n=n: project.run(payments(f"b{n}"), DAY2) for n in range(3)]
    after_each_audit.append(lambda: held.append(project.gate.store.ledger.database._locks["payments"].is_locked))
    assert project.gate.publish(generation).outcome == "published"
    assert (held, project.served()) == ([True], ["a", "b2"])


@pytest.fixture
def meanwhile(monkeypatch):
    """Have something happen just before the next call of a module's function."""

    def before(module, name, action):
        real = getattr(module, name)

        def interrupted(*given, **options):
            monkeypatch.setattr(module, name, real)
            action()
            return real(*given, **options)

        monkeypatch.setattr(module, name, interrupted)

    return before


@pytest.mark.proof
def test_promise_2_an_amendment_does_not_displace_a_delivery_that_came_meanwhile(project, meanwhile):
    project.contract(amendments.ADDRESSES)
    project.run(amendments.THREE_ROWS)
    rows = amendments.correct(amendments.export(project, "--partition", DAY), b={"country": "FR"})
    project.deliver(amendments.THREE_ROWS + "d,10117,DE\n")
    meanwhile(amended_landings, "write_patches", lambda: project.gate.land("payments", DAY))
    with pytest.raises(GateError, match="landed again while it was being amended"):
        amendments.amend(project, rows)
    assert [landed.amendments for landed in project.events("landed")] == [(), ()]


def test_promise_4_the_partial_audit_of_a_bystander_does_not_stand_in_for_a_whole_one(project):
    project.contract()
    generation = candidate(project, payments("a", "a"))
    audit_step.run_attempt(project.gate.store, replace(generation, standing=True), ())
    assert failed(project.gate.publish(generation)) == ["id.unique"]


def test_promise_6_a_dataset_that_joins_the_group_during_the_audit_holds_it(project, meanwhile):
    def join():
        project.contract(shop.LINES.replace("lines", "returns"), name="returns")
        activate(project.gate.store, project.gate.contract("returns"))

    group = shop.open_shop(project)
    group.deliver("a")
    meanwhile(audit_step, "run_attempt", join)
    assert group.run() == {"orders": "blocked", "lines": "blocked", "returns": "missing"}


@pytest.mark.proof
def test_promise_7_a_new_type_that_is_approved_during_the_audit_reaches_every_partition_at_once(project, meanwhile):
    project.contract(with_columns("{name: n, type: string}"))
    project.run("id,amount,n\na,1,01\n")
    project.contract(with_columns("{name: n, type: integer}"), VERSION_2)
    generation = candidate(project, "id,amount,n\nb,1,2\n", DAY2)
    store = project.gate.store
    meanwhile(audit_step, "run_attempt", lambda: (approve(project), activate(store, generation.contract)))
    assert project.gate.publish(generation).outcome == "published"
    assert {pointer.partition for pointer in project.events("released")[-1].pointers} == {DAY, DAY2}


def of_partition(project, monkeypatch):
    project.contract()
    project.deliver(payments("a"))
    return lambda gate: gate.land("payments", DAY)


def of_delivery(project, monkeypatch):
    project.contract(feeds.EVENTS, name="events")
    feeds.drop(project, "a.csv", feeds.events("a1"))
    return lambda gate: gate.land("events", delivery="a.csv")


def of_feed(project, monkeypatch):
    with closing(sqlite3.connect(project.root / "crm.db")) as database:
        database.executescript("CREATE TABLE accounts AS SELECT 1 AS id, 1 AS lsn")
    monkeypatch.setenv("GATE_CONNECTION_CRM", f"sqlite:///{project.root}/crm.db")
    query = "SELECT * FROM accounts WHERE lsn >= $cursor"
    source = f"source: {{connection: crm, query: '{query}', cursor: {{column: lsn, start: 0}}}}"
    schema = "schema: [{name: id, type: integer}, {name: lsn, type: integer}]"
    project.contract(
        "name: payments", "owner: {team: crm}", "delivery: {mode: merge, key: id, sequence: lsn}", source, schema
    )
    return lambda gate: land.pull(gate.store, gate.contract("payments"))


@pytest.mark.parametrize("prepare", [of_partition, of_delivery, of_feed])
def test_promise_9_no_run_lands_between_anothers_look_and_its_landing(project, monkeypatch, meanwhile, prepare):
    """Or what the slow one saw earlier would get the later number. The other is refused the lock, to show its wait."""
    lands, other, tried = prepare(project, monkeypatch), Project(project.root).gate, []
    other.store.ledger.lock = partial(other.store.ledger.lock, wait=False)

    def overtake():
        with pytest.raises(LockBusy):
            lands(other)
        tried.append(True)

    meanwhile(land, "_land_if_new", overtake)
    lands(project.gate)
    assert tried
    lands(other)


def test_promise_9_a_rollback_takes_back_no_release_that_its_requester_has_not_seen(project):
    project.contract()
    gate = project.gate
    first = candidate(project, payments("a"))
    gate.publish(first)
    request = Rollback(DAY, seen=1, clock=project.now, owner="ana", reason="wrong")
    project.run(payments("b"))
    assert gate.publish(replace(first, rollback=request)).outcome == "superseded"
    with pytest.raises(GateError, match="has just changed"):
        gate.withdraw(first.contract, request)
    assert project.served() == ["b"]


def test_promise_9_a_slow_run_does_not_activate_a_contract_that_was_edited_since_it_read_it(project):
    project.contract(LAX)
    activate(project.gate.store, project.gate.contract("payments"))
    project.contract(LAX, "samples: 1")
    slow = project.gate.contract("payments")
    project.contract(PAYMENTS)
    project.deliver(payments("a", amount="0"))
    assert (project.gate.run(slow, DAY).outcome, project.served()) == ("superseded", [])
