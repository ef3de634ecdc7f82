"""A tick ends in time whatever the source does, and the next one goes on from there."""

import threading

from gate_pipeline.orchestration import delivery_sensor, timed_search
from gate_pipeline.sources.drop_folder import DropSource
from tests.support.deployment import CUSTOMERS, Daemon
from tests.support.project import DAY, DAY2, DAY3, payments


def test_ticks_with_no_time_still_ask_for_each_partition_of_each_dataset_once(project, deployment, monkeypatch):
    project.contract()
    project.contract(CUSTOMERS, name="customers")
    project.deliver("id\na\n", None, "customers")
    for day in (DAY, DAY2, DAY3):
        project.deliver(payments(day), day)
    monkeypatch.setattr(delivery_sensor, "_TICK_SECONDS", -1)
    daemon = Daemon(deployment, monkeypatch)
    daemon.ahead = 60
    ticks = [[request.partition_key for request in daemon.tick(after=1)] for _ in range(30)]
    assert [keys for keys in ticks if keys] == [[None], [DAY], [DAY2], [DAY3]]
    assert "Time ran out" in daemon.skipped


def test_a_source_that_hangs_ends_the_tick_and_holds_one_thread(project, deployment, monkeypatch):
    project.contract()
    project.deliver(payments("a"))
    daemon, answers, calls = Daemon(deployment, monkeypatch), threading.Event(), []
    with monkeypatch.context() as patch:
        patch.setattr(delivery_sensor, "_TICK_SECONDS", 0)
        patch.setattr(timed_search, "_GRACE_SECONDS", 0.05)
        patch.setattr(DropSource, "search", lambda *_: calls.append(1) or (answers.wait() and ()))
        assert daemon.tick() == daemon.tick() == []
        assert "has not answered in time" in daemon.skipped
        answers.set()
        for search in timed_search._searches.values():
            search.result()
    assert (len(calls), daemon.work()) == (1, [("payments_gate", DAY)])
