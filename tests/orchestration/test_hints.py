import ast
import re
from pathlib import Path
from typing import get_type_hints
from urllib.parse import parse_qs, urlparse

import pytest
import yaml

import gate_pipeline
from gate_pipeline.orchestration import operator_jobs
from gate_pipeline.orchestration.hints import Hints
from tests.support.project import PAYMENTS, payments

HINTS = Hints("lake")
PACKAGE = Path(gate_pipeline.__file__).parent
# No job reaches these: they are about commands' own arguments, or are written for a terminal or an alert.
NOT_IN_JOBS = re.compile(
    r"^(cli|producer|alerts|sample|orchestration|catalog/(dialects|git|folder))|^reports/(?!text|upkeep)"
    r"|migration|ledger_binding|operations/(verification|inspection|contract_diff)"
)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            "then  gate run a-b --quarantined",
            "then  launch the job lake_backfill with {dataset: a-b, quarantined: true}",
        ),
        (
            "with  gate run d --partition '2024-03-01|eu' --correction.",
            'with  the job lake_backfill with {dataset: d, correction: true, partitions: ["2024-03-01|eu"]}.',
        ),
        (
            "gate waive d --rule 'it'\"'\"'s a rule' --owner YOU  and",
            'launch the job lake_waive with {dataset: d, rule: "it\'s a rule", owner: YOU}  and',
        ),
        ("Again: gate run d --split --file a.csv", "Again: the job lake_backfill with {dataset: d, split: [a.csv]}"),
        (
            "then gate run d --file FILE",
            "then launch the job d_gate, with {files: [FILE]} in the config of its raw asset",
        ),
        ("Name one with --to; see: gate history d", "Name one with the field 'to'; see: the events of d"),
        ("like --partition 2024-03-01.", 'like partition: "2024-03-01".'),
        ("Choose with --by region=no.", 'Choose with by: {region: ["no"]}.'),
        ("use --from and --to.", "use the field 'first' and the field 'last'."),
        ("or add --give-up-notice.", "or add give_up_notice: true."),
        ("run: gate repair d", "run: gate repair d"),
        (
            "Again: gate run d --split --file o'clock.csv",
            'Again: the job lake_backfill with {dataset: d, split: ["o\'clock.csv"]}',
        ),
    ],
)
def test_commands_become_jobs_and_flags_become_fields(message, expected):
    assert HINTS.text(message) == expected


def messages():
    """The strings of the source that have a flag, with a word in place of each expression."""
    for path in PACKAGE.rglob("*.py"):
        if NOT_IN_JOBS.search(path.relative_to(PACKAGE).as_posix()) or "--" not in path.read_text():
            continue
        pending = [ast.parse(path.read_text())]
        while pending:
            node = pending.pop()
            if isinstance(node, ast.JoinedStr):
                yield "".join(part.value if isinstance(part, ast.Constant) else "x" for part in node.values)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value
            elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
                pending += ast.iter_child_nodes(node)


def test_no_message_that_a_job_can_give_keeps_a_flag_or_names_a_field_that_its_job_lacks():
    flagged = [message for message in messages() if re.search(r"(^| )--[a-z]", message)]
    assert len(flagged) > 15
    translated = map(HINTS.text, flagged)
    assert [text for text in translated if re.search(r"(^| )--[a-z]", text) and "in a terminal" not in text] == []
    links = [urlparse(url) for message in flagged for url in re.findall(r"\]\((.*?)\)", HINTS.links(message))]
    assert len(links) > 5
    for link in links:
        action = getattr(operator_jobs, link.path.split("/")[2].removeprefix("lake_"))
        config = yaml.safe_load(parse_qs(link.query)["config"][0])
        assert config.keys() <= get_type_hints(action)["config"].model_fields.keys()


def test_a_value_that_looks_like_a_command_stays_as_it_is(project):
    project.contract(PAYMENTS)
    text = HINTS.report_text(project.run(payments("gate run x --atomic", "gate run x --atomic")))
    assert text.count("gate run x --atomic") == 2 and "--quarantined" not in text
