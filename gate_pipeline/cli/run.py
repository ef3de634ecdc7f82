"""Commands that audit data: run, audit and replay."""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated

import typer

from gate_pipeline.cli import options
from gate_pipeline.cli.alerts import send_alerts_after
from gate_pipeline.cli.app import Project, project_command
from gate_pipeline.cli.output import Format, emit, emit_reports, note, printable
from gate_pipeline.errors import UsageError

if TYPE_CHECKING:
    from gate_pipeline.contract.model import Contract
    from gate_pipeline.gate import Gate
    from gate_pipeline.records.report import Report


@project_command
def run(
    project: Project,
    dataset: options.Dataset,
    group: Annotated[bool, typer.Option("--group", help="The name is a release group's: run every member.")] = False,
    partition: options.Partition = None,
    first: options.First = None,
    last: options.Last = None,
    by: options.By = None,
    delivery: options.Delivery = None,
    quarantined: Annotated[
        bool, typer.Option("--quarantined", help="The partitions or deliveries that were refused.")
    ] = False,
    files: Annotated[
        list[str] | None,
        typer.Option(
            "--file", metavar="F", help="A file or folder, local or by URL, in place of the source's. Repeatable."
        ),
    ] = None,
    split: Annotated[
        bool, typer.Option("--split", help="Divide the --file among partitions by partition.column and .by.")
    ] = False,
    atomic: Annotated[bool, typer.Option("--atomic", help="Publish all partitions in one commit, or none.")] = False,
    correction: Annotated[
        bool, typer.Option("--correction", help="Label it a correction: its shifts page nobody.")
    ] = False,
    format: options.OutputFormat = Format.text,
) -> None:
    """Land, build, audit and publish. With no selection, every partition with new files, or every new delivery.

    \b
    gate run payments --partition 2026-10-03
    gate run payments --partition 2026-10-03 --file fixed.csv
    gate run payments --quarantined --from 2026-10-01 --to 2026-10-31
    gate run orders --from 2026-10-01 --by region=eu
    gate run events --delivery 2026-10-03/0900.csv --file fixed.csv
    gate run --group shop --partition 2026-10-03
    """
    from gate_pipeline.contract.modes import mode_of
    from gate_pipeline.contract.partitions import partition_key
    from gate_pipeline.operations import ranges, run_deliveries, splits
    from gate_pipeline.operations.group_runs import first_member, with_siblings
    from gate_pipeline.store import gaps

    if group and (files or split or delivery is not None):
        raise UsageError("--file, --split and --delivery are for one dataset. Name that member, without --group.")
    if partition and (first or last or quarantined or split):
        raise UsageError("--partition names one partition. Leave it out to use --from, --to, --quarantined or --split.")
    if split and (quarantined or not files):
        raise UsageError("--split divides the delivery that --file names, and does not go with --quarantined.")
    if files and not split and (first or last or quarantined):
        raise UsageError("--file delivers one partition. To divide it among several, add --split.")
    if delivery is not None and (first or last or quarantined or split):
        raise UsageError("--delivery names one delivery. Leave it out to use --from, --to, --quarantined or --split.")
    gate = project.gate
    values = options.parse_by(by)
    if group:
        dataset = first_member(gate, dataset).dataset
    with send_alerts_after(gate, dataset):
        contract = gate.contract(dataset)
        by_delivery = mode_of(contract).by_delivery
        reports: Iterable[Report]
        if group and partition:
            reports = ranges.run_group(gate, contract.release_group or "", partition, correction=correction, by=values)
        elif split:
            reports = splits.split(gate, contract, files, first, last, atomic=atomic, correction=correction, by=values)
        elif delivery is not None or (by_delivery and (partition or files)):
            reports = run_deliveries(
                gate,
                contract,
                None if delivery is None else [delivery],
                partitions=[partition_key(contract, partition, by=values)] if partition or values else None,
                data=files or None,
                atomic=atomic,
                correction=correction,
                named=True,
            )
        elif partition or files:
            key = partition_key(contract, partition, by=values)
            reports = with_siblings([gate.run(contract, key, files or None, correction=correction)])
        else:
            reports = ranges.iter_backfill(gate, contract, first, last, quarantined, atomic, correction, values, group)
        selection = "is due in that range" if first or last else "has new files"
        if by_delivery:
            selection = "is new or refused there" if first or last or partition else "is new"
        if quarantined:
            selection = "is refused"
        noun = mode_of(contract).noun
        next_step = f"See: gate status {contract.name}"
        if not quarantined and gaps.refusals(gate.store, contract):
            next_step = f"To judge again what was refused: gate run {contract.name} --quarantined"
        if_empty = f"No {noun} of {contract.release_group or contract.name} {selection}. {next_step}"
        emit_reports(_then_note_failing(reports, gate, contract), format, if_empty)


def _then_note_failing(reports: Iterable["Report"], gate: "Gate", contract: "Contract") -> Iterator["Report"]:
    """The reports, and then a note of each appended partition that fails as a whole: no report says so."""
    from gate_pipeline.store.whole_partitions import failing_partitions

    yield from reports
    for key in failing_partitions(gate.store, contract):
        note(f"{key} is served, but fails as a whole. See: gate show {contract.name} --partition {shlex.quote(key)}")


@project_command
def audit(
    project: Project,
    dataset: options.Dataset,
    partition: options.Partition = None,
    first: options.First = None,
    last: options.Last = None,
    by: options.By = None,
    file: Annotated[
        str | None, typer.Option("--contract", metavar="FILE", help="Use this file in place of the deployed one.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what it would have refused of all that landed, and record nothing.")
    ] = False,
    format: options.OutputFormat = Format.text,
) -> None:
    """Audit what is already served, under today's contract, or try a contract on the history. It moves nothing.

    \b
    gate audit payments --from 2026-10-01
    gate audit payments --contract stricter.yaml --dry-run
    """
    from gate_pipeline import operations
    from gate_pipeline.contract.fingerprints import fingerprint
    from gate_pipeline.reports.trial import trial_lines

    if partition and (first or last):
        raise UsageError("--partition names one partition. Leave it out to use --from or --to.")
    gate, span, values = project.gate, (partition or first, partition or last), options.parse_by(by)
    contract = project.contract(dataset, file)
    if dry_run:
        result = operations.trial(gate, contract, *span, by=values)
        emit(result, format, printable(*trial_lines(result)))
        raise typer.Exit(0 if result.ok else 1)
    # Alerts are worked out from the folder's contract, so a copy there must not send any either.
    is_active = not file and gate.store.ledger.active(contract.dataset) == fingerprint(contract)
    with send_alerts_after(gate, dataset) if is_active else nullcontext():
        reports = operations.audit_served(gate, contract, *span, by=values)
        emit_reports(reports, format, f"{dataset} serves nothing there, so there is nothing to audit.")


@project_command
def replay(
    project: Project,
    dataset: options.Dataset,
    attempt: Annotated[str, typer.Option("--attempt", metavar="ID", help="From a report, or gate history.")],
    format: options.OutputFormat = Format.text,
) -> None:
    """Rebuild an attempt from raw, audit it as recorded, and say whether the result is the same.

    \b
    gate replay payments --attempt 3f9c2a71
    """
    from gate_pipeline import operations
    from gate_pipeline.reports.upkeep import replay_text

    result = operations.replay(project.gate, dataset, attempt)
    emit(result, format, replay_text(result))
    raise typer.Exit(0 if result.same else 1)
