"""golden/ lists what the released version stored and offered. If this fails, fix the code, never the list."""

from gate_pipeline import load_contract
from gate_pipeline.contract import checks
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.rules import rules_of
from gate_pipeline.records.events import KINDS
from gate_pipeline.records.evidence import Evidence
from tests.compatibility.surface import GOLDEN, fields_of, public_lines, stored_lines


def golden(name):
    return set((GOLDEN / name).read_text().splitlines())


def test_stored_kinds_fields_defaults_and_fingerprints_are_as_released():
    assert golden("stored.txt") - set(stored_lines()) == set()


def test_exports_signatures_flags_json_fields_and_dagster_names_are_as_released(tmp_path):
    assert golden("public.txt") - set(public_lines(tmp_path / "store")) == set()


def test_the_golden_contract_has_every_released_kind_of_check():
    pinned = {rule.check.kind for rule in rules_of(load_contract(GOLDEN / "every_check.yaml"))}
    # No contract states this one: the audit adds it when other datasets refer to the candidate.
    assert checks.KeepsReferencedKeys.kind == "KeepsReferencedKeys"
    assert checks.KeepsReferencedKeys().identity() == {}
    assert len(pinned) == 24


def test_a_stored_field_or_event_that_format_1_lacks_says_which_format_brought_it():
    known = {line.partition(" = ")[0] for line in golden("stored.txt")}
    roots = {f"event {kind}": event for kind, event in KINDS.items() if event.first_format == 1}
    undeclared = [
        path
        for root, model in (roots | {"evidence": Evidence, "contract": Contract}).items()
        for path, field in fields_of(model, root)
        if path not in known and path.rpartition(".")[0] in {root, *known} and not field.exclude_if
    ]
    assert undeclared == [], "Declare a new field with added_in(), and a new event with since="
