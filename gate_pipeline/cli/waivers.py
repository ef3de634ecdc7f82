"""Commands that record a person's decision in the ledger."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from gate_pipeline.cli.app import (
    ContractsOption,
    Dataset,
    Format,
    FormatOption,
    FromOption,
    LedgerOption,
    OwnerOption,
    PartitionOption,
    ReasonOption,
    StoreOption,
    ToOption,
    app,
    open_gate,
)
from gate_pipeline.cli.output import note, say

if TYPE_CHECKING:
    from gate_pipeline.records.events import Revoked, Waived


def _emit(dataset: str, event: "Waived | Revoked", format: Format) -> None:
    from gate_pipeline.reports.wording import printable, subject

    fields = {"dataset": dataset, **event.model_dump(mode="json"), "partition": event.partition or None}
    generation = f"  generation {fields['generation']}" if "generation" in fields else ""
    text = f"{subject(dataset, event.partition)}{generation}  {event.describe()}"
    say(json.dumps(fields) if format == "json" else printable(text))


@app.command()
def waive(
    dataset: Dataset,
    rule: Annotated[str, typer.Option("--rule", metavar="R", help="The id of a waivable rule.")],
    owner: OwnerOption,
    reason: ReasonOption,
    expires: Annotated[
        str, typer.Option("--expires", metavar="WHEN", help="A time, or a date to last through that day.")
    ],
    partition: PartitionOption = None,
    first: FromOption = None,
    last: ToOption = None,
    where: Annotated[
        str | None, typer.Option("--where", metavar="SQL", help="Cover only the rows that meet this.")
    ] = None,
    generation: Annotated[
        str | None, typer.Option("--generation", metavar="G", help="Default: the blocked one.")
    ] = None,
    format: FormatOption = Format.text,
    contracts: ContractsOption = None,
    store: StoreOption = None,
    ledger: LedgerOption = None,
) -> None:
    """Accept one rule's failure on one generation, until it expires. The next run publishes.

    \b
    gate waive payments --partition 2026-10-06 --rule country.enum --where "country = 'SE'" \\
        --owner payments-eng --reason "Sweden launched early" --expires 2026-10-13
    """
    from gate_pipeline import operations

    granted = operations.waive(
        open_gate(contracts, store, ledger),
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
    )
    for each in granted:
        _emit(dataset, each, format)
    chosen = " --quarantined" if first or last else f" --partition {granted[0].partition}" if partition else ""
    note(f"Next: gate run {dataset}{chosen}")


@app.command()
def revoke(
    id: Annotated[str, typer.Argument(metavar="ID", help="The waiver's id, from gate status.")],
    owner: Annotated[str | None, typer.Option("--owner", metavar="WHO", help="Who ends it.")] = None,
    reason: Annotated[str | None, typer.Option("--reason", metavar="TEXT", help="Why.")] = None,
    format: FormatOption = Format.text,
    contracts: ContractsOption = None,
    store: StoreOption = None,
    ledger: LedgerOption = None,
) -> None:
    """End a waiver. What was released under it stays served, and gate status flags it.

    \b
    gate revoke w-5d1c09e2ab
    """
    from gate_pipeline import operations
    from gate_pipeline.operations.inspection import recorded_contract
    from gate_pipeline.records.events import Waived

    gate = open_gate(contracts, store, ledger)
    revoked = operations.revoke(gate, id, owner=owner, reason=reason)
    _emit(recorded_contract(gate, gate.store.ledger.dataset_of(Waived, id) or "").name, revoked, format)
