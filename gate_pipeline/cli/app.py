"""The application, and the options that commands share."""

import re
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gate_pipeline.errors import UsageError

if TYPE_CHECKING:
    from gate_pipeline.gate import Gate

app = typer.Typer(
    help="A publish gate: readers only ever see data that passed its contract.",
    epilog="Exit codes: 0 passed; 1 refused or missing; 2 bad usage or a bad contract; 3 the gate could not work. "
    "Add --debug to any command for a traceback.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"gate-pipeline {version('gate-pipeline')}")
        raise typer.Exit


@app.callback()
def _start(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    from gate_pipeline.cli.output import progress_bars

    context.with_resource(progress_bars())


class Format(StrEnum):
    text = "text"
    json = "json"


Dataset = Annotated[str, typer.Argument(metavar="DATASET", help="The name in its contract.", show_default=False)]
ContractsOption = Annotated[
    str | None,
    typer.Option("--contracts", metavar="DIR", help="The contracts. Default: GATE_CONTRACTS, or contracts."),
]
StoreOption = Annotated[
    str | None,
    typer.Option("--store", metavar="DIR", help="A folder, or s3://. Default: GATE_STORE, or data/store."),
]
LedgerOption = Annotated[
    str | None,
    typer.Option("--ledger", metavar="FILE", help="A file, or postgresql://. Default: GATE_LEDGER, or in the store."),
]
FormatOption = Annotated[Format, typer.Option("--format", help="With json, one object a line.")]
PartitionOption = Annotated[
    str | None, typer.Option("--partition", metavar="P", help="One partition, like 2026-10-03.")
]
FromOption = Annotated[str | None, typer.Option("--from", metavar="A", help="The first partition of a range.")]
ToOption = Annotated[str | None, typer.Option("--to", metavar="B", help="The last partition of a range.")]
OwnerOption = Annotated[str, typer.Option("--owner", metavar="WHO", help="Who answers for this. It is recorded.")]
ReasonOption = Annotated[str, typer.Option("--reason", metavar="TEXT", help="Why. It is recorded.")]


def local_path(given: str) -> Path:
    """pathlib would take s3://bucket/file for a file in a local folder named `s3:`."""
    if found := re.match(r"\w{2,}://", given):
        raise UsageError(f"Give a local path here, not a URL ({found[0]}).")
    return Path(given)


def open_gate(contracts: str | None, store: str | None, ledger: str | None) -> "Gate":
    from gate_pipeline.gate import Gate

    return Gate(contracts, store, ledger)
