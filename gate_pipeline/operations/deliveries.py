"""Run the deliveries of a dataset in mode append or merge, with a report for each."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import UNPARTITIONED, partition_key
from gate_pipeline.contract.units import delivery_of
from gate_pipeline.errors import MissingDelivery, UsageError, translate_os_errors
from gate_pipeline.gate import Gate
from gate_pipeline.operations.due_partitions import audit_due
from gate_pipeline.operations.retention import remove_replaced_tables
from gate_pipeline.operations.unit_runs import is_due, run_units
from gate_pipeline.records.events import Landed
from gate_pipeline.records.report import Report
from gate_pipeline.sources import offers, paths
from gate_pipeline.sources.deliveries import Offer
from gate_pipeline.sources.registry import source_type
from gate_pipeline.steps import land
from gate_pipeline.store import gaps, holds
from gate_pipeline.store.delivery_names import require_deliveries


def run_deliveries(
    gate: Gate,
    dataset: str | Contract,
    names: Sequence[str] | None = None,
    *,
    partitions: Sequence[str] | None = None,
    data: paths.Data = None,
    refused: bool = False,
    atomic: bool = False,
    correction: bool = False,
    named: bool = False,
) -> Iterator[Report]:
    """Run deliveries in the order of their names, and yield each report as soon as it is known.

    They are those in `data`, those with these `names`, the `refused` ones, or else all that are new or undecided.
    `partitions` narrows that, and also retries what is refused there. `named` says that a person chose them.
    """
    contract, store = gate.contract(dataset), gate.store
    require_deliveries(contract)
    keys = None if partitions is None else [partition_key(contract, text, store.now()) for text in partitions]
    within = keys if contract.partition else None
    with ExitStack() as stack:
        if data is not None:
            if len(names or ()) > 1 or len(keys or ()) > 1:
                raise UsageError("What is handed over has one name and one partition at most.")
            key, name = next(iter(keys or ()), None), next(iter(names or ()), None)
            try:
                chosen = stack.enter_context(land.offered(store, contract, key or None, data, name))
            except MissingDelivery as cause:
                yield gate.missing(contract, key or UNPARTITIONED, cause)
                return
        elif names is not None or refused or atomic:
            chosen = _select(gate, contract, names, within, refused)
        else:
            with translate_os_errors():
                chosen = stack.enter_context(land.pending_after_pull(store, contract, within))
        yield from run_offers(gate, contract, chosen, atomic, correction, named or refused)
    with translate_os_errors():
        if data is None and names is None and not refused:
            yield from _missing(gate, contract, within)


def run_offers(
    gate: Gate,
    contract: Contract,
    chosen: Sequence[Offer],
    atomic: bool = False,
    correction: bool = False,
    named: bool = False,
) -> Iterator[Report]:
    """Run deliveries that are chosen already, and then do what follows from them."""
    store = gate.store
    if contract.delivery.merges and not atomic:
        chosen = _with_held(gate, contract, chosen)
    landers = {offer.unit: partial(land.land_delivery, store, contract, offer, correction, named) for offer in chosen}
    yield from run_units(gate, contract, landers, atomic)
    with translate_os_errors():
        audit_due(gate, contract)
        if contract.delivery.merges and landers:
            remove_replaced_tables(store, contract.dataset)
    land.finish_run(store, contract)


@translate_os_errors()
def _select(
    gate: Gate, contract: Contract, names: Sequence[str] | None, keys: Sequence[str] | None, refused: bool
) -> list[Offer]:
    if names is not None:
        return offers.named(gate.store, contract, names)
    if refused:
        chosen = {offer.name: offer for offer in offers.refused(gate.store, contract, keys)}
        if chosen and source_type(contract).pulls_corrections:
            chosen |= {offer.name: offer for offer in land.pull(gate.store, contract)}
        return list(chosen.values())
    land.pull(gate.store, contract)
    return offers.pending(gate.store, contract, keys)


@translate_os_errors()
def _with_held(gate: Gate, contract: Contract, chosen: Sequence[Offer]) -> list[Offer]:
    """The offers in the order of the feed, with the held deliveries that can follow if they pass."""
    by_unit = {offer.unit: offer for offer in chosen}
    order = holds.run_order(gate.store, contract, {unit: offer.origin for unit, offer in by_unit.items()})
    held = offers.named(gate.store, contract, (delivery_of(unit) or "" for unit in order if unit not in by_unit))
    by_unit |= {offer.unit: offer for offer in held}
    return [by_unit[unit] for unit in order]


def _missing(gate: Gate, contract: Contract, keys: Sequence[str] | None) -> Iterator[Report]:
    """A report for each due partition for which nothing has come, or for a dataset that has had no delivery."""
    store = gate.store
    if keys is None:
        empty = [] if store.ledger.last(contract.dataset, Landed) else [UNPARTITIONED]
    else:
        known = {key for pointer in store.ledger.served(contract.dataset) for key in pointer.partitions}
        known |= gaps.by_partition(store, contract).keys()
        empty = [key for key in keys if key not in known and is_due(gate, contract, key)]
    for key in empty if contract.status != "draft" or keys is None else ():
        yield gate.missing(contract, key, MissingDelivery(offers.why_none(store, contract, key or None)))
