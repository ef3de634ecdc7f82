"""Commands that look after releases and the store."""

from typing import Annotated

import typer

from gate_pipeline.cli.app import (
    ContractsOption,
    Dataset,
    Format,
    FormatOption,
    LedgerOption,
    OwnerOption,
    PartitionOption,
    ReasonOption,
    StoreOption,
    app,
    open_gate,
)
from gate_pipeline.cli.output import emit, note

AnyDataset = Annotated[str | None, typer.Argument(metavar="[DATASET]", help="Default: every dataset.")]


@app.command()
def rollback(
    dataset: Dataset,
    owner: OwnerOption,
    reason: ReasonOption,
    partition: PartitionOption = None,
    to: Annotated[str | None, typer.Option("--to", metavar="GENERATION", help="Default: the previous one.")] = None,
    withdraw: Annotated[bool, typer.Option("--withdraw", help="Serve nothing for the partition.")] = False,
    format: FormatOption = Format.text,
    contracts: ContractsOption = None,
    store: StoreOption = None,
    ledger: LedgerOption = None,
) -> None:
    """Serve an earlier generation, if it passes today's contract, or none. Only a new delivery undoes it.

    \b
    gate rollback payments --partition 2026-10-03 --owner payments-eng --reason "amounts were in cents"
    """
    from gate_pipeline import operations
    from gate_pipeline.reports.upkeep import rollback_text

    gate = open_gate(contracts, store, ledger)
    result = operations.rollback(gate, dataset, partition, owner=owner, reason=reason, to=to, withdraw=withdraw)
    emit(result, format, rollback_text(result))
    raise typer.Exit(not result.ok)


@app.command()
def pin(
    dataset: Dataset,
    owner: OwnerOption,
    reason: ReasonOption,
    release: Annotated[int | None, typer.Option("--release", metavar="N", help="Default: the last.")] = None,
    partition: PartitionOption = None,
    format: FormatOption = Format.text,
    contracts: ContractsOption = None,
    store: StoreOption = None,
    ledger: LedgerOption = None,
) -> None:
    """Keep the table as a release served it, or one partition of it, and all that replaying it needs.

    \b
    gate pin payments --owner finance --reason "the Q3 close"
    """
    from gate_pipeline import operations
    from gate_pipeline.operations.pins import lost_bases

    gate = open_gate(contracts, store, ledger)
    pinned = operations.pin(gate, dataset, partition, release=release, owner=owner, reason=reason)
    emit(pinned, format, f"{dataset}  {pinned.describe()}")
    if lost := lost_bases(gate, dataset, pinned):
        named = ", ".join(lost[:3]) + (", …" if len(lost) > 3 else "")
        note(f"The rows are pinned, but gate replay may fail: their audits read {named}, which retention has removed.")


@app.command()
def unpin(
    id: Annotated[str, typer.Argument(metavar="ID", help="The pin's id, from gate status.")],
    owner: Annotated[str | None, typer.Option("--owner", metavar="WHO", help="Who lifts it.")] = None,
    reason: Annotated[str | None, typer.Option("--reason", metavar="TEXT", help="Why.")] = None,
    format: FormatOption = Format.text,
    contracts: ContractsOption = None,
    store: StoreOption = None,
    ledger: LedgerOption = None,
) -> None:
    """Lift a pin, so that retention applies again.

    \b
    gate unpin p-5d1c09e2ab
    """
    from gate_pipeline import operations

    lifted = operations.unpin(open_gate(contracts, store, ledger), id, owner=owner, reason=reason)
    emit(lifted, format, lifted.describe())


@app.command()
def gc(
    dataset: AnyDataset = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would go.")] = False,
    format: FormatOption = Format.text,
    contracts: ContractsOption = None,
    store: StoreOption = None,
    ledger: LedgerOption = None,
) -> None:
    """Apply retention, and sweep what crashes left. Nothing served, in flight or pinned is ever removed.

    \b
    gate gc --dry-run
    """
    from gate_pipeline import operations
    from gate_pipeline.reports.upkeep import removal_line, removal_total

    removals = operations.gc(open_gate(contracts, store, ledger), dataset, dry_run=dry_run)
    for each in removals:
        emit(each, format, removal_line(each))
    note(removal_total(removals, dry_run))


@app.command()
def verify(
    dataset: AnyDataset = None,
    format: FormatOption = Format.text,
    contracts: ContractsOption = None,
    store: StoreOption = None,
    ledger: LedgerOption = None,
) -> None:
    """Check the ledger's chain, every digest, and that serving equals the ledger. Exit 1 on any damage.

    \b
    gate verify
    """
    from gate_pipeline import operations
    from gate_pipeline.reports.upkeep import verification_text

    found = operations.verify(open_gate(contracts, store, ledger), dataset)
    for each in found:
        emit(each, format, verification_text(each))
    raise typer.Exit(not all(each.ok for each in found))


@app.command()
def repair(
    dataset: AnyDataset = None,
    format: FormatOption = Format.text,
    contracts: ContractsOption = None,
    store: StoreOption = None,
    ledger: LedgerOption = None,
) -> None:
    """Rebuild serving from the ledger, and generations from raw. Exit 1 if something cannot be repaired.

    \b
    gate repair payments
    """
    from gate_pipeline import operations
    from gate_pipeline.reports.upkeep import repair_text

    found = operations.repair(open_gate(contracts, store, ledger), dataset)
    for each in found:
        emit(each, format, repair_text(each))
    raise typer.Exit(any(each.remaining for each in found))


@app.command()
def migrate(
    to_ledger: Annotated[
        str | None, typer.Option("--to-ledger", metavar="URL", help="Move the SQLite ledger to this postgresql:// URL.")
    ] = None,
    format: FormatOption = Format.text,
    contracts: ContractsOption = None,
    store: StoreOption = None,
    ledger: LedgerOption = None,
) -> None:
    """Bring the store's format up to date, or move its ledger, with all its history, to PostgreSQL.

    \b
    gate migrate
    gate migrate --to-ledger postgresql://gate@db.example.com/gate
    """
    from gate_pipeline import operations
    from gate_pipeline.reports.upkeep import migration_text

    result = operations.migrate(open_gate(contracts, store, ledger), to_ledger=to_ledger)
    emit(result, format, migration_text(result))
