import re

import pytest

from gate_pipeline import load_contract
from gate_pipeline.errors import ContractError

HEAD = "name: payments\nowner: {team: pay}\nschema: [{name: Order, type: integer}, {name: end, type: integer}]\n"
ENDLESS = "SELECT count(*) FROM range(levenshtein(repeat('a', 800000), repeat('b', 800000)))"


@pytest.mark.parametrize(
    "rest",
    [
        "rules: [{id: r, assert: order > 0}]",
        """rules: [{id: r, violations: 'SELECT "end" FROM batch WHERE order < 0'}]""",
        "audiences: {all: {columns: [end], rows: order > 0}}",
    ],
)
def test_a_column_named_like_a_keyword_gets_a_hint(project, rest):
    with pytest.raises(ContractError, match=r'needs double quotes: "Order"\.$'):
        load_contract(project.contract(HEAD, rest))


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("$DATA/a.csv", "warning: $DATA is not expanded"),
        ("${DATA}/a.csv", "warning: ${DATA} is not set here"),
        ("${DATA:-x}/a.csv", "${DATA:-x} is not expanded"),
        ("~/a.csv", "warning: ~ is not expanded"),
        ("$partition/a.csv", "write {partition}"),
    ],
)
def test_shell_syntax_in_a_path_is_pointed_out(project, path, said):
    project.contract(HEAD, f"source: {{path: '{path}'}}")
    ran = project.cli("lint")
    assert said in ran.out + ran.err


@pytest.mark.proof
def test_sql_that_never_binds_breaks_only_its_own_contract(project, monkeypatch):
    monkeypatch.setenv("GATE_MAX_CONTRACT_SECONDS", "1")
    project.contract(HEAD, """rules: [{id: r, assert: '"end" > 0'}]""")
    native = project.contract(
        HEAD.replace("payments", "a"), f'rules: [{{id: r, metric: "{ENDLESS}", equals: 1}}]', name="a"
    )
    foreign = project.contract(
        "apiVersion: v3.1.0\nkind: DataContract",
        f'schema: [{{name: b, properties: [{{name: x}}], quality: [{{type: sql, query: "{ENDLESS}", mustBe: 1}}]}}]',
        name="b",
    )
    project.write("a.csv", "Order,end\n1,1\n")

    def gate(*arguments):
        # In a process of its own, since a statement that is left behind keeps a core busy until the process ends.
        process = project.process(*arguments)
        return "".join(process.communicate()), process.returncode

    for file in (native, foreign):
        said, code = gate("check", "a.csv", "--contract", file)
        assert re.search(r"yaml:\d: .*took over 1 s.*GATE_MAX_CONTRACT_SECONDS", said)
        assert code == 2
    assert gate("check", "a.csv", "--contract", "payments")[1] == 0
    said, code = gate("status")
    assert ("payments" in said, code) == (True, 0)
