import re
from decimal import Decimal
from typing import get_args

import pytest
import typer

from gate_pipeline import load_contract
from gate_pipeline.cli import app
from gate_pipeline.contract import model
from gate_pipeline.contract.columns import Shape
from gate_pipeline.contract.rules import rules_of
from tests.docs.examples import DOCS
from tests.support.project import DAY, DAY2
from tests.support.rule_cases import DAILY

REFERENCE = DOCS / "reference"
TEXT = (REFERENCE / "contracts.md").read_text() + (REFERENCE / "rules.md").read_text()
EXAMPLES = re.findall(r"```yaml\n(.*?)```", TEXT, re.DOTALL)
#: The sections that have a table of keys, each with the block that those belong to.
SECTIONS = {
    "Top level": "",
    "Source": "source.",
    "Partitions": "partition.",
    "Delivery": "delivery.",
    "Columns": "schema.",
    "Freshness, volume and privacy": "",
    "Rules of your own": "rules.",
}


@pytest.mark.parametrize("at", range(len(EXAMPLES)))
def test_each_example_loads_and_its_built_in_rules_are_listed(project, at):
    rules = rules_of(load_contract(project.write("example.yaml", EXAMPLES[at])))
    assert [rule.id for rule in rules if rule.where[:1] not in (("schema",), ("rules",)) and rule.id not in TEXT] == []


def blocks_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, model.Model):
        return [annotation]
    return [block for argument in get_args(annotation) for block in blocks_in(argument)]


def keys_of(block, prefix=""):
    """Each key by its path, like `source.batch.seconds`. A nested value has a column's keys, so those come once."""
    for name, info in block.model_fields.items():
        yield (path := prefix + (info.alias or name))
        for inner in () if issubclass(block, Shape) else blocks_in(info.annotation):
            yield from keys_of(inner, f"{path}.")


def rows_by_key():
    """By path, the rest of the row that begins with the key."""
    rows = {}
    for heading, prefix in SECTIONS.items():
        [section] = re.findall(rf"^## {heading}\n(.*?)^#+ ", TEXT, re.DOTALL | re.MULTILINE)
        for table in re.findall(r"^\| (?:Key|Kind) \|.*\n.*\n((?:\|.*\n)+)", section, re.MULTILINE):
            for first, rest in re.findall(r"^\|(.*?)\|(.*)", table, re.MULTILINE):
                rows |= {prefix + key: rest for key in re.findall(r"`(.+?)`", first)}
    return rows


def test_every_key_is_documented_in_its_own_place():
    keys, rows = set(keys_of(model.Contract)), rows_by_key()
    with_rows = {path.rpartition(".")[0] for path in rows}

    def is_documented(path):
        """In a row of its own or, if no key of its block has one, in the block's row."""
        block, _, key = path.rpartition(".")
        return path in rows if block in with_rows else f"`{key}`" in rows.get(block, "")

    assert [path for path in sorted(keys) if not is_documented(path)] == []
    assert rows.keys() - keys == {"include", "schema.use", "rules.use"}  # Loading puts a library's text in their place.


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
