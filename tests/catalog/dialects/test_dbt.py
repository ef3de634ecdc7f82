import pytest

from gate_pipeline import load_contract
from gate_pipeline.errors import ContractError
from tests.support.project import failed


def model(project, column, table=""):
    text = f"""\
version: 2
models:
  - name: payments
    columns:
      - {{name: k, data_type: integer}}
      - {{name: v, {column}}}
    {table}
"""
    return project.write("contracts/schema.yml", text)


ROWS = "k,v\n1,1\n2,1\n3,1\n4,7\n5,\n6,\n"


@pytest.mark.parametrize(
    ("test", "verdict"),
    [
        ("not_null", "block"),
        ("{not_null: {severity: warn}}", "warn"),
        ("{not_null: {config: {where: k < 5}}}", "pass"),
        ("{not_null: {config: {error_if: '>2'}}}", "warn"),
        ("{not_null: {config: {error_if: '>=2', warn_if: '>5'}}}", "block"),
        ("{not_null: {config: {severity: warn, error_if: '>0', warn_if: '>2'}}}", "pass"),
        ("{not_null: {config: {enabled: false}}}", "pass"),
        ("unique", "block"),
        ("{unique: {config: {error_if: '>1', warn_if: '>1'}}}", "pass"),
        ("{unique: {where: k > 2}}", "pass"),
        ("{accepted_values: {values: [1, 7]}}", "pass"),
        ("{accepted_values: {arguments: {values: [7], quote: false}}}", "block"),
        ("{accepted_values: {arguments: {values: [7]}, config: {error_if: '>1'}}}", "warn"),
        ("{dbt_utils.accepted_range: {min_value: 1, max_value: 7}}", "pass"),
        ("{dbt_utils.accepted_range: {max_value: 7, inclusive: false}}", "block"),
        ("{dbt_utils.expression_is_true: {expression: '> 0'}}", "pass"),
        ("{name: mine, test_name: not_null}", "block"),
    ],
)
def test_tests_count_as_dbt_does(project, test, verdict):
    model(project, f"data_type: bigint, data_tests: [{test}]")
    report = project.check(ROWS)
    assert "errored" not in {rule.status for rule in report.rules}
    assert ("block" if report.outcome == "blocked" else "warn" if failed(report) else "pass") == verdict


@pytest.mark.parametrize(
    "test",
    [
        "is_even",
        "{dbt_expectations.expect_column_to_exist: {column_index: 1}}",
        """{accepted_values: {values: ["{{ var('a') }}"]}}""",
        "{not_null: {config: {fail_calc: sum(k)}}}",
        "{not_null: {config: {where: k < dateadd(k)}}}",
    ],
)
def test_what_only_dbt_can_run_blocks(project, test):
    model(project, f"data_type: text, tests: [{test}]")
    assert project.check("k,v\n1,a\n").outcome == "blocked"
    assert "schema.yml:6: blocks:" in project.cli("lint").out


def test_constraints_and_a_check_that_passes_null(project):
    model(
        project,
        "data_type: 'numeric(5,2)', constraints: [{type: check, expression: v > 0}]",
        "constraints: [{type: primary_key, columns: [k]}]",
    )
    assert failed(project.check("k,v\n1,\n")) == []
    assert failed(project.check("k,v\n1,0\n1,1\n")) == ["k.unique", "check_v"]


def test_an_untyped_column_is_served_as_sent_and_lint_says_so(project):
    model(project, "tests: [not_null]", "meta: {gate: {source: {path: ../a.csv}}}")
    project.write("a.csv", "k,v\n1,007\n")
    project.gate.run("payments")
    assert project.served("v") == ["007"]
    assert "schema.yml:6: warning: v has no type" in project.cli("lint").out


def test_sources_relationships_freshness_and_exposures(project):
    text = """\
sources:
  - name: crm
    config: {meta: {owner: sales}, loaded_at_field: seen, freshness: {error_after: {count: 2, period: day}}}
    tables:
      - name: people
        meta: {gate: {source: {path: ../people.csv}}}
        columns: [{name: id, data_type: int}, {name: seen, data_type: timestamp}]
models:
  - name: payments
    meta: {gate: {source: {path: ../a.csv}}}
    columns:
      - name: id
        data_type: int
        tests: [{relationships: {to: "source('crm', 'people')", field: id, config: {error_if: ">1"}}}]
exposures: [{name: board, depends_on: ["ref('payments')"], owner: {name: finance}}]
"""
    project.write("contracts/schema.yml", text)
    project.write("people.csv", "id,seen\n1,2024-05-01 00:00:00\n")
    assert failed(project.gate.run("people")) == ["freshness.sla"]
    project.write("people.csv", "id,seen\n1,2024-06-01 00:00:00\n")
    assert project.gate.run("people").outcome == "published"
    project.write("a.csv", "id\n1\n2\n3\n")
    assert project.gate.run("payments").outcome == "blocked"
    project.write("a.csv", "id\n1\n2\n")
    report = project.gate.run("payments")
    assert (report.outcome, failed(report)) == ("published", ["relationships_id_warning"])
    assert project.gate.contract("people").owner.team == "sales"
    assert project.gate.contract("payments").consumers[0].team == "finance"


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("test: [unique]", "Did you mean 'tests'"),
        ("tests: [{not_null: {config: {severty: warn}}}]", "Did you mean 'severity'"),
        ("tests: [{accepted_values: null, values: [a]}]", "Check the indentation"),
        ("data_type: geography", "not a type"),
    ],
)
def test_errors_name_the_line(project, column, message):
    with pytest.raises(ContractError, match=f"schema.yml:6: .*{message}"):
        load_contract(model(project, column))


@pytest.mark.parametrize(
    ("column", "table"), [("config: {tests: [not_null]}", ""), ("data_type: text", "config: {constraints: []}")]
)
def test_a_test_indented_under_config_is_not_dropped(project, column, table):
    with pytest.raises(ContractError, match="has no effect under 'config'"):
        load_contract(model(project, column, table))


@pytest.mark.parametrize(
    ("mark", "personal"),
    [
        ("meta: {pii: yes}", True),
        ("meta: {pii: email}", True),
        ("tags: [PII]", True),
        ("config: {tags: pii}", True),
        ("meta: {pii: no}, tags: [daily]", False),
    ],
)
def test_the_usual_marks_of_personal_data(project, mark, personal):
    assert load_contract(model(project, mark)).columns[1].classified == personal


def test_a_loosened_test_waits_for_approval_under_a_version_from_meta(project):
    run = ("run", "payments", "--file", project.write("d.csv", "k,v\n1,1\n"))
    model(project, "data_type: integer, tests: [not_null]")
    assert project.cli(*run).code == 0
    project.write("d.csv", "k,v\n1,\n")
    model(project, "data_type: integer, tests: [{not_null: {severity: warn}}]", "meta: {gate: {version: 2}}")
    assert "contract.approved" in project.cli(*run).out
    assert project.cli("approve", "payments", "--owner", "ann", "--reason", "optional now").code == 0
    assert project.cli(*run).code == 0
