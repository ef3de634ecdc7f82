"""Commands for writing contracts. They need no store."""

import json
from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from gate_pipeline.cli.app import ContractsOption, Format, FormatOption, app
from gate_pipeline.cli.output import say


@app.command()
def lint(
    files: Annotated[list[Path] | None, typer.Argument(metavar="[FILE]...", help="Default: every contract.")] = None,
    format: FormatOption = Format.text,
    contracts: ContractsOption = None,
) -> None:
    """Load contracts, check them against each other, and point out what is probably not meant.

    \b
    gate lint
    gate lint contracts/payments.yaml
    """
    from gate_pipeline.contract.lint import lint_files
    from gate_pipeline.reports.wording import printable
    from gate_pipeline.settings import Settings

    found = lint_files(files or [], Settings.resolve(contracts).contracts, date.today())
    for each in found:
        if format == "json":
            listed = {"errors": [vars(p) for p in each.errors], "warnings": [vars(p) for p in each.warnings]}
            say(json.dumps({"dataset": each.dataset, "ok": not each.errors, "rules": each.rules, **listed}))
            continue
        for kind, problems in (("error", each.errors), ("warning", each.warnings)):
            for problem in problems:
                say(printable(str(problem).replace(": ", f": {kind}: ", 1)))
        if not each.errors:
            say(f"{each.dataset}: ok, {each.rules} rules")
    raise typer.Exit(2 if any(each.errors for each in found) else 0)
