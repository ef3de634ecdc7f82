import csv
import io
import json

import pyarrow as pa
import pytest

from gate_pipeline import check
from tests.support.project import DAY, failed
from tests.support.rule_cases import HEAD, failures, json_lines, lines, statuses

# A column's keys, the constraint under test, a value that just passes, and one that just fails.
CONSTRAINTS = [
    ("type: integer", "type", 1, 1.5),
    ("type: string, pattern: 'P\\d|Q'", "pattern", "P1", "P12"),
    ("type: string, pattern: 'P\\d$'", "pattern", "P1", "P1\n"),
    ('type: string, enum: [NO, "it\'s"]', "enum", "it's", "no"),
    ("type: integer, enum: [1, 2]", "enum", 2, 3),
    ("type: boolean, enum: [true]", "enum", True, False),
    ("type: integer, minimum: 0", "minimum", 0, -1),
    ("type: integer, maximum: 0", "maximum", 0, 1),
    ("type: integer, maximum: 9007199254740992", "maximum", 2**53, 2**53 + 1),
    ("type: integer, minimum: 0.5", "minimum", 1, 0),
    ("type: number, maximum: 0.1", "maximum", 0.1, 0.10000000000000002),
    ("type: 'decimal(38,2)', minimum: 0.005", "minimum", "9" * 36, "0.00"),
    ("type: 'decimal(38,2)', maximum: 0.015", "maximum", "0.01", "9" * 36),
    ("type: 'decimal(38,30)', maximum: 1e12, minimum: 0", "minimum", "1", "-1"),
    ("type: 'decimal(12,2)', enum: [1.5]", "enum", "1.50", "1.51"),
    ("type: date, minimum: 2024-01-01", "minimum", "2024-01-01", "2023-12-31"),
    ("type: timestamp, maximum: 2024-01-01", "maximum", "2023-12-31T23:00:00Z", "2023-12-31T23:00:01Z"),
    ("type: timestamp_local, minimum: 2024-01-01", "minimum", "2024-01-01 00:00:00", "2023-12-31 23:59:59"),
    ("type: time, maximum: '17:00'", "maximum", "17:00", "17:00:00.5"),
    ("type: string, max_length: 2", "max_length", "æø", "abc"),
    ("type: string, min_length: 2", "min_length", "ab", "æ"),
    ("type: object, required_keys: [a]", "required_keys", {"a": 1}, {"b": {"a": 1}}),
    ("type: list, items: integer, max_length: 0", "max_length", [], [1]),
    ("type: list, items: {type: integer, minimum: 0}", "items.minimum", [0, None], [1, -1, -2]),
    ("type: list, items: {type: integer, required: true}", "items.required", [], [1, None]),
    ("type: struct, fields: [{name: a b, type: string, required: true}]", "a b.required", {"a b": "x"}, {}),
    ("type: map, keys: {type: string, enum: [a]}, values: int", "keys.enum", {"a": 1}, {"a": 1, "b": 1}),
    ("type: map, keys: string, values: {type: int, maximum: 1}", "values.maximum", {"a": 1}, {"a": 2}),
    ("type: map, keys: string, values: int, min_length: 1", "min_length", {"a": 1}, {}),
    (
        "type: list, items: {type: struct, fields: [{name: t, type: list, items: {type: string, pattern: a}}]}",
        "items.t.items.pattern",
        [{"t": ["a"]}, None, {"t": None}],
        [{"t": ["a"]}, {"t": ["b"]}],
    ),
]


