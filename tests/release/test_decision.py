"""The decision is a pure function, so one real audit serves for each way in which evidence or a waiver is unfit."""

from dataclasses import replace
from datetime import timedelta

import pytest

from gate_pipeline import operations
from gate_pipeline.release.decision import decide, is_current
from gate_pipeline.steps.decision_log import read_state
from gate_pipeline.store import attempts
from tests.support.contracts import candidate, with_columns
from tests.support.project import DAY, Project

RULE = "country.enum"
CONTRACT = with_columns("{name: country, type: string, enum: [US], severity: waivable}")


class Case:
    """A generation that fails one rule, and has a waiver for it."""

    def __init__(self, project):
        gate, self.now = project.gate, project.now
        project.contract(CONTRACT)
        generation = candidate(project, "id,amount,country\na,1,SE\n")
        self.contract, self.built = generation.contract, generation.event
        self.evidence = attempts.read_evidence(gate.store, "payments", gate.audit(generation).attempt)
        [self.waiver] = operations.waive(gate, "payments", DAY, rule=RULE, owner="a", reason="b", expires="2024-06-02")
        self.state = read_state(gate.store, generation)

    def measured(self, rule, **changes):
        """The evidence, with another measurement of one rule."""
        changed = (each.model_copy(update=changes) if each.id == rule else each for each in self.evidence.measurements)
        return self.evidence.model_copy(update={"measurements": tuple(changed)})

    def outcome(self, evidence=None, state=None, now=None):
        given = (evidence or self.evidence, state or self.state, now or self.now)
        return decide(self.contract, self.built, *given).outcome

    def is_current(self, evidence):
        return is_current(evidence, self.contract, self.built, {}, {}, self.state, self.now)


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    case = Case(Project(tmp_path_factory.mktemp("decision")))
    assert (case.outcome(), case.is_current(case.evidence)) == ("published", True)
    return case


def test_promise_4_evidence_counts_only_for_the_bytes_that_it_saw(case):
    of_other_bytes = case.evidence.model_copy(update={"digests": dict.fromkeys(case.built.digests, "0" * 64)})
    assert (case.outcome(of_other_bytes), case.is_current(of_other_bytes)) == ("blocked", False)


def test_promise_4_evidence_for_a_rollback_is_no_evidence_for_a_run(case):
    for_rollback = case.evidence.model_copy(update={"rollback": True})
    assert (case.outcome(for_rollback), case.is_current(for_rollback)) == ("blocked", False)


def test_promise_4_evidence_goes_stale_when_it_would_replace_other_rows(case):
    assert not case.is_current(case.evidence.model_copy(update={"replaces": "0123456789abcdef"}))


def test_promise_5_a_pass_under_another_definition_of_the_rule_is_no_result(case):
    outdated = case.measured("id.unique", fingerprint="0" * 16)
    assert (case.outcome(outdated), case.is_current(outdated)) == ("blocked", False)


def test_promise_5_a_waiver_ends_at_the_instant_of_its_expiry(case):
    moments = (case.waiver.expires - timedelta(microseconds=1), case.waiver.expires)
    assert [case.outcome(now=moment) for moment in moments] == ["published", "blocked"]


def test_promise_5_no_waiver_covers_an_error(case):
    assert case.outcome(case.measured(RULE, status="errored")) == "blocked"


def test_promise_10_a_waiver_covers_its_rule_only_as_it_was_and_while_it_is_waivable(case):
    for_another_definition = case.waiver.model_copy(update={"fingerprint": "0" * 16})
    assert case.outcome(state=replace(case.state, waivers=[for_another_definition])) == "blocked"
    assert case.outcome(case.measured(RULE, severity="block")) == "blocked"
