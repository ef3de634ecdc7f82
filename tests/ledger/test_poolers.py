"""Locks through a real PgBouncer, and locks that are not waited for."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from gate_pipeline import Gate
from gate_pipeline.errors import Unavailable
from gate_pipeline.ledger import postgres_poolers
from gate_pipeline.ledger.database import LockBusy
from gate_pipeline.ledger.postgres import Postgres
from gate_pipeline.settings import parse_ledger
from tests.support.project import DAY, payments
from tests.support.services import PASSWORD, PgBouncer

pytestmark = pytest.mark.services
LOCKS = "SELECT pid FROM pg_locks WHERE locktype = 'advisory'"


@pytest.fixture
def pgbouncer(postgres):
    yield from PgBouncer(postgres).serving()


def database(url):
    return Postgres(parse_ledger(url), lambda: None)


def take_elsewhere(url):
    def take():
        with database(url).lock("d", wait=False):
            pass

    with ThreadPoolExecutor(1) as elsewhere:
        elsewhere.submit(take).result(60)


@pytest.mark.parametrize("pool", ["transaction", "statement"])
def test_a_pool_that_shares_backends_is_refused_before_anything_is_locked(project, pgbouncer, postgres, pool):
    project.contract()
    project.deliver(payments("a"))
    for _ in range(2):
        ran = project.cli("run", "payments", "--ledger", pgbouncer.url(pool))
        assert ran.code == 3 and "pool_mode = session" in ran.err and PASSWORD not in ran.err
    assert postgres.execute(LOCKS) == [] and project.served() == []


@pytest.mark.parametrize("pool", ["session", "session_of_one"])
def test_session_mode_publishes(project, pgbouncer, pool):
    project.contract()
    project.deliver(payments("a"))
    gate = Gate(project.root / "contracts", project.store, pgbouncer.url(pool))
    assert gate.run("payments", DAY).outcome == "published" and project.served() == ["a"]


def test_a_lock_excludes_others_directly_and_in_session_mode(pgbouncer, postgres):
    for url in (pgbouncer.url("session"), postgres.url(pgbouncer.database)):
        with database(url).lock("d"), pytest.raises(LockBusy):
            take_elsewhere(url)
        take_elsewhere(url)


def test_a_pool_that_passed_the_probe_neither_shares_a_lock_nor_keeps_it(pgbouncer, postgres, monkeypatch):
    monkeypatch.setattr(postgres_poolers, "require_session_mode", lambda *_: None)
    url = pgbouncer.url("transaction")
    with psycopg.connect(url) as stranger:
        with pytest.raises(Unavailable, match="transaction mode"), database(url).lock("d"):
            with pytest.raises(Unavailable, match="transaction mode"):
                take_elsewhere(url)
            stranger.execute("SELECT 1")  # Its transaction occupies the backend that has the lock.
        stranger.close()
    take_directly = database(postgres.url(pgbouncer.database))
    with take_directly.lock("d"):
        assert len(postgres.execute(LOCKS)) == 1
