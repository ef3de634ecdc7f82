"""`check` drops the rows that it can clear. It must still say what an audit of every row says."""

import re

import duckdb
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate_pipeline import check
from gate_pipeline.audit import fast_paths
from gate_pipeline.intake import charsets
from gate_pipeline.producer.prefilter import prefilter
from gate_pipeline.sources import paths

SCHEMA = """
    name: payments
    owner: {team: payments-eng}
    max_quarantined: 100%
    schema:
      - {name: id, type: string, required: true, unique: true, pattern: 'P\\d{4}'}
      - {name: amount, type: "decimal(8,2)", minimum: 0.01, tolerance: 1%}
      - {name: status, type: string, enum: [new, paid]}
      - {name: note, type: string, max_length: 30}
"""
RULES = {
    "rows": "[{id: r, assert: amount < 500, where: status = 'paid'}]",
    "quarantine": "[{id: r, assert: amount < 500, severity: quarantine}, {id: k, unique: [status, amount]}]",
    "unseen quarantine": "[{id: r, assert: batch.amount < 200, severity: quarantine}]",
    "error": "[{id: r, assert: CAST(note AS INTEGER) > 0, where: length(note) = 3}]",
    "subquery": "[{id: r, assert: amount < (SELECT 50 * avg(amount) FROM batch)}]",
    "metric": "[{id: r, metric: 'SELECT count(note) FROM batch', maximum: 1}]",
    "whole row": "[{id: r, assert: \"NOT contains(CAST(batch AS VARCHAR), 'abc')\"}]",
    "own key": "[{id: r, references: {columns: [note], dataset: payments, to: [id]}, severity: warn}]",
}
FAULTS = {
    3: "P0002,5.00,new,,",
    40: "X0040,5.00,paid,,",
    41: ",-1,old,abc,",
    170: "P0170,900,paid,write to ada@example.com,",
    171: "P0171,5.00,new,P0003,bob@example.com",
    299: "P0299,,paid,,",
}


def delivery(faults):
    rows = (faults.get(at, f"P{at:04},{1 + at}.00,{('new', 'paid')[at % 2]},,x") for at in range(300))
    return "id,amount,status,note,extra\n" + "\n".join(rows) + "\n"


@pytest.mark.parametrize("faults", [FAULTS, {**FAULTS, 200: "P0200,lots,paid,,"}], ids=["typed", "mistyped"])
@pytest.mark.parametrize("rules", RULES.values(), ids=RULES)
def test_check_says_what_run_says(project, monkeypatch, rules, faults):
    monkeypatch.setattr(charsets, "BLOCK_BYTES", 600)
    monkeypatch.setattr("gate_pipeline.intake.formats.delimited.HEAD_BYTES", 100)
    contract, file = project.contract(SCHEMA, f"rules: {rules}"), project.write("payments.csv", delivery(faults))
    checked, ran = check(file, contract), project.gate.run("payments", data=file)
    needs_store = {rule.id for rule in checked.rules if rule.status == "skipped"}
    assert not needs_store & {"id.unique", "id.pattern", "privacy.undeclared"}
    assert checked.rows == ran.rows
    for result, stored in zip(checked.rules, ran.rules, strict=True):
        # The engine's words may quote a value, and so are not stored.
        if result.status == "errored" and not result.cause:
            assert "'abc'" in result.message and "abc" not in stored.message
            stored = stored.model_copy(update={"message": result.message})
        assert result == stored or result.id in needs_store


def test_only_doubtful_rows_and_the_columns_still_to_be_read_are_written(project):
    project.contract(SCHEMA, f"rules: {RULES['rows']}")
    contract, file = project.gate.contract("payments"), project.write("payments.csv", delivery(FAULTS))
    given = paths.delivery_from_data(contract, file, None, project.root)
    whole, suspects = prefilter(contract, given, None, project.now, project.root / "out")
    assert (suspects.manifest.rows.accepted, whole.manifest.rows.accepted) == (5, 300)
    assert [name for name, _ in whole.manifest.layout] == ["id"]


def test_ids_and_times_in_undeclared_columns_put_no_row_in_doubt(project):
    project.contract(SCHEMA)
    contract = project.gate.contract("payments")
    extras = [f"2024-03-01 10:00:{at:02},T{at:012}" for at in range(50)] + ["x,4111 1111 1111 1111"]
    file = project.write("a.csv", "id,at,ref\n" + "".join(f"P{at:04},{extra}\n" for at, extra in enumerate(extras)))
    given = paths.delivery_from_data(contract, file, None, project.root)
    _, suspects = prefilter(contract, given, None, project.now, project.root / "out")
    assert suspects.manifest.rows.accepted == 1


