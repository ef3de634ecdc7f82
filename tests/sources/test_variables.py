"""`${NAME}` in a source's locations."""

import json

import pytest

from gate_pipeline import check, operations
from tests.support.project import DAY, PAYMENTS, failed, payments

CONTRACT = PAYMENTS.replace("../incoming", "${DROP}")


def test_the_store_keeps_the_text_so_the_location_may_move(project, monkeypatch):
    project.contract(CONTRACT)
    project.deliver(payments("a"))
    monkeypatch.setenv("DROP", f"{project.root}/incoming/")
    assert [report.outcome for report in operations.backfill(project.gate, "payments")] == ["published"]
    (project.root / "incoming").rename(project.root / "moved")
    monkeypatch.setenv("DROP", "../moved")
    assert project.gate.run("payments", DAY).outcome == "unchanged"
    [activated] = project.events("activated")
    assert activated.contract.load().source.path.startswith("${DROP}/")
    assert str(project.root / "incoming") not in json.dumps(activated.contract.model_dump(mode="json"))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("", "source.path of payments reads ${DROP}, which is not set"),
        ("/data/*", "Give a plain path"),
        ("/data/{year}", "Give a plain path"),
        ("s3://user:hunter2@bucket", "with no credentials"),
        ("ftp://user:hunter2@host", "not a ftp:// URL"),
    ],
)
@pytest.mark.parametrize("selection", [[], ["--partition", DAY]])
def test_a_bad_variable_is_an_error(project, monkeypatch, value, message, selection):
    project.contract(CONTRACT)
    monkeypatch.setenv("DROP", value)
    ran = project.cli("run", "payments", *selection)
    assert ran.code == 2
    assert message in " ".join(ran.err.split())
    assert "hunter2" not in ran.err


def test_markers_and_control_files_read_variables_too(project, monkeypatch):
    source = """/*", ready: "${DROP}/{partition}.done", control: "${DROP}/{partition}.json"}"""
    rule = "rules: [{id: total, metric: SELECT count(*) FROM batch, equals: SELECT n FROM control}]"
    project.contract(CONTRACT.replace('/*"}', source), rule)
    control = project.write(f"incoming/{DAY}.json", '{"n": 2}')
    # A producer has no such variable, and hands the files over.
    assert failed(check([project.deliver(payments("a")), control], project.gate.contract("payments"))) == ["total"]
    monkeypatch.setenv("DROP", "../incoming")
    assert project.gate.run("payments", DAY).outcome == "missing"
    project.write(f"incoming/{DAY}.done", "")
    assert failed(project.gate.run("payments", DAY)) == ["total"]


def test_nothing_else_is_expanded(project, monkeypatch):
    for name in ("partition", "DROP"):
        monkeypatch.setenv(name, "other")
    path = PAYMENTS.replace("payments/{partition}", "$DROP/${partition}")
    project.contract(path, """rules: [{id: same, assert: "id = '${DROP}'"}]""")
    project.write(f"incoming/$DROP/${DAY}/a.csv", payments("${DROP}"))
    assert project.gate.run("payments", DAY).outcome == "published"
