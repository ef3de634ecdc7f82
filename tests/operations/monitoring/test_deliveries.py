"""Status, lateness, alerts, metrics and the page are true of each delivery of a feed."""

import time

import pytest

from gate_pipeline import operations
from gate_pipeline.alerts.send import send_alerts
from gate_pipeline.files import stamps
from gate_pipeline.operations.monitoring.figures import figures
from gate_pipeline.reports.metrics import prometheus_text
from gate_pipeline.reports.page import page_html
from gate_pipeline.sources import arrivals
from tests.support import changes
from tests.support.feeds import DAILY_EVENTS, EVENTS, UNPARTITIONED_EVENTS, drop, events
from tests.support.pending import pending_runs
from tests.support.project import DAY, DAY2, DAY3
from tests.support.sites import SIGNED


def run(project, name, *rows, amount=1):
    drop(project, name, events(*rows, amount=amount))
    return project.gate.run("events", delivery=name)


def status(project, dataset="events"):
    return operations.status(project.gate, dataset)[0]


def test_a_later_good_delivery_ends_no_refusal_and_its_correction_does(project, others):
    project.contract(EVENTS, name="events")
    run(project, "1.csv", "a1", "b2", amount=-1)
    send_alerts(project.gate)
    run(project, "2.csv", "c1", "d2", "e2")
    run(project, "3.csv", "f2")
    assert send_alerts(project.gate) == []
    text = project.cli("status", "events").out
    assert f"4 rows in 2 partitions, the newest {DAY2}, from 2 deliveries" in text
    assert f"BLOCKED  1.csv ({DAY}, {DAY2})" in text and "serving nothing of this delivery" in text
    assert "gate show events --delivery 1.csv" in text
    found = figures(project.gate)
    assert [(day.day, day.verdict.state, day.accepted_rows) for day in found.datasets[0].days] == [
        (DAY, "blocked", 1),
        (DAY2, "blocked", 3),
    ]
    for name, value in {"blocked_partitions": 2, "blocked_deliveries": 1, "served_deliveries": 2}.items():
        assert f'gate_{name}{{dataset="events",producer="web"}} {value}\n' in prometheus_text(found)
    run(project, "1.csv", "a1", "b2")
    send_alerts(project.gate)
    assert others.titles == ["events 1.csv BLOCKED", "RECOVERED: events 1.csv no longer blocked"]
    assert "gate ack events --delivery 1.csv" in others.messages[0]


def test_a_deliverys_name_is_masked_and_stays_text_wherever_it_is_shown(project, others):
    project.contract(EVENTS, name="events")
    run(project, "ana@example.com <b> @channel.csv", "a1", amount=-1)
    run(project, "bob@example.com 2.csv", "b1")
    operations.rollback(project.gate, "events", delivery="bob@example.com 2.csv", withdraw=True, **SIGNED)
    send_alerts(project.gate)
    page = page_html(project.gate, figures(project.gate))
    printed = [project.cli("status", *options).out for options in ([], ["--format", "json"])]
    for text in (page, figures(project.gate).model_dump_json(), *printed, *others.messages):
        assert "channel" in text and "example.com" not in text and "delivery:ana" not in text
    assert "<b> @" not in page and "@channel" not in others.messages[0]


def test_a_day_is_late_until_any_delivery_has_rows_of_it(project):
    project.now = project.now.replace(month=3, day=4)
    project.contract(EVENTS, 'freshness: {available_by: "09:00"}', name="events")
    run(project, "1.csv", "a1", "b3")
    run(project, "2.csv", "c2", amount=-1)
    assert [each.partition for each in status(project).timeliness.breaches] == [DAY2]
    operations.rollback(project.gate, "events", delivery="1.csv", withdraw=True, **SIGNED)
    assert [each.partition for each in status(project).timeliness.breaches] == [DAY, DAY2, DAY3]


def test_a_feed_without_partitions_is_as_young_as_its_newest_served_delivery(project):
    project.contract(changes.ACCOUNTS, "freshness: {sla_hours: 2}", name="accounts")
    changes.merge(project, "2.csv", "u,1,1,ann")
    project.wait(hours=3)
    assert status(project, "accounts").timeliness.breaches
    changes.merge(project, "1.csv", "u,2,2,bob")
    assert not status(project, "accounts").timeliness.breaches
    changes.withdraw(project, "1.csv")
    assert status(project, "accounts").timeliness.breaches


def test_held_deliveries_are_listed_and_only_the_refused_one_alerts(project, others):
    project.contract(changes.ACCOUNTS, name="accounts")
    for number, credit in enumerate((1, -1, 1, 1), 1):
        changes.merge(project, f"{number}.csv", f"u,{number},{number},h{number},{credit}")
    send_alerts(project.gate)
    assert others.titles == ["accounts 2.csv BLOCKED"] and "2 later deliveries held" in others.messages[0]
    text = project.cli("status", "accounts").out
    assert "1 row, from 1 delivery" in text and "HELD     2 deliveries, behind a refused delivery: 3.csv, 4.csv" in text
    assert "gate show accounts --delivery 2.csv" in text


@pytest.mark.parametrize(
    ("contract", "folder"),
    [(EVENTS, ""), (UNPARTITIONED_EVENTS.replace("/*.csv", ""), "x/"), (DAILY_EVENTS, f"{DAY}/")],
    ids=["flat", "folder", "daily"],
)
def test_only_files_that_have_not_landed_get_a_closer_look(site, monkeypatch, contract, folder):
    monkeypatch.setattr(stamps, "_QUIET_NS", -(10**9))
    site.contract(contract, name="events")
    site.deliver(events("a1"), None, "events", f"{folder}1.csv")
    site.gate.run("events")
    site.deliver(events("b1"), None, "events", f"{folder}2.csv")
    site.deliver("half", None, "events", f"{folder}3.csv.part")
    found = arrivals.search(site.gate.store, site.gate.contract("events"))
    assert [each.found.name for each in found if each.found] == [f"{folder}2.csv"]


def test_a_folder_is_one_delivery_once_it_is_marked(project):
    project.contract(EVENTS.replace('/*.csv"', '/*/*.csv", ready: DONE'), name="events")

    def pending():
        return [
            each.partition
            for each in pending_runs(project.gate.store, project.gate.contract("events"), 30, time.time())
        ]

    for name in ("a/1.csv", "a/2.csv", "b/3.csv"):
        drop(project, name, events(f"{name}1"))
    assert pending() == []
    drop(project, "a/DONE", "")
    assert pending() == ["delivery:a"]
    project.gate.run("events")
    assert pending() == []


def test_a_delivery_whose_run_died_is_taken_up_again_however_busy_the_feed_is(project):
    project.contract(EVENTS, name="events")
    drop(project, "1.csv", events("a1"))
    project.gate.land("events", delivery="1.csv")
    project.wait(minutes=10)
    run(project, "2.csv", "b1")
    pending = pending_runs(project.gate.store, project.gate.contract("events"), 1, time.time() + 9)
    assert [(each.partition, each.kind) for each in pending] == [("delivery:1.csv", "unfinished")]
