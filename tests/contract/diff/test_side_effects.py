import json

import pytest

from gate_pipeline.catalog.loader import contract_from_document
from gate_pipeline.contract import sql
from gate_pipeline.contract.diff.binding import doubt
from gate_pipeline.contract.diff.compare import compare
from gate_pipeline.contract.diff.side_effects import Surroundings
from gate_pipeline.contract.yaml_document import parse_document
from tests.contract.diff.test_compare import NOW

ID, TAX = "{name: id, type: string, required: true}", "{name: tax_id, type: string, aliases: [VAT no]}"
NOTE = "{name: note, type: string}"
DAILY = "partition: {grain: daily, start: 2024-01-01%s}"


def contract(*columns, more="", name="shops"):
    text = f"name: {name}\nowner: {{team: t}}\nschema: [{', '.join(columns)}]\n{more}\n"
    return contract_from_document(parse_document(text, "c.yaml"))


def to_approve(old, new, **surroundings):
    return [change.subject for change in compare(old, new, NOW, Surroundings(**surroundings)).to_approve]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM batch WHERE n < 0 ORDER BY id",
        "SELECT b.* EXCLUDE (n) FROM batch b JOIN banned USING (id)",
        "SELECT id, count(*) FROM batch GROUP BY ALL HAVING count(*) > 1",
        "WITH x AS (SELECT * FROM batch) SELECT DISTINCT id FROM x",
        "SELECT max(n) FROM (SELECT * FROM batch)",
        "SELECT id FROM batch WHERE EXISTS (SELECT * FROM banned b WHERE b.note = id)",
        "SELECT id FROM batch, range(3) r(i) WHERE CAST(n AS DECIMAL(9, 2)) BETWEEN i AND 5 OR id IN ('a', $partition)",
        "SELECT id FROM batch QUALIFY row_number() OVER (PARTITION BY id) > 1 UNION SELECT id FROM banned",
    ],
)
def test_sql_that_takes_columns_by_name_cannot_notice_a_new_one(query):
    assert doubt(sql.query(query), {"batch"}, {"note"}, counts_rows=True) is None


@pytest.mark.parametrize(
    "query",
    [
        "SELECT id FROM batch NATURAL JOIN banned",
        "SELECT id FROM other, (batch NATURAL LEFT JOIN banned)",
        "SELECT DISTINCT * FROM batch",
        "SELECT *, count(*) FROM batch GROUP BY ALL",
        "SELECT * FROM batch EXCEPT SELECT * FROM landed",
        "SELECT x FROM batch t(x)",
        "SELECT x FROM (SELECT * FROM batch) t(x)",
        "WITH t(x) AS (FROM batch) SELECT x FROM t",
        "SELECT id FROM (SELECT * FROM batch ORDER BY 2 LIMIT 1)",
        "SELECT #2 FROM batch",
        "SELECT id FROM batch WHERE COLUMNS(*) IS NULL",
        "SELECT COLUMNS('n.*') FROM batch",
        "SELECT count(DISTINCT b) FROM batch b",
        "SELECT batch.to_json() FROM batch",
        "SELECT hash(unnamed_subquery) FROM (FROM batch)",
        "SELECT id FROM batch PIVOT (sum(n) FOR kind IN ('a'))",
        "SELECT 1 FROM banned WHERE EXISTS (SELECT 1 FROM batch WHERE id = note)",
        "SELECT 1 FROM banned b WHERE EXISTS (SELECT 1 FROM batch b WHERE b.note = id)",
        "SELECT 1 FROM banned note, batch WHERE note.id = 'a'",
        "SELECT 1 FROM batch, banned WHERE NOTE.lower() = 'a'",
    ],
)
def test_sql_that_may_notice_a_new_column(query):
    assert doubt(sql.query(query), {"batch"}, {"note"}, counts_rows=True)


@pytest.mark.parametrize(
    ("column", "more", "subjects"),
    [
        (NOTE, "", []),
        ("{name: n, type: number, aliases: [num], minimum: 0}", "extra_columns: ignore", []),
        (NOTE, "privacy: {severity: block}\naudiences: {a: {columns: [id], rows: id > 'a'}}", []),
        (NOTE, "extra_columns: block", ["note"]),
        ("{name: taxId, type: string}", "", ["taxId"]),
        ("{name: x, type: string, aliases: [vat_no]}", "", ["x"]),
        ("{name: n, type: number}", "privacy: {severity: waivable}", ["privacy.undeclared"]),
        ("{name: x, type: string, enum: [a@example.com]}", "privacy: {severity: block}", ["privacy.undeclared"]),
        (NOTE, "audiences: {a: {columns: [id], rows: 'hash(batch) % 2 = 0'}}", ["audience.a"]),
        (NOTE, "rules: [{id: r, reconcile: {query: SELECT count(*) FROM (SELECT DISTINCT * FROM shops)}}]", ["r"]),
    ],
)
def test_an_optional_column_is_free_only_where_nothing_notices(column, more, subjects):
    assert to_approve(contract(ID, TAX, more=more), contract(ID, TAX, column, more=more)) == subjects


