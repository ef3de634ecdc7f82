"""A waiver covers one rule, as then defined, on one generation, for a time."""

from datetime import UTC, datetime, timedelta

import pytest

from gate_pipeline import operations
from gate_pipeline.errors import UsageError
from tests.support.contract_edits import approved
from tests.support.contracts import COUNTRY, candidate, outcomes, with_columns
from tests.support.project import DAY, DAY2, DAY3


def rows(**countries):
    return "id,amount,country\n" + "".join(f"{id},1,{country}\n" for id, country in countries.items())


def waive(project, partition=DAY, **given):
    defaults = {"rule": "country.enum", "owner": "ana", "reason": "launch", "expires": project.now + timedelta(hours=1)}
    return operations.waive(project.gate, "payments", partition, **defaults | given)


def states(project):
    return [(each.state, each.served) for each in operations.status(project.gate)[0].waivers]


def test_a_waiver_does_nothing_for_another_delivery_partition_or_rule(project):
    project.contract(with_columns(COUNTRY))
    assert "gate waive payments" in project.run(rows(a="SE")).next_step
    waive(project)
    assert project.run(rows(a="SE"), DAY2).outcome == "blocked"
    assert outcomes([project.run(rows(a="SE", b="US")), project.run(rows(a="SE"))]) == ["blocked"] * 2
    waive(project)
    project.contract(with_columns(COUNTRY.replace("GB", "NO")))
    assert project.gate.run("payments", DAY).outcome == "blocked"
    project.contract(with_columns(COUNTRY), "rules: [{id: unrelated, assert: amount > 0}]")
    assert project.gate.run("payments", DAY).outcome == "published"


def test_promise_5_an_expired_waiver_blocks_at_the_moment_of_publishing(project):
    project.contract(with_columns(COUNTRY))
    gate, generation = project.gate, candidate(project, rows(a="SE"))
    gate.audit(generation)
    [waiver] = waive(project)
    project.wait(minutes=59, seconds=59)
    assert gate.audit(generation).outcome == "passed"
    project.wait(seconds=2)
    report = gate.publish(generation)
    assert (report.outcome, project.served()) == ("blocked", [])
    assert f"waiver {waiver.id} has expired" in report.rule("country.enum").message


def test_a_narrowed_waiver_covers_only_its_rows(project):
    project.contract(with_columns(COUNTRY))
    project.run(rows(a="SE", b="SE", c="XX", d="US"))
    waive(project, where="country = 'SE' OR id = 'd'")
    waive(project, where="id = 'a' OR NULL")
    assert "1 not covered" in project.gate.run("payments", DAY).rule("country.enum").message
    [last] = waive(project, where="id = 'c'")
    operations.revoke(project.gate, last.id)
    assert project.gate.run("payments", DAY).outcome == "blocked"
    waive(project, where="country = 'XX'")
    report = project.gate.run("payments", DAY)
    assert (report.outcome, report.rule("country.enum").failed_rows) == ("published", 3)
    assert operations.replay(project.gate, "payments", report.attempt).same


def test_status_flags_what_is_served_under_an_ended_waiver_until_that_is_put_right(project):
    project.contract(with_columns(COUNTRY))
    project.run(rows(a="SE"))
    waive(project)
    assert states(project) == [("active", False)]
    project.gate.run("payments", DAY)
    assert states(project) == [("active", True)]
    project.wait(hours=2)
    assert project.gate.run("payments", DAY).outcome == "unchanged"
    assert states(project) == [("expired", True)]
    assert "is served under a waiver that expired 2024-06-01 13:00 UTC" in project.cli("status").out
    assert outcomes(operations.audit_served(project.gate, "payments")) == ["blocked"]

    project.wait(minutes=1)
    [renewed] = waive(project)
    assert project.gate.run("payments", DAY).outcome == "unchanged"
    assert states(project) == [("active", True)]
    assert operations.status(project.gate)[0].failing == ()
    assert operations.revoke(project.gate, renewed.id) == operations.revoke(project.gate, renewed.id)
    assert (states(project), project.served()) == ([("revoked", True)], ["a"])

    approved(project, with_columns(COUNTRY.replace("GB", "SE")))
    project.gate.run("payments", DAY)
    assert (states(project), len(project.events("released"))) == ([], 1)


def test_a_range_gets_one_waiver_for_each_day_that_the_rule_blocks(project):
    project.contract(with_columns(COUNTRY), "timezone: Asia/Tokyo")
    for day, content in ((DAY, rows(a="SE")), (DAY2, rows(b="US")), (DAY3, rows(c="SE"))):
        project.run(content, day)
    granted = waive(project, None, first=DAY, last=DAY3, expires="2024-06-01")
    assert [(w.partition, w.expires) for w in granted] == [
        (d, datetime(2024, 6, 1, 15, tzinfo=UTC)) for d in (DAY, DAY3)
    ]
    assert outcomes(operations.backfill(project.gate, "payments", quarantined=True)) == ["published"] * 2


def test_a_waiver_that_could_do_nothing_is_refused_with_the_reason(project):
    project.contract(with_columns(COUNTRY))
    other = project.run(rows(b="SE"), DAY2).generation
    project.run(rows(a="SE"))
    for given, message in (
        ({"rule": "id.unique"}, "cannot be waived"),
        ({"rule": "country.enun"}, "Did you mean 'country.enum'"),
        ({"rule": "schema.extra_columns"}, "needs no waiver"),
        ({"rule": "volume.shrink"}, "did not fail"),
        ({"rule": "volume.shrink", "where": "id = 'a'"}, "cannot be narrowed"),
        ({"where": "contry = 'SE'"}, "contry"),
        ({"where": "id IN (SELECT id FROM payments)"}, "only the row's own columns"),
        ({"where": ""}, "cannot be used"),
        ({"owner": " "}, "owner is empty"),
        ({"expires": "2024-05-31"}, "expired already"),
        ({"expires": "next week"}, "not a date or a time"),
        ({"generation": other}, "no generation"),
    ):
        with pytest.raises(UsageError, match=message):
            waive(project, **given)
    assert project.events("waived") == []
