import subprocess
import sys

import pytest

from gate_pipeline import load_contract
from gate_pipeline.errors import ContractError
from tests.support.project import PAYMENTS, failed

FIELD_MAP = """\
contract:
  name: payments
  stage: till
  produces: ledger, tax
  fields:
    code: {type: string, pattern: "^T-", unique: true}
    cents: {type: integer, min: 1, max: null}
    note: {type: string, nullable: true, pattern: "[a-z]+"}
  invariants:
    - {name: tills are counted nightly, severity: error}
    - {name: small sums only, assert: cents < 100, severity: warning}
  row_count: {min: 0, max: 2}
"""
QUALITY_BLOCK = """\
apiVersion: example.org/v1
table_uri: s3://lake/shop/payments
schema:
  fields:
    - {name: id, type: long, required: true}
    - {name: at, type: timestamp}
    - {name: tags, type: "map<string, list<decimal(9,2)>>"}
freshness: {max_staleness_seconds: 1800, severity: medium}
volume: {max_deviation_fraction: 0.07, severity: low}
cross_engine_check:
  query: SELECT count(*), sum(id) FROM shop.payments
  engines: [duckdb, datafusion]
  tolerance: 0.001
"""


def test_a_field_map(project):
    contract = load_contract(project.contract(FIELD_MAP))
    assert (contract.owner.team, [each.name for each in contract.consumers]) == ("till", ["ledger", "tax"])
    report = project.check("code,cents,note\nT-1,100,\n")
    assert (report.outcome, failed(report)) == ("passed", ["small_sums_only"])
    assert {rule.id: rule.status for rule in report.rules}["tills_are_counted_nightly"] == "skipped"
    report = project.check("code,cents,note\nxT-1,0,a1\n,1,\nT-2,1,\n")
    assert failed(report) == ["code.required", "code.pattern", "cents.minimum", "note.pattern", "volume.max_rows"]


def test_a_quality_block(project):
    contract = load_contract(project.contract(QUALITY_BLOCK))
    assert (contract.columns[1].type, contract.columns[2].values.items.type) == ("timestamp_local", "decimal(9,2)")
    assert (contract.freshness.sla_hours, contract.freshness.severity) == (0.5, "waivable")
    assert (contract.volume.max_deviation, contract.rules[0].tolerance) == ("7%", "0.1%")
    report = project.check("id,at,tags\n1,,\n")
    assert {rule.id: rule.status for rule in report.rules}["cross_engine_check"] == "passed"
    assert project.check("id,at,tags\n").outcome == "blocked"


def test_lint_names_an_engine_that_is_lacking(project):
    project.contract(QUALITY_BLOCK.replace("datafusion", "dremio"))
    ran = project.cli("lint", "--format", "json")
    assert (ran.code, ran.objects[0]["ok"], ran.objects[0]["blocking"][0]["line"]) == (1, False, 10)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (FIELD_MAP.replace("min: 1", "mni: 1"), ":7: Unknown key 'mni'"),
        (FIELD_MAP.replace("min: 1", "min: a"), ":7: 'minimum'"),
        (FIELD_MAP.replace("payments", "платежи"), ":2: This table's name has no letter"),
        (QUALITY_BLOCK + "completeness: {min: 1}\n", ":14: Unknown key 'completeness'"),
    ],
)
def test_errors_name_the_line(project, text, found):
    with pytest.raises(ContractError, match=found):
        load_contract(project.contract(text))


def test_lint_warns_of_a_schedule_with_no_source(project):
    project.contract("name: payments\nowner: {team: a}\nschedule: '@daily'\nschema: [{name: a, type: date}]")
    ran = project.cli("lint")
    assert ran.code == 0
    assert "payments.yaml:3: warning: 'schedule' has nothing to fetch" in ran.out


def test_a_native_contract_imports_no_dialect(project):
    code = (
        f"import sys, gate_pipeline; gate_pipeline.load_contract({str(project.contract(PAYMENTS))!r});"
        "print([name for name in sys.modules if '.dialects.' in name])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_a_field_map_enforces_a_named_format(project):
    project.contract(FIELD_MAP.replace('pattern: "[a-z]+"', "format: ipv4"))
    assert failed(project.check("code,cents,note\nT-1,1,10.0.0.1\nT-2,1,\n")) == []
    assert failed(project.check("code,cents,note\nT-1,1,10.0.0\n")) == ["note_format"]
