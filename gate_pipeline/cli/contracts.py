"""Commands for writing contracts. They need no store."""

import io
import json
import sys
from datetime import date
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gate_pipeline.cli.app import ContractsOption, Format, FormatOption, app
from gate_pipeline.cli.output import note, say


@app.command()
def lint(
    files: Annotated[list[Path] | None, typer.Argument(metavar="[FILE]...", help="Default: every contract.")] = None,
    format: FormatOption = Format.text,
    contracts: ContractsOption = None,
) -> None:
    """Load contracts, check them against each other, and point out what is probably not meant.

    Exits with 1 if a contract loads but has a rule that cannot run, which would block every batch.

    \b
    gate lint
    gate lint contracts/payments.yaml
    """
    from gate_pipeline.audit.rules.reconcile import ENGINES
    from gate_pipeline.catalog.lint import lint_files
    from gate_pipeline.common.text import plural
    from gate_pipeline.reports.wording import printable
    from gate_pipeline.settings import Settings

    found = lint_files(files or [], Settings.resolve(contracts).contracts, date.today(), list(ENGINES))
    for each in found:
        if format == "json":
            kinds = ("errors", "warnings", "blocking", "skipped")
            listed = {kind: [vars(problem) for problem in getattr(each, kind)] for kind in kinds}
            ok = not (each.errors or each.blocking)
            say(json.dumps({"dataset": each.dataset, "ok": ok, "rules": each.rules, **listed}))
            continue
        labelled = {"error": each.errors, "blocks": each.blocking, "warning": each.warnings, "skipped": each.skipped}
        for kind, problems in labelled.items():
            for problem in problems:
                say(printable(str(problem).replace(": ", f": {kind}: ", 1)))
        if each.blocking:
            say(f"{each.dataset}: every batch will be blocked by {plural(len(each.blocking), 'rule')} that cannot run")
        elif not each.errors:
            say(f"{each.dataset}: ok, {each.rules} rules")
    raise typer.Exit(2 if any(each.errors for each in found) else int(any(each.blocking for each in found)))


class Target(StrEnum):
    native = "native"
    odcs = "odcs"
    dbt = "dbt"
    jsonschema = "jsonschema"


@app.command()
def convert(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A contract in any dialect, or FILE#name.")],
    to: Annotated[Target, typer.Option("--to", help="The dialect to print.")],
) -> None:
    """Print a contract in another dialect. What that cannot carry is listed on stderr.

    \b
    gate convert contracts/payments.yaml --to odcs > payments.odcs.yaml
    gate convert 'models/schema.yml#orders' --to native
    """
    from gate_pipeline.catalog.dialects.export import export
    from gate_pipeline.catalog.loader import load_contract
    from gate_pipeline.reports.wording import printable

    text, lost = export(load_contract(file), to)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # A contract is UTF-8, whatever the locale.
    print(text, end="", flush=True)
    for each in lost:
        note(printable(f"Not carried to {to}: {each}"))


@app.command()
def schema() -> None:
    """Print the JSON Schema of the native contract format, for completion in an editor.

    \b
    gate schema > contract.schema.json
    """
    from gate_pipeline.catalog.dialects.editor_schema import editor_schema

    print(json.dumps(editor_schema(), indent=2), flush=True)
