import ast
import html
import re
from pathlib import Path

import pytest

import gate_pipeline

ORDERS = """
    name: orders
    owner: {team: shop}
    schema:
      - {name: id, type: integer, required: true}
      - {name: day, type: date}
      - {name: amount, type: "decimal(6,2)"}
      - {name: country, type: string, enum: [DE]}
"""
HEADER = "id,day,amount,country\n"
#: Advice that names a contract's key, or says to change the contract.
CONTRACT_ADVICE = re.compile(
    r"(?i)\b(set|correct|remove|see|use) (source\.|privacy\.|volume\.|round|coerce|format|extra_|the setting)"
    r"|\bdeclare (it|a|more)\b|(columns|its|under) aliases|\bin the contract\b|the enum|late_days|null_values"
)


def report_for(project, content):
    project.contract(ORDERS, name="orders")
    project.write("orders.csv", content)
    page = project.cli("check", "orders.csv", "--contract", "orders", "--format", "html").out
    return html.unescape(page), project.cli("check", "orders.csv", "--contract", "orders").out


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (HEADER + ",2024-01-02,1.00,DE\n", "Fill in id."),
        (HEADER + "1,2024-01-02,1.00,SE\n", "Send a listed value."),
        (HEADER + "1,01/02/2024,1.005,DE\n", "may be day first or month first"),
        (HEADER + "1,2024-01-02,1,000.00,DE\n2,2024-01-02,1.00,DE\n", "Quote the cells that hold the delimiter."),
        ("number,day,amount,country\n1,2024-01-02,1.00,DE\n", "Send the column under its agreed name."),
        ("a,b\n1,2\n", "Start with a row of the columns' names."),
        (HEADER, "Deliver the rows."),
    ],
)
def test_a_supplier_is_told_what_to_send_and_only_we_what_to_set(project, content, advice):
    page, text = report_for(project, content)
    assert advice in page
    assert not CONTRACT_ADVICE.search(page)
    assert CONTRACT_ADVICE.search(text)


@pytest.mark.parametrize("broken", ['2,2024-01-02,1.00,"DE"x', "2,2024-01-02,1.00,DE,x"])
def test_every_broken_line_is_listed(project, broken):
    whole = "1,2024-01-02,1.00,DE"
    page, text = report_for(project, HEADER + "\n".join([whole, broken, whole, broken, whole, ""]))
    assert re.findall(r'<td class="narrow">(\d+)</td>', page) == ["3", "5"]
    assert re.findall(r"^ +orders.csv:(\d+) ", text, re.M) == ["3", "5"]


def test_no_message_on_a_file_gives_contract_advice_outside_its_brackets():
    package = Path(gate_pipeline.__file__).parent
    modules = [path for room in ("intake", "intake/formats", "audit/rules") for path in (package / room).glob("*.py")]
    sentences = []
    for module in modules:
        tree = ast.parse(module.read_text("utf-8"))
        docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        parts = {part for node in ast.walk(tree) if isinstance(node, ast.JoinedStr) for part in node.values}
        texts = {node for node in ast.walk(tree) if isinstance(node, ast.Constant | ast.JoinedStr)}
        sentences += map(ast.unparse, texts - docstrings - parts)
    # What starts with "set" is a part of a message, which is put inside the brackets.
    advice = [text for text in sentences if CONTRACT_ADVICE.search(text) and not re.match(r"f?.set ", text)]
    assert len(advice) > 20
    unbracketed = (re.sub(r"\(or, in the contract, [^()]*\)", "", text) for text in advice)
    assert [text for text in unbracketed if CONTRACT_ADVICE.search(text)] == []
