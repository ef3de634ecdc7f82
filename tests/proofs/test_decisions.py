"""Promises 9 and 10, with each command in a process of its own."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from gate_pipeline import Gate
from gate_pipeline.steps import audit
from tests.support.observers import CONTRACT, delivery, events, shown
from tests.support.processes import CONTEXT, PATIENCE, commands, finished, started, succeed
from tests.support.project import DAY, DAY2

pytestmark = pytest.mark.proof

SIGNED = "--owner ana --reason agreed"
HOLDS = {"built": (Gate, "build"), "audited": (audit, "run_attempt")}
at_each_hold = pytest.mark.parametrize("hold", HOLDS)


def _run_line(day):
    return f"run payments --partition {day} --format json"


def _report(results):
    [ran] = results
    [report] = ran.objects
    return report


def run(project, day=DAY, ahead=None):
    return _report(finished(commands, project.root, [_run_line(day)], ahead))


def publish(project, token, day=DAY):
    project.deliver(delivery(token), day)
    assert run(project, day)["outcome"] == "published"


def rule(report, name):
    return next(each for each in report["rules"] if each["id"] == name)


def _held_run(root, hold, reached, resume):
    owner, attribute = HOLDS[hold]
    real = getattr(owner, attribute)

    def held(*arguments):
        result = real(*arguments)
        reached.set()
        assert resume.wait(PATIENCE)
        return result

    setattr(owner, attribute, held)
    return commands(root, [_run_line(DAY)])


@contextmanager
def slow_run(project, hold):
    """A run of a good delivery that stands still during the block. Afterwards the dict holds its report."""
    project.deliver(delivery("slow"))
    reached, resume, report = CONTEXT.Event(), CONTEXT.Event(), {}
    with started(_held_run, project.root, hold, reached, resume) as child:
        assert reached.wait(PATIENCE)
        yield report
        resume.set()
        report.update(_report(child.result()))
    succeed(project.root, "verify")


@at_each_hold
@pytest.mark.parametrize(("how", "state"), [("", {DAY: "a"}), ("--withdraw", {})], ids=["previous", "withdraw"])
def test_promise_9_a_slow_run_does_not_undo_a_rollback(project, hold, how, state):
    project.contract(CONTRACT)
    publish(project, "a")
    publish(project, "b")
    with slow_run(project, hold) as slow:
        succeed(project.root, f"rollback payments --partition {DAY} {how} {SIGNED}")
    assert (slow["outcome"], run(project)["outcome"]) == ("rolled_back", "rolled_back")
    shown(project.store, state)
    assert len(events(project.store, "released")) == 3
    publish(project, "mended")
    shown(project.store, {DAY: "mended"})


@at_each_hold
def test_promise_9_a_slow_run_does_not_replace_a_later_landing(project, hold):
    project.contract(CONTRACT)
    with slow_run(project, hold) as slow:
        publish(project, "later")
    assert slow["outcome"] == "superseded"
    shown(project.store, {DAY: "later"})


@at_each_hold
def test_promise_9_a_slow_run_does_not_publish_under_a_contract_that_was_replaced(project, hold):
    project.contract(CONTRACT)
    publish(project, "a")
    with slow_run(project, hold) as slow:
        project.contract(CONTRACT, "rules: [{id: prompt, assert: \"id NOT LIKE 'slow%'\"}]")
        succeed(project.root, f"approve payments {SIGNED}")
        # A refused run makes the contract active, while no served data moves under the slow run.
        project.deliver(delivery("refused", bad=True), DAY2)
        assert rule(run(project, DAY2), "prompt")["status"] == "passed"
    assert slow["outcome"] == "superseded"
    assert rule(run(project), "prompt")["status"] == "failed"
    shown(project.store, {DAY: "a"})


def test_promise_10_a_loosening_publishes_nothing_until_its_approval_is_in_the_ledger(project):
    project.contract(CONTRACT)
    publish(project, "a")
    project.deliver(delivery("b", bad=True))
    assert run(project)["outcome"] == "blocked"
    project.contract(CONTRACT.replace("minimum: 0.01", "minimum: -5"))
    report = run(project)
    assert (report["outcome"], rule(report, "contract.approved")["status"]) == ("blocked", "failed")

    succeed(project.root, f"approve payments {SIGNED}")
    project.contract(CONTRACT.replace("minimum: 0.01", "minimum: -9"))
    assert rule(run(project), "contract.approved")["status"] == "failed"
    shown(project.store, {DAY: "a"})

    project.contract(CONTRACT.replace("minimum: 0.01", "minimum: -5"))
    assert run(project)["outcome"] == "published"
    assert "b-bad" in project.served()
    [approval] = events(project.store, "approved")
    assert (approval["owner"], approval["reason"]) == ("ana", "agreed")
    assert [approval["old"], approval["new"]] == [each["contract"] for each in events(project.store, "released")]
    succeed(project.root, "verify")


def test_promise_10_a_waiver_is_in_the_ledger_expires_and_covers_one_generation(project):
    project.contract(CONTRACT.replace("card, type: string", "card, type: string, enum: [amex], severity: waivable"))
    project.deliver(delivery("a"))
    assert run(project)["outcome"] == "blocked"
    tomorrow = datetime.now(UTC).date() + timedelta(days=1)
    succeed(project.root, f"waive payments --partition {DAY} --rule card.enum {SIGNED} --expires {tomorrow}")
    assert run(project, ahead=timedelta(days=3))["outcome"] == "blocked"
    shown(project.store, None)

    waived = rule(run(project), "card.enum")
    assert (waived["status"], waived["failed_rows"]) == ("waived", 20)
    [waiver], [release] = events(project.store, "waived"), events(project.store, "released")
    assert (waiver["owner"], waiver["reason"], release["pointers"][0]["waivers"]) == ("ana", "agreed", [waiver["id"]])

    project.deliver(delivery("b"))
    assert run(project)["outcome"] == "blocked"
    shown(project.store, {DAY: "a"})
    succeed(project.root, "verify")
