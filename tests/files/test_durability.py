import ctypes
import os
import random
import resource
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import sqlalchemy as sa

from gate_pipeline.ledger.ledger import Ledger
from gate_pipeline.serving.delta.log import ServedTable
from tests.support.project import DAY, DAY2, payments
from tests.support.stores import SIGNATURE, contents, delta_ids, problems

RUN = ("run", "payments", "--partition", DAY)


@contextmanager
def files_limited_to(size):
    """The kernel refuses to write further into any file, as a full disk would."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def bound_by_file_modes():
    """In a child, before it starts: give up root's right to write anywhere."""
    if os.geteuid() == 0:
        capbset_drop, dac_override = 24, 1
        ctypes.CDLL(None).prctl(capbset_drop, dac_override, 0, 0, 0)


@pytest.fixture
def served(project):
    project.contract()
    project.run(payments("old"))
    return project


def test_each_file_is_on_disk_before_anything_names_it(served, monkeypatch):
    steps, fsync, append, commit = [], os.fsync, Ledger.append, ServedTable.commit

    def flushing(descriptor):
        steps.append(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", flushing)
    monkeypatch.setattr(Ledger, "append", lambda *given: steps.append(given[2].kind) or append(*given))
    monkeypatch.setattr(ServedTable, "commit", lambda *given: steps.append("commit") or commit(*given))
    old = set(served.store.rglob("*"))
    served.run(payments("new"), DAY2)
    steps.append("end")
    new = (set(served.store.rglob("*")) - old) | {served.store / "serving/payments.duckdb"}
    for pattern, after, before in (
        ("/raw/", None, "landed"),
        ("/generations/", "landed", "built"),
        ("/evidence/", "built", "audited"),
        ("/partition_key=", "released", "commit"),
        ("/_delta_log/", "commit", "end"),
        (".duckdb", "commit", "end"),
    ):
        flushed = steps[steps.index(after) if after else 0 : steps.index(before)]
        paths = [path for path in new if pattern in str(path)]
        assert paths and all(each.stat().st_ino in flushed for path in paths for each in (path, path.parent)), pattern
    assert served.gate.store.ledger.database.read(sa.text("PRAGMA synchronous"))[0][0] == 2


@pytest.mark.proof
def test_a_full_disk_at_any_step_leaves_readers_the_old_release(served):
    ids = sorted(random.Random(number).randbytes(1000).hex() for number in range(1500))
    served.deliver(payments(*ids))
    gate, before = served.gate, contents(served.store / "serving")

    def stops(limit, *words):
        with files_limited_to(limit):
            ran = served.cli(*RUN)
        assert ran.code == 3 and all(word in ran.err for word in (*words, "run again")), ran.err
        assert contents(served.store / "serving") == before

    stops(10**6, "File too large", "raw")
    landing = gate.land("payments", DAY)
    stops(10**6, "File too large", "generations")
    gate.audit(gate.build(landing))
    stops(100, "The ledger cannot be used", "full")
    stops(10**6, "File too large", "serving")
    assert "BEHIND" in served.cli("status").out
    assert served.cli(*RUN).code == 0
    assert served.served() == delta_ids(served) == ids
    assert problems(served) == [] and not list(served.store.rglob(".tmp-*"))


def test_with_no_room_for_the_view_the_table_does_not_move_either(served):
    served.run(payments("new"))
    max(served.store.glob("serving/payments/_delta_log/*.json")).unlink()
    with files_limited_to(8000):
        ran = served.cli("gc")
    assert ran.code == 3 and "payments.duckdb cannot be written" in ran.err
    assert delta_ids(served) == ["old"]


@pytest.mark.proof
def test_a_read_only_store_is_a_fault_and_can_still_be_queried(served):
    served.deliver(payments("new"))
    before, paths = contents(served.store / "serving"), [served.store, *served.store.rglob("*")]
    modes = {path: path.stat().st_mode for path in paths}
    try:
        for path, mode in modes.items():
            path.chmod(mode & ~0o222)
        writer, reader = (
            served.process(*each, preexec_fn=bound_by_file_modes) for each in (RUN, ("query", "FROM payments"))
        )
        error, rows = writer.communicate()[1], reader.communicate()[0]
    finally:
        for path in filter(Path.exists, modes):
            path.chmod(modes[path])
    assert writer.returncode == 3 and "Permission denied" in error and str(served.store) in error
    assert "old" in rows and contents(served.store / "serving") == before


def test_a_newer_format_is_refused_untouched(served):
    with closing(sqlite3.connect(served.store / "ledger.sqlite")) as ledger, ledger:
        ledger.execute("UPDATE gate_about SET value = '99'")
    served.deliver(payments("new"))
    before = contents(served.store / "restricted"), contents(served.store / "serving"), served.events()
    for command in (RUN, ["gc"], ["verify"], ["repair"], ["status"], ["pin", "payments", *SIGNATURE]):
        ran = served.cli(*command)
        assert ran.code == 3 and "has format 99" in ran.err and "Upgrade" in ran.err, command
    assert (contents(served.store / "restricted"), contents(served.store / "serving"), served.events()) == before
