"""Moving a SQLite ledger to PostgreSQL."""

import shutil
from pathlib import Path

import pytest

from gate_pipeline import Gate, GateError, operations
from gate_pipeline.ledger import transfer
from gate_pipeline.ledger.database import about
from gate_pipeline.store.ledger_binding import LedgerBinding
from tests.compatibility.make_stored import SECRET, rows
from tests.support.project import DAY, DAY2, Project, payments

services = pytest.mark.services


def history(gate):
    return {name: list(gate.store.ledger.history(name)) for name in gate.store.ledger.datasets()}


def on(project, url):
    return Gate(project.root / "contracts", project.store, url, clock=lambda: project.now)


@pytest.fixture
def served(project):
    project.contract()
    project.run(payments("a"))
    return project


@services
def test_a_released_store_moves_with_all_its_history_and_goes_on(project, ledger_url, monkeypatch):
    monkeypatch.setenv("GATE_HASH_KEY", SECRET)
    shutil.copytree(Path(__file__).parents[1] / "compatibility/stored/format-1", project.root, dirs_exist_ok=True)
    project.wait(days=7)
    operations.repair(project.gate)
    before = history(project.gate)
    assert "gate migrate --to-ledger" in project.cli("status", "--ledger", ledger_url).err

    ran = project.cli("migrate", "--to-ledger", ledger_url)
    assert (ran.code, "of 2 datasets" in ran.out, "set GATE_LEDGER" in ran.out) == (0, True, True)
    moved = on(project, ledger_url)
    assert history(moved) == before
    assert all(each.ok for each in operations.verify(moved))
    project.deliver(rows(f"d,{DAY2},70,"), DAY2)
    assert moved.run("payments", DAY2).outcome == "published"
    assert project.cli("migrate", "--to-ledger", ledger_url).code == 0


@services
def test_nobody_can_write_to_the_old_ledger_even_if_they_have_it_open(served, ledger_url):
    operations.migrate(served.gate, to_ledger=ledger_url)
    served.deliver(payments("b"))
    on(served, ledger_url).run("payments", DAY)
    for work in (lambda gate: gate.run("payments", DAY), operations.repair, operations.gc):
        with pytest.raises(GateError, match=r"move to PostgreSQL.*GATE_LEDGER"):
            work(served.gate)
    assert "keeps its ledger in PostgreSQL" in served.cli("status").err
    assert served.served() == ["b"]


@services
@pytest.mark.parametrize("step", [(transfer, "copy_ledger"), (LedgerBinding, "adopt"), (about, "insert")])
def test_a_move_that_was_killed_is_finished_by_running_it_again(served, ledger_url, monkeypatch, step):
    original = getattr(*step)

    def killed(*given):
        if step[0] is about and not (served.store / "ledger.id").exists():
            return original(*given)  # That write is killed only once the store has its mark.
        raise KeyboardInterrupt

    before = history(served.gate)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*step, killed)
        operations.migrate(served.gate, to_ledger=ledger_url)
    assert served.cli("migrate", "--to-ledger", ledger_url).code == 0
    assert history(on(served, ledger_url)) == before


@services
def test_a_move_that_fails_leaves_the_old_ledger_in_use(served, ledger_url, monkeypatch):
    monkeypatch.setattr(transfer, "copy_ledger", lambda *_: 1 / 0)
    assert served.cli("migrate", "--to-ledger", ledger_url).code == 3
    assert served.run(payments("b"), DAY2).outcome == "published"


@services
def test_another_stores_ledger_is_refused(served, ledger_url, tmp_path):
    other = Project(tmp_path / "other")
    other.contract()
    other.deliver(payments("x"))
    on(other, ledger_url).run("payments", DAY)
    ran = served.cli("migrate", "--to-ledger", ledger_url)
    assert (ran.code, "belongs to the store" in ran.err) == (2, True)
    assert served.run(payments("b"), DAY2).outcome == "published"


@services
def test_a_wrong_store_is_refused_before_anything_is_frozen(served, ledger_url):
    elsewhere = shutil.copy(served.store / "ledger.sqlite", served.root / "ledger.db")
    for side in served.store.glob("ledger.sqlite-wal"):
        shutil.copy(side, f"{elsewhere}-wal")
    ran = served.cli("migrate", "--to-ledger", ledger_url, "--ledger", elsewhere, "--store", "wrong")
    assert (ran.code, "has no files of payments" in ran.err, (served.root / "wrong").exists()) == (2, True, False)


def test_a_move_that_never_finished_can_be_undone(served):
    served.gate.store.ledger.database.freeze()
    assert "undo it: gate migrate" in served.cli("run", "payments", "--partition", DAY).err
    assert served.cli("migrate").code == 0
    assert served.run(payments("b"), DAY2).outcome == "published"


def test_a_misplaced_url_is_not_quoted(project):
    for words in (["postgresql://gate:hush@db/gate"], ["--to-ledger", "postgresql://gate:hush@x@db/gate"]):
        ran = project.cli("migrate", *words)
        assert (ran.code, "--to-ledger" in ran.err, "hush" in ran.err) == (2, True, False)


def test_only_an_existing_store_moves_and_only_to_postgresql(project):
    assert "There is no store" in project.cli("migrate").err
    assert not project.store.exists()
    ran = project.cli("migrate", "--to-ledger", "other.sqlite")
    assert (ran.code, "only to PostgreSQL" in ran.err) == (2, True)
