"""Commands for writing contracts: lint, convert and schema. They need no store."""

import io
import json
import sys
from datetime import date
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gate_pipeline.cli import options
from gate_pipeline.cli.app import app
from gate_pipeline.cli.output import Format, note, printable, say
from gate_pipeline.common.text import plural
from gate_pipeline.settings import Settings


@app.command()
def lint(
    files: Annotated[list[Path] | None, typer.Argument(metavar="[FILE]...", help="Default: every contract.")] = None,
    format: options.OutputFormat = Format.text,
    contracts: options.Contracts = None,
) -> None:
    """Load contracts, check them against each other, and point out what is probably not meant.

    Exits with 1 if a contract loads but has a rule that cannot run, which would block every batch.

    \b
    gate lint
    gate lint contracts/payments.yaml
    """
    from gate_pipeline.catalog.lint import lint_files

    results = lint_files(files or [], Settings.resolve(contracts).contracts, date.today())
    for result in results:
        if format == "json":
            kinds = ("errors", "warnings", "blocking", "skipped")
            listed = {kind: [vars(problem) for problem in getattr(result, kind)] for kind in kinds}
            ok = not (result.errors or result.blocking)
            named = {"dataset": None, "library": result.dataset} if result.is_library else {"dataset": result.dataset}
            say(json.dumps({**named, "ok": ok, "rules": result.rules, **listed}))
            continue
        labelled = {
            "error": result.errors,
            "blocks": result.blocking,
            "warning": result.warnings,
            "skipped": result.skipped,
        }
        for kind, problems in labelled.items():
            for problem in problems:
                say(printable(str(problem).replace(": ", f": {kind}: ", 1)))
        if result.blocking:
            rules = plural(len(result.blocking), "rule")
            say(f"{result.dataset}: every batch will be blocked by {rules} that cannot run")
        elif not result.errors:
            say(f"{result.dataset}: ok, {'a library' if result.is_library else f'{result.rules} rules'}")
    if any(result.errors for result in results):
        raise typer.Exit(2)
    raise typer.Exit(1 if any(result.blocking for result in results) else 0)


class Dialect(StrEnum):
    native = "native"
    odcs = "odcs"
    dbt = "dbt"
    dbt_source = "dbt-source"
    great_expectations = "great-expectations"
    jsonschema = "jsonschema"


@app.command()
def convert(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A contract in any dialect, or FILE#name.")],
    to: Annotated[Dialect, typer.Option("--to", help="The dialect to print.")],
) -> None:
    """Print a contract in another dialect. What that cannot carry is listed on stderr.

    \b
    gate convert contracts/payments.yaml --to odcs > payments.odcs.yaml
    gate convert contracts/payments.yaml --to dbt-source > models/gate_payments.yml
    gate convert contracts/payments.yaml --to great-expectations > payments.json
    gate convert 'models/schema.yml#orders' --to native
    """
    from gate_pipeline.catalog.dialects.export import export
    from gate_pipeline.catalog.loader import load_contract

    text, lost = export(load_contract(file), to)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # A contract is UTF-8, whatever the locale.
    print(text, end="", flush=True)
    for feature in lost:
        note(printable(f"Not carried to {to}: {feature}"))


@app.command()
def schema() -> None:
    """Print the JSON Schema of the native contract format, for completion in an editor.

    \b
    gate schema > contract.schema.json
    """
    from gate_pipeline.catalog.dialects.editor_schema import editor_schema

    print(json.dumps(editor_schema(), indent=2), flush=True)
