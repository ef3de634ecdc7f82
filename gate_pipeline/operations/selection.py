"""Which partitions a command is about."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from gate_pipeline.contract.fingerprints import fingerprint
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import UNPARTITIONED, By, partitioning_of, sorted_keys
from gate_pipeline.contract.rules import APPROVAL_RULE_ID
from gate_pipeline.records.events import Decided, Pointer, Released
from gate_pipeline.sources.registry import source_of
from gate_pipeline.store import gaps, merged_tables, rebuilds
from gate_pipeline.store.active_contract import review
from gate_pipeline.store.changed_rules import held_by_changed_rules
from gate_pipeline.store.store import Store


def keys_in_range(
    store: Store, contract: Contract, keys: Iterable[str], first: str | None, last: str | None, by: By = None
) -> list[str]:
    """The keys that lie in a range and are of the values in `by`, in date order. With neither, all of them."""
    if not (first or last or by):
        return sorted_keys(keys)
    chosen = {partition.key for partition in partitioning_of(contract).between(first, last, store.now(), by)}
    return sorted_keys(chosen.intersection(keys))


def units_in_range(
    store: Store, contract: Contract, units: Mapping[str, Sequence[str]], first: str | None, last: str | None, by: By
) -> list[str]:
    """Of units that are given with their partitions, those that have one in the range, in date order."""
    by_key = defaultdict(list)
    for unit, keys in units.items():
        for key in keys:
            by_key[key].append(unit)
    chosen = keys_in_range(store, contract, by_key, first, last, by)
    return list(dict.fromkeys(unit for key in chosen for unit in by_key[key]))


def undecided(store: Store, contract: Contract) -> list[str]:
    """The contract's partitions whose latest landing has no final verdict."""
    return list(filter(partitioning_of(contract).holds, gaps.undecided(store, contract)))


def next_to_rebuild(store: Store, contract: Contract) -> Pointer | None:
    """A served partition that the contract would rebuild, unless that was tried under it and refused."""
    ledger, dataset = store.ledger, contract.dataset
    outdated = rebuilds.outdated_pointers(store, contract)
    if not outdated and merged_tables.is_outdated(store, contract):
        outdated = merged_tables.in_merge_order(ledger.deliveries(dataset))[-1:]
    released = ledger.released_contract(dataset)
    has_lost_audience = released is not None and bool(released.audiences.keys() - contract.audiences.keys())
    if not outdated and has_lost_audience and mode_of(contract).serves_deliveries:
        outdated = ledger.served(dataset, limit=1)  # Any release takes a removed audience's table away.
    if not outdated or contract.status == "draft" or review(store, contract).unapproved_difference:
        return None
    tried = (ledger.last(dataset, Decided, partition=each.partition, landing=each.landing) for each in outdated)
    if mode_of(contract).by_delivery:  # The delivery that it clashed with may have been withdrawn since.
        since_release = ledger.after_last(dataset, Decided, Released)
        tried = (each for each in list(tried) if each in since_release)
    # One that only awaited the approval, or was held back with another, has not failed.
    faults = (fault for each in tried if each and each.contract == fingerprint(contract) for fault in each.faults)
    return None if any(fault.blocking and fault.id != APPROVAL_RULE_ID for fault in faults) else outdated[0]


def with_changed_rules(store: Store, contract: Contract) -> list[str]:
    """The partitions that a rule which has been edited since refused, or set rows aside from."""
    return list(filter(partitioning_of(contract).holds, held_by_changed_rules(store, contract)))


def with_new_files(store: Store, contract: Contract) -> list[str]:
    """The partitions with new files or no verdict, and those that an edit, or its approval or undoing, may free."""
    source = source_of(store, contract)
    new = filter(source.has_new, source.partitions() if contract.partition else [UNPARTITIONED])
    keys = {*new, *undecided(store, contract), *with_changed_rules(store, contract)}
    refused = gaps.refusals(store, contract).items()
    unapproved = {key for key, last in refused if last.approval and last.approval.status == "failed"}
    if unapproved and not review(store, contract).unapproved_difference:
        keys |= unapproved
    return sorted_keys(keys)
