"""The served partitions that must be rebuilt for a contract: it retypes a column, or changes an audience."""

from gate_pipeline.contract.audiences import audience_fingerprint
from gate_pipeline.contract.diff.entries import full_type
from gate_pipeline.contract.fingerprints import merge_settings
from gate_pipeline.contract.model import Contract
from gate_pipeline.records.events import Pointer
from gate_pipeline.records.manifest import layout_of
from gate_pipeline.store import generations
from gate_pipeline.store.landings import Landing
from gate_pipeline.store.store import Store


def _types(contract: Contract) -> dict[str, tuple[str, str]]:
    # The spelling counts: some readers would match an old file's column in any case, and the others would read nulls.
    return {column.name.lower(): (column.name, full_type(column)) for column in contract.columns}


def audiences_of(contract: Contract) -> set[tuple[str, str]]:
    """The name and fingerprint of each audience."""
    return {(name, audience_fingerprint(contract, name)) for name in contract.audiences}


def outdated_pointers(store: Store, contract: Contract) -> list[Pointer]:
    """The pointers to rebuild, newest first. Old files still hold a removed column, so its return can clash too."""
    ledger, dataset, wanted = store.ledger, contract.dataset, _types(contract)
    released = ledger.released_contract(dataset)
    merges = contract.delivery.merges
    audiences = set() if merges else audiences_of(contract)  # They get the merged table, not its deliveries.
    if merges and released and merge_settings(released) != merge_settings(contract):
        return ledger.delivered(dataset)  # Each was judged by another key, order or meaning of a delete.
    if released is None or (wanted.items() <= _types(released).items() and audiences <= audiences_of(released)):
        return []  # Every release leaves all that is served in agreement with its own contract.
    stored = {name.lower(): (name, kind) for name, kind in layout_of(contract)}

    def clashes(pointer: Pointer) -> bool:
        declared = _types(ledger.released_contract(dataset, pointer.release) or contract)
        return not audiences <= {(each.name, each.fingerprint) for each in pointer.audiences} or any(
            stored[key] != (name, kind) or declared.get(key, wanted[key]) != wanted[key]
            for name, kind in pointer.layout
            if (key := name.lower()) in wanted
        )

    return list(filter(clashes, ledger.delivered(dataset)))


def served_landing(store: Store, contract: Contract, pointer: Pointer) -> Landing:
    """The delivery that is served, whatever has arrived for that partition since."""
    return generations.find_released(store, contract, pointer).landing
