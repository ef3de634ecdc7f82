"""Commands for writing contracts and meeting them. They need no store."""

import json
from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from gate_pipeline.cli.app import ContractsOption, Format, FormatOption, PartitionOption, app
from gate_pipeline.cli.output import emit_reports, say


@app.command()
def check(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="One delivery: files or a folder.")],
    contract: Annotated[str, typer.Option("--contract", metavar="C", help="A contract file, or a dataset's name.")],
    partition: PartitionOption = None,
    format: FormatOption = Format.text,
    contracts: ContractsOption = None,
) -> None:
    """Audit files against a contract, with no store: the producer's own gate.

    \b
    gate check export.csv --contract contracts/payments.yaml
    """
    from gate_pipeline.build.check import check
    from gate_pipeline.contract.catalog import Catalog
    from gate_pipeline.settings import Settings

    is_name = not Path(contract).is_file() and contract.replace("-", "_").isidentifier()
    chosen = Catalog(Settings.resolve(contracts).contracts).get(contract) if is_name else contract
    emit_reports([check(files, chosen, partition=partition)], format, "")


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