#: Each with some text that it takes.
PLACES = {"P": "P", r"\.": ".", r"\d": "7", r"\w": "_", "[A-C]": "B", "[a-cx-z]": "x", "[0-9]{2}": "09", "[-+]": "+"}
PLACES |= {"[^a]": "b", ".": "q", r"\d{02}": "1{02}", "a?": "", "$": "", "|": "", "[]a]": "]"}


@settings(max_examples=300)
@given(st.lists(st.sampled_from(list(PLACES)), min_size=1, max_size=3), st.data())
def test_a_pattern_is_proven_only_if_duckdb_matches_every_value(places, data):
    pattern, good = "".join(places), "".join(PLACES[each] for each in places)
    at, other = data.draw(st.integers(0, len(good))), data.draw(st.text("P,-./09:ACDadwz\né", max_size=1))
    values = [good, good[:at] + other + good[at + 1 :]]
    if fast_paths.all_match(pa.array([*values, None] * 50, pa.string()), pattern):
        for each in values:
            assert duckdb.execute("SELECT regexp_full_match(?, ?)", [each, pattern]).fetchall() == [(True,)]


@pytest.mark.parametrize("bad", ["P00a0", "Q0000", "P000", "P00000", "P00/0", "P00é", ""])
@pytest.mark.parametrize("at", [0, 63, 64, 199])
def test_one_bad_id_anywhere_spoils_the_proof(bad, at):
    ids = [None, *(f"P{number:04}" for number in range(200))]
    assert fast_paths.all_match(pa.array(ids)[1:], r"^P\d{4}$")
    ids[1 + at] = bad
    assert not fast_paths.all_match(pa.array(ids), r"^P\d{4}$")


@pytest.mark.parametrize("severity", ["block", "quarantine"])
def test_answers_reach_their_own_rows_though_duckdb_reorders_them(project, monkeypatch, severity):
    monkeypatch.setenv("GATE_THREADS", "4")
    contract = project.contract(f"""
        name: payments
        owner: {{team: payments-eng}}
        schema:
          - {{name: country, type: string, enum: [US, GB, DE, FR, IN, BR, CA, JP], severity: {severity}}}
          - {{name: n, type: integer}}
        rules: [{{id: r, assert: "(SELECT sum(x) FROM unnest([n, 1]) t(x)) > 0", severity: {severity}}}]
    """)
    countries, numbers = ["US", "GB", "JP"] * 70_000, list(range(1, 210_001))
    for row in (5, 140_000, 209_000):
        countries[row], numbers[row + 1] = "XX", -row
    frame = pa.table({"country": countries, "n": numbers})
    for report in (check(frame, contract), project.gate.run("payments", data=frame)):
        assert report.ok == (severity == "quarantine")
        assert [sample.line for sample in report.rule("country.enum").samples] == [6, 140_001, 209_001]
        assert [sample.line for sample in report.rule("r").samples] == [7, 140_002, 209_002]


PERSONAL_PIECES = ["+", "1", "44", "234", "4111", "-", " ", ".", "(", ")", "DE", "89", "NL91", "ABNA", "x", "@", "é"]
REMARKS = pa.array([f"a long remark, no. {number}" for number in range(300)])
KNOWN = ["+1234567890", "234-234-4111", "(234)234-4111", "4111" * 4, "DE89ABNAABNAABNA", "NL91 ABNA ABNA", "a@b.co"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PERSONAL_PIECES + KNOWN), max_size=8).map("".join), st.integers(0, 300))
def test_text_is_proven_harmless_only_if_nothing_in_it_looks_personal(text, at):
    assert fast_paths.is_harmless(REMARKS)
    if fast_paths.is_harmless(pa.concat_arrays([REMARKS[:at], pa.array([text]), REMARKS[at:]])):
        assert not re.search(fast_paths.PERSONAL, text, re.ASCII)


@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        ("type: integer, minimum: 9007199254740993", "9007199254740993", "9007199254740992"),
        ("type: number, maximum: 0.1", "0.1", "0.10000000000000002"),
        ("type: 'decimal(8,2)', minimum: 0.015", "0.02", "0.01"),
        ("type: string, max_length: 3", "ééé", "abcd"),
    ],
)
def test_a_value_just_past_a_bound_is_not_cleared(project, column, good, bad):
    contract = project.contract(f"{{name: payments, owner: {{team: payments-eng}}, schema: [{{name: v, {column}}}]}}")
    assert check(project.write("good.csv", f"v\n{good}\n"), contract).ok
    assert not check(project.write("bad.csv", f"v\n{good}\n{bad}\n"), contract).ok