@pytest.mark.parametrize("severity", ["block", "quarantine"])
def test_each_constraint_passes_fails_and_ignores_null(project, severity):
    columns = "".join(f"- {{name: c{n}, severity: {severity}, {c[0]}}}\n" for n, c in enumerate(CONSTRAINTS))
    project.contract(HEAD, "timezone: Europe/Oslo\nvolume: {min_rows: 0}\nschema:", columns)
    good, bad = ({f"c{n}": case[at] for n, case in enumerate(CONSTRAINTS)} for at in (2, 3))
    ids = [f"c{n}.{case[1]}" for n, case in enumerate(CONSTRAINTS)]

    report = project.check(json_lines(good, dict.fromkeys(good), bad), name="a.jsonl")
    assert [rule.message for rule in report.rules if rule.status == "errored"] == []
    assert {each: lines(report, each) for each in ids} == {each: [3] for each in ids}
    assert set(failed(report)) - {"quarantine.limit"} == set(ids)
    assert report.rows.quarantined == (severity == "quarantine")

    empty = project.check(",".join(good) + "\n")
    assert (empty.outcome, set(statuses(empty, *ids))) == ("passed", {"passed"})


def test_an_assert_fails_on_null_and_where_narrows_it(project):
    project.contract(
        HEAD,
        """
        schema: [{name: kind, type: string, required: true}, {name: v, type: string}]
        rules:
          - {id: positive, assert: CAST(v AS INTEGER) > 0, where: kind = 'n'}
          - id: remark
            assert: |
              kind <> 'x' -- a closing remark
        """,
    )
    report = project.check("kind,v\nn,1\nn,0\nn,\nt,text\n,-1\n")
    found = report.rule("positive")
    assert (found.tested_rows, found.failed_rows, found.null_rows) == (3, 2, 1)
    assert found.message == "2 rows where it is not true (1 because it is null)"
    assert failures(report) == {"positive": 2, "remark": 1, "kind.required": 1}


def test_one_bad_value_hides_nothing_else(project):
    project.contract(
        HEAD,
        """
        schema:
          - {name: id, type: string, unique: true, pattern: 'P\\d', max_length: 2}
          - {name: n, type: integer, required: true, minimum: 0}
        rules:
          - {id: small, assert: n < 5}
          - {id: broken, assert: CAST(id AS INTEGER) > 0, severity: warn}
          - {id: rows, metric: SELECT count(*) FROM batch, equals: 3}
          - {id: total, metric: SELECT sum(n) FROM batch, minimum: -9}
        """,
    )
    report = project.check("id,n\nbad,oops\nbad,-1\nP1,7\n")
    assert failures(report) == {
        **{"id.unique": 2, "id.pattern": 2, "id.max_length": 2},
        **{"n.type": 1, "n.minimum": 1, "small": 1},
    }
    assert report.rule("n.type").samples[0].values == {"n": "oops"}
    assert statuses(report, "n.required", "rows", "total", "broken") == ["passed", "passed", "errored", "errored"]
    assert (report.rule("total").cause, report.rule("broken").blocking) == ("n.type", True)


def test_three_bad_rows_in_two_million_are_not_rounded_away(project):
    path = project.contract(
        HEAD,
        """
        schema: [{name: n, type: integer}]
        rules:
          - {id: over, assert: n = 0, tolerance: 0.0001%}
          - {id: at, assert: n = 0, tolerance: 0.00015%}
          - {id: two, assert: n = 0, tolerance: 2}
          - {id: three, assert: n = 0, tolerance: 3}
        """,
    )
    report = check(pa.table({"n": pa.concat_arrays([pa.repeat(0, 1_999_997), pa.repeat(1, 3)])}), path)
    assert statuses(report, "over", "at", "two", "three") == ["failed", "passed", "failed", "passed"]
    assert "0.00015% of 2,000,000" in report.rule("over").message
    assert (report.rule("at").failed_rows, lines(report, "at")) == (3, [1_999_998, 1_999_999, 2_000_000])


ODD = ["c1", "c0", "filename", "file_row_number", "file_index", 'say "hi"', "it's", "a b", "a.b", "batch", "id", "k"]
ODD += ["select", "größe", "name", "position", "text", "line", "f0", "k0", "elsewhere", "rowid", "{x}", "%s", "*"]


