"""Which deliveries a run is about."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from gate_pipeline.contract.locations import names_partition
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import partitioning_of
from gate_pipeline.contract.units import delivery_of, is_delivery
from gate_pipeline.records.events import Decided, Landed, Released
from gate_pipeline.sources import deliveries, paths
from gate_pipeline.sources.deliveries import Offer
from gate_pipeline.sources.registry import source_of
from gate_pipeline.store import gaps
from gate_pipeline.store.active_contract import review
from gate_pipeline.store.changed_rules import held_by_changed_rules
from gate_pipeline.store.delivery_names import resolve_name
from gate_pipeline.store.store import Store


def given(
    store: Store, contract: Contract, data: paths.Data, partition: str | None, name: str | None, spare: Path
) -> list[Offer]:
    """What is handed over, as deliveries."""
    chosen = None if name is None else deliveries.require_name(resolve_name(store, contract.dataset, name))
    return deliveries.from_data(contract, data, partition, chosen, spare)


def named(store: Store, contract: Contract, names: Iterable[str]) -> list[Offer]:
    """Those deliveries, as the source has them now, or else as they last landed."""
    chosen = sorted({deliveries.require_name(resolve_name(store, contract.dataset, name)) for name in names})
    found = deliveries.find_at_source(contract, chosen, store.now())
    return [found.get(name) or Offer(name) for name in chosen]


def refused(store: Store, contract: Contract, partitions: Collection[str] | None = None) -> list[Offer]:
    """Those that are refused, or that had rows set aside by a rule which has been edited since."""
    held = gaps.refusals(store, contract) | held_by_changed_rules(store, contract)
    refusals = [last for last in held.values() if is_delivery(last.partition)]
    chosen = [last for last in refusals if partitions is None or not set(last.partitions).isdisjoint(partitions)]
    return named(store, contract, _names(last.partition for last in chosen))


def pending(store: Store, contract: Contract, partitions: Sequence[str] | None = None) -> list[Offer]:
    """The deliveries that are new or have no verdict; for some partitions, also those that are refused there."""
    listed = deliveries.listable_at_source(contract, store.now(), partitions)
    chosen = {offer.name: offer for offer in listed if deliveries.is_new(store, contract, offer)}
    units = [landed.partition for landed in undecided(store, contract) if _may_concern(landed.given, partitions)]
    again = named(store, contract, _names(units))
    if partitions is None:
        again += named(store, contract, _names(held_by_changed_rules(store, contract)))
        again += _no_longer_held(store, contract, [offer.unit for offer in (*chosen.values(), *again)])
    else:
        again += refused(store, contract, partitions)
    chosen = {offer.name: offer for offer in again} | chosen
    return [chosen[name] for name in sorted(chosen)]


def latest(store: Store, contract: Contract, partition: str | None) -> Offer | None:
    """The delivery that was decided last, in the dataset or for one partition."""
    decisions = store.ledger.find(contract.dataset, Decided, None if partition else 1)
    own = (last.partition for last in decisions if partition is None or partition in last.partitions)
    return next(map(Offer, _names(own)), None)


def why_none(store: Store, contract: Contract, partition: str | None) -> str:
    """Why there is no delivery at all, or none for a partition."""
    if contract.source.ready:
        return "no folder at the source is marked as complete"
    if partition and names_partition(contract, "path"):
        return paths.why_no_files(contract, partitioning_of(contract).find(partition))
    return "no delivery has rows of it" if partition else source_of(store, contract).why_empty()


def _may_concern(given: str | None, partitions: Collection[str] | None) -> bool:
    return partitions is None or given is None or given in partitions


def _names(units: Iterable[str]) -> Iterable[str]:
    return filter(None, map(delivery_of, units))


def undecided(store: Store, contract: Contract) -> list[Landed]:
    """Each delivery's latest landing, where a run died before its verdict, or the contract has moved on."""
    ledger, dataset = store.ledger, contract.dataset
    unfinished = [landed for unit, landed in gaps.undecided(store, contract).items() if is_delivery(unit)]
    return [
        each
        for each in unfinished
        if not (pointer := ledger.pointer(dataset, each.partition)) or pointer.barred < each.landing
    ]


def _no_longer_held(store: Store, contract: Contract, running: Collection[str]) -> list[Offer]:
    """The deliveries that were refused through no fault of their own, once what they waited for may be over.

    They waited for an approval, for the rest of an atomic run, or for served deliveries to be rebuilt.
    `running` has the units that this run takes anyway.
    """
    if review(store, contract).unapproved_difference:
        return []
    refusals = gaps.refusals(store, contract)
    units = [unit for unit, last in refusals.items() if last.approval and last.approval.status == "failed"]
    waiting = {unit: last for unit, last in refusals.items() if not gaps.is_at_fault(last)}
    if not refusals.keys() - {*waiting, *running, *units}:  # Otherwise half of an atomic run could be released.
        units += [unit for unit, last in waiting.items() if last.code is None]
    if for_rebuild := [last for last in waiting.values() if last.code == "not_rebuilt"]:
        since_release = store.ledger.after_last(contract.dataset, Decided, Released)
        units += [last.partition for last in for_rebuild if last not in since_release]
    return named(store, contract, _names(units))
