import pytest

from gate_pipeline.intake.shown_names import shown_names
from tests.support.intake import contract_of, read_all

PERSONAL = {"classification": "personal"}
FIELDS = [{"name": "n", "type": "integer"}]
CONTRACT = contract_of(
    {
        "id": "string",
        "box": {"type": "struct", "fields": FIELDS},
        "email": {"type": "string", **PERSONAL},
        "stays": {"type": "struct", "fields": FIELDS, **PERSONAL},
    }
)


@pytest.mark.parametrize(
    ("rows", "absent", "name", "shown"),
    [
        (1, (), "note", "note"),
        (0, (), "Ann Lee", "*** (name 1)"),
        (1, ("email",), "Ann Lee", "*** (name 1)"),
        (1, ("email",), "e-mails", "e-mails"),
        (1, (), "stays.Ann Lee", "stays.***"),
        (1, (), "box.depth", "box.depth"),
    ],
)
def test_a_name_is_shown_only_if_it_cannot_be_a_classified_value(rows, absent, name, shown):
    assert shown_names(CONTRACT, [name], absent, rows) == [shown]


@pytest.mark.parametrize(
    "content",
    [
        "id,email 7,Canary Lee\n",
        "id,Canary,Canary\n1,2,3\n",
        '{"id": "1", "stays": {"Canary": 1}}',
        '{"Canary": [{"id": "1"}], "b": [{"id": "2"}]}',
    ],
)
def test_findings_hold_no_value_that_stood_where_a_name_should(content):
    [result] = read_all(content, CONTRACT)
    assert result.findings.extra or result.findings.broken
    assert "Canary" not in repr(result.findings)
