"""Commands that deal with a refusal: waive, revoke and amend."""

from pathlib import Path
from typing import Annotated

import typer

from gate_pipeline.cli import options
from gate_pipeline.cli.alerts import send_alerts_after
from gate_pipeline.cli.app import Project, project_command
from gate_pipeline.cli.output import Format, emit_event, emit_reports, note


@project_command
def waive(
    project: Project,
    dataset: options.Dataset,
    rule: Annotated[str, typer.Option("--rule", metavar="R", help="The id of a waivable rule.")],
    owner: options.Owner,
    reason: options.Reason,
    expires: Annotated[
        str, typer.Option("--expires", metavar="WHEN", help="A time, or a date to last through that day.")
    ],
    partition: options.Partition = None,
    delivery: options.Delivery = None,
    first: options.First = None,
    last: options.Last = None,
    by: options.By = None,
    where: Annotated[
        str | None, typer.Option("--where", metavar="SQL", help="Cover only the rows that meet this.")
    ] = None,
    generation: Annotated[
        str | None, typer.Option("--generation", metavar="G", help="Default: the blocked one.")
    ] = None,
    format: options.OutputFormat = Format.text,
) -> None:
    """Accept one rule's failure on one generation, until it expires. The next run publishes.

    \b
    gate waive payments --partition 2026-10-06 --rule country.enum --where "country = 'SE'" \\
        --owner payments-eng --reason "Sweden launched early" --expires 2026-10-13
    """
    from gate_pipeline import operations
    from gate_pipeline.contract.partitions import partition_option

    granted = operations.waive(
        project.gate,
        dataset,
        partition,
        rule=rule,
        owner=owner,
        reason=reason,
        expires=expires,
        where=where,
        generation=generation,
        first=first,
        last=last,
        by=options.parse_by(by),
        delivery=delivery,
    )
    for waiver in granted:
        emit_event(dataset, waiver, format)
    if first or last or len(granted) > 1:
        note(f"Next: gate run {dataset} --quarantined")
    else:
        note(f"Next: gate run {dataset}{partition_option(granted[0].partition)}")


@project_command
def revoke(
    project: Project,
    id: Annotated[str, typer.Argument(metavar="ID", help="The waiver's id, from gate status.")],
    owner: Annotated[str | None, typer.Option("--owner", metavar="WHO", help="Who ends it.")] = None,
    reason: options.OptionalReason = None,
    format: options.OutputFormat = Format.text,
) -> None:
    """End a waiver. What was released under it stays served, and gate status flags it.

    \b
    gate revoke w-5d1c09e2ab
    """
    from gate_pipeline import operations
    from gate_pipeline.operations.arguments import require_active_contract
    from gate_pipeline.records.events import Waived

    revoked = operations.revoke(project.gate, id, owner=owner, reason=reason)
    dataset = project.gate.store.ledger.dataset_of(Waived, id) or ""
    emit_event(require_active_contract(project.gate, dataset).name, revoked, format)


@project_command
def amend(
    project: Project,
    dataset: options.Dataset,
    file: Annotated[Path, options.path_option("--file", metavar="F", help="What gate show --rows wrote, corrected.")],
    owner: options.Owner,
    reason: options.Reason,
    partition: options.Partition = None,
    format: options.OutputFormat = Format.text,
) -> None:
    """Take back exported rows, corrected. They replace the delivered ones, and pass the gate like any others.

    \b
    gate show payments --from 2026-10-01 --rows rows.xlsx
    gate amend payments --file rows.xlsx --owner payments-eng --reason "Checked against the invoices"
    """
    from gate_pipeline.operations.amendments import iter_amend

    gate = project.gate
    with send_alerts_after(gate, dataset):
        reports = iter_amend(gate, gate.contract(dataset), partition, file, owner, reason)
        emit_reports(reports, format, "Nothing was amended.")
