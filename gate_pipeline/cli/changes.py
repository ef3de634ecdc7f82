"""Commands for changing a contract."""

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from gate_pipeline.cli.alerts import alerting
from gate_pipeline.cli.app import (
    ContractsOption,
    Dataset,
    Format,
    FormatOption,
    LedgerOption,
    OwnerOption,
    ReasonOption,
    StoreOption,
    app,
    open_gate,
)
from gate_pipeline.cli.output import emit, note, say
from gate_pipeline.errors import UsageError

if TYPE_CHECKING:
    from gate_pipeline.contract.diff.changes import Change
    from gate_pipeline.contract.model import Consumer


def _lines(changes: Sequence["Change"], consumers: Sequence["Consumer"], marked: bool) -> Iterator[str]:
    for each in changes:
        yield f"  {'✗' if marked and each.needs_approval else '-'} {each.kind:<10}  {each}"
    if consumers:
        yield "  Affects " + ", ".join(each.name + (f" ({each.team})" if each.team else "") for each in consumers)


@app.command()
def diff(
    old: Annotated[str, typer.Argument(metavar="OLD", help="A contract, a data file, REV:PATH, or a git revision.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="A contract, a data file, or REV:PATH.")],
    format: FormatOption = Format.text,
) -> None:
    """Class what changed between two contracts or two data files. Exits with 1 if it needs approval.

    \b
    gate diff origin/main contracts/payments.yaml
    gate diff v1.2:contracts/payments.yaml HEAD:contracts/payments.yaml
    gate diff monday.csv tuesday.csv
    """
    from gate_pipeline import operations
    from gate_pipeline.reports.wording import printable

    found = operations.diff(old, new)
    verdict = "NEEDS APPROVAL" if found.needs_approval else "needs no approval" if found.changes else "no change"
    lines = [f"{found.dataset}  {verdict}", *_lines(found.changes, found.consumers, marked=True)]
    lines += ["  It breaks consumers, so it also needs a new version."] * found.needs_version
    emit(found, format, "\n".join(map(printable, lines)))
    raise typer.Exit(1 if found.needs_approval else 0)


@app.command()
def approve(
    dataset: Dataset,
    owner: OwnerOption,
    reason: ReasonOption,
    file: Annotated[
        str | None, typer.Option("--contract", metavar="FILE", help="Approve this file before it is deployed.")
    ] = None,
    give_up_notice: Annotated[
        bool, typer.Option("--give-up-notice", help="Remove or retype a column before its notice has run out.")
    ] = False,
    format: FormatOption = Format.text,
    contracts: ContractsOption = None,
    store: StoreOption = None,
    ledger: LedgerOption = None,
) -> None:
    """Sign off one exact change to the active contract. The next run makes it active.

    \b
    gate approve payments --owner payments-eng --reason "Sweden has launched"
    gate approve payments --contract proposed.yaml --owner payments-eng --reason "Agreed with finance"
    """
    from gate_pipeline import load_contract, operations
    from gate_pipeline.contract.model import dataset_name
    from gate_pipeline.reports.wording import printable

    gate = open_gate(contracts, store, ledger)
    contract = load_contract(file) if file else gate.contract(dataset)
    if contract.dataset != dataset_name(dataset):
        raise UsageError(f"{file} is the contract of {contract.name}, not of {dataset}. Name the same dataset.")
    with alerting(gate, dataset):
        approved = operations.approve(gate, contract, owner=owner, reason=reason, give_up_notice=give_up_notice)
    if approved is None:
        nothing = f"{contract.name}  nothing needs approval, so nothing was recorded"
        say(json.dumps({"dataset": contract.name, "id": None, "changes": []}) if format == "json" else nothing)
        return
    if format == "json":
        say(json.dumps({"dataset": contract.name, **approved.model_dump(mode="json", exclude={"contract"})}))
    else:
        lines = [
            f"{contract.name}  approval {approved.id} of {approved.old} → {approved.new} by {approved.owner}",
            *_lines(approved.changes, approved.consumers, marked=False),
            *(f"  Given up: {each}" for each in approved.notice_given_up),
        ]
        say("\n".join(map(printable, lines)))
    note(f"Next: {'deploy it, then  ' * bool(file)}gate run {contract.name}")
