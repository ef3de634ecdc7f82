"""What every kind of check must satisfy."""

from dataclasses import MISSING, fields, replace

import pytest

from gate_pipeline.audit.runner import EVALUATORS
from gate_pipeline.contract import checks
from gate_pipeline.contract.rules import Rule, rules_of
from tests.support.rule_cases import DAILY

CLASSES = [value for value in vars(checks).values() if isinstance(value, type) and issubclass(value, checks.Check)]
BASES = {base for cls in CLASSES for base in cls.__bases__}
CONCRETE = [cls for cls in CLASSES if cls not in BASES]

EVERY_ROW_CHECK = """
    schema:
      - {name: id, type: integer, unique: true, minimum: 1}
      - {name: parent, type: integer}
      - {name: day, type: date}
    rules:
      - {id: small, assert: id < 5}
      - {id: tree, references: {columns: parent, dataset: payments, to: id}}
"""


def values_for(cls):
    return {spec.name: f"some {spec.name}" for spec in fields(cls) if spec.default is MISSING}


def test_every_check_has_a_kind_of_its_own():
    assert len({vars(cls)["kind"] for cls in CONCRETE}) == len(CONCRETE) > 20


def test_every_check_of_files_or_of_the_batch_has_an_evaluator():
    assert set(EVALUATORS) == {cls for cls in CONCRETE if cls.scope in ("file", "batch")}
    # The decision judges this one, from the ledger.
    assert [cls for cls in CONCRETE if cls.scope == "contract"] == [checks.ContractApproved]


def test_every_check_of_rows_is_measured(project):
    by_shop = DAILY.replace("daily", "daily, column: day, by: {shop: [a]}").replace("/*", "/{shop}*")
    project.contract(by_shop, EVERY_ROW_CHECK)
    content = "id,parent,day,shop\n0,9,1999-01-01,b\n7,,,\n7,,never,\n"
    report = project.gate.run("payments", "2024-03-01|a", project.write("a.csv", content))
    failing = {
        type(rule.check) for rule in rules_of(project.gate.contract("payments")) if report.rule(rule.id).failed_rows
    }
    # A contract with partitions cannot merge. The tests of merging fail that check.
    # The last three need a topic, a rule's code and a PostgreSQL target, and fail in the tests of those.
    elsewhere = {checks.NoConflict, checks.MessageReadable, checks.PythonRule, checks.NoNul}
    assert failing | elsewhere == {cls for cls in CONCRETE if cls.scope in ("row", "key")}


@pytest.mark.parametrize("cls", CONCRETE, ids=lambda cls: cls.__name__)
def test_another_class_name_or_a_new_field_at_its_default_keeps_the_fingerprint(cls):
    values = values_for(cls)
    renamed = type("Renamed", (cls,), {})
    extended = type(cls.__name__, (cls,), {"__annotations__": {"added": int}, "added": 0})
    rule = Rule("rule", cls(**values), "something", "block", "team")
    assert replace(rule, check=renamed(**values)).fingerprint == rule.fingerprint
    assert replace(rule, check=extended(**values)).fingerprint == rule.fingerprint
    assert replace(rule, check=extended(**values, added=1)).fingerprint != rule.fingerprint
