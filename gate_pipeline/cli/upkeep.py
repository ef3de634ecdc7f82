"""Commands that look after releases and the store, from rollback to erase."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gate_pipeline.cli import options
from gate_pipeline.cli.app import Project, project_command
from gate_pipeline.cli.output import Format, emit, note
from gate_pipeline.common.text import first_few
from gate_pipeline.errors import UsageError

if TYPE_CHECKING:
    from gate_pipeline.operations.verification import Damage


@project_command
def rollback(
    project: Project,
    dataset: options.Dataset,
    owner: options.Owner,
    reason: options.Reason,
    partition: options.Partition = None,
    delivery: options.Delivery = None,
    to: Annotated[str | None, typer.Option("--to", metavar="GENERATION", help="Default: the previous one.")] = None,
    withdraw: Annotated[bool, typer.Option("--withdraw", help="Serve nothing of the partition or delivery.")] = False,
    format: options.OutputFormat = Format.text,
) -> None:
    """Serve an earlier generation, if it passes today's contract, or none. Only a new delivery undoes it.

    \b
    gate rollback payments --partition 2026-10-03 --owner payments-eng --reason "amounts were in cents"
    """
    from gate_pipeline import operations
    from gate_pipeline.reports.upkeep import rollback_text

    result = operations.rollback(
        project.gate, dataset, partition, owner=owner, reason=reason, to=to, withdraw=withdraw, delivery=delivery
    )
    emit(result, format, rollback_text(result))
    raise typer.Exit(0 if result.ok else 1)


@project_command
def pin(
    project: Project,
    dataset: options.Dataset,
    owner: options.Owner,
    reason: options.Reason,
    release: Annotated[int | None, typer.Option("--release", metavar="N", help="Default: the last.")] = None,
    partition: options.Partition = None,
    format: options.OutputFormat = Format.text,
) -> None:
    """Keep the table as a release served it, or one partition of it, and all that replaying it needs.

    \b
    gate pin payments --owner finance --reason "the Q3 close"
    """
    from gate_pipeline import operations
    from gate_pipeline.operations.pins import lost_input_releases

    pinned = operations.pin(project.gate, dataset, partition, release=release, owner=owner, reason=reason)
    emit(pinned, format, f"{dataset}  {pinned.describe()}")
    if lost := lost_input_releases(project.gate, dataset, pinned):
        named = first_few(lost, 3)
        note(f"The rows are pinned, but gate replay may fail: their audits read {named}, which retention has removed.")


@project_command
def unpin(
    project: Project,
    id: Annotated[str, typer.Argument(metavar="ID", help="The pin's id, from gate status.")],
    owner: Annotated[str | None, typer.Option("--owner", metavar="WHO", help="Who lifts it.")] = None,
    reason: options.OptionalReason = None,
    format: options.OutputFormat = Format.text,
) -> None:
    """Lift a pin, so that retention applies again.

    \b
    gate unpin p-5d1c09e2ab
    """
    from gate_pipeline import operations

    lifted = operations.unpin(project.gate, id, owner=owner, reason=reason)
    emit(lifted, format, lifted.describe())


@project_command
def compact(
    project: Project, dataset: options.OptionalDataset = None, format: options.OutputFormat = Format.text
) -> None:
    """Join the small files that appending leaves. No row changes, and each delivery can still be withdrawn.

    \b
    gate compact events
    """
    from gate_pipeline import operations
    from gate_pipeline.reports.upkeep import compaction_text

    results = operations.compact(project.gate, dataset)
    for result in results:
        emit(result, format, compaction_text(result))
    if not results:
        note("No dataset is served in mode append, so there is nothing to compact.")


@project_command
def gc(
    project: Project,
    dataset: options.OptionalDataset = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would go.")] = False,
    format: options.OutputFormat = Format.text,
) -> None:
    """Apply retention, and sweep what crashes left. Nothing served, in flight or pinned is ever removed.

    \b
    gate gc --dry-run
    """
    from gate_pipeline import operations
    from gate_pipeline.reports.upkeep import removal_line, removal_total

    removals = operations.gc(project.gate, dataset, dry_run=dry_run)
    for removal in removals:
        emit(removal, format, removal_line(removal))
    note(removal_total(removals, dry_run))


@project_command
def verify(
    project: Project, dataset: options.OptionalDataset = None, format: options.OutputFormat = Format.text
) -> None:
    """Check the ledger's chain, every digest, and that serving equals the ledger. Exit 1 on any damage.

    \b
    gate verify
    """
    from gate_pipeline import operations
    from gate_pipeline.reports.upkeep import verification_text

    results = operations.verify(project.gate, dataset)
    for result in results:
        emit(result, format, verification_text(result))
    raise typer.Exit(_exit_code([problem for result in results for problem in result.problems]))


@project_command
def repair(
    project: Project, dataset: options.OptionalDataset = None, format: options.OutputFormat = Format.text
) -> None:
    """Rebuild serving from the ledger, and generations from raw. Exit 1 if something cannot be repaired.

    \b
    gate repair payments
    """
    from gate_pipeline import operations
    from gate_pipeline.reports.upkeep import repair_text

    results = operations.repair(project.gate, dataset)
    for result in results:
        emit(result, format, repair_text(result))
    raise typer.Exit(_exit_code([problem for result in results for problem in result.remaining]))


def _exit_code(problems: "list[Damage]") -> int:
    """Damage counts for more than an outage, which a scheduler would only retry."""
    if not problems:
        return 0
    return 3 if all(problem.unreachable for problem in problems) else 1


@partial(project_command, allow_extra_args=True)
def migrate(
    project: Project,
    context: typer.Context,
    to_ledger: Annotated[
        str | None, typer.Option("--to-ledger", metavar="URL", help="Move the SQLite ledger to this postgresql:// URL.")
    ] = None,
    format: options.OutputFormat = Format.text,
) -> None:
    """Bring the store's format up to date, or move its ledger, with all its history, to PostgreSQL.

    \b
    gate migrate
    gate migrate --to-ledger postgresql://gate@db.example.com/gate
    """
    from gate_pipeline import operations
    from gate_pipeline.reports.upkeep import migration_text

    if context.args:  # The usual error would quote it, with its password.
        raise UsageError("Give the new ledger's URL after --to-ledger.")
    result = operations.migrate(project.gate, to_ledger=to_ledger)
    emit(result, format, migration_text(result))


@project_command
def erase(
    project: Project,
    dataset: options.Dataset,
    column: Annotated[str, typer.Option("--column", metavar="NAME", help="The column that identifies the rows.")],
    owner: options.Owner,
    reason: options.Reason,
    value: Annotated[str | None, typer.Option("--value", metavar="VALUE", help="One value to erase.")] = None,
    values: Annotated[Path | None, typer.Option("--values", metavar="FILE", help="A file with one a line.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    format: options.OutputFormat = Format.text,
) -> None:
    """Remove rows from all that the gate holds or serves, and keep them out. It cannot be undone.

    \b
    gate erase payments --column account_id --values requests.txt --owner privacy --reason "request 4711"
    """
    from gate_pipeline import operations
    from gate_pipeline.operations.erasure import read_values
    from gate_pipeline.reports.upkeep import erasure_text

    if (value is None) == (values is None):
        raise UsageError("Give either --value or --values.")
    given = read_values(values) if values else [value or ""]
    result = operations.erase(project.gate, dataset, column, given, owner=owner, reason=reason, dry_run=dry_run)
    emit(result, format, erasure_text(result))
