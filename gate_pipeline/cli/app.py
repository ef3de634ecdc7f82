"""The application, and the project that its commands work on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from inspect import Signature, signature
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from gate_pipeline.cli import options
from gate_pipeline.cli.output import progress_bars
from gate_pipeline.errors import UsageError
from gate_pipeline.settings import Settings

if TYPE_CHECKING:
    from gate_pipeline.contract.model import Contract
    from gate_pipeline.gate import Gate


class _Commands(TyperGroup):
    """Lists each command with its whole first sentence, which Typer would cut off at the end of the line."""

    def __init__(self, **attributes: Any) -> None:
        super().__init__(**attributes)
        for command in self.commands.values():
            command.short_help = command.get_short_help_str(limit=200)


app = typer.Typer(
    cls=_Commands,
    help="A publish gate: readers only ever see data that passed its contract.",
    epilog="Exit codes: 0 passed; 1 refused or missing; 2 bad usage or a bad contract; 3 the gate could not work. "
    "Add --debug to any command for a traceback.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"gate-pipeline {version('gate-pipeline')}")
        raise typer.Exit


@app.callback()
def _start(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    context.with_resource(progress_bars())


@dataclass(frozen=True)
class Project:
    """The options that say where a project is. The gate opens on first use, after a command has checked its usage."""

    contracts: options.Contracts = None
    store: options.Store = None
    ledger: options.Ledger = None

    @property
    def settings(self) -> Settings:
        return Settings.resolve(self.contracts, self.store, self.ledger)

    @cached_property
    def gate(self) -> "Gate":
        from gate_pipeline.gate import Gate

        return Gate(self.contracts, self.store, self.ledger)

    def contract(self, dataset: str, file: str | None) -> "Contract":
        """The dataset's contract: the deployed one, or that of `--contract FILE`."""
        from gate_pipeline.catalog.loader import load_contract
        from gate_pipeline.contract.model import dataset_name

        contract = load_contract(file) if file else self.gate.contract(dataset)
        if contract.dataset != dataset_name(dataset):
            raise UsageError(f"{file} is the contract of {contract.name}, not of {dataset}. Name the same dataset.")
        return contract


def project_command(function: Callable[..., None], allow_extra_args: bool = False) -> Callable[..., None]:
    """Register a command whose first parameter is a `Project`. The project's options follow the command's own."""

    @wraps(function)
    def command(contracts: str | None, store: str | None, ledger: str | None, **arguments: object) -> None:
        function(Project(contracts, store, ledger), **arguments)

    _, *own = signature(function).parameters.values()
    # Typer reads a command's options from its signature.
    command.__signature__ = Signature([*own, *signature(Project).parameters.values()])  # type: ignore[attr-defined]
    return app.command(context_settings={"allow_extra_args": allow_extra_args})(command)
