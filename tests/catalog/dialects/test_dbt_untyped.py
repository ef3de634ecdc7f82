import json

import pytest

from gate_pipeline import load_contract
from gate_pipeline.errors import ContractError
from tests.support.project import failed


def model(project, expression, rest="", where="TRUE"):
    test = {"name": "t", "arguments": {"expression": expression}, "config": {"where": where}}
    text = f"""\
models:
  - name: payments
    columns: [{{name: a}}, {{name: b}}]
    data_tests: [{{dbt_utils.expression_is_true: {json.dumps(test)}}}]
    {rest}
"""
    return project.write("contracts/schema.yml", text)


@pytest.mark.parametrize(
    ("expression", "rows", "failures"),
    [
        ("a <= b", "20,100\n,3\n2024-01-02,2024-01-02 00:00:01", []),
        ("a <= b", "100,20", ["t"]),
        ("a <= b", "02/01/2024,10/12/2023", ["t_comparable"]),
        ("a <= b", "5,2024-01-01", ["t_comparable"]),
        ("a <> b", "1.0,1", ["t"]),
        ("a <> b", "x,1\n9007199254740993,9007199254740992", []),
        ("a = 1", "1.4,", ["t"]),
        ("b <> 'é' and batch.\"a\" between -5 and '10'", "9,x", []),
        ("a = lower(a) and coalesce(b, '') <> 'x' and length(a) < 3", "ab,", []),
    ],
)
def test_untyped_columns_are_compared_by_their_values(project, expression, rows, failures):
    model(project, expression)
    assert failed(project.check(f"a,b\n{rows}\n")) == failures


def test_a_filter_compares_by_value_too(project):
    model(project, "FALSE", where="a > b")
    assert failed(project.check("a,b\n100,20\n")) == ["t"]


@pytest.mark.parametrize("expression", ["greatest(a, b) = a", "coalesce(a, b) <= 5", "a + 1 > 2"])
def test_any_other_use_that_needs_the_type_cannot_run(project, expression):
    [rule] = load_contract(model(project, expression)).rules
    assert "depends on the type of a. Give a data_type" in rule.unsupported


def test_types_come_from_the_catalog_that_is_named(project):
    path = model(project, "a + 1 > 2", "meta: {gate: {catalog: ../catalog.json}}")
    with pytest.raises(ContractError, match=r"schema.yml:5: .*dbt docs generate"):
        load_contract(path)
    columns = {"A": {"type": "DECIMAL(5,2)"}}
    project.write("catalog.json", json.dumps({"nodes": {"model.shop.payments": {"columns": columns}}}))
    assert [column.type for column in load_contract(path).columns] == ["decimal(5,2)", "string"]
    assert failed(project.check("a,b\n1,x\n")) == ["t"]


def test_freshness_is_measured_by_a_column_that_is_not_listed(project):
    text = """\
sources:
  - name: shop
    config: {loaded_at_field: "_at::timestamp", freshness: {error_after: {count: 1, period: day}}}
    tables: [{name: payments, columns: [{name: id}]}]
"""
    contract = load_contract(project.write("contracts/schema.yml", text))
    assert [column.name for column in contract.columns] == ["id", "_at"]
    assert "_at" in contract.freshness.measured_by
