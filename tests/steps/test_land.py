"""What counts as a delivery, and when it is a new one."""

import shutil

import polars as pl
import pytest

from gate_pipeline import operations
from gate_pipeline.errors import GateError
from gate_pipeline.files import durable
from tests.support.contracts import outcomes, overwrite
from tests.support.project import DAY, DAY2, PAYMENTS, payments


def test_delivering_a_then_b_then_a_again_serves_a(project):
    project.contract()
    for ids in (["a"], ["b"], ["a"]):
        assert project.run(payments(*ids)).outcome == "published"
        assert project.served() == ids
    assert project.gate.run("payments", DAY).outcome == "unchanged"
    assert len(list((project.store / "restricted/payments/raw").iterdir())) == 2


def test_a_stale_source_file_does_not_undo_a_fix(project):
    project.contract()
    gate, fix = project.gate, project.write("fix.csv", payments("fixed"))
    project.run(payments("wrong"))
    assert outcomes([gate.run("payments", DAY, fix), gate.run("payments", DAY)]) == ["published", "unchanged"]
    assert (operations.backfill(gate, "payments"), project.served()) == ([], ["fixed"])
    project.run(payments("newer"))
    assert project.served() == ["newer"]
    assert outcomes([gate.run("payments", DAY, fix) for _ in range(2)]) == ["published", "unchanged"]
    gate.run("payments", DAY, pl.DataFrame({"id": ["frame"], "amount": [1]}))
    assert project.served() == ["frame"]


def test_unfinished_files_are_skipped_and_odd_names_are_taken_literally(project):
    project.contract()
    for name in (".p.csv", "~$p.xlsx", "p.csv.part", "p.csv.tmp", "p.csv~", "p.lock", "_SUCCESS", "sub/.h/p.csv"):
        project.deliver(payments("unfinished"), name=name)
    missing = project.gate.run("payments", DAY)
    assert (missing.outcome, missing.reason) == ("missing", f"no files at incoming/payments/{DAY}/*")
    names = sorted(["a b.csv", "é'\".csv", "d[1].csv", "d1.csv", "*.csv", "id=9/p.csv", "line\nfeed.csv"])
    for at, name in enumerate(names):
        project.deliver(payments(f"p{at}"), name=name)
    assert sorted(file.name for file in project.gate.run("payments", DAY).files) == names
    assert project.served() == [f"p{at}" for at in range(len(names))]


def test_nothing_lands_before_the_ready_marker(project):
    project.contract(PAYMENTS.replace('/*"', '/*", ready: DONE'))
    waiting = project.run(payments("a"))
    assert (waiting.outcome, project.events("landed")) == ("missing", [])
    assert f"until incoming/payments/{DAY}/DONE exists" in waiting.reason
    project.deliver("", name="DONE")
    assert [file.name for file in project.gate.run("payments", DAY).files] == ["payments.csv"]


@pytest.mark.parametrize(
    ("meddle", "cause"),
    [(lambda path: path.write_text(payments("a", "b")), "changed"), (lambda path: path.unlink(), "vanished")],
)
def test_a_file_that_moves_while_it_is_copied_is_not_landed(project, monkeypatch, meddle, cause):
    project.contract()
    project.deliver(payments("z"), name="second.csv")
    source, copy = project.deliver(payments("a")), durable.copy

    def meddled(path, *rest):
        if path == source:
            meddle(source)
        return copy(path, *rest)

    monkeypatch.setattr(durable, "copy", meddled)
    report = project.gate.run("payments", DAY)
    assert (report.outcome, project.events("landed")) == ("missing", [])
    assert f"payments.csv {cause} while it was being copied" in report.reason
    assert list((project.store / "restricted/payments/raw").iterdir()) == []


def test_damaged_raw_bytes_are_never_built_and_a_delivery_restores_them(project):
    project.contract()
    project.deliver(payments("a"), DAY2)
    project.gate.land("payments", DAY2)
    raw = project.store / "restricted/payments/raw"
    overwrite(next(raw.iterdir()), payments("b").encode())
    with pytest.raises(GateError, match=r"stored copy of payments.csv \(landing 1\) has changed"):
        project.gate.run("payments", DAY2)
    shutil.rmtree(raw)
    assert (project.gate.run("payments", DAY2).landing, project.served()) == (1, ["a"])
