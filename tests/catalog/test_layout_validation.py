import pytest

from gate_pipeline import GateError
from gate_pipeline.catalog.loader import contract_from_document
from gate_pipeline.contract.fingerprints import shaping_fingerprint
from gate_pipeline.contract.yaml_document import parse_document


def load(source="", a="", b=""):
    schema = f"[{{name: a, type: string, {a}}}, {{name: b, type: string, {b}}}]"
    text = f"name: t\nowner: {{team: t}}\nsource: {{{source}}}\nschema: {schema}\n"
    return contract_from_document(parse_document(text, "t.yaml"))


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        (("header: true",), "not a line"),
        (("header: 0",), "not a line"),
        (("format: parquet, footer: 1",), "applies to CSV and xlsx"),
        (("header: 1", "position: 1", "position: 1"), "also at position 1"),
        (("header: false", "position: 2"), "every column a position"),
        (("", "position: 1", "position: 2"), "no name finds the header"),
    ],
)
def test_an_unsupported_combination_does_not_load(keys, reason):
    with pytest.raises(GateError, match=reason):
        load(*keys)


def test_each_key_shapes_the_data_and_needs_the_second_format():
    changed = [load("header: false"), load("header: 1"), load("footer: 0"), load("", "position: 1")]
    assert len({shaping_fingerprint(contract) for contract in [load(), *changed]}) == 5
    assert [contract.format_needed() for contract in [load(), *changed]] == [1, 2, 2, 2, 2]
