import re
import shlex
from pathlib import Path

import typer

from gate_pipeline.cli import app

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", README, re.MULTILINE | re.DOTALL)


def without_ids(text):
    return re.sub(r"\b[0-9a-f]{16}\b", "ID", text)


def test_the_examples_do_what_the_readme_says(project):
    for name, content in re.findall(r"`([\w/.-]+)`:\n\n```(?:yaml|csv)\n(.*?)```", README, re.DOTALL):
        project.write(name, content)
    [session], [program] = blocks("console"), blocks("python")
    command, _, output = session.partition("\n")
    ran = project.cli(*shlex.split(command)[2:])
    assert (ran.code, without_ids(ran.out)) == (1, without_ids(output))
    exec(program, {})
    assert project.served("order_id", "orders") == ["A-17", "A-18"]


def test_every_make_target_and_link_in_the_docs_exists():
    targets = set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        text = page.read_text()
        assert set(re.findall(r"(?:^|`)make ([a-z-]+)(?=`| +#|$)", text, re.MULTILINE)) <= targets, page
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", text, flags=re.DOTALL)
        for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", prose):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"


def test_every_command_and_option_is_documented_and_has_an_example():
    page = (ROOT / "docs/cli.md").read_text()
    for name, command in typer.main.get_command(app).commands.items():
        [row] = [line for line in page.splitlines() if re.match(rf"\| `gate {name}\b", line)]
        assert f"gate {name}" in command.help
        shared = {"--contracts", "--store", "--ledger", "--format"}
        options = {option for parameter in command.params for option in parameter.opts if option.startswith("--")}
        assert options - shared <= set(re.findall(r"--[a-z-]+", row)), name
