from datetime import date

import pytest

from gate_pipeline.catalog.folder import Catalog, in_dependency_order
from gate_pipeline.catalog.lint import lint_files
from gate_pipeline.errors import ContractError, UsageError


def contract(project, name, more=""):
    head = f"name: {name}\nowner: {{team: a}}\nschema:\n  - {{name: id, type: string}}\n"
    return project.write(f"contracts/{name}.yaml", head + more)


def linted(project, more):
    contract(project, "customers")
    [found] = lint_files([contract(project, "orders", more)], project.root / "contracts", date(2024, 6, 1))
    return found


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("  - {name: c, type: string, references: customer.id}", "Did you mean 'customers'?"),
        ("  - {name: c, type: string, references: customers.idd}", "Did you mean 'id'?"),
        ("  - {name: c, type: integer, references: customers.id}", "Give both one type"),
        ("rules: [{id: r, violations: SELECT nam FROM customers}]", '"nam"'),
        ("source: {sql: SELECT nam FROM customers}", '"nam"'),
    ],
)
def test_a_mistake_about_another_dataset_is_an_error(project, line, message):
    [error] = linted(project, line).errors
    assert (error.line, message in error.message) == (5, True)


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ("assert: id <> 'x'", "where: id IS NOT NULL"),
        ("assert: id IS NULL OR id <> 'x'", None),
        ("assert: id <> 'x', where: id IS NOT NULL", None),
        ("unique: id, warn_until: 2024-05-31", "has passed"),
        ("unique: id, warn_until: 2024-06-01", None),
    ],
)
def test_what_is_probably_not_meant_is_a_warning(project, keys, warning):
    found = linted(project, f"rules: [{{id: r, {keys}}}]")
    assert not found.errors
    assert [warning in each.message for each in found.warnings] == ([True] if warning else [])


def test_datasets_built_from_each_other_are_an_error(project):
    contract(project, "a", "source: {sql: FROM b}")
    contract(project, "b", "source: {sql: FROM a}")
    found = lint_files([], project.root / "contracts", date(2024, 6, 1))
    assert ["built from it" in each.errors[0].message for each in found] == [True, True]


def test_a_broken_contract_stops_only_its_own_dataset(project):
    contract(project, "a", "source: {sql: FROM z_z}")
    contract(project, "z-z")
    contract(project, "broken", "nonsense: 1")
    catalog = Catalog(project.root / "contracts")
    assert [each.name for each in in_dependency_order(catalog.load()[0])] == ["z-z", "a"]
    assert catalog.get("z_z").name == "z-z"
    with pytest.raises(ContractError, match=r"broken\.yaml:5"):
        catalog.get("broken")
    with pytest.raises(UsageError, match="Did you mean 'broken'"):
        catalog.get("brokn")


def test_two_contracts_cannot_share_a_name(project):
    project.write("contracts/copy.yaml", contract(project, "a").read_text())
    with pytest.raises(ContractError, match="also named 'a'"):
        project.gate.contract("a")
