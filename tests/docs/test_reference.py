import re
from decimal import Decimal

import pytest
import typer

from gate_pipeline import load_contract
from gate_pipeline.cli import app
from gate_pipeline.contract import model
from gate_pipeline.contract.rules import rules_of
from tests.docs.examples import DOCS
from tests.support.project import DAY, DAY2
from tests.support.rule_cases import DAILY

REFERENCE = DOCS / "reference"
TEXT = (REFERENCE / "contracts.md").read_text() + (REFERENCE / "rules.md").read_text()
EXAMPLES = re.findall(r"```yaml\n(.*?)```", TEXT, re.DOTALL)


@pytest.mark.parametrize("at", range(len(EXAMPLES)))
def test_each_example_loads_and_its_built_in_rules_are_listed(project, at):
    rules = rules_of(load_contract(project.write("example.yaml", EXAMPLES[at])))
    assert [rule.id for rule in rules if rule.where[:1] not in (("schema",), ("rules",)) and rule.id not in TEXT] == []


def test_every_key_is_documented():
    models = [each for each in vars(model).values() if isinstance(each, type) and issubclass(each, model.Model)]
    keys = {info.alias or name for each in models for name, info in each.model_fields.items()}
    assert [key for key in keys if not re.search(rf"[`.]{key}[`:]", TEXT)] == []


def test_the_derived_example_renames_columns_and_keeps_every_cent(project):
    columns = "schema: [{name: charge_id, type: string}, {name: amount_cents, type: integer}]"
    project.contract(DAILY.replace("payments", "charges"), columns, name="charges")
    project.contract(EXAMPLES[-1], name="revenue")
    project.run("charge_id,amount_cents\na,9007199254740993\nb,-1\n", DAY, "charges")
    project.run("charge_id,amount_cents\nc,5\n", DAY2, "charges")
    assert project.gate.run("revenue", DAY).outcome == "published"
    assert project.served("id, amount", "revenue") == [("a", Decimal("90071992547409.93")), ("b", Decimal("-0.01"))]


def test_every_command_and_option_is_documented_and_has_an_example():
    page = (REFERENCE / "commands.md").read_text()
    for name, command in typer.main.get_command(app).commands.items():
        [row] = [line for line in page.splitlines() if re.match(rf"\| `gate {name}\b", line)]
        assert f"gate {name}" in command.help
        shared = {"--contracts", "--store", "--ledger", "--format"}
        options = {option for parameter in command.params for option in parameter.opts if option.startswith("--")}
        assert options - shared <= set(re.findall(r"--[a-z-]+", row)), name
