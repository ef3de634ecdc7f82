"""Which deliveries of a change feed wait for a refused one, so that readers never get changes with a gap in them."""

from collections.abc import Collection, Mapping, Sequence

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.units import is_delivery
from gate_pipeline.records.events import Built, Decided, Landed
from gate_pipeline.store import gaps
from gate_pipeline.store.generations import Generation
from gate_pipeline.store.store import Store


def held_by(store: Store, generation: Generation, together: Sequence[Generation]) -> str | None:
    """The first refused or held delivery that comes before one, unless it moves with it. Nothing holds a merged one."""
    contract, unit = generation.contract, generation.event.partition
    if not (contract.delivery.holds and is_delivery(unit)) or generation.rollback:
        return None
    pointer = store.ledger.pointer(contract.dataset, unit)
    if pointer and pointer.generation:
        return None  # Its correction may be just what the refused one needs.
    # A merged landing that is only rebuilt does not stand in for its refused replacement.
    moving = {each.event.partition for each in together if not _is_merged(store, contract, each.event)}
    first, *_ = _in_order(store, contract, {unit, *(_not_merged(store, contract).keys() - moving)})
    return None if first == unit else first


def _is_merged(store: Store, contract: Contract, event: Built | Decided) -> bool:
    """Whether the landing that the event is about is the one in the merged table."""
    pointer = store.ledger.pointer(contract.dataset, event.partition)
    return pointer is not None and pointer.generation is not None and pointer.landing == event.landing


def run_order(store: Store, contract: Contract, offered: Mapping[str, str]) -> list[str]:
    """The offered units, each given with its origin, in their order, and with the held ones that they could free."""
    waiting = _not_merged(store, contract)
    if not waiting:
        return list(offered)
    units, stuck = [], False
    for unit in _in_order(store, contract, {*waiting, *offered}, offered):
        if unit in offered or (waiting[unit] and not stuck):
            units.append(unit)
        else:
            stuck = contract.delivery.holds
    return units


def _not_merged(store: Store, contract: Contract) -> dict[str, bool]:
    """The deliveries whose last judged landing is kept out, each with whether it was only held."""
    waiting = {}
    for unit, last in gaps.refusals(store, contract).items():
        if is_delivery(unit) and not _is_merged(store, contract, last):
            waiting[unit] = last.code == "held"
    return waiting


def _in_order(
    store: Store, contract: Contract, units: Collection[str], offered: Mapping[str, str] | None = None
) -> list[str]:
    """By first landing, except that those from the source take their places in the order of their names."""
    if len(units) < 2:
        return list(units)
    landed = [(each.partition, each.origin) for each in reversed(store.ledger.find(contract.dataset, Landed))]
    origins: dict[str, str] = {}
    for unit, origin in (*landed, *(offered or {}).items()):
        if unit in units:
            origins.setdefault(unit, origin)
    by_name = iter(sorted(unit for unit, origin in origins.items() if origin == "source"))
    return [next(by_name) if origin == "source" else unit for unit, origin in origins.items()]
