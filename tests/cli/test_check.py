import shlex
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from tests.support.project import DAY, DAY2, payments

ODD = "<b>&%0A\x01\uffff\n::stop|``` @all"
ORDERS = """
    name: orders
    owner: {team: shop}
    schema:
      - {name: note, type: string, max_length: 3, severity: warn}
      - {name: status, type: string, enum: [paid]}
      - {name: buyer, type: string, references: people.id}
      - {name: email, type: string, classification: personal, max_length: 3}
"""


@pytest.fixture
def refused(project):
    """Runs `gate check` on a file with a warning, two failures and a rule that needs the store."""
    project.contract(ORDERS, name="orders")
    project.write("a,b:c.csv", f'note,status,buyer,email\nlong,paid,1,ann@example.com\nok,"{ODD}",2,\n')

    def run(*options):
        ran = project.cli("check", "a,b:c.csv", "--contract", "orders", *options)
        assert (ran.code, ran.err) == (1, "")
        assert "ann@" not in ran.out
        return ran.out

    return run


def test_quiet_is_one_line(refused):
    [line] = refused("--quiet").splitlines()
    assert line.startswith("orders  BLOCKED  2 rows  failed: status.enum, email.max_length; 1 warning; ")
    assert line.endswith("skipped")


def test_junit_fails_what_blocks_and_skips_what_needs_a_store(refused):
    root = ElementTree.fromstring(refused("--format", "junit"))
    cases = {case.get("name"): [child.tag for child in case] for case in root.iter("testcase")}
    assert list(cases.items())[:3] == [
        ("status.enum", ["failure"]),
        ("email.max_length", ["failure"]),
        ("note.max_length", ["system-out"]),
    ]
    assert (cases["buyer.references"], cases["note.type"]) == (["skipped"], [])
    assert (root.get("failures"), root.get("tests")) == ("2", str(len(cases)))
    assert all(words in root.find(".//failure").text for words in ("Expected:", "a,b:c.csv:3  <b>&", "Fix:"))


def test_github_annotations_point_at_the_line_and_data_cannot_start_a_command(refused, monkeypatch):
    monkeypatch.delenv("GITHUB_WORKSPACE", raising=False)
    lines = refused("--format", "github").splitlines()
    assert [line.split()[0] for line in lines] == ["::error", "::error", "::warning", "::notice", "orders"]
    assert lines[0].startswith("::error file=a%2Cb%3Ac.csv,line=3,title=orders%3A status.enum::Expected: ")
    assert "<b>&%250A" in lines[0]


def test_markdown_keeps_data_inside_a_fence(refused):
    before, inside, _ = refused("--format", "markdown").split("````")
    assert "<b>" in inside
    assert "<b>" not in before
    assert all(label in before for label in ("status.enum", "**Expected:**", "**Found:**", "**Fix:**"))


def test_html_shows_data_as_text_and_loads_nothing(refused):
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(refused("--format", "html"))
    text = " ".join(texts)
    assert not tags & {"b", "script", "link", "img"}
    assert text.index("2 problems to fix") < text.index("<b>&%0A") < text.index("Warning") < text.index("Not checked")


def test_one_run_writes_several_reports(refused, project):
    assert len(refused("-q", "--report", "out/a.xml", "--report", "out/a.html").splitlines()) == 1
    assert [path.read_text()[:5] for path in sorted(project.root.glob("out/*"))] == ["<!doc", "<?xml"]


@pytest.mark.parametrize("options", [("--report", "a.pdf"), ("--report", "a.json"), ("-q", "--format", "html")])
def test_options_that_make_no_sense_are_bad_usage(project, options):
    project.contract()
    data = project.write("a.json", "[]")
    assert project.cli("check", "a.json", "--contract", "payments", *options).code == 2
    assert data.read_text() == "[]"


def outcomes(ran):
    return [(each["dataset"], each["partition"], each["outcome"]) for each in ran.objects]


@pytest.fixture
def stages(project):
    for name in ("orders", "orders_clean", "totals"):
        project.contract(f"name: {name}\nowner: {{team: shop}}\nschema: [{{name: n, type: integer}}]", name=name)
    project.write("out/01_orders_2024-03-01.csv", "n\n1\n")
    project.write("out/orders-clean/part-0.jsonl", '{"n": "x"}\n')
    project.write("out/notes.txt", "hello")
    return project


def test_a_folder_is_matched_to_contracts_and_a_stage_with_no_file_fails(stages):
    ran = stages.cli("check", "out", "--format", "json")
    assert outcomes(ran) == [("orders", None, "passed"), ("orders_clean", None, "blocked"), ("totals", None, "missing")]
    assert ran.code == 1
    assert "out/notes.txt" in ran.err


@pytest.mark.parametrize("format", ["text", "junit", "github", "markdown", "html"])
def test_every_format_reports_a_missing_stage(stages, format):
    assert "is named for totals" in stages.cli("check", "out", "--format", format).out


def test_a_named_file_with_no_contract_is_bad_usage(stages):
    ran = stages.cli("check", "out/notes.txt", "out/01_orders_2024-03-01.csv")
    assert (ran.code, ran.out) == (2, "")
    assert "--contract" in ran.err


def test_the_hook_audits_a_changed_file_with_the_rest_of_its_delivery(project):
    [hook] = yaml.safe_load((Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text())[:1]
    project.contract()
    project.deliver(payments("a"), name="one.csv")
    changed = [project.deliver(payments("a"), name="two.csv"), project.deliver(payments("b"), DAY2)]
    ran = project.cli(*shlex.split(hook["entry"])[1:], *changed, "--format", "json")
    assert outcomes(ran) == [("payments", DAY, "blocked"), ("payments", DAY2, "passed")]


def test_check_loads_only_what_it_needs(project):
    contract, data = project.contract(), project.write("a.csv", payments("a"))
    heavy = {"dagster", "sqlalchemy", "deltalake", "jinja2", "openpyxl", "gate_pipeline.reports.junit"}
    script = (
        "import atexit, sys; from gate_pipeline.cli import main;"
        f"atexit.register(lambda: print({heavy!r} & set(sys.modules))); main()"
    )
    command = [sys.executable, "-c", script, "check", data, "--contract", contract, "-q"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-1] == "set()"


def test_a_named_file_of_another_partition_does_not_pass_unchecked(project):
    project.contract()
    good, bad = project.deliver(payments("a")), project.deliver(payments("b", "b"), DAY2)
    ran = project.cli("check", good, bad, "--partition", DAY)
    assert ran.code == 2 and f"{DAY2}/payments.csv is not in partition {DAY}" in ran.err
    assert project.cli("check", "incoming", "--partition", DAY).code == 0
