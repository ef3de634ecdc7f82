"""Run many partitions: one after another, or together in one release."""

from collections.abc import Iterator, Sequence
from functools import partial

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import UNPARTITIONED, By, partition_key, partitioning_of, sorted_keys
from gate_pipeline.errors import MissingDelivery, UsageError, translate_os_errors
from gate_pipeline.gate import Gate
from gate_pipeline.operations import selection
from gate_pipeline.operations.deliveries import run_deliveries
from gate_pipeline.operations.group_runs import first_member, run_group_partitions, with_siblings
from gate_pipeline.operations.unit_runs import ending_synced, run_units
from gate_pipeline.records.events import Landed
from gate_pipeline.records.report import Report
from gate_pipeline.sources.registry import source_of
from gate_pipeline.steps.land import Request, land
from gate_pipeline.store import gaps


def backfill(
    gate: Gate,
    dataset: str | Contract,
    first: str | None = None,
    last: str | None = None,
    *,
    quarantined: bool = False,
    atomic: bool = False,
    correction: bool = False,
    by: By = None,
) -> list[Report]:
    """Run a range in date order, or its refused partitions; with neither, every partition with new files.

    With `atomic`, all are published in one commit or none is. `by={"region": "eu"}` leaves out the other values.
    A member of a release group runs all members, and their reports are among these.
    """
    return list(iter_backfill(gate, gate.contract(dataset), first, last, quarantined, atomic, correction, by))


def iter_backfill(
    gate: Gate,
    contract: Contract,
    first: str | None,
    last: str | None,
    quarantined: bool,
    atomic: bool,
    correction: bool,
    by: By = None,
    corrects_group: bool = False,
) -> Iterator[Report]:
    """Run `backfill`, and yield each report as soon as it is known."""
    if mode_of(contract).by_delivery:
        ranged = _keys_between(gate, contract, first, last, by) if first or last or by else None
        yield from run_deliveries(
            gate, contract, partitions=ranged, refused=quarantined, atomic=atomic, correction=correction
        )
        return
    members = gate.members(contract)
    with translate_os_errors():
        keys = sorted_keys({key for each in members for key in _select_keys(gate, each, first, last, quarantined, by)})
    for member in () if keys or first or last or quarantined else members:
        if not gate.store.ledger.last(member.dataset, Landed):
            yield gate.missing(member, UNPARTITIONED, MissingDelivery(source_of(gate.store, member).why_empty()))
    # An unpartitioned dataset has no --partition, so there --correction names it.
    named = quarantined or (correction and not contract.partition)
    yield from run_partitions(gate, contract, keys, atomic, correction, named, corrects_group)


def run_group(
    gate: Gate,
    group: str,
    partition: str | None = None,
    *,
    first: str | None = None,
    last: str | None = None,
    quarantined: bool = False,
    atomic: bool = False,
    correction: bool = False,
    by: By = None,
) -> list[Report]:
    """Run every member of a release group: one partition, or those that `backfill` would choose for any member."""
    member = first_member(gate, group)
    if partition is None:
        return list(iter_backfill(gate, member, first, last, quarantined, atomic, correction, by, corrects_group=True))
    if first or last or quarantined:
        raise UsageError("Give either one partition, or a range or the refused ones.")
    key = partition_key(member, partition, gate.store.now(), by)
    corrected = [each.dataset for each in gate.members(member) if correction]
    return list(with_siblings(gate.run_together(member, [key], corrected=corrected, named=True)))


def _select_keys(
    gate: Gate, contract: Contract, first: str | None, last: str | None, quarantined: bool, by: By
) -> list[str]:
    store = gate.store
    if quarantined:
        held = {*gaps.refusals(store, contract), *selection.with_changed_rules(store, contract)}
        return selection.keys_in_range(store, contract, held, first, last, by)
    if not (first or last):
        keys = selection.with_new_files(store, contract) if contract.partition else [UNPARTITIONED]
        return selection.keys_in_range(store, contract, keys, None, None, by)
    return _keys_between(gate, contract, first, last, by)


def _keys_between(gate: Gate, contract: Contract, first: str | None, last: str | None, by: By) -> list[str]:
    partitioning = partitioning_of(contract)
    partitions = partitioning.between(first, last, gate.store.now(), by)
    if not partitions and (calendar := partitioning.calendar):
        raise UsageError(f"{contract.name} has no partition in that range. The first is {calendar.first.key}.")
    return [partition.key for partition in partitions]


def run_partitions(
    gate: Gate,
    contract: Contract,
    keys: Sequence[str],
    atomic: bool,
    correction: bool,
    named: bool = False,
    corrects_group: bool = False,
) -> Iterator[Report]:
    """Run the given partitions. An error in one stops no other, and is raised at the end.

    In a release group, `correction` is of this member's deliveries alone, unless it `corrects_group`.
    """
    if contract.release_group:
        members = gate.members(contract) if corrects_group else [contract]
        corrected = [member.dataset for member in members if correction]
        reports = run_group_partitions(gate, contract, keys, atomic, corrected, named)
        yield from ending_synced(gate, contract.dataset, reports)
    elif mode_of(contract).by_delivery:
        yield from run_deliveries(gate, contract, partitions=keys, atomic=atomic, correction=correction, named=named)
    else:
        landers = {key: partial(land, gate.store, Request(contract, key, correction, named)) for key in keys}
        yield from run_units(gate, contract, landers, atomic)
