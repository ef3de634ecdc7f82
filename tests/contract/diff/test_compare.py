from datetime import UTC, datetime
from functools import cache

import pytest

from gate_pipeline.catalog.loader import contract_from_document
from gate_pipeline.contract import model
from gate_pipeline.contract.columns import Column
from gate_pipeline.contract.diff import settings
from gate_pipeline.contract.diff.compare import compare
from gate_pipeline.contract.yaml_document import parse_document

NOW = datetime(2024, 6, 1, tzinfo=UTC)
BASE = """
name: payments
owner: {team: eng}
consumers: [{name: board, team: finance}]
source: {path: "in/{partition}/*", ready: "in/{partition}/_DONE"}
partition: {grain: daily, start: 2024-03-01, column: day, late_days: 1}
max_quarantined: 1%
freshness: {sla_hours: 3, available_by: "09:00", target: 99%}
volume: {min_rows: 5, max_deviation: 20%}
privacy: {severity: block}
breaking_change_policy: {notice_days: 30}
schema:
  - {name: id, type: string, required: true, unique: true, pattern: 'P.+'}
  - {name: n, type: integer, minimum: 9, tolerance: 2}
  - {name: state, type: string, enum: [a, b]}
  - {name: day, type: date}
  - {name: email, type: string, classification: personal}
  - {name: note, type: string, max_length: 9, severity: quarantine}
  - {name: tags, type: list, items: {type: string, required: true}}
rules:
  - {id: firm, assert: n > 0, where: "state = 'a'"}
  - {id: soft, assert: n < 99, severity: warn}
  - {id: soon, assert: n < 50, warn_until: 2024-07-01}
  - {id: past, assert: n < 70, warn_until: 2024-05-01}
  - {id: total, metric: SELECT sum(n) AS s FROM batch, maximum: 100}
"""
COLUMNS, RULES, TOP = "schema:\n", "rules:\n", "name: payments\n"


@cache
def load(text):
    return contract_from_document(parse_document(text, "c.yaml"))


def edit(old, new):
    assert old in BASE
    return compare(load(BASE), load(BASE.replace(old, new, 1)), NOW)


def column(text):
    return COLUMNS, f"{COLUMNS}  - {text}\n"


def rule(text):
    return RULES, f"{RULES}  - {text}\n"


def top(text):
    return TOP, f"{TOP}{text}\n"


