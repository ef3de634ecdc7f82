"""PostgreSQL frees a lock, unasked, when its connection ends. Its holder must then do no harm."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from gate_pipeline import operations
from gate_pipeline.errors import GateError, Interrupted
from gate_pipeline.files import durable
from gate_pipeline.files.s3 import client
from gate_pipeline.operations import retention
from gate_pipeline.records.upkeep_events import Unpinned
from gate_pipeline.serving.delta.log import ServedTable
from tests.support.project import DAY, DAY2, PAYMENTS, payments
from tests.support.sites import AUDIENCE, SIGNED

pytestmark = pytest.mark.services


@pytest.fixture
def meanwhile(shared, postgres):
    """End every connection to the ledger, and let another host do something."""

    def interfere(work=lambda gate: None):
        postgres.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'gate-pipeline'"
        )
        with ThreadPoolExecutor(1) as elsewhere:
            return elsewhere.submit(work, shared.another_gate()).result(60)

    return interfere


def before_first(monkeypatch, owner, name, action):
    original = getattr(owner, name)

    def once(*given):
        monkeypatch.setattr(owner, name, original)
        action()
        return original(*given)

    monkeypatch.setattr(owner, name, once)


def take_lock(gate):
    with gate.store.ledger.lock("d"):
        pass


def test_a_lock_that_nobody_took_meanwhile_is_held_again(shared, meanwhile, postgres):
    ledger = shared.gate.store.ledger
    with ledger.lock("d"):
        meanwhile()
        ledger.append("d", Unpinned(at=shared.now, id="1"))
        assert postgres.execute("SELECT count(*) FROM pg_locks WHERE objsubid = 1 AND granted") == [(1,)]
    assert len(shared.events(dataset="d")) == 1


def test_one_that_was_taken_allows_no_record_no_write_and_no_deletion(shared, meanwhile):
    ledger, files = shared.gate.store.ledger, (shared.incoming / "file", shared.root / "file")
    for file in files:
        shared.put(file, b"kept")
    with ledger.lock("d"):
        meanwhile(take_lock)
        with pytest.raises(Interrupted, match="another run took the lock on d"):
            ledger.append("d", Unpinned(at=shared.now, id="1"))
        for file in files:
            for harm in (shared.put, durable.remove):
                with pytest.raises(Interrupted):
                    harm(file)
    assert ([file.read_bytes() for file in files], shared.events(dataset="d")) == ([b"kept"] * 2, [])


def test_a_run_that_lost_its_lock_before_the_delta_commit_does_not_undo_a_rollback(shared, meanwhile, monkeypatch):
    shared.contract()
    shared.run(payments("good"))

    def roll_back():
        meanwhile(lambda gate: operations.rollback(gate, "payments", DAY, **SIGNED))

    before_first(monkeypatch, ServedTable, "commit", roll_back)
    shared.run(payments("bad"))
    assert (shared.served(), shared.problems()) == (["good"], [])


def test_a_commit_that_was_already_on_its_way_loses_to_the_later_one(shared, meanwhile, monkeypatch):
    from deltalake import DeltaTable

    shared.contract()
    shared.run(payments("first"))
    later = shared.write("later.csv", payments("later"))
    original = DeltaTable.create_write_transaction

    def overtaken(*given, **named):
        monkeypatch.setattr(DeltaTable, "create_write_transaction", original)
        meanwhile(lambda gate: gate.run("payments", DAY, later))
        return original(*given, **named)

    monkeypatch.setattr(DeltaTable, "create_write_transaction", overtaken)
    shared.run(payments("slow"))
    assert (shared.served(), len(shared.files("serving/payments/_delta_log")), shared.problems()) == (["later"], 2, [])


def test_a_clean_up_that_lost_its_lock_spares_what_was_delivered_again(shared, meanwhile, monkeypatch):
    shared.contract(PAYMENTS, "retention: {superseded_days: 1}")
    shared.run(payments("a"))
    shared.run(payments("b"))
    shared.wait(days=2)
    shared.deliver(payments("a"))
    before_first(monkeypatch, retention, "_delete", lambda: meanwhile(lambda gate: gate.run("payments", DAY)))
    with pytest.raises(GateError, match="another run took the lock"):
        operations.gc(shared.gate)
    assert (len(shared.files("restricted/payments/raw")), shared.served(), shared.problems()) == (2, ["a"], [])


class Died(BaseException):
    pass


def test_a_run_or_a_clean_up_that_stops_before_any_write_to_s3_is_finished_by_the_next(shared, monkeypatch):
    shared.contract(PAYMENTS, AUDIENCE, "retention: {superseded_days: 0}")
    shared.run(payments("other"), DAY2)
    shared.run(payments("p0"))
    for number in count(1):
        shared.deliver(payments(f"p{number}"))
        finished = 0
        for work in (
            lambda: shared.gate.run("payments", DAY),
            lambda: shared.wait(hours=2) or operations.gc(shared.gate),
        ):
            with monkeypatch.context() as patch:
                writes = count(1)

                def die(writes=writes, at=number):
                    if next(writes) >= at:
                        raise Died

                patch.setattr(client, "require_locks", die)
                try:
                    work()
                    finished += 1
                except Died:
                    assert shared.served() in (["other", f"p{number - 1}"], ["other", f"p{number}"])
            work()
        assert (shared.served(), len(shared.events("released"))) == (["other", f"p{number}"], number + 2)
        if finished == 2:
            break
    assert (number > 8, len(shared.files("restricted/payments/generations")), shared.problems()) == (True, 6, [])
