"""What reports may show. Every protected value here contains `hush`, or is 8765432."""

import logging

import pytest

from gate_pipeline import operations
from gate_pipeline.catalog.loader import load_contract
from gate_pipeline.engines.duckdb import DuckDB, EngineError
from tests.support.rule_cases import HEAD

PEOPLE = "schema: [{name: id, type: string}, {name: who, type: string, classification: personal}]"


def publish_people(project, schema=PEOPLE):
    project.contract(HEAD, schema)
    rows = project.write("people.csv", "id,who\na,hush@example.com\na,hush@example.com\n")
    return project.gate.run("payments", None, rows)


def derive(project, name, query, *lines):
    head = f'name: {name}\nowner: {{team: payments-eng}}\nsource: {{sql: "{query}"}}'
    schema = "schema: [{name: code, type: string}, {name: person, type: string}]"
    rule = "rules: [{id: both, assert: code = person, severity: warn}]"
    return project.contract(head, schema, rule, *lines, name=name)


def shown(report):
    return report.rule("both").samples[0].values


def stored(project):
    """The bytes of the ledger and the evidence."""
    paths = [*project.store.glob("ledger.sqlite*"), *project.store.rglob("evidence/*.json")]
    return b"".join(path.read_bytes() for path in paths if path.is_file()).decode(errors="replace")


def test_classifications_are_inherited_through_a_chain(project):
    publish_people(project)
    derive(project, "middle", "SELECT id AS code, replace(who, '@', '') AS Per_son FROM payments")
    assert shown(project.gate.run("middle")) == {"code": "a", "person": "***"}
    last = derive(project, "last", "SELECT person AS code, code AS person FROM middle")
    report = project.gate.run(load_contract(last))
    assert shown(report) == {"code": "***", "person": "a"}
    assert operations.replay(project.gate, "last", report.attempt).same
    assert "hush" not in stored(project)
    # With no store, nothing is known of the inputs.
    assert shown(project.check("code,person\nx,y\n", dataset="last")) == {"code": "***", "person": "***"}


def test_an_audience_needs_a_mask_for_an_inherited_column(project):
    publish_people(project)
    query = "SELECT id AS code, who AS person FROM payments"
    derive(project, "copy", query, "audiences: {all: {columns: [code, person]}}")
    report = project.gate.run("copy")
    assert (report.outcome, report.rule("privacy.undeclared").status) == ("blocked", "passed")
    assert "person (from payments.who)" in report.rule("audience.all").message
    derive(project, "copy", query, "audiences: {all: {columns: [code, person], masks: {person: redact}}}")
    assert project.gate.run("copy").outcome == "published"


@pytest.mark.proof
def test_an_audience_that_is_already_served_warns_and_does_not_block(project):
    publish_people(project, PEOPLE.replace(", classification: personal", ""))
    derive(project, "copy", "SELECT id AS code, who AS person FROM payments", "audiences: {all: {columns: [person]}}")
    assert project.gate.run("copy").outcome == "published"
    publish_people(project)
    [report] = operations.audit_served(project.gate, "copy")
    warning = report.rule("audience.inherited.unmasked")
    assert (report.outcome, warning.status, warning.blocking) == ("passed", "failed", False)
    assert "person (from payments.who) to all" in warning.message


@pytest.mark.proof
def test_removing_a_classification_shows_nothing_before_it_is_approved(project):
    project.contract(HEAD, PEOPLE)
    project.gate.run("payments", None, project.write("a.csv", "id,who\na,hush\n"))
    project.contract(HEAD, PEOPLE.replace("classification: personal", "max_length: 1, severity: warn"))
    report = project.gate.run("payments")
    assert (report.outcome, report.rule("who.max_length").samples[0].values) == ("blocked", {"who": "***"})