def test_a_column_may_have_any_name(project):
    keys = {"type": "integer", "unique": True, "minimum": 0, "severity": {"minimum": "quarantine"}}
    schema = json.dumps([{"name": name, **keys} for name in ODD], ensure_ascii=False)
    project.contract(HEAD, f"partition: {{grain: daily, start: 2024-01-01}}\nmax_quarantined: 1\nschema: {schema}")

    def run(day, *rows):
        csv.writer(out := io.StringIO()).writerows([ODD, *rows])
        return project.gate.run("payments", day, project.write("a.csv", out.getvalue()))

    row = list(range(100, 100 + len(ODD)))
    assert run("2024-01-01", row).outcome == "published"
    report = run(DAY, [-1] * len(ODD), ["x"] * len(ODD), row)
    for name, value in zip(ODD, row, strict=True):
        assert [lines(report, f"{name}.{each}") for each in ("minimum", "type", "unique")] == [[2], [3], [4]], name
        assert report.rule(f"{name}.unique").samples[0].values == {name: str(value)}


def test_samples_give_the_file_and_the_physical_line(project):
    path = project.contract(HEAD, "samples: 3\nschema: [{name: note, type: string}, {name: n, type: int, maximum: 0}]")
    project.write("in/a.csv", 'note,n\n"two\nlines",0\n\nx,1\n')
    project.write("in/b.jsonl", json_lines({"n": 0, "note": "x"}, {"n": 2}, {"n": 3}, {"n": 4}))
    found = check(project.root / "in", path).rule("n.maximum")
    assert [(each.file, each.line) for each in found.samples] == [("a.csv", 5), ("b.jsonl", 2), ("b.jsonl", 3)]
    assert found.failed_rows == 4


def test_a_renamed_column_is_missing_plus_extra(project):
    project.contract()
    report = project.check("id,amount_eur\nA,1\n")
    assert failed(report) == ["schema.missing_columns", "schema.extra_columns"]
    assert report.rule("schema.missing_columns").message == "missing: amount (found 'amount_eur'?)"
    assert report.rule("amount.required").cause == "schema.missing_columns"


def test_an_unreadable_file_passes_no_rule(project):
    project.contract()
    report = project.check('id,amount\nA,1\n"B,2\n')
    assert failed(report) == ["file.readable"]
    assert {rule.cause for rule in report.rules if rule.id not in ("contract.approved", "file.readable")} == {
        "file.readable"
    }


@pytest.mark.parametrize(
    ("kind", "late_days", "values"),
    [
        ("timestamp", 0, ["2024-03-30T22:59:59Z", "2024-03-30T23:00Z", "2024-03-31T21:59:59Z", "2024-03-31T22:00Z"]),
        ("timestamp_local", 0, ["2024-03-30 23:59", "2024-03-31 00:00", "2024-03-31 23:59", "2024-04-01 00:00"]),
        ("date", 2, ["2024-03-28", "2024-03-29", "2024-03-31", "2024-04-01"]),
    ],
)
def test_rows_belong_to_their_partition_on_a_short_day(project, kind, late_days, values):
    project.contract(
        HEAD,
        f"partition: {{grain: daily, start: 2024-01-01, column: at, late_days: {late_days}}}",
        f"timezone: Europe/Oslo\nschema: [{{name: at, type: {kind}}}, {{name: n, type: int}}]",
    )
    report = project.check("at,n\n" + "".join(f"{value},1\n" for value in [*values, ""]), "2024-03-31")
    assert (failed(report), lines(report, "partition.window")) == (["partition.window"], [2, 5])


@pytest.mark.parametrize(("until", "outcome"), [("2024-06-01", "published"), ("2024-05-31", "blocked")])
def test_warn_until_lasts_through_its_day(project, until, outcome):
    project.contract(HEAD, f"schema: [{{name: n, type: int, minimum: 0, warn_until: {until}, owner: ops}}]")
    report = project.gate.run("payments", data=project.write("a.csv", "n\n-1\n"))
    assert (report.outcome, report.rule("n.minimum").owner) == (outcome, "ops")
