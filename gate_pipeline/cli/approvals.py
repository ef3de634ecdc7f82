"""Commands for changing a contract: diff and approve."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from gate_pipeline.cli import options
from gate_pipeline.cli.alerts import send_alerts_after
from gate_pipeline.cli.app import Project, app, project_command
from gate_pipeline.cli.output import Format, emit, note, printable
from gate_pipeline.errors import UsageError

if TYPE_CHECKING:
    from gate_pipeline.contract.diff.changes import Change
    from gate_pipeline.contract.model import Consumer


def _change_lines(changes: Sequence["Change"], consumers: Sequence["Consumer"], marked: bool) -> Iterator[str]:
    for change in changes:
        yield f"  {'✗' if marked and change.needs_approval else '-'} {change.kind:<10}  {change}"
    if consumers:
        names = (f"{consumer.name} ({consumer.team})" if consumer.team else consumer.name for consumer in consumers)
        yield f"  Affects {', '.join(names)}"


@app.command()
def diff(
    old: Annotated[str, typer.Argument(metavar="OLD", help="A contract, a data file, REV:PATH, or a git revision.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="A contract, a data file, or REV:PATH.")],
    format: options.OutputFormat = Format.text,
) -> None:
    """Class what changed between two contracts or two data files. Exits with 1 if it needs approval.

    \b
    gate diff origin/main contracts/payments.yaml
    gate diff v1.2:contracts/payments.yaml HEAD:contracts/payments.yaml
    gate diff monday.csv tuesday.csv
    """
    from gate_pipeline import operations

    result = operations.diff(old, new)
    verdict = "needs no approval" if result.changes else "no change"
    if result.needs_approval:
        verdict = "NEEDS APPROVAL"
    lines = [f"{result.dataset}  {verdict}", *_change_lines(result.changes, result.consumers, marked=True)]
    if result.needs_version:
        lines.append("  It breaks consumers, so it also needs a new version.")
    emit(result, format, printable(*lines))
    raise typer.Exit(1 if result.needs_approval else 0)


@project_command
def approve(
    project: Project,
    dataset: options.Dataset,
    owner: options.Owner,
    reason: options.Reason,
    file: Annotated[
        str | None, typer.Option("--contract", metavar="FILE", help="Approve this file before it is deployed.")
    ] = None,
    give_up_notice: Annotated[
        bool, typer.Option("--give-up-notice", help="Remove or retype a column before its notice has run out.")
    ] = False,
    format: options.OutputFormat = Format.text,
) -> None:
    """Sign off one exact change to the active contract. The next run makes it active.

    \b
    gate approve payments --owner payments-eng --reason "Sweden has launched"
    gate approve payments --contract proposed.yaml --owner payments-eng --reason "Agreed with finance"
    """
    from gate_pipeline import load_contract, operations
    from gate_pipeline.contract.model import dataset_name

    gate = project.gate
    contract = load_contract(file) if file else gate.contract(dataset)
    if contract.dataset != dataset_name(dataset):
        raise UsageError(f"{file} is the contract of {contract.name}, not of {dataset}. Name the same dataset.")
    with send_alerts_after(gate, dataset):
        approved = operations.approve(gate, contract, owner=owner, reason=reason, give_up_notice=give_up_notice)
    if approved is None:
        nothing = f"{contract.name}  nothing needs approval, so nothing was recorded"
        emit({"dataset": contract.name, "id": None, "changes": []}, format, nothing)
        return
    text = printable(
        f"{contract.name}  approval {approved.id} of {approved.old} → {approved.new} by {approved.owner}",
        *_change_lines(approved.changes, approved.consumers, marked=False),
        *(f"  Given up: {notice}" for notice in approved.notice_given_up),
    )
    emit({"dataset": contract.name, **approved.model_dump(mode="json", exclude={"contract"})}, format, text)
    note(f"Next: deploy it, then  gate run {contract.name}" if file else f"Next: gate run {contract.name}")