NEEDS_APPROVAL = {
    "loosening": [
        ("id: firm,", "id: firm, severity: warn,"),
        ("id: firm,", "id: firm, severity: waivable,"),
        ("id: firm,", "id: firm, severity: quarantine,"),
        ("id: firm,", "id: firm, warn_until: 2024-06-01,"),
        ("id: firm,", "id: firm, tolerance: 1,"),
        ("id: firm, assert: n > 0", "id: other, assert: n > -5"),
        ("id: firm,", "id: other, severity: warn,"),
        ("state = 'a'", "state = 'a' AND n > 5"),
        ("state = 'a'", "state = 'A'"),
        ("n > 0", "n > 0 OR TRUE"),
        ("  - {id: soft, assert: n < 99, severity: warn}\n", ""),
        ("2024-07-01", "2024-07-02"),
        ("2024-05-01", "2024-08-01"),
        ("sum(n)", "min(n)"),
        ("maximum: 100", "maximum: 1e3"),
        ("maximum: 100", "minimum: 100"),
        ("maximum: 100", "maximum: SELECT 100"),
        ("minimum: 9", "minimum: 8"),
        ("minimum: 9", "minimum: 10, warn_until: 2024-07-01"),
        ("tolerance: 2", "tolerance: 10"),
        ("tolerance: 2", "tolerance: 1%"),
        ("[a, b]", "[a, c]"),
        ("P.+", "P.*"),
        ("unique: true", "unique: partition"),
        ("max_length: 9", "max_length: 10"),
        ("classification: personal", "classification: internal"),
        (", classification: personal", ""),
        ("name: note,", "name: note, classification: personal,"),
        ("name: n,", "name: n, round: true,"),
        ("name: n,", "name: n, coerce: true,"),
        ("name: n,", "name: n, aliases: [cents],"),
        ("items: {", "items: {coerce: true, "),
        ("type: date", "type: date, format: '%d/%m/%Y'"),
        ("late_days: 1", "late_days: 2"),
        ("late_days: 1", "late_days: 1, days: [mon]"),
        (", column: day, late_days: 1", ""),
        top("extra_columns: ignore"),
        ("in/{partition}/*", "in/{partition}/good*"),
        ("_DONE", "_STARTED"),
        ("source: {", "source: {control: 'in/{partition}/bad.csv', "),
        ("source: {", "source: {limits: {columns: 10001}, "),
        ("start: 2024-03-01", "start: 2024-02-01"),
        ("max_quarantined: 1%", "max_quarantined: 2%"),
        ("sla_hours: 3", "sla_hours: 30"),
        ("sla_hours: 3", "sla_hours: 3, measured_by: day"),
        ("09:00", "10:00"),
        ("99%", "90%"),
        ("min_rows: 5", "min_rows: 0"),
        ("20%", "21%"),
        ("20%", "20%, baseline: 1"),
        ("20%", "20%, max_shrink: 60%"),
        ("{severity: block}", "{severity: ignore}"),
        ("{severity: block}", "{severity: block, except: [note]}"),
        ("notice_days: 30", "notice_days: 1"),
        ("source: {", "source: {null_values: [bad], "),
        ("source: {", "source: {decimal: ',', "),
        (', ready: "in/{partition}/_DONE"', ""),
        top("timezone: Asia/Tokyo"),
        column("{name: ingested_at, type: timestamp}"),
    ],
    "breaking": [
        ("  - {name: email, type: string, classification: personal}\n", ""),
        ("type: integer", "type: number"),
        ("name: email", "name: Email"),
        ("email, type: string", "email, type: uuid"),
        ("items: {type: string", "items: {type: integer"),
        ("required: true, unique", "unique"),
        ("string, required: true}", "string}"),
        ("late_days: 1", "late_days: 1, serve: latest"),
    ],
    "tightening": [
        ("minimum: 9", "minimum: 10"),
        ("[a, b]", "[a]"),
        ("severity: warn", "severity: block"),
        (", warn_until: 2024-07-01", ""),
        (", where: \"state = 'a'\"", ""),
        ("n > 0", "n > 0 AND n < 5"),
        ("type: date", "type: date, required: true, severity: warn"),
        column("{name: more, type: string, required: true}"),
        column("{name: more, type: date, severity: quarantine}"),
        rule("{id: new, assert: n > 1}"),
        rule("{id: new, assert: n > 1, warn_until: 2024-05-31}"),
        rule("{id: new, unsupported: a custom check, severity: warn}"),
    ],
}
FREE = {
    "additive": [
        column("{name: more, type: date, minimum: 2020-01-01}"),
        column("{name: more, type: string, enum: [a, b]}"),
    ],
    "tightening": [
        rule("{id: new, assert: n > 1, severity: warn}"),
        rule("{id: new, assert: n > 1, warn_until: 2024-06-01}"),
        rule("{id: new, prose: Be right.}"),
        ("severity: warn", "warn_until: 2024-07-01"),
        ("n < 99", "n < 99 AND n > 3"),
        ("2024-07-01", "2024-06-15"),
        ("type: date", "type: date, minimum: 2020-01-01, severity: warn"),
    ],
    "neutral": [
        ("team: eng", "team: other"),
        ("[{name: board, team: finance}]", "[]"),
        ("source: {", "source: {limits: {columns: 50}, "),
        ("start: 2024-03-01", "start: 2024-04-01, end: 2025-01-01, except: [2024-12-25]"),
        top("samples: 50"),
        ("id: firm,", "id: renamed,"),
        ("name: n,", "name: n, deprecated: true,"),
        ("notice_days: 30", "notice_days: 60"),
        ("09:00", "08:00"),
        top("schedule: '@daily'\nsamples: 0\nversion: 2\nstatus: draft"),
    ],
}
NOTHING = [
    (", warn_until: 2024-05-01", ""),
    ("id: firm,", "id: firm, description: Why., severity: block,"),
    ("n > 0", "(n>0) /* always */"),
    ("SELECT sum(n) AS s FROM", "select  sum( n ) as s from"),
    ("[a, b]", "[b, a]"),
    ("minimum: 9", "minimum: 9.0"),
    ("type: integer", "type: long"),
    top("description: Payments. # and a comment"),
]


def flat(cases):
    return [(kind, *case) for kind, each in cases.items() for case in each]


@pytest.mark.parametrize(("kind", "old", "new"), flat(NEEDS_APPROVAL))
def test_an_edit_that_needs_approval(kind, old, new):
    found = edit(old, new)
    assert (found.needs_approval, found.to_approve[0].kind) == (True, kind)
    assert found.needs_version == (kind == "breaking")
    assert [each.name for each in found.consumers] == ["board"] * (kind != "tightening")


@pytest.mark.parametrize(("kind", "old", "new"), flat(FREE))
def test_an_edit_that_flows_through(kind, old, new):
    found = edit(old, new)
    assert (found.needs_approval, {each.kind for each in found.changes}) == (False, {kind})


@pytest.mark.parametrize(("old", "new"), NOTHING)
def test_an_edit_that_changes_nothing(old, new):
    assert edit(old, new).changes == ()


def test_a_key_that_the_comparison_does_not_know_needs_approval(monkeypatch):
    monkeypatch.delitem(settings._KEYS, (model.Contract, "samples"))
    monkeypatch.delitem(settings._KEYS, (Column, "deprecated"))
    assert list(map(str, edit(*top("samples: 3")).to_approve)) == ["samples: not set → 3, which cannot be judged"]
    assert edit(*column("{name: more, type: string, deprecated: true}")).needs_approval


def test_a_new_column_that_a_query_already_names_needs_approval():
    text = BASE + "  - {id: few, violations: SELECT * FROM (SELECT count(*) AS c FROM batch) WHERE c > 9}\n"
    old, new = (
        contract_from_document(parse_document(each, "c.yaml"))
        for each in (text, text.replace(*column("{name: c, type: string}")))
    )
    assert [each.subject for each in compare(old, new, NOW).to_approve] == ["few"]
