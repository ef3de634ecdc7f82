"""The stored form of a contract, and its fingerprint, lose nothing that the contract says."""

import pytest

from gate_pipeline.catalog.loader import contract_from_document
from gate_pipeline.contract.diff.compare import compare
from gate_pipeline.contract.fingerprints import fingerprint
from gate_pipeline.contract.yaml_document import parse_document
from gate_pipeline.records.evidence import ContractRecord

HEAD = "name: t\nowner: {team: a}\nschema: [{name: id, type: integer}, {name: n, type: integer}]\n"
CURSOR = """
source: {connection: shop, query: SELECT * FROM t WHERE n >= $cursor, cursor: {column: n, start: 0}}
delivery: {mode: merge, key: id, sequence: n}
"""


def load(rest):
    return contract_from_document(parse_document(HEAD + rest, "t.yaml"))


@pytest.mark.parametrize("volume", ["{min_rows: 1}", "{min_rows: 1, max_rows: 9}", "{min_rows: 2}"])
def test_a_cursors_least_number_of_rows_is_stored_and_cannot_be_dropped_unapproved(project, volume):
    contract = load(f"{CURSOR}volume: {volume}")
    stored = ContractRecord.of(contract).load()
    assert stored.volume == contract.volume
    assert "volume.min_rows" in [each.subject for each in compare(stored, load(CURSOR), project.now).to_approve]


@pytest.mark.parametrize(
    "rest",
    [
        "partition: {by: {description: [a, b%s]}}",
        "partition: {grain: daily, start: 2024-01-01, by: {k: [description]}, owed_from: {description: 2024-02-0%s}}",
        "dagster: {tags: {description: a%s}}",
    ],
)
def test_a_name_that_happens_to_be_description_counts(rest):
    assert fingerprint(load(rest % 1)) != fingerprint(load(rest % 2))