def test_the_contracts_own_patterns_and_bounds_are_shown(project):
    project.contract(
        HEAD,
        """
        schema:
          - {name: mail, type: string, pattern: '.+@example[.]com'}
          - {name: pay, type: integer, minimum: 4111111111111111, classification: personal}
        rules: [{id: top, metric: SELECT max(pay) FROM batch, maximum: 100}]
        """,
    )
    report = project.check("mail,pay\nx,8765432\n")
    assert [report.rule(rule).message for rule in ("mail.pattern", "pay.minimum", "top")] == [
        "1 row not matching .+@example[.]com",
        "1 row below 4111111111111111",
        "***, above the maximum 100",
    ]


def test_a_control_value_is_shown_only_beside_an_unclassified_number(project):
    project.contract(
        HEAD,
        """
        source: {path: "../incoming/payments/*.csv", control: ../incoming/payments/control.json}
        schema: [{name: pay, type: integer, classification: personal}]
        rules:
          - {id: rows, metric: SELECT count(*) FROM batch, equals: SELECT n FROM control}
          - {id: total, metric: SELECT sum(pay) FROM batch, equals: SELECT total FROM control}
          - {id: alone, metric: SELECT total FROM control, maximum: 1}
          - {id: listed, violations: FROM control}
        """,
    )
    project.deliver('{"n": 2, "total": 8765432}', None, name="control.json")
    report = project.run("pay\n1\n", None)
    assert report.rule("rows").message == "1, below the expected 2 by 1"
    assert [report.rule(rule).status for rule in ("total", "alone", "listed")] == ["failed"] * 3
    assert "8765432" not in report.model_dump_json()


def test_an_engines_words_are_never_stored(project):
    project.contract(HEAD, "schema: [{name: a, type: string}]", "rules: [{id: cast, assert: CAST(a AS INTEGER) > 0}]")
    report = project.gate.run("payments", None, project.write("a.csv", "a\nhush\n"))
    assert "TRY_CAST" in report.rule("cast").message and "gate check" in report.rule("cast").message
    assert "hush" not in report.model_dump_json() + stored(project)
    assert "'hush'" in project.check("a\nhush\n").rule("cast").message


def test_an_error_is_explained_without_its_value():
    remedies = {
        "error('Hush Error: ' || v)": "TRY()",
        "strptime(v, '%Y')": "try_strptime",
        "CAST(v AS DATE)": "TRY_CAST",
        "json_extract(v, 'a')": "json_valid",
        "json_extract('{}', '$' || v)": "TRY()",
        "length(v) * 9223372036854775807": "wider type",
        "(SELECT unnest([v, v || v]))": "several rows",
        "nothing": '"nothing" not found',
    }
    with DuckDB([]) as engine:
        engine.materialize("t", "SELECT 'hush' AS v")
        for expression, remedy in remedies.items():
            for run in (engine.rows, engine.table, lambda select: list(engine.stream(select))):
                with pytest.raises(EngineError) as caught:
                    run(f"SELECT {expression} FROM t")
                assert remedy in caught.value.redacted_message()
                assert "hush" not in caught.value.redacted_message().lower()


CANARIES = """
    source: {sql: "SELECT id, who AS person, pay FROM people"}
    schema:
      - {name: id, type: string}
      - {name: person, type: string, unique: true, max_length: 1}
      - {name: pay, type: integer, maximum: 1}
    rules:
      - {id: cast, assert: CAST(person AS INTEGER) > 0}
      - {id: row, violations: SELECT b.to_json() AS id FROM batch b}
      - {id: parent, violations: SELECT who AS id FROM people}
      - {id: top, metric: SELECT max(pay) FROM batch, maximum: 0}
      - {id: engines, reconcile: {query: "SELECT person, count(*) / 3 FROM batch GROUP BY person"}}
"""


