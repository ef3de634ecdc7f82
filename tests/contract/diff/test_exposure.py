import pytest

from gate_pipeline.catalog.loader import contract_from_document
from gate_pipeline.contract.diff.compare import compare
from gate_pipeline.contract.yaml_document import parse_document
from tests.contract.diff.test_compare import BASE, COLUMNS, NOW, edit

TEAM = "audiences: {team: {columns: [id, email], masks: {email: hash}, rows: n > 1}}"


@pytest.mark.parametrize(
    ("old", "new", "kinds", "needs_approval"),
    [
        ("n > 1", "n>1", [], False),
        ("n > 1", "n > 1 AND n < 9", ["tightening"], False),
        ("email: hash", "email: redact, id: last4", ["tightening"] * 2, False),
        ("n > 1", "n > 1 OR n < 0", ["loosening"], True),
        (", rows: n > 1", "", ["loosening"], True),
        ("hash", "last4", ["loosening"], True),
        ("masks: {email: hash}", "allow: [email]", ["loosening"], True),
        ("[id, ", "[id, n, ", ["loosening"], True),
        ("{team:", "{all: {columns: [id]}, team:", ["loosening"], True),
        ("rows:", "key: KNOWN, rows:", ["breaking"], True),
        (TEAM, "", ["breaking"], True),
    ],
)
def test_only_hiding_more_from_an_audience_needs_no_approval(old, new, kinds, needs_approval):
    before, after = (
        contract_from_document(parse_document(BASE + each, "c.yaml")) for each in (TEAM, TEAM.replace(old, new))
    )
    found = compare(before, after, NOW)
    assert ([each.kind for each in found.changes], found.needs_approval) == (kinds, needs_approval)


def test_an_enum_with_a_tolerance_does_not_hide_a_new_column_from_the_privacy_rule():
    found = edit(COLUMNS, COLUMNS + "  - {name: x, type: string, enum: [a], tolerance: 100%}\n")
    assert [each.subject for each in found.to_approve] == ["privacy.undeclared"]
