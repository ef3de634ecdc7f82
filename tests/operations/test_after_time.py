from gate_pipeline import operations
from tests.support.project import failed

PEOPLE = """
    name: payments
    owner: {team: payments-eng}
    source: {path: ../incoming/payments/*}
    schema: [{name: id, type: string}]
"""


def test_a_new_mask_reaches_a_table_that_has_grown_stale(project):
    freshness = "freshness: {sla_hours: 1}"
    project.contract(PEOPLE, freshness, "audiences: {all: {columns: [id]}}")
    project.run("id\na\n", None)
    project.wait(days=2)
    project.contract(PEOPLE, freshness, "audiences: {all: {columns: [id], masks: {id: redact}}}")
    assert project.gate.run("payments").outcome == "published"
    assert project.served(dataset="payments__all") == ["***"]
    assert failed(operations.audit_served(project.gate, "payments")[0]) == ["freshness.sla"]


def test_a_new_distribution_rule_passes_over_releases_that_retention_removed(project):
    retention = "retention: {superseded_days: 1}"
    project.contract(PEOPLE, retention)
    for rows in ("id\na\n", "id\na\na\n"):
        project.run(rows, None)
    project.wait(days=2)
    assert "generation" in {each.kind for each in operations.gc(project.gate)}
    project.contract(PEOPLE, retention, "rules: [{id: mix, distribution: {column: id, max_shift: 10%}}]")
    report = project.run("id\nb\nb\n", None)
    assert (report.outcome, report.rule("mix").status) == ("published", "failed")


def test_old_samples_are_withheld_once_their_column_is_classified(project):
    project.contract(PEOPLE.replace("string", "string, max_length: 1"))
    attempt = project.run("id\nQuux\n", None).attempt
    assert "Quux" in project.cli("show", "payments", "--attempt", attempt).out
    project.contract(PEOPLE.replace("string", "string, max_length: 1, classification: personal"))
    project.gate.run("payments")
    shown = project.cli("show", "payments", "--attempt", attempt).out
    assert "id.max_length" in shown and "Quux" not in shown