@pytest.mark.proof
def test_no_output_holds_a_canary(project, hook, caplog, capfd):
    import dagster

    from gate_pipeline.orchestration import build_definitions

    caplog.set_level(logging.DEBUG)
    columns = PEOPLE.replace("]", ", {name: pay, type: integer, classification: personal}]")
    project.contract("name: people\nowner: {team: payments-eng}", columns, name="people")
    project.gate.run("people", None, project.write("people.csv", "id,who,pay\n" + "a,hush,8765432\n" * 2))
    project.contract(HEAD, CANARIES)
    job = build_definitions(project.root / "contracts", project.store).resolve_job_def("payments_gate")
    with dagster.DagsterInstance.ephemeral() as instance:
        run = job.execute_in_process(instance=instance, raise_on_error=False)
        outputs = {"events": "".join(map(dagster.serialize_value, instance.all_logs(run.run_id)))}
    project.write("copy.csv", "id,person,pay\n" + "a,hush,8765432\n" * 2)
    formats = ("text", "json", "junit", "github", "markdown", "html")
    commands = [
        *(f"check copy.csv --contract contracts/payments.yaml --format {name}" for name in formats),
        *(f"{command} payments --format {name}" for command in ("run", "show") for name in formats[:2]),
        "report --format html",
        "status",
    ]
    for command in commands:
        outputs[command] = str(project.cli(*command.split()))
    project.cli("alert")
    outputs |= {"alerts": "".join(hook.messages), "store": stored(project)}
    assert [name for name, text in outputs.items() if "person.unique" not in text and "html" not in name] == []
    outputs |= {"log": caplog.text + str(capfd.readouterr()), "history": str(project.cli("history", "payments"))}
    assert [name for name, text in outputs.items() if "hush" in text or "8765432" in text] == []


DAILY = "partition: {grain: daily, start: 2024-03-01}"
ONLY_ID = "schema: [{name: id, type: string}]"


def drop_who(project, *more, partition=None):
    project.contract(HEAD, "version: 2", ONLY_ID, *more)
    operations.approve(project.gate, "payments", owner="o", reason="r")
    assert project.gate.run("payments", partition, project.write("ids.csv", "id\na\nb\n")).ok


def test_a_removed_classified_column_shows_nothing_while_its_return_awaits_approval(project):
    project.contract(HEAD, PEOPLE, DAILY)
    project.gate.run("payments", "2024-03-01", project.write("a.csv", "id,who\na,hush\n"))
    drop_who(project, DAILY, partition="2024-03-02")
    rule = "rules: [{id: old, violations: SELECT who FROM payments WHERE who IS NOT NULL}]"
    project.contract(HEAD, "version: 2", PEOPLE.replace(", classification: personal", ""), DAILY, rule)
    report = project.gate.run("payments", "2024-03-03", project.write("c.csv", "id\nc\n"))
    assert report.rule("old").samples[0].values == {"who": "***"}


def test_a_served_column_stays_classified_after_its_input_has_dropped_the_source(project):
    project.contract(HEAD, PEOPLE)
    project.gate.run("payments", None, project.write("a.csv", "id,who\na,hush\n"))
    derive(project, "child", "SELECT id AS code, who AS person FROM payments")
    assert project.gate.run("child").ok
    drop_who(project)
    [report] = operations.audit_served(project.gate, "child")
    assert shown(report)["person"] == "***"


def test_old_partitions_stay_classified_after_the_query_has_changed(project):
    project.contract(HEAD, PEOPLE)
    project.gate.run("payments", None, project.write("a.csv", "id,who\na,hush\n"))
    derive(project, "child", "SELECT id AS code, who AS person FROM payments", DAILY)
    assert project.gate.run("child", "2024-03-01").ok
    derive(project, "child", "SELECT id AS code, id AS person FROM payments", DAILY)
    operations.approve(project.gate, "child", owner="o", reason="r")
    assert project.gate.run("child", "2024-03-02").ok
    [report] = operations.audit_served(project.gate, "child", last="2024-03-01")
    assert shown(report) == {"code": "a", "person": "***"}
