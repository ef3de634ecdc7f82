"""A breach needs no failed run."""

from datetime import UTC, datetime

import pytest

from gate_pipeline import operations
from gate_pipeline.reports.status import status_text
from tests.support.contracts import CUSTOMERS, run_customers
from tests.support.project import DAY2, DAY3, PAYMENTS, payments


def timeliness(project):
    return operations.status(project.gate)[0].timeliness


def test_a_due_partition_is_late_until_served_and_counts_against_the_target(project):
    project.contract(
        PAYMENTS.replace("grain: daily", f"grain: daily, except: [{DAY3}]"),
        'timezone: Europe/Berlin\nfreshness: {available_by: "09:00", target: 99%}',
    )
    project.now = datetime(2024, 3, 2, 7, tzinfo=UTC)
    project.run(payments("a"))
    project.wait(days=1, minutes=59)
    assert (timeliness(project).breaches, timeliness(project).attainment) == ((), 1)
    project.wait(days=1, hours=2)
    project.run(payments("b", "b"), DAY2)
    assert [(b.partition, b.due) for b in timeliness(project).breaches] == [(DAY2, datetime(2024, 3, 3, 8, tzinfo=UTC))]
    refused_at = project.now
    project.wait(hours=1)
    project.run(payments("c", "c"), DAY2)
    assert operations.status(project.gate)[0].blocked[0].since == refused_at
    project.run(payments("b"), DAY2)
    found = timeliness(project)
    assert (found.breaches, found.attainment, found.below_target) == ((), 0.5, True)
    text = status_text(operations.status(project.gate)[0], project.now, everything=True)
    assert text.endswith("on time  50%, below the target of 99%")


def test_an_unpartitioned_dataset_is_late_when_it_has_grown_old(project):
    project.contract(CUSTOMERS, "freshness: {sla_hours: 6}", name="customers")
    run_customers(project, "a")
    project.wait(hours=6)
    assert timeliness(project).breaches == ()
    project.wait(hours=2)
    assert run_customers(project, "a").outcome == "unchanged"
    assert (len(timeliness(project).breaches), timeliness(project).attainment) == (1, 0.75)
    run_customers(project, "b")
    project.wait(hours=2)
    assert (timeliness(project).breaches, timeliness(project).attainment) == ((), pytest.approx(0.8))
    project.contract(CUSTOMERS, "freshness: {sla_hours: 1}\nstatus: draft", name="customers")
    assert timeliness(project) is None
