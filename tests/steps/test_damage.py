"""A stored file is lost or changed, or a builder is faulty, just before a step relies on it. Nothing is released."""

import shutil

import pytest

from gate_pipeline import GateError, operations
from gate_pipeline.builder.parquet_options import LARGE_WRITER
from gate_pipeline.intake.delivery import Delivery, Input
from gate_pipeline.intake.text_search import Phrases
from gate_pipeline.steps import build
from gate_pipeline.steps.merge import audited_table
from gate_pipeline.store import attempts, compactions, masking, raw_search
from tests.support import changes, erasure, feeds
from tests.support.contract_edits import VERSION_2, approved
from tests.support.contracts import candidate, overwrite, with_columns
from tests.support.project import DAY, DAY2, payments
from tests.support.stores import problems

CHANGED = "has changed since it was built"


def damage(project, dataset, generation):
    overwrite(project.gate.store.generations(dataset) / generation / "data/part-00000.parquet", b"damaged")


@pytest.mark.parametrize("lost", ["raw", "generations"])
def test_promise_1_nothing_is_released_whose_files_went_during_its_audit(project, monkeypatch, lost):
    project.contract()
    generation, store_evidence = candidate(project, payments("a")), attempts.store_evidence
    folder = project.store / "restricted/payments" / lost
    monkeypatch.setattr(attempts, "store_evidence", lambda *given: (store_evidence(*given), shutil.rmtree(folder)))
    with pytest.raises(GateError, match="are gone"):
        project.gate.publish(generation)
    assert project.events("released") == []


@pytest.mark.proof
def test_promise_2_an_erasure_changes_no_other_row_and_makes_no_damage_sound(project, monkeypatch):
    monkeypatch.setenv("GATE_HASH_KEY", erasure.KEY)
    erasure.contract(project, "people")
    sent, other = (project.write(f"{n}/a.csv", erasure.as_csv(erasure.rows("a", n=n))) for n in (1, 2))
    attempt = project.gate.run("people", data=sent).attempt
    [raw] = project.gate.store.raw("people").iterdir()
    overwrite(raw, other.read_bytes())
    with pytest.raises(GateError, match="has changed, so it cannot be searched"):
        erasure.erase(project)

    overwrite(raw, sent.read_bytes())
    read = raw_search.read_delivery
    monkeypatch.setattr(
        raw_search, "read_delivery", lambda contract, _: read(contract, Delivery([Input("a.csv", other)]))
    )
    with pytest.raises(GateError, match="other rows than it serves"):
        erasure.erase(project)
    assert project.served("n", "people") == [1, 1, 1]

    evidence = attempts.evidence_file(project.gate.store, "people", attempt)
    overwrite(evidence, evidence.read_bytes().replace(b'"message": "', f'"message": "{erasure.CANARY} '.encode()))
    masking.mask_records(project.gate.store, "people", Phrases([erasure.CANARY]))
    assert not erasure.holds(evidence.read_bytes())
    with pytest.raises(GateError, match="was edited"):
        attempts.read_evidence(project.gate.store, "people", attempt)


def test_promise_2_a_compaction_that_leaves_out_a_delivery_is_not_served(project, monkeypatch):
    project.contract(feeds.UNPARTITIONED_EVENTS, name="events")
    for name in ("a1", "b1"):
        feeds.drop(project, f"{name}.csv", feeds.events(name))
    operations.backfill(project.gate, "events")
    join = compactions.join_files
    monkeypatch.setattr(compactions, "join_files", lambda readers, *rest: join(readers[1:], *rest))
    with pytest.raises(GateError, match="but 2 were audited"):
        operations.compact(project.gate, "events")
    assert project.events("compacted", "events") == []


@pytest.mark.proof
def test_promise_3_a_merge_relies_on_no_changed_table_or_delivery(project):
    project.contract(changes.ACCOUNTS, name="accounts")
    gate = project.gate
    changes.deliver(project, "a.csv", "u,1,1,ann")
    generation = gate.build(gate.land("accounts", delivery="a.csv"))
    evidence = attempts.read_evidence(gate.store, "accounts", gate.audit(generation).attempt)
    of_other_bytes = evidence.model_copy(update={"merge": evidence.merge.model_copy(update={"digests": {}})})
    assert audited_table(gate.store, generation.contract, of_other_bytes) is None

    damage(project, "accounts", evidence.merge.table)
    with pytest.raises(GateError, match=CHANGED):
        gate.publish(generation)
    attempts.evidence_file(gate.store, "accounts", evidence.attempt).unlink()  # So that it is audited again.
    with pytest.raises(GateError, match=CHANGED):
        gate.publish(generation)
    assert project.events("released", "accounts") == []

    shutil.rmtree(gate.store.generations("accounts") / evidence.merge.table)
    assert gate.publish(generation).outcome == "published"
    second = changes.merge(project, "b.csv", "u,2,2,bob")
    damage(project, "accounts", second.generation)
    with pytest.raises(GateError, match=CHANGED):
        changes.withdraw(project, "a.csv")


def test_promise_3_a_partition_that_was_rebuilt_and_then_changed_is_not_released(project):
    project.contract(with_columns("{name: n, type: string}"))
    project.run("id,amount,n\na,1,1\n")
    approved(project, with_columns("{name: n, type: integer}"), VERSION_2)
    generation = candidate(project, "id,amount,n\nb,1,2\n", DAY2)
    project.gate.audit(generation)
    rebuilt = project.events("built")[-1]
    assert rebuilt.partition == DAY
    damage(project, "payments", rebuilt.generation)
    with pytest.raises(GateError, match=CHANGED):
        project.gate.publish(generation)


def test_promise_3_a_served_generation_that_was_lost_comes_back_only_with_the_audited_bytes(project, monkeypatch):
    project.contract()
    gate = project.gate
    served = candidate(project, payments("a", "b"))
    gate.publish(served)
    shutil.rmtree(served.folder)
    real = build.build_landing
    with monkeypatch.context() as patch, pytest.raises(GateError, match="other bytes than were audited"):
        patch.setattr(build, "build_landing", lambda *given, screen: real(*given[:-1], LARGE_WRITER))
        gate.build(served.landing)
    monkeypatch.setattr(build, "LARGE_BYTES", 0)  # As if a later version chose another encoding.
    assert (gate.build(served.landing).event.digests, problems(project)) == (served.event.digests, [])