def test_with_no_required_column_a_new_one_lets_a_file_of_nothing_else_through():
    assert to_approve(contract(TAX), contract(TAX, NOTE)) == ["note"]


def test_a_rule_that_is_tightened_in_the_same_edit_still_notices():
    def rules(condition):
        return f"rules: [{{id: r, severity: warn, assert: {json.dumps(condition)}}}]"

    condition = "id IN (SELECT note FROM (SELECT 'a' AS note) WHERE EXISTS (SELECT 1 FROM batch WHERE id = note))"
    old, new = contract(ID, more=rules(condition)), contract(ID, NOTE, more=rules(f"{condition} AND id > ''"))
    assert to_approve(old, new) == ["r"]


@pytest.mark.parametrize(
    ("more", "subjects"),
    [
        ("source: {sql: SELECT id FROM shops}", []),
        ("rules: [{id: r, violations: SELECT batch.note FROM batch JOIN shops USING (id)}]", []),
        ("source: {sql: SELECT * FROM shops}", ["sales: source.sql"]),
        ("rules: [{id: r, references: {columns: [note], dataset: shops}}]", ["sales: r"]),
    ],
)
def test_a_new_column_is_held_against_the_datasets_that_read_the_table(more, subjects):
    reader = contract(ID, NOTE, more=more, name="sales")
    assert to_approve(contract(ID), contract(ID, NOTE), readers=[reader]) == subjects


def test_a_derived_dataset_declares_no_column_unclassified_that_an_input_may_classify():
    people = contract(ID, "{name: ssn, type: string, classification: personal}", name="people")
    query = "source: {sql: 'SELECT id, ssn AS note FROM people'}"
    old, hidden = contract(ID, more=query), "{name: note, type: string, classification: personal}"
    assert to_approve(old, contract(ID, NOTE, more=query), inputs=[people]) == ["note"]
    assert to_approve(old, contract(ID, hidden, more=query), inputs=[people]) == []


@pytest.mark.parametrize("edit", [", except: [2024-05-01]", ", end: 2024-04-01"])
def test_owing_fewer_partitions_needs_approval_only_if_a_derived_dataset_waits_for_them(edit):
    old, new = contract(ID, more=DAILY % ""), contract(ID, more=DAILY % edit)
    derived = contract(ID, more="source: {sql: SELECT id FROM shops}", name="sales")
    assert (to_approve(old, new), to_approve(old, new, readers=[derived])) == ([], ["sales: source.sql"])


@pytest.mark.parametrize(
    ("old", "new", "subjects"),
    [
        ("samples: 0", "", ["samples"]),
        ("source: {path: in/*}", "source: {path: in/*, ready: in/_SUCCESS}", []),
        ("source: {path: in/*}", "source: {path: in/*, ready: in/last.csv}", ["source.ready"]),
        ("source: {limits: {nesting: 3}}", "", ["source.limits.nesting"]),
        (DAILY % ", end: 2024-04-01", DAILY % "", ["partition"]),
        (
            DAILY % "" + "\nfreshness: {sla_hours: 1}",
            DAILY % "" + "\nfreshness: {sla_hours: 1, available_by: '23:00'}",
            ["freshness.available_by"],
        ),
    ],
)
def test_settings_that_decide_what_is_taken_or_shown(old, new, subjects):
    assert to_approve(contract(ID, more=old), contract(ID, more=new)) == subjects


@pytest.mark.parametrize("columns", [(ID, NOTE, TAX), (ID, TAX, NOTE, "{name: more, type: string}")])
def test_without_a_header_the_order_and_number_of_columns_decide_what_each_holds(columns):
    headerless = "source: {header: false}"
    assert to_approve(contract(ID, TAX, NOTE), contract(*columns)) == []
    assert to_approve(contract(ID, TAX, NOTE, more=headerless), contract(*columns, more=headerless)) == [
        "source.header"
    ]


def test_a_new_column_with_a_position_may_take_another_columns_values():
    assert to_approve(contract(ID, TAX), contract(ID, TAX, "{name: note, type: string, position: 2}")) == ["note"]


@pytest.mark.parametrize(("values", "subjects"), [("a, b", []), ("a, Total", ["note"])])
def test_an_enum_that_makes_a_total_row_data_needs_approval(values, subjects):
    listed = f"{{name: note, type: string, enum: [{values}], severity: warn}}"
    more = "privacy: {severity: warn}"
    assert to_approve(contract(ID, NOTE, more=more), contract(ID, listed, more=more)) == subjects
